"""All that is settled before the first run: what is run, and the families of claims that are corrected together."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from berry_gym.study import statistics
from berry_gym.study.experiments.claims import Claim, Experiment, Further
from berry_gym.study.experiments.design import Panel
from berry_gym.study.experiments.fools import fools_of
from berry_gym.study.experiments.further import FURTHER
from berry_gym.study.experiments.measures import MEASURES
from berry_gym.study.experiments.plan import EXPERIMENTS, VERDICT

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
