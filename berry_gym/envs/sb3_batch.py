"""The batch env as a Stable-Baselines3 `VecEnv`. Importing this module imports SB3 and torch."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from berry_gym.envs.batch import BerryBatch
from berry_gym.envs.meta import MetaBatch
from berry_gym.envs.simulation_env import Info
from berry_gym.validation import require

if TYPE_CHECKING:
    from berry_gym.truth.replay import Change
    from berry_gym.truth.truth import Truth

vec_env = require("stable_baselines3.common.vec_env", "sb3")
Indices = int | Iterable[int] | None


class Sb3Batch(vec_env.VecEnv):  # type: ignore[name-defined]
    """A native batch behind SB3's `VecEnv` API."""

    def __init__(self, batch: BerryBatch | MetaBatch) -> None:
        if isinstance(batch, BerryBatch):
            if batch.legend.observation == "text":
                raise ValueError("SB3 reads no text. Use observation='objects', or 'pixels' with its CnnPolicy.")
            self.legend = batch.legend
        self.batch = batch
        super().__init__(batch.num_envs, batch.single_observation_space, batch.single_action_space)

    @property
    def truth(self) -> Truth:
        """The causal graph, exact effects and probes, as on a Gymnasium env."""
        if isinstance(self.batch, MetaBatch):
            raise AttributeError(f"{self.batch.task} is no grid world, so it has no truth. Score it with evaluate.")
        return self.batch.truth

    def reset(self) -> np.ndarray:
        options = {name: value for each in self._options for name, value in each.items()}
        self._reset_options()
        observations, _ = self.batch.reset(seed=list(self._seeds), options=options)
        self._reset_seeds()
        return observations

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[Info]]:
        observations, rewards, terminated, truncated, info = self.batch.step(self._actions)
        over = terminated | truncated
        ended = over.nonzero()[0].tolist()
        infos = self._infos(info, ended)
        for copy in ended:
            infos[copy]["terminal_observation"] = info["final_obs"][copy]
            infos[copy]["TimeLimit.truncated"] = bool(truncated[copy])
        return observations, rewards.astype(np.float32), over, infos

    def _infos(self, info: Info, ended: list[int]) -> list[Info]:
        """For each copy, the `info` that a single env would give for this step."""
        if isinstance(self.batch, MetaBatch):
            return [{} for _ in range(self.num_envs)]
        columns = {name: info[name] for name in ("events", "used", "is_success") if name in info}
        if ended:  # For a copy that has been reset, the step is in `final_info`.
            for name, column in columns.items():
                column[ended] = info["final_info"][name][ended]
        infos: list[Info]
        if "used" in columns:  # With info="arrays".
            rows = zip(columns["events"], columns["used"].tolist(), strict=True)
            infos = [{"events": events, "used": used} for events, used in rows]
        else:
            infos = [{"events": ()} for _ in range(self.num_envs)]
            rules, (copies, fired) = self.batch.world.ordered_rules, columns["events"].nonzero()
            for copy, rule in zip(copies.tolist(), fired.tolist(), strict=True):
                infos[copy]["events"] += (rules[rule].name,)
        if "is_success" in columns:
            succeeded = columns["is_success"].tolist()
            for copy in range(self.num_envs) if "used" in columns else ended:
                infos[copy]["is_success"] = succeeded[copy]
        return infos

    def get_images(self) -> Sequence[np.ndarray] | None:
        return self.batch.render()

    def render(self, mode: str | None = None) -> np.ndarray | str | None:
        if self.render_mode == "ansi" and mode in (None, "ansi"):
            return "\n\n".join(self.batch.render() or ())
        return super().render(mode)

    def get_attr(self, attr_name: str, indices: Indices = None) -> list[object]:
        if attr_name == "view":
            return [self.batch.views[copy] for copy in self._get_indices(indices)]
        if attr_name == "truth" and isinstance(self.batch, BerryBatch):  # Each copy has its own draw.
            truth, views = self.batch.truth, self.batch.views
            draws = (views[copy].choices for copy in self._get_indices(indices))
            return [truth.given(draw) if draw else truth for draw in draws]
        if attr_name in ("observation_space", "action_space"):
            attr_name = f"single_{attr_name}"
        return [getattr(self.batch, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: object, indices: Indices = None) -> None:
        raise NotImplementedError("The copies of a batch share their attributes; pass arguments to make_sb3_vec.")

    def env_method(self, method_name: str, *args: Change, indices: Indices = None, **kwargs: Change) -> list[Any]:
        if method_name == "render":
            frames = self.batch.render() or [None] * self.num_envs
            return [frames[copy] for copy in self._get_indices(indices)]
        if method_name != "intervene" or sorted(self._get_indices(indices)) != list(range(self.num_envs)):
            raise NotImplementedError(
                'The copies of a batch are not separate envs, so env_method takes only "render", and "intervene" '
                "for all of them. For separate envs, use SB3's make_vec_env."
            )
        if isinstance(self.batch, MetaBatch):
            raise NotImplementedError(f"{self.batch.task} has no intervene. Its actions are the interventions.")
        return list(self.batch.intervene(*args, **kwargs))

    def env_is_wrapped(self, wrapper_class: type, indices: Indices = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]

    def close(self) -> None:
        self.batch.close()
