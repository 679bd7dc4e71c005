"""The scorecard's figures and page."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping
from statistics import fmean
from typing import Any, cast

import networkx as nx
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from berry_gym.benchmark.abilities import TASKS
from berry_gym.benchmark.figures import GREY, add_legend, all_saved, column_figure, data_uri, look, saved, style
from berry_gym.benchmark.measures import SCORES
from berry_gym.benchmark.report import decimal
from berry_gym.benchmark.scores import Scores
from berry_gym.benchmark.statistics import estimate
from berry_gym.benchmark.store import Outcome
from berry_gym.run.replay import episode_gif, watch_recording
from berry_gym.run.result import Recording
from berry_gym.storage import subfolder
from berry_gym.validation import unknown

# The scorecard's figures. Each has one panel, and fits a paper's column.

AXES = {
    "training": "reward an episode, in training",
    "reward": "reward an episode, frozen",
    "success_rate": "success rate, frozen",
    "probe": "probe score",
    "f1": "F1 of the learned graph",
}


def look_of(card: Scores, agent: str) -> dict[str, Any]:
    return look(list(card.agents).index(agent))


def plot_curves(card: Scores, ax: Any, task: str, metric: str) -> Any:
    if task not in card.tasks:
        raise ValueError(unknown("task", task, card.tasks))
    if metric not in AXES:
        raise ValueError(unknown("metric", metric, AXES))
    if metric != "training" and card.checkpoints.empty:
        raise ValueError(f"This comparison has no checkpoints, so no curve of {metric}. Compare with checkpoints=5.")
    with style():
        if ax is None:
            import matplotlib.pyplot as plt

            ax = plt.subplots(layout="constrained")[1]
        lines = _draw_curves(card, ax, task, metric)
        ax.legend(lines.values(), lines.keys())
    return ax


def curves_figure(card: Scores, task: str, metric: str) -> Figure:
    figure, ax = column_figure(2.3)
    add_legend(figure, _draw_curves(card, ax, task, metric))
    return figure


def scores_figure(card: Scores, ability: str) -> Figure:
    rows = card.scores[card.scores.ability == ability]
    labels = [textwrap.fill(label, 22) for label in rows.label]
    figure, ax = column_figure(0.6 + len(rows) * (0.08 + 0.13 * max(1 + label.count("\n") for label in labels)))
    for end in (0, 1):
        ax.axvline(end, color=GREY, linewidth=0.8, linestyle=":")
    for place, row in enumerate(rows.itertuples()):
        own = look_of(card, str(row.agent))
        ax.plot([row.low, row.high], [place, place], color=own["color"], linewidth=5, alpha=0.35, solid_capstyle="butt")
        ax.plot(row.score, place, **own | {"markersize": 5})
    ax.set(title=ability, ylim=(len(rows) - 0.4, -0.6))
    ax.set_yticks(range(len(rows)), labels)
    ax.tick_params(axis="y", length=0)
    ax.spines.left.set_visible(False)
    return figure


def graph_figure(edges: list[Any]) -> Figure:
    from berry_gym.render.graph import draw_graph

    figure, ax = column_figure(2.6)
    graph: Any = nx.DiGraph()
    graph.add_edges_from(edges)
    draw_graph(graph, ax)
    for text in ax.texts:
        text.set_fontsize(0.8 * text.get_fontsize())
    return figure


def points_of(card: Scores, task: str, metric: str) -> pd.DataFrame:
    """With the columns `agent`, `step` and `value`."""
    table = card.curves.rename(columns={"reward": metric}) if metric == "training" else card.checkpoints
    return table[table.task == task].rename(columns={metric: "value"}).dropna(subset="value")


def _draw_curves(card: Scores, ax: Any, task: str, metric: str) -> dict[str, Any]:
    steps = card.plan["steps"]
    table = points_of(card, task, metric)
    lines = {}
    for agent in card.agents:
        points = [(step, *estimate([runs.value])) for step, runs in table[table.agent == agent].groupby("step")]
        if points:
            step, middle, low, high = zip(*points, strict=True)
            own = look_of(card, agent)
            (lines[card.label(agent)],) = ax.plot(step, middle, markevery=1 + len(step) // 8, clip_on=False, **own)
            ax.fill_between(step, low, high, color=own["color"], alpha=0.15, linewidth=0)
    for name, level, is_ceiling in _levels(card, task, metric):
        ax.axhline(level, color=GREY, linewidth=0.8, linestyle=":")
        # The floor may lie just under the ceiling, so its name goes below its line.
        offset, side = (2, "bottom") if is_ceiling else (-2, "top")
        place = {"textcoords": "offset points", "va": side, "ha": "right"}
        ax.annotate(name, (steps, level), (-4, offset), fontsize=7, color=GREY, **place)
    if task in TASKS and TASKS[task].first_half:
        ax.axvline(steps / 2, color=GREY, linewidth=0.9)
    ax.set(title=task, xlabel="training steps", ylabel=AXES[metric], xlim=(0, steps))
    ax.margins(y=0.1)
    if metric in ("probe", "f1"):
        ax.set_ylim(min(0.4 if metric == "probe" else -0.04, ax.get_ylim()[0]), 1.04)
    ax.xaxis.set_major_locator(MaxNLocator(5))
    ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    return lines


def _levels(card: Scores, task: str, metric: str) -> list[tuple[str, float, bool]]:
    """The ends of the scale: each one's name, its value, and whether it is the upper."""
    if metric == "probe":
        return [("chance", 0.5, False)]
    column = "reward" if metric == "training" else metric
    anchors = card.results[(card.results.task == task) & (card.results.role != "agent")].dropna(subset=column)
    return [
        (str(name), runs[column].mean(), role == "ceiling") for (role, name), runs in anchors.groupby(["role", "agent"])
    ]


