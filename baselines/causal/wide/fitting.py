"""Fits every kind's mechanisms to the log: each by the one search, and then with what the kinds say of each other."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from baselines.causal.trials import LATE, REWARD
from baselines.causal.wide import sharing
from baselines.causal.wide.kind import WideKind
from baselines.causal.wide.mechanism import RuleMechanism
from baselines.causal.wide.outcomes import NO_LAG, SLIP_PRIORS, Outcomes
from baselines.causal.wide.same_step import MOST_ORDERED, find_wires, in_best_order
from baselines.causal.wide.search import NEXT, Found, varying
from baselines.causal.wide.ticks import DIGITS, Ticks
from baselines.walking.observer import WHO_ACTS, Situation
from berry_gym import Legend

LEVELS_ELSEWHERE = 3
"""The commonest rewards of all kinds, which one that a teacher has left may have too."""


class _Searched(NamedTuple):
    intent: RuleMechanism | None
    outcomes: Outcomes
    reward: Found
    variables: dict[str, Found]
    mechanisms: dict[str, RuleMechanism]
    """Of the variables, from this kind's trials alone."""


class Fitter:
    """A fit depends on the log alone. This keeps the searches whose trials have not changed."""

    def __init__(self, legend: Legend, without: Collection[str]) -> None:
        self._variables = [name for name in legend.variables if name not in WHO_ACTS]
        self._flags = legend.table.names("flag")
        self._timers = legend.timers
        self._without = without
        self._kept: dict[str | None, tuple[Any, Any]] = {}

    def fit(
        self, kinds: Mapping[str, WideKind], ticks: Ticks, statuses: list[Situation], prize: float
    ) -> dict[str, RuleMechanism]:
        """Returns the wires."""
        kinds = {name: kind for name, kind in kinds.items() if kind.trials}
        wires = self._wires(kinds, statuses)
        elsewhere = _commonest_rewards(kinds) if any(kind.choices for kind in kinds.values()) else []
        noise = ticks.counts.total() if ticks.has_events else None
        searched = {}
        for name, kind in kinds.items():
            inputs = kind.trials[-1].step, list(kind.choices), list(wires), elsewhere, noise
            if self._kept.get(name, [None])[0] != inputs:
                self._kept[name] = inputs, self._search(kind, wires, elsewhere, ticks)
            searched[name] = self._kept[name][1]

        rewards = {name: each.reward for name, each in searched.items()}
        late = self._late_rewards(kinds, searched, ticks) if ticks.has_events and "lags" not in self._without else {}
        rewards = sharing.share_cases(rewards, SLIP_PRIORS.tolist()[: 1 if "slips" in self._without else None])
        taught = {}
        if "forms" not in self._without:
            rewards = sharing.share_forms(rewards)
            late = sharing.share_forms(late)
            taught = sharing.share_forms(
                {
                    (name, v): found
                    for name, each in searched.items()
                    if each.intent
                    for v, found in each.variables.items()
                }
            )
        for name, kind in kinds.items():
            found = {REWARD: rewards[name]} | ({LATE: late[name]} if name in late else {})
            found |= {variable: each for (owner, variable), each in taught.items() if owner == name}
            kind.intent = searched[name].intent
            mechanisms = {outcome: RuleMechanism(each) for outcome, each in found.items()}
            kind.believe(searched[name].mechanisms | mechanisms, wires, prize)
        return wires

    def _wires(self, kinds: Mapping[str, WideKind], statuses: list[Situation]) -> dict[str, RuleMechanism]:
        if not self._flags or "same-step" in self._without:
            return {}
        changed = frozenset().union(*(trial.changed for kind in kinds.values() for trial in kind.trials))
        flags = [flag for flag in self._flags if flag in changed]
        if self._kept.get(None, [None])[0] != (flags, len(statuses)):
            self._kept[None] = (flags, len(statuses)), find_wires(statuses, flags, self._variables)
        return self._kept[None][1]

    def _search(self, kind: WideKind, wires: Collection[str], elsewhere: list[float], ticks: Ticks) -> _Searched:
        situations = [trial.situation for trial in kind.trials]
        wanted = None
        if "intent" not in self._without and not all(is_wanted for _, is_wanted in kind.choices):
            met, choices = zip(*kind.choices, strict=True)
            suspects = varying(met, self._variables)
            suspects = suspects if len(suspects) < len(met) else []  # With fewer choices, they cannot be told apart.
            kind.intent = RuleMechanism(Outcomes(met, suspects, None, self._without).of_truth(choices))
            wanted = np.array([kind.wanted(situation) for situation in situations])
        else:
            kind.intent = None
        outcomes = Outcomes(situations, self._variables, wanted, self._without)
        reward = outcomes.of_reward([trial.reward for trial in kind.trials], elsewhere, ticks)
        variables = self._variables_of(kind, outcomes, wanted, wires)
        mechanisms = {name: RuleMechanism(each) for name, each in variables.items()}
        return _Searched(kind.intent, outcomes, reward, variables, mechanisms)

    def _variables_of(
        self, kind: WideKind, outcomes: Outcomes, wanted: np.ndarray | None, wires: Collection[str]
    ) -> dict[str, Found]:
        """For an item or a flag, whether it holds after the use; for a timer, whether it starts."""
        moved = frozenset().union(*(trial.changed for trial in kind.trials)).difference(wires)
        flags = [name for name in self._flags if name in moved]
        if len(flags) > MOST_ORDERED or "same-step" in self._without:
            flags = []
        afters = [trial.situation.difference(self._timers) ^ trial.changed for trial in kind.trials]
        found = {
            name: outcomes.of_truth([name in after for after in afters])
            for name in self._variables
            if name in moved and name not in flags
        }
        both = [
            trial.situation.union(NEXT + name for name in after)
            for trial, after in zip(kind.trials, afters, strict=True)
        ]
        ordered = {}
        for flag in flags:
            earlier = [NEXT + name for name in (*found, *flags) if name != flag and name not in self._timers]
            same_step = Outcomes(both, self._variables + earlier, wanted, self._without)
            ordered[flag] = same_step.of_truth([flag in after for after in afters])
        return found | in_best_order(ordered)

    def _late_rewards(
        self, kinds: Mapping[str, WideKind], searched: Mapping[str, _Searched], ticks: Ticks
    ) -> dict[str, Found]:
        """The kind with the most evidence comes first. The ticks that it explains then say nothing of the others."""
        later = {name: ticks.after(trial.step for trial in kind.trials) for name, kind in kinds.items()}
        found = {name: searched[name].outcomes.of_late_reward(later[name][0], ticks) for name in kinds}
        late = {name: each for name, each in found.items() if each}
        explained = np.zeros(0, int)
        for name in sorted(late, key=lambda name: -late[name].hypotheses.log_joint.max()):
            rewards, numbers = later[name]
            if (is_explained := np.isin(numbers, explained)).any() and lag_of(RuleMechanism(late[name])):
                again = searched[name].outcomes.of_late_reward(np.where(is_explained, np.nan, rewards), ticks)
                late[name] = again or late[name]
            if lag := lag_of(RuleMechanism(late[name])):
                explained = np.r_[explained, numbers[lag - 1][rewards[lag - 1] != 0]]
        return late


def lag_of(late: RuleMechanism) -> int | None:
    """The ticks after which a late reward comes, if one lag is more probable than not."""
    lags = np.bincount(late.hypotheses.cases - NO_LAG, late.weights)
    return int(lags.argmax()) or None if lags.max() > 0.5 else None


def _commonest_rewards(kinds: Mapping[str, WideKind]) -> list[float]:
    counts = Counter(round(trial.reward, DIGITS) for kind in kinds.values() for trial in kind.trials)
    return sorted(reward for reward, _ in counts.most_common(LEVELS_ELSEWHERE))
