"""Agents that learn nothing: random play, and going for the closest thing."""

from __future__ import annotations

from contextlib import AbstractContextManager
from copy import deepcopy

import numpy as np
from numpy.typing import ArrayLike

from baselines.freezing import temporarily
from baselines.pickling import OwnsArrays
from baselines.storage import SavedAsJson
from baselines.walking.observer import NEEDS_OBJECTS, Observer, sees_objects
from baselines.walking.perception import NONE
from baselines.walking.routes import chase
from baselines.walking.subgoals import KINDS
from baselines.walking.walker import Walker, check_bodies
from berry_gym import Transition, View, interface
from berry_gym.display import brief
from berry_gym.randomness import CountingRng
from berry_gym.types import Env, Json, Observation
from berry_gym.validation import number


class RandomAgent:
    """An agent that takes each action with equal probability. Its reward is the 0 of every scale.

    Args:
        env: Any env with `Discrete` actions.
        seed: Seeds its actions.
    """

    prior_knowledge = "none"
    __repr__ = brief

    def __init__(self, env: Env, *, seed: int = 0) -> None:
        space = interface(env).action_space
        self._first_action = int(space.start)
        self._action_count = int(space.n)
        self._rng = np.random.default_rng(seed)

    def act(self, observation: Observation, body: int = 0) -> int:
        """Return a random action, whatever the `observation` and the `body`."""
        return self._first_action + int(self._rng.random() * self._action_count)

    def learn(self, transition: Transition) -> None:
        """Ignore the transition."""

    def frozen(self) -> AbstractContextManager[None]:
        """A context for evaluation, after which the random number generator is as it was."""
        return temporarily(self, _rng=deepcopy(self._rng))


class GreedyAgent(OwnsArrays, SavedAsJson):
    """An agent that goes to the closest berry and eats it, even if such berries have hurt it before.

    Args:
        env: One of berry-gym's worlds.
        seed: Not used. With `fair=True` the agent wanders when it sees nothing, in the same way in every run.
        fair: Whether it has only the observation, and the learners' scripted navigation, or sees the whole map.

    Raises:
        TypeError: If `env` is not one of berry-gym's worlds.
        ValueError: If it is `fair`, and the observation shows no objects.
    """

    __repr__ = brief

    def __init__(self, env: Env, *, seed: int = 0, fair: bool = False) -> None:
        self.settings: Json = {"fair": fair}
        self._set_up(env, seed=0, fair=fair, epsilon=0.0)

    def _set_up(self, env: Env, seed: int, fair: bool, epsilon: float) -> None:
        if not isinstance(fair, bool):
            raise ValueError(f"fair must be true or false, not {fair!r}.")
        self.made_for = interface(env, decodes=fair, extra_features=False)
        legend = self.made_for.legend
        view = None if fair else getattr(getattr(env, "unwrapped", env), "view", None)
        if isinstance(view, View):
            self.view = view
        if legend is None or not (fair or isinstance(view, View)):
            raise TypeError("greedy plays berry-gym's worlds only. For another env, try q or random.")
        if fair and not sees_objects(legend):
            raise ValueError(f"A fair greedy cannot steer by the {legend.observation!r} observation. {NEEDS_OBJECTS}")
        self.privileged = not fair
        self.scripted_navigation = fair
        self.prior_knowledge = "how to walk to an object" if fair else "the whole map"
        self._epsilon = epsilon
        self._is_thing = np.array([False, *(kind in legend.things for kind in legend.kinds)])
        self._walker = Walker(Observer(legend), seed, discount=0.95, action_noise=epsilon) if fair else None
        self._rng = CountingRng(seed)
        self._scratch = np.zeros((2, 0), np.int64)

    def act(self, observation: Observation, body: int = 0) -> int:
        """Return the next action of this `body`, given its `observation`."""
        if self._walker:
            return self._walker.act(observation, body, self._evaluate_options)
        return self._chase([body]).item()

    def act_many(self, observations: ArrayLike, bodies: ArrayLike) -> np.ndarray:
        """Return an action for each of the `bodies`, given their `observations`."""
        if self._walker:
            return self._walker.act_many(observations, bodies, self._evaluate_options)
        return self._chase(bodies)

    def learn(self, transition: Transition) -> None:
        """Learn nothing. A fair agent only notes from the `transition` whether its subgoal has ended."""
        if self._walker:
            self._walker.follow(self._walker.observer.one(transition))

    def learn_many(self, transitions: Transition) -> None:
        """As `learn`, for a `Transition` whose fields have an entry for each body."""
        if self._walker:
            self._walker.follow(self._walker.observer.many(transitions))

    def end_episode(self) -> None:
        """Forget the map of this episode."""
        if self._walker:
            self._walker.end_episode()

    def frozen(self) -> AbstractContextManager[None]:
        """A context for evaluation, in which the agent makes no random moves."""
        return self._walker.frozen() if self._walker else temporarily(self, _epsilon=0.0)

    def explain(self) -> str:
        """Return a sentence on how the agent plays."""
        where = "on the whole map" if self.privileged else "that it sees"
        return f"It has learned nothing. It goes to the closest thing {where}, and uses it."

    def state_dict(self) -> Json:
        """Return the state of the random number generator, for `save`."""
        return {"draws": self._walker.rng_state if self._walker else self._rng.draws}

    def load_state_dict(self, stored: Json) -> None:
        """Restore what `state_dict` gave."""
        self._rng.draws = stored["draws"]
        if self._walker:
            self._walker.counters["draws"] = stored["draws"]

    def _chase(self, bodies: ArrayLike) -> np.ndarray:
        """For each body, the first step of a shortest path on the whole map to the closest thing."""
        grid, poses = self.view.arrays()
        legend = self.view.legend
        body_ids = np.array(bodies, np.int64)
        check_bodies(body_ids, len(poses))
        if self._scratch.shape[1] < grid.size:
            self._scratch = np.full((2, grid.size), NONE)
        use = legend.actions.index("use")  # The moves are the actions before it.
        actions = np.full(len(body_ids), use)  # With nothing to go to, a body waits.
        chase(grid, poses[body_ids], self._is_thing, legend.movement == "compass", self._scratch, actions)
        if self._epsilon > 0:
            for n in range(len(actions)):
                if self._rng.uniform() < self._epsilon:
                    actions[n] = int(self._rng.uniform() * use)
        return actions

    def _evaluate_options(self, options: np.ndarray, observations: np.ndarray) -> np.ndarray:
        """1 for a thing, and 0 for a landmark or an obstacle."""
        return self._is_thing[np.where(options == NONE, 0, options % KINDS + 1)].astype(float)


class GreedyExploreAgent(GreedyAgent):
    """A `GreedyAgent` that sometimes makes a random move.

    Args:
        env: One of berry-gym's worlds.
        seed: Seeds its random moves.
        fair: Whether it has only the observation, or sees the whole map.
        epsilon: The probability that an action is a random move.
    """

    def __init__(self, env: Env, *, seed: int = 0, fair: bool = False, epsilon: float = 0.1) -> None:
        self.settings = {"fair": fair, "epsilon": number("epsilon", epsilon, 0, 1)}
        self._set_up(env, seed, fair, self.settings["epsilon"])
