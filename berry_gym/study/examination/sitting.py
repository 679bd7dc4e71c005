"""One agent sits one task with one seed: a fresh agent for each twin is trained, and then probed frozen."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from berry_gym.agents import optional
from berry_gym.agents.protocol import Agent
from berry_gym.engine.compiler import stream
from berry_gym.play import play
from berry_gym.study.examination.stage import Stage, StandIn
from berry_gym.study.trial import Entrant, Trial
from berry_gym.tasks.parts import CONTROL, Instance, Probe, Task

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


def sit(entrant: Entrant, task: Task, seed: int, budget: int, arguments: Mapping[str, Any]) -> dict[str, Any]:
    answers = defaultdict(list)
    for instance in instances_of(task, seed, budget):
        stage = Stage(instance.world, _seed("stage", task, seed), task.flips, **arguments)
        with Trial(entrant, StandIn(stage.env_of(instance.probes[0].scene)), seed, seeds_the_rules=True) as trial:
            train(trial.agent, stage, instance)
            for probe in instance.probes:
                answers[probe.group].append((bool(probe.good), uses(trial.agent, stage, probe)))
            description = optional.description(trial.agent)
    return {"agent": description, "groups": scores_of(answers, task.needs_all_right)}


def train(agent: Agent, stage: Stage, instance: Instance) -> None:
    optional.method(agent, "begin")(stage.ticks_of(instance.training))
    for scene in instance.training:
        arena = stage.begin(scene)
        for _ in play(arena, arena.actor(agent), [agent]):
            pass
    optional.method(agent, "end_run")()


def uses(agent: Agent, stage: Stage, probe: Probe) -> bool:
    """Each probe has a `frozen()` of its own. An agent with none hears no step, or it would learn from the test."""
    with optional.frozen(agent) as listeners:
        arena = stage.begin(probe.scene, is_probe=True)
        for _ in play(arena, arena.actor(agent), listeners):
            pass
        if not listeners:
            optional.method(agent, "end_episode")()
    return arena.is_used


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
