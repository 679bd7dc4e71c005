"""Agents that learn nothing: random play, and going for the closest thing."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from copy import deepcopy
from typing import Any, Self

import numpy as np

from baselines import storage
from baselines.pickling import OwnsArrays
from baselines.rng import CountingRng
from baselines.walking.observer import Observer, sees_objects
from baselines.walking.perception import NONE
from baselines.walking.routes import chase
from baselines.walking.subgoals import KINDS, NEVER
from baselines.walking.walker import Walker, check_bodies
from berry_gym import Transition, View, interface
from berry_gym.display import brief
from berry_gym.validation import number

# The floor of every scale.


class RandomAgent:
    """Takes each action with equal chance."""

    prior_knowledge = "none"
    __repr__ = brief

    def __init__(self, env: Any, *, seed: int = 0) -> None:
        space = interface(env).action_space
        self._first, self._count = int(space.start), int(space.n)
        self._rng = np.random.default_rng(seed)

    def act(self, observation: Any, body: int = 0) -> int:
        return self._first + int(self._rng.random() * self._count)

    def learn(self, transition: Transition) -> None:
        """It learns nothing."""

    @contextmanager
    def frozen(self) -> Iterator[None]:
        before = deepcopy(self._rng)
        try:
            yield
        finally:
            self._rng = before


# Heuristics that go to the closest thing and use it, whatever came of that before.


class GreedyAgent(OwnsArrays):
    """Goes to the closest berry and eats it. It sees the whole map, or with `fair=True` only the observation."""

    __repr__ = brief

    def __init__(self, env: Any, *, seed: int = 0, fair: bool = False) -> None:
        # The same seed for all: a fair one that sees nothing wanders, and does so the same way in every run.
        self._set_up(env, 0, fair, 0.0)
        self.settings: dict[str, Any] = {"fair": fair}

    def _set_up(self, env: Any, seed: int, fair: bool, epsilon: float) -> None:
        if not isinstance(fair, bool):
            raise ValueError(f"fair must be true or false, not {fair!r}.")
        self.made_for = interface(env, decodes=fair)
        legend = self.made_for.legend
        view: Any = None if fair else getattr(getattr(env, "unwrapped", env), "view", None)
        if legend is None or (not fair and not isinstance(view, View)):
            raise TypeError("greedy plays berry-gym's worlds only. For another env, try q or random.")
        if fair and not sees_objects(legend):
            raise ValueError(
                f"A fair greedy cannot steer by the {legend.observation!r} observation with {legend.movement!r} moves. "
                "Use observation='objects' or 'grid', or 'polar' with movement='compass'."
            )
        self.privileged = not fair
        self.prior_knowledge = "how to walk to an object" if fair else "the whole map"
        self._epsilon = epsilon
        self._is_thing = np.array([False, *(kind in legend.things for kind in legend.kinds)])
        self._walker = Walker(Observer(legend), seed, discount=0.95) if fair else None
        self._rng = CountingRng(seed)
        self._search = np.zeros((2, 0), np.int64)
        if not fair:
            self.view = view

    def act(self, observation: Any, body: int = 0) -> int:
        if self._walker:
            return self._walker.act(observation, body, self._price, stray=self._epsilon)
        return self._chase([body]).item()

    def act_many(self, observations: Any, bodies: Any) -> np.ndarray:
        if self._walker:
            return self._walker.act_many(observations, bodies, self._price, NEVER, self._epsilon)
        return self._chase(bodies)

    def _chase(self, bodies: Any) -> np.ndarray:
        grid, poses = self.view.arrays()
        bodies = np.array(bodies, np.int64)
        check_bodies(bodies, len(poses))
        if self._search.shape[1] < grid.size:
            self._search = np.full((2, grid.size), NONE)
        use = self.view.legend.actions.index("use")
        actions = np.full(len(bodies), use)  # With nothing to go to, a body waits.
        chase(grid, poses[bodies], self._is_thing, self.view.legend.movement == "compass", self._search, actions)
        for n in range(len(bodies) if self._epsilon > 0 else 0):
            if self._rng.uniform() < self._epsilon:
                actions[n] = int(self._rng.uniform() * use)
        return actions

    def _price(self, options: np.ndarray, observations: np.ndarray) -> np.ndarray:
        return self._is_thing[np.where(options == NONE, 0, options % KINDS + 1)].astype(float)

    def learn(self, transition: Transition) -> None:
        """It learns nothing, but a fair one follows its subgoals."""
        if self._walker:
            self._walker.follow(self._walker.observer.one(transition))

    def learn_many(self, transitions: Transition) -> None:
        if self._walker:
            self._walker.follow(self._walker.observer.many(transitions))

    def end_episode(self) -> None:
        if self._walker:
            self._walker.end_episode()

    @contextmanager
    def frozen(self) -> Iterator[None]:
        epsilon = self._epsilon
        self._epsilon = NEVER
        try:
            with self._walker.frozen() if self._walker else nullcontext():
                yield
        finally:
            self._epsilon = epsilon

    def explain(self) -> str:
        where = "on the whole map" if self.privileged else "that it sees"
        return f"It has learned nothing. It goes to the closest thing {where}, and uses it."

    def state_dict(self) -> dict[str, Any]:
        return {"draws": self._walker.tally["draws"].item() if self._walker else self._rng.draws}

    def load_state_dict(self, stored: dict[str, Any]) -> None:
        self._rng.draws = stored["draws"]
        if self._walker:
            self._walker.tally["draws"] = stored["draws"]

    def save(self, folder: storage.Folder) -> None:
        storage.save(self, folder, "agent")

    @classmethod
    def load(cls, folder: storage.Folder, env: Any) -> Self:
        return storage.load(cls, folder, "agent", env)


class GreedyExploreAgent(GreedyAgent):
    """As `greedy`, but a share `epsilon` of its actions are random moves."""

    def __init__(self, env: Any, *, seed: int = 0, fair: bool = False, epsilon: float = 0.1) -> None:
        self.settings = {"fair": fair, "epsilon": number("epsilon", epsilon, 0, 1)}
        self._set_up(env, seed, fair, self.settings["epsilon"])
