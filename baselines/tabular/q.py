"""Q-learning and Dyna-Q over which object to go for.

Q is kept in two parts. V(status) is the value of a body's items and timers, learned in each tick. A(kind, situation),
the advantage, is what a use adds: its reward, and the change in V. A body goes for the highest A, discounted by the
walk, and wanders if none is above 0. The other Q-learners differ from `QAgent` in how they estimate A.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from dataclasses import astuple, dataclass
from itertools import takewhile
from typing import Any, ClassVar, Self

from baselines.storage import Folder
from baselines.tabular.learner import Learner
from baselines.walking.observer import Situation, Step
from baselines.walking.perception import Transitions
from berry_gym.display import inherits_settings
from berry_gym.randomness import CountingRng
from berry_gym.storage import CannotSave
from berry_gym.types import Env, Json
from berry_gym.validation import whole

MAX_EXPLAINED = 30
"""The number of uses that `explain` lists."""
SUBGOAL_TICKS = 10
"""The number of ticks that Dyna-Q assumes for the walk to an object."""


@dataclass(slots=True)
class Use:
    """What is known of using one kind in one situation. The last three fields describe the latest use."""

    advantage: float = 0.0
    count: int = 0
    reward: float = 0.0
    status_after: Situation = frozenset()
    won: bool = False


@inherits_settings
class QAgent(Learner):
    """Tabular Q-learning over which object to go for, or over single moves where the observation shows no objects.

    A *situation* is the frozenset of the variables that hold: an object's contexts, and the body's *status* (its items,
    its timers and the world's flags). For an estimator of your own, override `estimate` and `update`.

    Navigation is scripted. A body tracks its position by counting its steps, and remembers the cells that blocked it
    and where it last saw each kind. It gives up a walk after twice the straight distance plus 12 ticks. The agent
    learns for itself whether a kind is used by standing on it or by walking into it.

    Attributes:
        settings: Each setting, with the preset's values filled in.
        epsilon: The present probability of a random choice.
        values: V, by status.
        uses: The table of A, by kind and situation.
    """

    TUNED: ClassVar[dict[str, float]] = {"curiosity": 8}
    LEARNS_OVER_MOVES = True
    """Whether `over="moves"` is allowed. That mode never calls `estimate` or `update`."""

    def __init_subclass__(cls) -> None:
        if cls.estimate is not QAgent.estimate or cls.update is not QAgent.update:
            cls.LEARNS_OVER_MOVES = False  # Plain Q-learning would play under the subclass's name.

    def __init__(self, env: Env, **settings: Any) -> None:
        super().__init__(env, **settings)
        self.values: dict[Situation, float] = defaultdict(float)
        self.uses: dict[tuple[str, Situation], Use] = {}

    def estimate(self, kind: str, situation: Situation) -> float:
        """Estimate the advantage A of a use. The answer is cached until `update` says that it may have changed.

        Args:
            kind: The kind of object.
            situation: The variables that hold.

        Returns:
            The use's reward plus the change in V that it brings.
        """
        use = self.uses.get((kind, situation))
        return use.advantage if use else 0.0

    def update(self, kind: str, situation: Situation, advantage: float) -> Collection[str] | None:
        """Learn from one use.

        Args:
            kind: The kind of object that was used.
            situation: The variables that held.
            advantage: The observed advantage: the reward plus the change in V.

        Returns:
            The kinds whose estimates may have changed, or None for all.
        """
        use = self.uses[kind, situation]
        step_size = max(self.learning_rate, 1 / use.count)  # The plain mean at first, so the 0 leaves no trace.
        use.advantage += step_size * (advantage - use.advantage)
        return [kind]

    def optimistic_advantage(self, kind: str, situation: Situation, curiosity: float) -> float:
        use = self.uses.get((kind, situation))
        if use is None:
            estimate = self.estimate(kind, situation)
            return max(estimate, self.optimism(kind, situation, curiosity)) if curiosity else estimate
        did_nothing = use.reward == 0 and use.status_after == self.status_in(situation)
        if did_nothing:  # It gets no bonus, and so is not tried again.
            return use.advantage
        return self.estimate(kind, situation) + curiosity / (1 + use.count)

    def optimism(self, kind: str, situation: Situation, curiosity: float) -> float:
        """Give an untried use an optimistic value, so that it gets explored.

        Args:
            kind: The kind of object.
            situation: The variables that hold.
            curiosity: The setting of that name.

        Returns:
            A lower bound on the value of the use. By default, `curiosity`.
        """
        return curiosity

    def learn_steps(self, steps: list[Step], transitions: Transitions) -> None:
        values = self.values
        for step in steps:
            if step.kind:
                self._learn_use(step.kind, step)
            next_value = 0.0 if step.terminated else values[step.next_status]
            target = step.reward + self.discount * next_value
            values[step.status] += self.learning_rate * (target - values[step.status])

    def observed_advantage(self, use: Use, status: Situation) -> float:
        """The reward of the latest use, plus the change in V from this status to the one that it left."""
        next_value = 0.0 if use.won else self.values[use.status_after]
        return use.reward + next_value - self.values[status]

    def status_in(self, situation: Situation) -> Situation:
        """The situation without the object's contexts."""
        return situation.difference(self.legend.contexts)

    def explain(self) -> str:
        """Return a text with the learned advantage of the commonest uses."""
        if self._moves:
            return self._moves.explain()
        commonest = sorted(self.uses, key=lambda option: -self.uses[option].count)[:MAX_EXPLAINED]
        lines = [f"What a use adds, in the commonest of the {len(self.uses)} situations that it has tried:"]
        for kind, situation in sorted(commonest, key=lambda option: self.legend.kinds.index(option[0])):
            count = self.uses[kind, situation].count
            lines.append(
                f"  {self.estimate(kind, situation):+.2f}  {self.describe_use(kind, situation)} ({count} uses)"
            )
        return "\n".join(lines)

    def save(self, folder: Folder) -> None:
        """Write the settings, and all that was learned, to `agent.json`.

        Args:
            folder: Where to write. It is made if need be, and an earlier save in it is replaced.

        Raises:
            FileExistsError: If the folder holds an `agent.json` that is not one of berry-gym's.
            ValueError: If this subclass learns estimates of its own, and has no `state_dict` that stores them.
        """
        if hook := _unsaved_learning(type(self)):
            raise CannotSave(
                f"{type(self).__name__} has its own {hook}(), and a save would leave out what that has learned. "
                "Extend state_dict() and load_state_dict() with its tables."
            )
        super().save(folder)

    @classmethod
    def load(cls, folder: Folder, env: Env) -> Self:
        """Read an agent that `save` wrote.

        Args:
            folder: The folder that was given to `save`.
            env: An env with the observations and actions that the agent was made for.

        Returns:
            The agent, which plays and learns on as the saved one would have.

        Raises:
            ValueError: If the save is damaged, or is of another class or for another env. Also if this subclass has an
                `update` of its own, and no `state_dict` that stores what it learns.
        """
        if hook := _unsaved_learning(cls):
            raise ValueError(
                f"{cls.__name__} has its own {hook}(), and what that learned was not saved, so it would play "
                "untrained. Extend state_dict() and load_state_dict() with its tables, and save it again."
            )
        return super().load(folder, env)

    def state_dict(self) -> Json:
        uses = [(*option, *astuple(use)) for option, use in self.uses.items()]
        return super().state_dict() | {"values": list(self.values.items()), "uses": uses}

    def load_state_dict(self, stored: Json) -> None:
        super().load_state_dict(stored)
        for status, value in stored["values"]:
            self.values[frozenset(status)] = value
        for kind, situation, advantage, count, reward, after, won in stored["uses"]:
            self.uses[kind, frozenset(situation)] = Use(advantage, count, reward, frozenset(after), won)

    def _learn_use(self, kind: str, step: Step) -> None:
        use = self.uses.setdefault((kind, step.situation), Use())
        use.count += 1
        use.reward = step.reward
        use.status_after = step.status_after_use
        use.won = step.terminated and step.reward > 0
        self.invalidate(self.update(kind, step.situation, self.observed_advantage(use, step.status)))


@inherits_settings
class DynaQAgent(QAgent):
    """Dyna-Q (Sutton and Barto, 2018, section 8.2): `QAgent`, plus replays of each choice's latest outcome.

    It learns faster than `QAgent`, and knows no more about causes.
    """

    TUNED: ClassVar[dict[str, float]] = {"curiosity": 2}

    def __init__(self, env: Env, *, seed: int = 0, planning: int = 10, **settings: Any) -> None:
        """Make an untrained agent.

        Args:
            planning: The number of replays in each tick.
        """
        super().__init__(env, seed=seed, **settings)
        self.settings["planning"] = whole("planning", planning, 0, 10_000)
        if self._moves:
            self._moves.replays = self.settings["planning"]
        self._rng = CountingRng(seed + 2**32)  # A stream apart from the walker's.

    def after_tick(self) -> None:
        """Decay `epsilon`, and replay some remembered uses."""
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
            # If a use leads to another status, the value of that, discounted by the walk, is a lower bound on V.
            if use.status_after != status or use.won:
                lower_bound = self.discount**SUBGOAL_TICKS * (advantage + self.values[status])
                self.values[status] += self.learning_rate * max(0.0, lower_bound - self.values[status])
        self.invalidate(changed)

    def state_dict(self) -> Json:
        return super().state_dict() | {"replay_draws": self._rng.draws}

    def load_state_dict(self, stored: Json) -> None:
        super().load_state_dict(stored)
        self._rng.draws = stored["replay_draws"]


def _unsaved_learning(cls: type) -> str | None:
    """The method in which a subclass learns estimates of its own that no `state_dict` knows of, or None."""
    below_state_dict = takewhile(lambda base: "state_dict" not in vars(base), cls.__mro__)
    own = {name for base in below_state_dict for name in vars(base)}
    hooks = ("update", "learn", "learn_many", "learn_steps") if "estimate" in own else ("update",)
    return next((hook for hook in hooks if hook in own), None)
