"""What an agent would earn in a changed world, worked out from its causal model alone."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from baselines.causal_model import CausalModel
from baselines.compiled.model import PASS_EVERY, PASSES, RECENT
from baselines.compiled.player import WORTHWHILE
from berry_gym.bounds import number
from berry_gym.spelling import unknown


class WhatIf(NamedTuple):
    """In reward for each tick of one body."""

    factual: float
    changed: float

    @property
    def effect(self) -> float:
        return self.changed - self.factual


def what_if(
    model: CausalModel, contexts: Mapping[str, Mapping[str, float]], durations: Mapping[str, float], busy: float
) -> WhatIf:
    """The agent is taken to use what its model says pays. `busy` is the share of its ticks that go on errands.

    Each kind's rate of use grows with the share of its objects that pay. With n times the food, the search for a meal
    takes 1/n of the time, and the walk to it, across a plane, 1/sqrt(n).
    """
    _check(model, contexts, durations)
    uses, steps = _lately(model)
    factual = changed = meals = meals_then = 0.0
    for k in np.unique(uses["kind"]).tolist():
        used, held = uses[uses["kind"] == k], contexts.get(model.legend.kinds[k], {})
        share, mean = _supply(model, k, {}, {})
        share_then, mean_then = _supply(model, k, held, durations)
        rate = (model.predict(k, used["situation"]) > WORTHWHILE).sum() / steps
        rate_then = rate * share_then / share if share else 0.0
        factual, changed = factual + rate * mean, changed + rate_then * mean_then
        meals, meals_then = meals + rate, meals_then + rate_then
    if meals_then:
        changed /= 1 - busy + busy * (meals_then / meals) ** 0.5
    return WhatIf(float(factual), float(changed))


def _check(model: CausalModel, contexts: Mapping[str, Mapping[str, float]], durations: Mapping[str, float]) -> None:
    legend = model.legend
    for kind, held in contexts.items():
        if kind not in legend.kinds:
            raise ValueError(unknown("kind", kind, legend.kinds))
        if not isinstance(held, Mapping):
            raise ValueError(f"Give {kind} a mapping from its contexts to 0 or 1, not {held!r}.")
        model.question(f"use_{kind}", f"reward_{kind}", held)
    for timer, ticks in durations.items():
        if timer not in legend.timers:
            raise ValueError(unknown("timer", timer, legend.timers))
        number(timer, ticks, 0)


def _lately(model: CausalModel) -> tuple[np.ndarray, int]:
    """The uses in the steps that the sightings cover, since any reward last changed; and the number of those steps."""
    clock = model.state.clock[0]
    uses = model.state.recent[: min(RECENT, clock["uses"])]
    if not len(uses):
        raise ValueError("The agent has used nothing yet, so its model can answer nothing. Run it first.")
    changed = np.flatnonzero(model.state.evidence.mechanisms["start"][:, 0]).tolist()
    starts = [model.trials(k, 0)["step"][0] for k in changed]
    since = min(uses["step"].max(), max(uses["step"].min(), clock["steps"] - PASSES * PASS_EVERY, *starts))
    return uses[uses["step"] >= since], int(clock["steps"] - since + 1)


def _supply(
    model: CausalModel, kind: int, held: Mapping[str, float], durations: Mapping[str, float]
) -> tuple[float, float]:
    """The share of the kind's objects that pay, and what they pay on average."""
    situations, shares = model.sightings(kind, {name: held[name] for name in held if name in model.bits})
    for timer, ticks in durations.items():
        bit, duration = model.bits[timer], model.duration(timer)
        if duration and timer not in held:
            # If starts come at random, the chance of none in a stretch falls exponentially with its length.
            off = shares[situations & bit == 0].sum() ** (ticks / duration)
            situations = np.concatenate([situations & ~bit, situations | bit])
            shares = np.concatenate([shares * off, shares * (1 - off)])
    rewards = model.predict(kind, situations)
    shares = shares * (rewards > WORTHWHILE)
    return (shares.sum(), rewards @ shares / shares.sum()) if shares.any() else (0.0, 0.0)
