"""Plays an exam task's scenes: each is a corridor in which a script acts first, and then the agent."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from copy import copy, deepcopy
from dataclasses import replace
from typing import NamedTuple, SupportsIndex

import numpy as np

from berry_gym.adapters import OneBody
from berry_gym.agents.protocol import Agent, Transition
from berry_gym.engine.scenario import Scenario
from berry_gym.engine.simulation import set_variable
from berry_gym.envs.catalogue import stored_world
from berry_gym.envs.single import BerryEnv
from berry_gym.language.declarations import Flag
from berry_gym.language.world import World
from berry_gym.play import play
from berry_gym.render.viewer import Viewer
from berry_gym.tasks.parts import GUIDED, PASSED, Instance, Scene
from berry_gym.truth.replay import Change, check_variables, stored_variables
from berry_gym.types import Json, Observation
from berry_gym.validation import unknown

FORWARD, LEFT, RIGHT, USE = range(4)
NORTH, EAST, SOUTH, WEST = range(4)
GAP = 2
"""Empty cells before each object that is reached at a set tick."""
MAX_RANDOM_ACTIONS = 4
"""The most that a drill takes in a row. A learner must also see what the other actions do."""
PROBE_TICKS = 4
"""The ticks that the agent has in a probe. Two are enough to use the object."""
EXAMPLE_SCENES = 8
EXAMPLE_TICKS = 180
"""The report shows no further scene of a task once this number of ticks has passed."""


class ScenePlayer:
    """Starts the scenes of one world, one after another, from one seed.

    Args:
        world: The task's world. Each scene's corridor takes the place of its map.
        seed: Seeds the scripts, the episodes and the flipped rewards.
        flips: The share of rewards in training whose sign is flipped.
        observation: As in `gym.make`.
    """

    def __init__(self, world: World, seed: int, flips: float = 0.0, observation: str = "objects") -> None:
        self.world = world.extend(world.name, flags=[Flag(GUIDED), Flag(PASSED)])
        self._rng, self._script_rng = np.random.default_rng(seed).spawn(2)
        self._flips = flips
        self._observation = observation
        self._kinds = [kind.name for kind in world.kinds]
        self._landmarks = world.landmarks
        self._envs: dict[str, BerryEnv] = {}

    def begin(self, scene: Scene, is_probe: bool = False) -> SceneAdapter:
        """Start an episode of the scene. A free scene ends on the use of its last object."""
        script = _script_of(scene, self._script_rng, hands_over=is_probe)
        if is_probe:
            limit, ends_on = len(script) + PROBE_TICKS, scene.objects[0]
        elif scene.who == "free":
            limit, ends_on = _free_ticks(scene), scene.objects[-1]
        else:
            limit, ends_on = len(script), None
        is_flipped = self._rng.random(limit) < self._flips
        adapter = ProbeAdapter if is_probe else SceneAdapter
        return adapter(self.env_of(scene), int(self._rng.integers(2**48)), scene, script, ends_on, is_flipped)

    def ticks_of(self, scenes: Sequence[Scene]) -> int:
        """The most ticks that these scenes take, if they are the next to be played."""
        rng = deepcopy(self._script_rng)
        return sum(len(_script_of(scene, rng, hands_over=False)) or _free_ticks(scene) for scene in scenes)

    def env_of(self, scene: Scene) -> BerryEnv:
        """An env with the scene's rules and constants, on an open map of the size of its corridor."""
        for kind in scene.objects:
            if kind not in self._kinds:
                raise ValueError(unknown("kind in a scene", kind, self._kinds))
        width = max(_cells_of(scene), default=0) + 2
        landmarks = [kind for kind in scene.objects if kind in self._landmarks]
        change = scene.change
        key = repr((width, landmarks, change.constants, change.rules))
        if key not in self._envs:
            world = replace(change, variables={}).of(self.world) if change.constants or change.rules else self.world
            kinds = [replace(kind, count=Counter(landmarks)[kind.name]) for kind in world.kinds]
            corridor = replace(world, kinds=kinds, layout=None, width=width, height=1, ticks=10**6)
            self._envs[key] = BerryEnv(corridor, observation=self._observation)
        return self._envs[key]


