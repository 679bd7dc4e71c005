"""`berry_gym.exam`."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import fields
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from berry_gym.agents.registry import Maker
from berry_gym.bounds import number, whole
from berry_gym.engine.legend import OBSERVATIONS
from berry_gym.spelling import unknown
from berry_gym.study.entries import entrants_of, listed, seeds_of
from berry_gym.study.examination.examples import example_of
from berry_gym.study.examination.report import Exam
from berry_gym.study.examination.sitting import instances_of, sit
from berry_gym.study.examination.stage import Stage, StandIn
from berry_gym.study.plan import Plan
from berry_gym.study.source import fingerprint
from berry_gym.study.store import Job
from berry_gym.tasks import TASKS, Task

MOST_BUDGET = 1000


def exam(
    agents: Iterable[str | Maker] | Mapping[str, str | Maker],
    tasks: Iterable[str | Task] | None = None,
    *,
    seeds: int | Iterable[int] = 32,
    budget: int = 1,
    observation: str = "objects",
    out: str | os.PathLike[str],
    workers: int | None = None,
    progress: bool | None = None,
    address: str | None = None,
) -> Exam:
    """Have each agent sit each task, by default all eight. `budget` multiplies the training.

    Agents, seeds and the rest are as in `compare`. The same `out` resumes or extends.
    """
    out = Path(out).absolute()  # An agent may change the working folder.
    budget = whole("budget", budget, 1, MOST_BUDGET)
    numbers = seeds_of(seeds)
    entrants = entrants_of(agents)
    chosen = _tasks(TASKS if tasks is None else tasks)
    if observation not in OBSERVATIONS:
        raise ValueError(unknown("observation", observation, OBSERVATIONS))
    arguments: dict[str, Any] = {} if observation == "objects" else {"observation": observation}
    definitions: dict[str, Any] = {"budget": budget, "arguments": arguments}
    stand_ins = []
    for task in chosen:
        about = {field.name: getattr(task, field.name) for field in fields(task)} | {"draw": fingerprint(task.draw)}
        with suppress(Exception):  # A task that cannot be drawn is named by its runs, and the others go on.
            instance = instances_of(task, 0, 1)[-1]
            stand_ins.append(StandIn(Stage(instance.world, 0, **arguments).env_of(instance.probes[0].scene)))
            about["example"] = example_of(instance)
        definitions[f"task {task.name}"] = about
    for label, entrant in entrants.items():
        entrant.check(stand_ins)
        definitions[f"agent {label}"] = entrant.definition()
    jobs = [
        Job({"task": task.name, "agent": label}, seed, partial(sit, entrant, task, seed, budget, arguments))
        for seed in numbers
        for task in chosen
        for label, entrant in entrants.items()
    ]
    return Plan(Exam, definitions, jobs).carry_out(out, workers, address, progress)


def _tasks(given: Any) -> list[Task]:
    found: dict[str, Task] = {}
    for task in map(_task, listed(given)):
        number("flips", task.flips, 0, 1)
        if found.setdefault(task.name, task) != task:
            raise ValueError(f"Two tasks are called {task.name}. Rename one.")
    if not found:
        raise ValueError("tasks is empty. Leave it out for all of them.")
    return list(found.values())


def _task(name: Any) -> Task:
    task = name
    if isinstance(name, str):
        module, _, attribute = name.rpartition(":")
        choices = (
            {key: each for key, each in vars(import_module(module)).items() if isinstance(each, Task)}
            if module
            else TASKS
        )
        key = attribute if module else attribute.lower().replace("_", "-")
        if key not in choices:
            raise ValueError(unknown("task", attribute, choices) + " Name your own as module:NAME.")
        task = choices[key]
    if not isinstance(task, Task):
        raise TypeError(f"A task is a name or a Task, not {name!r}.")
    return task
