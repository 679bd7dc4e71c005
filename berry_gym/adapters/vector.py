"""Rounds of episodes on a vector env, Gymnasium's or SB3's."""

from __future__ import annotations

from copy import deepcopy
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode

from berry_gym.adapters.envs import GymAdapter, PlayedEpisode, actions_in, checked_actions, ending_of
from berry_gym.agents.envs import AnyEnv, has_own
from berry_gym.agents.protocol import Transition
from berry_gym.play import Action
from berry_gym.types import Json, Observation

_MAX_RESETS = 100


class Batch(GymAdapter):
    """A round of episodes on a vector env. Copy i is body i: it plays `seeds[i]`, and then waits for the others."""

    _FINAL_OBSERVATION = "final_obs"

    def __init__(self, env: AnyEnv, seeds: list[int], max_steps: int | None) -> None:
        try:
            super().__init__(env, seeds + [0] * (env.num_envs - len(seeds)), max_steps)
        except gym.error.Error as error:
            raise TypeError(
                'Each copy needs its own seed. Use gym.make_vec(..., vectorization_mode="sync").'
            ) from error
        self.observation = _as_array(self.observation)
        if not isinstance(self.observation, np.ndarray):
            raise TypeError(
                f"A batch's observations must be one array, and they are not{self._adapted.wrapped_by}. "
                "Wrap each copy in FlattenObservation."
            )
        self._choices = actions_in(self._adapted.spaces[1])  # type: ignore[arg-type]
        self._resets_itself = env.metadata.get("autoreset_mode") is not AutoresetMode.DISABLED
        self._is_wrapped_world = bool(self._adapted.wrapper_names) and self._adapted.world is not None
        self._playing = np.arange(len(seeds))
        self._actions: list[np.ndarray] = []
        self._rewards = np.zeros(len(seeds))
        self._lengths = np.zeros(len(seeds), int)
        self._successes: list[float | None] = [None] * len(seeds)
        self._endings = ["cut"] * len(seeds)

    def limit_copies(self, copies: int) -> None:
        self._playing = self._playing[:copies]

    def observe(self) -> tuple[Observation, ...]:
        is_full = len(self._playing) == self.env.num_envs
        self._rows = slice(None) if is_full else self._playing  # A slice spares a copy of each array.
        self._seen = self.observation[self._rows]
        return self._seen, self._playing

    def step(self, actions: Action) -> Transition:
        bodies = self._bodies = self._playing
        rows = self._rows
        chosen = np.full(self.env.num_envs, self._choices[0])
        chosen[rows] = checked_actions(actions, len(bodies), self._choices)
        following, rewards, terminated, truncated = self._step_env(chosen)
        self.observation = following  # A copy that has ended is not observed again.
        self.steps += 1
        self.budget_steps += len(bodies)
        # A replay is of the bare world, and a wrapper may have changed the actions.
        self._actions.append(np.hstack(self._adapted.read_copies("last_action")) if self._is_wrapped_world else chosen)
        self._rewards[rows] += rewards[rows]
        self._lengths[rows] += 1

        truncated = truncated | (self.steps >= self.limit)
        has_ended = (terminated | truncated)[rows]
        for body in bodies[has_ended].tolist():
            info = _info_of_copy(self._info, body)
            if self._FINAL_OBSERVATION in info:  # The env has reset this copy already.
                following[body] = info[self._FINAL_OBSERVATION]
            success = info.get("final_info", info).get("is_success")
            self._successes[body] = None if success is None else float(success)
            self._endings[body] = ending_of(terminated[body], truncated=True)
        self._playing = bodies[~has_ended]
        self.is_over = not len(self._playing)
        fields = (array[rows] for array in (chosen.copy(), rewards.copy(), following, terminated.copy(), truncated))
        return Transition._make((self._seen, *fields, bodies))

    def action_masks(self) -> np.ndarray | None:
        if not any(has_own(layer, "action_masks") for layer in self._adapted.layers()):
            return None
        return np.array(self._adapted.call_copies("action_masks"))[self._rows]

    def infos(self) -> list[Json]:
        infos = [_info_of_copy(self._info, body) for body in self._bodies.tolist()]
        infos = [dict(info.get("final_info", info)) for info in infos]  # The rest is from a same-step autoreset.
        for info in infos:
            if "events" in info and hasattr(self.env.unwrapped, "rule_names"):  # One env gives names, and not a mask.
                info["events"] = tuple(self.env.unwrapped.rule_names[rule] for rule in np.flatnonzero(info["events"]))
        return infos

    def played(self) -> list[PlayedEpisode]:
        actions = np.transpose(self._actions)
        return [
            PlayedEpisode(
                seed=self.seed[body],
                reward=reward,
                is_success=self._successes[body],
                ending=self._endings[body],
                actions=actions[body, : self._lengths[body]].tolist(),
            )
            for body, reward in enumerate(self._rewards.tolist())
        ]

    def _reset(self, seed: Any, options: Json) -> Observation:
        core = self.env.unwrapped
        resets_in_next_step = core.metadata.get("autoreset_mode") is AutoresetMode.NEXT_STEP
        if isinstance(core, AsyncVectorEnv) and not core.shared_memory and resets_in_next_step:
            _use_up_autoresets(core, seed)
        return super()._reset(seed, options)

    def _step_env(self, actions: np.ndarray) -> tuple[np.ndarray, ...]:
        """Step all copies. Returns the observations as a new array, the rewards, `terminated` and `truncated`."""
        observations, rewards, terminated, truncated, self._info = self.env.step(actions)
        following = _as_array(observations).copy()
        has_ended = terminated | truncated
        if not self._resets_itself and has_ended.any():
            self.env.reset(options={"reset_mask": has_ended})
        return following, rewards, terminated, truncated


