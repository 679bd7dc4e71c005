"""Fits the rule model: first each kind on its own trials, and then all kinds under a hierarchical prior."""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from baselines.causal.log import DIGITS, LATE, MAX_TRIALS, REWARD, TickLog, Trial, ever_changed, thin
from baselines.causal.rule_mechanisms import (
    OutcomeSearch,
    RuleMechanism,
    find_wires,
    in_best_order,
    settled,
    slip_priors,
    varying,
)
from baselines.causal.rule_search import NEXT, Posterior
from baselines.causal.space import (
    EXCEPTION_WEIGHT,
    REFIT_GROWTH,
    SURPRISE,
    Forecast,
    KindModel,
    Prediction,
    expected_positive_part,
)
from baselines.pickling import Memo
from baselines.walking.observer import TEACHER_FLAGS, Situation
from berry_gym import Legend
from berry_gym.tasks import GUIDED, PASSED
from berry_gym.types import Json

MIN_BRANCH = 0.005
"""Plans ignore any outcome of a use that is less probable than this."""
MAX_ORDERED = 8
"""If a kind changes more flags than this, no same-step links among them are searched."""
LEVELS_ELSEWHERE = 3
"""An object that a teacher rejected may have any of this many commonest rewards, counted over all kinds."""
SHARING = (0.0, 0.95)
"""Two equally likely values of the probability that a kind has the common form. With 0, kinds share nothing."""

Key = TypeVar("Key")


