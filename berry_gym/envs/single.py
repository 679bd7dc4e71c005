"""One agent in one world, as a Gymnasium env."""

from __future__ import annotations

from dataclasses import replace
from operator import index
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.error import ResetNeeded

from berry_gym.engine.scenario import Scenario, start_scenario
from berry_gym.envs.game import METADATA, Game, limit_asked_of_make, storable, time_limit
from berry_gym.validation import whole

if TYPE_CHECKING:
    from berry_gym.truth.replay import Change

_MOST_OUTCOMES = 4096


class BerryEnv(Game, gym.Env[np.ndarray, int]):
    """Made by `gym.make`. docs/reference/environments.md lists the arguments."""

    metadata = METADATA
    scenario: Scenario | None = None
    """The scenario that this episode started from, if `reset` was given one."""
    _spec: EnvSpec | None = None

    def __init__(self, world: Any, **arguments: Any) -> None:
        self._set_up(world, 1, 1, **arguments)
        ticks = time_limit(limit_asked_of_make(), arguments.get("ticks"))
        if ticks not in (None, self.world.ticks, arguments.get("ticks")):
            arguments["ticks"] = ticks
            self._set_up(world, 1, 1, **arguments)
        self.observation_space, self.action_space = self._spaces()
        self._bind()

    @property
    def spec(self) -> EnvSpec | None:
        """It states the world's time limit, though no wrapper keeps it."""
        if self._spec and self._spec.max_episode_steps != self.world.ticks:
            self._spec = replace(self._spec, max_episode_steps=int(self.world.ticks))
        return self._spec

    @spec.setter
    def spec(self, spec: EnvSpec | None) -> None:
        self._spec = spec and storable(spec, self.recipe)

    def _seen(self) -> Any:
        return self._simulation.seen()[0, 0]

    def _bind(self) -> None:
        """Keep the cheapest ways into the state: here the Python around the kernel costs more than the kernel."""
        simulation = self._simulation
        self._action = simulation.actions.reshape(-1).data
        self._observe = simulation.observations[0, 0].copy if self.legend.is_vector else self._seen
        self._actions = len(self.legend.actions)
        self._outcomes: dict[bytes, tuple[bool, bool, dict[str, Any]]] = {}
        self._alive = bool(simulation.alive[0, 0]) and not simulation.reset_failed

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        if options is not None:
            self._check_options(options, "scenario")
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

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        try:
            number = index(action)
        except TypeError:
            number = -1
        if not 0 <= number < self._actions:
            raise self._bad_action(action)
        if not self._alive:
            self._need_reset("step")
            raise ResetNeeded("The episode is over. Call reset() before the next step().")
        self._action[0] = number
        simulation = self._simulation
        simulation.step()
        reward, key, self._alive = simulation.first_outcome()
        terminated, truncated, info = self._outcomes.get(key) or self._outcome(key)
        if self.render_mode == "human":
            self.render()
        return self._observe(), reward, terminated, truncated, info.copy()

    def _outcome(self, key: bytes) -> tuple[bool, bool, dict[str, Any]]:
        if len(self._outcomes) >= _MOST_OUTCOMES:
            self._outcomes.clear()
        simulation = self._simulation
        info = self._info(simulation.fired(0), simulation.used.item(), simulation.succeeded.item())
        outcome = simulation.terminated.item(), simulation.truncated.item(), info
        return outcome if self._info_is_arrays else self._outcomes.setdefault(key, outcome)  # An array is not shared.

    @property
    def last_action(self) -> int:
        """As it reached the world, through any wrappers."""
        return self._action[0]

    def intervene(self, change: Change) -> np.ndarray:
        """Make a change now, and get the observation after it. Changed rules and constants outlast `reset`."""
        self._intervene(change)
        self._bind()
        return self._observe()

    def restore(self, snapshot: Any) -> None:
        super().restore(snapshot)
        self._bind()

    def render(self) -> Any:
        return self._draw(self.view)

    def close(self) -> None:
        self._close_window()

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | dict.fromkeys(("_action", "_observe"))

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._bind()
