"""`compare`: checks its arguments, and plans a job for each agent, task and seed."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import asdict, replace
from functools import partial
from itertools import product
from typing import Any

from berry_gym.agents import optional
from berry_gym.agents.envs import adapt
from berry_gym.agents.protocol import interface
from berry_gym.benchmark.jobs import JobPlan
from berry_gym.benchmark.kept_models import ModelFolders
from berry_gym.benchmark.measures import Logger, RunSpec, Schedule, loggers_of, measure, measure_anchors
from berry_gym.benchmark.scorecard import Scorecard
from berry_gym.benchmark.setups import Setup, setups_of
from berry_gym.benchmark.shifts import Shift, WorldLike, shift_of
from berry_gym.benchmark.store import Job, Store
from berry_gym.benchmark.trial import (
    AgentLike,
    AgentSpec,
    TrainedModel,
    Trial,
    agent_specs_of,
    as_list,
    needs_training,
    seeds_of,
)
from berry_gym.diagnosis.run import check_diagnosable
from berry_gym.language.network import NoExactAnswer
from berry_gym.run.runner import warn_of_late_rules
from berry_gym.storage import user_path
from berry_gym.types import Env, Json
from berry_gym.validation import whole

MAX_CHECKPOINTS = 1000
MAX_COPIES = 65_536
SCORING = 3
"""Raise it when a stored metric changes its meaning, so that a folder never mixes the two."""


def compare(
    agents: Iterable[AgentLike] | Mapping[str, AgentLike],
    worlds: Iterable[WorldLike] = (),
    *,
    abilities: Iterable[str] = (),
    shifts: Iterable[str | Shift] = (),
    seeds: int | Iterable[int] = 5,
    steps: int = 20_000,
    episodes: int = 20,
    arguments: Mapping[str, Any] | None = None,
    out: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    progress: bool | None = None,
    address: str | None = None,
    checkpoints: int = 0,
    copies: int = 1,
    log: Iterable[str | Logger] = (),
    diagnose: bool = False,
    keep_models: bool | str | os.PathLike[str] = False,
) -> Scorecard:
    """Train each agent on each world and seed, score it frozen on held-out episodes, and write the scorecard.

    Args:
        agents: Names, classes or functions that make an agent, or trained SB3 models. Or a mapping from labels to
            those. A trained model is scored in this process, takes no steps, and is labelled "pretrained".
        worlds: Names, Gymnasium ids, `World`s, or envs without wrappers. The wrappers of an id apply in training,
            scoring and probes.
        abilities: Names of abilities, which add the worlds that measure them. With no world, ability or shift, all are
            measured. The oracle does not play a world that is only probed, unless you name it in `worlds`.
        shifts: Pairs of a world to train in and one to test in: `Shift`s, or any of "confounder-broken",
            "confounder-reversed", "confounder-perfect", "larger-map", and held-out draws such as "meta-berry-ood".
            The result's `gaps` has their scores. Shifts with the same training world share each training run.
        seeds: The seeds, or a count of them from 1000 up. Seeds below 1000 are for tuning, and need their own folder.
        steps: The steps of training in each run.
        episodes: The held-out episodes that score each run.
        arguments: World arguments, for each world that is not yet an env.
        out: The folder to write. The same folder resumes or extends a comparison. With None, nothing is written.
        workers: The processes to use. By default there is one per core, as long as each has 2.5 GiB of free memory.
            With 1, everything runs in this process.
        progress: Whether to show a progress bar. By default, in a terminal or a notebook.
        address: A Ray cluster's HOST:PORT, to make the runs there.
        checkpoints: With k, each agent is also scored frozen before training and after each kth of it. This does not
            change the training, provided that the agent's `frozen()` leaves it as it was. An agent without
            `frozen()` is copied.
        copies: Train on a vector env of this many copies, which share the steps. A privileged agent gets one env.
        log: Trackers, which each get every run: names, or functions such as `lambda name: NeptuneLogger(name=name)`.
            The result's `logs` says where each run was logged. Runs that the folder holds are not logged again.
        diagnose: Whether to `diagnose` each trained agent in each world that it trained in.
        keep_models: A folder in which to `save` each trained agent, as AGENT/TASK/seedN, or True for `models` inside
            `out`. The result's `models` has the paths. On a Ray cluster, all nodes must share the folder.
            Like `diagnose`, it is refused for stored runs that were made without it.

    Returns:
        The `Scorecard` of the whole folder. A run that failed is in its `failures`, and counts against its score.

    Raises:
        ValueError: If an argument is bad, or the folder holds results that cannot be mixed with these.
        TypeError: If an agent, a world or a tracker is given in a form that workers cannot make anew.
        FileExistsError: If `out` holds other files, or a model would be saved over another.
        BlockingIOError: If another process is writing `out`.
    """
    out = None if out is None else user_path(out).absolute()  # An agent may change the working folder.
    steps = whole("steps", steps, 0 if steps == 0 else 2)
    schedule = Schedule(
        steps=steps,
        episodes=whole("episodes", episodes),
        checkpoints=whole("checkpoints", checkpoints, 0, min(steps, MAX_CHECKPOINTS)),
        copies=whole("copies", copies, 1, min(steps or 1, MAX_COPIES)),
    )
    if not isinstance(diagnose, bool):
        raise ValueError(f"diagnose must be True or False, not {diagnose!r}.")
    seeds = seeds_of(seeds)
    agent_specs = agent_specs_of(agents)
    setups = setups_of(as_list(worlds), as_list(abilities), list(map(shift_of, as_list(shifts))), arguments or {})
    loggers = loggers_of(as_list(log or ()), out)
    models = ModelFolders(keep_models, Store(out, Scorecard.KIND) if out else None, agent_specs, setups)
    options = {name: value for name, value in {"diagnose": diagnose, "keep_models": models.option}.items() if value}

    definitions: Json = asdict(schedule) | {"scoring": SCORING}
    # Before any agent is made, since that may change what a fingerprint reads.
    definitions |= {f"agent {label}": spec.definition() for label, spec in agent_specs.items()}
    with ExitStack() as stack:
        envs = {name: stack.enter_context(setup.phases(seeds[0])[-1]()) for name, setup in setups.items()}
        _check_envs(envs.values(), schedule, diagnose)
        definitions |= _task_definitions(setups)
        first_task = next(iter(setups))
        for label, spec in agent_specs.items():
            spec.check(envs.values())
            if isinstance(spec.maker, TrainedModel):
                spec.maker.check(label, envs)
            new_trial = partial(Trial, spec, envs[first_task], seeds[0], bool(setups[first_task].task.seeded))
            if not steps:
                _refuse_untrained(label, new_trial)
            if not isinstance(spec.maker, type) and (settings := _settings_made(new_trial)):
                definitions[f"what {label} makes for {first_task}, seed {seeds[0]}"] = settings

    has_shifts = any(setup.test for setup in setups.values())
    jobs: list[Job] = []
    for (name, setup), seed in product(setups.items(), seeds):
        test = setup.test.phases(0)[0] if setup.test else None
        run = RunSpec(setup.phases(seed), seed, bool(setup.task.seeded), schedule, test)
        jobs += _anchor_jobs(name, setup, run, has_shifts)
        for label, spec in agent_specs.items():
            own_loggers = [partial(logger, name=f"{label}-{name}-seed{seed}") for logger in loggers]
            is_shown = seed == seeds[0] and not setup.test
            folder = models.folder(label, name, seed)
            work = partial(measure, spec, own_loggers, is_shown, diagnose, folder)
            job = Job({"task": name, "agent": label}, seed, work, batch=(label, setup.training), part=run)
            models.refuse_to_overwrite(job, folder)
            # A trained model holds its env and its logger, which may not reach another process.
            jobs.append(replace(job, options=options, is_local=isinstance(spec.maker, TrainedModel)))
    return JobPlan(Scorecard, definitions, jobs).run(out, workers, address, progress)


def _task_definitions(setups: Mapping[str, Setup]) -> Json:
    definitions = {}
    for name, setup in setups.items():
        anchors = {role: AgentSpec.of(agent).definition() | {"name": agent} for role, agent in setup.anchors.items()}
        definitions[f"task {name}"] = setup.definition | anchors
        if "ceiling" in anchors:
            # The oracle is the 1 of every task's scale, so a folder has one oracle, whichever tasks a call names.
            definitions["oracle"] = anchors["ceiling"]
    return definitions


def _anchor_jobs(task: str, setup: Setup, run: RunSpec, has_shifts: bool) -> Iterator[Job]:
    for role, agent in setup.anchors.items():
        if role == "ceiling" and setup.is_only_probed:  # The oracle is slow, and a probe's scale does not need it.
            continue
        # Shifts have worlds in common with each other and with other tasks. One batch plays each of those once.
        batch = agent if setup.test or (has_shifts and role == "ceiling") else (agent, task)
        work = partial(measure_anchors, AgentSpec.of(agent))
        yield Job({"task": task, "anchor": role}, run.seed, work, batch=batch, part=run)


def _check_envs(envs: Collection[Env], schedule: Schedule, diagnose: bool) -> None:
    if diagnose:
        _refuse_nothing_to_diagnose(envs)
    for env in envs:
        interface(env)  # Refuses spaces that no agent can take.
        longest_episode = min(math.ceil(schedule.steps / schedule.copies) or math.inf, adapt(env).step_limit)
        warn_of_late_rules(env, int(longest_episode), stacklevel=4)


def _refuse_untrained(label: str, new_trial: Callable[[], Trial]) -> None:
    with new_trial() as trial:
        if needs_training(trial.agent):
            raise ValueError(f"{label} is not a trained model, so steps must be 2 or more.")


def _settings_made(new_trial: Callable[[], Trial]) -> Json:
    """The settings of an agent that a function makes. They may depend on what no fingerprint sees, like os.environ."""
    with suppress(Exception), new_trial() as trial:  # If no agent can be made, its runs will say why.
        return optional.description(trial.agent)["settings"]
    return {}


def _refuse_nothing_to_diagnose(envs: Iterable[Env]) -> None:
    """One world that can be diagnosed is enough. The scorecard says why the others are not."""
    refusals = []
    for env in envs:
        if (world := adapt(env).world) and world.choices:
            env.reset(seed=0)
        try:
            check_diagnosable(env)
            return
        except NoExactAnswer as refusal:
            refusals.append(refusal)
    raise refusals[0]
