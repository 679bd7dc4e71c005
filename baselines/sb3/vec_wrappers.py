"""What SB3's `VecNormalize`, `VecFrameStack` and `VecTransposeImage` do to observations, for any set of bodies."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cache
from itertools import takewhile
from typing import TYPE_CHECKING, Any

import numpy as np

from baselines.wrappers.logic import layers_in
from berry_gym.types import Env, Observation
from berry_gym.validation import require

if TYPE_CHECKING:
    from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, VecNormalize
    from stable_baselines3.common.vec_env.stacked_observations import StackedObservations

_PREPROCESSING = ("VecNormalize", "VecFrameStack", "VecTransposeImage")
_PASSIVE = ("VecMonitor", "VecCheckNan")


class VecPreprocessor:
    """Turns plain observations into a model's input, as its `wrappers` would. The wrappers are never changed.

    Attributes:
        wrappers: The model's preprocessing wrappers, from the inside out.
        normalizer: The `VecNormalize` among them, or None.
        shapes: For each wrapper, the shape of the observations that it takes.
    """

    def __init__(self, wrappers: Sequence[VecEnvWrapper]) -> None:
        self.wrappers = wrappers
        self.normalizer: VecNormalize | None = next((each for each in wrappers if _is(each, "VecNormalize")), None)
        self.shapes = [(each if _is(each, "VecNormalize") else each.venv).observation_space.shape for each in wrappers]
        self._stacks: dict[tuple[int, str, int], np.ndarray] = {}
        """The stacked frames, by the wrapper's index, the key in a dict observation, and the body."""

    @classmethod
    def of(cls, venv: VecEnv | None) -> VecPreprocessor:
        return cls(_preprocessing_among(layers_in(venv)))

    def observe(self, batch: Observation, bodies: Sequence[int]) -> Observation:
        """The model's input for each body's next observation. Stacking or transposing is never done twice."""
        for place, wrapper in enumerate(self.wrappers):
            is_done = isinstance(batch, np.ndarray) and batch.shape[1:] != self.shapes[place]
            if _is(wrapper, "VecNormalize"):
                batch = wrapper.normalize_obs(batch)
            elif is_done:
                continue
            elif _is(wrapper, "VecFrameStack"):
                batch = self._stacked(wrapper.stacked_obs, batch, bodies, place)
            else:
                batch = wrapper.transpose_observations(batch)
        return batch

    def end_episode(self) -> None:
        self._stacks.clear()

    def _stacked(
        self, stacking: StackedObservations, batch: Observation, bodies: Sequence[int], place: int, key: str = ""
    ) -> Observation:
        if isinstance(batch, dict):
            parts = stacking.sub_stacked_observations
            return {key: self._stacked(parts[key], rows, bodies, place, key) for key, rows in batch.items()}
        axis = stacking.stack_dimension
        empty = np.zeros(stacking.stacked_shape, batch.dtype)
        earlier = np.stack([self._stacks.get((place, key, body), empty) for body in bodies])
        stacks = np.concatenate([np.delete(earlier, slice(batch.shape[axis]), axis), batch], axis)
        self._stacks |= {(place, key, body): stack for body, stack in zip(bodies, stacks, strict=True)}
        return stacks


def has_env(venv: VecEnv | None) -> bool:
    """Whether there is an env under the wrappers. A `VecNormalize` that was pickled or copied has lost its env."""
    return not all(_is(layer, "VecEnvWrapper") for layer in layers_in(venv))


def split_preprocessing(env: Any) -> tuple[list[VecEnvWrapper], Any]:
    """The outermost preprocessing wrappers of a `VecEnv`, from the inside out, and the env under them."""
    outermost = takewhile(lambda layer: _is(layer, *_PREPROCESSING, *_PASSIVE), layers_in(env))
    wrappers = _preprocessing_among(outermost)
    return wrappers, wrappers[0].venv if wrappers else env


def env_inside(vec_env: VecEnv | None) -> Env | None:
    """The first env of an SB3 `VecEnv`, or its batch. None if there is none in this process."""
    inner: Any = getattr(vec_env, "unwrapped", None)
    return inner.envs[0] if hasattr(inner, "envs") else getattr(inner, "batch", None)


def as_batch(observations: Sequence[Observation]) -> Observation:
    """Observations as a `VecEnv` gives them: an array, or a dict of arrays."""
    if isinstance(observations[0], dict):
        return {key: np.array([each[key] for each in observations]) for key in observations[0]}
    return np.asarray(observations)


def row_of(batch: Observation, row: int) -> Observation:
    """One observation of a batch."""
    return {key: rows[row] for key, rows in batch.items()} if isinstance(batch, dict) else batch[row]


def _preprocessing_among(layers: Iterable[Any]) -> list[VecEnvWrapper]:
    """`layers` go from the outside in, and the result from the inside out."""
    return [layer for layer in layers if _is(layer, *_PREPROCESSING)][::-1]


def _is(layer: object, *names: str) -> bool:
    return isinstance(layer, _classes(names))


@cache
def _classes(names: tuple[str, ...]) -> tuple[type, ...]:
    return tuple(getattr(require("stable_baselines3.common.vec_env", "sb3"), name) for name in names)
