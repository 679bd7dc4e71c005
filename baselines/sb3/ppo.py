"""SB3's PPO, and sb3-contrib's PPO with an LSTM."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from baselines.sb3.learner import Sb3Learner, forward, layers_of, widths
from baselines.sb3.preprocessing import check_finite, flat_rows
from berry_gym import Transition
from berry_gym.validation import number, require, whole

# PPO's steps since its last update, and their advantages.


class Steps(NamedTuple):
    """A row for each step. A path is a stretch of one body's steps in one episode, and the paths lie end to end."""

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    following: np.ndarray
    terminated: np.ndarray
    memories: np.ndarray
    """From before the step. They have no columns unless there is an LSTM."""
    ends_path: np.ndarray


class Rollout:
    def __init__(self) -> None:
        self.size = 0
        self._ticks: list[tuple[Any, ...]] = []
        self._episodes = 0

    def add(self, many: Transition, memories: np.ndarray) -> None:
        """Each field has an entry for each body."""
        self._ticks.append((*many, memories, np.full(len(memories), self._episodes)))
        self.size += len(memories)

    def end_episode(self) -> None:
        self._episodes += 1

    def steps(self) -> Steps:
        columns = [np.concatenate(column) for column in zip(*self._ticks, strict=True)]
        by_body = np.argsort(columns[Transition._fields.index("body")], kind="stable")
        seen, actions, rewards, following, terminated, truncated, bodies, memories, episodes = (
            column[by_body] for column in columns
        )
        is_last = np.append((np.diff(bodies) != 0) | (np.diff(episodes) != 0), True)
        return Steps(seen, actions, rewards, following, terminated, memories, terminated | truncated | is_last)


def advantages(errors: np.ndarray, ends_path: np.ndarray, decay: float) -> np.ndarray:
    """Generalised advantage estimation (Schulman et al., 2016): A(t) = error(t) + decay A(t + 1), within a path."""
    backwards = []
    advantage = 0.0
    for error, ends in zip(errors[::-1].tolist(), ends_path[::-1].tolist(), strict=True):
        advantage = error if ends else error + decay * advantage
        backwards.append(advantage)
    return np.array(backwards[::-1])


