"""SB3's DQN, alone and inside the causal wrappers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

from baselines import storage
from baselines.causal.model import CausalAnswers, CausalModel
from baselines.sb3.learner import Sb3Learner, forward, layers_of, relu, widths
from baselines.sb3.preprocessing import with_causal_wrappers
from baselines.sb3.replay import ReplayFeeder
from berry_gym import Transition
from berry_gym.display import inherits_settings
from berry_gym.storage import replacing
from berry_gym.types import Env, Observation
from berry_gym.validation import number, require, whole

if TYPE_CHECKING:
    from stable_baselines3 import DQN

_PASSED_TO_SB3 = ("learning_rate", "buffer_size", "gamma", "batch_size", "learning_starts", "target_update_interval")
"""The agent applies the other settings itself."""


class DqnAgent(Sb3Learner):
    """Stable-Baselines3's deep Q-network.

    The settings have SB3's names and meanings. SB3's defaults suit Atari; these are for the small worlds.

    Attributes:
        model: SB3's model.
        settings: The settings, by name.
    """

    def __init__(
        self,
        env: Env,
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
        """Make an untrained agent.

        Args:
            env: The env to play. Its observations are anything that Gymnasium can flatten.
            seed: Fixes the first weights and all random choices.
            learning_rate: The rate at the start. It falls in a straight line, to a twentieth at the run's end.
            gamma: The discount factor.
            batch_size: The number of transitions in a gradient step.
            train_freq: The steps between gradient steps. The default grows with the run: 1 under 10,000 steps, and 8
                from 40,000.
            buffer_size: The size of the replay buffer.
            learning_starts: The steps before the first gradient step.
            target_update_interval: The steps between updates of the target network.
            exploration_fraction: The share of the run over which epsilon falls from 1 to its final value.
            exploration_final_eps: The final probability of a random action.
            net_arch: The widths of the hidden layers.

        Raises:
            ValueError: If a setting is out of range, or the env gives pixels or text.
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
        self._feeder = ReplayFeeder(self.model)

    def act(self, observation: Observation, body: int = 0) -> int:
        """Choose an action, epsilon-greedily. Frozen, it takes the best one.

        Args:
            observation: What the body sees.
            body: The body's number in a population, or the copy's in a batch.

        Returns:
            One of the env's actions.
        """
        seen = self._preprocessor_of(body).observe(observation)
        epsilon = self.settings["exploration_final_eps"]
        until = self.settings["exploration_fraction"] * self._horizon
        if self._steps < until:
            epsilon += (1 - epsilon) * (1 - self._steps / until)
        if not self.is_frozen and self._rng.random() < epsilon:
            return self._first_action + int(self._rng.integers(self._actions))
        return self._first_action + int(forward(self._layers, relu, seen).argmax())

    def _build(self, env: Env) -> DQN:
        passed = {name: self.settings[name] for name in _PASSED_TO_SB3}
        policy = {"net_arch": self.settings["net_arch"], "optimizer_kwargs": {"fused": True}}
        return require("stable_baselines3", "sb3").DQN("MlpPolicy", env, policy_kwargs=policy, device="cpu", **passed)

    def _read_weights(self) -> None:
        self._layers = layers_of(*self.model.q_net.q_net)

    def _learn(self, transition: Transition) -> None:
        every = self.settings["train_freq"] or max(1, min(8, self._horizon // 5000))
        self.model.train_freq = self.model.train_freq._replace(frequency=every)
        if self._feeder.feed(transition, self._steps, self._horizon, self._isolated):
            self._read_weights()


@inherits_settings
class CausalDqnAgent(CausalAnswers, DqnAgent):
    """`dqn` with a causal model's predictions as `features`, as `shaping`, or as both. Other settings are `dqn`'s.

    It needs one of berry-gym's worlds, with observations that the legend describes.

    Attributes:
        model: SB3's model.
        causal_model: The `CausalModel` that it learns beside the network.
        settings: The settings, by name.
    """

    prior_knowledge = "which way an object lies, and that nearer is better"

    def __init__(
        self, env: Env, *, features: bool = True, shaping: bool = True, most_parents: int = 4, **settings: Any
    ) -> None:
        """Make an untrained agent.

        Args:
            features: Whether the network sees the causal model's predictions, by `CausalFeatures`.
            shaping: Whether those predictions shape its rewards, by `CausalShaping`.
            most_parents: The most causes that the causal model gives one outcome.
        """
        if not (isinstance(features, bool) and isinstance(shaping, bool)):
            raise ValueError(f"features and shaping must each be true or false, not {features!r} and {shaping!r}.")
        self.causal_model = CausalModel(env, most_parents=most_parents)
        self._wrappers = {"features": features, "shaping": shaping}
        super().__init__(env, **settings)
        self.settings |= self._wrappers | self.causal_model.settings

    def wrap(self, env: Env) -> Env:
        """Put the causal wrappers around `env`."""
        gamma = self.settings["gamma"]
        return with_causal_wrappers(env, self.causal_model, gamma=gamma, learn=not self.is_frozen, **self._wrappers)

    def save(self, folder: storage.Folder) -> None:
        with replacing(folder) as scratch:
            super().save(scratch)
            self.causal_model.save(scratch)

    @classmethod
    def load(cls, folder: storage.Folder, env: Env) -> Self:
        agent = super().load(folder, env)
        agent.causal_model = CausalModel.load(folder, env)
        agent._preprocessors.clear()  # They were wrapped around the empty model.
        return agent
