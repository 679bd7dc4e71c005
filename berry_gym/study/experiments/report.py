"""A stored study, as `load` returns it, and its page. Each sentence about a result is made here from the numbers."""

from __future__ import annotations

from string import ascii_lowercase
from typing import Any

import pandas as pd

from berry_gym.files import subfolder, write_whole
from berry_gym.study import statistics
from berry_gym.study.experiments import tables
from berry_gym.study.experiments.claims import Experiment
from berry_gym.study.experiments.design import Panel
from berry_gym.study.experiments.findings import Findings
from berry_gym.study.experiments.measures import MEASURES
from berry_gym.study.experiments.plan import VERDICT
from berry_gym.study.experiments.plots import panel_figures
from berry_gym.study.experiments.protocol import CLAIMS, further_protocol, protocol
from berry_gym.study.figures import all_saved
from berry_gym.study.tables import latex, markdown

ENOUGH_POWER = 0.8


class Study(Findings):
    TABLES = ("results", "curves")
    TEMPLATE = "experiments/page.html"

    def page(self) -> dict[str, Any]:
        summary = tables.summary(self)
        groups = tables.groups(self)
        _for_a_paper(self, "summary", summary)
        _for_a_paper(self, "groups", groups)
        _for_a_paper(self, "verdict", tables.verdict(self))
        _for_a_paper(self, "claims", tables.claims(self, CLAIMS))
        _for_a_paper(self, "further", tables.claims(self, self.further_claims))
        return {
            "summary": summary,
            "conclusion": conclusion(self),
            "power": power(self),
            "experiments": [_experiment(self, experiment) for experiment in self.experiments],
            "groups": groups,
            "family": len(CLAIMS),
            "verdict": {
                side: [
                    (line, tables.line_status(self, line), tables.claims(self, (*line.claims, *line.given)))
                    for line in lines
                ]
                for side, lines in VERDICT.items()
            },
            "measures": MEASURES,
        }

    def summary(self) -> tuple[str, dict[str, pd.DataFrame]]:
        text = f"{self.to_markdown()}\n\n{conclusion(self)}\n{power(self)}"
        return text, {"experiments": tables.summary(self), "verdict": tables.verdict(self)}

    def to_markdown(self) -> str:
        return markdown(tables.summary(self))

    __repr__ = _repr_markdown_ = to_markdown

    def cautions(self) -> list[str]:
        found = []
        weak = [
            str(each.number) for each in self.experiments if statistics.power(self.runs(each.panels)) < ENOUGH_POWER
        ]
        if weak:
            found.append(
                f"The study is under-powered in experiment {', '.join(weak)}, so a mark that is not met there says "
                "little. 80% power needs 64 runs."
            )
        has_other_controls = bool(self.further_claims) and self.plan["further controls"] != further_protocol()
        if self.plan.get("protocol") != protocol() or has_other_controls:
            found.append(
                "This version of berry-gym judges by other marks or metrics than those in the stored plan.json."
            )
        return found


def conclusion(study: Study) -> str:
    parts = []
    for side, lines in VERDICT.items():
        outcomes = [study.holds(line) for line in lines]
        untested = f" ({outcomes.count(None)} undecided)" if None in outcomes else ""
        parts.append(f"{outcomes.count(True)} of the {len(lines)} lines {side.lower()} are met{untested}")
    return f"The verdict on whether a causal model helps: {', and '.join(parts)}."


def power(study: Study) -> str:
    counts = sorted({study.runs(experiment.panels) for experiment in study.experiments}, reverse=True)
    strictest = statistics.ALPHA / len(CLAIMS)
    return " ".join(
        f"With {runs} runs a group, a two-sided t test finds d = 0.5 with power {statistics.power(runs):.0%} at α = "
        f"{statistics.ALPHA}, and {statistics.power(runs, strictest):.0%} at Holm's strictest step."
        if runs >= statistics.FEWEST
        else f"A group with fewer than {statistics.FEWEST} finished runs cannot be tested."
        for runs in counts
    )


def _experiment(study: Study, experiment: Experiment) -> dict[str, Any]:
    further = study.further(experiment)
    panels = [
        _panel(study, panel, f"experiment{experiment.number}{letter}")
        for letter, panel in zip(ascii_lowercase, (*experiment.panels, *further.panels), strict=False)
        if study.groups(panel)
    ]
    return {
        "plan": experiment,
        "result": tables.result(study, experiment),
        "tally": tables.tally(study, experiment.marks),
        "marks": tables.claims(study, experiment.marks),
        "controls": tables.claims(study, experiment.controls),
        "further": tables.claims(study, further.controls),
        "reason": further.reason,
        "panels": panels,
    }


def _panel(study: Study, panel: Panel, name: str) -> dict[str, Any]:
    parts = {
        "means": tables.means(study, panel),
        "fools": tables.fools(study, panel),
        "omnibus": tables.omnibus(study, panel),
        "pairs": tables.pairs(study, panel),
    }
    for part, table in parts.items():
        _for_a_paper(study, f"{name}-{part}", table)
    return {"plan": panel, "pictures": all_saved(study.path, panel_figures(study, panel), name), **parts}


def _for_a_paper(study: Study, name: str, table: Any) -> None:
    if len(table):
        write_whole(subfolder(study.path, "tables") / f"{name}.md", markdown(table) + "\n")
        write_whole(subfolder(study.path, "tables") / f"{name}.tex", latex(table) + "\n")
