"""Many copies of a world in one array, stepped on all cores: the env behind `gym.make_vec`."""

from __future__ import annotations

import os
import secrets
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, cached_property
from itertools import pairwise
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike

from berry_gym.engine.simulation import MAX_BYTES, Outcomes
from berry_gym.engine.view import View
from berry_gym.envs.arguments import WorldSource
from berry_gym.envs.simulation_env import METADATA, Info, SimulationEnv, time_limit
from berry_gym.language.world import WorldError
from berry_gym.types import Json, Observation
from berry_gym.validation import unknown, whole

if TYPE_CHECKING:
    from berry_gym.truth.replay import Change


COPIES_A_THREAD = 512  # with fewer, waking a thread costs more than it saves
Seeds = int | Sequence[int | None] | np.ndarray | None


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
        self.autoreset_mode = checked_autoreset_mode(autoreset_mode)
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

    def reset(self, *, seed: Seeds = None, options: Json | None = None) -> tuple[np.ndarray, Info]:
        self._check_options(options, "reset_mask")
        mask = (options or {}).get("reset_mask")
        if mask is not None:
            self._require_reset("a masked reset")
        chosen = copies_to_reset(mask, self.num_envs)
        self._seed(seed, chosen)
        if isinstance(seed, Integral):
            super().reset(seed=int(seed))  # It seeds `np_random`, from which wrappers draw.
        elif seed is not None and (first := seed[0]) is not None:  # type: ignore[index]
            super().reset(seed=int(first))
        self._simulation.reset(chosen)
        nothing = np.zeros(self.num_envs, np.uint8)
        events = np.zeros((self.num_envs, len(self.world.rules)), bool)
        return self._as_gymnasium(self._seen()), self._infos(events, nothing, nothing.astype(bool), chosen)

    def step(self, actions: ArrayLike) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, Info]:
        simulation, actions = self._simulation, np.asarray(actions)
        if actions.shape != (self.num_envs,):
            raise ValueError(
                f"Give one action for each of the {self.num_envs} copies, not an array of {actions.shape}."
            )
        if actions.dtype.kind not in "iu" or _largest_unsigned(actions) >= len(simulation.legend.actions):
            for action in actions.tolist():
                self._action_number(action)
        if simulation.reset_failed or not simulation.has_started(-1):
            self._require_reset("step")
        if self.autoreset_mode is AutoresetMode.DISABLED and not simulation.alive.all():
            raise ResetNeeded('An episode is over. Call reset(options={"reset_mask": terminated | truncated}).')
        simulation.actions[:, 0] = actions
        observations, (rewards, terminated, truncated, succeeded, events) = self._advance()
        info = self._infos(events, simulation.used[:, 0], succeeded, self._everyone.copy())
        if self.autoreset_mode is AutoresetMode.SAME_STEP and np.count_nonzero(over := terminated | truncated):
            self._reset_in_same_step(over, observations, info)
        return self._as_gymnasium(observations), rewards, terminated, truncated, info

    def _seed(self, seed: Seeds, chosen: np.ndarray) -> None:
        """Seed the `chosen` copies. A copy that is given no seed keeps the one that it has, or gets a random one."""
        seed = seed.tolist() if isinstance(seed, np.ndarray) else seed
        if seed is None:
            if self._simulation.started:
                return
            seed = secrets.randbits(63)
        if isinstance(seed, list | tuple) and len(seed) != self.num_envs:
            raise ValueError(f"Give one seed, or one for each of the {self.num_envs} copies; not {len(seed)}.")
        for copy in np.flatnonzero(chosen).tolist():
            own = seed[copy] if isinstance(seed, list | tuple) else whole("A seed", seed, 0) + copy
            if own is not None:
                self._simulation.seed(whole("A seed", own, 0), copy)
            elif not self._simulation.has_started(copy):
                self._simulation.seed(secrets.randbits(63), copy)

    def _reset_in_same_step(self, over: np.ndarray, observations: np.ndarray, info: Info) -> None:
        """Reset the copies that are `over`. Their last observation and info move to `final_obs` and `final_info`."""
        copies = np.flatnonzero(over).tolist()
        final = np.full(self.num_envs, None, object)
        for copy in copies:
            final[copy] = observations[copy : copy + 1].copy()[0]
        last = {name: over.copy() if name.startswith("_") else value.copy() for name, value in info.items()}
        info |= {"final_obs": final, "_final_obs": over, "final_info": last, "_final_info": over.copy()}
        for name, at_reset in (("events", False), ("is_success", False), ("used", -1)):
            if name in info:
                info[name][over] = at_reset
        self._simulation.reset(over)
        for copy in copies:
            self._simulation.seen(copy, copy + 1, observations[copy : copy + 1, None])

    def _infos(self, events: np.ndarray, used: np.ndarray, succeeded: np.ndarray, mask: np.ndarray) -> Info:
        info: Info = {"events": events, "_events": mask}
        if self._info_is_arrays:
            info |= {"used": used.astype(np.int64) - 1, "_used": mask.copy()}
        if self._simulation.has_goal:
            info |= {"is_success": succeeded, "_is_success": mask.copy()}
        return info

    def _seen(self) -> np.ndarray:
        return self._simulation.seen(0, self.num_envs)[:, 0]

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

    def intervene(self, change: Change) -> np.ndarray:
        """Change rules, constants or variables now, in every copy. Changed rules and constants outlast `reset`.

        Args:
            change: The intervention.

        Returns:
            The observations after it.

        Raises:
            ResetNeeded: If no episode has begun.
            ValueError: If the change is for a later tick, or does not fit the world.
        """
        self._intervene(change)
        return self._as_gymnasium(self._seen())

    def render(self) -> tuple[Any, ...] | None:
        frames = tuple(map(self._render, self.views))
        return frames if self.render_mode else None


def _largest_unsigned(numbers: np.ndarray) -> int:
    """Unsigned, a negative number is a large one. `argmax` starts several times faster than `max`."""
    unsigned = numbers.astype(np.uint64)
    return unsigned.item(unsigned.argmax())


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """The thread pool of a process. Each has its own, as threads do not survive a fork."""
    return ThreadPoolExecutor(os.cpu_count(), "berry-gym")


def checked_autoreset_mode(mode: AutoresetMode | str) -> AutoresetMode:
    """The mode, which may be given by its name, such as "SameStep"."""
    names = [each.value for each in AutoresetMode]
    if getattr(mode, "value", mode) not in names:
        raise WorldError(unknown("autoreset_mode", mode, names))
    return AutoresetMode(mode)


def copies_to_reset(mask: ArrayLike | None, copies: int) -> np.ndarray:
    """A new array with a Boolean for each copy, from the option `reset_mask`. With no mask, all are reset."""
    chosen = np.ones(copies, bool) if mask is None else np.array(mask)
    if chosen.shape != (copies,) or chosen.dtype != bool:
        raise ValueError(f"reset_mask must be {copies} booleans, not {mask!r}.")
    return chosen
