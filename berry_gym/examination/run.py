"""`berry_gym.exam`: for each task and seed, a fresh agent is trained, and then probed frozen."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import fields
from functools import partial
from statistics import fmean
from typing import NamedTuple

import numpy as np

from berry_gym.agents import optional
from berry_gym.agents.protocol import Agent, interface
from berry_gym.agents.registry import Maker
from berry_gym.benchmark.fingerprint import fingerprint
from berry_gym.benchmark.jobs import JobPlan
from berry_gym.benchmark.store import Job
from berry_gym.benchmark.trial import (
    AgentSpec,
    TrainedModel,
    Trial,
    agent_specs_of,
    as_list,
    find_named,
    needs_training,
    seeds_of,
)
from berry_gym.engine.compiler import stream
from berry_gym.engine.legend import OBSERVATIONS
from berry_gym.examination.scenes import ScenePlayer, example_of
from berry_gym.examination.scores import Exam
from berry_gym.play import play
from berry_gym.storage import user_path
from berry_gym.tasks import TASKS
from berry_gym.tasks.parts import CONTROL, PROTOCOL, UNSCORED, Instance, Probe, Scene, Task, shuffled
from berry_gym.types import Json
from berry_gym.validation import number, unknown, whole

MAX_BUDGET = 1000


class _Answer(NamedTuple):
    """What an agent did in one probe."""

    is_good: bool
    is_used: bool


def exam(
    agents: Iterable[str | Maker] | Mapping[str, str | Maker],
    tasks: Iterable[str | Task] | None = None,
    *,
    seeds: int | Iterable[int] = 32,
    budget: int = 1,
    observation: str = "objects",
    out: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    progress: bool | None = None,
    address: str | None = None,
) -> Exam:
    """Run agents on the exam: tasks of causal reasoning whose tests are out of the training distribution.

    Args:
        agents: Names such as `"q"` or `"my_agent:Mine"`, classes or functions that make an agent, or a mapping from
            labels to those.
        tasks: Names from `berry_gym.tasks.TASKS`, `"module:NAME"`, or `Task`s. By default all of them.
        seeds: How many seeds, counted from 1000, or the seeds themselves.
        budget: Multiplies each task's training, so that a network does not fail only for lack of data.
        observation: What agents see: "objects", "grid", "pixels", or "text" for a language model.
        out: The folder for the results and the report. The same folder resumes or extends an exam. It gets
            report.html, scores.csv, scores.tex, results.csv and scenes/. With None, the results stay in memory.
        workers: How many processes run at once, as in `compare`.
        progress: Whether to show a progress bar, as in `compare`.
        address: The address of a Ray cluster to run on, as in `compare`.

    Returns:
        The `Exam`, whose `scores` has a row for each agent and task.

    Raises:
        ValueError: For an unknown agent, task or observation, or if `out` holds results with other settings.
        TypeError: If a task is neither a name nor a `Task`, or an agent cannot learn from given steps, as an on-policy
            `sb3_agent` and a trained model cannot.
    """
    out = None if out is None else user_path(out).absolute()  # An agent may change the working folder.
    budget = whole("budget", budget, 1, MAX_BUDGET)
    numbers = seeds_of(seeds)
    agent_specs = agent_specs_of(agents)
    for spec in agent_specs.values():
        _check_learns_from_steps(spec.maker)
    chosen = _tasks_of(TASKS if tasks is None else tasks)
    if observation not in OBSERVATIONS:
        raise ValueError(unknown("observation", observation, OBSERVATIONS))
    arguments = {} if observation == "objects" else {"observation": observation}
    definitions: Json = {"protocol": PROTOCOL, "budget": budget, "arguments": arguments}
    envs = []
    for task in chosen:
        about = {field.name: getattr(task, field.name) for field in fields(task)} | {"draw": fingerprint(task.draw)}
        with suppress(Exception):  # A task that cannot be drawn is named by its runs, and the others go on.
            instance = instances_of(task, 0, 1)[-1]
            player = ScenePlayer(instance.world, 0, observation=observation)
            envs.append(interface(player.env_of(instance.probes[0].scene)).as_env())
            about["example"] = example_of(instance)
        definitions[f"task {task.name}"] = about
    definitions |= {f"agent {label}": spec.definition() for label, spec in agent_specs.items()}
    for spec in agent_specs.values():
        spec.check(envs)
    jobs = [
        Job({"task": task.name, "agent": label}, seed, partial(run_task, spec, task, seed, budget, observation))
        for seed in numbers
        for task in chosen
        for label, spec in agent_specs.items()
    ]
    return JobPlan(Exam, definitions, jobs).run(out, workers, address, progress)


def run_task(agent_spec: AgentSpec, task: Task, seed: int, budget: int = 1, observation: str = "objects") -> Json:
    """Train and probe a fresh agent on each twin of one seed. Returns its description, and each group's score."""
    answers: dict[str, list[_Answer]] = defaultdict(list)
    twin_rng = np.random.default_rng(_seed_for("order of twins", task, seed))
    for instance in shuffled(twin_rng, instances_of(task, seed, budget)):
        # Twins share every random number, so an agent that cannot tell them apart gives both the same answers.
        probe_rng = np.random.default_rng(_seed_for("order of probes", task, seed))
        scenes = shuffled(probe_rng, _distinct_scenes(instance.probes))
        player = ScenePlayer(instance.world, _seed_for("stage", task, seed), task.flips, observation)
        env = interface(player.env_of(instance.probes[0].scene)).as_env()
        with Trial(agent_spec, env, seed, seeds_the_rules=True) as trial:
            train(trial.agent, player, instance)
            used = _scenes_used(trial.agent, player, scenes)
            for probe in instance.probes:
                if probe.group != UNSCORED:
                    answers[probe.group].append(_Answer(is_good=bool(probe.good), is_used=probe.scene in used))
            description = trial.description()
    scores = {group: _score(own, task.needs_all_right and group != CONTROL) for group, own in answers.items()}
    return {"agent": description, "groups": scores}


