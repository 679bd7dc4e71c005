"""`Study`: a stored study, with its tables, figures and page. Each sentence about a result is made from the numbers."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import combinations, product
from string import ascii_lowercase

import pandas as pd
from matplotlib.figure import Figure

from berry_gym.benchmark import figures, statistics
from berry_gym.benchmark.tables import latex, markdown, significant, with_brackets
from berry_gym.storage import subfolder, write_whole
from berry_gym.study.claims import Claim, Experiment, Panel
from berry_gym.study.experiments import VERDICT
from berry_gym.study.findings import CLAIMS, Findings, further_protocol, in_all, protocol
from berry_gym.study.measures import MEASURES

ENOUGH_POWER = 0.8
_FLOOR_AND_CEILING: dict[str, figures.LineStyle] = {
    "random": {"color": "#9ca3af", "linestyle": ":"},
    "oracle": {"color": "#111111", "linestyle": ":"},
}
_MAIN_GROUPS = ("B", "C", "dyna-q", "regression", "A", "A-fair", "D")
"""Each keeps its line style from figure to figure."""


class Study(Findings):
    """The causal-reasoning study, as `load` returns it. It prints as a Markdown table of the experiments' results.

    Attributes:
        path: Its folder.
    """

    def table(self) -> pd.DataFrame:
        rows = [
            {
                "Experiment": f"{experiment.number}. {experiment.title}",
                "Result": _status(self.passed(experiment), "passed", "failed"),
                "Blocks": _count(self.passed(experiment)),
                "Pass marks met": _tally(self, experiment.criteria),  # `--json` takes its keys from the headings.
                "Controls met": _tally(self, experiment.controls),
                "Further controls met": _tally(self, self.further(experiment).controls),
            }
            for experiment in self.experiments
        ]
        return _without_unused_columns(self, rows)

    def to_markdown(self) -> str:
        return self.with_notes(markdown(self.table()))

    _repr_markdown_ = to_markdown

    def summary(self) -> tuple[str, dict[str, pd.DataFrame]]:
        text = f"{self.to_markdown()}\n\n{_conclusion(self)}\n{_power(self)}"
        return text, {"experiments": self.table(), "verdict": verdict_table(self)}

    def cautions(self) -> list[str]:
        cautions = []
        weak = [
            str(each.number) for each in self.experiments if statistics.power(self.fewest_runs(each)) < ENOUGH_POWER
        ]
        if weak:
            cautions.append(
                f"The study is under-powered in experiment {', '.join(weak)}, so an unmet pass criterion there is weak "
                "evidence. 80% power needs 64 runs a group."
            )
        has_other_controls = bool(self.further_claims) and self.plan["further controls"] != further_protocol()
        if self.plan.get("protocol") != protocol() or has_other_controls:
            cautions.append(
                "This version of berry-gym uses other pass criteria or metrics than those in the stored plan.json."
            )
        return cautions

    def page(self) -> Mapping[str, object]:
        tables = {
            "summary": self.table(),
            "groups": _groups_table(self),
            "verdict": verdict_table(self),
            "claims": claims_table(self, CLAIMS),
            "further": claims_table(self, self.further_claims),
        }
        _write_tables(self, tables)
        return {
            "tables": tables,
            "conclusion": _conclusion(self),
            "power": _power(self),
            "panels": {experiment.number: _panel_sections(self, experiment) for experiment in self.experiments},
            "verdict": VERDICT,
            "measures": MEASURES,
            "status": _status,
            "tally": partial(_tally, self),
            "claims_table": partial(claims_table, self),
        }


def verdict_table(study: Study) -> pd.DataFrame:
    rows = [
        {
            "Side": side,
            "Line": line.text,
            "Result": _status(study.holds(line)),
            "Blocks": _count(study.holds(line)),
            "Its claims met": _tally(study, line.claims),
        }
        for side, lines in VERDICT.items()
        for line in lines
    ]
    return _without_unused_columns(study, rows)


def claims_table(study: Study, claims: Iterable[Claim]) -> pd.DataFrame:
    """A row for each claim. The evidence is that of all runs, and the tests and their p are given block by block."""
    rows = []
    for claim in claims:
        by_block = [block.findings[claim] for block in study.blocks]
        is_reversed = all(finding.is_reversed for finding in by_block)
        row = {
            "Claim": str(claim),
            "Result": "not met: the reverse holds" if is_reversed else _status(study.met(claim), if_open="not tested"),
            "Blocks": _count(study.met(claim)),
            "Evidence": " ".join([study.pooled.findings[claim].evidence.numbers, *_as_good_notes(study, claim)]),
            "Test": "; ".join(dict.fromkeys(finding.evidence.test for finding in by_block)),
            "p": "; ".join(_p_value(finding.evidence.p) for finding in by_block),
            "Holm p": "; ".join(_p_value(finding.corrected) for finding in by_block),
            "Paired p": "; ".join(_p_value(finding.evidence.paired_p) for finding in by_block),
        }
        rows.append(row)
    return _without_unused_columns(study, rows)


def means_table(study: Study, panel: Panel) -> pd.DataFrame:
    """The mean ± the standard deviation of each group. A metric that no group has gets no row."""
    groups = study.groups(panel)
    runs = ["runs", *(str(study.pooled.finished_runs(panel, group)) for group in groups)]
    rows = [runs, *([metric, *_cells(study, panel, groups, metric)] for metric in panel.metrics)]
    return pd.DataFrame([row for row in rows if set(row[1:]) - {"–"}], columns=["Metric", *map(study.label, groups)])


def trivial_baselines_table(study: Study, panel: Panel) -> pd.DataFrame:
    """The primary metrics of the panel's first group and of the trivial baselines, and which of those do as well."""
    learner = panel.groups[0]
    groups = [group.label for group in (learner, *study.trivial_baselines(panel))]
    rows = [
        [metric, *_cells(study, panel, groups, metric), "; ".join(study.as_good_as(learner, panel, metric)) or "none"]
        for metric in panel.primary
    ]
    return pd.DataFrame(rows if len(groups) > 1 else [], columns=["Metric", *map(study.label, groups), "As good"])


