"""A round of episodes on a Gymnasium vector env, one for each copy."""

from __future__ import annotations

from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode

from berry_gym.agents.protocol import Transition
from berry_gym.arenas.actions import all_checked, choices_in
from berry_gym.arenas.envs import EnvArena, Played, ending_of


class Batch(EnvArena):
    """Copy i is body i. It plays the episode of `seeds[i]`, and then waits for the others."""

    def __init__(self, env: Any, seeds: list[int], max_steps: int | None) -> None:
        try:
            super().__init__(env, seeds + [0] * (env.num_envs - len(seeds)), max_steps)
        except gymnasium.error.Error as error:
            raise TypeError(
                'Each copy needs its own seed. Use gym.make_vec(..., vectorization_mode="sync").'
            ) from error
        self.observation = _as_array(self.observation)
        if not isinstance(self.observation, np.ndarray):
            raise TypeError("A batch's observations must be one array. Wrap each copy in FlattenObservation.")
        self._choices = choices_in(env.single_action_space)
        self._resets_itself = env.metadata.get("autoreset_mode") is not AutoresetMode.DISABLED
        self._playing = np.arange(len(seeds))
        self._actions: list[np.ndarray] = []
        self._rewards = np.zeros(len(seeds))
        self._lengths = np.zeros(len(seeds), int)
        self._ends: list[tuple[float | None, str]] = [(None, "cut")] * len(seeds)

    def allow(self, steps: int) -> None:
        self._playing = self._playing[:steps]

    def observe(self) -> tuple[Any, ...]:
        is_full = len(self._playing) == self.env.num_envs
        self._rows = slice(None) if is_full else self._playing  # A slice spares a copy of each array.
        self._seen = self.observation[self._rows]
        return self._seen, self._playing

    def step(self, actions: Any) -> Transition:
        bodies = self._bodies = self._playing
        rows = self._rows
        chosen = np.full(self.env.num_envs, self._choices[0])
        chosen[rows] = all_checked(actions, len(bodies), self._choices)
        observations, rewards, terminated, truncated, self._info = self.env.step(chosen)
        self.observation = _as_array(observations).copy()
        self._was_reset = (terminated | truncated) & ("final_obs" in self._info)  # With same-step autoreset.
        following = self.observation.copy() if self._was_reset.any() else self.observation
        for body in np.flatnonzero(self._was_reset):
            following[body] = self._info["final_obs"][body]
        if not self._resets_itself and (terminated | truncated).any():
            self.env.reset(options={"reset_mask": terminated | truncated})
        self.steps += 1
        self.counted += len(bodies)
        self._actions.append(chosen)
        self._rewards[rows] += rewards[rows]
        self._lengths[rows] += 1
        truncated = truncated | (self.steps >= self.limit)
        has_ended = (terminated | truncated)[rows]
        has_goal = "is_success" in self._info.keys() | self._info.get("final_info", ())
        for body in bodies[has_ended].tolist():
            success = self._info_of(body).get("is_success") if has_goal else None
            self._ends[body] = None if success is None else float(success), ending_of(terminated[body], True)
        self._playing = bodies[~has_ended]
        self.is_over = not len(self._playing)
        fields = (array[rows] for array in (chosen.copy(), rewards.copy(), following, terminated.copy(), truncated))
        return Transition._make((self._seen, *fields, bodies))

    def infos(self) -> list[dict[str, Any]]:
        return [self._info_of(body) for body in self._bodies.tolist()]

    def played(self) -> list[Played]:
        actions = np.transpose(self._actions)
        return [
            Played(self.seed[body], reward, *self._ends[body], actions[body, :length].tolist())
            for body, (reward, length) in enumerate(zip(self._rewards.tolist(), self._lengths, strict=True))
        ]

    def _info_of(self, body: int) -> dict[str, Any]:
        """As one env would give it. A vector env has a mask `_name` beside each entry."""
        info = self._info["final_info"] if self._was_reset[body] else self._info
        names = [name for name in info if f"_{name}" in info and info[f"_{name}"][body]]
        own = {name: info[name][body] for name in names if not isinstance(info[name], dict)}
        if "events" in own and hasattr(self.env.unwrapped, "rule_names"):
            own["events"] = tuple(self.env.unwrapped.rule_names[rule] for rule in np.flatnonzero(own["events"]))
        return own


def _as_array(observations: Any) -> Any:
    """Gymnasium gives a batch of texts as a tuple."""
    is_text = isinstance(observations, tuple) and isinstance(observations[0], str)
    return np.array(observations, object) if is_text else observations
