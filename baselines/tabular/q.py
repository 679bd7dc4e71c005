"""Q-learning over which object to go for.

Q is kept in two parts. V(status) is the value of a body's items and timers, learned in each tick. A(kind, situation),
the advantage, is what a use adds: its reward, and the change in V. A body goes for the highest A, discounted by the
walk, and wanders if none is above 0. The other Q-learners differ from this one in how they estimate A.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from dataclasses import astuple, dataclass
from typing import Any, ClassVar, Self

from baselines.rng import CountingRng
from baselines.settings import inherits_settings
from baselines.storage import Folder
from baselines.tabular.learner import Learner
from baselines.walking.observer import Situation, Step
from baselines.walking.perception import Transitions
from berry_gym.validation import whole

_SHOWN = 30


@dataclass(slots=True)
class Use:
    """What is known of using one kind in one situation. The last three fields are of the last time."""

    advantage: float = 0.0
    count: int = 0
    reward: float = 0.0
    after: Situation = frozenset()
    won: bool = False


@inherits_settings
class QAgent(Learner):
    """Q-learning over which object to go for, or over single moves where it sees no objects."""

    TUNED: ClassVar[dict[str, float]] = {"curiosity": 8}
    LEARNS_OVER_MOVES = True

    def __init__(self, env: Any, **settings: Any) -> None:
        super().__init__(env, **settings)
        self.values: dict[Situation, float] = defaultdict(float)
        self.uses: dict[tuple[str, Situation], Use] = {}

    def estimate(self, kind: str, situation: Situation) -> float:
        """A. Override this and `update` for an estimator of your own."""
        use = self.uses.get((kind, situation))
        return use.advantage if use else 0.0

    def update(self, kind: str, situation: Situation, advantage: float) -> Collection[str] | None:
        """Learn from one use. Returns the kinds whose estimates may have changed, or None for all."""
        use = self.uses[kind, situation]
        step_size = max(self.learning_rate, 1 / use.count)  # The plain mean at first, so the 0 leaves no trace.
        use.advantage += step_size * (advantage - use.advantage)
        return [kind]

    def optimistic_advantage(self, kind: str, situation: Situation, curiosity: float) -> float:
        use = self.uses.get((kind, situation))
        if use is None:
            estimate = self.estimate(kind, situation)
            return max(estimate, self.optimism(kind, situation, curiosity)) if curiosity else estimate
        if use.reward == 0 and use.after == self.status_in(situation):  # It did nothing, so it is not tried again.
            return use.advantage
        return self.estimate(kind, situation) + curiosity / (1 + use.count)

    def optimism(self, kind: str, situation: Situation, curiosity: float) -> float:
        """The least that an untried use counts as."""
        return curiosity

    def learn_steps(self, steps: list[Step], transitions: Transitions) -> None:
        values = self.values
        for step in steps:
            if step.kind:
                self._learn_use(step.kind, step)
            later = 0.0 if step.terminated else values[step.next_status]
            values[step.status] += self.learning_rate * (step.reward + self.discount * later - values[step.status])

    def _learn_use(self, kind: str, step: Step) -> None:
        use = self.uses.get((kind, step.situation)) or self.uses.setdefault((kind, step.situation), Use())
        use.count += 1
        use.reward = step.reward
        use.after = step.status_after_use
        use.won = step.terminated and step.reward > 0
        self.invalidate(self.update(kind, step.situation, self.observed_advantage(use, step.status)))

    def observed_advantage(self, use: Use, status: Situation) -> float:
        later = 0.0 if use.won else self.values[use.after]
        return use.reward + later - self.values[status]

    def status_in(self, situation: Situation) -> Situation:
        return situation.difference(self.legend.contexts)

    def explain(self) -> str:
        if self._moves:
            return self._moves.explain()
        commonest = sorted(self.uses, key=lambda option: -self.uses[option].count)[:_SHOWN]
        lines = [f"What a use adds, in the commonest of the {len(self.uses)} situations that it has tried:"]
        for kind, situation in sorted(commonest, key=lambda option: self.legend.kinds.index(option[0])):
            where = f" with {self.describe(situation)}" if situation else ""
            lines.append(
                f"  {self.estimate(kind, situation):+.2f}  {kind}{where} ({self.uses[kind, situation].count} uses)"
            )
        return "\n".join(lines)

    @classmethod
    def load(cls, folder: Folder, env: Any) -> Self:
        """The agent that `save` wrote into `folder`.

        Raises:
            ValueError: If this is a subclass with an estimator of its own, which its `state_dict` leaves out.
        """
        if cls.update is not QAgent.update and cls.state_dict is QAgent.state_dict:
            raise ValueError(
                f"{cls.__name__} has its own update(), and what that learned was not saved, so it would play "
                "untrained. Extend state_dict() and load_state_dict() with its tables, and save it again."
            )
        return super().load(folder, env)

    def state_dict(self) -> dict[str, Any]:
        uses = [(*option, *astuple(use)) for option, use in self.uses.items()]
        return super().state_dict() | {"values": list(self.values.items()), "uses": uses}

    def load_state_dict(self, stored: dict[str, Any]) -> None:
        super().load_state_dict(stored)
        for status, value in stored["values"]:
            self.values[frozenset(status)] = value
        for kind, situation, advantage, count, reward, after, won in stored["uses"]:
            self.uses[kind, frozenset(situation)] = Use(advantage, count, reward, frozenset(after), won)


# Dyna-Q (Sutton and Barto, 2018, section 8.2) over objects: it learns faster than `q`, and knows no more of causes.

SUBGOAL_TICKS = 10
"""How long the walk to an object is taken to be."""


@inherits_settings
class DynaQAgent(QAgent):
    """`q`, plus `planning` replays in each tick from a plain model: what came of each choice the last time."""

    TUNED: ClassVar[dict[str, float]] = {"curiosity": 2}

    def __init__(self, env: Any, *, seed: int = 0, planning: int = 10, **settings: Any) -> None:
        super().__init__(env, seed=seed, **settings)
        self.settings["planning"] = whole("planning", planning, 0, 10_000)
        if self._moves:
            self._moves.replays = self.settings["planning"]
        self._rng = CountingRng(seed + 2**32)  # Not the walker's numbers.

    def after_tick(self) -> None:
        super().after_tick()
        remembered = list(self.uses.items())
        changed = set()
        for _ in range(self.settings["planning"] if remembered else 0):
            (kind, situation), use = remembered[int(self._rng.uniform() * len(remembered))]
            status = self.status_in(situation)
            advantage = self.observed_advantage(use, status)
            if advantage != use.advantage:
                use.advantage += self.learning_rate * (advantage - use.advantage)
                changed.add(kind)
            # A use that leads to another status shows that this one is worth at least the walk to it.
            if use.after != status or use.won:
                least = self.discount**SUBGOAL_TICKS * (advantage + self.values[status])
                self.values[status] += self.learning_rate * max(0.0, least - self.values[status])
        self.invalidate(changed)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"replay_draws": self._rng.draws}

    def load_state_dict(self, stored: dict[str, Any]) -> None:
        super().load_state_dict(stored)
        self._rng.draws = stored["replay_draws"]
