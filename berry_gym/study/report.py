"""A stored study, as `load` returns it, with its tables, figures and page."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from string import ascii_lowercase
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from berry_gym.benchmark import statistics
from berry_gym.benchmark.figures import GREY, add_legend, all_saved, column_figure, look
from berry_gym.benchmark.report import latex, markdown
from berry_gym.benchmark.statistics import mean_interval
from berry_gym.storage import subfolder, write_whole
from berry_gym.study.claims import Claim, Experiment, Line, Panel, figure, interval
from berry_gym.study.experiments import VERDICT
from berry_gym.study.findings import CLAIMS, Findings, further_protocol, in_all, protocol
from berry_gym.study.measures import MEASURES
from berry_gym.study.run import Group

# The report's tables, as text that is ready for the page, for Markdown and for LaTeX.


def p_value(p: float) -> str:
    return "–" if math.isnan(p) else "< 0.0001" if p < 1e-4 else f"{p:.4f}" if p < 0.01 else f"{p:.3f}"


def status(outcomes: list[bool | None], words: tuple[str, str, str] = ("met", "not met", "undecided")) -> str:
    """Of something that held, failed or stayed open in each block."""
    held = in_all(outcomes)
    if held is False and True in outcomes:
        return "not replicated"
    return words[[True, False, None].index(held)]


def claim_status(study: Findings, claim: Claim) -> str:
    if all(block.findings[claim].is_reversed for block in study.blocks):
        return "not met: the reverse holds"
    return status(study.met(claim), ("met", "not met", "not tested"))


def tally(study: Findings, claims: Iterable[Claim]) -> str:
    outcomes = [in_all(study.met(claim)) for claim in claims]
    untested = f", {outcomes.count(None)} not tested" if None in outcomes else ""
    return f"{outcomes.count(True)} of {len(outcomes)}{untested}" if outcomes else "–"


def result(study: Findings, experiment: Experiment) -> str:
    return status([block.passed(experiment) for block in study.blocks], ("passed", "failed", "undecided"))


def line_status(study: Findings, line: Line) -> str:
    return status([block.holds(line) for block in study.blocks])


def _held(outcomes: list[bool | None]) -> str:
    return f"{outcomes.count(True)} of {len(outcomes)}"


def _table(study: Findings, rows: list[dict[str, str]]) -> pd.DataFrame:
    """Without the columns that the study has nothing for."""
    idle = ["Blocks"] * (len(study.blocks) == 1) + ["Further controls met"] * (not study.further_claims)
    return pd.DataFrame(rows).drop(columns=idle, errors="ignore")


def summary_table(study: Findings) -> pd.DataFrame:
    rows = [
        {
            "Experiment": f"{each.number}. {each.title}",
            "Result": result(study, each),
            "Blocks": _held([block.passed(each) for block in study.blocks]),
            "Pass marks met": tally(study, each.marks),
            "Controls met": tally(study, each.controls),
            "Further controls met": tally(study, study.further(each).controls),
        }
        for each in study.experiments
    ]
    return _table(study, rows)


def claims(study: Findings, listed: Iterable[Claim]) -> pd.DataFrame:
    """The evidence is that of all runs. Tests and their p are given block by block."""
    rows = []
    for claim in listed:
        found = [block.findings[claim] for block in study.blocks]
        row = {
            "Claim": str(claim),
            "Result": claim_status(study, claim),
            "Blocks": _held(study.met(claim)),
            "Evidence": " ".join([study.pooled.findings[claim].evidence.numbers, *_fooled(study, claim)]),
            "Test": "; ".join(dict.fromkeys(each.evidence.test for each in found)),
            "p": "; ".join(p_value(each.evidence.p) for each in found),
            "Holm p": "; ".join(p_value(each.corrected) for each in found),
            "Paired p": "; ".join(p_value(each.evidence.paired_p) for each in found),
        }
        rows.append(row)
    return _table(study, rows)


def _fooled(study: Findings, claim: Claim) -> Iterator[str]:
    for panel in claim.panels:
        if as_good := fools_as_good(study, claim.subject, panel, claim.metric):
            where = f" in {panel.setting.name}" if len(claim.panels) > 1 else ""
            yield f"As good without understanding{where}: {as_good}."


def fools_as_good(study: Findings, learner: Group, panel: Panel, metric: str) -> str:
    return "; ".join(
        f"{fool.label} ({figure(study.sample(panel, fool.label, metric).mean())})"
        for fool in study.as_good_as(learner, panel, metric)
    )


def verdict(study: Findings) -> pd.DataFrame:
    rows = [
        {
            "Side": side,
            "Line": line.text,
            "Result": line_status(study, line),
            "Blocks": _held([block.holds(line) for block in study.blocks]),
            "Its claims met": tally(study, line.claims),
        }
        for side, lines in VERDICT.items()
        for line in lines
    ]
    return _table(study, rows)


def fools(study: Findings, panel: Panel) -> pd.DataFrame:
    """The primary metrics of the panel's first group, and of the groups that understand nothing."""
    learner = panel.groups[0]
    rows = [
        {
            "Metric": metric,
            **{study.label(g.label): _cell(study, panel, g.label, metric) for g in (learner, *study.fools(panel))},
            "As good": "; ".join(fool.label for fool in study.as_good_as(learner, panel, metric)) or "none",
        }
        for metric in panel.primary
    ]
    return pd.DataFrame(rows if study.fools(panel) else [])


