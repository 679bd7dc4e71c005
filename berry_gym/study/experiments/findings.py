"""A study's folder, judged. Only what holds in every block of seeds counts."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property

import numpy as np
import pandas as pd

from berry_gym.study import statistics
from berry_gym.study.experiments.block import Block, in_all
from berry_gym.study.experiments.claims import Claim, Experiment, Further, Line
from berry_gym.study.experiments.design import Group, Panel
from berry_gym.study.experiments.fools import fools_of
from berry_gym.study.experiments.measures import MEASURES
from berry_gym.study.experiments.plan import EXPERIMENTS
from berry_gym.study.experiments.protocol import further_of
from berry_gym.study.experiments.results import Results


class Findings(Results):
    @cached_property
    def experiments(self) -> list[Experiment]:
        return [each for each in EXPERIMENTS if f"experiment {each.number}" in self.plan]

    @property
    def has_further(self) -> bool:
        """A folder of version 0.1 has no further controls, and no fools."""
        return "further controls" in self.plan

    def further(self, experiment: Experiment) -> Further:
        return further_of(experiment) if self.has_further else Further()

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
        if self.has_further:
            return f"added {label}" in self.plan
        here = (each for experiment in EXPERIMENTS for each in experiment.panels if each.setting is panel.setting)
        return all(group.label != label for each in here for group in (*each.groups, *each.others))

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
        return fools_of(panel) if self.has_further else ()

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
