"""Writes the page, and the files beside it. Each sentence about a result is made here from the numbers."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from berry_gym.files import subfolder, write_whole
from berry_gym.study import figures, page
from berry_gym.study.experiments import statistics, tables
from berry_gym.study.experiments.design import Experiment, Panel
from berry_gym.study.experiments.findings import CLAIMS, Study, protocol
from berry_gym.study.experiments.measures import MEASURES
from berry_gym.study.experiments.plan import VERDICT
from berry_gym.study.experiments.plots import panel_figure
from berry_gym.study.tables import write_csv

ENOUGH_POWER = 0.8


def write_report(study: Study) -> Path:
    write_csv(study.path / "results.csv", study.results)
    write_csv(study.path / "curves.csv", study.curves)
    with figures.style():
        experiments = [_experiment(study, experiment) for experiment in study.experiments]
    summary, verdict, groups = tables.summary(study), tables.verdict(study), tables.groups(study)
    for name, table in {"summary": summary, "verdict": verdict, "groups": groups}.items():
        _for_a_paper(study, name, table)
    _for_a_paper(study, "claims", tables.claims(study, CLAIMS))
    html = page.render(
        "experiments/report.html",
        study=study,
        summary=summary,
        conclusion=conclusion(study),
        power=power(study),
        warnings=warnings(study),
        experiments=experiments,
        groups=groups,
        family=len(CLAIMS),
        verdict={
            side: [(line, study.holds(line), tables.claims(study, (*line.claims, *line.given))) for line in lines]
            for side, lines in VERDICT.items()
        },
        measures=MEASURES,
        seeds=sorted({outcome.seed for outcome in study.outcomes}),
        failures=[outcome for outcome in study.outcomes if outcome.error is not None],
    )
    write_whole(study.path / "report.html", html)
    return study.path / "report.html"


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


def warnings(study: Study) -> list[str]:
    found = []
    weak = [str(each.number) for each in study.experiments if statistics.power(study.runs(each.panels)) < ENOUGH_POWER]
    if weak:
        found.append(
            f"The study is under-powered in experiment {', '.join(weak)}, so a mark that is not met there says little. "
            "80% power needs 64 runs."
        )
    if study.plan.get("protocol") != protocol():
        found.append("This version of berry-gym judges by other marks or metrics than those in the stored plan.json.")
    return found


def _experiment(study: Study, experiment: Experiment) -> dict[str, Any]:
    return {
        "plan": experiment,
        "result": tables.result(study, experiment),
        "tally": tables.tally(study, experiment.marks),
        "marks": tables.claims(study, experiment.marks),
        "controls": tables.claims(study, experiment.controls),
        "panels": [
            _panel(study, panel, f"experiment{experiment.number}{letter}")
            for letter, panel in zip("abcdefgh", experiment.panels, strict=False)
            if study.groups(panel)
        ],
    }


def _panel(study: Study, panel: Panel, name: str) -> dict[str, Any]:
    parts = {"means": tables.means(study, panel), "omnibus": tables.omnibus(study, panel)}
    parts["pairs"] = tables.pairs(study, panel)
    for part, table in parts.items():
        _for_a_paper(study, f"{name}-{part}", table)
    return {"plan": panel, "picture": page.saved(study.path, panel_figure(study, panel), name), **parts}


def _for_a_paper(study: Study, name: str, table: Any) -> None:
    if len(table):
        write_whole(subfolder(study.path, "tables") / f"{name}.md", tables.markdown(table) + "\n")
        write_whole(subfolder(study.path, "tables") / f"{name}.tex", tables.latex(table) + "\n")