def means(study: Findings, panel: Panel) -> pd.DataFrame:
    """Mean ± standard deviation over runs. A metric that no group has gets no row."""
    groups = study.groups(panel)
    rows = [["runs", *(str(study.sample(panel, group, "seconds").count()) for group in groups)]]
    for metric in (*panel.primary, *panel.secondary):
        rows.append([metric, *(_cell(study, panel, group, metric) for group in groups)])
    return pd.DataFrame([row for row in rows if set(row[1:]) - {"–"}], columns=["Metric", *map(study.label, groups)])


def _cell(study: Findings, panel: Panel, group: str, metric: str) -> str:
    values, finished = study.sample(panel, group, metric), study.sample(panel, group, "seconds").count()
    if not values.count():
        return "–"
    gaps = {
        "missing": finished - values.count(),
        "censored": int(study.sample(panel, group, f"{metric}_censored").sum()),
    }
    notes = ", ".join(f"{count} {name}" for name, count in gaps.items() if count)
    spread = f" ± {figure(round(values.std(), 9))}" if values.count() > 1 else ""
    return figure(values.mean()) + spread + (f" ({notes})" if notes else "")


def omnibus(study: Findings, panel: Panel) -> pd.DataFrame:
    rows = [
        (metric, found.test, found.why, figure(found.statistic), p_value(found.p), figure(found.eta_squared))
        for metric in (*panel.primary, *panel.secondary)
        if (found := study.pooled.analysis(panel, metric))
    ]
    return pd.DataFrame(rows, columns=["Metric", "Test", "Why", "Statistic", "p", "η²"])


def pairs(study: Findings, panel: Panel) -> pd.DataFrame:
    """On the primary metrics, every pair of the panel's groups, and the first group against each other one."""
    together, rows = [group.label for group in panel.groups], []
    listed = [(one, other) for n, one in enumerate(together) for other in together[n + 1 :]]
    listed += [(together[0], other) for other in study.groups(panel) if other not in together]
    for metric, pair in ((metric, pair) for metric in panel.primary for pair in listed):
        if (found := study.pooled.analysis(panel, metric, *pair)) and frozenset(pair) in found.pairs:
            e = statistics.effect(*(study.sample(panel, group, metric) for group in pair))
            sizes = interval(e.paired, e.paired_low, e.paired_high, "+"), interval(e.d, e.d_low, e.d_high)
            p = p_value(found.pairs[frozenset(pair)])
            rows.append((metric, " − ".join(pair), figure(e.difference, "+"), *sizes, found.test, found.why, p))
    return pd.DataFrame(rows, columns=["Metric", "Pair", "Difference", "Paired", "Cohen's d", "Test", "Why", "p"])


def groups_table(study: Findings) -> pd.DataFrame:
    about = {run.condition["group"]: run.value["agent"] for run in study.outcomes if run.value and run.value["agent"]}
    rows = []
    for group, runs in study.results.groupby("group"):
        planned, prior = study.plan[f"group {group}"], about.get(group, {}).get("prior_knowledge", "–")
        agent = " ".join([planned["name"], *(f"{key}={value}" for key, value in planned["settings"].items())])
        rows.append((study.label(str(group)), agent, prior, str(len(runs)), figure(runs.cpu_seconds.mean())))
    return pd.DataFrame(rows, columns=["Group", "Agent", "Prior knowledge", "Runs in all", "CPU seconds a run"])


# A panel's figures: every run's value of each primary metric, and the curves.

Looks = dict[str, dict[str, Any]]
_ENDS: Looks = {"random": {"color": "#9ca3af", "linestyle": ":"}, "oracle": {"color": "#111111", "linestyle": ":"}}
"""The floor and the ceiling."""
_FIRST = ("B", "C", "dyna-q", "regression", "A", "A-fair", "D")
"""These keep their looks from figure to figure."""


