"""SB3's PPO, and sb3-contrib's PPO with an LSTM."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from baselines.sb3.learner import Sb3Learner, forward, layers_of, widths
from berry_gym import Transition
from berry_gym.bounds import number, whole
from berry_gym.extras import require


class Thought(NamedTuple):
    """The networks' answer to one observation. A memory is None at the start of an episode, and without an LSTM."""

    log_chances: np.ndarray
    value: float
    memory_before: Any
    memory_after: Any


class PpoAgent(Sb3Learner):
    """Stable-Baselines3's proximal policy optimisation."""

    def __init__(
        self,
        env: Any,
        *,
        seed: int = 0,
        learning_rate: float = 2e-3,
        gamma: float = 0.9,
        gae_lambda: float = 0.6,
        n_steps: int = 2048,
        batch_size: int = 256,
        n_epochs: int = 6,
        clip_range: float = 0.2,
        ent_coef: float = 0.02,
        net_arch: Sequence[int] = (64, 64),
    ) -> None:
        """The settings have SB3's names and meanings, with defaults tuned on the small worlds."""
        settings = {
            "learning_rate": number("learning_rate", learning_rate, 0, 1),
            "gamma": number("gamma", gamma, 0, 1),
            "gae_lambda": number("gae_lambda", gae_lambda, 0, 1),
            "clip_range": number("clip_range", clip_range, 0, 1),
            "ent_coef": number("ent_coef", ent_coef, 0, 1),
            "n_steps": whole("n_steps", n_steps, 2),
            "batch_size": whole("batch_size", batch_size, 2),
            "n_epochs": whole("n_epochs", n_epochs),
            "net_arch": widths(net_arch),
        }
        super().__init__(env, seed, settings)
        self._thoughts: dict[int, Thought] = {}
        self._acted: set[int] = set()
        self._paths: list[list[tuple[Transition, Thought]]] = []
        """The rollout: stretches of steps, each of one body in one episode."""
        self._open_paths: dict[int, list[tuple[Transition, Thought]]] = {}
        self._collected = 0

    def begin(self, total_steps: int) -> None:
        super().begin(total_steps)
        if self._collected + total_steps < self.settings["n_steps"]:
            warnings.warn(
                f"PPO learns once in n_steps={self.settings['n_steps']} steps, so it learns nothing in a run of "
                f"{total_steps}. Run longer, or lower n_steps.",
                stacklevel=2,
            )

    def act(self, observation: Any, body: int = 0) -> int:
        """Drawn from the policy, frozen or not: that is the policy which PPO improves."""
        thought = self._advance(self._senses_of(body).see(observation), body)
        self._acted.add(body)
        return self._first_action + int((thought.log_chances + self._rng.gumbel(size=self._actions)).argmax())

    def end_episode(self) -> None:
        super().end_episode()
        self._thoughts, self._acted, self._open_paths = {}, set(), {}

    @contextmanager
    def frozen(self) -> Iterator[None]:
        before = self._thoughts, self._acted, self._open_paths
        self._thoughts, self._acted, self._open_paths = {}, set(), {}
        try:
            with super().frozen():
                yield
        finally:
            self._thoughts, self._acted, self._open_paths = before

    def _build(self, env: gym.Env[Any, Any]) -> Any:
        return require("stable_baselines3", "sb3").PPO("MlpPolicy", env, **self._arguments())

    def _arguments(self, **policy: Any) -> dict[str, Any]:
        policy |= {"net_arch": self.settings["net_arch"], "optimizer_kwargs": {"fused": True, "eps": 1e-5}}
        passed = {name: value for name, value in self.settings.items() if name not in policy}
        return {**passed, "policy_kwargs": policy, "device": "cpu"}

    def _read_weights(self) -> None:
        policy = self.model.policy
        self._actor = layers_of(*policy.mlp_extractor.policy_net, policy.action_net)
        self._critic = layers_of(*policy.mlp_extractor.value_net, policy.value_net)

    def _remember(self, seen: np.ndarray, memory: Any) -> tuple[np.ndarray, np.ndarray, Any]:
        """The actor's input, the critic's input, and the new memory."""
        return seen, seen, None

    def _think(self, seen: np.ndarray, memory: Any) -> Thought:
        for_actor, for_critic, new_memory = self._remember(seen, memory)
        logits = forward(self._actor, np.tanh, for_actor)
        value = float(forward(self._critic, np.tanh, for_critic)[0])
        return Thought(logits - np.logaddexp.reduce(logits), value, memory, new_memory)

    def _advance(self, seen: np.ndarray, body: int) -> Thought:
        last = self._thoughts.get(body)
        self._thoughts[body] = self._think(seen, last.memory_after if last else None)
        return self._thoughts[body]

    def _learn(self, transition: Transition) -> None:
        body = transition.body
        # In a demonstration `act` was not asked.
        thought = self._thoughts[body] if body in self._acted else self._advance(transition.observation, body)
        self._acted.discard(body)
        if body not in self._open_paths:
            self._paths.append(self._open_paths.setdefault(body, []))
        self._open_paths[body].append((transition, thought))
        if transition.terminated or transition.truncated:
            del self._open_paths[body], self._thoughts[body]
        self._collected += 1
        if self._collected == self.settings["n_steps"]:
            self._fill(self.model.rollout_buffer)
            with self._alone():
                self._train()
            self._read_weights()
            self._paths, self._open_paths, self._collected = [], {}, 0

    def _train(self) -> None:
        self.model.train()

    def _fill(self, buffer: Any) -> None:
        """Lay the paths end to end. One that stops short of a terminal state is paid the value of where it stopped."""
        buffer.reset()
        steps = [step for path in self._paths for step in path]
        buffer.observations[:, 0] = [transition.observation for transition, _ in steps]
        buffer.actions[:, 0, 0] = [transition.action for transition, _ in steps]
        buffer.rewards[:, 0] = [transition.reward for transition, _ in steps]
        buffer.values[:, 0] = [thought.value for _, thought in steps]
        buffer.log_probs[:, 0] = [thought.log_chances[transition.action] for transition, thought in steps]
        ends = np.cumsum([len(path) for path in self._paths])
        buffer.episode_starts[ends[:-1]] = 1
        for end in ends:
            last, thought = steps[end - 1]
            if not last.terminated:
                rest = self._think(last.next_observation, thought.memory_after).value
                buffer.rewards[end - 1] += self.settings["gamma"] * rest
        buffer.pos, buffer.full = len(steps), True
        buffer.compute_returns_and_advantage(require("torch", "sb3").zeros(1), dones=np.ones(1))


