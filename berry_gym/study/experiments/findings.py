"""A study's folder, read and judged."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple

from berry_gym.study import statistics
from berry_gym.study.experiments.claims import Claim, Evidence, Experiment, Line
from berry_gym.study.experiments.design import Panel
from berry_gym.study.experiments.measures import MEASURES
from berry_gym.study.experiments.plan import EXPERIMENTS, VERDICT
from berry_gym.study.experiments.samples import Samples

CLAIMS: list[Claim] = list(
    dict.fromkeys(
        [
            *(claim for experiment in EXPERIMENTS for claim in (*experiment.marks, *experiment.controls)),
            *(claim for lines in VERDICT.values() for line in lines for claim in line.claims),
        ]
    )
)
"""The family that Holm's correction covers."""


def protocol() -> dict[str, Any]:
    """All that is settled before the first run."""
    return {
        "alpha": statistics.ALPHA,
        "metrics": {name: measure.about for name, measure in MEASURES.items()},
        "comparisons": [str(claim) for claim in CLAIMS],
        "marks": {str(each.number): [str(claim) for claim in each.marks] for each in EXPERIMENTS},
        "verdict": {line.text: [str(claim) for claim in line.claims] for side in VERDICT.values() for line in side},
    }


class Finding(NamedTuple):
    claim: Claim
    evidence: Evidence
    corrected: float

    @property
    def met(self) -> bool | None:
        """None if it could not be tested."""
        return None if math.isnan(self.corrected) else bool(self.evidence.points and self.corrected < statistics.ALPHA)

    @property
    def status(self) -> str:
        reverse = self.evidence.opposite and self.corrected < statistics.ALPHA
        return "not met: the reverse holds" if reverse else "not tested" if self.met is None else status(self.met)


def status(met: bool | None) -> str:
    return {True: "met", False: "not met", None: "undecided"}[met]


def at_least(needed: int, outcomes: list[bool | None]) -> bool | None:
    """None while those that are unknown could turn it."""
    return True if outcomes.count(True) >= needed else False if len(outcomes) - outcomes.count(False) < needed else None


class Findings(Samples):
    @cached_property
    def experiments(self) -> list[Experiment]:
        return [each for each in EXPERIMENTS if f"experiment {each.number}" in self.plan]

    def groups(self, panel: Panel) -> list[str]:
        """Those that have runs: the panel's own, then the agents that were added."""
        panels = [p for each in EXPERIMENTS for p in each.panels if p.setting is panel.setting]
        planned = {group.label for p in panels for group in (*p.groups, *p.others)}
        ran = [group for world, group in self._runs if world == panel.setting.name]
        own = [group.label for group in (*panel.groups, *panel.others) if group.label in ran]
        return own + [group for group in ran if group not in planned and panel.open]

    @cached_property
    def findings(self) -> dict[Claim, Finding]:
        evidence = [claim.evidence(self) for claim in CLAIMS]
        corrected = statistics.holm([each.p for each in evidence])
        return dict(zip(CLAIMS, map(Finding, CLAIMS, evidence, corrected), strict=True))

    def passed(self, experiment: Experiment) -> bool | None:
        return at_least(len(experiment.marks), [self._decided(claim) for claim in experiment.marks])

    def holds(self, line: Line) -> bool | None:
        outcomes = [None if (met := self._decided(claim)) is None else met == line.wanted for claim in line.claims]
        needed = [at_least(line.needs or len(outcomes), outcomes), *map(self._decided, line.given)]
        return at_least(len(needed), needed)

    def _decided(self, claim: Claim) -> bool | None:
        """A study that would more often miss an effect than find it cannot fail a hypothesis."""
        met = self.findings[claim].met
        return met if met or statistics.power(self.runs(claim.panels)) >= 0.5 else None

    def runs(self, panels: Iterable[Panel]) -> int:
        """The fewest finished runs in any of the panels' own groups that has one."""
        counts = (self.sample(panel, group.label, "seconds").count() for panel in panels for group in panel.groups)
        return int(min(filter(None, counts), default=0))
