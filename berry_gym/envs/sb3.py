"""The batch env as a Stable-Baselines3 `VecEnv`. Importing this module imports SB3 and torch."""

from __future__ import annotations

from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from berry_gym.envs.batch import BerryBatch
from berry_gym.validation import require, whole

vec_env = require("stable_baselines3.common.vec_env", "sb3")


def make_sb3_vec(world: Any, num_envs: int, seed: int | None = None, **arguments: Any) -> Any:
    """`num_envs` copies of a world for SB3, with episode statistics. It takes the arguments of `gym.make`."""
    if "autoreset_mode" in arguments:
        raise ValueError("SB3 starts a copy's next episode in the same step, so make_sb3_vec takes no autoreset_mode.")
    envs = Sb3Batch(BerryBatch(num_envs, world, AutoresetMode.SAME_STEP, **arguments))
    if seed is not None:
        envs.seed(whole("A seed", seed, 0))
    return vec_env.VecMonitor(envs)


class Sb3Batch(vec_env.VecEnv):  # type: ignore[name-defined]
    def __init__(self, batch: BerryBatch) -> None:
        if batch.legend.observation == "text":
            raise ValueError("SB3 reads no text. Use observation='objects', or 'pixels' with its CnnPolicy.")
        self.batch = batch
        self.legend = batch.legend
        super().__init__(batch.num_envs, batch.single_observation_space, batch.single_action_space)

    def reset(self) -> np.ndarray:
        options = {name: value for each in self._options for name, value in each.items()}
        self._reset_options()
        observations, _ = self.batch.reset(seed=list(self._seeds), options=options)
        self._reset_seeds()
        return observations

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        observations, rewards, terminated, truncated, info = self.batch.step(self._actions)
        over = terminated | truncated
        told = {name: info[name] for name in ("events", "used", "is_success") if name in info}
        for name in told if over.any() else ():  # For a copy that has begun anew, the step is in `final_info`.
            told[name][over] = info["final_info"][name][over]
        infos: list[dict[str, Any]] = [{"events": ()} for _ in range(self.num_envs)]
        names = self.batch.rule_names
        for copy, rule in np.argwhere(told["events"]).tolist():
            infos[copy]["events"] += (names[rule],)
        for copy, used in enumerate(told.get("used", ())):  # With info="arrays".
            infos[copy] = {name: column[copy] for name, column in told.items()} | {"used": int(used)}
        for copy in np.flatnonzero(over).tolist():
            infos[copy]["terminal_observation"] = info["final_obs"][copy]
            infos[copy]["TimeLimit.truncated"] = bool(truncated[copy])
            if "is_success" in told:
                infos[copy]["is_success"] = bool(told["is_success"][copy])
        return observations, rewards.astype(np.float32), over, infos

    def get_images(self) -> Any:
        return self.batch.render()

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(self.batch, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        raise NotImplementedError("The copies of a batch share their attributes; pass arguments to make_sb3_vec.")

    def env_method(self, method_name: str, *args: Any, indices: Any = None, **kwargs: Any) -> list[Any]:
        if method_name != "intervene" or sorted(self._get_indices(indices)) != list(range(self.num_envs)):
            raise NotImplementedError(
                'The copies of a batch are not separate envs, so env_method takes only "intervene", for all of them. '
                "For separate envs, use SB3's make_vec_env."
            )
        return list(self.batch.intervene(*args, **kwargs))

    def env_is_wrapped(self, wrapper_class: type, indices: Any = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]

    def close(self) -> None:
        self.batch.close()