# What the scorecard's page shows.

METRIC_NAMES = {
    "reward": "reward",
    "success_rate": "success rate",
    "probe": "probe score",
    "probe_after_change": "probe score after the change",
    "probe_confounded": "the lower of the probe scores where spots and water agree, and where they disagree",
    "probe_misleading_spots": "probe score where spots and water disagree",
}


def page(card: Scores) -> dict[str, Any]:
    scored = card.scores.dropna(subset="score").ability.unique()
    return {
        "card": card,
        "scores_pictures": all_saved(card.path, [scores_figure(card, name) for name in scored], "scores"),
        "curves_pictures": all_saved(card.path, [curves_figure(card, t, "training") for t in card.tasks], "curves"),
        "checkpoints_pictures": {
            f"{task}: {AXES[metric]}": saved(card.path, curves_figure(card, task, metric), f"{metric}-task{n}")
            for n, task in enumerate(card.tasks, 1)
            for metric in SCORES
            if len(points_of(card, task, metric))
        },
        "pairs": pairs_text(card.pairs[card.pairs["first"] == next(iter(card.agents))]),
        "tasks": [_task(card, task, place) for place, task in enumerate(card.tasks, 1)],
        "agents": [_agent(card, agent) for agent in card.agents],
        "metric_names": METRIC_NAMES,
    }


def pairs_text(pairs: pd.DataFrame) -> pd.DataFrame:
    rows = [
        (
            f"{row.first} − {row.second}",
            row.ability,
            decimal(row.difference, sign="+"),
            f"{decimal(row.low)} to {decimal(row.high)}",
            "< 0.001" if row.p < 0.001 else decimal(row.p, 3),
            str(row.seeds),
        )
        for row in cast(Any, pairs[pairs.seeds > 1].itertuples())
    ]
    return pd.DataFrame(rows, columns=["Agents", "Ability", "Difference", "95% interval", "p", "Seeds"])


