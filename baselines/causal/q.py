"""Q-learning with a causal model, and its estimate of what it would earn in a changed world."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np

from baselines.causal import queries
from baselines.causal.knowledge import MOST_PASSES, PASS_EVERY, Knowledge
from baselines.causal.log import REWARD
from baselines.causal.model import CausalAnswers, CausalModel
from baselines.causal.parent_sets import value_of_a_trial
from baselines.pickling import Memo
from baselines.tabular.learner import MIN_VALUE
from baselines.tabular.q import QAgent
from baselines.walking.observer import Situation, Step
from baselines.walking.perception import Transitions
from berry_gym.validation import number, unknown

# What an agent would earn in a changed world, worked out from its causal model alone.

NEGLIGIBLE = 0.01
"""A change in the share of a kind's objects that pay."""
_REPLAY = "truth.episode_effect measures a change by replay."


class WhatIf(NamedTuple):
    """In reward for each tick of one body."""

    factual: float
    changed: float

    @property
    def effect(self) -> float:
        return self.changed - self.factual


def what_if(known: Knowledge, contexts: Mapping[str, queries.Given], durations: queries.Given, busy: float) -> WhatIf:
    """The agent is taken to use what its model says pays. `busy` is the share of its ticks that go on errands.

    Each kind's rate of use grows with the share of its objects that pay. With n times the food, the search for a meal
    takes 1/n of the time, and the walk to it, across a plane, 1/sqrt(n).
    """
    _check(known, contexts, durations)
    since = _recent_start(known)
    _refuse_what_is_not_modelled(known, contexts, since)
    uses = [use for use in known.recent if use.step >= since]
    steps = known.steps - since + 1
    factual = changed = meals = meals_then = 0.0
    for kind in dict.fromkeys([*(use.kind for use in uses), *contexts]):
        share, mean = _supply(known, kind, {}, {})
        share_then, mean_then = _supply(known, kind, contexts.get(kind, {}), durations)
        rate = (
            sum(use.kind == kind and known.forecast(kind, use.situation).reward.mean > MIN_VALUE for use in uses)
            / steps
        )
        if share_then > share + NEGLIGIBLE and not rate:
            raise ValueError(
                f"No {kind} has paid the agent lately, so it cannot tell how often it would get one that does. "
                f"{_REPLAY}"
            )
        if abs(share_then - share) > NEGLIGIBLE and known.last_shared >= since:
            raise ValueError(
                f"This changes how many {kind} pay, and the agent has several bodies. Where they compete, what one "
                "sees is what the others left, which says little of how many there are. If each has its own world, "
                f"make the agent with the vector env. {_REPLAY}"
            )
        rate_then = rate * share_then / share if share else 0.0
        factual += rate * mean
        changed += rate_then * mean_then
        meals += rate
        meals_then += rate_then
    if meals_then:
        changed /= 1 - busy + busy * (meals_then / meals) ** 0.5
    return WhatIf(factual, changed)


def _check(known: Knowledge, contexts: Mapping[str, queries.Given], durations: queries.Given) -> None:
    for kind, held in contexts.items():
        if kind not in known.kinds:
            raise ValueError(unknown("kind", kind, known.kinds))
        if not isinstance(held, Mapping):
            raise ValueError(f"Give {kind} a mapping from its contexts to 0 or 1, not {held!r}.")
        for name in held.keys() - set(known.legend.variables):
            raise ValueError(unknown("variable", name, known.legend.variables))
        queries.question(known, f"use_{kind}", f"reward_{kind}", held)
    for timer, ticks in durations.items():
        if timer not in known.timers:
            raise ValueError(unknown("timer", timer, known.timers))
        number(timer, ticks, 0)
        if not known.timers[timer].duration:
            raise ValueError(f"The agent has never seen {timer} run, so it cannot tell what that does. Run it longer.")


def _refuse_what_is_not_modelled(known: Knowledge, contexts: Mapping[str, queries.Given], since: int) -> None:
    """The estimate adds up what single uses pay, each in a situation that the agent has tried."""
    if known.has_unexplained_rewards(since):
        raise ValueError(
            "Rewards have come in steps that used nothing, and the agent's model does not explain them. They may "
            f"depend on the change. causal-planner models a reward that comes a fixed time after a use. {_REPLAY}"
        )
    changed = frozenset().union(*(trial.changed for kind in known.kinds.values() for trial in kind.trials))
    prepared = changed.difference(known.timers)
    for kind, model in known.kinds.items():
        held = contexts.get(kind, {})
        for outcome in model.mechanisms:
            causes = queries.likely_parents(known, kind, outcome)
            if outcome not in known.legend.variables and causes & prepared:
                raise ValueError(
                    f"What {kind} pays depends on {min(causes & prepared)}, which other uses bring about, and what_if "
                    f"does not follow such chains. Ask estimate_effect for each link. {_REPLAY}"
                )
            if outcome in known.timers and causes & held.keys():
                raise ValueError(
                    f"{min(causes & held.keys())} decides whether {kind} starts {outcome}, and what_if does not follow "
                    f"such chains. Ask estimate_effect for each link. {_REPLAY}"
                )
        if held and not queries.has_tried(known, kind, REWARD, queries.sightings(known, kind, held)):
            raise ValueError(f"The agent has not tried {kind} in the situations that {held} makes. Run it longer.")