class VecEnvBatch(Batch):
    """A round of episodes on an SB3 `VecEnv`."""

    _FINAL_OBSERVATION = "terminal_observation"

    def action_masks(self) -> np.ndarray | None:
        return np.array(self.env.env_method("action_masks"))[self._rows] if self.env.has_attr("action_masks") else None

    def _reset(self, seed: Any, options: Json) -> Observation:
        self.env.unwrapped._seeds = list(seed)  # Its `seed` can give the copies only consecutive numbers.
        return self.env.reset()

    def _step_env(self, actions: np.ndarray) -> tuple[np.ndarray, ...]:
        observations, rewards, has_ended, self._info = self.env.step(actions)
        truncated = np.zeros_like(has_ended)
        for body in np.flatnonzero(has_ended):
            truncated[body] = self._info[body].get("TimeLimit.truncated", False)
        return observations.copy(), rewards, has_ended & ~truncated, truncated


def _use_up_autoresets(envs: AsyncVectorEnv, seeds: list[int]) -> None:
    """Step the copies until none has an autoreset pending.

    Without shared memory, a worker keeps a pending autoreset through `reset`, and would then drop the seeded episode.
    """
    actions = deepcopy(envs.action_space)
    actions.seed(0)
    for _ in range(_MAX_RESETS):
        envs.reset(seed=list(seeds))
        _, _, terminated, truncated, _ = envs.step(actions.sample())
        if not np.any(terminated | truncated):
            return
    raise TypeError(
        "Without shared memory, AsyncVectorEnv cannot be reset after episodes of one step. "
        "Give it autoreset_mode=AutoresetMode.SAME_STEP."
    )


def _info_of_copy(info: Any, body: int) -> Json:
    """One copy's part of a vector env's `info`.

    Gymnasium has an array for each entry, with a mask `_name` beside it. SB3 and `DictInfoToList` have a list of dicts.
    """
    if isinstance(info, list | tuple):
        return info[body]
    names = [name for name in info if f"_{name}" in info and info[f"_{name}"][body]]
    own = {name: info[name][body] for name in names if not isinstance(info[name], dict)}
    if "final_info" in names:
        own["final_info"] = _info_of_copy(info["final_info"], body)
    return own


def _as_array(observations: Observation) -> Observation:
    """Gymnasium gives a batch of texts as a tuple."""
    is_text = isinstance(observations, tuple) and isinstance(observations[0], str)
    return np.array(observations, object) if is_text else observations
