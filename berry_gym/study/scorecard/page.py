"""What the scorecard's page shows."""

from __future__ import annotations

from collections.abc import Mapping
from statistics import fmean
from typing import Any, cast

import pandas as pd

from berry_gym.files import subfolder
from berry_gym.run.film import film
from berry_gym.run.result import Recording
from berry_gym.run.watch import watch_recording
from berry_gym.study.figures import all_saved, data_uri, saved
from berry_gym.study.scorecard import plots
from berry_gym.study.scorecard.checkpoints import SCORES
from berry_gym.study.scorecard.scores import Scores
from berry_gym.study.store import Outcome
from berry_gym.study.tables import decimal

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
        "scores_pictures": all_saved(card.path, [plots.scores_figure(card, name) for name in scored], "scores"),
        "curves_pictures": all_saved(
            card.path, [plots.curves_figure(card, t, "training") for t in card.tasks], "curves"
        ),
        "checkpoints_pictures": {
            f"{task}: {plots.AXES[metric]}": saved(
                card.path, plots.curves_figure(card, task, metric), f"{metric}-task{n}"
            )
            for n, task in enumerate(card.tasks, 1)
            for metric in SCORES
            if len(plots.points_of(card, task, metric))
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
        "colour": plots.look_of(card, agent)["color"],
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
            if value["recording"] and (gif := film(Recording(*value["recording"])))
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
    return saved(card.path, plots.graph_figure(edges), f"graph-task{name}")
