"""Lays out an exam task's scenes as corridors, and plays them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import copy, deepcopy
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from berry_gym.adapters import OneBody
from berry_gym.agents.protocol import Agent, Transition
from berry_gym.engine.simulation import set_variable
from berry_gym.envs.catalogue import stored_world
from berry_gym.envs.single import BerryEnv
from berry_gym.language.world import Drawn, Flag, World
from berry_gym.play import play
from berry_gym.render.viewer import Viewer
from berry_gym.tasks.parts import GUIDED, PASSED, Instance, Scene
from berry_gym.truth.replay import Change, check_variables, set_variables
from berry_gym.validation import unknown

# The actions that a drill or a teacher takes in a scene's corridor.

FORWARD, LEFT, RIGHT, USE = range(4)
NORTH, EAST, SOUTH, WEST = range(4)
GAP = 2
"""Empty cells before each object that is reached at a set tick."""
MOST_DRAWN = 4
"""Actions that a drill draws at random at each turn of its way. A learner must also see what other actions do."""


class Cue(NamedTuple):
    action: int
    has_passed: bool = False
    """Whether, after it, a teacher has left the object underfoot."""


def cells_of(scene: Scene) -> list[int]:
    """Of its objects. The agent starts in cell 0, facing east, and there is one more cell after the last."""
    return [(1 + GAP * bool(scene.at)) * n for n in range(1, len(scene.objects) + 1)]


def script_of(scene: Scene, draws: np.random.Generator, hands_over: bool) -> list[Cue]:
    walk = _Walk(cells_of(scene), draws)
    is_drill = scene.who == "drilled" and not hands_over
    for n, (cell, uses) in enumerate(zip(walk.objects, scene.uses, strict=False)):
        way = walk.branch()
        for _ in range(2 * is_drill):
            way.stray(cell + 1)
            way.go_to(cell)
        if not is_drill or (scene.at and len(way.cues) > scene.at[n]):
            way = walk.branch()
            way.go_to(cell)
        if scene.at:
            way.wait_from(len(walk.cues), scene.at[n] - len(way.cues))
        walk = way
        if uses:
            walk.take(USE)
        elif scene.who == "watched":  # A teacher stops, and thinks better of it.
            walk.cues += [Cue(LEFT, True), Cue(RIGHT, True)]
    if scene.uses and not hands_over:
        walk.go_to(walk.objects[-1] + 1)
        if is_drill:
            walk.stray(walk.cell)
        walk.cues += [Cue(LEFT)] * (scene.ticks - len(walk.cues))
    return walk.cues


class _Walk:
    def __init__(self, objects: list[int], draws: np.random.Generator) -> None:
        self.objects = objects
        self.cues: list[Cue] = []
        self.cell = 0
        self._heading = EAST
        self._draws = draws

    def branch(self) -> _Walk:
        other = copy(self)
        other.cues = list(self.cues)
        return other

    def take(self, action: int) -> None:
        self.cues.append(Cue(action))
        self._heading = (self._heading + (action == RIGHT) - (action == LEFT)) % 4
        if action == FORWARD:
            self.cell = max(0, self.cell + (self._heading == EAST) - (self._heading == WEST))

    def stray(self, furthest: int) -> None:
        """It uses no object, and does not go past this cell."""
        for action in self._draws.integers(4, size=self._draws.integers(MOST_DRAWN + 1)).tolist():
            goes_too_far = action == FORWARD and self._heading == EAST and self.cell >= furthest
            if not goes_too_far and not (action == USE and self.cell in self.objects):
                self.take(action)

    def go_to(self, cell: int) -> None:
        while self.cell != cell:
            wanted = EAST if cell > self.cell else WEST
            self.take(FORWARD if self._heading == wanted else LEFT if (self._heading - 1) % 4 == wanted else RIGHT)

    def wait_from(self, place: int, ticks: int) -> None:
        """Puts up to so many ticks before the cue at `place`: an even number, as it turns aside and back."""
        self.cues[place:place] = [Cue(LEFT), Cue(RIGHT)] * (ticks // 2)


# Lays an instance's scenes out as corridors, and plays them by the one loop.

PROBE_TICKS = 4
"""The agent's, in a probe. Two will do to use the object."""


