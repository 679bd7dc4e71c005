"""One agent in one world, as a Gymnasium env."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable
from dataclasses import replace
from operator import index
from typing import Any, SupportsIndex

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.error import ResetNeeded

from berry_gym.engine.scenario import Scenario, start_scenario
from berry_gym.engine.simulation import Snapshot
from berry_gym.envs.arguments import WorldSource
from berry_gym.envs.simulation_env import METADATA, Info, SimulationEnv, check_options, time_limit, unshared
from berry_gym.types import Json, Observation
from berry_gym.validation import whole


class BerryEnv(SimulationEnv, gym.Env[np.ndarray, int]):
    """One agent in one world: the env that `gym.make` returns. A notebook shows the env as its picture.

    `gym.make("berry_gym:BerryGym/Berry-v0")` works without importing berry_gym first.

    The time limit is `ticks` or Gymnasium's `max_episode_steps`, whichever is lower, and `env.spec` states it. The
    graph, probes and replays of `truth` use the same limit. A step after the end of an episode is refused.

    `reset` refuses unknown options. If a new map has no room for its objects, `reset` raises a `WorldError`, and
    `step`, `intervene` and `render` raise `ResetNeeded` until a reset succeeds.

    Args:
        world: A `World`, an id such as "BerryGym/Berry-v0", or a short name such as "Berry".
        **arguments: `observation`, `movement`, `pad_to`, `render_mode`, `info`, `marks`, `map` and the world's
            constants, as `berry_gym.parallel_env` describes them.
    """

    metadata = METADATA
    scenario: Scenario | None = None
    """The scenario that this episode started from, if `reset` was given one."""
    _spec: EnvSpec | None = None

    def __init__(self, world: WorldSource, **arguments: Any) -> None:
        self._set_up(world, 1, 1, **arguments)
        ticks = time_limit(_limit_asked_of_make(), arguments.get("ticks"))
        if ticks not in (None, self.world.ticks, arguments.get("ticks")):
            arguments["ticks"] = ticks
            self._set_up(world, 1, 1, **arguments)
        self.observation_space, self.action_space = self._spaces()
        self._bind()

    @property
    def spec(self) -> EnvSpec | None:
        """Gymnasium's spec. It states the world's time limit, though the env keeps that itself and has no wrapper."""
        if self._spec and self._spec.max_episode_steps != self.world.ticks:
            self._spec = replace(self._spec, max_episode_steps=int(self.world.ticks))
        return self._spec

    @spec.setter
    def spec(self, spec: EnvSpec | None) -> None:
        self._spec = spec and _storable(spec, self.recipe)

    def _seen(self) -> Observation:
        simulation = self._simulation
        if self.legend.observation == "text":
            return simulation.text(0, 0, simulation.rewards.item())
        return simulation.seen()[0, 0]

    def _bind(self) -> None:
        """Keep the cheapest references into the state: here the Python around the kernel costs more than the kernel."""
        simulation = self._simulation
        self._action = simulation.actions.reshape(-1).data
        self._observe = simulation.observations[0, 0].copy if self.legend.is_vector else self._seen
        self._actions = len(self.legend.actions)
        self._alive = bool(simulation.alive[0, 0]) and not simulation.reset_failed

    def reset(self, *, seed: int | None = None, options: Json | None = None) -> tuple[np.ndarray, Info]:
        if options is not None:
            check_options(options, "scenario")
        if seed is not None:
            seed = whole("A seed", seed, 0)
            super().reset(seed=seed)
            self._simulation.seed(seed)
        elif not self._simulation.started:
            self._simulation.seed(int(self.np_random.integers(2**63)))
        self._alive = False  # until the new map is known to be whole
        self.scenario = options.get("scenario") if options else None
        if self.scenario is None:
            self._simulation.reset()
        else:
            start_scenario(self._simulation, self.scenario)
        self._alive = True
        if self.render_mode == "human":
            self.render()
        return self._observe(), self._info()

    def step(self, action: SupportsIndex) -> tuple[np.ndarray, float, bool, bool, Info]:
        try:
            number = index(action)
        except TypeError:
            number = -1
        if not 0 <= number < self._actions:
            raise self._bad_action(action)
        if not self._alive:
            self._require_reset("step")
            raise ResetNeeded("The episode is over. Call reset() before the next step().")
        self._action[0] = number
        simulation = self._simulation
        simulation.step()
        reward, key, self._alive = simulation.first_outcome()
        terminated, truncated, info = simulation.by_outcome.get(key) or self._outcome(key, 0)
        info = unshared(info) if self._info_is_arrays else info.copy()
        if self.render_mode == "human":
            self.render()
        return self._observe(), reward, terminated, truncated, info

    @property
    def last_action(self) -> int:
        """The last action as it reached the world, through any wrappers."""
        return self._action[0]

    def restore(self, snapshot: Snapshot) -> None:
        super().restore(snapshot)
        self._bind()

    def render(self) -> Any:
        return self._render(self.view)

    def close(self) -> None:
        self._close_window()

    def __getstate__(self) -> dict[str, object]:
        return super().__getstate__() | dict.fromkeys(("_action", "_observe"))

    def __setstate__(self, state: dict[str, object]) -> None:
        self.__dict__.update(state)
        self._bind()


def _limit_asked_of_make() -> int | None:
    """The `max_episode_steps` of the `gym.make` call that is making this env, if there is one.

    `gym.make` does not pass it to the env, and only adds a `TimeLimit` wrapper. That could never make an episode
    longer, and `truth` would speak of ticks that never come.
    """
    maker = sys._getframe(1).f_back
    if maker is None or maker.f_code is not gym.make.__code__:
        return None
    limit = maker.f_locals.get("max_episode_steps")
    return getattr(maker.f_locals.get("env_spec"), "max_episode_steps", None) if limit is None else limit


def _storable(spec: EnvSpec, recipe: Callable[[], Json]) -> EnvSpec:
    """A spec whose arguments are JSON. If they hold a world or a function, the env's recipe takes their place."""
    try:
        json.dumps(spec.kwargs)
    except TypeError:
        kept = {name: value for name, value in spec.kwargs.items() if name in ("render_mode", "info")}
        return replace(spec, kwargs=recipe() | kept)
    return spec
