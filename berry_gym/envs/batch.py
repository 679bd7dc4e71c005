"""Many copies of a world in one array, stepped on all cores: the env behind `gym.make_vec`."""

from __future__ import annotations

import os
from concurrent.futures import ThreadPoolExecutor
from functools import cache, cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike

from berry_gym.engine.simulation import MAX_BYTES, Outcomes
from berry_gym.engine.view import View
from berry_gym.envs import vector_api
from berry_gym.envs.arguments import WorldSource
from berry_gym.envs.simulation_env import METADATA, Info, SimulationEnv, check_options, time_limit
from berry_gym.language.world import WorldError
from berry_gym.types import Json, Observation
from berry_gym.validation import whole

COPIES_A_THREAD = 512  # with fewer, waking a thread costs more than it saves


class BerryBatch(SimulationEnv, VectorEnv):
    """Many copies of a world, stepped together: the env that `gym.make_vec` returns.

    After `reset(seed=s)`, copy i plays the episodes that a single env plays after `reset(seed=s + i)`.
    `info["events"]` has a row for each copy and a column for each of `rule_names`. `intervene` changes every copy.

    Args:
        num_envs: The number of copies.
        world: A `World`, an id such as "BerryGym/Berry-v0", or a short name such as "Berry".
        autoreset_mode: When a finished copy resets: "NextStep", "SameStep" or "Disabled".
        threads: The threads that share the copies. The default is one for each 512 copies, up to the cores.
        max_episode_steps: A time limit in place of the world's.
        **arguments: The arguments of `gym.make`.
    """

    def __init__(
        self,
        num_envs: int,
        world: WorldSource,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        threads: int | None = None,
        max_episode_steps: int | None = None,
        **arguments: Any,
    ) -> None:
        if arguments.get("render_mode") == "human":
            raise WorldError('A batch has no window; use render_mode="rgb_array" or "ansi".')
        if (ticks := time_limit(max_episode_steps, arguments.get("ticks"))) is not None:
            arguments["ticks"] = ticks
        self.autoreset_mode = vector_api.checked_autoreset_mode(autoreset_mode)
        self._set_up(world, num_envs, 1, **arguments)
        self.num_envs = int(num_envs)
        self._everyone = np.ones(self.num_envs, bool)
        self.metadata = METADATA | {"render_modes": ["rgb_array", "ansi"], "autoreset_mode": self.autoreset_mode}
        self.single_observation_space, self.single_action_space = self._spaces()
        size = self.num_envs * self._simulation.empty_observations(1).nbytes
        if self.legend.observation == "pixels" and size > MAX_BYTES / 8:
            raise WorldError(f"A step's images would take {size / 2**30:,.1f} GiB; the limit is 1. Ask for fewer.")
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        if threads is None:
            cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
            threads = max(1, min(cores, self.num_envs // COPIES_A_THREAD))
        whole("threads", threads, 1, 1024, error=WorldError)
        self._slices = list(pairwise(np.linspace(0, self.num_envs, int(threads) + 1).astype(int).tolist()))

    @cached_property
    def views(self) -> tuple[View, ...]:
        """A `view` of each copy. `view` itself is of the first."""
        return tuple(View(self._simulation, copy) for copy in range(self.num_envs))

    @property
    def last_action(self) -> np.ndarray:
        """Each copy's last action as it reached the world, through any wrappers."""
        return self._simulation.actions[:, 0].copy()

    def reset(self, *, seed: vector_api.Seeds = None, options: Json | None = None) -> tuple[np.ndarray, Info]:
        check_options(options, "reset_mask")
        simulation, mask = self._simulation, (options or {}).get("reset_mask")
        if mask is not None:
            self._require_reset("a masked reset")
        chosen = vector_api.copies_to_reset(mask, self.num_envs)
        seeds = vector_api.seed_of_each(seed, self.num_envs)
        super().reset(seed=seeds[0])  # It seeds `np_random`, from which wrappers draw.
        vector_api.seed_copies(simulation.seed, seeds, chosen, simulation.started)
        simulation.reset(chosen)
        nothing = np.zeros(self.num_envs, np.uint8)
        events = np.zeros((self.num_envs, len(self.world.rules)), bool)
        return self._observe(), self._infos(events, nothing, nothing.astype(bool), chosen)

    def step(self, actions: ArrayLike) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, Info]:
        simulation = self._simulation
        actions = vector_api.checked_actions(
            actions, self.num_envs, len(simulation.legend.actions), self._action_number
        )
        if simulation.reset_failed or not simulation.has_started(-1):
            self._require_reset("step")
        if self.autoreset_mode is AutoresetMode.DISABLED and not simulation.alive.all():
            raise ResetNeeded(vector_api.NEEDS_MASKED_RESET)
        simulation.actions[:, 0] = actions
        observations, (rewards, terminated, truncated, succeeded, events) = self._advance()
        info = self._infos(events, simulation.used[:, 0], succeeded, self._everyone.copy())
        if self.autoreset_mode is AutoresetMode.SAME_STEP and np.count_nonzero(over := terminated | truncated):
            self._reset_in_same_step(over, observations, info)
        return self._as_gymnasium(observations), rewards, terminated, truncated, info

    def _reset_in_same_step(self, over: np.ndarray, observations: np.ndarray, info: Info) -> None:
        """Reset the copies that are `over`. Their last observation and info move to `final_obs` and `final_info`."""
        info |= vector_api.final_infos(observations, over, info)
        for name, at_reset in (("events", False), ("is_success", False), ("used", -1)):
            if name in info:
                info[name][over] = at_reset
        self._simulation.reset(over)
        for copy in np.flatnonzero(over).tolist():
            self._simulation.seen(copy, copy + 1, observations[copy : copy + 1, None])

    def _infos(self, events: np.ndarray, used: np.ndarray, succeeded: np.ndarray, mask: np.ndarray) -> Info:
        info: Info = {"events": events, "_events": mask}
        if self._info_is_arrays:
            info |= {"used": used.astype(np.int64) - 1, "_used": mask.copy()}
        if self._simulation.world.has_goal:
            info |= {"is_success": succeeded, "_is_success": mask.copy()}
        return info

    def _observe(self) -> Observation:
        return self._as_gymnasium(self._simulation.seen(0, self.num_envs)[:, 0])

    def _as_gymnasium(self, observations: np.ndarray) -> Observation:
        """The observations as Gymnasium batches them: texts are a tuple."""
        return tuple(observations) if observations.dtype == object else observations

    def _advance(self) -> tuple[np.ndarray, Outcomes]:
        """Step all copies. Each thread copies out the results of its slice while they are in its cache."""
        simulation = self._simulation
        observations = simulation.empty_observations(self.num_envs)

        def work(first: int, last: int) -> Outcomes:
            simulation.step_some(first, last, resets=self.autoreset_mode is AutoresetMode.NEXT_STEP)
            simulation.seen(first, last, observations[first:last])
            return simulation.outcomes(first, last)

        others = [_pool(os.getpid()).submit(work, *bounds) for bounds in self._slices[1:]]
        try:
            own = work(*self._slices[0])
        finally:
            rest = [other.result() for other in others]
        return observations[:, 0], Outcomes(*map(np.concatenate, zip(own, *rest, strict=True))) if rest else own

    def render(self) -> tuple[Any, ...] | None:
        frames = tuple(map(self._render, self.views))
        return frames if self.render_mode else None


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """The thread pool of a process. Each has its own, as threads do not survive a fork."""
    return ThreadPoolExecutor(os.cpu_count(), "berry-gym")