def _cells(study: Study, panel: Panel, groups: Iterable[str], metric: str) -> list[str]:
    return [study.score(panel, group, metric).text(if_absent="–", number=significant) for group in groups]


def _omnibus_table(study: Study, panel: Panel) -> pd.DataFrame:
    rows = [
        (metric, found.test, found.why, significant(found.statistic), _p_value(found.p), significant(found.eta_squared))
        for metric in panel.metrics
        if (found := study.pooled.analysis(panel, metric))
    ]
    return pd.DataFrame(rows, columns=["Metric", "Test", "Why", "Statistic", "p", "η²"])


def _pairs_table(study: Study, panel: Panel) -> pd.DataFrame:
    """On the primary metrics, every pair of the panel's groups, and the first group against each other one."""
    together = [group.label for group in panel.groups]
    others = [group for group in study.groups(panel) if group not in together]
    rows = []
    for metric, pair in product(panel.primary, [*combinations(together, 2), *product(together[:1], others)]):
        analysis = study.pooled.analysis(panel, metric, *pair)
        if analysis and frozenset(pair) in analysis.pairs:
            effect = statistics.effect(*(study.sample(panel, group, metric) for group in pair))
            sizes = [significant(effect.difference, "+"), with_brackets(effect.paired, "+"), with_brackets(effect.d)]
            p = _p_value(analysis.pairs[frozenset(pair)])
            rows.append((metric, " − ".join(pair), *sizes, analysis.test, analysis.why, p))
    return pd.DataFrame(rows, columns=["Metric", "Pair", "Difference", "Paired", "Cohen's d", "Test", "Why", "p"])


def _groups_table(study: Study) -> pd.DataFrame:
    descriptions = {run.condition["group"]: run.value["agent"] for run in study.finished() if run.value["agent"]}
    rows = []
    for group in sorted(set(study.results.group)):
        planned = study.agents[group]
        agent = " ".join([planned["name"], *(f"{key}={value}" for key, value in planned["settings"].items())])
        prior = descriptions.get(group, {}).get("prior_knowledge", "–")
        seconds = study.results.cpu_seconds[study.results.group == group]
        rows.append((study.label(group), agent, prior, str(len(seconds)), significant(seconds.mean())))
    return pd.DataFrame(rows, columns=["Group", "Agent", "Prior knowledge", "Runs in all", "CPU seconds a run"])


def _without_unused_columns(study: Study, rows: list[dict[str, str]]) -> pd.DataFrame:
    is_unused = {"Blocks": len(study.blocks) == 1, "Further controls met": not study.further_claims}
    return pd.DataFrame(rows).drop(columns=[column for column in is_unused if is_unused[column]], errors="ignore")


def _status(
    by_block: Sequence[bool | None], if_true: str = "met", if_false: str = "not met", if_open: str = "undecided"
) -> str:
    """One word for what held, failed or stayed undecided in each block."""
    held = in_all(by_block)
    if held is False and True in by_block:
        return "not replicated"
    return {True: if_true, False: if_false, None: if_open}[held]


def _count(judgements: Sequence[bool | None]) -> str:
    return f"{judgements.count(True)} of {len(judgements)}"


