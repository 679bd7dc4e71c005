"""The report's tables, as text that is ready for the page, for Markdown and for LaTeX."""

from __future__ import annotations

import math
from collections.abc import Iterable

import pandas as pd

from berry_gym.study import statistics
from berry_gym.study.experiments.claims import Claim, Experiment, figure, interval
from berry_gym.study.experiments.design import Panel
from berry_gym.study.experiments.findings import Findings, status
from berry_gym.study.experiments.plan import VERDICT


def p_value(p: float) -> str:
    return "–" if math.isnan(p) else "< 0.0001" if p < 1e-4 else f"{p:.4f}" if p < 0.01 else f"{p:.3f}"


def tally(study: Findings, claims: Iterable[Claim]) -> str:
    outcomes = [study.findings[claim].met for claim in claims]
    untested = f", {outcomes.count(None)} not tested" if None in outcomes else ""
    return f"{outcomes.count(True)} of {len(outcomes)}{untested}" if outcomes else "–"


def result(study: Findings, experiment: Experiment) -> str:
    return {True: "passed", False: "failed", None: "undecided"}[study.passed(experiment)]


def summary(study: Findings) -> pd.DataFrame:
    rows = [
        (f"{each.number}. {each.title}", result(study, each), tally(study, each.marks), tally(study, each.controls))
        for each in study.experiments
    ]
    return pd.DataFrame(rows, columns=["Experiment", "Result", "Pass marks met", "Controls met"])


def claims(study: Findings, listed: Iterable[Claim]) -> pd.DataFrame:
    rows = [
        (str(claim), found.status, evidence.numbers, evidence.test, p_value(evidence.p), p_value(found.corrected))
        for found in map(study.findings.__getitem__, listed)
        for claim, evidence in [(found.claim, found.evidence)]
    ]
    return pd.DataFrame(rows, columns=["Claim", "Result", "Evidence", "Test", "p", "Holm p"])


def verdict(study: Findings) -> pd.DataFrame:
    rows = [
        (side, line.text, status(study.holds(line)), tally(study, line.claims))
        for side, lines in VERDICT.items()
        for line in lines
    ]
    return pd.DataFrame(rows, columns=["Side", "Line", "Result", "Its claims met"])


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
        if (found := study.analysis(panel, metric))
    ]
    return pd.DataFrame(rows, columns=["Metric", "Test", "Why", "Statistic", "p", "η²"])


def pairs(study: Findings, panel: Panel) -> pd.DataFrame:
    """On the primary metrics, every pair of the panel's groups, and the first group against each other one."""
    together, rows = [group.label for group in panel.groups], []
    listed = [(one, other) for n, one in enumerate(together) for other in together[n + 1 :]]
    listed += [(together[0], other) for other in study.groups(panel) if other not in together]
    for metric, pair in ((metric, pair) for metric in panel.primary for pair in listed):
        if (found := study.analysis(panel, metric, *pair)) and frozenset(pair) in found.pairs:
            e = statistics.effect(*(study.sample(panel, group, metric) for group in pair))
            sizes = interval(e.paired, e.paired_low, e.paired_high, "+"), interval(e.d, e.d_low, e.d_high)
            p = p_value(found.pairs[frozenset(pair)])
            rows.append((metric, " − ".join(pair), figure(e.difference, "+"), *sizes, found.test, found.why, p))
    return pd.DataFrame(rows, columns=["Metric", "Pair", "Difference", "Paired", "Cohen's d", "Test", "Why", "p"])


def groups(study: Findings) -> pd.DataFrame:
    about = {run.condition["group"]: run.value["agent"] for run in study.outcomes if run.value and run.value["agent"]}
    rows = []
    for group, runs in study.results.groupby("group"):
        planned, prior = study.plan[f"group {group}"], about.get(group, {}).get("prior_knowledge", "–")
        agent = " ".join([planned["name"], *(f"{key}={value}" for key, value in planned["settings"].items())])
        rows.append((study.label(str(group)), agent, prior, str(len(runs)), figure(runs.cpu_seconds.mean())))
    return pd.DataFrame(rows, columns=["Group", "Agent", "Prior knowledge", "Runs in all", "CPU seconds a run"])