def _recent_start(known: Knowledge) -> int:
    """The first of the steps that the sightings cover, since any reward last changed."""
    if not known.recent:
        raise ValueError("The agent has used nothing yet, so its model can answer nothing. Run it first.")
    changes = [kind.since_change(REWARD)[0].step for kind in known.kinds.values() if kind.start_of(REWARD)]
    return min(known.recent[-1].step, max(known.recent[0].step, known.steps - MOST_PASSES * PASS_EVERY, *changes))


def _supply(known: Knowledge, kind: str, held: queries.Given, durations: queries.Given) -> tuple[float, float]:
    """The share of the kind's objects that pay, and what they pay on average."""
    seen = list(queries.sightings(known, kind, held).items())
    for timer, ticks in durations.items():
        duration = known.timers[timer].duration
        if duration and timer not in held:
            # If starts come at random, the chance of none in a stretch falls exponentially with its length.
            off = sum(share for situation, share in seen if timer not in situation) ** (ticks / duration)
            seen = [
                *((situation - {timer}, share * off) for situation, share in seen),
                *((situation | {timer}, share * (1 - off)) for situation, share in seen),
            ]
    rewards = [(known.forecast(kind, situation).reward.mean, share) for situation, share in seen]
    paying = sum(share for reward, share in rewards if reward > MIN_VALUE)
    total = sum(reward * share for reward, share in rewards if reward > MIN_VALUE)
    return paying, total / paying if paying else 0.0


# Q-learning with a causal model.

HORIZON = 200
"""Later uses that an answer is taken to serve, at a curiosity of 1."""
MOST_OPTIMISM = 4
"""The most that an open question makes a use worth, at a curiosity of 1."""


class CausalQAgent(CausalAnswers, QAgent):
    """`q`, with a learned causal model to say what a use will do, and which trial would settle an open question."""

    TUNED: ClassVar[dict[str, float]] = {}
    LEARNS_OVER_MOVES = False

    def __init__(self, env: Any, **settings: Any) -> None:
        super().__init__(env, **settings)
        self.causal_model = self._new_model(env)
        self.walker.observer = self.causal_model.observer
        self._known = self.causal_model.learning
        self._known.has_copies = hasattr(env, "num_envs")
        self._starts = Memo(self._timers_started)

    def _new_model(self, env: Any) -> CausalModel:
        return CausalModel(env)

    def optimistic_advantage(self, kind: str, situation: Situation, curiosity: float) -> float:
        """Timers aside: `value_of` adds those, as their worth depends on the time that they have left."""
        reward, changed = self._known.forecast(kind, situation)
        if not changed:
            bonus = curiosity * HORIZON * value_of_a_trial(reward.mean, reward.informed, reward.noisy_trials)
            return max(reward.mean, min(curiosity * MOST_OPTIMISM, reward.mean + bonus))
        use = self.uses.get((kind, situation))
        return reward.mean + self._items_gain(situation, changed) + curiosity / (1 + (use.count if use else 0))

    def _items_gain(self, situation: Situation, changed: frozenset[str]) -> float:
        """V answers where the plan has nothing to say."""
        status = self.status_in(situation)
        after = status ^ changed.difference(self._known.timers)
        return self._known.items_gain(situation, changed) or max(0.0, self.values[after] - self.values[status])

    def evaluate_options(self, options: np.ndarray, observations: np.ndarray) -> np.ndarray:
        worths = super().evaluate_options(options, observations)
        if self._known.timers:
            for place, option in enumerate(options.tolist()):
                if self._starts[option]:
                    kind, situation = self.walker.option(option)  # type: ignore[misc]
                    worth = self.value_of(observations[place // self.walker.options_per_body], kind, situation)
                    worths[place] = worth * self.reach_rate(kind, situation) if worth > MIN_VALUE else 0.0
        return worths

    def value_of(self, observation: np.ndarray | None, kind: str, situation: Situation) -> float:
        worth = super().value_of(observation, kind, situation)
        if observation is not None:
            for name in self._known.forecast(kind, situation).changed.intersection(self._known.timers):
                worth += self._known.timers[name].worth(observation.item(self.walker.observer.columns[name]))
        return worth

    def _timers_started(self, option: int) -> frozenset[str]:
        described = self.walker.option(option)
        return self._known.forecast(*described).changed.intersection(self._known.timers) if described else frozenset()

    def learn_steps(self, steps: list[Step], transitions: Transitions) -> None:
        refitted = self._known.learn_steps(steps, transitions)
        if refitted is None or refitted:
            self.invalidate(refitted)
            self._starts.clear()
        super().learn_steps(steps, transitions)

    def what_if(
        self,
        contexts: Mapping[str, Mapping[str, float]] | None = None,
        durations: Mapping[str, float] | None = None,
    ) -> WhatIf:
        """Its reward for each tick as things are, and as its model estimates that it would be.

        Args:
            contexts: Holds variables of a kind at 0 or 1: `{"blue": {"near_water": 0}}`.
            durations: Gives timers other lengths in ticks: `{"boost": 100}`.

        Raises:
            ValueError: If the answer depends on something that the model leaves out. The message says what.
        """
        return what_if(self.causal_model.knowledge, contexts or {}, durations or {}, self.walker.subgoal_share)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | self.causal_model.state_dict()

    def load_state_dict(self, stored: dict[str, Any]) -> None:
        super().load_state_dict(stored)
        self.causal_model.load_state_dict(stored)
