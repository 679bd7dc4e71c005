"""The scorecard as one HTML page that needs no other file and runs no script."""

from __future__ import annotations

import math
from base64 import b64encode
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

import jinja2

from berry_gym.files import subfolder, write_whole
from berry_gym.run.film import film
from berry_gym.run.result import Recording
from berry_gym.study import figures
from berry_gym.study.store import Outcome

if TYPE_CHECKING:
    from berry_gym.study.scorecard import Scorecard

METRIC_NAMES = {
    "reward": "reward",
    "success_rate": "success rate",
    "probe": "probe score",
    "probe_after_change": "probe score after the change",
    "probe_confounded": "probe score where spots and water disagree",
}


def write_page(card: Scorecard) -> Path:
    """Writes `report.html`, and its figures as PDF and SVG under `figures/`."""
    pictures = {}
    with figures.style():
        for name, figure in {"scores": figures.scores_figure(card), "curves": figures.curves_figure(card)}.items():
            pictures[name] = saved(card.path, figure, name)
        tasks = [_task(card, task, place) for place, task in enumerate(card.tasks, 1)]
    html = render(
        "scorecard.html",
        card=card,
        pictures=pictures,
        tasks=tasks,
        agents=[_agent(card, agent) for agent in card.agents],
        seeds=sorted({outcome.seed for outcome in card.outcomes}),
        failures=[outcome for outcome in card.outcomes if outcome.error is not None],
        metric_names=METRIC_NAMES,
    )
    write_whole(card.path / "report.html", html)
    return card.path / "report.html"


def render(template: str, **values: Any) -> str:
    """A template from this package. Every value is escaped."""
    pages = jinja2.Environment(loader=jinja2.PackageLoader(__package__, ""), autoescape=True, trim_blocks=True)
    pages.undefined = jinja2.StrictUndefined
    pages.filters["number"] = number
    pages.tests["known"] = lambda value: value is not None and not math.isnan(value)
    return pages.get_template(template).render(**values)


def _finished(card: Scorecard, **condition: str) -> list[Outcome]:
    return [run for run in card.outcomes if run.error is None and condition.items() <= run.condition.items()]


def _agent(card: Scorecard, agent: str) -> dict[str, Any]:
    values = [run.value for run in _finished(card, agent=agent)]
    stats: dict[str, list[float]] = {}
    for name, figure in (pair for value in values for pair in value["stats"].items()):
        if isinstance(figure, int | float):
            stats.setdefault(name, []).append(figure)
    return {
        "name": agent,
        "colour": figures.colour_of(card, agent),
        "about": values[0]["agent"] if values else None,
        "runs": len(values),
        "failed": int((card.failures.agent == agent).sum()),
        "steps": fmean(value["steps"] for value in values) if values else None,
        "seconds": fmean(value["seconds"] for value in values) if values else None,
        "stats": {name: fmean(column) for name, column in stats.items()},
        "scores": list(card.scores[card.scores.agent == agent].itertuples()),
    }


def _task(card: Scorecard, task: str, place: int) -> dict[str, Any]:
    """Episodes and graphs are those of the lowest seed, so that none is picked for how it went."""
    runs = {agent: found for agent in card.agents if (found := _finished(card, task=task, agent=agent))}
    seed = min((found[0].seed for found in runs.values()), default=None)
    shown = {agent: found[0].value for agent, found in runs.items() if found[0].seed == seed}
    films = {card.label(agent): value for agent, value in shown.items()}
    if "oracle" not in card.agents:
        for run in _finished(card, task=task, anchor="ceiling"):
            if run.seed == seed:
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
            (label, _uri("image/gif", gif), value["reward"])
            for label, value in films.items()
            if (gif := film(Recording(*value["recording"])))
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


def _graph(card: Scorecard, edges: list[Any], name: str) -> str:
    return saved(card.path, figures.graph_figure(edges), f"graph-task{name}")


def saved(folder: Path, figure: Any, name: str) -> str:
    """Write a figure as SVG and PDF under `figures/` in `folder`, and return it as a data URI."""
    svg = figures.encoded(figure, "svg")
    write_whole(subfolder(folder, "figures") / f"{name}.svg", svg)
    write_whole(subfolder(folder, "figures") / f"{name}.pdf", figures.encoded(figure, "pdf"))
    return _uri("image/svg+xml", svg)


def _uri(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{b64encode(content).decode()}"


def number(value: float | None, digits: int = 2) -> str:
    return "–" if value is None or math.isnan(value) else f"{value:z,.{digits}f}".replace("-", "−")
