"""`compare`: train agents alike, score them frozen, and write the scorecard."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import gymnasium as gym

from berry_gym.agents import optional
from berry_gym.agents.envs import adapt, wrappers_of
from berry_gym.agents.protocol import interface
from berry_gym.agents.registry import Maker
from berry_gym.benchmark.abilities import ABILITIES, TASKS, Task
from berry_gym.benchmark.fingerprint import fingerprint
from berry_gym.benchmark.jobs import JobPlan
from berry_gym.benchmark.measures import Logger, Schedule, loggers_of, measure, measure_anchor
from berry_gym.benchmark.scorecard import Scorecard
from berry_gym.benchmark.store import Job
from berry_gym.benchmark.trial import AgentSpec, Trial, agent_specs_of, as_list, seeds_of
from berry_gym.envs.catalogue import make_world, rebuild
from berry_gym.run.result import describe_env
from berry_gym.run.runner import warn_of_late_rules
from berry_gym.storage import user_path
from berry_gym.validation import unknown, whole

MOST_CHECKPOINTS = 1000
MOST_COPIES = 65_536
SCORING = 2
"""Raise it when a stored metric changes its meaning, so that a folder never mixes the two."""


def compare(
    agents: Iterable[str | Maker] | Mapping[str, str | Maker],
    worlds: Iterable[Any] = (),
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
    """Train each agent for `steps` on each world and seed, and score it on `episodes` held-out episodes.

    Agents are names or classes, or a mapping to those from the labels to show. Worlds are names, `World`s or envs;
    `abilities` add the worlds that measure them, and with neither every ability is measured. `arguments` go to each
    world that is not yet an env. A number of `seeds` counts from 1000. The same `out` resumes or extends.
    With an `address`, the runs are made on that Ray cluster.

    With `checkpoints=k` each agent is also scored before training and after each kth of it. The steps are shared among
    `copies` of the world. `log` names trackers, each of which gets every run.
    """
    out = user_path(out).absolute()  # An agent may change the working folder.
    steps = whole("steps", steps, 2)
    schedule = Schedule(
        steps,
        whole("episodes", episodes),
        whole("checkpoints", checkpoints, 0, min(steps, MOST_CHECKPOINTS)),
        whole("copies", copies, 1, min(steps, MOST_COPIES)),
    )
    numbers = seeds_of(seeds)
    agent_specs = agent_specs_of(agents)
    settings = _settings(as_list(worlds), as_list(abilities), arguments or {})
    loggers = loggers_of(as_list(log or ()), out)
    definitions: dict[str, Any] = asdict(schedule) | {"scoring": SCORING}
    jobs = []
    with ExitStack() as stack:
        envs = {name: stack.enter_context(setting.phases(numbers[0])[-1]()) for name, setting in settings.items()}
        for name, setting in settings.items():
            env = envs[name]
            interface(env)
            longest = min(math.ceil(steps / schedule.copies), adapt(env).step_limit)
            warn_of_late_rules(env, longest, stacklevel=3)
            anchors = {"floor": setting.task.floor} | ({"ceiling": "oracle"} if adapt(env).world else {})
            definitions[f"task {name}"] = setting.definition() | {
                end: AgentSpec.of(agent).definition() | {"name": agent} for end, agent in anchors.items()
            }
            if "ceiling" in anchors:
                # It is the 1 of every task's scale, so a folder has one oracle, whichever tasks a call names.
                definitions["oracle"] = definitions[f"task {name}"]["ceiling"]
            for seed in numbers:
                phases = setting.phases(seed)
                seeded = bool(setting.task.seeded)
                for end, agent in anchors.items():
                    work = partial(measure_anchor, AgentSpec.of(agent), phases[-1], seed, seeded, schedule.episodes)
                    jobs.append(Job({"task": name, "anchor": end}, seed, work))
                for label, agent_spec in agent_specs.items():
                    work = partial(measure, agent_spec, phases, seed, seeded, schedule, loggers=loggers)
                    work = partial(work, name=f"{label}-{name}-seed{seed}", is_shown=seed == numbers[0])
                    jobs.append(Job({"task": name, "agent": label}, seed, work))
        task = next(iter(settings))
        for label, agent_spec in agent_specs.items():
            agent_spec.check(list(envs.values()))
            definitions[f"agent {label}"] = agent_spec.definition()
            if not isinstance(agent_spec.maker, type):
                # A function's source does not show which model it returns, and the settings of what it makes may.
                with (
                    suppress(Exception),
                    Trial(agent_spec, envs[task], numbers[0], bool(settings[task].task.seeded)) as trial,
                ):
                    made = optional.description(trial.agent)["settings"]
                    definitions |= {f"what {label} makes for {task}, seed {numbers[0]}": made} if made else {}
    return JobPlan(Scorecard, definitions, jobs).run(out, workers, address, progress)


@dataclass(frozen=True)
class _Setting:
    """A task, with the world and the arguments that it is run on."""

    task: Task
    world: Any
    arguments: Mapping[str, Any]

    def phases(self, seed: int) -> list[Callable[[], Any]]:
        """For each phase of training, a function that makes its env in any process."""
        seeded = {self.task.seeded: seed} if self.task.seeded else {}
        changes = [self.task.first_half, {}] if self.task.first_half else [{}]
        if isinstance(self.world, gym.Env):
            return [_remaker(self.world)]
        return [_remaker(self.world, **{**seeded, **self.arguments, **change}) for change in changes]

    def definition(self) -> dict[str, Any]:
        phases = []
        for make_env in self.phases(0):
            with make_env() as env:
                phases.append(describe_env(env))
                wrappers = {name: fingerprint(layer) for name, layer in _layers(env).items()}
        return {"phases": phases, "arguments": self.arguments, "wrappers": wrappers}


def _remaker(world: Any, **arguments: Any) -> Callable[[], Any]:
    if not isinstance(world, gym.Env):
        with closing(make_world(world, **arguments)) as env:
            spec = env.unwrapped.spec
            return partial(gym.make, gym.spec(spec.id), **arguments) if spec else partial(rebuild, describe_env(env))
    description = describe_env(world)
    with closing(rebuild(description)) as env:
        if lost := _layers(world).keys() - _layers(env).keys():
            raise ValueError(
                f"Workers make {description['name']} anew, without its wrappers ({', '.join(sorted(lost))}). "
                "Register the wrapped env under an id and give that, or put the wrappers inside your agent."
            )
    return partial(rebuild, description)


def _layers(env: Any) -> dict[str, type]:
    """The wrappers that change what an agent meets."""
    classes = {type(wrapper).__name__: type(wrapper) for wrapper in wrappers_of(env)}
    return {name: each for name, each in classes.items() if name not in ("OrderEnforcing", "PassiveEnvChecker")}


def _settings(worlds: list[Any], abilities: list[str], arguments: Mapping[str, Any]) -> dict[str, _Setting]:
    by_name = {ability.name: ability.tasks for ability in ABILITIES}
    for name in abilities:
        if name not in by_name:
            raise ValueError(unknown("ability", name, by_name))
    settings = {}
    for world in worlds:
        if adapt(world).is_population:
            raise TypeError("compare takes envs for one body. Run a population with Runner.")
        own = {} if isinstance(world, gym.Env) else arguments
        with _remaker(world, **own)() as env:
            name = describe_env(env)["name"]
        if name in settings:
            raise ValueError(f"Two worlds are called {name}. Compare each in a folder of its own, or rename one.")
        settings[name] = _Setting(TASKS.get(name, Task(name)), world, own)
    for ability in abilities or ([] if worlds else by_name):
        for name in by_name[ability]:
            settings.setdefault(name, _Setting(TASKS[name], TASKS[name].world, arguments))
    return settings
