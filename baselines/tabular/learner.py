"""What the Q-learners share: their settings, and all that stands between the Agent protocol and their formulas."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, Self

import numpy as np

from baselines import storage
from baselines.pickling import Memo
from baselines.tabular.moves import MoveQ
from baselines.walking.observer import Observer, Situation, Step, sees_objects
from baselines.walking.perception import Transitions
from baselines.walking.subgoals import NEVER
from baselines.walking.walker import Walker
from berry_gym import Transition, interface
from berry_gym.display import brief
from berry_gym.validation import number, unknown, whole

SOURCE = {"epsilon": 0.1, "epsilon_decay": 0.995, "epsilon_min": 0.01, "learning_rate": 0.1, "discount": 0.95}
"""Those of ARLA's "Toxic Berries" validation plan."""
MANY_OPTIONS = 400
"""From here on it is quicker to price each distinct one once."""
MIN_VALUE = 1e-3
"""An object that is worth no more is left alone."""


class Learner(ABC):
    """Goes for the object that is worth most, or, where it sees none, leaves everything to `MoveQ`."""

    TUNED: ClassVar[dict[str, float]] = {}
    """What `scripts/causal-results tune` chose, where that is not the source preset's."""
    LEARNS_OVER_MOVES = False
    __repr__ = brief

    def __init__(
        self,
        env: Any,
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
        """`preset`, "tuned" or "source", fills in the numbers that are not given. `over` is "objects" or "moves"."""
        self.made_for = interface(env, decodes=over != "moves", needs_vectors=True)
        if preset not in ("tuned", "source"):
            raise ValueError(unknown("preset", preset, ("tuned", "source")))
        over = self._over(over)
        defaults = SOURCE | {"curiosity": 0.5} | (self.TUNED if preset == "tuned" and over == "objects" else {})

        def setting(name: str, value: float | None, most: float = 1) -> dict[str, float]:
            return {name: number(name, defaults[name] if value is None else value, 0, most)}

        self.settings: dict[str, Any] = {
            "preset": preset,
            "over": over,
            **setting("epsilon", epsilon),
            **setting("epsilon_decay", epsilon_decay),
            **setting("epsilon_min", epsilon_min),
            **setting("learning_rate", learning_rate),
            **setting("discount", discount),
            **setting("curiosity", curiosity, 1000),
            "bins": whole("bins", bins, 1, 10**6),
        }
        self.prior_knowledge = "how to walk to an object" if over == "objects" else "none"
        self.learning_rate: float = self.settings["learning_rate"]
        self.discount: float = self.settings["discount"]
        self.epsilon: float = self.settings["epsilon"]
        self.is_frozen = False
        self.failure_rates: dict[tuple[str, Situation], tuple[float, int]] = {}
        """For a kind and a status, the share of subgoals that never got there, and their number."""
        self._last_body = 0
        self._moves = MoveQ(self.made_for, seed, self.settings) if over == "moves" else None
        if self.made_for.legend and not self._moves:
            self.legend = self.made_for.legend
            self.walker = Walker(Observer(self.legend), seed, self.discount)
        self._worths = Memo(self._worth)
        self._priced: dict[str, list[int]] = defaultdict(list)

    @abstractmethod
    def optimistic_advantage(self, kind: str, situation: Situation, curiosity: float) -> float:
        """What using this kind here adds, plus an exploration bonus, in units of reward. `curiosity` is 0 if frozen."""

    @abstractmethod
    def learn_steps(self, steps: list[Step], transitions: Transitions) -> None:
        """One step of each living body. Call `invalidate` for what changes."""

    def after_tick(self) -> None:
        if self.epsilon > self.settings["epsilon_min"]:
            self.epsilon = max(self.settings["epsilon_min"], self.epsilon * self.settings["epsilon_decay"])

    def invalidate(self, kinds: Collection[str] | None = None) -> None:
        """The walker keeps each worth until it is told that those of these kinds, or of all, may have changed."""
        if kinds is None:
            self._worths.clear()
            self._priced.clear()
        for kind in kinds or ():
            for option in self._priced.pop(kind, ()):
                self._worths.pop(option, None)

    def act(self, observation: Any, body: int = 0) -> int:
        if self._moves:
            return self._moves.act(observation, None if self.is_frozen else self.epsilon)
        return self.walker.act(observation, body, self.evaluate_options, NEVER if self.is_frozen else self.epsilon)

    def act_many(self, observations: Any, bodies: Any) -> np.ndarray:
        if self._moves:
            return np.array([Learner.act(self, observation) for observation in observations], np.int64)
        return self.walker.act_many(
            observations, bodies, self.evaluate_options, NEVER if self.is_frozen else self.epsilon
        )

    def learn(self, transition: Transition) -> None:
        if not self._moves:
            self._learn(self.walker.observer.one(transition))
        elif not self.is_frozen:
            self._count_tick(transition.body, transition.body)
            self._moves.learn(transition)

    def learn_many(self, transitions: Transition) -> None:
        if not self._moves:
            self._learn(self.walker.observer.many(transitions))
            return
        *columns, bodies = transitions
        for fields in zip(*columns, np.broadcast_to(bodies, len(columns[0])), strict=True):  # type: ignore[arg-type]
            Learner.learn(self, Transition(*fields))

    def end_episode(self) -> None:
        if not self._moves:
            self.walker.end_episode()
            self.invalidate()

    @contextmanager
    def frozen(self) -> Iterator[None]:
        before = self.is_frozen, self._worths, self._priced
        self.is_frozen = True
        self._worths = Memo(self._worth)
        self._priced = defaultdict(list)
        try:
            with (self._moves or self.walker).frozen():
                yield
        finally:
            self.is_frozen, self._worths, self._priced = before

    def reasons(self, body: int = 0) -> dict[str, Any]:
        """What each object that the body knew of was worth at its last action, before the walk is counted."""
        if self._moves:
            return {}
        options, observation, subgoal = self.walker.last_options(body)
        worths = {option: self.value_of(observation, *option) for option in options}
        lines = [
            f"{worths[kind, situation]:+z.2f}  {kind}" + (f" with {self.describe(situation)}" if situation else "")
            for kind, situation in sorted(worths, key=worths.__getitem__, reverse=True)
        ]
        return {"Sets out to": subgoal, "Value" if self.is_frozen else "Value, with curiosity": lines}

    def describe(self, situation: Collection[str]) -> str:
        return ", ".join(name for name in self.walker.observer.names if name in situation)

    def state_dict(self) -> dict[str, Any]:
        """All that it has learned, as values that JSON can hold. A set is stored as a sorted list."""
        return {
            "epsilon": self.epsilon,
            "last_body": self._last_body,
            "failure_rates": [(*subgoal, *rate) for subgoal, rate in self.failure_rates.items()],
            **(self._moves or self.walker).state_dict(),
        }

    def load_state_dict(self, stored: dict[str, Any]) -> None:
        self.epsilon = float(stored["epsilon"])
        self._last_body = stored["last_body"]
        for kind, status, rate, count in stored["failure_rates"]:
            self.failure_rates[kind, frozenset(status)] = rate, count
        (self._moves or self.walker).load_state_dict(stored)

    def save(self, folder: storage.Folder) -> None:
        storage.save(self, folder, "agent")

    @classmethod
    def load(cls, folder: storage.Folder, env: Any) -> Self:
        return storage.load(cls, folder, "agent", env)

    def evaluate_options(self, options: np.ndarray, observations: Any) -> np.ndarray:
        if len(options) < MANY_OPTIONS:
            return np.fromiter(map(self._worths.__getitem__, options.tolist()), float, len(options))
        ordered = np.sort(options)
        distinct = ordered[np.append(True, ordered[1:] != ordered[:-1])]
        return np.array([self._worths[option] for option in distinct.tolist()])[distinct.searchsorted(options)]

    def value_of(self, observation: np.ndarray | None, kind: str, situation: Situation) -> float:
        return self.optimistic_advantage(kind, situation, 0 if self.is_frozen else self.settings["curiosity"])

    def reach_rate(self, kind: str, situation: Situation) -> float:
        lasting = situation.intersection(self.walker.observer.persistent)
        return 1 - self.failure_rates.get((kind, lasting), (0, 0))[0]

    def _worth(self, option: int) -> float:
        if (described := self.walker.option(option)) is None:
            return 0.0
        kind, situation = described
        self._priced[kind].append(option)
        worth = self.value_of(None, kind, situation)
        return worth * self.reach_rate(kind, situation) if worth > MIN_VALUE else 0.0

    def _learn(self, transitions: Transitions) -> None:
        if self.is_frozen or not len(transitions.bodies):
            self.walker.follow(transitions)
            return
        steps = self.walker.observe(transitions)
        self.learn_steps(steps, transitions)
        for step in steps:
            if step.subgoal:
                rate, count = self.failure_rates.get(step.subgoal, (0.0, 0))
                self.failure_rates[step.subgoal] = rate + max(0.1, 1 / (count + 2)) * (step.failed - rate), count + 1
                if rate or step.failed:
                    self.invalidate([step.subgoal[0]])
        bodies = transitions.bodies.tolist()
        self._count_tick(bodies[0], bodies[-1])

    def _count_tick(self, first_body: int, last_body: int) -> None:
        """Bodies are heard in order, so a tick has passed when one is not later than the last."""
        if first_body <= self._last_body:
            self.after_tick()
        self._last_body = int(last_body)

    def _over(self, over: str | None) -> str:
        name = type(self).__name__
        if over not in (None, "objects", "moves"):
            raise ValueError(unknown("thing to learn over", over, ("objects", "moves")))
        if over == "moves" and not self.LEARNS_OVER_MOVES:
            raise ValueError(f"{name} chooses among objects. Only q and dyna-q learn over single moves.")
        if sees_objects(self.made_for.legend):
            return over or "objects"
        if over == "objects" or not self.LEARNS_OVER_MOVES:
            raise ValueError(
                f"{name} chooses among objects, and sees none here. It needs a berry-gym world with "
                "observation='objects' or 'grid', or 'polar' with movement='compass'. Elsewhere use q or dyna-q, "
                "which can learn over single moves."
            )
        return "moves"
