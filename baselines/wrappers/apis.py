"""A wrapper's `Logic` behind each API: Gymnasium's env, Gymnasium's vector env, and SB3's `VecEnv`."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, ClassVar, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorWrapper
from gymnasium.vector.utils import batch_space

from baselines.wrappers.logic import Logic
from berry_gym.types import Env, Json, Observation
from berry_gym.validation import require

_ONLY_COPY = np.zeros(1, np.int64)


class _HasLogic:
    """The part of a wrapper that is the same under every API."""

    LOGIC: ClassVar[type[Logic]]
    SHARED: ClassVar[tuple[str, ...]] = ()
    """The attributes of the logic that the wrapper exposes as its own."""

    def _make_logic(self, env: Env, count: int) -> Logic:
        self._logic = self.LOGIC(env, count)
        vars(self).update({name: getattr(self._logic, name) for name in self.SHARED})
        return self._logic

    def frozen(self) -> AbstractContextManager[None]:
        """A context that leaves the wrapper as it was. `evaluate` and probes enter it."""
        return self._logic.frozen()


class AnyApiWrapper(_HasLogic, gym.Wrapper[Observation, Any, Observation, int], gym.utils.RecordConstructorArgs):
    """A Gymnasium wrapper. Called on a vector env or a `VecEnv`, the class returns a wrapper of that API instead."""

    def __new__(cls, env: Env | None = None) -> Any:
        if not hasattr(env, "num_envs"):
            return super().__new__(cls)
        return _batch_class(cls, is_sb3=hasattr(env, "env_method"))(env)  # type: ignore[arg-type]

    def __init__(self, env: Env) -> None:
        if not isinstance(env, gym.Env):
            raise TypeError(f"{type(self).__name__} wraps a Gymnasium env, a vector env or a VecEnv, not {env!r}.")
        gym.utils.RecordConstructorArgs.__init__(self)
        gym.Wrapper.__init__(self, env)
        logic = self._make_logic(env, 1)
        self.observation_space = logic.observation_space
        self.action_space = logic.action_space
        self.is_fixed = not env.has_wrapper_attr("frozen") or (
            env.has_wrapper_attr("is_fixed") and env.get_wrapper_attr("is_fixed")
        )
        """Whether neither this wrapper nor one inside it learns from one episode to the next."""
        self._planned: tuple[int, int] | None = None
        """The action that `action` was last given in this tick, and its answer."""

    def reset(self, *, seed: int | None = None, options: Json | None = None) -> tuple[Observation, Json]:
        """Reset the env, and forget the last episode."""
        observation, info = self.env.reset(seed=seed, options=options)
        self._planned = None
        return self._logic.reset(observation[None], _ONLY_COPY, seed)[0], info

    def action(self, action: int) -> int:
        """The action that `step` will pass on for this one."""
        action = np.asarray(action).item()
        if self._planned is None or self._planned[0] != action:
            self._planned = action, self._logic.act(np.array([action]), _ONLY_COPY).item()
        return self._planned[1]

    def step(self, action: int) -> tuple[Observation, SupportsFloat, bool, bool, Json]:
        """Play one step of the env."""
        inner_action = self.action(action)
        self._planned = None
        observation, reward, terminated, truncated, info = self.env.step(inner_action)
        outcome = np.array([float(reward)]), np.array([terminated]), np.array([truncated])
        return self._logic.step(observation[None], outcome, _ONLY_COPY)[0], reward, terminated, truncated, info


class _Batch(_HasLogic):
    """The part that the wrappers of vector envs and of `VecEnv`s share."""

    num_envs: Any

    def _act(self, actions: Sequence[int], playing: np.ndarray) -> np.ndarray:
        given = np.asarray(actions)
        if given.shape != (self.num_envs,):
            raise ValueError(f"Give one action for each of the {self.num_envs} copies, not an array of {given.shape}.")
        inner = np.full(self.num_envs, self._logic.action_space.start)
        inner[playing] = self._logic.act(given[playing], playing)
        return inner

    def _step_and_reset(
        self, observations: np.ndarray, finals: dict[int, np.ndarray], outcome: Sequence[np.ndarray]
    ) -> np.ndarray:
        """Wrap a step with same-step autoreset. `finals` has each ended copy's last observation, and is wrapped too."""
        ended = np.array(list(finals), np.int64)
        following = observations.copy()
        if finals:
            following[ended] = list(finals.values())
        wrapped = self._logic.step(following, outcome, np.arange(self.num_envs))
        if finals:
            finals.update(zip(list(finals), wrapped[ended], strict=True))
            wrapped[ended] = self._logic.reset(observations[ended], ended)
        return wrapped


