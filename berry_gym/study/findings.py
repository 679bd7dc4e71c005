"""A study's folder, judged. Only what holds in every block of seeds counts."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from berry_gym.benchmark import statistics
from berry_gym.benchmark.report import Report
from berry_gym.study.claims import Claim, Evidence, Experiment, Further, Line, Panel, Samples
from berry_gym.study.controls import FURTHER, fools_of
from berry_gym.study.experiments import EXPERIMENTS, VERDICT
from berry_gym.study.measures import MEASURES
from berry_gym.study.run import Group, Setting

# All that is settled before the first run: what is run, and the families of claims that are corrected together.

CLAIMS: list[Claim] = list(
    dict.fromkeys(
        [
            *(claim for experiment in EXPERIMENTS for claim in (*experiment.marks, *experiment.controls)),
            *(claim for lines in VERDICT.values() for line in lines for claim in line.claims),
        ]
    )
)
"""The family that Holm's correction covers."""
FURTHER_CLAIMS: list[Claim] = [claim for further in FURTHER.values() for claim in further.controls]
"""A second family."""
BLOCK_STRIDE = 1000
"""From one block's first seed to the next one's."""


def further_of(experiment: Experiment) -> Further:
    return FURTHER.get(experiment.number, Further())


def panels_of(experiment: Experiment) -> list[Panel]:
    """Its own and its further ones, and for each of those one that runs the fools."""
    shown = (*experiment.panels, *further_of(experiment).panels)
    return [*shown, *(Panel(panel.setting, (), fools_of(panel), panel.primary, open=False) for panel in shown)]


PANELS = [panel for experiment in EXPERIMENTS for panel in panels_of(experiment)]


def protocol() -> dict[str, Any]:
    return {
        "alpha": statistics.ALPHA,
        "metrics": _metrics(panel for experiment in EXPERIMENTS for panel in experiment.panels),
        "comparisons": [str(claim) for claim in CLAIMS],
        "marks": {str(each.number): [str(claim) for claim in each.marks] for each in EXPERIMENTS},
        "verdict": {line.text: [str(claim) for claim in line.claims] for side in VERDICT.values() for line in side},
    }


def further_protocol() -> dict[str, Any]:
    return {
        "metrics": _metrics(panel for further in FURTHER.values() for panel in further.panels),
        "comparisons": [str(claim) for claim in FURTHER_CLAIMS],
    }


def _metrics(panels: Iterable[Panel]) -> dict[str, str]:
    used = {name for panel in panels for name in (*panel.primary, *panel.secondary)}
    return {name: measure.about for name, measure in MEASURES.items() if name in used}


# One block of seeds, judged on its own.


class Finding(NamedTuple):
    claim: Claim
    evidence: Evidence
    corrected: float

    @property
    def met(self) -> bool | None:
        """None if it could not be tested."""
        return None if math.isnan(self.corrected) else bool(self.evidence.points and self.corrected < statistics.ALPHA)

    @property
    def is_reversed(self) -> bool:
        return bool(self.evidence.opposite and self.corrected < statistics.ALPHA)


def at_least(needed: int, outcomes: list[bool | None]) -> bool | None:
    """None while those that are unknown could turn it."""
    return True if outcomes.count(True) >= needed else False if len(outcomes) - outcomes.count(False) < needed else None


def in_all(outcomes: list[bool | None]) -> bool | None:
    return at_least(len(outcomes), outcomes)


class Block(Samples):
    @cached_property
    def findings(self) -> dict[Claim, Finding]:
        found: dict[Claim, Finding] = {}
        for family in (CLAIMS, FURTHER_CLAIMS):
            evidence = [claim.evidence(self) for claim in family]
            corrected = statistics.holm([each.p for each in evidence])
            found |= dict(zip(family, map(Finding, family, evidence, corrected), strict=True))
        return found

    def passed(self, experiment: Experiment) -> bool | None:
        return in_all([self._decided(claim) for claim in experiment.marks])

    def holds(self, line: Line) -> bool | None:
        outcomes = [None if (met := self._decided(claim)) is None else met == line.wanted for claim in line.claims]
        return in_all([at_least(line.needs or len(outcomes), outcomes), *map(self._decided, line.given)])

    def _decided(self, claim: Claim) -> bool | None:
        """A study that would more often miss an effect than find it cannot fail a hypothesis."""
        met = self.findings[claim].met
        return met if met or statistics.power(self.runs(claim.panels)) >= 0.5 else None


# A study's folder as tables.

TIMINGS = ("seconds", "cpu_seconds")


