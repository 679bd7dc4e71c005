"""SB3's DQN."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from baselines.sb3.learner import Sb3Learner, forward, layers_of, relu, widths
from berry_gym import Transition
from berry_gym.validation import number, require, whole


class DqnAgent(Sb3Learner):
    """Stable-Baselines3's deep Q-network."""

    def __init__(
        self,
        env: Any,
        *,
        seed: int = 0,
        learning_rate: float = 1e-3,
        gamma: float = 0.9,
        batch_size: int = 128,
        train_freq: int | None = None,
        buffer_size: int = 100_000,
        learning_starts: int = 200,
        target_update_interval: int = 250,
        exploration_fraction: float = 0.3,
        exploration_final_eps: float = 0.05,
        net_arch: Sequence[int] = (128, 128),
    ) -> None:
        """The settings have SB3's names and meanings. Its defaults suit Atari; ours are for the small worlds.

        With no `train_freq`, a short run trains after every step, and a run of 40,000 or more after every eighth.
        """
        settings = {
            "learning_rate": number("learning_rate", learning_rate, 0, 1),
            "gamma": number("gamma", gamma, 0, 1),
            "exploration_fraction": number("exploration_fraction", exploration_fraction, 0, 1),
            "exploration_final_eps": number("exploration_final_eps", exploration_final_eps, 0, 1),
            "batch_size": whole("batch_size", batch_size),
            "buffer_size": whole("buffer_size", buffer_size),
            "target_update_interval": whole("target_update_interval", target_update_interval),
            "train_freq": None if train_freq is None else whole("train_freq", train_freq),
            "learning_starts": whole("learning_starts", learning_starts, 0),
            "net_arch": widths(net_arch),
        }
        super().__init__(env, seed, settings)

    def act(self, observation: Any, body: int = 0) -> int:
        seen = self._senses_of(body).see(observation)
        epsilon = self.settings["exploration_final_eps"]
        if self._steps < (until := self.settings["exploration_fraction"] * self._horizon):
            epsilon += (1 - epsilon) * (1 - self._steps / until)
        if not self.is_frozen and self._rng.random() < epsilon:
            return self._first_action + int(self._rng.integers(self._actions))
        return self._first_action + int(forward(self._layers, relu, seen).argmax())

    def _build(self, env: gym.Env[Any, Any]) -> Any:
        settings = self.settings
        return require("stable_baselines3", "sb3").DQN(
            "MlpPolicy",
            env,
            learning_rate=settings["learning_rate"],
            buffer_size=settings["buffer_size"],
            gamma=settings["gamma"],
            policy_kwargs={"net_arch": settings["net_arch"], "optimizer_kwargs": {"fused": True}},
            device="cpu",
        )

    def _read_weights(self) -> None:
        self._layers = layers_of(*self.model.q_net.q_net)

    def _learn(self, transition: Transition) -> None:
        settings, (seen, action, reward, following, terminated, *_) = self.settings, transition
        self.model.replay_buffer.add(seen, following, np.array(action), reward, terminated, [{}])
        if self._steps % settings["target_update_interval"] == 0:
            self.model.q_net_target.load_state_dict(self.model.q_net.state_dict())
        every = settings["train_freq"] or max(1, min(8, self._horizon // 5000))
        if self._steps > settings["learning_starts"] and self._steps % every == 0:
            with self._alone():
                self.model.train(gradient_steps=1, batch_size=settings["batch_size"])
            self._read_weights()