class RecurrentPpoAgent(PpoAgent):
    """PPO with an LSTM, from sb3-contrib: it can remember what it no longer sees."""

    def __init__(self, env: Any, *, seed: int = 0, lstm_hidden_size: int = 64, **settings: Any) -> None:
        """Takes the settings of `PpoAgent` too."""
        self._width = whole("lstm_hidden_size", lstm_hidden_size)
        super().__init__(env, seed=seed, **settings)
        self.settings["lstm_hidden_size"] = self._width

    def _build(self, env: gym.Env[Any, Any]) -> Any:
        arguments = self._arguments(lstm_hidden_size=self._width)
        return require("sb3_contrib", "sb3").RecurrentPPO("MlpLstmPolicy", env, **arguments)

    def _read_weights(self) -> None:
        super()._read_weights()
        lstms = self.model.policy.lstm_actor, self.model.policy.lstm_critic
        self._lstms = [[part.detach().numpy() for part in lstm.all_weights[0]] for lstm in lstms]

    def _remember(self, seen: np.ndarray, memory: Any) -> tuple[np.ndarray, np.ndarray, Any]:
        """A memory has the shape (actor or critic, hidden or cell state, width)."""
        old = self._or_blank(memory)
        new = np.empty_like(old)
        for which, (from_input, from_hidden, input_bias, hidden_bias) in enumerate(self._lstms):
            gates = (from_input @ seen + input_bias + from_hidden @ old[which, 0] + hidden_bias).reshape(4, -1)
            admit, keep, _, show = 0.5 + 0.5 * np.tanh(gates / 2)  # The logistic function, without overflow.
            new[which, 1] = keep * old[which, 1] + admit * np.tanh(gates[2])
            new[which, 0] = show * np.tanh(new[which, 1])
        return new[0, 0], new[1, 0], new

    def _fill(self, buffer: Any) -> None:
        super()._fill(buffer)
        memories = np.array([self._or_blank(thought.memory_before) for path in self._paths for _, thought in path])
        buffer.hidden_states_pi[:, 0, 0], buffer.cell_states_pi[:, 0, 0] = memories[:, 0, 0], memories[:, 0, 1]
        buffer.hidden_states_vf[:, 0, 0], buffer.cell_states_vf[:, 0, 0] = memories[:, 1, 0], memories[:, 1, 1]

    def _train(self) -> None:
        """Each sequence starts from its stored memory, so the flags that would blank it are cleared once they have
        split the rollout. sb3-contrib then runs the LSTM over whole sequences, and not step by step in Python."""
        buffer = self.model.rollout_buffer
        batches = buffer.get
        buffer.get = lambda size: (one._replace(episode_starts=0 * one.episode_starts) for one in batches(size))
        try:
            super()._train()
        finally:
            del buffer.get

    def _or_blank(self, memory: Any) -> np.ndarray:
        return np.zeros((2, 2, self._width), np.float32) if memory is None else memory
