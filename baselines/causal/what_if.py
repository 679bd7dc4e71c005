"""What an agent would earn in a changed world, worked out from its causal model alone."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from baselines.causal import answers
from baselines.causal.kind import MOST_PASSES
from baselines.causal.knowledge import PASS_EVERY, Knowledge, RecentUse
from baselines.causal.trials import REWARD
from baselines.learner import WORTHWHILE
from berry_gym.bounds import number
from berry_gym.spelling import unknown


class WhatIf(NamedTuple):
    """In reward for each tick of one body."""

    factual: float
    changed: float

    @property
    def effect(self) -> float:
        return self.changed - self.factual


def what_if(known: Knowledge, contexts: Mapping[str, answers.Given], durations: answers.Given, busy: float) -> WhatIf:
    """The agent is taken to use what its model says pays. `busy` is the share of its ticks that go on errands.

    Each kind's rate of use grows with the share of its objects that pay. With n times the food, the search for a meal
    takes 1/n of the time, and the walk to it, across a plane, 1/sqrt(n).
    """
    _check(known, contexts, durations)
    uses, steps = _lately(known)
    factual = changed = meals = meals_then = 0.0
    for kind in dict.fromkeys(use.kind for use in uses):
        share, mean = _supply(known, kind, {}, {})
        share_then, mean_then = _supply(known, kind, contexts.get(kind, {}), durations)
        rate = (
            sum(use.kind == kind and known.forecast(kind, use.situation).reward.mean > WORTHWHILE for use in uses)
            / steps
        )
        rate_then = rate * share_then / share if share else 0.0
        factual += rate * mean
        changed += rate_then * mean_then
        meals += rate
        meals_then += rate_then
    if meals_then:
        changed /= 1 - busy + busy * (meals_then / meals) ** 0.5
    return WhatIf(factual, changed)


def _check(known: Knowledge, contexts: Mapping[str, answers.Given], durations: answers.Given) -> None:
    for kind, held in contexts.items():
        if kind not in known.kinds:
            raise ValueError(unknown("kind", kind, known.kinds))
        if not isinstance(held, Mapping):
            raise ValueError(f"Give {kind} a mapping from its contexts to 0 or 1, not {held!r}.")
        answers.question(known, f"use_{kind}", f"reward_{kind}", held)
    for timer, ticks in durations.items():
        if timer not in known.timers:
            raise ValueError(unknown("timer", timer, known.timers))
        number(timer, ticks, 0)


def _lately(known: Knowledge) -> tuple[list[RecentUse], int]:
    """The uses in the steps that the sightings cover, since any reward last changed; and the number of those steps."""
    if not known.recent:
        raise ValueError("The agent has used nothing yet, so its model can answer nothing. Run it first.")
    changes = [kind.since_change(REWARD)[0].step for kind in known.kinds.values() if kind.start_of(REWARD)]
    since = min(known.recent[-1].step, max(known.recent[0].step, known.steps - MOST_PASSES * PASS_EVERY, *changes))
    return [use for use in known.recent if use.step >= since], known.steps - since + 1


def _supply(known: Knowledge, kind: str, held: answers.Given, durations: answers.Given) -> tuple[float, float]:
    """The share of the kind's objects that pay, and what they pay on average."""
    seen = list(answers.sightings(known, kind, held).items())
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
    paying = sum(share for reward, share in rewards if reward > WORTHWHILE)
    total = sum(reward * share for reward, share in rewards if reward > WORTHWHILE)
    return paying, total / paying if paying else 0.0
