"""What the Q-learners share: their settings, and the Agent protocol around their update rules."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import ClassVar

import numpy as np

from baselines.freezing import temporarily
from baselines.pickling import Memo
from baselines.storage import SavedAsJson
from baselines.tabular.moves import MoveQ
from baselines.walking.observer import NEEDS_OBJECTS, Observer, Situation, Step, sees_objects
from baselines.walking.perception import Transitions
from baselines.walking.subgoals import NEVER
from baselines.walking.walker import Walker
from berry_gym import Transition, interface
from berry_gym.display import brief
from berry_gym.types import Env, Json, Observation
from berry_gym.validation import number, unknown, whole

SOURCE_PRESET = {"epsilon": 0.1, "epsilon_decay": 0.995, "epsilon_min": 0.01, "learning_rate": 0.1, "discount": 0.95}
"""The settings of ARLA's "Toxic Berries" validation plan."""
DEFAULT_CURIOSITY = 0.5
MANY_OPTIONS = 400
"""With this many options in one call, it is quicker to evaluate each distinct one once."""
MIN_VALUE = 1e-3
"""An object whose value is no higher is left alone."""
MIN_FAILURE_STEP_SIZE = 0.1
"""A subgoal's failure rate is a plain mean at first, and then a moving average with this step size."""