def _tally(study: Study, claims: Iterable[Claim]) -> str:
    """How many of the claims are met in every block."""
    met = [in_all(study.met(claim)) for claim in claims]
    untested = f", {met.count(None)} not tested" if None in met else ""
    return _count(met) + untested if met else "–"


def _p_value(p: float) -> str:
    if math.isnan(p):
        return "–"
    if p < 1e-4:
        return "< 0.0001"
    return f"{p:.4f}" if p < 0.01 else f"{p:.3f}"


def _as_good_notes(study: Study, claim: Claim) -> Iterator[str]:
    """For each of its panels, a sentence that names the trivial baselines which do as well, with their means."""
    for panel in claim.panels:
        if labels := study.as_good_as(claim.group, panel, claim.metric):
            where = f" in {panel.setting.name}" if len(claim.panels) > 1 else ""
            means = (f"{label} ({significant(study.sample(panel, label, claim.metric).mean())})" for label in labels)
            yield f"As good without understanding{where}: {'; '.join(means)}."


def _conclusion(study: Study) -> str:
    parts = []
    for side, lines in VERDICT.items():
        held = [in_all(study.holds(line)) for line in lines]
        undecided = f" ({held.count(None)} undecided)" if None in held else ""
        parts.append(f"{held.count(True)} of the {len(lines)} statements {side.lower()} it are met{undecided}")
    return f"The verdict on the claim that a causal model helps: {', and '.join(parts)}."


def _power(study: Study) -> str:
    """A sentence for each number of runs that an experiment has."""
    strictest = statistics.ALPHA / len(CLAIMS)
    return " ".join(
        f"With {runs} runs a group, a two-sided t test has {statistics.power(runs):.0%} power for d = 0.5 at α = "
        f"{statistics.ALPHA}, and {statistics.power(runs, strictest):.0%} at the strictest level of Holm's correction."
        if runs >= statistics.MIN_RUNS
        else f"A group with fewer than {statistics.MIN_RUNS} finished runs cannot be tested."
        for runs in sorted(set(map(study.fewest_runs, study.experiments)), reverse=True)
    )


def _panel_sections(study: Study, experiment: Experiment) -> list[dict[str, object]]:
    lettered = zip(ascii_lowercase, experiment.panels + study.further(experiment).panels, strict=False)
    stems = {panel: f"experiment{experiment.number}{letter}" for letter, panel in lettered}
    return [_panel_section(study, panel, stem) for panel, stem in stems.items() if study.groups(panel)]


def _panel_section(study: Study, panel: Panel, stem: str) -> dict[str, object]:
    """Write the panel's tables and figures, whose file names begin with `stem`, and return them for the page."""
    tables = {
        "means": means_table(study, panel),
        "fools": trivial_baselines_table(study, panel),  # The keys end the files' names, which papers may cite.
        "omnibus": _omnibus_table(study, panel),
        "pairs": _pairs_table(study, panel),
    }
    _write_tables(study, {f"{stem}-{name}": table for name, table in tables.items()})
    return {"plan": panel, "pictures": figures.save_all(study.path, list(_panel_figures(study, panel)), stem), **tables}


def _panel_figures(study: Study, panel: Panel) -> Iterator[Figure]:
    """Every run's value of each primary metric, and then the curves."""
    groups = study.groups(panel)
    order = list(dict.fromkeys([*_MAIN_GROUPS, *(group for group in groups if group not in _FLOOR_AND_CEILING)]))
    lines = {group: _FLOOR_AND_CEILING.get(group) or figures.line_style(order.index(group)) for group in groups}
    for metric in panel.primary:
        samples = {study.label(group): study.sample(panel, group, metric) for group in groups}
        yield figures.runs_figure(metric, samples, [line["color"] for line in lines.values()])
    for name in panel.curves:
        figure, ax = figures.column_figure()
        points = study.curves[(study.curves.world == panel.setting.name) & (study.curves.curve == name)]
        curves = {}
        for group, line in lines.items():
            values = points[points.group == group].set_index("tick").value
            curves[study.label(group)] = figures.draw_curve(ax, values, statistics.mean_interval, line)
        if panel.setting.change:
            ax.axvline(panel.setting.change, color=figures.GREY, linewidth=0.8)
        ax.set(title=name, xlabel="tick")
        figures.add_legend(figure, curves)
        yield figure


def _write_tables(study: Study, tables: Mapping[str, pd.DataFrame]) -> None:
    """Write each table that has a row under `tables/`, as Markdown and as LaTeX."""
    for name, table in tables.items():
        if len(table):
            write_whole(subfolder(study.path, "tables") / f"{name}.md", markdown(table) + "\n")
            write_whole(subfolder(study.path, "tables") / f"{name}.tex", latex(table) + "\n")
