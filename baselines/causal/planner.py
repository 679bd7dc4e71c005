"""The causal agent that plans."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from baselines.causal.parent_sets import value_of_a_trial
from baselines.causal.planning import Experimenter, Forager, Lookahead
from baselines.causal.q import HORIZON, MOST_OPTIMISM, CausalQAgent
from baselines.causal.rule_model.knowledge import Episodes, Stock, WideKnowledge
from baselines.causal.rule_model.model import WideAnswers, WideModel, reason
from baselines.pickling import Memo
from baselines.storage import Folder
from baselines.tabular.learner import MIN_VALUE
from baselines.walking.observer import Situation, Step
from baselines.walking.perception import Transitions
from berry_gym.validation import unknown

PARTS = ("two-terms", "changes", "lags", "intent", "same-step", "forms", "slips", "lookahead", "experiments")
NOVELTY = 16
"""When a kind has been used in so many statuses, a new one tempts half as much."""


class CausalPlannerAgent(WideAnswers, CausalQAgent):
    """`causal-q` with wider hypotheses. It plans several uses ahead, and chooses its experiments."""

    causal_model: WideModel
    _known: WideKnowledge

    def __init__(self, env: Any, *, without: str = "", **settings: Any) -> None:
        """`without` names parts to switch off, joined by +."""
        self._without = str(without).split("+") if without else []
        for part in (part for part in self._without if part not in PARTS):
            raise ValueError(unknown("part", part, PARTS))
        super().__init__(env, **settings)
        self.settings["without"] = without
        self._statuses_tried: dict[str, set[Situation]] = {kind: set() for kind in self.legend.kinds}
        self._forages = not self.legend.table.of("item", "flag") and "lookahead" not in self._without
        self._episodes = self._known.episodes
        self._stock: Stock = frozenset()
        """Of the body for which worths were last worked out."""
        self._experimenter = Experimenter(self.causal_model.learning, self._draws)
        self._forager = Forager(self.walker, self._known, self._reachable_worth)
        self._take_up(self.causal_model.learning)

    def _new_model(self, env: Any) -> WideModel:
        return WideModel(env, self._without)

    def _draws(self) -> int:
        return self.walker.rng_state

    def _take_up(self, known: WideKnowledge) -> None:
        """Whatever was worked out from another fit goes."""
        self._known = known
        self._lookahead = Lookahead(known)
        self._prepares = Memo(self._is_a_preparation)
        self._starts.clear()
        self.invalidate()

    def invalidate(self, kinds: Collection[str] | None = None) -> None:
        super().invalidate(kinds)
        self._forager.invalidate()

    def _reachable_worth(self, kind: str, situation: Situation) -> float:
        return self.value_of(None, kind, situation) * self.reach_rate(kind, situation)

    def optimistic_advantage(self, kind: str, situation: Situation, curiosity: float) -> float:
        reward = self._known.forecast(kind, situation).reward
        worth = reward.mean + self._gain(kind, situation)
        bonus = curiosity * HORIZON * value_of_a_trial(reward.mean, reward.informed, reward.noisy_trials)
        worth = max(worth, min(curiosity * MOST_OPTIMISM, worth + bonus))
        tried = self._statuses_tried[kind]
        if curiosity and situation.intersection(self.walker.observer.persistent) not in tried:
            return max(worth, curiosity / (1 + len(tried) / NOVELTY))
        return worth

    def evaluate_options(self, options: np.ndarray, observations: np.ndarray) -> np.ndarray:
        bodies = self.walker.acting_bodies.tolist()
        if self._known.is_due and not self._experimenter.under_way.keys() >= set(bodies):
            self._known.fit()
            self._experimenter.invalidate()
            self._take_up(self._known)
        if self._forages:
            return np.ravel([self._forager.price(body, row) for body, row in zip(bodies, observations, strict=True)])
        rows = zip(bodies, options.reshape(len(bodies), -1), observations, strict=True)
        return np.ravel([self._price_for(*row) for row in rows])

    def _price_for(self, body: int, options: np.ndarray, observation: np.ndarray) -> np.ndarray:
        self._plan_for(body)
        described = list(map(self.walker.option, options.tolist()))
        at_hand = tuple(filter(None, described[1:]))
        experiments = not self.is_frozen and self.settings["curiosity"] and "experiments" not in self._without
        if experiments and (uses := self._experimenter.next_uses(body, at_hand)):
            return np.array([bool(each and each[0] in uses) for each in described], float)
        worths = super().evaluate_options(options, observation[None])
        if any(self._prepares[each] for each in at_hand):
            worths[[bool(each and self._lookahead.can_wait(*each)) for each in described]] = 0
        return worths

    def _plan_for(self, body: int) -> None:
        """What a use is worth depends on the objects that this body has left."""
        stock = self._known.supply.stock(self._episodes.of_body[body])
        if stock != self._stock:
            self._stock = stock
            self._prepares.clear()
            self.invalidate()

    def _is_a_preparation(self, option: tuple[str, Situation]) -> bool:
        """Whether the use pays by what it makes of later ones."""
        gain = self._gain(*option)
        return min(gain, gain + self._known.forecast(*option).reward.mean) > MIN_VALUE

    def _gain(self, kind: str, situation: Situation) -> float:
        return 0.0 if "lookahead" in self._without else self._lookahead.gain(kind, situation, self._stock)

    def _learn(self, transitions: Transitions) -> None:
        if self.is_frozen and not self._forages:
            self._episodes.follow(transitions, self.walker.observer.removed(transitions))
        super()._learn(transitions)

    def learn_steps(self, steps: list[Step], transitions: Transitions) -> None:
        for step, body in zip(steps, transitions.bodies.tolist(), strict=True):
            if step.kind:
                self._experimenter.learn_of_use(body, step.kind)
                status = step.status.intersection(self.walker.observer.persistent)
                if status not in self._statuses_tried[step.kind]:
                    self._statuses_tried[step.kind].add(status)
                    self.invalidate([step.kind])
        self._known.learn_steps(steps, transitions)
        if self._experimenter.under_way:
            for body in transitions.bodies[transitions.terminated | transitions.truncated].tolist():
                self._experimenter.under_way.pop(body, None)

    def end_episode(self) -> None:
        super().end_episode()
        if self.is_frozen:
            self._episodes.of_body.clear()
        else:
            self._known.end_episode()
            self._experimenter.under_way.clear()

    def reasons(self, body: int = 0) -> dict[str, Any]:
        """Also what its model expects of each object, and the experiment that is under way."""
        self._plan_for(body)
        lines = []
        for kind, situation in self.walker.last_options(body)[0]:
            changes = self.describe(self._known.forecast(kind, situation).changed)
            later = f"; changes {changes}, worth {self._gain(kind, situation):+z.2f}" if changes else ""
            lines.append(f"{kind}: {reason(self._known.kinds[kind], situation)}{later}")
        found = super().reasons(body) | {"Expects": lines}
        if self._stock:
            found["Objects left"] = ", ".join(f"{count} {kind}" for kind, count in sorted(self._stock))
        if not self.is_frozen and (experiment := self._experimenter.under_way.get(body)):
            uses = [*sorted(experiment.preparation), experiment.trial]
            found["Experiment"] = f"use {', '.join(uses)}, to learn {experiment.information:.2f} nats"
        return found

    def save(self, folder: Folder) -> None:
        """It stores its log, to which a loaded agent is fitted. So it is then fitted too, and both go on alike."""
        super().save(folder)
        self._known.is_due = True

    def state_dict(self) -> dict[str, Any]:
        tried = {kind: sorted(map(sorted, statuses)) for kind, statuses in self._statuses_tried.items()}
        return super().state_dict() | {"statuses_tried": tried, "experiments": list(self._experimenter.made)}

    def load_state_dict(self, stored: dict[str, Any]) -> None:
        super().load_state_dict(stored)
        self._experimenter.made.extend((trial, frozenset(first)) for trial, first in stored["experiments"])
        self._statuses_tried = {kind: set(map(frozenset, stored["statuses_tried"][kind])) for kind in self.legend.kinds}

    @contextmanager
    def frozen(self) -> Iterator[None]:
        before = self._known, self._lookahead, self._prepares, self._forager, self._episodes, self._stock
        with super().frozen():
            self._episodes = Episodes(self.walker.observer)
            self._forager = Forager(self.walker, self.causal_model.knowledge, self._reachable_worth)
            self._take_up(self.causal_model.knowledge)
            try:
                yield
            finally:
                self._known, self._lookahead, self._prepares, self._forager, self._episodes, self._stock = before
                self._starts.clear()