class SceneAdapter(OneBody):
    """An episode of one scene. Play it with `actor`.

    Attributes:
        script: The actions that are taken before the agent's.
        is_used: Whether the object on whose use the episode ends has been used.
    """

    def __init__(
        self,
        env: BerryEnv,
        seed: int,
        scene: Scene,
        script: Sequence[ScriptedAction],
        ends_on: str | None,
        is_flipped: np.ndarray,
    ) -> None:
        self.script = script
        self.is_used = False
        self._simulation = env.truth.simulation
        self._is_watched = scene.who == "watched"
        self._ends_on = ends_on
        self._is_flipped = is_flipped
        check_variables(scene.change, self._simulation)
        stored = stored_variables(scene.change, self._simulation)
        if nearnesses := sorted(scene.change.variables.keys() - stored.keys()):
            raise ValueError(f"A scene cannot set {nearnesses[0]}. Put the landmark among the scene's objects.")
        scenario = Scenario(
            objects={(x, 0): kind for x, kind in zip(_cells_of(scene), scene.objects, strict=True)},
            start=(0, 0),
            heading=EAST,
            variables={GUIDED: self._is_watched, **stored},
            is_random=True,
        )
        super().__init__(env, seed, len(is_flipped), options={"scenario": scenario})

    def actor(self, agent: Agent | None) -> Agent:
        """The script, and after it the agent."""
        return _ScriptThenAgent(self, agent)

    def step(self, action: int) -> Transition:
        tick = self.steps
        if self._is_watched:
            self._set_teacher_flags(tick, action)
        transition = super().step(action)
        if tick >= len(self.script) and self._ends_on and self.infos()[0]["used"] == self._ends_on:
            self.is_used = self.is_over = True
            transition = transition._replace(truncated=not transition.terminated)
        return self._paying(-transition.reward, transition) if self._is_flipped[tick] else transition

    def _set_teacher_flags(self, tick: int, action: int) -> None:
        """No rule reads these two flags, so they can be set before the step, for the observation after it."""
        hands_over = tick + 1 >= len(self.script) and self.limit > len(self.script)
        set_variable(self._simulation, GUIDED, not hands_over)
        if tick < len(self.script):
            set_variable(self._simulation, PASSED, self.script[tick].has_passed)
        elif action == FORWARD:
            set_variable(self._simulation, PASSED, False)

    def _paying(self, reward: float, transition: Transition) -> Transition:
        if self._simulation.legend.observation == "text":  # A text tells the reward too.
            self.observation = self._simulation.text(0, 0, reward)
        return transition._replace(reward=reward, next_observation=self.observation)


class ProbeAdapter(SceneAdapter):
    """An episode of a probe. It pays nothing, and ends on the agent's first use, without showing what came of it."""

    def step(self, action: int) -> Transition:
        transition = self._paying(0.0, super().step(action))
        has_chosen = self.steps > len(self.script) and bool(self.infos()[0]["used"])
        if has_chosen or self.is_over:
            self.is_over = True
            return transition._replace(next_observation=transition.observation, terminated=False, truncated=True)
        return transition


class ScriptedAction(NamedTuple):
    action: int
    has_passed: bool = False
    """Whether, after this action, a teacher has left the object underfoot."""


def example_of(instance: Instance) -> Json:
    """A few scenes of a task, to be stored with the exam, so that the report can show them without the task's code."""
    scripted = [scene for scene in instance.training if scene.who != "free" and not scene.change.rules]
    scenes = [
        vars(scene) | {"change": {"constants": scene.change.constants, "variables": scene.change.variables}}
        for scene in scripted[:EXAMPLE_SCENES]
    ]
    return {"world": instance.world.to_json(), "scenes": scenes}


def viewer_of(name: str, example: Json) -> Viewer:
    """A page that steps through the scenes that `example_of` stored."""
    player = ScenePlayer(stored_world(example["world"]), 0)
    viewer = Viewer(f"{name}: the first scenes of training")
    ticks = 0
    for number, fields in enumerate(example["scenes"], 1):
        scene = Scene(**fields | {"change": Change(**fields["change"])})
        adapter = player.begin(scene)
        viewer.add_frame(adapter.env)
        for step in play(adapter, adapter.actor(None)):
            viewer.add_step(adapter.env.legend.actions[step.action], step.reward, {"Scene": f"{number}, {scene.who}"})
            if not adapter.is_over:
                viewer.add_frame(adapter.env)
        ticks += adapter.steps
        if ticks > EXAMPLE_TICKS:
            break
    viewer.add_frame(adapter.env)
    return viewer


