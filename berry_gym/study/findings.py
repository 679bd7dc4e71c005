"""Judges a study's runs by the protocol that was fixed before them. Only what holds in every block of seeds counts.

A judgement is True, False, or None where it is undecided.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from berry_gym.benchmark import statistics
from berry_gym.benchmark.report import Report
from berry_gym.benchmark.tables import Score
from berry_gym.study.claims import Claim, Evidence, Experiment, FurtherControls, Panel, PanelSamples, VerdictLine
from berry_gym.study.controls import FURTHER, trivial_baselines_of
from berry_gym.study.experiments import EXPERIMENTS, VERDICT
from berry_gym.study.measures import MEASURES, TIMINGS
from berry_gym.study.run import Group
from berry_gym.types import Json

_LINES = [line for side in VERDICT.values() for line in side]
_OF_EXPERIMENTS = [claim for experiment in EXPERIMENTS for claim in experiment.criteria + experiment.controls]
CLAIMS = list(dict.fromkeys(_OF_EXPERIMENTS + [claim for line in _LINES for claim in line.claims]))
"""The family that Holm's correction covers."""
FURTHER_CLAIMS = [claim for further in FURTHER.values() for claim in further.controls]
"""A second family, corrected on its own."""
MIN_POWER_TO_FAIL = 0.5
"""With less power, an unmet criterion leaves its experiment undecided, and not failed."""


def protocol() -> Json:
    """What is measured and how it is judged, for the plan."""
    return {
        "alpha": statistics.ALPHA,
        "metrics": _metric_definitions(panel for experiment in EXPERIMENTS for panel in experiment.panels),
        "comparisons": list(map(str, CLAIMS)),
        "marks": {str(experiment.number): list(map(str, experiment.criteria)) for experiment in EXPERIMENTS},
        "verdict": {line.text: list(map(str, line.claims)) for line in _LINES},
    }


def further_protocol() -> Json:
    """The same for the further controls."""
    return {
        "metrics": _metric_definitions(panel for further in FURTHER.values() for panel in further.panels),
        "comparisons": list(map(str, FURTHER_CLAIMS)),
    }


def at_least(needed: int, judgements: Sequence[bool | None]) -> bool | None:
    """Whether at least `needed` are True. None while the undecided ones could change the answer."""
    passed = judgements.count(True)
    if passed >= needed:
        return True
    if passed + judgements.count(None) < needed:
        return False
    return None


def in_all(judgements: Sequence[bool | None]) -> bool | None:
    return at_least(len(judgements), judgements)


class Finding(NamedTuple):
    """A claim's evidence, and its p after Holm's correction."""

    evidence: Evidence
    corrected: float

    @property
    def met(self) -> bool | None:
        """None if it could not be tested."""
        if math.isnan(self.corrected):
            return None
        return bool(self.evidence.supports and self.corrected < statistics.ALPHA)

    @property
    def is_reversed(self) -> bool:
        return bool(self.evidence.contradicts and self.corrected < statistics.ALPHA)


class Block(PanelSamples):
    """One block of seeds, judged on its own."""

    @cached_property
    def findings(self) -> dict[Claim, Finding]:
        findings: dict[Claim, Finding] = {}
        for family in (CLAIMS, FURTHER_CLAIMS):
            evidence = [claim.evidence(self) for claim in family]
            corrected = statistics.holm([each.p for each in evidence])
            findings.update(zip(family, map(Finding, evidence, corrected), strict=True))
        return findings

    def passed(self, experiment: Experiment) -> bool | None:
        return in_all([self._decided(claim) for claim in experiment.criteria])

    def holds(self, line: VerdictLine) -> bool | None:
        as_wanted = [None if met is None else met == line.wanted for met in map(self._decided, line.claims)]
        return in_all([at_least(line.needs or len(as_wanted), as_wanted), *map(self._decided, line.given)])

    def _decided(self, claim: Claim) -> bool | None:
        met = self.findings[claim].met
        return met if met or statistics.power(self.fewest_runs(claim.panels)) >= MIN_POWER_TO_FAIL else None


