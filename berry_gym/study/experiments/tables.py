"""The report's tables, as text that is ready for the page, for Markdown and for LaTeX."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

import pandas as pd

from berry_gym.study import statistics
from berry_gym.study.experiments.block import in_all
from berry_gym.study.experiments.claims import Claim, Experiment, Line, figure, interval
from berry_gym.study.experiments.design import Group, Panel
from berry_gym.study.experiments.findings import Findings
from berry_gym.study.experiments.plan import VERDICT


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


def summary(study: Findings) -> pd.DataFrame:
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


def groups(study: Findings) -> pd.DataFrame:
    about = {run.condition["group"]: run.value["agent"] for run in study.outcomes if run.value and run.value["agent"]}
    rows = []
    for group, runs in study.results.groupby("group"):
        planned, prior = study.plan[f"group {group}"], about.get(group, {}).get("prior_knowledge", "–")
        agent = " ".join([planned["name"], *(f"{key}={value}" for key, value in planned["settings"].items())])
        rows.append((study.label(str(group)), agent, prior, str(len(runs)), figure(runs.cpu_seconds.mean())))
    return pd.DataFrame(rows, columns=["Group", "Agent", "Prior knowledge", "Runs in all", "CPU seconds a run"])
