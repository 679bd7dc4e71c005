"""Flags that depend on each other within one step: the wires that always hold, and the order in which a use acts."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from functools import cache
from graphlib import TopologicalSorter

import numpy as np

from baselines.causal.wide.mechanism import RuleMechanism
from baselines.causal.wide.outcomes import Outcomes
from baselines.causal.wide.search import NEXT, Found
from baselines.walking.observer import Situation

MOST_ORDERED = 8
"""If a kind changes more flags, none is taken for a parent of another."""


def in_best_order(found: Mapping[str, Found]) -> dict[str, Found]:
    """The order with the most evidence, by dynamic programming over subsets (Koivisto and Sood, 2004).

    Each flag keeps the hypotheses that read only flags before it.
    """
    bits = {NEXT + flag: 1 << n for n, flag in enumerate(found)}
    needs = {
        flag: each.hypotheses.rules.reads(len(each.names)) @ np.array([bits.get(name, 0) for name in each.names], int)
        for flag, each in found.items()
    }

    def log_joint(flag: str, before: int) -> np.ndarray:
        """Where no hypothesis that was kept fits the order, the best of them stands in, at a great cost."""
        return found[flag].hypotheses.log_joint - 100 * (needs[flag] & ~before > 0)

    @cache
    def best(chosen: int) -> tuple[float, tuple[str, ...]]:
        orders = []
        for flag, bit in zip(found, bits.values(), strict=True):
            if chosen & bit:
                score, order = best(chosen ^ bit)
                orders.append((score + np.logaddexp.reduce(log_joint(flag, chosen ^ bit)), (*order, flag)))
        return max(orders, default=(0.0, ()))

    ordered = {}
    before = 0
    for flag in best(sum(bits.values()))[1]:
        ordered[flag] = found[flag].with_log_joint(log_joint(flag, before))
        before |= bits[NEXT + flag]
    return ordered


def find_wires(
    statuses: Sequence[Situation], flags: Collection[str], variables: Sequence[str]
) -> dict[str, RuleMechanism]:
    """The flags that a rule over the other variables gives in every status seen, parents first.

    A use that sets both a flag and its wire fits as well. But the wire holds whatever is used, so it is preferred.
    """

    def wire(flag: str, barred: Collection[str]) -> RuleMechanism | None:
        values = [flag in status for status in statuses]
        others = [name for name in variables if name not in barred]
        mechanism = RuleMechanism(Outcomes(statuses, others, without=["changes"]).of_truth(values))
        is_exact = all((mechanism.mean(status) > 0.5) == value for status, value in zip(statuses, values, strict=True))
        return mechanism if is_exact and mechanism.best_parents else None

    candidates = {flag: found for flag in flags if (found := wire(flag, [flag]))}
    wires: dict[str, RuleMechanism] = {}
    for flag in sorted(candidates, key=lambda flag: -candidates[flag].hypotheses.log_joint[0]):
        if found := wire(flag, downstream(flag, wires)):
            wires[flag] = found
    order = TopologicalSorter({flag: sorted(each.best_parents) for flag, each in wires.items()}).static_order()
    return {flag: wires[flag] for flag in order if flag in wires}


def downstream(variable: str, wires: Mapping[str, RuleMechanism]) -> set[str]:
    """It, and every wire that it leads to."""
    children = [flag for flag, wire in wires.items() if variable in wire.best_parents]
    return {variable}.union(*(downstream(child, wires) for child in children))


def settled(situation: Situation, wires: Mapping[str, RuleMechanism], held: Collection[str] = ()) -> Situation:
    """With each wire as its rule gives it, but for those `held`."""
    for flag, wire in wires.items():
        if flag not in held:
            situation = situation | {flag} if wire.mean(situation) > 0.5 else situation - {flag}
    return situation
