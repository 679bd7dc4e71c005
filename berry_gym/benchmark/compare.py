"""`compare`: train agents alike, score them frozen, and write the scorecard."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import load_env_creator

from berry_gym.agents import optional
from berry_gym.agents.envs import adapt, wrappers_of
from berry_gym.agents.protocol import interface
from berry_gym.agents.registry import Maker
from berry_gym.benchmark.abilities import ABILITIES, TRAINING_TASKS, TrainingTask
from berry_gym.benchmark.fingerprint import fingerprint
from berry_gym.benchmark.jobs import JobPlan
from berry_gym.benchmark.measures import Logger, MakeEnv, RunSpec, Schedule, loggers_of, measure, measure_anchor
from berry_gym.benchmark.scorecard import Scorecard
from berry_gym.benchmark.store import Job
from berry_gym.benchmark.trial import AgentSpec, Trial, agent_specs_of, as_list, seeds_of
from berry_gym.envs.catalogue import make_world, rebuild
from berry_gym.envs.single import BerryEnv
from berry_gym.language.world import World
from berry_gym.run.result import describe_env
from berry_gym.run.runner import warn_of_late_rules
from berry_gym.storage import user_path
from berry_gym.types import Env, Json
from berry_gym.validation import unknown, whole

WorldLike = str | World | Env

MAX_CHECKPOINTS = 1000
MAX_COPIES = 65_536
SCORING = 3
"""Raise it when a stored metric changes its meaning, so that a folder never mixes the two."""


def compare(
    agents: Iterable[str | Maker] | Mapping[str, str | Maker],
    worlds: Iterable[WorldLike] = (),
    *,
    abilities: Iterable[str] = (),
    seeds: int | Iterable[int] = 5,
    steps: int = 20_000,
    episodes: int = 20,
    arguments: Mapping[str, Any] | None = None,
    out: str | os.PathLike[str],
    workers: int | None = None,
    progress: bool | None = None,
    address: str | None = None,
    checkpoints: int = 0,
    copies: int = 1,
    log: Iterable[str | Logger] = (),
) -> Scorecard:
    """Train each agent on each world and seed, score it frozen on held-out episodes, and write the scorecard.

    Args:
        agents: Names, classes or functions that make an agent, or a mapping to those from the labels to show.
        worlds: Names, Gymnasium ids, `World`s, or envs without wrappers.
        abilities: Names of abilities, which add the worlds that measure them. With no world and no ability, all.
        seeds: The seeds, or a count of them from 1000 up.
        steps: The steps of training in each run.
        episodes: The held-out episodes that score each run.
        arguments: World arguments, for each world that is not yet an env.
        out: The folder to write. The same one resumes or extends.
        workers: The processes to use. By default one a core, as far as memory allows. 1 runs all in this process.
        progress: Whether to show a progress bar. By default, in a terminal or a notebook.
        address: A Ray cluster's HOST:PORT, to make the runs there.
        checkpoints: With k, each agent is also scored before training and after each kth of it.
        copies: The copies of the world among which a run's steps are shared.
        log: Trackers, which each get every run: names, or functions such as `lambda name: NeptuneLogger(name=name)`.

    Returns:
        The `Scorecard` of the whole folder. A run that failed is in its `failures`, and in no score.

    Raises:
        ValueError: If an argument is bad, or the folder holds results that cannot be mixed with these.
        TypeError: If an agent, a world or a tracker is given in a form that workers cannot make anew.
        FileExistsError: If `out` holds other files.
        BlockingIOError: If another process is writing `out`.
    """
    out = user_path(out).absolute()  # An agent may change the working folder.
    steps = whole("steps", steps, 2)
    schedule = Schedule(
        steps=steps,
        episodes=whole("episodes", episodes),
        checkpoints=whole("checkpoints", checkpoints, 0, min(steps, MAX_CHECKPOINTS)),
        copies=whole("copies", copies, 1, min(steps, MAX_COPIES)),
    )
    seeds = seeds_of(seeds)
    agent_specs = agent_specs_of(agents)
    setups = _setups(as_list(worlds), as_list(abilities), arguments or {})
    loggers = loggers_of(as_list(log or ()), out)
    definitions: Json = asdict(schedule) | {"scoring": SCORING}
    # Before any agent is made, since that may change what a fingerprint reads.
    definitions |= {f"agent {label}": agent_spec.definition() for label, agent_spec in agent_specs.items()}
    jobs = []
    with ExitStack() as stack:
        envs = {name: stack.enter_context(setup.phases(seeds[0])[-1]()) for name, setup in setups.items()}
        for name, setup in setups.items():
            env = envs[name]
            interface(env)  # Refuses spaces that no agent can take.
            longest_episode = min(math.ceil(steps / schedule.copies), adapt(env).step_limit)
            warn_of_late_rules(env, longest_episode, stacklevel=3)
            anchors = {"floor": setup.task.floor} | ({"ceiling": "oracle"} if adapt(env).world else {})
            definitions[f"task {name}"] = setup.definition() | {
                role: AgentSpec.of(agent).definition() | {"name": agent} for role, agent in anchors.items()
            }
            if "ceiling" in anchors:
                # It is the 1 of every task's scale, so a folder has one oracle, whichever tasks a call names.
                definitions["oracle"] = definitions[f"task {name}"]["ceiling"]
            for seed in seeds:
                run = RunSpec(setup.phases(seed), seed, seeds_the_rules=bool(setup.task.seeded), schedule=schedule)
                for role, agent in anchors.items():
                    work = partial(measure_anchor, AgentSpec.of(agent), run)
                    jobs.append(Job({"task": name, "anchor": role}, seed, work))
                for label, agent_spec in agent_specs.items():
                    own_loggers = [partial(logger, name=f"{label}-{name}-seed{seed}") for logger in loggers]
                    work = partial(measure, agent_spec, run, own_loggers, is_shown=seed == seeds[0])
                    jobs.append(Job({"task": name, "agent": label}, seed, work))
        first_task, first_setup = next(iter(setups.items()))
        for label, agent_spec in agent_specs.items():
            agent_spec.check(envs.values())
            # A function may choose by what no fingerprint sees, such as an environment variable.
            is_function = not isinstance(agent_spec.maker, type)
            if is_function and (made := _settings_made(agent_spec, envs[first_task], seeds[0], first_setup.task)):
                definitions[f"what {label} makes for {first_task}, seed {seeds[0]}"] = made
    return JobPlan(Scorecard, definitions, jobs).run(out, workers, address, progress)


@dataclass(frozen=True)
class _Setup:
    """A training task, with the world and the arguments that it is run on."""

    task: TrainingTask
    world: WorldLike
    arguments: Mapping[str, object]

    def phases(self, seed: int) -> list[MakeEnv]:
        """For each phase of training, a function that makes its env in any process."""
        if isinstance(self.world, gym.Env):
            return [_env_maker(self.world, {})]
        seeded = {self.task.seeded: seed} if self.task.seeded else {}
        changes = [self.task.first_half, {}] if self.task.first_half else [{}]
        return [_env_maker(self.world, {**seeded, **self.arguments, **change}) for change in changes]

    def definition(self) -> Json:
        """What its results depend on."""
        phases = []
        for make_env in self.phases(0):
            with make_env() as env:
                phases.append(describe_env(env))
                wrappers = {name: fingerprint(wrapper) for name, wrapper in _wrapper_classes(env).items()}
                # One of our worlds is in its description in full.
                source = {} if type(env) is BerryEnv else {"source": fingerprint(_recipe_of(env))}
        return {"phases": phases, "arguments": self.arguments, "wrappers": wrappers, **source}


def _setups(worlds: list[WorldLike], abilities: list[str], arguments: Mapping[str, object]) -> dict[str, _Setup]:
    """By the task's name: the worlds that were given, and then those of the abilities."""
    tasks_of = {ability.name: ability.tasks for ability in ABILITIES}
    for ability in abilities:
        if ability not in tasks_of:
            raise ValueError(unknown("ability", ability, tasks_of))
    setups = {}
    for world in worlds:
        if adapt(world).is_population:
            raise TypeError("compare takes envs for one body. Run a population with Runner.")
        if adapt(world).is_batch:
            raise TypeError(f"compare makes its own copies, so give one env and copies=, not a {type(world).__name__}.")
        own_arguments = {} if isinstance(world, gym.Env) else arguments
        with _env_maker(world, own_arguments)() as env:
            name = describe_env(env)["name"]
        if name in setups:
            raise ValueError(f"Two worlds are called {name}. Compare each in a folder of its own, or rename one.")
        setups[name] = _Setup(TRAINING_TASKS.get(name, TrainingTask(name)), world, own_arguments)
    for ability in abilities if abilities or worlds else tasks_of:
        for name in tasks_of[ability]:
            task = TRAINING_TASKS[name]
            setups.setdefault(name, _Setup(task, task.world, arguments))
    return setups


