"""Feeds given steps to an off-policy SB3 model, as its own `learn` does with the steps that it takes itself."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

import numpy as np

from baselines.sb3.vec_wrappers import as_batch
from berry_gym import Transition
from berry_gym.validation import require

if TYPE_CHECKING:
    from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm


class ReplayFeeder:
    """Does what SB3's loop does after each env step: store the step, update the schedules, and train when due."""

    def __init__(self, model: OffPolicyAlgorithm) -> None:
        self.model = model
        model.set_logger(require("stable_baselines3.common.logger", "sb3").Logger(None, []))
        self._has_added = False
        self._trained_at = 0
        self._returns: dict[int, np.ndarray] = {}
        """Each body's discounted return. `VecNormalize` scales rewards by its standard deviation."""

    def feed(
        self, transition: Transition, steps: int, horizon: int, isolated: Callable[[], AbstractContextManager[None]]
    ) -> bool:
        """Store step number `steps` of `horizon`, and train inside `isolated()` if due. Returns whether it trained."""
        model = self.model
        has_ended = self._store(transition)
        model.num_timesteps = steps
        model._episode_num += has_ended
        model._update_current_progress_remaining(min(steps, horizon), horizon)
        model._on_step()  # It updates the target network and the rate of exploration.
        frequency, unit = model.train_freq
        is_due = steps % frequency == 0 if unit.value == "step" else has_ended and model._episode_num % frequency == 0
        if not is_due:
            return False
        gradient_steps = model.gradient_steps if model.gradient_steps >= 0 else steps - self._trained_at
        self._trained_at = steps
        if steps <= model.learning_starts or not gradient_steps:
            return False
        with isolated():
            model.train(gradient_steps=gradient_steps, batch_size=model.batch_size)
        return True

    def end_episode(self) -> None:
        """Store an episode that was cut short as truncated, so that no n-step return runs on into the next."""
        buffer = self.model.replay_buffer
        if self._has_added and not buffer.dones[buffer.pos - 1]:
            buffer.dones[buffer.pos - 1] = buffer.timeouts[buffer.pos - 1] = True
        self._returns.clear()

    def _store(self, transition: Transition) -> bool:
        """Returns whether the episode has ended. The buffer holds values from before `VecNormalize`."""
        seen, action, reward, following, terminated, truncated, body = transition
        model = self.model
        needs_one_body = getattr(model, "n_steps", 1) > 1 or model.optimize_memory_usage
        if body and needs_one_body:
            raise ValueError("With n_steps or optimize_memory_usage, a model learns from one body only. Give one env.")
        has_ended = bool(terminated or truncated)
        batch = as_batch([seen])
        infos = [{"TimeLimit.truncated": truncated and not terminated}]
        model.replay_buffer.add(batch, as_batch([following]), np.array([action]), reward, has_ended, infos)
        self._has_added = True
        if (normalizer := model.get_vec_normalize_env()) is None or not normalizer.training:
            return has_ended
        if normalizer.norm_obs and isinstance(batch, dict):
            for key, statistics in normalizer.obs_rms.items():
                statistics.update(batch[key])
        elif normalizer.norm_obs:
            normalizer.obs_rms.update(batch)
        normalizer.returns = self._returns.get(body, np.zeros(1))
        normalizer._update_reward(np.array([reward]))
        self._returns[body] = np.zeros(1) if has_ended else normalizer.returns
        return has_ended
