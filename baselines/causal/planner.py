"""The causal agent that plans."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from baselines.causal.experiments import Experiment, best_experiment
from baselines.causal.foraging import Forager
from baselines.causal.information import value_of_a_trial
from baselines.causal.lookahead import Lookahead
from baselines.causal.q import HORIZON, MOST_OPTIMISM, CausalQAgent
from baselines.causal.wide.answers import reason
from baselines.causal.wide.model import WideAnswers, WideModel
from baselines.memo import Memo
from baselines.walking.observer import Situation, Step
from baselines.walking.records import Transitions
from berry_gym.spelling import unknown

PARTS = ("two-terms", "changes", "lags", "intent", "same-step", "forms", "slips", "lookahead", "experiments")
NOVELTY = 16
"""When a kind has been used in so many statuses, a new one tempts half as much."""


class CausalPlannerAgent(WideAnswers, CausalQAgent):
    """`causal-q` with wider hypotheses. It plans several uses ahead, and chooses its experiments."""

    causal_model: WideModel

    def __init__(self, env: Any, *, without: str = "", **settings: Any) -> None:
        """`without` names parts to switch off, joined by +."""
        self._without = str(without).split("+") if without else []
        for part in (part for part in self._without if part not in PARTS):
            raise ValueError(unknown("part", part, PARTS))
        super().__init__(env, **settings)
        self.settings["without"] = without
        self._statuses_tried: dict[str, set[Situation]] = {kind: set() for kind in self.legend.kinds}
        self._forages = not self.legend.table.of("item", "flag") and "lookahead" not in self._without
        self._under_way: dict[int, Experiment] = {}
        self._forager = Forager(self.walker, self._known, self._reachable_worth)
        self._take_up(self.causal_model.learning)

    def _new_model(self, env: Any) -> WideModel:
        return WideModel(env, self._without)

    def _take_up(self, known: Any) -> None:
        """Whatever was worked out from another fit goes."""
        self._known = known
        self._lookahead = Lookahead(known)
        self._designs = Memo(self._design)
        self._starts.clear()
        self.reconsider()

    def reconsider(self, kinds: Collection[str] | None = None) -> None:
        super().reconsider(kinds)
        self._forager.reconsider()

    def _reachable_worth(self, kind: str, situation: Situation) -> float:
        return self.worth_to(None, kind, situation) * self.reach_rate(kind, situation)

    def optimistic_advantage(self, kind: str, situation: Situation, curiosity: float) -> float:
        reward = self._known.forecast(kind, situation).reward
        worth = reward.mean + (0.0 if "lookahead" in self._without else self._lookahead.gain(kind, situation))
        bonus = curiosity * HORIZON * value_of_a_trial(reward.mean, reward.informed, reward.noisy_trials)
        worth = max(worth, min(curiosity * MOST_OPTIMISM, worth + bonus))
        tried = self._statuses_tried[kind]
        if curiosity and situation.intersection(self.walker.observer.lasting) not in tried:
            return max(worth, curiosity / (1 + len(tried) / NOVELTY))
        return worth

    def price(self, options: np.ndarray, observations: np.ndarray) -> np.ndarray:
        """While a body's experiment is under way, its next uses are worth 1, and all others nothing."""
        bodies = self.walker.acting.tolist()
        if self._known.is_due and not self._under_way.keys() >= set(bodies):
            self.causal_model.learning.fit()
            self._take_up(self._known)
        if self._forages:
            return np.ravel([self._forager.price(body, row) for body, row in zip(bodies, observations, strict=True)])
        if self.is_frozen or "experiments" in self._without:
            return super().price(options, observations)
        worths = []
        for row, own in enumerate(options.reshape(len(bodies), -1)):
            described = list(map(self.walker.option, own.tolist()))
            if uses := self._next_uses(bodies[row], tuple(filter(None, described[1:]))):
                worths.append([float(bool(each and each[0] in uses)) for each in described])
            else:
                worths.append(super().price(own, observations[row : row + 1]).tolist())
        return np.ravel(worths)

    def _next_uses(self, body: int, at_hand: tuple[tuple[str, Situation], ...]) -> frozenset[str]:
        kinds = {kind for kind, _ in at_hand}
        experiment = self._under_way.pop(body, None)
        if not experiment or experiment.trial not in kinds:
            experiment = self._designs[at_hand]
        if not experiment:
            return frozenset()
        self._under_way[body] = experiment = experiment._replace(preparation=experiment.preparation & kinds)
        return experiment.preparation or frozenset([experiment.trial])

    def _design(self, at_hand: tuple[tuple[str, Situation], ...]) -> Experiment | None:
        if not self.settings["curiosity"]:
            return None
        return best_experiment(self._known, dict(at_hand), self.walker.tally["draws"].item())

    def learn_steps(self, steps: list[Step], transitions: Transitions) -> None:
        self._known.learn_steps(steps, transitions)
        for row, step in enumerate(steps):
            if step.kind:
                self._learn_of_use(step.kind, step, transitions.bodies.item(row))
            if self._under_way and (step.terminated or transitions.truncated[row]):
                self._under_way.pop(transitions.bodies.item(row), None)

    def _learn_of_use(self, kind: str, step: Step, body: int) -> None:
        status = step.status.intersection(self.walker.observer.lasting)
        if status not in self._statuses_tried[kind]:
            self._statuses_tried[kind].add(status)
            self.reconsider([kind])
        if experiment := self._under_way.pop(body, None):
            if kind == experiment.trial:
                self._known.is_due = True
            else:
                self._under_way[body] = experiment._replace(preparation=experiment.preparation - {kind})

    def end_episode(self) -> None:
        super().end_episode()
        if not self.is_frozen:
            self._known.end_episode()
            self._under_way.clear()

    def reasons(self, body: int = 0) -> dict[str, Any]:
        """Also what its model expects of each object, and the experiment that is under way."""
        lines = []
        for kind, situation in self.walker.last_options(body)[0]:
            changes = self.words(self._known.forecast(kind, situation).changed)
            later = f"; changes {changes}, worth {self._lookahead.gain(kind, situation):+z.2f}" if changes else ""
            lines.append(f"{kind}: {reason(self._known.kinds[kind], situation)}{later}")
        found = super().reasons(body) | {"Expects": lines}
        if not self.is_frozen and (experiment := self._under_way.get(body)):
            uses = [*sorted(experiment.preparation), experiment.trial]
            found["Experiment"] = f"use {', '.join(uses)}, to learn {experiment.information:.2f} nats"
        return found

    def state_dict(self) -> dict[str, Any]:
        tried = {kind: sorted(map(sorted, statuses)) for kind, statuses in self._statuses_tried.items()}
        return super().state_dict() | {"statuses_tried": tried}

    def load_state_dict(self, stored: dict[str, Any]) -> None:
        super().load_state_dict(stored)
        self._statuses_tried = {kind: set(map(frozenset, stored["statuses_tried"][kind])) for kind in self.legend.kinds}
        self._take_up(self._known)

    @contextmanager
    def frozen(self) -> Iterator[None]:
        before = self._known, self._lookahead, self._designs, self._forager
        with super().frozen():
            self._forager = Forager(self.walker, self.causal_model.knowledge, self._reachable_worth)
            self._take_up(self.causal_model.knowledge)
            try:
                yield
            finally:
                self._known, self._lookahead, self._designs, self._forager = before
                self._starts.clear()
