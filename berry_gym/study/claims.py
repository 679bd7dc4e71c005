"""Pass marks, and the experiments that are made of them. Each mark states itself, and finds its own evidence."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from berry_gym.benchmark import statistics
from berry_gym.benchmark.report import decimal
from berry_gym.study.measures import MEASURES
from berry_gym.study.run import Group, Setting

_DIGITS = {0.01: 4, 2: 3, 10: 2, 1000: 1}
"""For numbers below each size."""


@dataclass(frozen=True, eq=False)
class Panel:
    """`groups` are tested together. Each of `others` is tested against the first group alone, to disturb no test."""

    setting: Setting
    groups: tuple[Group, ...]
    others: tuple[Group, ...]
    primary: tuple[str, ...]
    secondary: tuple[str, ...] = ()
    curves: tuple[str, ...] = ()
    open: bool = True
    """Added agents join it."""
    title: str = ""
    """What tells it from the first panel in its setting."""


# Runs, as the samples that the tests take.


class Samples:
    def __init__(self, results: pd.DataFrame) -> None:
        """`results` has a row for each run."""
        self._runs: dict[Any, pd.DataFrame] = {
            condition: rows.set_index("seed") for condition, rows in results.groupby(["world", "group"])
        }
        self._analyses: dict[tuple[Any, ...], statistics.Analysis | None] = {}

    def sample(self, panel: Panel, group: str, metric: str) -> pd.Series:
        """By seed. A run that failed, or in which the metric had no value, is NaN."""
        runs = self._runs.get((panel.setting.name, group), pd.DataFrame())
        return runs[metric] if metric in runs else pd.Series(math.nan, runs.index, float)

    def analysis(self, panel: Panel, metric: str, *pair: str) -> statistics.Analysis | None:
        """Of the panel's groups together; but of a pair alone, if one of the two is not among them."""
        together = tuple(group.label for group in panel.groups)
        key = panel, metric, (groups := together if set(pair) <= set(together) else pair)
        if key not in self._analyses:
            self._analyses[key] = statistics.analyse({group: self.sample(panel, group, metric) for group in groups})
        return self._analyses[key]

    def groups_in(self, panel: Panel) -> list[str]:
        """All that have runs in its setting."""
        return [group for world, group in self._runs if world == panel.setting.name]

    def runs(self, panels: Iterable[Panel]) -> int:
        """The fewest finished runs in any of the panels' own groups that has one."""
        counts = (self.sample(panel, group.label, "seconds").count() for panel in panels for group in panel.groups)
        return int(min(filter(None, counts), default=0))


class Evidence(NamedTuple):
    numbers: str
    test: str = ""
    p: float = math.nan
    """NaN where there are too few runs to test."""
    points: bool = False
    """Whether the numbers point the claim's way, and far enough. It is met if the corrected p is small too."""
    opposite: bool = False
    """Whether they point the other way."""
    paired_p: float = math.nan
    """Of a paired t test, for a claim that one group beats another. It decides nothing."""


def figure(value: float, sign: str = "") -> str:
    """Three decimals for a share, and fewer for larger numbers."""
    digits = next((digits for below, digits in _DIGITS.items() if abs(value) < below), 0)
    return decimal(value, digits if value else 3, sign)


def interval(middle: float, low: float, high: float, sign: str = "") -> str:
    return figure(middle, sign) + ("" if math.isnan(low) else f" [{figure(low)}, {figure(high)}]")


@dataclass(frozen=True)
class _Pair:
    panel: Panel
    metric: str
    first: Group
    second: Group

    @property
    def panels(self) -> tuple[Panel, ...]:
        return (self.panel,)

    @property
    def subject(self) -> Group:
        return self.first

    def _says(self, verb: str, end: str = "") -> str:
        return f"{self.first.label} {verb} {self.second.label} in {self.metric}{end} ({self.panel.setting.name})"

    def evidence(self, study: Samples) -> Evidence:
        first, second = (study.sample(self.panel, group.label, self.metric) for group in (self.first, self.second))
        if (fewest := int((first - second).count())) < statistics.FEWEST:
            return Evidence(f"Too few runs give both groups a value: {fewest}.")
        effect = statistics.effect(first, second)
        found = self._test(study, first, second, effect)
        return found._replace(
            numbers=f"{figure(first.mean())} against {figure(second.mean())}; "
            f"paired difference {interval(effect.paired, effect.paired_low, effect.paired_high, '+')}; "
            f"d = {interval(effect.d, effect.d_low, effect.d_high)}; "
            f"{first.count()} and {second.count()} runs.{found.numbers}"
        )

    def _test(self, study: Samples, first: pd.Series, second: pd.Series, effect: statistics.Effect) -> Evidence:
        raise NotImplementedError