class Learner(SavedAsJson, ABC):
    """An agent that walks to the object with the highest value. With `over="moves"`, `MoveQ` plays in its place.

    A subclass gives the values, by `optimistic_advantage`, and learns them, by `learn_steps`.
    """

    TUNED: ClassVar[dict[str, float]] = {}
    """The settings in which `preset="tuned"` differs from "source". `scripts/causal-results tune` at
    commit dada438 chose them."""
    LEARNS_OVER_MOVES = False
    __repr__ = brief

    def __init__(
        self,
        env: Env,
        *,
        seed: int = 0,
        preset: str = "tuned",
        over: str | None = None,
        epsilon: float | None = None,
        epsilon_decay: float | None = None,
        epsilon_min: float | None = None,
        learning_rate: float | None = None,
        discount: float | None = None,
        curiosity: float | None = None,
        bins: int = 20,
    ) -> None:
        """Make an untrained agent. A number that is None comes from the preset; those of "source" are in brackets.

        Args:
            env: The env to play. Only its spaces and its legend are read.
            seed: Seeds exploration and tie-breaks.
            preset: "source" or "tuned". "source" takes the epsilons, `learning_rate` and `discount` from ARLA's
                validation plan. "tuned" was chosen for the frozen probe score. It sets `curiosity` to 8 for `q`, 2 for
                `dyna-q` and `forest`, and 4 for `regression`, whose `learning_rate` it sets to 0.3.
            over: What it chooses among: "objects", or single "moves" (`q` and `dyna-q` only). By default objects,
                where the observation shows them.
            epsilon: The probability that a choice is random, at the start (0.1).
            epsilon_decay: The factor by which `epsilon` falls in each tick (0.995).
            epsilon_min: The floor of `epsilon` (0.01).
            learning_rate: The step size of an update (0.1). An advantage is a plain mean until that would take
                smaller steps. For `regression`, this is how fast the weights drift.
            discount: The discount factor for each tick (0.95).
            curiosity: The exploration bonus for an untried use, in units of reward (0.5). It also scales the
                optimism of `regression` and `causal-q`.
            bins: Over moves, the number of values to which each real number of an observation is rounded.

        Raises:
            ValueError: If a setting is out of range, or the agent needs objects and the observation shows none.
        """
        decodes = over != "moves" and sees_objects(interface(env).legend)
        self.made_for = interface(env, decodes=decodes, needs_vectors=True, extra_features=False)
        if preset not in ("tuned", "source"):
            raise ValueError(unknown("preset", preset, ("tuned", "source")))
        over = self._resolve_over(over)
        defaults = SOURCE_PRESET | {"curiosity": DEFAULT_CURIOSITY}
        if preset == "tuned" and over == "objects":
            defaults |= self.TUNED

        def setting(name: str, value: float | None, maximum: float = 1) -> dict[str, float]:
            return {name: number(name, defaults[name] if value is None else value, 0, maximum)}

        self.settings: Json = {
            "preset": preset,
            "over": over,
            **setting("epsilon", epsilon),
            **setting("epsilon_decay", epsilon_decay),
            **setting("epsilon_min", epsilon_min),
            **setting("learning_rate", learning_rate),
            **setting("discount", discount),
            **setting("curiosity", curiosity, maximum=1000),
            "bins": whole("bins", bins, 1, 10**6),
        }
        self.prior_knowledge = "how to walk to an object" if over == "objects" else "none"
        self.scripted_navigation = over == "objects"
        self.learning_rate: float = self.settings["learning_rate"]
        self.discount: float = self.settings["discount"]
        self.epsilon: float = self.settings["epsilon"]
        self.is_frozen = False
        self.failure_rates: dict[tuple[str, Situation], tuple[float, int]] = {}
        """For a kind and a status, the share of subgoals that never reached their object, and the count of all."""
        self._last_body = 0
        observation_space, action_space, legend = self.made_for
        self._moves = MoveQ(observation_space, action_space, seed, self.settings) if over == "moves" else None
        if legend and over == "objects":
            self.legend = legend
            self.walker = Walker(Observer(self.legend), seed, self.discount)
        self._option_values = Memo(self._evaluate_option)
        self._cached_options: dict[str, list[int]] = defaultdict(list)
        """The keys of `_option_values`, by kind."""

    @abstractmethod
    def optimistic_advantage(self, kind: str, situation: Situation, curiosity: float) -> float:
        """The advantage of using this kind in this situation, plus an exploration bonus. `curiosity` is 0 if frozen."""

    @abstractmethod
    def learn_steps(self, steps: list[Step], transitions: Transitions) -> None:
        """Learn from one step of each living body, and `invalidate` the values that change."""

    def act(self, observation: Observation, body: int = 0) -> int:
        """Return the next action of this `body`, given its `observation`."""
        if self._moves:
            return self._moves.act(observation, None if self.is_frozen else self.epsilon)
        return self.walker.act(observation, body, self.evaluate_options, NEVER if self.is_frozen else self.epsilon)

    def act_many(self, observations: np.ndarray, bodies: np.ndarray) -> np.ndarray:
        """Return an action for each of the `bodies`, given their `observations`."""
        if self._moves:
            return np.array([Learner.act(self, observation) for observation in observations], np.int64)
        epsilon = NEVER if self.is_frozen else self.epsilon
        return self.walker.act_many(observations, bodies, self.evaluate_options, epsilon)

    def learn(self, transition: Transition) -> None:
        """Learn from the `transition` of one body."""
        if not self._moves:
            self._learn(self.walker.observer.one(transition))
        elif not self.is_frozen:
            self._count_tick(transition.body, transition.body)
            self._moves.learn(transition)

    def learn_many(self, transitions: Transition) -> None:
        """As `learn`, for a `Transition` whose fields have an entry for each body."""
        if not self._moves:
            self._learn(self.walker.observer.many(transitions))
            return
        *columns, bodies = transitions
        for fields in zip(*columns, np.broadcast_to(bodies, len(columns[0])), strict=True):  # type: ignore[arg-type]
            Learner.learn(self, Transition(*fields))

    def end_episode(self) -> None:
        """Forget the map and the subgoals of this episode."""
        if not self._moves:
            self.walker.end_episode()
            self.invalidate()

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """A context for evaluation: the agent neither learns nor explores, and afterwards goes on where it was."""
        empty_caches = {"_option_values": Memo(self._evaluate_option), "_cached_options": defaultdict(list)}
        with temporarily(self, is_frozen=True, **empty_caches), (self._moves or self.walker).frozen():
            yield

    def reasons(self, body: int = 0) -> Json:
        """Explain the last action of this `body`.

        Returns:
            Its subgoal, and the value of each object that it knew of, before the discount for the walk.
        """
        if self._moves:
            return {}
        options, observation, subgoal = self.walker.last_options(body)
        values = {option: self.value_of(observation, *option) for option in options}
        best_first = sorted(values, key=values.__getitem__, reverse=True)
        lines = [f"{values[option]:+z.2f}  {self.describe_use(*option)}" for option in best_first]
        return {"Sets out to": subgoal, "Value" if self.is_frozen else "Value, with curiosity": lines}

    def state_dict(self) -> Json:
        """Return all that the agent has learned, for `save`. A subclass adds its own tables to this dict.

        Its values may be lists, tuples, dicts with text keys, arrays and sets. `load_state_dict` gets them back as
        JSON, in which a tuple or an array is a list, and a set is a sorted list.
        """
        return {
            "epsilon": self.epsilon,
            "last_body": self._last_body,
            "failure_rates": [(*subgoal, *rate) for subgoal, rate in self.failure_rates.items()],
            **(self._moves or self.walker).state_dict(),
        }

    def load_state_dict(self, stored: Json) -> None:
        """Restore what `state_dict` gave into a new agent.

        Args:
            stored: That dict, after its way through JSON.
        """
        self.epsilon = float(stored["epsilon"])
        self._last_body = stored["last_body"]
        for kind, status, rate, count in stored["failure_rates"]:
            self.failure_rates[kind, frozenset(status)] = rate, count
        (self._moves or self.walker).load_state_dict(stored)

    def after_tick(self) -> None:
        """Decay `epsilon`. This is called once in each tick, however many bodies there are."""
        if self.epsilon > self.settings["epsilon_min"]:
            self.epsilon = max(self.settings["epsilon_min"], self.epsilon * self.settings["epsilon_decay"])

    def invalidate(self, kinds: Collection[str] | None = None) -> None:
        """Drop the cached values of these kinds, or with None of all."""
        if kinds is None:
            self._option_values.clear()
            self._cached_options.clear()
            return
        for kind in kinds:
            for option in self._cached_options.pop(kind, ()):
                self._option_values.pop(option, None)

    def evaluate_options(self, options: np.ndarray, observations: np.ndarray) -> np.ndarray:
        """The value of each option that the walker offers. This is the walker's `Evaluator`."""
        if len(options) < MANY_OPTIONS:
            return np.fromiter(map(self._option_values.__getitem__, options.tolist()), float, len(options))
        ordered = np.sort(options)
        distinct = ordered[np.append(True, ordered[1:] != ordered[:-1])]
        return np.array([self._option_values[option] for option in distinct.tolist()])[distinct.searchsorted(options)]

    def value_of(self, observation: np.ndarray | None, kind: str, situation: Situation) -> float:
        """The value of a use. Where it will be cached, `observation` is None."""
        return self.optimistic_advantage(kind, situation, 0 if self.is_frozen else self.settings["curiosity"])

    def reach_rate(self, kind: str, situation: Situation) -> float:
        """The share of subgoals like this one that reached their object."""
        status = situation.intersection(self.walker.observer.persistent)
        failure_rate, _ = self.failure_rates.get((kind, status), (0, 0))
        return 1 - failure_rate

    def describe(self, situation: Collection[str]) -> str:
        """The names in a situation, in the legend's order."""
        return ", ".join(name for name in self.walker.observer.names if name in situation)

    def describe_use(self, kind: str, situation: Situation) -> str:
        """A use in words, such as "blue with near_water"."""
        return f"{kind} with {self.describe(situation)}" if situation else kind

    def _evaluate_option(self, option: int) -> float:
        if (described := self.walker.option(option)) is None:
            return 0.0
        kind, situation = described
        self._cached_options[kind].append(option)
        return self._option_value(None, kind, situation)

    def _option_value(self, observation: np.ndarray | None, kind: str, situation: Situation) -> float:
        """The value of a use times the chance of reaching its object, or 0 if the use is not worth the walk."""
        value = self.value_of(observation, kind, situation)
        return value * self.reach_rate(kind, situation) if value > MIN_VALUE else 0.0

    def _learn(self, transitions: Transitions) -> None:
        if self.is_frozen or not len(transitions.bodies):
            self.walker.follow(transitions)
            return
        steps = self.walker.observe(transitions)
        self.learn_steps(steps, transitions)
        for step in steps:
            if step.subgoal:
                rate, count = self.failure_rates.get(step.subgoal, (0.0, 0))
                step_size = max(MIN_FAILURE_STEP_SIZE, 1 / (count + 2))
                self.failure_rates[step.subgoal] = rate + step_size * (step.failed - rate), count + 1
                if rate or step.failed:
                    self.invalidate([step.subgoal[0]])
        bodies = transitions.bodies.tolist()
        self._count_tick(bodies[0], bodies[-1])

    def _count_tick(self, first_body: int, last_body: int) -> None:
        """Transitions come in the order of their bodies, so a new tick begins when that number does not rise."""
        if first_body <= self._last_body:
            self.after_tick()
        self._last_body = int(last_body)

    def _resolve_over(self, over: str | None) -> str:
        """Check the setting `over` against the class and the env, and fill in its default."""
        name = type(self).__name__
        if over not in (None, "objects", "moves"):
            raise ValueError(unknown("thing to learn over", over, ("objects", "moves")))
        if over == "moves" and not self.LEARNS_OVER_MOVES:
            raise ValueError(f"{name} chooses among objects. Only q and dyna-q learn over single moves.")
        if sees_objects(self.made_for.legend):
            return over or "objects"
        if over == "objects" or not self.LEARNS_OVER_MOVES:
            raise ValueError(
                f"{name} chooses among objects, and sees none here. {NEEDS_OBJECTS} Elsewhere use q or dyna-q, "
                "which can learn over single moves."
            )
        return "moves"
