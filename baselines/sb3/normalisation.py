"""Finds out whether a loaded SB3 model was trained under `VecNormalize`, whose statistics are not in its file."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np

from baselines.sb3.vec_wrappers import row_of
from berry_gym.validation import require

if TYPE_CHECKING:
    from stable_baselines3.common.base_class import BaseAlgorithm
    from stable_baselines3.common.vec_env import VecNormalize

_FEWEST_OBSERVATIONS = 1000
"""A `VecNormalize` that has seen this many observations is accepted: it may have been frozen early in training."""
_LONGEST_ONE_HOT = 32
_ROUNDING = 1e-4
"""The relative error allowed in `_saw_a_one_hot`. Raw inputs give about 1e-7, and normalised ones 0.2 or more."""


def refuse_missing_statistics(model: BaseAlgorithm, noted: bool | None) -> None:
    """Refuse a model that has no `VecNormalize`, and was or may have been trained under one.

    Args:
        model: The model.
        noted: Whether `sb3_agent` trained it on normalised observations. None for any other model.
    """
    if noted or _shows_normalisation(model):
        raise ValueError(
            "This model was trained under VecNormalize and loaded without it, so it would misread observations. "
            "Load it with env=VecNormalize.load(path, venv), or with env=VecNormalize(venv, norm_obs=False) if only "
            "rewards were scaled."
        )
    has_lost_evidence = model._last_original_obs is not None and model._last_obs is None
    if noted is None and has_lost_evidence and _may_be_normalised(model):
        raise ValueError(
            f"This {type(model).__name__} may have been trained under VecNormalize, and would then misread "
            "observations. If it was, load it with env=VecNormalize.load(path, venv). If it was not, pass "
            "force_reset=False to load or set_env, so that SB3 keeps the last observation, which shows the scaling."
        )


def refuse_empty_statistics(normalizer: VecNormalize | None, steps: int) -> None:
    """Refuse a `VecNormalize` that has seen too few observations to be that of a training of this many steps."""
    if normalizer is None or not normalizer.norm_obs:
        return
    statistics = normalizer.obs_rms
    seen = int(min(each.count for each in (statistics.values() if isinstance(statistics, dict) else [statistics])))
    if seen < min(steps / 2, _FEWEST_OBSERVATIONS):
        raise ValueError(
            f"This model was trained for {steps:,} steps, and its VecNormalize has seen {seen:,} observations. Those "
            "are not the statistics of its training, so it would misread the world. Save them with "
            "model.get_vec_normalize_env().save(path), and load the model with env=VecNormalize.load(path, venv)."
        )


def _shows_normalisation(model: BaseAlgorithm) -> bool:
    """Under `VecNormalize`, SB3 stores the last observation of training both raw and scaled."""
    raw: Any = model._last_original_obs
    if raw is None or not hasattr(model, "replay_buffer"):
        return raw is not None
    # An off-policy model always stores both. A scaled observation is recognised by lying outside the space's bounds.
    if model._last_obs is None:
        return False
    space = model.observation_space
    copies = len(next(iter(raw.values())) if isinstance(raw, dict) else raw)
    return any(row_of(raw, copy) in space and row_of(model._last_obs, copy) not in space for copy in range(copies))


def _may_be_normalised(model: BaseAlgorithm) -> bool:
    """Whether the model's space and its optimiser leave it open that it learned from normalised observations."""
    space = model.observation_space
    is_image = require("stable_baselines3.common.preprocessing", "sb3").is_image_space  # VecNormalize makes it floats.
    parts = space.values() if isinstance(space, gym.spaces.Dict) else [space]
    if not model._n_updates or not any(isinstance(part, gym.spaces.Box) and not is_image(part) for part in parts):
        return False
    return not (isinstance(space, gym.spaces.Box) and _saw_a_one_hot(model))


def _saw_a_one_hot(model: BaseAlgorithm) -> bool:
    """Whether some adjacent inputs of the network summed to 1 in training, as the entries of our heading do.

    Normalised inputs have a mean of 0, so they cannot. If inputs sum to 1, the gradients of their weights in the first
    layer sum to the gradient of its bias. So do Adam's running means of those gradients, which SB3 saves.
    """
    state = getattr(getattr(model.policy, "optimizer", None), "state", {})
    means = [state.get(parameter, {}).get("exp_avg") for parameter in model.policy.parameters()][:2]
    if [getattr(mean, "ndim", None) for mean in means] != [2, 1]:
        return False
    of_weights, of_bias = (mean.cpu().double().numpy() for mean in means)
    totals = np.pad(of_weights, ((0, 0), (1, 0))).cumsum(axis=1)
    sums = np.hstack([totals[:, length:] - totals[:, :-length] for length in range(1, _LONGEST_ONE_HOT + 1)])
    errors = np.linalg.norm(sums - of_bias[:, None], axis=0)
    return bool(errors.min() < _ROUNDING * np.linalg.norm(of_bias))