def panel_figures(study: Findings, panel: Panel) -> list[Figure]:
    groups = study.groups(panel)
    order = [*_FIRST, *(group for group in groups if group not in _FIRST and group not in _ENDS)]
    looks = {group: _ENDS.get(group) or look(order.index(group)) for group in groups}
    return [
        *(_runs_figure(study, panel, metric, looks) for metric in panel.primary),
        *(_curve_figure(study, panel, curve, looks) for curve in panel.curves),
    ]


def _runs_figure(study: Findings, panel: Panel, metric: str, looks: Looks) -> Figure:
    figure, ax = column_figure(0.6 + 0.2 * len(looks))
    for place, group in enumerate(looks):
        values = study.sample(panel, group, metric).dropna()
        scatter = np.random.default_rng(0).uniform(-0.25, 0.25, len(values))
        ax.plot(values, place + scatter, "o", color=looks[group]["color"], markersize=3, alpha=0.5, markeredgewidth=0)
        mean, low, high = mean_interval(values)
        ax.plot([low, high], [place, place], color="black", linewidth=1.3)
        ax.plot(mean, place, "|", color="black", markersize=10, markeredgewidth=1.5)
    ax.set(title=metric, ylim=(len(looks) - 0.4, -0.6))
    ax.set_yticks(range(len(looks)), [study.label(group) for group in looks])
    ax.tick_params(axis="y", length=0)
    return figure


def _curve_figure(study: Findings, panel: Panel, curve: str, looks: Looks) -> Figure:
    figure, ax = column_figure(2.3)
    points = study.curves[(study.curves.world == panel.setting.name) & (study.curves.curve == curve)]
    lines = {}
    for group, own in looks.items():
        by_tick = points[points.group == group].groupby("tick").value
        mean = by_tick.mean()
        error = 1.96 * by_tick.sem().where(by_tick.count() >= 5)
        (lines[study.label(group)],) = ax.plot(mean.index, mean, markevery=1 + len(mean) // 8, **own)
        ax.fill_between(mean.index, mean - error, mean + error, color=own["color"], alpha=0.15, linewidth=0)
    if panel.setting.change:
        ax.axvline(panel.setting.change, color=GREY, linewidth=0.8)
    ax.set(title=curve, xlabel="tick")
    add_legend(figure, lines)
    return figure


# A stored study, as `load` returns it, and its page. Each sentence about a result is made here from the numbers.

ENOUGH_POWER = 0.8


class Study(Findings):
    TABLES = ("results", "curves")
    TEMPLATE = "study.html"

    def page(self) -> dict[str, Any]:
        summary = summary_table(self)
        groups = groups_table(self)
        _for_a_paper(self, "summary", summary)
        _for_a_paper(self, "groups", groups)
        _for_a_paper(self, "verdict", verdict(self))
        _for_a_paper(self, "claims", claims(self, CLAIMS))
        _for_a_paper(self, "further", claims(self, self.further_claims))
        return {
            "summary": summary,
            "conclusion": conclusion(self),
            "power": power(self),
            "experiments": [_experiment(self, experiment) for experiment in self.experiments],
            "groups": groups,
            "family": len(CLAIMS),
            "verdict": {
                side: [(line, line_status(self, line), claims(self, (*line.claims, *line.given))) for line in lines]
                for side, lines in VERDICT.items()
            },
            "measures": MEASURES,
        }

    def summary(self) -> tuple[str, dict[str, pd.DataFrame]]:
        text = f"{self.to_markdown()}\n\n{conclusion(self)}\n{power(self)}"
        return text, {"experiments": summary_table(self), "verdict": verdict(self)}

    def to_markdown(self) -> str:
        return markdown(summary_table(self))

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
        "result": result(study, experiment),
        "tally": tally(study, experiment.marks),
        "marks": claims(study, experiment.marks),
        "controls": claims(study, experiment.controls),
        "further": claims(study, further.controls),
        "reason": further.reason,
        "panels": panels,
    }


def _panel(study: Study, panel: Panel, name: str) -> dict[str, Any]:
    parts = {
        "means": means(study, panel),
        "fools": fools(study, panel),
        "omnibus": omnibus(study, panel),
        "pairs": pairs(study, panel),
    }
    for part, table in parts.items():
        _for_a_paper(study, f"{name}-{part}", table)
    return {"plan": panel, "pictures": all_saved(study.path, panel_figures(study, panel), name), **parts}


def _for_a_paper(study: Study, name: str, table: Any) -> None:
    if len(table):
        write_whole(subfolder(study.path, "tables") / f"{name}.md", markdown(table) + "\n")
        write_whole(subfolder(study.path, "tables") / f"{name}.tex", latex(table) + "\n")
