"""Fits every kind's mechanisms to the log."""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from baselines.causal.knowledge import GROWTH, SURPRISE, Forecast, KindModel
from baselines.causal.log import DIGITS, LATE, MOST_TRIALS, REWARD, Ticks, Trial, worth_keeping
from baselines.causal.parent_sets import LEAST_DOUBT, Prediction, expected_positive_part
from baselines.causal.rule_model.outcomes import (
    MOST_ORDERED,
    NO_LAG,
    SLIP_PRIORS,
    Outcomes,
    RuleMechanism,
    find_wires,
    in_best_order,
    settled,
)
from baselines.causal.rule_model.search import NEXT, Found, varying
from baselines.pickling import Memo
from baselines.walking.observer import TEACHER_FLAGS, Situation
from berry_gym import Legend
from berry_gym.tasks import GUIDED, PASSED

# All that the wide model knows of one kind, and what it expects of a use.

LEAST_CHANCE = 0.005
"""A less probable way for a use to turn out is left out of plans."""


class WideKind(KindModel):
    mechanisms: dict[str, Any]
    """`RuleMechanism`s: of variables, in the order in which they follow; of the reward; and of a late reward."""

    def __init__(self, timers: Collection[str]) -> None:
        super().__init__()
        self.choices: deque[tuple[Situation, bool]] = deque(maxlen=MOST_TRIALS)
        """Of teachers: whether they wanted an object."""
        self.intent: RuleMechanism | None = None
        """What decides that, as far as it shows. None if no teacher has left one."""
        self.unfitted = 0
        self._timers = timers
        self.believe({}, {}, 1.0)

    def add(self, trial: Trial) -> bool:
        """Returns whether the mechanisms are due to be fitted again."""
        if len(self.trials) >= MOST_TRIALS:
            self.trials = [self.trials[n] for n in worth_keeping(self.trials)]
        self.trials.append(trial)
        self.unfitted += 1
        if GUIDED in trial.situation:
            self.choices.append((trial.situation, True))
        if self.unfitted >= (GROWTH - 1) * (self.fitted - self.start_of(REWARD)):
            return True
        reward = self.mechanisms[REWARD]
        odds = reward.odds(trial.situation, self.wanted(trial.situation))
        is_surprise = odds @ np.isclose(reward.levels, trial.reward, atol=1e-3) < SURPRISE
        is_surprise |= self.changes[trial.situation].get(trial.changed, 0) < SURPRISE
        return bool(is_surprise or self.forecasts[trial.situation].reward.untested)

    def believe(self, mechanisms: dict[str, RuleMechanism], wires: Mapping[str, RuleMechanism], prize: float) -> None:
        """The mechanisms know all its trials."""
        self.mechanisms = mechanisms
        self.fitted = len(self.trials)
        self.unfitted = 0
        self.forecasts = Memo(self._forecast, max_size=4096)
        self.changes = Memo(self.ways, max_size=4096)
        self._wires = wires
        self._prize = prize
        self._tried: dict[Situation, list[Situation]] = defaultdict(list)
        for trial in self.since_change(REWARD):
            self._tried[trial.situation & self._reward_parents()].append(trial.situation - TEACHER_FLAGS)

    def wanted(self, situation: Situation) -> float:
        """The chance that a teacher would want the object. It is known of one that a teacher has used or left."""
        if self.intent is None or GUIDED in situation:
            return 1.0
        return 0.0 if PASSED in situation else self.intent.mean(situation)

    def ways(self, situation: Situation, held: Collection[str] = ()) -> dict[frozenset[str], float]:
        """The chance of each set of items and flags that a use may change, and timers that it may start."""
        wanted = self.wanted(situation)
        branches: list[tuple[frozenset[str], float]] = [(frozenset(), 1.0)]
        for name, mechanism in self.mechanisms.items():
            if name in (REWARD, LATE) or name in held:
                continue
            grown = []
            for changed, chance in branches:
                on = mechanism.mean(situation.union(NEXT + each for each in situation ^ changed), wanted)
                turns = 1 - on if name in situation and name not in self._timers else on
                grown += [(changed | {name}, chance * turns), (changed, chance * (1 - turns))]
            least = min(LEAST_CHANCE, max(chance for _, chance in grown))
            branches = [branch for branch in grown if branch[1] >= least]
        total = sum(chance for _, chance in branches)
        ways: dict[frozenset[str], float] = defaultdict(float)
        for changed, chance in branches:
            after = situation ^ changed
            ways[situation ^ settled(after, self._wires, held) if changed else changed] += chance / total
        return dict(ways)

    def likely_changes(self, situation: Situation, least: float) -> frozenset[str]:
        ways = self.changes[situation]
        chances = {name: sum(ways[way] for way in ways if name in way) for name in frozenset().union(*ways)}
        return frozenset(name for name, chance in chances.items() if chance > least)

    def _forecast(self, situation: Situation) -> Forecast:
        if not self.fitted:
            return super()._forecast(situation)
        wanted = self.wanted(situation)
        rewards = [self.mechanisms[outcome] for outcome in (REWARD, LATE) if outcome in self.mechanisms]
        mean = sum(each.mean(situation, wanted) for each in rewards)
        variance = sum(each.variance(situation, wanted) for each in rewards)
        informed = float(expected_positive_part(np.array(mean), np.sqrt(variance + 1e-24)))
        alike = self._tried.get(situation & self._reward_parents(), [])
        untested = LEAST_DOUBT * _is_exception(situation - TEACHER_FLAGS, alike)
        reward = Prediction(mean, informed + untested * self._prize / 2, untested, 0 if untested else len(alike))
        return Forecast(reward, self.likely_changes(situation, 0.5))

    def _reward_parents(self) -> Situation:
        rewards = (self.mechanisms[outcome] for outcome in (REWARD, LATE) if outcome in self.mechanisms)
        return frozenset().union(*(each.best_parents for each in rewards))

    def state_dict(self) -> dict[str, Any]:
        return {
            "trials": [trial[:4] for trial in self.trials],
            "passes": [each[:4] for each in self.passes],
            "choices": list(self.choices),
        }

    def load_state_dict(self, stored: dict[str, Any], *_: Any) -> None:
        self._load_log(stored)
        self.choices.extend((frozenset(situation), bool(wanted)) for situation, wanted in stored["choices"])


