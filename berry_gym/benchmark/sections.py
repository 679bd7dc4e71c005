"""What a comparison's page shows of each agent and of each task. Files are named after both."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from statistics import fmean

import pandas as pd

from berry_gym.benchmark.figures import data_uri, graph_figure, line_style
from berry_gym.benchmark.pictures import Pictures
from berry_gym.benchmark.report import Report
from berry_gym.benchmark.store import JobResult
from berry_gym.benchmark.tables import file_names
from berry_gym.run.recorder import Reasons
from berry_gym.run.replay import episode_gif, watch_recording
from berry_gym.run.result import Recording
from berry_gym.types import Json


def stem(card: Report, task: str, agent: str | None = None) -> str:
    """The part of a file's name that names a task, or a task and an agent."""
    of_task = file_names(card.tasks, underscores=False)[task]  # So the first `_` ends the task's name.
    return of_task if agent is None else f"{of_task}_{file_names([*card.agents, agent])[agent]}"


def agent_section(card: Report, agent: str, index: int) -> dict[str, object]:
    """What the page says of an agent: its description, and means over its runs."""
    values = [run.value for run in card.finished(agent=agent)]
    stats = defaultdict(list)
    for value in values:
        for name, stat in value["stats"].items():
            if isinstance(stat, int | float):
                stats[name].append(stat)
    return {
        "name": agent,
        "colour": line_style(index)["color"],
        "about": values[0]["agent"] if values else None,
        "runs": len(values),
        "steps": fmean(value["steps"] for value in values) if values else None,
        "seconds": fmean(value["seconds"] for value in values) if values else None,
        "stats": {name: fmean(column) for name, column in stats.items()},
    }


def task_section(card: Report, pictures: Pictures, task: str) -> dict[str, object]:
    """What the page shows of a task. Episodes and graphs are the lowest seed's, so none is picked for how it went."""
    runs = {agent: found for agent in card.agents if (found := card.finished(task=task, agent=agent))}
    seed = min((found[0].seed for found in runs.values()), default=None)
    shown = {agent: found[0].value for agent, found in runs.items() if found[0].seed == seed}
    played = dict(shown)
    if "oracle" not in card.agents:
        for run in card.finished(task=task, anchor="ceiling"):
            if run.seed == seed and "recording" in run.value:
                played["oracle"] = run.value
    return {
        "name": task,
        "about": card.tasks[task]["phases"][-1].get("world", {}).get("about", ""),
        "arguments": card.tasks[task]["arguments"],
        "seed": seed,
        "episodes": _episodes(card, pictures, task, played),
        "graphs": _graphs(card, pictures, task, shown),
        "choices": _choices({card.label(agent): found for agent, found in runs.items()}),
    }


def _episodes(
    card: Report, pictures: Pictures, task: str, played: Mapping[str, Json]
) -> list[tuple[str, str, float, str | None]]:
    """For each agent: its label, its GIF, its mean reward, and the link to a page, written here, to step through."""
    episodes = []
    for agent, value in played.items():
        label = card.label(agent) if agent in card.agents else f"{agent} (privileged)"
        recording = value["recording"] and Recording(*value["recording"])
        name = stem(card, task, agent)
        gif = recording and pictures.files("episodes", [f"{name}.gif"], partial(_gif_file, recording))
        if not gif:
            continue
        link = None
        if "world" in recording.env:
            title = f"{label} in {recording.env['name']}"
            pictures.files(
                "episodes", [f"{name}.html"], partial(_page_file, title, recording, value.get("reasons", ()))
            )
            link = f"episodes/{name}.html"
        episodes.append((label, data_uri("image/gif", *gif), value["reward"], link))
    return episodes


def _gif_file(recording: Recording) -> list[bytes]:
    return [gif] if (gif := episode_gif(recording)) else []


def _page_file(title: str, recording: Recording, reasons: Sequence[Reasons]) -> list[bytes]:
    return [watch_recording(title, recording, reasons).html().encode()]


def _graphs(
    card: Report, pictures: Pictures, task: str, shown: Mapping[str, Json]
) -> list[tuple[str, str, float | None]]:
    """The true graph and then each learned one: its label, its picture, and its mean F1 over all seeds."""
    graphs: list[tuple[str, str, float | None]] = []
    for agent, value in shown.items():
        if "graphs" not in value:
            continue
        if not graphs:
            truth = pictures.figure(f"true-graph_{stem(card, task)}", graph_figure, value["graphs"]["true"])
            graphs.append(("the truth", truth, None))
        learned = pictures.figure(f"graph_{stem(card, task, agent)}", graph_figure, value["graphs"]["learned"])
        f1 = pd.Series([run.value.get("f1") for run in card.finished(task=task, agent=agent)], dtype=float).mean()
        graphs.append((card.label(agent), learned, f1))
    return graphs


def _choices(runs: Mapping[str, list[JobResult]]) -> pd.DataFrame:
    """How often each agent used an object in the probe. A column is whether the use was bad, and the object's kind."""
    rows = [
        (label, not is_good, kind, share)
        for label, found in runs.items()
        for run in found
        for kind, is_good, share in run.value.get("choices", ())
    ]
    choices = pd.DataFrame(rows, columns=["label", "is_bad", "kind", "share"])
    return choices.pivot_table("share", "label", ["is_bad", "kind"]).reindex(choices.label.unique())