class _Vector(_Batch, VectorWrapper):
    def __init__(self, env: Any) -> None:
        VectorWrapper.__init__(self, env)
        logic = self._make_logic(env, env.num_envs)
        self.single_observation_space = logic.observation_space
        self.single_action_space = logic.action_space
        self.observation_space = batch_space(logic.observation_space, env.num_envs)
        self.action_space = batch_space(logic.action_space, env.num_envs)
        self._mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self._resets_next = np.zeros(env.num_envs, bool)

    def reset(self, *, seed: Any = None, options: Json | None = None) -> tuple[np.ndarray, Json]:
        everyone = np.arange(self.num_envs)
        copies = everyone[(options or {}).get("reset_mask", slice(None))]  # SyncVectorEnv takes it out of `options`.
        observations, info = self.env.reset(seed=seed, options=options)
        self._resets_next[copies] = False
        self._logic.reset(observations[copies], copies, seed if np.ndim(seed) == 0 else seed[0])
        return self._logic.observe(observations, everyone), info

    def step(self, actions: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, Json]:
        playing = np.flatnonzero(~self._resets_next)
        observations, *outcome, info = self.env.step(self._act(actions, playing))
        rewards, terminated, truncated = outcome
        if len(playing) == self.num_envs:
            ended = np.flatnonzero(terminated | truncated).tolist() if self._mode is AutoresetMode.SAME_STEP else ()
            finals = {copy: info["final_obs"][copy] for copy in ended}
            wrapped = self._step_and_reset(observations, finals, outcome)
            for copy, final in finals.items():
                info["final_obs"][copy] = final
        else:
            restarted = np.flatnonzero(self._resets_next)
            self._logic.step(observations[playing], [part[playing] for part in outcome], playing)
            self._logic.reset(observations[restarted], restarted)
            wrapped = self._logic.observe(observations, np.arange(self.num_envs))
        self._resets_next = (terminated | truncated) & (self._mode is AutoresetMode.NEXT_STEP)
        return wrapped, rewards, terminated, truncated, info


class _Sb3(_Batch):
    """The wrapper of a `VecEnv`. `_batch_class` adds `VecEnvWrapper` as a base, so that SB3 is imported late."""

    venv: Any

    def __init__(self, venv: Any) -> None:
        logic = self._make_logic(venv, venv.num_envs)
        super().__init__(venv, logic.observation_space, logic.action_space)  # type: ignore[call-arg]

    def reset(self) -> np.ndarray:
        seed = self.venv.unwrapped._seeds[0]  # The reset clears them.
        return self._logic.reset(self.venv.reset(), np.arange(self.num_envs), seed)

    def step_async(self, actions: Sequence[int]) -> None:
        self.venv.step_async(self._act(actions, np.arange(self.num_envs)))

    def step_wait(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[Json]]:
        observations, rewards, over, infos = self.venv.step_wait()
        finals = {copy: infos[copy]["terminal_observation"] for copy in np.flatnonzero(over).tolist()}
        truncated = np.zeros_like(over)
        truncated[over] = [infos[copy].get("TimeLimit.truncated", False) for copy in finals]
        wrapped = self._step_and_reset(observations, finals, (rewards, over & ~truncated, truncated))
        for copy, final in finals.items():
            infos[copy]["terminal_observation"] = final
        return wrapped, rewards, over, infos


@cache
def _batch_class(single: type[AnyApiWrapper], is_sb3: bool) -> type:
    bases = (_Sb3, require("stable_baselines3.common.vec_env", "sb3").VecEnvWrapper) if is_sb3 else (_Vector,)
    members = {name: getattr(single, name) for name in ("LOGIC", "SHARED", "__doc__")}
    return type(single.__name__, bases, members)