class Stage:
    def __init__(self, world: World, seed: int, flips: float = 0.0, **arguments: Any) -> None:
        """`arguments` are those of `gym.make`."""
        # Letters that no world uses, so that any names will do.
        kinds = [replace(kind, char=chr(0x4E00 + n)) for n, kind in enumerate(world.kinds)]
        self.world = world.extend(world.name, kinds=kinds, flags=[Flag(GUIDED), Flag(PASSED)])
        self._draws, self._script_draws = np.random.default_rng(seed).spawn(2)
        self._flips = flips
        self._arguments = arguments
        self._envs: dict[str, BerryEnv] = {}

    def env_of(self, scene: Scene) -> BerryEnv:
        key = repr((scene.objects, bool(scene.at), scene.change.constants, scene.change.rules))
        if key not in self._envs:
            letters = {kind.name: kind.letter for kind in self.world.kinds}
            for kind in (kind for kind in scene.objects if kind not in letters):
                raise ValueError(unknown("kind in a scene", kind, letters))
            gap = "." * GAP * bool(scene.at)
            corridor = Drawn(">" + "".join(gap + letters[kind] for kind in scene.objects) + ".")
            change = replace(scene.change, variables={})
            world = change.of(self.world) if change.constants or change.rules else self.world
            self._envs[key] = BerryEnv(replace(world, layout=corridor, ticks=10**6), **self._arguments)
        return self._envs[key]

    def begin(self, scene: Scene, is_probe: bool = False) -> SceneArena:
        script = script_of(scene, self._script_draws, hands_over=is_probe)
        if is_probe:
            limit = len(script) + PROBE_TICKS
        elif scene.who == "free":
            limit = _free_ticks(scene)
        else:
            limit = len(script)
        ends_on = scene.objects[0] if is_probe else scene.objects[-1] if scene.who == "free" else None
        flipped = self._draws.random(limit) < self._flips * (not is_probe)
        return SceneArena(self.env_of(scene), int(self._draws.integers(2**48)), scene, script, ends_on, flipped)

    def ticks_of(self, scenes: Sequence[Scene]) -> int:
        """At most, if they are the next to be played."""
        draws = deepcopy(self._script_draws)
        return sum(len(script_of(scene, draws, False)) or _free_ticks(scene) for scene in scenes)


def _free_ticks(scene: Scene) -> int:
    return scene.ticks or 4 * len(scene.objects)


class SceneArena(OneBody):
    """Its `script` acts first, and then the agent. `actor` is the two together."""

    def __init__(
        self, env: BerryEnv, seed: int, scene: Scene, script: Sequence[Cue], ends_on: str | None, flipped: np.ndarray
    ) -> None:
        self.script = script
        self.is_used = False
        """Whether the object on whose use it ends has been used."""
        self._game = game = env.truth.simulation
        self._is_watched = scene.who == "watched"
        self._ends_on = ends_on
        self._flipped = flipped
        check_variables(scene.change, game)

        def arrange() -> None:
            game.reset()
            set_variable(game, GUIDED, self._is_watched)
            set_variables(scene.change, game)

        super().__init__(env, seed, len(flipped), options={"arrange": arrange})

    def step(self, action: Any) -> Transition:
        tick = self.steps
        if self._is_watched:  # No rule reads these two, so they can be set ahead, for the step's observation.
            hands_over = tick + 1 >= len(self.script) and self.limit > len(self.script)
            set_variable(self._game, GUIDED, not hands_over)
            if tick < len(self.script) or action == FORWARD:
                set_variable(self._game, PASSED, tick < len(self.script) and self.script[tick].has_passed)
        transition = super().step(action)
        if tick >= len(self.script) and self._ends_on and self.infos()[0]["used"] == self._ends_on:
            self.is_used = self.is_over = True
            transition = transition._replace(truncated=not transition.terminated)
        return self._flip(transition) if self._flipped[tick] else transition

    def _flip(self, transition: Transition) -> Transition:
        self._game.rewards[:] *= -1  # A text tells the reward too.
        self.observation = self._game.seen()[0, 0]
        return transition._replace(reward=-transition.reward, next_observation=self.observation)

    def actor(self, agent: Agent | None) -> Any:
        return _HandOver(self, agent)


class _HandOver:
    def __init__(self, adapter: SceneArena, agent: Any) -> None:
        self._arena = adapter
        self._agent = agent

    def act(self, observation: Any, body: int = 0) -> Any:
        tick = self._arena.steps
        return self._arena.script[tick].action if tick < len(self._arena.script) else self._agent.act(observation)


# A few scenes of a task, stored with the plan, so that the page shows them without the task's code.

SCENES = 8
TICKS = 180
"""No further scene is shown once so many have passed."""


def example_of(instance: Instance) -> dict[str, Any]:
    scripted = [scene for scene in instance.training if scene.who != "free" and not scene.change.rules]
    scenes = [
        vars(scene) | {"change": {"constants": scene.change.constants, "variables": scene.change.variables}}
        for scene in scripted[:SCENES]
    ]
    return {"world": instance.world.to_json(), "scenes": scenes}


def viewer_of(name: str, example: Mapping[str, Any]) -> Viewer:
    stage = Stage(stored_world(example["world"]), 0)
    viewer = Viewer(f"{name}: the first scenes of training")
    ticks = 0
    for number, fields in enumerate(example["scenes"], 1):
        scene = Scene(**fields | {"change": Change(**fields["change"])})
        adapter = stage.begin(scene)
        viewer.add_frame(adapter.env)
        for step in play(adapter, adapter.actor(None)):
            viewer.add_step(adapter.env.legend.actions[step.action], step.reward, {"Scene": f"{number}, {scene.who}"})
            if not adapter.is_over:
                viewer.add_frame(adapter.env)
        ticks += adapter.steps
        if ticks > TICKS:
            break
    viewer.add_frame(adapter.env)
    return viewer