def _env_maker(world: WorldLike, arguments: Mapping[str, Any]) -> MakeEnv:
    """A function that makes the world's env in any process. An env that would lose a wrapper by it is refused."""
    if not isinstance(world, gym.Env):
        with closing(make_world(world, **arguments)) as env:
            spec = env.unwrapped.spec
            return partial(gym.make, gym.spec(spec.id), **arguments) if spec else partial(rebuild, describe_env(env))
    description = describe_env(world)
    with closing(rebuild(description)) as env:
        if lost := _wrapper_classes(world).keys() - _wrapper_classes(env).keys():
            raise ValueError(
                f"Workers make {description['name']} anew, without its wrappers ({', '.join(sorted(lost))}). "
                "Register the wrapped env under an id and give that, or put the wrappers inside your agent."
            )
    return partial(rebuild, description)


def _recipe_of(env: Env) -> list[object]:
    """The code and the arguments from which `gym.make` made the env and its wrappers."""
    spec = env.unwrapped.spec
    assert spec is not None
    creator = load_env_creator(spec.entry_point) if isinstance(spec.entry_point, str) else spec.entry_point
    return [type(env.unwrapped), creator, spec.kwargs, gym.spec(spec.id).additional_wrappers]


def _wrapper_classes(env: Env) -> dict[str, type]:
    """By name, the wrappers that change what an agent meets."""
    classes = {type(wrapper).__name__: type(wrapper) for wrapper in wrappers_of(env)}
    return {name: each for name, each in classes.items() if name not in ("OrderEnforcing", "PassiveEnvChecker")}


def _settings_made(agent_spec: AgentSpec, env: Env, seed: int, task: TrainingTask) -> Json:
    """The settings of the agent that is made for this env. If none can be made, its runs will say why."""
    with suppress(Exception), Trial(agent_spec, env, seed, seeds_the_rules=bool(task.seeded)) as trial:
        return optional.description(trial.agent)["settings"]
    return {}