class RuleKind(KindModel):
    """The rule mechanisms of one kind."""

    mechanisms: dict[str, RuleMechanism]
    """By outcome: first the variables in causal order, then the reward, and then any late reward."""

    def __init__(self, trials: list[Trial], timers: Collection[str]) -> None:
        super().__init__(trials, timers)
        self.choices: deque[tuple[Situation, bool]] = deque(maxlen=MAX_TRIALS)
        """Each object that a teacher has met: its situation, and whether the teacher wanted it."""
        self.intent: RuleMechanism | None = None
        """The mechanism that predicts a teacher's choice from visible variables. None until one rejects an object."""
        self.set_mechanisms({}, wires={}, max_reward=1.0)

    def set_mechanisms(
        self, mechanisms: dict[str, RuleMechanism], wires: Mapping[str, RuleMechanism], max_reward: float
    ) -> None:
        """Install a fit to all the trials. Nothing is mutated in place, so a shallow copy can be fitted alone."""
        self.mechanisms = mechanisms
        self.fitted = len(self.trials)
        self.lag = mechanisms[LATE].lag() if LATE in mechanisms else None
        self.forecasts = Memo(self._forecast_or_prior, max_size=4096)
        self.changes = Memo(self._changes, max_size=4096)
        """For a situation, the probability of each set of variables that a use may change or start."""
        self._new_trials = 0
        self._wires = wires
        self._max_reward = max_reward
        self._rewards = [mechanisms[outcome] for outcome in (REWARD, LATE) if outcome in mechanisms]
        self._reward_parents = frozenset().union(*(each.best_parents for each in self._rewards))
        self._tried: dict[Situation, list[Situation]] = defaultdict(list)
        for trial in self.since_change(REWARD):
            self._tried[trial.situation & self._reward_parents].append(trial.situation - TEACHER_FLAGS)

    def add(self, trial: Trial) -> bool:
        if len(self.trials) >= MAX_TRIALS:
            thin(self.trials)
        self.trials.append(trial)
        self._new_trials += 1
        if GUIDED in trial.situation:
            self.choices.append((trial.situation, True))
        if self._new_trials >= (REFIT_GROWTH - 1) * (self.fitted - self.start_of(REWARD)):
            return True
        reward = self.mechanisms[REWARD]
        by_level = reward.probabilities(trial.situation, self.wanted(trial.situation))
        is_surprise = by_level @ np.isclose(reward.levels, trial.reward, atol=1e-3) < SURPRISE
        is_surprise |= self.changes[trial.situation].get(trial.changed, 0) < SURPRISE
        return bool(is_surprise or self.forecasts[trial.situation].reward.untested)

    def wanted(self, situation: Situation) -> float:
        """The probability that a teacher would want the object. It is 1 or 0 if a teacher has chosen."""
        if self.intent is None or GUIDED in situation:
            return 1.0
        return 0.0 if PASSED in situation else self.intent.mean(situation)

    def mean(self, outcome: str, situation: Situation, fixed: Collection[str]) -> float:
        if outcome not in (REWARD, LATE):
            return sum(p for changed, p in self._changes(situation, fixed).items() if outcome in changed)
        return self.mechanisms[outcome].mean(situation, self.wanted(situation)) if outcome in self.mechanisms else 0.0

    def likely_changes(self, situation: Situation, above: float) -> frozenset[str]:
        """The variables that a use changes with a probability above this."""
        changes = self.changes[situation].items()
        names = frozenset().union(*self.changes[situation])
        return frozenset(name for name in names if sum(p for changed, p in changes if name in changed) > above)

    def describe(self, outcome: str) -> list[str]:
        situations = [trial.situation for trial in self.since_change(outcome)]
        return self.mechanisms[outcome].describe(situations, verb=None if outcome in (REWARD, LATE) else "on")

    def describe_rewards(self, situation: Situation) -> str:
        """The rewards that a use is expected to bring, each with the cell of its best rule."""
        if REWARD not in self.mechanisms:
            return "never tried"
        times = {REWARD: "now", LATE: f"after {self.lag} ticks"} if self.lag else {REWARD: "now"}
        return ", ".join(
            f"{self.mean(outcome, situation, ()):+z.2f} {time} ({self.mechanisms[outcome].describe_cell(situation)})"
            for outcome, time in times.items()
        )

    def state_dict(self) -> Json:
        return {"choices": list(self.choices)}

    def load_state_dict(self, stored: Json) -> None:
        self.choices.extend((frozenset(situation), bool(wanted)) for situation, wanted in stored["choices"])

    def _changes(self, situation: Situation, fixed: Collection[str] = ()) -> dict[frozenset[str], float]:
        """The distribution of the set of changed variables. Each may depend on earlier ones, and wires come last."""
        wanted = self.wanted(situation)
        branches: list[tuple[frozenset[str], float]] = [(frozenset(), 1.0)]
        for name, mechanism in self.mechanisms.items():
            if name in (REWARD, LATE) or name in fixed:
                continue
            split = []
            for changed, probability in branches:
                on = mechanism.mean(situation.union(NEXT + each for each in situation ^ changed), wanted)
                flips = 1 - on if name in situation and name not in self._timers else on
                split += [(changed | {name}, probability * flips), (changed, probability * (1 - flips))]
            cutoff = min(MIN_BRANCH, max(probability for _, probability in split))
            branches = [(changed, probability) for changed, probability in split if probability >= cutoff]
        total = sum(probability for _, probability in branches)
        changes: dict[frozenset[str], float] = defaultdict(float)
        for changed, probability in branches:
            with_wires = situation ^ settled(situation ^ changed, self._wires, fixed) if changed else changed
            changes[with_wires] += probability / total
        return dict(changes)

    def _forecast(self, situation: Situation) -> Forecast:
        wanted = self.wanted(situation)
        mean = sum(each.mean(situation, wanted) for each in self._rewards)
        variance = sum(each.variance(situation, wanted) for each in self._rewards)
        informed = float(expected_positive_part(np.array(mean), np.sqrt(variance + 1e-24)))
        alike = self._tried.get(situation & self._reward_parents, [])
        # A situation may be an exception if some variable has a value that it had in none of the trials like it.
        if alike and frozenset.intersection(*alike) <= situation - TEACHER_FLAGS <= frozenset.union(*alike):
            reward = Prediction(mean, informed, noisy_trials=len(alike))
        else:
            reward = Prediction(mean, informed + EXCEPTION_WEIGHT * self._max_reward / 2, untested=EXCEPTION_WEIGHT)
        return Forecast(reward, self.likely_changes(situation, above=0.5))


class _Searched(NamedTuple):
    """The results of the searches on one kind's own trials."""

    inputs: tuple[object, ...]
    """All that the searches depend on."""
    intent: RuleMechanism | None
    outcomes: OutcomeSearch
    reward: Posterior
    variables: dict[str, Posterior]
    mechanisms: dict[str, RuleMechanism]
    """The normalised `variables`."""


