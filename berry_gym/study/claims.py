"""The parts from which an experiment is declared: panels of groups, and claims about them.

`str(claim)` is a claim's text, which a study's plan stores. `claim.evidence(samples)` tests it.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import pandas as pd

from berry_gym.benchmark import statistics
from berry_gym.benchmark.tables import Samples, significant, with_brackets
from berry_gym.study.measures import MEASURES
from berry_gym.study.run import Group, Setting

EQUIVALENCE_MARGIN = 0.02


@dataclass(frozen=True, eq=False)
class Panel:
    """Groups that are compared in one setting.

    Attributes:
        setting: The world, and how it is played.
        groups: They are tested together. The first is the one under test.
        primary: The metrics that get a figure and pairwise tests.
        others: Each is tested against the first of `groups` alone, so that it disturbs no other test.
        secondary: Further metrics, for the tables.
        curves: The names of the curves that are drawn.
        is_open: Whether the agents that a user adds join it.
        title: Added to its heading in the report, where several panels have one setting.
    """

    setting: Setting
    groups: tuple[Group, ...]
    primary: tuple[str, ...]
    others: tuple[Group, ...] = ()
    secondary: tuple[str, ...] = ()
    curves: tuple[str, ...] = ()
    is_open: bool = True
    title: str = ""

    @property
    def all_groups(self) -> tuple[Group, ...]:
        return self.groups + self.others

    @property
    def metrics(self) -> tuple[str, ...]:
        return self.primary + self.secondary


class PanelSamples(Samples):
    """A study's samples, looked up by panel, with each omnibus test made once."""

    def __init__(self, measurements: pd.DataFrame) -> None:
        super().__init__(measurements)
        self._analyses: dict[tuple[Panel, str, tuple[str, ...]], statistics.Analysis | None] = {}

    def sample(self, panel: Panel, group: str, metric: str) -> pd.Series:
        return self.of(group, panel.setting.name, metric)

    def finished_runs(self, panel: Panel, group: str) -> int:
        return len(self.sample(panel, group, "seconds"))

    def fewest_runs(self, panels: Iterable[Panel]) -> int:
        """The fewest finished runs in any of the panels' own groups that has one."""
        counts = (self.finished_runs(panel, group.label) for panel in panels for group in panel.groups)
        return min(filter(None, counts), default=0)

    def analysis(self, panel: Panel, metric: str, *pair: str) -> statistics.Analysis | None:
        """The test of the panel's groups together; but of the `pair` alone, if one of the two is not among them."""
        together = tuple(group.label for group in panel.groups)
        groups = together if set(pair) <= set(together) else pair
        key = (panel, metric, groups)
        if key not in self._analyses:
            self._analyses[key] = statistics.analyse({group: self.sample(panel, group, metric) for group in groups})
        return self._analyses[key]


class Evidence(NamedTuple):
    """What the samples say of a claim.

    Attributes:
        numbers: The means, intervals and counts, as a sentence.
        test: The test's name.
        p: Its p, before correction. NaN where there are too few runs to test.
        supports: Whether the difference has the claimed direction and size. The corrected p must be small too.
        contradicts: Whether the difference has the opposite direction.
        paired_p: The p of a paired t test, for a claim that one group beats another. It decides nothing.
    """

    numbers: str = ""
    test: str = ""
    p: float = math.nan
    supports: bool = False
    contradicts: bool = False
    paired_p: float = math.nan


@dataclass(frozen=True)
class _Comparison:
    """A claim about one `metric` of a `group` and its `baseline`."""

    panel: Panel
    metric: str
    group: Group
    baseline: Group

    @property
    def panels(self) -> tuple[Panel, ...]:
        return (self.panel,)

    def evidence(self, samples: PanelSamples) -> Evidence:
        first, second = self._samples(samples, self.metric)
        if (shared_seeds := (first - second).count()) < statistics.MIN_RUNS:
            return Evidence(f"Too few runs give both groups a value: {shared_seeds}.")
        effect = statistics.effect(first, second)
        tested = self._test(samples, effect)
        return tested._replace(
            numbers=f"{significant(first.mean())} against {significant(second.mean())}; "
            f"paired difference {with_brackets(effect.paired, '+')}; d = {with_brackets(effect.d)}; "
            f"{len(first)} and {len(second)} runs.{tested.numbers}"
        )

    def _samples(self, samples: PanelSamples, metric: str) -> list[pd.Series]:
        return [samples.sample(self.panel, group.label, metric) for group in (self.group, self.baseline)]

    def _sentence(self, verb: str, condition: str) -> str:
        where = self.panel.setting.name
        return f"{self.group.label} {verb} {self.baseline.label} in {self.metric}{condition} ({where})"

    def _test(self, samples: PanelSamples, effect: statistics.Effect) -> Evidence:
        raise NotImplementedError