class Findings(Report):
    """A study's runs as tables, and each claim's result in each block. `Report`'s agents are groups here."""

    KIND = "study"
    TABLES = ("results", "curves")
    AGENT_KEY = "group"
    TASK_KEY = "world"

    @cached_property
    def results(self) -> pd.DataFrame:
        """A row for each run, with a column for each metric that the plan defines."""
        runs = self.runs.rename(columns={"task": "world", "agent": "group"})
        runs["agent"] = [self.agents[group]["name"] for group in runs.group]
        stored = [metric for metric in self.measurements.metric.unique() if metric not in TIMINGS]
        known = [column for name in MEASURES for column in (name, f"{name}_censored") if column in stored]
        metrics = self.metric_columns(dict.fromkeys([*known, *stored, *TIMINGS]))
        table = runs[["world", "group", "agent", "privileged", "seed", "error"]].join(metrics)
        return table.sort_values(["world", "group", "seed"], ignore_index=True)

    @cached_property
    def curves(self) -> pd.DataFrame:
        """A row for each run, `curve` and 50 ticks."""

        def points(value: Json) -> list[tuple[str, int, float]]:
            return [
                (name, int(tick), y) for name, curve in value.get("curves", {}).items() for tick, y in curve.items()
            ]

        return self.stored_rows(points, ["curve", "tick", "value"]).astype({"value": float})

    @property
    def failures(self) -> pd.DataFrame:
        """The runs that raised, or whose process died: world, group, agent, seed and error."""
        return self.results.loc[self.results.error.notna(), ["world", "group", "agent", "seed", "error"]]

    def metrics_of(self, value: Json) -> dict[str, float | None]:
        return value["metrics"] | {name: value.get(name) for name in TIMINGS}

    @cached_property
    def experiments(self) -> list[Experiment]:
        return [each for each in EXPERIMENTS if f"experiment {each.number}" in self.plan]

    @cached_property
    def further_claims(self) -> list[Claim]:
        """The further controls that were planned before the first run."""
        return [claim for claim in FURTHER_CLAIMS if str(claim) in self.plan["further controls"]["comparisons"]]

    def further(self, experiment: Experiment) -> FurtherControls:
        further = FURTHER.get(experiment.number, FurtherControls())
        return further if any(claim in self.further_claims for claim in further.controls) else FurtherControls()

    @cached_property
    def pooled(self) -> Block:
        """All runs together, for means and figures."""
        return Block(self.measurements)

    @cached_property
    def blocks(self) -> list[Block]:
        """The blocks of seeds. Each has the seeds from its first up to the next one's."""
        first_seeds = sorted(self.definitions("block").values())
        if len(first_seeds) < 2:
            return [self.pooled]
        block_of_row = np.searchsorted(first_seeds[1:], self.measurements.seed, side="right")
        return [Block(self.measurements[block_of_row == block]) for block in range(len(first_seeds))]

    def sample(self, panel: Panel, group: str, metric: str) -> pd.Series:
        return self.pooled.sample(panel, group, metric)

    def score(self, panel: Panel, group: str, metric: str) -> Score:
        """A group's mean and standard deviation over all its runs."""
        values = self.sample(panel, group, metric)
        score = Score(
            value=values.mean(),
            std=round(values.std(), 9),
            runs=len(values),
            missing=self.pooled.finished_runs(panel, group) - len(values),
            censored=int(self.sample(panel, group, f"{metric}_censored").sum()),
        )
        return self.with_failures(score, group, [panel.setting.name])

    def met(self, claim: Claim) -> list[bool | None]:
        """Whether the claim is met, in each block."""
        return [block.findings[claim].met for block in self.blocks]

    def passed(self, experiment: Experiment) -> list[bool | None]:
        """Whether the experiment passed, in each block."""
        return [block.passed(experiment) for block in self.blocks]

    def holds(self, line: VerdictLine) -> list[bool | None]:
        """Whether the line of the verdict holds, in each block."""
        return [block.holds(line) for block in self.blocks]

    def fewest_runs(self, experiment: Experiment) -> int:
        """The finished runs of its smallest group, in the block that has fewest."""
        return min(block.fewest_runs(experiment.panels) for block in self.blocks)

    def groups(self, panel: Panel) -> list[str]:
        """The labels of the groups that have runs: the panel's own, then the agents that were added."""
        ran = self._groups_by_world.get(panel.setting.name, [])
        own = [group.label for group in panel.all_groups if group.label in ran]
        planned = {group.label for group in self._planned_groups(panel)}
        added = [label for label in ran if f"added {label}" in self.plan or label not in planned]
        return list(dict.fromkeys(own + added)) if panel.is_open else own

    def trivial_baselines(self, panel: Panel) -> list[Group]:
        """The panel's trivial baselines that have runs."""
        ran = self._groups_by_world.get(panel.setting.name, [])
        return [baseline for baseline in trivial_baselines_of(panel) if baseline.label in ran]

    def as_good_as(self, learner: Group, panel: Panel, metric: str) -> list[str]:
        """The trivial baselines that the learner does not lead by a whole 95% interval of the paired difference."""
        sign = MEASURES[metric].sign
        own = self.sample(panel, learner.label, metric)
        labels = []
        for baseline in self.trivial_baselines(panel):
            lead, _ = statistics.paired(sign * own, sign * self.sample(panel, baseline.label, metric))
            if lead.mean <= 0 or lead.low <= 0:
                labels.append(baseline.label)
        return labels

    @cached_property
    def _groups_by_world(self) -> dict[str, list[str]]:
        return {str(world): sorted(set(runs.agent)) for world, runs in self.runs.groupby("task")}

    def _planned_groups(self, panel: Panel) -> Iterator[Group]:
        """The groups of all panels in this one's setting. Any other group was added, even if the plan is silent."""
        for experiment in EXPERIMENTS:
            for other in experiment.panels + self.further(experiment).panels:
                if other.setting is panel.setting:
                    yield from other.all_groups + (trivial_baselines_of(other) if self.further_claims else ())


def _metric_definitions(panels: Iterable[Panel]) -> dict[str, str]:
    used = {name for panel in panels for name in panel.metrics}
    return {name: measure.about for name, measure in MEASURES.items() if name in used}