def _is_exception(situation: Situation, alike: list[Situation]) -> bool:
    """Whether some variable has a value that it had in none of these trials."""
    return not alike or not frozenset.intersection(*alike) <= situation <= frozenset.union(*alike)


# What one kind says of another: a hierarchical prior, by which kinds may share the form of their rules.

K = TypeVar("K")
FOLLOWING = (0.0, 0.95)
"""The chance that a kind follows the common form. Either is as likely, so kinds may turn out to share nothing."""


def share_forms(found: Mapping[K, Found]) -> dict[K, Found]:
    labels = [each.hypotheses.forms for each in found.values()]
    return _share(found, labels, [each.form_priors for each in found.values()], FOLLOWING)


def share_cases(found: Mapping[K, Found], priors: Sequence[float]) -> dict[K, Found]:
    labels = [each.hypotheses.cases for each in found.values()]
    return _share(found, labels, [dict(enumerate(priors))] * len(found), FOLLOWING[1:])


def _share(
    found: Mapping[K, Found], labels: list[np.ndarray], priors: list[dict[int, float]], following: Sequence[float]
) -> dict[K, Found]:
    """There is a common label F. With chance s, a kind that can have F does; otherwise it draws from its own prior.

    Against that prior alone, kind k's evidence is then 1 - s + s P(F | its trials) / P(F).
    """
    if len(found) < 2:
        return dict(found)
    every = np.array(sorted(set().union(*priors)))
    prior = np.array([[each.get(label, 0.0) for label in every.tolist()] for each in priors])  # [kind, label]
    places = [every.searchsorted(each) for each in labels]
    posterior = np.zeros(prior.shape)
    for k, each in enumerate(found.values()):
        weights = np.exp(each.hypotheses.log_joint - each.hypotheses.log_joint.max())
        posterior[k] = np.bincount(places[k], weights, len(every)) / weights.sum()
    s = np.array(following)[:, None]
    ratios = np.divide(posterior, prior, out=np.ones(prior.shape), where=prior > 0)
    log_evidence = np.log(1 - s + s * ratios[:, None])  # [kind, s, label]

    shared = {}
    for k, (kind, each) in enumerate(found.items()):
        by_the_others = np.log(prior.mean(axis=0)) + log_evidence.sum(axis=0) - log_evidence[k]
        weights = np.exp(by_the_others - by_the_others.max())
        follows = (weights * s).sum(axis=0) * (prior[k] > 0) / weights.sum()  # [label]
        factors = 1 - follows.sum() + follows[places[k]] / prior[k, places[k]]
        shared[kind] = each.with_log_joint(each.hypotheses.log_joint + np.log(factors))
    return shared


# Fits every kind's mechanisms to the log: each by the one search, and then with what the kinds say of each other.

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
        self._variables = [name for name in legend.variables if name not in TEACHER_FLAGS]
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
        rewards = share_cases(rewards, SLIP_PRIORS.tolist()[: 1 if "slips" in self._without else None])
        taught = {}
        if "forms" not in self._without:
            rewards = share_forms(rewards)
            late = share_forms(late)
            taught = share_forms(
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
