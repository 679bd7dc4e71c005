"""Lays an instance's scenes out as corridors, and plays them by the one loop."""

from __future__ import annotations

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np

from berry_gym.agents.protocol import Agent, Transition, interface
from berry_gym.arenas.envs import OneBody
from berry_gym.engine.access import set_variable
from berry_gym.engine.world import Drawn, Flag, World
from berry_gym.envs.single import BerryEnv
from berry_gym.spelling import unknown
from berry_gym.study.examination.scripts import FORWARD, GAP, Cue, script_of
from berry_gym.tasks.parts import GUIDED, PASSED, Scene
from berry_gym.truth.changes import check_variables, set_variables

PROBE_TICKS = 4
"""The agent's, in a probe. Two will do to use the object."""


class StandIn(gym.Env[Any, Any]):
    """What an agent is made from: the spaces and the legend, and nothing else."""

    def __init__(self, env: Any) -> None:
        self.observation_space, self.action_space, self.legend = interface(env)

    def reset(self, *_: Any, **__: Any) -> Any:
        raise TypeError("In the exam an agent learns from act and learn alone. Its env is a stand-in, and cannot play.")

    step = reset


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
    def __init__(self, arena: SceneArena, agent: Any) -> None:
        self._arena = arena
        self._agent = agent

    def act(self, observation: Any, body: int = 0) -> Any:
        tick = self._arena.steps
        return self._arena.script[tick].action if tick < len(self._arena.script) else self._agent.act(observation)
