"""The two agents that learn a causal model: `causal-q`, and `causal-planner`, which also plans and experiments."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar

import numpy as np

from baselines.causal import queries
from baselines.causal.model import CausalAnswers, CausalModel
from baselines.causal.planning import Experimenter, Lookahead, Option, RoutePlanner
from baselines.causal.rule_model import DepletionTracker, RuleSpace, Stock
from baselines.causal.space import HypothesisSpace, Prediction
from baselines.freezing import temporarily
from baselines.pickling import Memo
from baselines.storage import Folder
from baselines.tabular.learner import MIN_VALUE
from baselines.tabular.q import QAgent
from baselines.walking.observer import Situation, Step
from baselines.walking.perception import Transitions
from berry_gym.display import inherits_settings
from berry_gym.types import Env, Json
from berry_gym.validation import unknown

HORIZON = 200
"""The number of later uses that are assumed to benefit from one trial's information, at a curiosity of 1."""
MAX_OPTIMISM = 4
"""The highest value to which uncertainty lifts a use, at a curiosity of 1."""
NOVELTY = 16
"""Once the planner has used a kind in this many statuses, the exploration bonus for a new status is halved."""
PARTS = ("two-terms", "changes", "lags", "intent", "same-step", "forms", "slips", "lookahead", "experiments")
"""What the planner's `without` can switch off."""