class Results(Report):
    """`results` has a row for each run, `curves` one for each point, and `failures` the runs that raised or died."""

    KIND = "study"
    AGENT_KEY = "group"

    @cached_property
    def results(self) -> pd.DataFrame:
        rows = []
        for run in self.outcomes:
            value = run.value or {}
            who = {
                "agent": self.plan[f"group {run.condition['group']}"]["name"],
                "privileged": (value.get("agent") or {}).get("privileged"),
            }
            timings = {name: value.get(name) for name in ("seconds", "cpu_seconds")}
            rows.append(
                {**run.condition, **who, "seed": run.seed, "error": run.error, **value.get("metrics", {}), **timings}
            )
        table, first = pd.DataFrame(rows), ["world", "group", "agent", "privileged", "seed", "error"]
        named = [column for name in MEASURES for column in (name, f"{name}_censored") if column in table]
        numbers = [*named, *(c for c in table if c not in (*first, *named, *TIMINGS)), *TIMINGS]
        table = table.reindex(columns=[*first, *numbers]).astype(dict.fromkeys(numbers, float))
        return table.sort_values(["world", "group", "seed"], ignore_index=True)

    @cached_property
    def curves(self) -> pd.DataFrame:
        rows = [
            (run.condition["world"], run.condition["group"], run.seed, name, int(tick), value)
            for run in self.outcomes
            for name, points in (run.value or {}).get("curves", {}).items()
            for tick, value in points.items()
        ]
        return pd.DataFrame(rows, columns=["world", "group", "seed", "curve", "tick", "value"]).astype({"value": float})

    @property
    def failures(self) -> pd.DataFrame:
        return self.results.loc[self.results.error.notna(), ["world", "group", "agent", "seed", "error"]]

    def label(self, group: str) -> str:
        return f"{group} (privileged)" if group in self._privileged else group

    @cached_property
    def _privileged(self) -> set[str]:
        return set(self.results.group[self.results.privileged.eq(True)])


class Findings(Results):
    @cached_property
    def experiments(self) -> list[Experiment]:
        return [each for each in EXPERIMENTS if f"experiment {each.number}" in self.plan]

    @cached_property
    def further_claims(self) -> list[Claim]:
        """The further controls that were planned before the first run."""
        return [claim for claim in FURTHER_CLAIMS if str(claim) in self.plan["further controls"]["comparisons"]]

    def further(self, experiment: Experiment) -> Further:
        further = further_of(experiment)
        return further if any(claim in self.further_claims for claim in further.controls) else Further()

    @cached_property
    def pooled(self) -> Block:
        """All runs, for means and figures."""
        return Block(self.results)

    @cached_property
    def blocks(self) -> list[Block]:
        """A block has the seeds from its first up to the next one's."""
        starts = sorted(self.defined("block").values())
        if len(starts) < 2:
            return [self.pooled]
        places = np.searchsorted(starts[1:], self.results.seed, side="right")
        return [Block(self.results[places == place]) for place in range(len(starts))]

    def sample(self, panel: Panel, group: str, metric: str) -> pd.Series:
        return self.pooled.sample(panel, group, metric)

    def groups(self, panel: Panel) -> list[str]:
        """Those that have runs: the panel's own, then the agents that were added."""
        ran = self.pooled.groups_in(panel)
        own = [group.label for group in (*panel.groups, *panel.others) if group.label in ran]
        return own + [group for group in ran if panel.open and group not in own and self._was_added(group, panel)]

    def _was_added(self, label: str, panel: Panel) -> bool:
        return f"added {label}" in self.plan or label not in self._planned_groups[panel.setting]

    @cached_property
    def _planned_groups(self) -> dict[Setting, set[str]]:
        labels: dict[Setting, set[str]] = defaultdict(set)
        for experiment in EXPERIMENTS:
            for panel in (*experiment.panels, *self.further(experiment).panels):
                groups = (*panel.groups, *panel.others, *(fools_of(panel) if self.further_claims else ()))
                labels[panel.setting].update(group.label for group in groups)
        return labels

    def met(self, claim: Claim) -> list[bool | None]:
        """In each block."""
        return [block.findings[claim].met for block in self.blocks]

    def passed(self, experiment: Experiment) -> bool | None:
        return in_all([block.passed(experiment) for block in self.blocks])

    def holds(self, line: Line) -> bool | None:
        return in_all([block.holds(line) for block in self.blocks])

    def runs(self, panels: Iterable[Panel]) -> int:
        """In the block that has fewest."""
        panels = list(panels)
        return min(block.runs(panels) for block in self.blocks)

    def fools(self, panel: Panel) -> tuple[Group, ...]:
        """The panel's trivial baselines that have runs."""
        return tuple(fool for fool in fools_of(panel) if fool.label in self.pooled.groups_in(panel))

    def as_good_as(self, learner: Group, panel: Panel, metric: str) -> list[Group]:
        """The fools that the learner does not lead by a whole 95% interval of the paired difference."""
        good = -1 if MEASURES[metric].lower_is_better else 1
        own = self.sample(panel, learner.label, metric)
        found = []
        for fool in self.fools(panel):
            lead, _ = statistics.paired(good * own, good * self.sample(panel, fool.label, metric))
            if lead.mean <= 0 or lead.low <= 0:
                found.append(fool)
        return found
