"""Sums up the diagnoses of an agent's runs over their seeds."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from berry_gym.diagnosis.report import Diagnosis, weakness_of
from berry_gym.diagnosis.verdicts import FAULTS, Row
from berry_gym.intervals import clipped, mean_interval

_LEVELS = (-1, 0, 1)


class Summary(NamedTuple):
    """One kind and variable, over runs.

    Attributes:
        row: The mean effect with its interval, and the most common verdict.
        verdicts: How many runs have each verdict, from the most common down. In a tie, a fault comes first.
        effects: The effect in each run, if there are several.
    """

    row: Row
    verdicts: dict[str, int]
    effects: Sequence[float] = ()

    def verdicts_text(self) -> str:
        runs = sum(self.verdicts.values())
        return ", ".join(f"{verdict} in {count} of {runs}" for verdict, count in self.verdicts.items())


def summarise(diagnoses: Sequence[Diagnosis]) -> list[Summary]:
    """A summary for each kind and variable. It gets two if it is a cause for some seeds only."""
    by_variable = defaultdict(list)
    for diagnosis in diagnoses:
        for row in diagnosis.rows:
            by_variable[row.kind, row.variable, row.is_cause].append(row)
    return [_summary(by_variable[key]) for key in sorted(by_variable, key=lambda key: key[0])]


def weakness_note(who: str, diagnoses: Sequence[Diagnosis]) -> list[str]:
    """A note, if the agent may be undertrained in any of these runs."""
    weak = [weakness for each in diagnoses if (weakness := weakness_of(each.rows))]
    if not weak:
        return []
    finding, _, figures = weak[0].partition(": ")
    return [f"{who} {finding} in {len(weak)} of {len(diagnoses)} runs. In the first of those, {figures}."]


def _summary(rows: list[Row]) -> Summary:
    counts = Counter(sorted((row.verdict for row in rows), key=lambda verdict: verdict not in FAULTS))
    verdicts = dict(counts.most_common())
    if len(rows) == 1:
        return Summary(rows[0], verdicts)
    # Effects that were measured in different contexts have no mean, so there each run's average effect stands in.
    shares_context = len({row.context for row in rows}) == 1
    effects = [row.effect if shares_context else row.average for row in rows]
    effect, low, high = clipped(mean_interval(effects, _LEVELS), _LEVELS)
    ideals = [row.ideal for row in rows if shares_context or not row.context]
    row = rows[0]._replace(
        effect=effect,
        low=low,
        high=high,
        verdict=next(iter(verdicts)),
        context=rows[0].context if shares_context else "",
        average=fmean(row.average for row in rows),
        ideal=fmean(ideals or [float("nan")]),
        used=fmean(row.used for row in rows),
        good_used=fmean(row.good_used for row in rows),
    )
    return Summary(row, verdicts, effects)