def _episode_page(card: Scores, label: str, value: Mapping[str, Any], name: str) -> str | None:
    """Writes an episode to step through, and returns its path from the folder."""
    recording = Recording(*value["recording"])
    if "world" not in recording.env:
        return None
    viewer = watch_recording(f"{label} in {recording.env['name']}", recording, value.get("reasons", ()))
    viewer.save(subfolder(card.path, "episodes") / f"{name}.html")
    return f"episodes/{name}.html"


def _finished(card: Scores, **condition: str) -> list[Outcome]:
    return [run for run in card.outcomes if run.error is None and condition.items() <= run.condition.items()]


def _agent(card: Scores, agent: str) -> dict[str, Any]:
    values = [run.value for run in _finished(card, agent=agent)]
    stats: dict[str, list[float]] = {}
    for name, figure in (pair for value in values for pair in value["stats"].items()):
        if isinstance(figure, int | float):
            stats.setdefault(name, []).append(figure)
    return {
        "name": agent,
        "colour": look_of(card, agent)["color"],
        "about": values[0]["agent"] if values else None,
        "runs": len(values),
        "failed": int((card.failures.agent == agent).sum()),
        "steps": fmean(value["steps"] for value in values) if values else None,
        "seconds": fmean(value["seconds"] for value in values) if values else None,
        "stats": {name: fmean(column) for name, column in stats.items()},
        "scores": list(card.scores[card.scores.agent == agent].itertuples()),
    }


def _task(card: Scores, task: str, place: int) -> dict[str, Any]:
    """Episodes and graphs are those of the lowest seed, so that none is picked for how it went."""
    runs = {agent: found for agent in card.agents if (found := _finished(card, task=task, agent=agent))}
    seed = min((found[0].seed for found in runs.values()), default=None)
    shown = {agent: found[0].value for agent, found in runs.items() if found[0].seed == seed}
    films = {card.label(agent): value for agent, value in shown.items()}
    if "oracle" not in card.agents:
        for run in _finished(card, task=task, anchor="ceiling"):
            if run.seed == seed and "recording" in run.value:
                films["oracle (privileged)"] = run.value
    graphs: list[tuple[str, str, float | None]] = []
    for index, (agent, value) in enumerate(shown.items(), 1):
        if "graphs" in value:
            if not graphs:
                graphs.append(("the truth", _graph(card, value["graphs"]["true"], f"{place}-true"), None))
            f1 = card.results[(card.results.task == task) & (card.results.agent == agent)].f1.mean()
            graphs.append((card.label(agent), _graph(card, value["graphs"]["learned"], f"{place}-agent{index}"), f1))
    return {
        "name": task,
        "about": card.tasks[task]["phases"][-1].get("world", {}).get("about", ""),
        "arguments": card.tasks[task]["arguments"],
        "seed": seed,
        "films": [
            (
                label,
                data_uri("image/gif", gif),
                value["reward"],
                _episode_page(card, label, value, f"task{place}-agent{n}"),
            )
            for n, (label, value) in enumerate(films.items(), 1)
            if value["recording"] and (gif := episode_gif(Recording(*value["recording"])))
        ],
        "graphs": graphs,
        "choices": _choices({card.label(agent): found for agent, found in runs.items()}),
    }


def _choices(runs: dict[str, list[Outcome]]) -> dict[str, Any] | None:
    """How often each agent used an object in the probe, by its kind and whether it was worth using."""
    shares: dict[str, dict[tuple[str, bool], list[float]]] = {}
    for agent, found in runs.items():
        for kind, worth, share in (choice for run in found for choice in run.value.get("choices", ())):
            shares.setdefault(agent, {}).setdefault((kind, worth), []).append(share)
    columns = sorted({column for own in shares.values() for column in own}, key=lambda column: (not column[1], column))
    rows = {agent: [fmean(own[c]) if c in own else None for c in columns] for agent, own in shares.items()}
    return {"columns": columns, "rows": rows} if rows else None


def _graph(card: Scores, edges: list[Any], name: str) -> str:
    return saved(card.path, graph_figure(edges), f"graph-task{name}")