@dataclass(frozen=True)
class Beats(_Pair):
    d: float = 0.0

    def __str__(self) -> str:
        return self._says("beats", f", with d > {self.d}" if self.d else "")

    def _test(self, study: Samples, first: pd.Series, second: pd.Series, effect: statistics.Effect) -> Evidence:
        analysis = study.analysis(self.panel, self.metric, self.first.label, self.second.label)
        assert analysis is not None
        good = -1 if MEASURES[self.metric].lower_is_better else 1
        # A test of ranks speaks for the group that is more often ahead, which need not have the better mean.
        ranks = good * (effect.superiority - 0.5) if analysis.test == statistics.KRUSKAL else good * effect.d
        p = analysis.pairs[frozenset((self.first.label, self.second.label))]
        _, paired_p = statistics.paired(first, second)
        return Evidence("", analysis.test, p, good * effect.d > self.d and ranks > 0, ranks < 0, paired_p)


@dataclass(frozen=True)
class Alike(_Pair):
    margin: float = 0.02

    def __str__(self) -> str:
        return self._says("is like", f", within {self.margin}")

    def _test(self, study: Samples, first: pd.Series, second: pd.Series, effect: statistics.Effect) -> Evidence:
        return Evidence("", "two one-sided paired tests", statistics.equivalence(first, second, self.margin), True)


@dataclass(frozen=True)
class StillBeats(_Pair):
    covariate: str = "coverage"

    def __str__(self) -> str:
        return self._says("beats", f", with {self.covariate} as a covariate")

    def _test(self, study: Samples, first: pd.Series, second: pd.Series, effect: statistics.Effect) -> Evidence:
        tables = (
            pd.DataFrame({"value": values, "covariate": study.sample(self.panel, group.label, self.covariate)})
            for values, group in ((first, self.first), (second, self.second))
        )
        lead, p = statistics.adjusted(*tables)
        return Evidence(f" Adjusted difference {figure(lead, '+')}.", "ANCOVA", p, lead > 0, lead < 0)


@dataclass(frozen=True)
class Mean:
    """A group's mean lies `above` or `below` a threshold. Over several panels, a seed's value is its mean over them."""

    panels: tuple[Panel, ...]
    metric: str
    group: Group
    side: str
    threshold: float

    @property
    def subject(self) -> Group:
        return self.group

    def __str__(self) -> str:
        where = ", ".join(panel.setting.name for panel in self.panels)
        return f"{self.group.label} has {self.metric} {self.side} {self.threshold} ({where})"

    def evidence(self, study: Samples) -> Evidence:
        samples = [study.sample(panel, self.group.label, self.metric) for panel in self.panels]
        values = pd.concat(samples, axis=1).mean(axis=1, skipna=False).dropna()
        if len(values) < statistics.FEWEST:
            return Evidence(f"Too few runs give a value: {len(values)}.")
        each = f"; by world {', '.join(figure(sample.mean()) for sample in samples)}" if len(samples) > 1 else ""
        excess = (values.mean() - self.threshold) * (1 if self.side == "above" else -1)
        numbers = f"Mean {interval(*statistics.mean_interval(values))}{each}; {len(values)} runs."
        test = "one-sample t" if values.round(12).nunique() > 1 else "sign test"
        return Evidence(numbers, test, statistics.against(values, self.threshold), excess > 0, excess < 0)


Claim = Beats | Alike | StillBeats | Mean


@dataclass(frozen=True)
class Experiment:
    number: int
    title: str
    hypothesis: str
    panels: tuple[Panel, ...]
    marks: tuple[Claim, ...]
    """It passes if all are met."""
    controls: tuple[Claim, ...] = ()
    """Planned and corrected as the marks are, but they do not decide whether it passes."""
    caveat: str = ""
    """What the design cannot show, whatever the numbers."""


@dataclass(frozen=True)
class Further:
    """Further controls of an experiment."""

    panels: tuple[Panel, ...] = ()
    controls: tuple[Claim, ...] = ()
    reason: str = ""


@dataclass(frozen=True)
class Line:
    """A line of the verdict. It is met if at least `needs` of its claims come out as `wanted`: all, by default."""

    text: str
    claims: tuple[Claim, ...]
    needs: int | None = None
    wanted: bool = True
    given: tuple[Claim, ...] = ()
    """Unless these are met, neither is the line."""