def instances_of(task: Task, seed: int, budget: int) -> list[Instance]:
    """The task's instance for a seed, or its two twins, which are drawn from the same random numbers."""
    twins = (False, True) if task.has_twins else (False,)
    instances = [task.draw(np.random.default_rng(_seed_for("instance", task, seed)), budget, twin) for twin in twins]
    labels = defaultdict(set)
    for instance in instances:
        for probe in instance.probes:
            labels[probe.group].add(bool(probe.good))
    labels.pop(UNSCORED, None)
    if labels.keys() <= {CONTROL} or CONTROL not in labels:
        raise ValueError(f"Task {task.name!r} needs test probes, and probes of the group {CONTROL!r}.")
    for group, found in labels.items():
        if len(found) < 2:
            missing = "bad" if True in found else "good"
            raise ValueError(f"Task {task.name!r} has no {missing} probe in the group {group!r}.")
    return instances


def train(agent: Agent, player: ScenePlayer, instance: Instance) -> None:
    """Play the instance's training scenes, with the agent learning from each step."""
    optional.method(agent, "begin")(player.ticks_of(instance.training))
    for scene in instance.training:
        adapter = player.begin(scene)
        for _ in play(adapter, adapter.actor(agent), [agent]):
            pass
    optional.method(agent, "end_run")()


def _check_learns_from_steps(maker: Maker) -> None:
    if isinstance(maker, TrainedModel) or not needs_training(maker):
        raise TypeError(
            "This model is trained already, and each task of the exam trains a fresh agent. Give its class: "
            "baselines.sb3_agent(DQN), or any other that is off-policy. To test a network of your own on new rules, "
            "train and score it on BerryGym/MetaLamps-v0 or BerryGym/MetaBlickets-v0."
        )
    if why := getattr(maker, "needs_own_loop", None):
        raise TypeError(why)


def _distinct_scenes(probes: Sequence[Probe]) -> list[Scene]:
    """Each scene once. A repeated question would tell the agent which groups the scene is in."""
    scenes = [probe.scene for probe in probes]
    return [scene for n, scene in enumerate(scenes) if scene not in scenes[:n]]


def _scenes_used(agent: Agent, player: ScenePlayer, scenes: Sequence[Scene]) -> list[Scene]:
    """The probes' scenes in which the agent uses the first object.

    All probes share one `frozen()`. It may restore the agent's random state, which would give each the same numbers.
    """
    used = []
    with optional.frozen(agent) as listeners:
        for scene in scenes:
            adapter = player.begin(scene, is_probe=True)
            for _ in play(adapter, adapter.actor(agent), listeners):
                pass
            if not listeners:
                optional.method(agent, "end_episode")()
            if adapter.is_used:
                used.append(scene)
    return used


def _score(answers: Sequence[_Answer], needs_all_right: bool) -> float:
    """The share of good objects used, less the share of bad ones used; or whether every answer is right."""
    if needs_all_right:
        return float(all(answer.is_used == answer.is_good for answer in answers))
    good_used = fmean(answer.is_used for answer in answers if answer.is_good)
    bad_used = fmean(answer.is_used for answer in answers if not answer.is_good)
    return good_used - bad_used


def _seed_for(purpose: str, task: Task, seed: int) -> int:
    return stream("exam", purpose, task.name, seed) % 2**63


def _tasks_of(given: Iterable[str | Task]) -> list[Task]:
    found: dict[str, Task] = {}
    for each in as_list(given):
        task = each
        if isinstance(each, str):
            task = find_named(each if ":" in each else each.lower().replace("_", "-"), Task, TASKS)
        if not isinstance(task, Task):
            raise TypeError(f"A task is a name or a Task, not {each!r}.")
        number("flips", task.flips, 0, 1)
        if found.setdefault(task.name, task) != task:
            raise ValueError(f"Two tasks are called {task.name}. Rename one.")
    if not found:
        raise ValueError("tasks is empty. Leave it out for all of them.")
    return list(found.values())
