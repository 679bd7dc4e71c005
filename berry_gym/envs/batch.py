"""Many copies of a world in one array, stepped on all cores: the env behind `gym.make_vec`."""

from __future__ import annotations

import os
import secrets
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from berry_gym.engine.simulation import MOST_BYTES
from berry_gym.engine.view import View
from berry_gym.envs.game import METADATA, Game, time_limit
from berry_gym.language.world import WorldError
from berry_gym.validation import unknown, whole

if TYPE_CHECKING:
    from berry_gym.truth.replay import Change


COPIES_A_THREAD = 512  # with fewer, waking a thread costs more than it saves


class BerryBatch(Game, VectorEnv):
    """After `reset(seed=s)`, copy i plays the episodes that a single env plays after `reset(seed=s + i)`.

    `info["events"]` has a row for each copy and a column for each of `rule_names`.
    """

    def __init__(
        self,
        num_envs: int,
        world: Any,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        threads: int | None = None,
        max_episode_steps: int | None = None,
        **arguments: Any,
    ) -> None:
        if arguments.get("render_mode") == "human":
            raise WorldError('A batch has no window; use render_mode="rgb_array" or "ansi".')
        if (ticks := time_limit(max_episode_steps, arguments.get("ticks"))) is not None:
            arguments["ticks"] = ticks
        modes = [mode.value for mode in AutoresetMode]
        if getattr(autoreset_mode, "value", autoreset_mode) not in modes:
            raise WorldError(unknown("autoreset_mode", autoreset_mode, modes))
        self._set_up(world, num_envs, 1, **arguments)
        self.num_envs, self.autoreset_mode = int(num_envs), AutoresetMode(autoreset_mode)
        self.metadata = METADATA | {"render_modes": ["rgb_array", "ansi"], "autoreset_mode": self.autoreset_mode}
        self.single_observation_space, self.single_action_space = self._spaces()
        size = self.num_envs * self._simulation.room_for(1).nbytes
        if self.legend.observation == "pixels" and size > MOST_BYTES / 8:
            raise WorldError(f"A step's images would take {size / 2**30:,.1f} GiB; the limit is 1. Ask for fewer.")
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        if threads is None:
            cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
            threads = max(1, min(cores, self.num_envs // COPIES_A_THREAD))
        whole("threads", threads, 1, 1024, error=WorldError)
        self._shares = list(pairwise(np.linspace(0, self.num_envs, int(threads) + 1).astype(int).tolist()))

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        self._check_options(options, "reset_mask")
        mask = (options or {}).get("reset_mask")
        if mask is not None:
            self._need_reset("a masked reset")
            if np.shape(mask) != (self.num_envs,) or np.asarray(mask).dtype != bool:
                raise ValueError(f"reset_mask must be {self.num_envs} booleans, not {mask!r}.")
        seed = seed.tolist() if isinstance(seed, np.ndarray) else seed
        if seed is None and not self._simulation.started:
            seed = secrets.randbits(63)
        if isinstance(seed, list | tuple) and len(seed) != self.num_envs:
            raise ValueError(f"Give one seed, or one for each of the {self.num_envs} copies; not {len(seed)}.")
        chosen = np.ones(self.num_envs, bool) if mask is None else np.asarray(mask)
        for copy in np.flatnonzero(chosen).tolist() if seed is not None else ():
            own = seed[copy] if isinstance(seed, list | tuple) else whole("A seed", seed, 0) + copy
            if own is not None or not self._simulation.has_started(copy):
                self._simulation.seed(secrets.randbits(63) if own is None else whole("A seed", own, 0), copy)
        self._simulation.reset(chosen)
        nothing = np.zeros(self.num_envs, np.uint8)
        fired = np.zeros((self.num_envs, (len(self.world.rules) + 7) // 8), np.uint8)
        return self._given(self._seen()), self._infos(fired, nothing, nothing.astype(bool), chosen.copy())

    def step(self, actions: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        simulation, actions = self._simulation, np.asarray(actions)
        if actions.shape != (self.num_envs,):
            raise ValueError(
                f"Give one action for each of the {self.num_envs} copies, not an array of {actions.shape}."
            )
        if actions.dtype.kind not in "iu" or actions.min() < 0 or actions.max() >= len(self.legend.actions):
            for action in actions.tolist():
                self._checked(action)
        if simulation.reset_failed or not simulation.has_started(-1):
            self._need_reset("step")
        if self.autoreset_mode is AutoresetMode.DISABLED and not simulation.alive.all():
            raise ResetNeeded('An episode is over. Call reset(options={"reset_mask": terminated | truncated}).')
        simulation.actions[:, 0] = actions
        observations, rewards, terminated, truncated, succeeded, fired = self._advance()
        info = self._infos(fired, simulation.used[:, 0], succeeded, np.ones(self.num_envs, bool))
        if self.autoreset_mode is AutoresetMode.SAME_STEP and (over := terminated | truncated).any():
            final = np.full(self.num_envs, None, object)
            for copy in np.flatnonzero(over).tolist():
                final[copy] = observations[copy : copy + 1].copy()[0]
            last = {name: over.copy() if name[0] == "_" else value.copy() for name, value in info.items()}
            info |= {"final_obs": final, "_final_obs": over, "final_info": last, "_final_info": over.copy()}
            info["events"][over] = succeeded[over] = False  # these now speak of the new episode
            if self._info_is_arrays:
                info["used"][over] = -1
            simulation.reset(over)
            for copy in np.flatnonzero(over).tolist():
                simulation.seen(copy, copy + 1, observations[copy : copy + 1, None])
        return self._given(observations), rewards, terminated, truncated, info

    def _infos(self, fired: np.ndarray, used: np.ndarray, succeeded: np.ndarray, mask: np.ndarray) -> dict[str, Any]:
        events = np.unpackbits(fired.reshape(-1), bitorder="little").reshape(self.num_envs, -1).view(bool)
        info: dict[str, Any] = {"events": events[:, : len(self.world.rules)], "_events": mask}
        if self._info_is_arrays:
            info |= {"used": used.astype(np.int64) - 1, "_used": mask.copy()}
        if self._simulation.has_goal:
            info |= {"is_success": succeeded, "_is_success": mask.copy()}
        return info

    def _seen(self) -> np.ndarray:
        return self._simulation.seen(0, self.num_envs)[:, 0]

    def _given(self, observations: np.ndarray) -> Any:
        """Gymnasium's batch of texts is a tuple."""
        return tuple(observations) if observations.dtype == object else observations

    def _advance(self) -> list[np.ndarray]:
        """Each thread steps its share of the copies and hands out their results, while they are in its cache."""
        game = self._simulation
        events = game.events[..., : (len(self.world.rules) + 7) // 8]
        sources = [array[:, 0] for array in (game.rewards, game.terminated, game.truncated, game.succeeded, events)]
        observations = game.room_for(self.num_envs)
        results = [np.empty(source.shape, source.dtype) for source in sources]

        def work(first: int, last: int) -> None:
            game.step_some(first, last, resets=self.autoreset_mode is AutoresetMode.NEXT_STEP)
            game.seen(first, last, observations[first:last])
            for result, source in zip(results, sources, strict=True):
                result[first:last] = source[first:last]

        others = [_pool(os.getpid()).submit(work, *share) for share in self._shares[1:]]
        try:
            work(*self._shares[0])
        finally:
            for other in others:
                other.result()
        return [observations[:, 0], *results]

    def intervene(self, change: Change) -> np.ndarray:
        """Make a change now in every copy, and get the observations after it."""
        self._intervene(change)
        return self._given(self._seen())

    def render(self) -> Any:
        frames = tuple(self._draw(View(self._simulation, copy)) for copy in range(self.num_envs))
        return frames if self.render_mode else None


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, as threads do not survive a fork."""
    return ThreadPoolExecutor(os.cpu_count(), "berry-gym")
