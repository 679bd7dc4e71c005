"""A study's folder, judged. Only what holds in every block of seeds counts."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

import numpy as np
import pandas as pd

from berry_gym.study import statistics
from berry_gym.study.experiments.block import Block, in_all
from berry_gym.study.experiments.claims import Claim, Experiment, Further, Line
from berry_gym.study.experiments.design import Group, Panel, Setting
from berry_gym.study.experiments.fools import fools_of
from berry_gym.study.experiments.measures import MEASURES
from berry_gym.study.experiments.plan import EXPERIMENTS
from berry_gym.study.experiments.protocol import FURTHER_CLAIMS, further_of
from berry_gym.study.experiments.results import Results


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
