"""What an agent would earn in a changed world, worked out from its causal model alone."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from baselines.causal import answers
from baselines.causal.kind import MOST_PASSES
from baselines.causal.knowledge import PASS_EVERY, Knowledge
from baselines.causal.trials import REWARD
from baselines.learner import WORTHWHILE
from berry_gym.bounds import number
from berry_gym.spelling import unknown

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


def what_if(known: Knowledge, contexts: Mapping[str, answers.Given], durations: answers.Given, busy: float) -> WhatIf:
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
            sum(use.kind == kind and known.forecast(kind, use.situation).reward.mean > WORTHWHILE for use in uses)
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


def _check(known: Knowledge, contexts: Mapping[str, answers.Given], durations: answers.Given) -> None:
    for kind, held in contexts.items():
        if kind not in known.kinds:
            raise ValueError(unknown("kind", kind, known.kinds))
        if not isinstance(held, Mapping):
            raise ValueError(f"Give {kind} a mapping from its contexts to 0 or 1, not {held!r}.")
        for name in held.keys() - set(known.legend.variables):
            raise ValueError(unknown("variable", name, known.legend.variables))
        answers.question(known, f"use_{kind}", f"reward_{kind}", held)
    for timer, ticks in durations.items():
        if timer not in known.timers:
            raise ValueError(unknown("timer", timer, known.timers))
        number(timer, ticks, 0)
        if not known.timers[timer].duration:
            raise ValueError(f"The agent has never seen {timer} run, so it cannot tell what that does. Run it longer.")


def _refuse_what_is_not_modelled(known: Knowledge, contexts: Mapping[str, answers.Given], since: int) -> None:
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
            causes = answers.likely_parents(known, kind, outcome)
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
        if held and not answers.has_tried(known, kind, REWARD, answers.sightings(known, kind, held)):
            raise ValueError(f"The agent has not tried {kind} in the situations that {held} makes. Run it longer.")


def _recent_start(known: Knowledge) -> int:
    """The first of the steps that the sightings cover, since any reward last changed."""
    if not known.recent:
        raise ValueError("The agent has used nothing yet, so its model can answer nothing. Run it first.")
    changes = [kind.since_change(REWARD)[0].step for kind in known.kinds.values() if kind.start_of(REWARD)]
    return min(known.recent[-1].step, max(known.recent[0].step, known.steps - MOST_PASSES * PASS_EVERY, *changes))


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