class Fitter:
    """Fits all kinds. A fit depends on the log alone, but the searches whose inputs have not changed are reused."""

    def __init__(self, legend: Legend, without: Collection[str]) -> None:
        self._variables = [name for name in legend.variables if name not in TEACHER_FLAGS]
        self._flags = () if "same-step" in without else legend.table.names("flag")
        """The flags that may follow from others within a step."""
        self._timers = legend.timers
        self._without = without
        self._searched: dict[str, _Searched] = {}
        self._wires: dict[str, RuleMechanism] = {}
        self._exact: dict[str, RuleMechanism] = {}
        """The candidate wires: flags that a rule predicts in every status seen."""
        self._wire_inputs: tuple[list[str], int] | None = None

    def fit(
        self, kinds: Mapping[str, RuleKind], ticks: TickLog, statuses: list[Situation], max_reward: float
    ) -> dict[str, RuleMechanism]:
        """Give each kind with trials its mechanisms, and return the wires."""
        kinds = {name: kind for name, kind in kinds.items() if kind.trials}
        self._update_wires(kinds, statuses)
        elsewhere = _commonest_rewards(kinds) if any(kind.choices for kind in kinds.values()) else []
        searched = {name: self._search(name, kind, elsewhere, ticks) for name, kind in kinds.items()}

        late = _late_rewards(kinds, searched, ticks) if ticks.has_rewards and "lags" not in self._without else {}
        rewards = _share_slip_rates({name: each.reward for name, each in searched.items()}, slip_priors(self._without))
        taught: dict[tuple[str, str], Posterior] = {}
        if "forms" not in self._without:
            rewards = _share_forms(rewards)
            late = _share_forms(late)
            for name, each in searched.items():
                if each.intent:
                    taught |= {(name, variable): posterior for variable, posterior in each.variables.items()}
            taught = _share_forms(taught)
        for name, kind in kinds.items():
            shared = {REWARD: rewards[name]} | ({LATE: late[name]} if name in late else {})
            shared |= {variable: posterior for (owner, variable), posterior in taught.items() if owner == name}
            mechanisms = {outcome: RuleMechanism(posterior) for outcome, posterior in shared.items()}
            kind.intent = searched[name].intent
            kind.set_mechanisms(searched[name].mechanisms | mechanisms, self._wires, max_reward)
        return self._wires

    def _update_wires(self, kinds: Mapping[str, RuleKind], statuses: list[Situation]) -> None:
        if not self._flags:
            return
        changes = [ever_changed([kind.trials]) for kind in kinds.values()]
        flags = [flag for flag in self._flags if any(flag in changed for changed in changes)]
        if self._wire_inputs != (flags, len(statuses)):
            self._wire_inputs = flags, len(statuses)
            self._exact = find_wires(statuses, flags, self._variables)
        self._wires = {flag: wire for flag, wire in self._exact.items() if not _may_read_effects(flag, wire, changes)}

    def _search(self, name: str, kind: RuleKind, elsewhere: list[float], ticks: TickLog) -> _Searched:
        noise = ticks.counts.total() if ticks.has_rewards else None
        inputs = kind.trials[-1].step, list(kind.choices), list(self._wires), elsewhere, noise
        if name in self._searched and self._searched[name].inputs == inputs:
            return self._searched[name]
        situations = [trial.situation for trial in kind.trials]
        kind.intent = self._intent(kind)
        wanted = np.array([kind.wanted(situation) for situation in situations]) if kind.intent else None
        outcomes = OutcomeSearch(situations, self._variables, self._without, wanted)
        reward = outcomes.reward([trial.reward for trial in kind.trials], elsewhere, ticks)
        variables = self._search_variables(kind.trials, outcomes)
        mechanisms = {variable: RuleMechanism(posterior) for variable, posterior in variables.items()}
        self._searched[name] = _Searched(inputs, kind.intent, outcomes, reward, variables, mechanisms)
        return self._searched[name]

    def _intent(self, kind: RuleKind) -> RuleMechanism | None:
        if "intent" in self._without or all(is_wanted for _, is_wanted in kind.choices):
            return None
        situations, choices = zip(*kind.choices, strict=True)
        candidates = varying(situations, self._variables)
        if len(candidates) >= len(choices):  # So few choices cannot tell them apart.
            candidates = []
        return RuleMechanism(OutcomeSearch(situations, candidates, self._without).binary(choices))

    def _search_variables(self, trials: list[Trial], outcomes: OutcomeSearch) -> dict[str, Posterior]:
        """For an item or a flag, whether it holds after the use; for a timer, whether it starts."""
        changed = ever_changed([trials]).difference(self._wires)
        flags = [name for name in self._flags if name in changed]
        if len(flags) > MAX_ORDERED:
            flags = []
        afters = [trial.situation.difference(self._timers) ^ trial.changed for trial in trials]
        unordered = {
            name: outcomes.binary([name in after for after in afters])
            for name in self._variables
            if name in changed and name not in flags
        }
        before_and_after = [
            trial.situation.union(NEXT + name for name in after) for trial, after in zip(trials, afters, strict=True)
        ]
        ordered = {}
        for flag in flags:
            others = [NEXT + name for name in (*unordered, *flags) if name != flag and name not in self._timers]
            same_step = OutcomeSearch(before_and_after, self._variables + others, self._without, outcomes.wanted)
            ordered[flag] = same_step.binary([flag in after for after in afters])
        return unordered | in_best_order(ordered)