ROLLOUT = 2048
"""Steps between updates, of all bodies together, unless `n_steps` is given."""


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
        n_steps: int | None = None,
        batch_size: int = 256,
        n_epochs: int = 6,
        clip_range: float = 0.2,
        ent_coef: float = 0.02,
        net_arch: Sequence[int] = (64, 64),
    ) -> None:
        """The settings have SB3's names and meanings, with defaults tuned on the small worlds.

        As in SB3, `n_steps` counts for each body. With none, it learns after 2,048 steps of all bodies together.
        """
        settings = {
            "learning_rate": number("learning_rate", learning_rate, 0, 1),
            "gamma": number("gamma", gamma, 0, 1),
            "gae_lambda": number("gae_lambda", gae_lambda, 0, 1),
            "clip_range": number("clip_range", clip_range, 0, 1),
            "ent_coef": number("ent_coef", ent_coef, 0, 1),
            "n_steps": None if n_steps is None else whole("n_steps", n_steps, 2),
            "batch_size": whole("batch_size", batch_size, 2),
            "n_epochs": whole("n_epochs", n_epochs),
            "net_arch": widths(net_arch),
        }
        super().__init__(env, seed, settings)
        self._rollout = Rollout()
        self._bodies = 1
        self._steps_at_start = 0

    def begin(self, total_steps: int) -> None:
        super().begin(total_steps)
        self._bodies = 1
        self._steps_at_start = self._steps

    def end_run(self) -> None:
        """A run that was too short to fill a rollout ends with an update from the steps that there are."""
        if 0 < self._steps - self._steps_at_start <= self._rollout.size and self._rollout.size > 1:
            self._update()

    def act(self, observation: Any, body: int = 0) -> int:
        """Drawn from the policy, frozen or not: that is the policy which PPO improves."""
        return int(self._draw(self._senses_of(body).see(observation)[None], [body])[0])

    def act_many(self, observations: np.ndarray, bodies: np.ndarray) -> np.ndarray:
        if not self._senses_of(0).is_plain:
            return np.array(list(map(self.act, observations, bodies.tolist())))
        return self._draw(flat_rows(observations), bodies.tolist())

    def learn_many(self, many: Any) -> None:
        if not self._senses_of(0).is_plain:
            for transition in zip(*many, strict=True):
                self.learn(Transition(*transition))
        elif not self.is_frozen:
            check_finite("A reward", many.reward)
            self._steps += len(many.body)
            self._collect(
                many._replace(
                    observation=flat_rows(many.observation),
                    action=many.action - self._first_action,
                    next_observation=flat_rows(many.next_observation),
                )
            )

    def end_episode(self) -> None:
        super().end_episode()
        if not self.is_frozen:
            self._rollout.end_episode()

    def _build(self, env: gym.Env[Any, Any]) -> Any:
        return require("stable_baselines3", "sb3").PPO("MlpPolicy", env, **self._arguments())

    def _arguments(self, **policy: Any) -> dict[str, Any]:
        policy |= {"net_arch": self.settings["net_arch"], "optimizer_kwargs": {"fused": True, "eps": 1e-5}}
        passed = {name: value for name, value in self.settings.items() if name not in policy}
        # `_fill` sizes the buffer, once the number of bodies is known.
        return {**passed, "n_steps": self.settings["batch_size"], "policy_kwargs": policy, "device": "cpu"}

    def _read_weights(self) -> None:
        policy = self.model.policy
        self._actor = layers_of(*policy.mlp_extractor.policy_net, policy.action_net)
        self._critic = layers_of(*policy.mlp_extractor.value_net, policy.value_net)

    @property
    def _due(self) -> int:
        """The size of a full rollout."""
        return ROLLOUT if self.settings["n_steps"] is None else self.settings["n_steps"] * self._bodies

    def _draw(self, seen: np.ndarray, bodies: list[int]) -> np.ndarray:
        logits = forward(self._actor, np.tanh, self._see_anew(seen, bodies))
        return self._first_action + (logits + self._rng.gumbel(size=logits.shape)).argmax(axis=1)

    def _learn(self, transition: Transition) -> None:
        self._collect(Transition._make(np.array([part]) for part in transition))

    def _collect(self, many: Any) -> None:
        self._rollout.add(many, self._memories_before(many))
        self._bodies = max(self._bodies, int(many.body[-1]) + 1)
        if self._rollout.size >= self._due:
            self._update()

    def _update(self) -> None:
        self._fill(self.model.rollout_buffer, self._rollout.steps())
        with self._alone():
            self._train()
        self._read_weights()
        self._rollout = Rollout()

    def _fill(self, buffer: Any, steps: Steps) -> None:
        """A path that stops short of a terminal state is paid the value of where it stopped."""
        gamma = self.settings["gamma"]
        for_actor, for_critic, memories = self._remember(steps.observations, steps.memories)
        logits = forward(self._actor, np.tanh, for_actor)
        log_chances = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
        values = forward(self._critic, np.tanh, for_critic)[:, 0]
        next_values = forward(self._critic, np.tanh, self._remember(steps.following, memories)[1])[:, 0]
        errors = steps.rewards + gamma * next_values * ~steps.terminated - values

        buffer.buffer_size = len(values)
        buffer.reset()
        buffer.observations[:, 0] = steps.observations
        buffer.actions[:, 0, 0] = steps.actions
        buffer.values[:, 0] = values
        buffer.log_probs[:, 0] = log_chances[np.arange(len(values)), steps.actions]
        buffer.advantages[:, 0] = advantages(errors, steps.ends_path, gamma * self.settings["gae_lambda"])
        buffer.returns[:] = buffer.advantages + buffer.values
        buffer.episode_starts[1:, 0] = steps.ends_path[:-1]
        buffer.full = True

    def _train(self) -> None:
        self.model.train()
        self.model.policy.action_dist.distribution = None  # It holds the last batch's graph, which cannot be copied.

    # These three are for an LSTM to override.

    def _see_anew(self, seen: np.ndarray, bodies: list[int]) -> np.ndarray:
        """The actor's input, for each body's next action."""
        return seen

    def _memories_before(self, many: Any) -> np.ndarray:
        return np.empty((len(many.body), 0))

    def _remember(self, seen: np.ndarray, memories: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The actor's input, the critic's input, and the new memories."""
        return seen, seen, memories


class RecurrentPpoAgent(PpoAgent):
    """PPO with an LSTM, from sb3-contrib: it can remember what it no longer sees."""

    def __init__(self, env: Any, *, seed: int = 0, lstm_hidden_size: int = 64, **settings: Any) -> None:
        """Takes the settings of `PpoAgent` too."""
        self._width = whole("lstm_hidden_size", lstm_hidden_size)
        super().__init__(env, seed=seed, **settings)
        self.settings["lstm_hidden_size"] = self._width
        self._blank = np.zeros((2, 2, self._width), np.float32)
        """A memory has the shape (actor or critic, hidden or cell state, width)."""
        self._memories: dict[int, np.ndarray] = {}
        self._earlier: dict[int, np.ndarray] = {}
        """The memory from before its action, of each body that has acted and not yet heard the result."""

    def end_episode(self) -> None:
        super().end_episode()
        self._memories = {}
        self._earlier = {}

    @contextmanager
    def frozen(self) -> Iterator[None]:
        before = self._memories, self._earlier
        self._memories = {}
        self._earlier = {}
        try:
            with super().frozen():
                yield
        finally:
            self._memories, self._earlier = before

    def _build(self, env: gym.Env[Any, Any]) -> Any:
        arguments = self._arguments(lstm_hidden_size=self._width)
        return require("sb3_contrib", "sb3").RecurrentPPO("MlpLstmPolicy", env, **arguments)

    def _read_weights(self) -> None:
        super()._read_weights()
        lstms = self.model.policy.lstm_actor, self.model.policy.lstm_critic
        self._lstms = [[part.detach().numpy() for part in lstm.all_weights[0]] for lstm in lstms]

    def _see_anew(self, seen: np.ndarray, bodies: list[int]) -> np.ndarray:
        old = np.array([self._memories.get(body, self._blank) for body in bodies])
        for_actor, _, new = self._remember(seen, old)
        self._earlier.update(zip(bodies, old, strict=True))
        self._memories.update(zip(bodies, new, strict=True))
        return for_actor

    def _memories_before(self, many: Any) -> np.ndarray:
        bodies = many.body.tolist()
        if not self._earlier.keys() >= set(bodies):  # In a demonstration `act` was not asked.
            self._see_anew(many.observation, bodies)
        for body in many.body[many.terminated | many.truncated].tolist():
            del self._memories[body]
        return np.array([self._earlier.pop(body) for body in bodies])

    def _remember(self, seen: np.ndarray, memories: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        new = np.empty_like(memories)
        for network, (from_input, from_hidden, input_bias, hidden_bias) in enumerate(self._lstms):
            hidden = memories[:, network, 0]
            cell = memories[:, network, 1]
            gates = seen @ from_input.T + input_bias + hidden @ from_hidden.T + hidden_bias
            admit, keep, candidate, show = gates.reshape(len(seen), 4, -1).swapaxes(0, 1)
            new[:, network, 1] = _logistic(keep) * cell + _logistic(admit) * np.tanh(candidate)
            new[:, network, 0] = _logistic(show) * np.tanh(new[:, network, 1])
        return new[:, 0, 0], new[:, 1, 0], new

    def _fill(self, buffer: Any, steps: Steps) -> None:
        buffer.hidden_state_shape = (len(steps.actions), *buffer.hidden_state_shape[1:])
        super()._fill(buffer, steps)
        buffer.hidden_states_pi[:, 0, 0] = steps.memories[:, 0, 0]
        buffer.cell_states_pi[:, 0, 0] = steps.memories[:, 0, 1]
        buffer.hidden_states_vf[:, 0, 0] = steps.memories[:, 1, 0]
        buffer.cell_states_vf[:, 0, 0] = steps.memories[:, 1, 1]

    def _train(self) -> None:
        """Each sequence starts from its stored memory, so the flags that would blank it are cleared once they have
        split the rollout. sb3-contrib then runs the LSTM over whole sequences, and not step by step in Python."""
        buffer = self.model.rollout_buffer
        batches = buffer.get

        def unflagged(size: int) -> Iterator[Any]:
            for batch in batches(size):
                if batch.mask.sum() > 1:  # The advantage of a lone step cannot be normalised.
                    yield batch._replace(episode_starts=0 * batch.episode_starts)

        buffer.get = unflagged
        try:
            super()._train()
        finally:
            del buffer.get


def _logistic(x: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(x / 2)  # This form cannot overflow.
