"""`berry_gym.exam`: for each task and seed, a fresh agent is trained, and then probed frozen."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import fields
from functools import partial
from importlib import import_module
from statistics import fmean
from typing import Any

import numpy as np

from berry_gym.agents import optional
from berry_gym.agents.protocol import Agent, interface
from berry_gym.agents.registry import Maker
from berry_gym.benchmark.fingerprint import fingerprint
from berry_gym.benchmark.jobs import JobPlan
from berry_gym.benchmark.store import Job
from berry_gym.benchmark.trial import AgentSpec, Trial, agent_specs_of, as_list, seeds_of
from berry_gym.engine.compiler import stream
from berry_gym.engine.legend import OBSERVATIONS
from berry_gym.examination.scenes import Stage, example_of
from berry_gym.examination.scores import Exam
from berry_gym.play import play
from berry_gym.storage import user_path
from berry_gym.tasks import TASKS
from berry_gym.tasks.parts import CONTROL, Instance, Probe, Task
from berry_gym.validation import number, unknown, whole

# One agent sits one task with one seed: a fresh agent for each twin is trained, and then probed frozen.

Answers = Mapping[str, Sequence[tuple[bool, bool]]]
"""By group, for each probe: whether the object was good, and whether it was used."""


def instances_of(task: Task, seed: int, budget: int) -> list[Instance]:
    """Twins are drawn from the same numbers."""
    twins = (False, True) if task.has_twins else (False,)
    found = [task.draw(np.random.default_rng(_seed("instance", task, seed)), budget, twin) for twin in twins]
    answers = defaultdict(set)
    for probe in (probe for instance in found for probe in instance.probes):
        answers[probe.group].add(bool(probe.good))
    if answers.keys() <= {CONTROL} or CONTROL not in answers:
        raise ValueError(f"Task {task.name!r} needs test probes, and probes of the group {CONTROL!r}.")
    for group, (*values,) in answers.items():
        if len(values) < 2:
            raise ValueError(
                f"Task {task.name!r} has no {'bad' if values[0] else 'good'} probe in the group {group!r}."
            )
    return found


def sit(agent_spec: AgentSpec, task: Task, seed: int, budget: int, arguments: Mapping[str, Any]) -> dict[str, Any]:
    answers = defaultdict(list)
    for instance in instances_of(task, seed, budget):
        stage = Stage(instance.world, _seed("stage", task, seed), task.flips, **arguments)
        with Trial(
            agent_spec, interface(stage.env_of(instance.probes[0].scene)).as_env(), seed, seeds_the_rules=True
        ) as trial:
            train(trial.agent, stage, instance)
            for probe in instance.probes:
                answers[probe.group].append((bool(probe.good), uses(trial.agent, stage, probe)))
            description = optional.description(trial.agent)
    return {"agent": description, "groups": scores_of(answers, task.needs_all_right)}


def train(agent: Agent, stage: Stage, instance: Instance) -> None:
    optional.method(agent, "begin")(stage.ticks_of(instance.training))
    for scene in instance.training:
        adapter = stage.begin(scene)
        for _ in play(adapter, adapter.actor(agent), [agent]):
            pass
    optional.method(agent, "end_run")()


def uses(agent: Agent, stage: Stage, probe: Probe) -> bool:
    """Each probe has a `frozen()` of its own. An agent with none hears no step, or it would learn from the test."""
    with optional.frozen(agent) as listeners:
        adapter = stage.begin(probe.scene, is_probe=True)
        for _ in play(adapter, adapter.actor(agent), listeners):
            pass
        if not listeners:
            optional.method(agent, "end_episode")()
    return adapter.is_used


def scores_of(answers: Answers, needs_all_right: bool) -> dict[str, float]:
    """The share of good objects used, less the share of bad ones used."""
    scores = {}
    for group, pairs in answers.items():
        if needs_all_right and group != CONTROL:
            scores[group] = float(all(good == used for good, used in pairs))
        else:
            scores[group] = fmean(used for good, used in pairs if good) - fmean(
                used for good, used in pairs if not good
            )
    return scores


def _seed(purpose: str, task: Task, seed: int) -> int:
    return stream("exam", purpose, task.name, seed) % 2**63


# `berry_gym.exam`.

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
    out = user_path(out).absolute()  # An agent may change the working folder.
    budget = whole("budget", budget, 1, MOST_BUDGET)
    numbers = seeds_of(seeds)
    agent_specs = agent_specs_of(agents)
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
            stand_ins.append(interface(Stage(instance.world, 0, **arguments).env_of(instance.probes[0].scene)).as_env())
            about["example"] = example_of(instance)
        definitions[f"task {task.name}"] = about
    for label, agent_spec in agent_specs.items():
        agent_spec.check(stand_ins)
        definitions[f"agent {label}"] = agent_spec.definition()
    jobs = [
        Job({"task": task.name, "agent": label}, seed, partial(sit, agent_spec, task, seed, budget, arguments))
        for seed in numbers
        for task in chosen
        for label, agent_spec in agent_specs.items()
    ]
    return JobPlan(Exam, definitions, jobs).run(out, workers, address, progress)


def _tasks(given: Any) -> list[Task]:
    found: dict[str, Task] = {}
    for task in map(_task, as_list(given)):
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
