"""One block of seeds, judged on its own."""

from __future__ import annotations

import math
from functools import cached_property
from typing import NamedTuple

from berry_gym.study import statistics
from berry_gym.study.experiments.claims import Claim, Evidence, Experiment, Line
from berry_gym.study.experiments.protocol import CLAIMS, FURTHER_CLAIMS
from berry_gym.study.experiments.samples import Samples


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