class _ScriptThenAgent:
    def __init__(self, adapter: SceneAdapter, agent: Agent | None) -> None:
        self._adapter = adapter
        self._agent = agent

    def act(self, observation: Observation, body: int = 0) -> SupportsIndex:
        script, tick = self._adapter.script, self._adapter.steps
        if tick < len(script):
            return script[tick].action
        assert self._agent is not None
        return self._agent.act(observation)

    def learn(self, transition: Transition) -> None:
        """The agent itself learns, as a listener of `play`."""


def _cells_of(scene: Scene) -> list[int]:
    """The x of each object. The agent starts at 0, facing east, and the corridor has one more cell after the last."""
    spacing = 1 + GAP if scene.at else 1
    return [spacing * n for n in range(1, len(scene.objects) + 1)]


def _free_ticks(scene: Scene) -> int:
    return scene.ticks or 4 * len(scene.objects)


def _script_of(scene: Scene, rng: np.random.Generator, hands_over: bool) -> list[ScriptedAction]:
    """The actions of the drill or the teacher. One that `hands_over` to the agent stops on the last object."""
    walk = _Walk(_cells_of(scene), rng)
    is_drill = scene.who == "drilled" and not hands_over
    for n, (cell, uses) in enumerate(zip(walk.objects, scene.uses, strict=False)):
        onward = walk.branch()
        if is_drill:
            for _ in range(2):
                onward.wander(cell + 1)
                onward.go_to(cell)
        is_late = bool(scene.at) and len(onward.actions) > scene.at[n]
        if not is_drill or is_late:
            onward = walk.branch()
            onward.go_to(cell)
        if scene.at:
            onward.insert_wait(len(walk.actions), scene.at[n] - len(onward.actions))
        walk = onward
        if uses:
            walk.take(USE)
        elif scene.who == "watched":  # The teacher pauses on an object that it leaves.
            walk.actions += [ScriptedAction(LEFT, has_passed=True), ScriptedAction(RIGHT, has_passed=True)]
    if scene.uses and not hands_over:
        walk.go_to(walk.objects[-1] + 1)
        if is_drill:
            walk.wander(walk.cell)
        walk.actions += [ScriptedAction(LEFT)] * (scene.ticks - len(walk.actions))
    return walk.actions


class _Walk:
    """A script in the making, with the cell and the heading that it has led to."""

    def __init__(self, objects: list[int], rng: np.random.Generator) -> None:
        self.objects = objects
        self.actions: list[ScriptedAction] = []
        self.cell = 0
        self._heading = EAST
        self._rng = rng

    def branch(self) -> _Walk:
        other = copy(self)
        other.actions = list(self.actions)
        return other

    def take(self, action: int) -> None:
        self.actions.append(ScriptedAction(action))
        if action in (LEFT, RIGHT):
            self._heading = (self._heading + (1 if action == RIGHT else -1)) % 4
        elif action == FORWARD and self._heading in (EAST, WEST):
            self.cell = max(0, self.cell + (1 if self._heading == EAST else -1))

    def wander(self, furthest: int) -> None:
        """Take a few random actions, none of which uses an object or goes past the cell `furthest`."""
        for action in self._rng.integers(4, size=self._rng.integers(MAX_RANDOM_ACTIONS + 1)).tolist():
            goes_too_far = action == FORWARD and self._heading == EAST and self.cell >= furthest
            uses_an_object = action == USE and self.cell in self.objects
            if not goes_too_far and not uses_an_object:
                self.take(action)

    def go_to(self, cell: int) -> None:
        while self.cell != cell:
            wanted = EAST if cell > self.cell else WEST
            if self._heading == wanted:
                self.take(FORWARD)
            else:
                self.take(LEFT if (self._heading - 1) % 4 == wanted else RIGHT)

    def insert_wait(self, index: int, ticks: int) -> None:
        """Wait at most `ticks` before the action at `index`: an even number, as it turns aside and back."""
        self.actions[index:index] = [ScriptedAction(LEFT), ScriptedAction(RIGHT)] * (ticks // 2)
