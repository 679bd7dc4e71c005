"""SB3's PPO, and sb3-contrib's PPO with an LSTM."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from baselines.sb3.learner import Sb3Learner, forward, layers_of, widths
from baselines.sb3.preprocessing import check_finite, flat_rows
from berry_gym import Transition
from berry_gym.display import inherits_settings
from berry_gym.types import Env, Json, Observation
from berry_gym.validation import number, require, whole

if TYPE_CHECKING:
    from sb3_contrib.common.recurrent.type_aliases import RecurrentRolloutBufferSamples
    from stable_baselines3.common.base_class import BaseAlgorithm
    from stable_baselines3.common.buffers import RolloutBuffer

Transitions = Any
"""A `Transition` whose fields are arrays, with an entry for each body."""
DEFAULT_ROLLOUT = 2048
"""Steps between updates, of all bodies together, unless `n_steps` is given."""


class PpoAgent(Sb3Learner):
    """Stable-Baselines3's proximal policy optimisation.

    The settings have SB3's names and meanings, with defaults tuned on the small worlds.

    Attributes:
        model: SB3's model.
        settings: The settings, by name.
    """

    def __init__(
        self,
        env: Env,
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
        """Make an untrained agent.

        Args:
            env: The env to play. Its observations are anything that Gymnasium can flatten.
            seed: Fixes the first weights and all random choices.
            learning_rate: The rate at the start. It falls in a straight line, to a twentieth at the run's end.
            gamma: The discount factor.
            gae_lambda: The decay of generalised advantage estimation.
            n_steps: The steps of each body between updates. By default it updates after 2,048 steps of all bodies
                together. A shorter run ends with one update from its steps.
            batch_size: The size of a minibatch.
            n_epochs: The passes over each rollout.
            clip_range: The clipping of the probability ratio.
            ent_coef: The weight of the entropy bonus.
            net_arch: The widths of the hidden layers.

        Raises:
            ValueError: If a setting is out of range, or the env gives pixels or text.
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
        """If the run was too short to fill a rollout, update from the steps that it had."""
        has_had_no_update = 0 < self._steps - self._steps_at_start <= self._rollout.size
        if has_had_no_update and self._rollout.size > 1:
            self._update()

    def act(self, observation: Observation, body: int = 0) -> int:
        """Sample an action from the policy, frozen or not: that is the policy which PPO improves.

        Args:
            observation: What the body sees.
            body: The body's number in a population, or the copy's in a batch.

        Returns:
            One of the env's actions.
        """
        return int(self._sample(self._preprocessor_of(body).observe(observation)[None], [body])[0])

    def act_many(self, observations: np.ndarray, bodies: np.ndarray) -> np.ndarray:
        """As `act`, for all bodies of a population or a batch at once."""
        if not self._preprocessor_of(0).only_flattens:
            return np.array(list(map(self.act, observations, bodies.tolist())))
        return self._sample(flat_rows(observations), bodies.tolist())

    def learn_many(self, many: Transitions) -> None:
        """As `learn`, with an entry for each body in each field."""
        if not self._preprocessor_of(0).only_flattens:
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

    def _build(self, env: Env) -> BaseAlgorithm:
        return require("stable_baselines3", "sb3").PPO("MlpPolicy", env, **self._arguments())

    def _arguments(self, **policy: object) -> Json:
        policy |= {"net_arch": self.settings["net_arch"], "optimizer_kwargs": {"fused": True, "eps": 1e-5}}
        passed = {name: value for name, value in self.settings.items() if name not in policy}
        # `_fill` sizes the buffer, once the number of bodies is known.
        return {**passed, "n_steps": self.settings["batch_size"], "policy_kwargs": policy, "device": "cpu"}

    def _read_weights(self) -> None:
        policy = self.model.policy
        self._actor = layers_of(*policy.mlp_extractor.policy_net, policy.action_net)
        self._critic = layers_of(*policy.mlp_extractor.value_net, policy.value_net)

    @property
    def _rollout_size(self) -> int:
        """The size of a full rollout."""
        return DEFAULT_ROLLOUT if self.settings["n_steps"] is None else self.settings["n_steps"] * self._bodies

    def _sample(self, seen: np.ndarray, bodies: list[int]) -> np.ndarray:
        logits = forward(self._actor, np.tanh, self._actor_input(seen, bodies))
        return self._first_action + (logits + self._rng.gumbel(size=logits.shape)).argmax(axis=1)

    def _learn(self, transition: Transition) -> None:
        self._collect(Transition._make(np.array([part]) for part in transition))

    def _collect(self, many: Transitions) -> None:
        self._rollout.add(many, self._memories_before(many))
        self._bodies = max(self._bodies, int(many.body[-1]) + 1)
        if self._rollout.size >= self._rollout_size:
            self._update()

    def _update(self) -> None:
        self._fill(self.model.rollout_buffer, self._rollout.steps())
        with self._isolated():
            self._train()
        self._read_weights()
        self._rollout = Rollout()

    def _fill(self, buffer: RolloutBuffer, steps: RolloutSteps) -> None:
        """Write a rollout into SB3's buffer. A trajectory that ends in no terminal state is bootstrapped."""
        gamma = self.settings["gamma"]
        for_actor, for_critic, memories = self._run_lstm(steps.observations, steps.memories)
        logits = forward(self._actor, np.tanh, for_actor)
        log_probs = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
        values = forward(self._critic, np.tanh, for_critic)[:, 0]
        next_values = forward(self._critic, np.tanh, self._run_lstm(steps.following, memories)[1])[:, 0]
        errors = steps.rewards + gamma * next_values * ~steps.terminated - values

        buffer.buffer_size = len(values)
        buffer.reset()
        buffer.observations[:, 0] = steps.observations
        buffer.actions[:, 0, 0] = steps.actions
        buffer.values[:, 0] = values
        buffer.log_probs[:, 0] = log_probs[np.arange(len(values)), steps.actions]
        buffer.advantages[:, 0] = advantages(errors, steps.ends_trajectory, gamma * self.settings["gae_lambda"])
        buffer.returns[:] = buffer.advantages + buffer.values
        buffer.episode_starts[1:, 0] = steps.ends_trajectory[:-1]
        buffer.full = True

    def _train(self) -> None:
        self.model.train()
        self.model.policy.action_dist.distribution = None  # It holds the last batch's graph, which cannot be copied.

    # `RecurrentPpoAgent` overrides the next three methods.

    def _actor_input(self, seen: np.ndarray, bodies: list[int]) -> np.ndarray:
        """The actor's input, for each body's next action."""
        return seen

    def _memories_before(self, many: Transitions) -> np.ndarray:
        return np.empty((len(many.body), 0))

    def _run_lstm(self, seen: np.ndarray, memories: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The actor's input, the critic's input, and the new memories."""
        return seen, seen, memories


@inherits_settings
class RecurrentPpoAgent(PpoAgent):
    """PPO with an LSTM, from sb3-contrib: it can remember what it no longer sees.

    Attributes:
        model: SB3's model.
        settings: The settings, by name.
    """

    def __init__(self, env: Env, *, lstm_hidden_size: int = 64, **settings: Any) -> None:
        """Make an untrained agent.

        Args:
            lstm_hidden_size: The width of the actor's LSTM, and of the critic's.
        """
        self._width = whole("lstm_hidden_size", lstm_hidden_size)
        super().__init__(env, **settings)
        self.settings["lstm_hidden_size"] = self._width
        self._initial_memory = np.zeros((2, 2, self._width), np.float32)
        """A memory has the shape (actor or critic, hidden or cell state, width)."""
        self._memories: dict[int, np.ndarray] = {}
        self._before_action: dict[int, np.ndarray] = {}
        """For each body that has acted and not yet learned from that step, its memory before the action."""

    def end_episode(self) -> None:
        super().end_episode()
        self._memories = {}
        self._before_action = {}

    def keep_memory(self) -> None:
        """Begin each later episode with the present state of the LSTM too."""
        super().keep_memory()
        self._initial_memory = self._memories.get(0, self._initial_memory)

    @contextmanager
    def frozen(self) -> Iterator[None]:
        before = self._memories, self._before_action, self._initial_memory
        self._memories = {}
        self._before_action = {}
        try:
            with super().frozen():
                yield
        finally:
            self._memories, self._before_action, self._initial_memory = before

    def _build(self, env: Env) -> BaseAlgorithm:
        arguments = self._arguments(lstm_hidden_size=self._width)
        return require("sb3_contrib", "sb3").RecurrentPPO("MlpLstmPolicy", env, **arguments)

    def _read_weights(self) -> None:
        super()._read_weights()
        lstms = self.model.policy.lstm_actor, self.model.policy.lstm_critic
        self._lstms = [[part.detach().numpy() for part in lstm.all_weights[0]] for lstm in lstms]

    def _actor_input(self, seen: np.ndarray, bodies: list[int]) -> np.ndarray:
        old = np.array([self._memories.get(body, self._initial_memory) for body in bodies])
        for_actor, _, new = self._run_lstm(seen, old)
        self._before_action.update(zip(bodies, old, strict=True))
        self._memories.update(zip(bodies, new, strict=True))
        return for_actor

    def _memories_before(self, many: Transitions) -> np.ndarray:
        bodies = many.body.tolist()
        if not self._before_action.keys() >= set(bodies):  # In a demonstration `act` was not asked.
            self._actor_input(many.observation, bodies)
        for body in many.body[many.terminated | many.truncated].tolist():
            del self._memories[body]
        return np.array([self._before_action.pop(body) for body in bodies])

    def _run_lstm(self, seen: np.ndarray, memories: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        new = np.empty_like(memories)
        for network, (from_input, from_hidden, input_bias, hidden_bias) in enumerate(self._lstms):
            hidden = memories[:, network, 0]
            cell = memories[:, network, 1]
            gates = seen @ from_input.T + input_bias + hidden @ from_hidden.T + hidden_bias
            input_gate, forget_gate, candidate, output_gate = gates.reshape(len(seen), 4, -1).swapaxes(0, 1)
            new[:, network, 1] = _sigmoid(forget_gate) * cell + _sigmoid(input_gate) * np.tanh(candidate)
            new[:, network, 0] = _sigmoid(output_gate) * np.tanh(new[:, network, 1])
        return new[:, 0, 0], new[:, 1, 0], new

    def _fill(self, buffer: RolloutBuffer, steps: RolloutSteps) -> None:
        buffer.hidden_state_shape = (len(steps.actions), *buffer.hidden_state_shape[1:])
        super()._fill(buffer, steps)
        buffer.hidden_states_pi[:, 0, 0] = steps.memories[:, 0, 0]
        buffer.cell_states_pi[:, 0, 0] = steps.memories[:, 0, 1]
        buffer.hidden_states_vf[:, 0, 0] = steps.memories[:, 1, 0]
        buffer.cell_states_vf[:, 0, 0] = steps.memories[:, 1, 1]

    def _train(self) -> None:
        """Train with the `episode_starts` flags cleared, once they have split the rollout into sequences.

        Each sequence starts from its stored LSTM state, so it needs no flag. Without flags, sb3-contrib runs the LSTM
        over whole sequences, and not step by step in Python.
        """
        buffer = self.model.rollout_buffer
        batches = buffer.get

        def unflagged(size: int) -> Iterator[RecurrentRolloutBufferSamples]:
            for batch in batches(size):
                if batch.mask.sum() > 1:  # The advantage of a lone step cannot be normalised.
                    yield batch._replace(episode_starts=0 * batch.episode_starts)

        buffer.get = unflagged
        try:
            super()._train()
        finally:
            del buffer.get


class RolloutSteps(NamedTuple):
    """A row for each step. A trajectory is one body's steps in one episode, and the trajectories lie end to end."""

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    following: np.ndarray
    terminated: np.ndarray
    memories: np.ndarray
    """The LSTM's state before the step. Without an LSTM it has no columns."""
    ends_trajectory: np.ndarray


class Rollout:
    """The steps since the last update."""

    def __init__(self) -> None:
        self.size = 0
        self._ticks: list[tuple[object, ...]] = []
        self._episodes = 0

    def add(self, many: Transitions, memories: np.ndarray) -> None:
        """Add a tick. `memories` has a row for each body."""
        self._ticks.append((*many, memories, np.full(len(memories), self._episodes)))
        self.size += len(memories)

    def end_episode(self) -> None:
        self._episodes += 1

    def steps(self) -> RolloutSteps:
        columns = [np.concatenate(column) for column in zip(*self._ticks, strict=True)]
        by_body = np.argsort(columns[Transition._fields.index("body")], kind="stable")
        seen, actions, rewards, following, terminated, truncated, bodies, memories, episodes = (
            column[by_body] for column in columns
        )
        is_last = np.append((np.diff(bodies) != 0) | (np.diff(episodes) != 0), True)
        return RolloutSteps(seen, actions, rewards, following, terminated, memories, terminated | truncated | is_last)


def advantages(errors: np.ndarray, ends_trajectory: np.ndarray, decay: float) -> np.ndarray:
    """Generalised advantage estimation (Schulman et al., 2016): A(t) = error(t) + decay A(t + 1), in a trajectory."""
    backwards = []
    advantage = 0.0
    for error, ends in zip(errors[::-1].tolist(), ends_trajectory[::-1].tolist(), strict=True):
        advantage = error if ends else error + decay * advantage
        backwards.append(advantage)
    return np.array(backwards[::-1])


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(x / 2)  # This form cannot overflow.
