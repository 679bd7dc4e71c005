"""Dyna-Q (Sutton and Barto, 2018, section 8.2) over objects: it learns faster than `q`, and knows no more of causes."""

from __future__ import annotations

from typing import Any, ClassVar

from baselines.dice import Dice
from baselines.q import QAgent
from berry_gym.bounds import whole

ERRAND_TICKS = 10
"""How long the walk to an object is taken to be."""


class DynaQAgent(QAgent):
    """`q`, plus `planning` replays in each tick from a plain model: what came of each choice the last time."""

    TUNED: ClassVar[dict[str, float]] = {"curiosity": 2}

    def __init__(self, env: Any, *, seed: int = 0, planning: int = 10, **settings: Any) -> None:
        super().__init__(env, seed=seed, **settings)
        self.settings["planning"] = whole("planning", planning, 0, 10_000)
        if self._moves:
            self._moves.replays = self.settings["planning"]
        self._dice = Dice(seed + 2**32)  # Not the walker's numbers.

    def after_tick(self) -> None:
        super().after_tick()
        remembered = list(self.uses.items())
        changed = set()
        for _ in range(self.settings["planning"] if remembered else 0):
            (kind, situation), use = remembered[int(self._dice.uniform() * len(remembered))]
            status = self.status_in(situation)
            advantage = self.observed_advantage(use, status)
            if advantage != use.advantage:
                use.advantage += self.learning_rate * (advantage - use.advantage)
                changed.add(kind)
            # A use that leads to another status shows that this one is worth at least the walk to it.
            if use.after != status or use.won:
                least = self.discount**ERRAND_TICKS * (advantage + self.values[status])
                self.values[status] += self.learning_rate * max(0.0, least - self.values[status])
        self.reconsider(changed)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"replay_draws": self._dice.draws}

    def load_state_dict(self, stored: dict[str, Any]) -> None:
        super().load_state_dict(stored)
        self._dice.draws = stored["replay_draws"]