def _may_read_effects(flag: str, wire: RuleMechanism, changes: Sequence[Collection[str]]) -> bool:
    """Whether one kind alone changes the flag, and also several of the wire's parents. `changes` is by kind.

    The supposed parents may then be the flag's effects. So it is not taken for a wire, and `in_best_order` decides.
    """
    with_flag = [changed for changed in changes if flag in changed]
    return len(with_flag) == 1 and len(wire.best_parents.intersection(with_flag[0])) > 1


def _late_rewards(
    kinds: Mapping[str, RuleKind], searched: Mapping[str, _Searched], ticks: TickLog
) -> dict[str, Posterior]:
    """Search each kind's late reward, strongest evidence first. A tick that one kind explains is hidden from others."""
    later = {name: ticks.after(kind.trials) for name, kind in kinds.items()}
    late = {name: found for name in kinds if (found := searched[name].outcomes.late_reward(later[name][0], ticks))}
    explained = np.zeros(0, int)
    for name in sorted(late, key=lambda name: -late[name].hypotheses.log_joint.max()):
        rewards, tick_ids = later[name]
        is_explained = np.isin(tick_ids, explained)
        if is_explained.any() and RuleMechanism(late[name]).lag():
            unexplained = np.where(is_explained, np.nan, rewards)
            late[name] = searched[name].outcomes.late_reward(unexplained, ticks) or late[name]
        if lag := RuleMechanism(late[name]).lag():
            explained = np.r_[explained, tick_ids[lag - 1][rewards[lag - 1] != 0]]
    return late


def _commonest_rewards(kinds: Mapping[str, RuleKind]) -> list[float]:
    counts = Counter(round(trial.reward, DIGITS) for kind in kinds.values() for trial in kind.trials)
    return sorted(reward for reward, _ in counts.most_common(LEVELS_ELSEWHERE))


def _share_forms(posteriors: Mapping[Key, Posterior]) -> dict[Key, Posterior]:
    labels = [each.hypotheses.forms for each in posteriors.values()]
    return _share(posteriors, labels, [each.form_priors for each in posteriors.values()], SHARING)


def _share_slip_rates(posteriors: Mapping[Key, Posterior], priors: np.ndarray) -> dict[Key, Posterior]:
    labels = [each.hypotheses.nuisances for each in posteriors.values()]
    return _share(posteriors, labels, [dict(enumerate(priors.tolist()))] * len(posteriors), SHARING[1:])


def _share(
    posteriors: Mapping[Key, Posterior],
    labels: list[np.ndarray],
    priors: list[dict[int, float]],
    sharing: Sequence[float],
) -> dict[Key, Posterior]:
    """Reweight the kinds' hypotheses by a hierarchical prior over their `labels`.

    There is a common label F. With a probability s from `sharing`, a kind that can have F does; otherwise it draws from
    its own prior. Against that prior alone, kind k's evidence is then 1 - s + s P(F | its trials) / P(F).
    """
    if len(posteriors) < 2:
        return dict(posteriors)
    every_label = np.array(sorted(set().union(*priors)))
    prior = np.array([[each.get(label, 0.0) for label in every_label.tolist()] for each in priors])  # [kind, label]
    columns = [every_label.searchsorted(each) for each in labels]
    own_posterior = np.zeros(prior.shape)
    for k, each in enumerate(posteriors.values()):
        weights = np.exp(each.hypotheses.log_joint - each.hypotheses.log_joint.max())
        own_posterior[k] = np.bincount(columns[k], weights, len(every_label)) / weights.sum()
    s = np.array(sharing)[:, None]
    ratios = np.divide(own_posterior, prior, out=np.ones(prior.shape), where=prior > 0)
    log_evidence = np.log(1 - s + s * ratios[:, None])  # [kind, s, label]

    shared = {}
    for k, (key, each) in enumerate(posteriors.items()):
        by_the_others = np.log(prior.mean(axis=0)) + log_evidence.sum(axis=0) - log_evidence[k]
        weights = np.exp(by_the_others - by_the_others.max())
        shares = (weights * s).sum(axis=0) * (prior[k] > 0) / weights.sum()  # [label]
        factors = 1 - shares.sum() + shares[columns[k]] / prior[k, columns[k]]
        shared[key] = each.reweighted(np.log(factors))
    return shared
