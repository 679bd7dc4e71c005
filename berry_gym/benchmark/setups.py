"""Turns the worlds, abilities and shifts that `compare` is given into tasks whose envs any process can make."""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import load_env_creator

from berry_gym.agents.envs import adapt, has_own, wrappers_of
from berry_gym.agents.protocol import interface
from berry_gym.benchmark.abilities import ABILITIES, TRAINING_TASKS, TrainingTask, only_probed_tasks
from berry_gym.benchmark.fingerprint import fingerprint
from berry_gym.benchmark.measures import MakeEnv
from berry_gym.benchmark.references import PLAYED_REFERENCES
from berry_gym.benchmark.shifts import Shift, WorldLike
from berry_gym.envs.catalogue import make_world, rebuild
from berry_gym.envs.meta import MetaEnv
from berry_gym.envs.single import BerryEnv
from berry_gym.run.result import describe_env
from berry_gym.storage import plain
from berry_gym.types import Env, Json
from berry_gym.validation import unknown


@dataclass(frozen=True)
class Setup:
    """A training task, with the world and the arguments that it is run on.

    Attributes:
        test: A shift's test world.
        caution: How to read a shift's gap.
        is_only_probed: Whether no score reads the task's rewards.
    """

    task: TrainingTask
    world: WorldLike
    arguments: Mapping[str, object]
    test: Setup | None = None
    caution: str = ""
    is_only_probed: bool = False

    def phases(self, seed: int) -> list[MakeEnv]:
        """For each phase of training, a function that makes its env in any process."""
        if isinstance(self.world, gym.Env):
            return [_env_maker(self.world, {})]
        seeded = {self.task.seeded: seed} if self.task.seeded else {}
        changes = [self.task.first_half, {}] if self.task.first_half else [{}]
        return [_env_maker(self.world, {**seeded, **self.arguments, **change}) for change in changes]

    @cached_property
    def definition(self) -> Json:
        """What its results depend on."""
        phases = []
        for make_env in self.phases(0):
            with make_env() as env:
                phases.append(describe_env(env))
                wrappers = {name: fingerprint(wrapper) for name, wrapper in _wrapper_classes(env).items()}
                # One of our worlds is in its description in full.
                source = {} if type(env) is BerryEnv else {"source": fingerprint(_recipe_of(env))}
                references = _references_of(env)
        shift: Json = {"test": self.test.definition, "caution": self.caution} if self.test else {}
        exact = {"references": references} if references and (not self.test or "references" in shift["test"]) else {}
        return {"phases": phases, "arguments": self.arguments, "wrappers": wrappers, **source, **shift, **exact}

    @cached_property
    def anchors(self) -> dict[str, str]:
        """By role, the untrained agents that play the task too: the scale's "floor" and "ceiling", and references."""
        if "references" in self.definition:  # Its rewards are scores already.
            return {}
        with self.phases(0)[-1]() as env:
            world = adapt(env).world
        if world is None:
            return {"floor": self.task.floor}
        return {"floor": self.task.floor, "ceiling": "oracle"} | PLAYED_REFERENCES.get(world.name, {})

    @property
    def training(self) -> str:
        """A key that is equal for two tasks if they train an agent in the same way."""
        return json.dumps(plain([self.task.seeded, *map(self.definition.get, ("phases", "wrappers", "source"))]))


def setups_of(
    worlds: list[WorldLike], abilities: list[str], shifts: list[Shift], arguments: Mapping[str, object]
) -> dict[str, Setup]:
    """By the task's name: the worlds that were given, then those of the abilities, and then the shifts."""
    tasks_of = {ability.name: ability.tasks for ability in ABILITIES}
    for ability in abilities:
        if ability not in tasks_of:
            raise ValueError(unknown("ability", ability, tasks_of))
    setups = {}
    for world in worlds:
        own_arguments = {} if isinstance(world, gym.Env) else arguments
        with _env_maker(world, own_arguments)() as env:
            name = describe_env(env)["name"]
        if name in setups:
            raise ValueError(f"Two worlds are called {name}. Compare each in a folder of its own, or rename one.")
        setups[name] = Setup(TRAINING_TASKS.get(name, TrainingTask(name)), world, own_arguments)
    asked = abilities if abilities or worlds or shifts else tasks_of
    added = [name for ability in asked for name in tasks_of[ability] if name not in setups]
    for name in added:
        task = TRAINING_TASKS[name]
        setups[name] = Setup(task, task.world, arguments, is_only_probed=name in only_probed_tasks(added))
    for shift in shifts:
        if shift.name in setups or shift.name in TRAINING_TASKS:
            raise ValueError(f"A shift is called {shift.name}, as a world or another shift is. Give it another name.")
        setups[shift.name] = _shift_setup(shift, arguments)
    return setups


def _shift_setup(shift: Shift, arguments: Mapping[str, object]) -> Setup:
    """The setup of a shift. It is refused unless one trained agent can play both of its worlds."""
    if taken := arguments.keys() & {*shift.train_arguments, *shift.test_arguments}:
        raise ValueError(f"The shift {shift.name} sets {', '.join(sorted(taken))} itself. Make a Shift of your own.")
    train, test = (
        Setup(TrainingTask(shift.name), world, {} if isinstance(world, gym.Env) else {**arguments, **own})
        for world, own in ((shift.train, shift.train_arguments), (shift.test, shift.test_arguments))
    )
    with train.phases(0)[0]() as here, test.phases(0)[0]() as there:
        for part, one, other in zip(
            ("observation space", "action space", "legend"), *map(interface, (here, there)), strict=True
        ):
            if one != other:
                found = "other names for its features" if part == "legend" else f"{other}, and not {one}"
                raise ValueError(
                    f"The two worlds of the shift {shift.name} differ in their {part}, so no agent can play both: the "
                    f"test has {found}. Give both the same observation=, movement=, marks= and pad_to=."
                )
        for wrapper in wrappers_of(there):
            may_learn = has_own(wrapper, "frozen") and not getattr(wrapper, "is_fixed", False)
            if may_learn or has_own(wrapper, "update_running_mean"):
                raise ValueError(
                    f"In the shift {shift.name}, {type(wrapper).__name__} would come to the test untrained. "
                    "Put wrappers that learn inside the agent."
                )
    return replace(train, test=test, caution=shift.caution)


def _env_maker(world: WorldLike, arguments: Mapping[str, Any]) -> MakeEnv:
    """A function that makes the world's env in any process. An env that would lose a wrapper by it is refused."""
    if adapt(world).is_population:
        raise TypeError("compare takes envs for one body. Run a population with Runner.")
    if adapt(world).is_batch:
        raise TypeError(f"compare makes its own copies, so give one env and copies=, not a {type(world).__name__}.")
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


def _references_of(env: Env) -> dict[str, float]:
    """The exact scores of an env such as MetaLamps. Under a wrapper that may change what pays, they may not hold."""
    if not isinstance(env.unwrapped, MetaEnv) or adapt(env).wrapper_names:
        return {}
    return {name: round(score, 6) for name, score in env.unwrapped.references.items()}  # The same on any machine.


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