@inherits_settings
class CausalQAgent(CausalAnswers, QAgent):
    """`causal-q`: Q-learning over objects, with a learned causal model to say what a use will do.

    The advantage of a use is its predicted reward, plus the value of the items that it gives and of the timers that it
    starts. The Q-learner's V is the fallback for items to which the plan gives no value.

    Planning. The value of holding the items I comes from value iteration, with a discount for each walk to an object:
    V(I) = max(0, 0.75 max_kind [r + V(I')]). A use that changes no item counts by how much more it pays with I than
    with no items. A timer's gain g is the reward per tick that it would have added to the last 64 uses. Restarting a
    timer that lasts T ticks and has t left is worth g (0.95^t - 0.95^T) / 0.05.

    Exploration. Let m be a use's true mean reward. The value of perfect information is E[max(m, 0)] - max(E[m], 0).
    The value v of one trial is that, divided by sqrt(1 + n), where n is the expected number of similar trials with
    noisy rewards. With curiosity c, the use is valued at E[m] + 200 c v, capped at 4c, and never below E[m].

    Attributes:
        causal_model: The `CausalModel` from which it answers `causal_graph`, `estimate_effect` and the rest.
    """

    TUNED: ClassVar[dict[str, float]] = {}
    LEARNS_OVER_MOVES = False

    def __init__(self, env: Env, **settings: Any) -> None:
        super().__init__(env, **settings)
        self.causal_model = CausalModel(env, space=self._own_space())
        self.causal_model.log.has_copies = hasattr(env, "num_envs")
        self.walker.observer = self.causal_model.observer
        self._space = self.causal_model.space

    def what_if(
        self,
        contexts: Mapping[str, Mapping[str, float]] | None = None,
        durations: Mapping[str, float] | None = None,
    ) -> queries.WhatIf:
        """Estimate the agent's reward per tick in a changed world, beside its reward in the actual world.

        Args:
            contexts: Holds variables of a kind at 0 or 1: `{"blue": {"near_water": 0}}`.
            durations: Gives timers other lengths in ticks: `{"boost": 100}`.

        Returns:
            A record with `factual`, `changed` and their difference, `effect`.

        Raises:
            ValueError: If the answer depends on something that the model leaves out. `truth.episode_effect` can
                measure any of these cases by replay:

                - Unexplained rewards have recently come in steps that used nothing, as in SlowPoison.
                  `causal-planner` can answer there.
                - A reward depends on an item or a flag that other uses produce, as in ToolCrafting.
                - The changed context decides whether a timer starts.
                - The change alters how many objects pay, and several bodies compete for them. Copies in a vector env
                  do not compete.
                - The agent has not tried the changed situation, has not seen the timer run, or has not recently been
                  rewarded by that kind.
        """
        space = self.causal_model.space.current()
        return queries.what_if(space, contexts or {}, durations or {}, self.walker.subgoal_share)

    def optimistic_advantage(self, kind: str, situation: Situation, curiosity: float) -> float:
        """The use's value without timers. `value_of` adds the timers, whose value depends on the time left."""
        reward, changed = self._space.forecast(kind, situation)
        if not changed:
            return _with_information_bonus(reward.mean, reward, curiosity)
        use = self.uses.get((kind, situation))
        return reward.mean + self._items_gain(situation, changed) + curiosity / (1 + (use.count if use else 0))

    def evaluate_options(self, options: np.ndarray, observations: np.ndarray) -> np.ndarray:
        values = super().evaluate_options(options, observations)
        if self._space.timers:
            for index in np.isnan(values).nonzero()[0].tolist():
                kind, situation = self.walker.option(options.item(index))  # type: ignore[misc]
                values[index] = self._option_value(observations[index // self.walker.options_per_body], kind, situation)
        return values

    def value_of(self, observation: np.ndarray | None, kind: str, situation: Situation) -> float:
        value = super().value_of(observation, kind, situation)
        if observation is not None:
            for name in self._space.forecast(kind, situation).changed.intersection(self._space.timers):
                value += self._space.timers[name].value(observation.item(self.walker.observer.columns[name]))
        return value

    def learn_steps(self, steps: list[Step], transitions: Transitions) -> None:
        self.invalidate(self._space.learn_steps(steps, transitions))
        super().learn_steps(steps, transitions)

    def state_dict(self) -> Json:
        return super().state_dict() | self.causal_model.state_dict()

    def load_state_dict(self, stored: Json) -> None:
        super().load_state_dict(stored)
        self.causal_model.load_state_dict(stored)

    def _own_space(self) -> HypothesisSpace | None:
        """The hypothesis space to give the model, or None for its default, the parent sets."""
        return None

    def _items_gain(self, situation: Situation, changed: frozenset[str]) -> float:
        """The value of a change of items by the model's plan, or by the learned V if the plan gives 0."""
        status = self.status_in(situation)
        after = status ^ changed.difference(self._space.timers)
        return self._space.items_gain(situation, changed) or max(0.0, self.values[after] - self.values[status])

    def _evaluate_option(self, option: int) -> float:
        """NaN if the use starts a timer. That value depends on the time left, so `evaluate_options` fills it in."""
        value = super()._evaluate_option(option)
        use = self.walker.option(option)
        return math.nan if use and self._space.forecast(*use).changed.intersection(self._space.timers) else value


@inherits_settings
class CausalPlannerAgent(CausalQAgent):
    """`causal-planner`: `causal-q` with rules as its hypotheses. It plans several uses ahead, and designs experiments.

    The planner was written knowing the exam, and fails most of our tasks that need another ability.

    Its model also learns delayed rewards, wires, and a teacher's hidden preference. An edge enters the graph if it is
    more probable than not, once "no parent" has a probability under 0.01. `analyse_effect` gives DoWhy only the agent's
    own uses, because a teacher's choices may be confounded. The `causal_model` can be saved only with the agent.

    In a world with items or flags, the planner also learns when a use removes an object, and how many objects of each
    kind an episode has. A plan uses no more objects than are left. For example, it pays for a lever that raises each
    coin's price only if enough coins remain. A kind that grows back, or has more than 8 objects, counts as unlimited.

    `explain` gives these counts. `berry_gym.watch` shows the objects left, the rule behind each prediction, and the
    current experiment.
    """

    _space: RuleSpace
    """The space that the agent acts on: the model's own or, while frozen, a copy fitted to the whole log."""
    _lookahead: Lookahead
    _prepares: Memo[Option, bool]

    def __init__(self, env: Env, *, without: str = "", **settings: Any) -> None:
        """Make an untrained planner.

        Args:
            without: Parts to switch off, joined by "+": `two-terms`, `changes`, `lags`, `intent`, `same-step`,
                `forms`, `slips`, `lookahead` and `experiments`.
        """
        self._without = str(without).split("+") if without else []
        for part in self._without:
            if part not in PARTS:
                raise ValueError(unknown("part", part, PARTS))
        super().__init__(env, **settings)
        self.settings["without"] = without
        self._statuses_tried: dict[str, set[Situation]] = {kind: set() for kind in self.legend.kinds}
        self._plans_routes = not self._space.items_and_flags and "lookahead" not in self._without
        self._depletion = self._space.depletion
        self._stock: Stock = frozenset()
        """The objects left to the body whose options were last evaluated."""
        self._experimenter = Experimenter(self.walker, self._space)
        self._routes = RoutePlanner(self.walker, self._space, self._reachable_value)
        self._plan_afresh()

    def invalidate(self, kinds: Collection[str] | None = None) -> None:
        super().invalidate(kinds)
        self._routes.invalidate()

    def optimistic_advantage(self, kind: str, situation: Situation, curiosity: float) -> float:
        reward = self._space.forecast(kind, situation).reward
        value = _with_information_bonus(reward.mean + self._gain(kind, situation), reward, curiosity)
        tried = self._statuses_tried[kind]
        if curiosity and situation.intersection(self.walker.observer.persistent) not in tried:
            return max(value, curiosity / (1 + len(tried) / NOVELTY))
        return value

    def evaluate_options(self, options: np.ndarray, observations: np.ndarray) -> np.ndarray:
        bodies = self.walker.acting_bodies.tolist()
        if self._space.is_due and not all(body in self._experimenter.under_way for body in bodies):
            self._space.fit()
            self._experimenter.invalidate()
            self._plan_afresh()
        if self._plans_routes:
            return np.ravel([self._routes.evaluate_options(*each) for each in zip(bodies, observations, strict=True)])
        by_body = zip(bodies, options.reshape(len(bodies), -1), observations, strict=True)
        return np.ravel([self._evaluate_for(*each) for each in by_body])

    def learn_steps(self, steps: list[Step], transitions: Transitions) -> None:
        for step, body in zip(steps, transitions.bodies.tolist(), strict=True):
            if step.kind:
                self._experimenter.observe_use(body, step.kind)
                status = step.status.intersection(self.walker.observer.persistent)
                if status not in self._statuses_tried[step.kind]:
                    self._statuses_tried[step.kind].add(status)
                    self.invalidate([step.kind])
        self._space.learn_steps(steps, transitions)
        if self._experimenter.under_way:
            for body in transitions.bodies[transitions.terminated | transitions.truncated].tolist():
                self._experimenter.under_way.pop(body, None)

    def end_episode(self) -> None:
        super().end_episode()
        if self.is_frozen:
            self._depletion.of_body.clear()
        else:
            self._space.end_episode()
            self._experimenter.under_way.clear()

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """A context in which the agent neither learns nor explores, and plans with a model of its whole log."""
        space = self._space.current()
        replacements = {
            "_space": space,
            "_lookahead": Lookahead(space),
            "_prepares": Memo(self._is_preparation),
            "_routes": RoutePlanner(self.walker, space, self._reachable_value),
            "_depletion": DepletionTracker(self.walker.observer),
            "_stock": self._stock,
        }
        with super().frozen(), temporarily(self, **replacements):
            yield

    def reasons(self, body: int = 0) -> Json:
        """The values of `causal-q`, what the model expects of each object, and the experiment that is under way."""
        self._use_stock_of(body)
        lines = []
        for kind, situation in self.walker.last_options(body)[0]:
            changes = self.describe(self._space.forecast(kind, situation).changed)
            later = f"; changes {changes}, value {self._gain(kind, situation):+z.2f}" if changes else ""
            lines.append(f"{kind}: {self._space.kinds[kind].describe_rewards(situation)}{later}")
        reasons = super().reasons(body) | {"Expects": lines}
        if self._stock:
            reasons["Objects left"] = ", ".join(f"{count} {kind}" for kind, count in sorted(self._stock))
        if not self.is_frozen and (experiment := self._experimenter.under_way.get(body)):
            uses = [*sorted(experiment.preparation), experiment.trial]
            reasons["Experiment"] = f"use {', '.join(uses)}, to learn {experiment.information:.2f} nats"
        return reasons

    def save(self, folder: Folder) -> None:
        """Save the agent. Loading refits the model, so saving also refits it, and both agents continue identically.

        Args:
            folder: The folder to write into. It is made if need be.
        """
        super().save(folder)
        self._space.is_due = True

    def state_dict(self) -> Json:
        tried = {kind: sorted(map(sorted, statuses)) for kind, statuses in self._statuses_tried.items()}
        return super().state_dict() | {"statuses_tried": tried, "experiments": list(self._experimenter.made)}

    def load_state_dict(self, stored: Json) -> None:
        super().load_state_dict(stored)
        self._experimenter.made.extend((trial, frozenset(first)) for trial, first in stored["experiments"])
        self._statuses_tried = {kind: set(map(frozenset, stored["statuses_tried"][kind])) for kind in self.legend.kinds}

    def _own_space(self) -> RuleSpace:
        return RuleSpace(self.legend, self._without)

    def _learn(self, transitions: Transitions) -> None:
        if self.is_frozen and not self._plans_routes:
            self._depletion.follow(transitions, self.walker.observer.removed(transitions))
        super()._learn(transitions)

    def _plan_afresh(self) -> None:
        """Drop the plans and values that came from an earlier fit."""
        self._lookahead = Lookahead(self._space)
        self._prepares = Memo(self._is_preparation)
        self.invalidate()

    def _evaluate_for(self, body: int, numbers: np.ndarray, observation: np.ndarray) -> np.ndarray:
        """The values of one body's options. The first is its subgoal, and the others the nearest of each kind."""
        self._use_stock_of(body)
        options = list(map(self.walker.option, numbers.tolist()))
        nearest = tuple(filter(None, options[1:]))
        may_experiment = not self.is_frozen and self.settings["curiosity"] and "experiments" not in self._without
        if may_experiment and (uses := self._experimenter.next_uses(body, nearest)):
            return np.array([bool(option and option[0] in uses) for option in options], float)
        values = super().evaluate_options(numbers, observation[None])
        if any(self._prepares[option] for option in nearest):
            values[[bool(option and self._lookahead.can_wait(*option)) for option in options]] = 0
        return values

    def _use_stock_of(self, body: int) -> None:
        """Evaluate options from now on with the objects that this body has left."""
        stock = self._space.supply.stock(self._depletion.of_body[body])
        if stock != self._stock:
            self._stock = stock
            self._prepares.clear()
            self.invalidate()

    def _is_preparation(self, option: Option) -> bool:
        """Whether the use is worthwhile because it raises the value of later uses."""
        gain = self._gain(*option)
        return min(gain, gain + self._space.forecast(*option).reward.mean) > MIN_VALUE

    def _gain(self, kind: str, situation: Situation) -> float:
        return 0.0 if "lookahead" in self._without else self._lookahead.gain(kind, situation, self._stock)

    def _reachable_value(self, kind: str, situation: Situation) -> float:
        return self.value_of(None, kind, situation) * self.reach_rate(kind, situation)


def _with_information_bonus(value: float, reward: Prediction, curiosity: float) -> float:
    """A use's value plus an exploration bonus: the value of the information from one more trial."""
    bonus = curiosity * HORIZON * reward.value_of_a_trial
    return max(value, min(curiosity * MAX_OPTIMISM, value + bonus))