@dataclass(frozen=True)
class Beats(_Comparison):
    """The group does better than the baseline, with a Cohen's d above `d`."""

    d: float = 0.0

    def __str__(self) -> str:
        return self._sentence("beats", f", with d > {self.d}" if self.d else "")

    def _test(self, samples: PanelSamples, effect: statistics.Effect) -> Evidence:
        pair = (self.group.label, self.baseline.label)
        analysis = samples.analysis(self.panel, self.metric, *pair)
        assert analysis is not None
        sign = MEASURES[self.metric].sign
        # A rank test favours the group that is more often ahead, which need not have the better mean.
        lead = sign * (effect.superiority - 0.5 if analysis.test == statistics.KRUSKAL else effect.d.mean)
        is_large = sign * effect.d.mean > self.d
        _, paired_p = statistics.paired(*self._samples(samples, self.metric))
        p = analysis.pairs[frozenset(pair)]
        return Evidence(
            test=analysis.test, p=p, supports=is_large and lead > 0, contradicts=lead < 0, paired_p=paired_p
        )


class Alike(_Comparison):
    """The group's mean is within `EQUIVALENCE_MARGIN` of the baseline's."""

    def __str__(self) -> str:
        return self._sentence("is like", f", within {EQUIVALENCE_MARGIN}")

    def _test(self, samples: PanelSamples, effect: statistics.Effect) -> Evidence:
        first, second = self._samples(samples, self.metric)
        p = statistics.equivalence_p(first, second, EQUIVALENCE_MARGIN)
        return Evidence(test="two one-sided paired tests", p=p, supports=True)


class StillBeats(_Comparison):
    """The group does better than the baseline after adjusting for the share of the map that it visited."""

    def __str__(self) -> str:
        return self._sentence("beats", ", with coverage as a covariate")

    def _test(self, samples: PanelSamples, effect: statistics.Effect) -> Evidence:
        columns = zip(self._samples(samples, self.metric), self._samples(samples, "coverage"), strict=True)
        lead, p = statistics.ancova(*(pd.DataFrame({"value": y, "covariate": x}) for y, x in columns))
        numbers = f" Adjusted difference {significant(lead, '+')}."
        return Evidence(numbers, test="ANCOVA", p=p, supports=lead > 0, contradicts=lead < 0)


@dataclass(frozen=True)
class Mean:
    """The group's mean lies on one `side` of a threshold. Over several panels, a seed's value is its mean over them."""

    panels: tuple[Panel, ...]
    metric: str
    group: Group
    side: Literal["above", "below"]
    threshold: float

    def __str__(self) -> str:
        where = ", ".join(panel.setting.name for panel in self.panels)
        return f"{self.group.label} has {self.metric} {self.side} {self.threshold} ({where})"

    def evidence(self, samples: PanelSamples) -> Evidence:
        by_panel = [samples.sample(panel, self.group.label, self.metric) for panel in self.panels]
        values = pd.concat(by_panel, axis=1).mean(axis=1, skipna=False).dropna()
        if len(values) < statistics.MIN_RUNS:
            return Evidence(f"Too few runs give a value: {len(values)}.")
        means = with_brackets(statistics.mean_interval(values))
        if len(by_panel) > 1:
            means += f"; by world {', '.join(significant(sample.mean()) for sample in by_panel)}"
        excess = (values.mean() - self.threshold) * (1 if self.side == "above" else -1)
        return Evidence(
            numbers=f"Mean {means}; {len(values)} runs.",
            test="one-sample t" if values.round(12).nunique() > 1 else "sign test",
            p=statistics.one_sample_p(values, self.threshold),
            supports=excess > 0,
            contradicts=excess < 0,
        )


Claim = Beats | Alike | StillBeats | Mean


@dataclass(frozen=True)
class Experiment:
    """A hypothesis, the panels that test it, and what it takes to pass.

    Attributes:
        criteria: The pass criteria. It passes if all are met.
        controls: They are planned and corrected as the criteria are, but do not decide whether it passes.
        caveat: What the design cannot show, whatever the numbers.
    """

    number: int
    title: str
    hypothesis: str
    panels: tuple[Panel, ...]
    criteria: tuple[Claim, ...]
    controls: tuple[Claim, ...] = ()
    caveat: str = ""


@dataclass(frozen=True)
class FurtherControls:
    """Claims that test other explanations of an experiment's result, with their own panels and the `reason`."""

    panels: tuple[Panel, ...] = ()
    controls: tuple[Claim, ...] = ()
    reason: str = ""


@dataclass(frozen=True)
class VerdictLine:
    """A line of the verdict. It is met if at least `needs` of its claims come out as `wanted`: all, by default.

    Unless the claims that are `given` are met, neither is the line.
    """

    text: str
    claims: tuple[Claim, ...]
    needs: int | None = None
    wanted: bool = True
    given: tuple[Claim, ...] = ()
