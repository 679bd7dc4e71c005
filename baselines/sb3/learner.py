"""What the SB3 agents that learn from given steps share: preprocessing, saving, and networks run in NumPy.

SB3 owns the networks, the buffers and every gradient step. These agents do not call SB3's `learn`, which would own the
loop too. They fill SB3's buffers themselves, so they can drive several bodies, learn from a teacher and keep no env.
They choose actions in NumPy, which for one observation is many times faster than torch.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from typing import TYPE_CHECKING, Any, Self

import gymnasium as gym
import numpy as np
from gymnasium.wrappers.utils import RunningMeanStd

from baselines import storage
from baselines.pickling import with_own_arrays
from baselines.sb3.preprocessing import Preprocessor, Wrap
from berry_gym import Transition, interface
from berry_gym.display import brief
from berry_gym.types import Env, Json
from berry_gym.validation import require, whole

if TYPE_CHECKING:
    from stable_baselines3.common.base_class import BaseAlgorithm
    from torch.nn import Module

Layers = list[tuple[np.ndarray, np.ndarray]]
"""The weights and the biases of each linear layer."""


class Sb3Learner:
    """An agent that fills an SB3 model's buffers. A subclass defines `act`, `_build`, `_read_weights` and `_learn`."""

    prior_knowledge = "none"
    __repr__ = brief

    def __init__(self, env: Env, seed: int, settings: Json) -> None:
        sb3 = require("stable_baselines3", "sb3")
        torch = require("torch", "sb3")
        self.settings = settings
        self.versions = {"stable-baselines3": sb3.__version__, "torch": str(torch.__version__)}
        self.is_frozen = False
        self.made_for = interface(env, needs_vectors=True)
        self._seed = seed
        self._steps = 0
        self._horizon = 100_000
        self._first_action = int(self.made_for.action_space.start)
        self._actions = int(self.made_for.action_space.n)
        self._rng, self._sb3_rng = np.random.default_rng(seed).spawn(2)
        self._preprocessors: dict[int, Preprocessor] = {}
        self._kept_wrap: Wrap | None = None
        self._statistics: dict[str, RunningMeanStd] = {}
        """The running means of any normalisers in `wrap`."""
        flat = self.made_for._replace(
            observation_space=gym.spaces.Box(-np.inf, np.inf, (self._preprocessor_of(0).size,)),
            action_space=gym.spaces.Discrete(self._actions),
            legend=None,
        )
        with self._isolated(), torch.random.fork_rng(devices=[]):
            torch.random.default_generator.manual_seed(int(self._sb3_rng.integers(2**63)))
            self.model = self._build(flat.as_env())
        self.model.set_logger(sb3.common.logger.Logger(None, []))
        self.model.lr_schedule = self._learning_rate
        self._read_weights()

    def __setstate__(self, state: Json) -> None:
        vars(self).update(state)
        if (buffer := getattr(self.model, "replay_buffer", None)) is not None:
            with_own_arrays(vars(buffer))

    def begin(self, total_steps: int) -> None:
        """Stretch the schedules over the coming run and the steps of earlier runs.

        Args:
            total_steps: The most transitions that the coming run can give.
        """
        self._horizon = self._steps + total_steps

    def wrap(self, env: Env) -> Env:
        """Override this to put Gymnasium wrappers between the world and the network.

        `env` has the spaces and the `legend`, and repeats one body's steps with an empty `info`. This is called once
        for each body, the first time from `__init__`, and again inside each `frozen()`, where `is_frozen` is true.
        Wrappers may change observations and rewards, but not actions. Changed rewards reach the network, and never a
        score. Gymnasium's normalisers keep one running mean for all bodies, which is fixed in `frozen()` and is saved.

        Args:
            env: The env to wrap.

        Returns:
            The wrapped env. By default, `env` itself.
        """
        return env

    def learn(self, transition: Transition) -> None:
        """Store a step, and update the networks when that is due.

        Args:
            transition: The step. Its action may be a teacher's.

        Raises:
            ValueError: If an observation or the reward is NaN or infinite.
        """
        seen = self._preprocessor_of(transition.body).step(transition)
        if not self.is_frozen:
            self._steps += 1
            self._learn(seen._replace(action=seen.action - self._first_action))

    def end_episode(self) -> None:
        """Reset the wrappers of `wrap` at the next observation."""
        for preprocessor in self._preprocessors.values():
            preprocessor.end_episode()

    def keep_memory(self) -> None:
        """Begin each later episode with what the wrappers of `wrap` remember now, until the present `frozen()` ends."""
        self._kept_wrap = self._preprocessor_of(0).keep_memory()

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """A context in which the agent does not learn, and which leaves it as it was."""
        before = self.is_frozen, self._preprocessors, self._kept_wrap, self._rng
        self.is_frozen = True
        self._preprocessors = {}
        self._rng = deepcopy(self._rng)
        try:
            yield
        finally:
            self.is_frozen, self._preprocessors, self._kept_wrap, self._rng = before

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Save the networks and the settings. Stored experience and the optimiser's state are left out.

        Args:
            folder: Where to write `network.json` and `network.npz`.
        """
        weights = {name: part.numpy() for name, part in self.model.policy.state_dict().items()}
        statistics = {name: vars(running) for name, running in self._statistics.items()}
        storage.save(self, folder, "network", weights, seed=self._seed, steps=self._steps, statistics=statistics)

    @classmethod
    def load(cls, folder: str | os.PathLike[str], env: Env) -> Self:
        """Load a saved agent.

        Args:
            folder: What `save` was given.
            env: The env that the agent is to play.

        Returns:
            The agent.

        Raises:
            ValueError: If the save is damaged, is another class's, or was made for other observations or actions.
        """
        record = storage.read_record(cls, folder, "network")
        arrays = storage.read_arrays(folder, "network")
        agent = cls(env, seed=record["seed"], **record["settings"])
        parts = agent.model.policy.state_dict()
        shapes = {key: tuple(part.shape) for key, part in parts.items()}
        if shapes != {key: array.shape for key, array in arrays.items()} or not storage.is_made_for(record, env):
            raise ValueError(
                f"The network in {folder} was made for other observations or actions than this env has. "
                "Give the env the same observation=, movement=, marks= and pad_to=."
            )
        for key, part in parts.items():
            part.numpy()[...] = arrays[key]
        for name, stored in record["statistics"].items():
            running = agent._statistics[name]
            for part, value in stored.items():
                setattr(running, part, np.asarray(value, np.asarray(getattr(running, part)).dtype))
        agent._steps = record["steps"]
        agent._read_weights()
        return agent

    def _build(self, env: Env) -> BaseAlgorithm:
        """SB3's model, for an env with flat observations."""
        raise NotImplementedError

    def _read_weights(self) -> None:
        """Read the networks' weights into NumPy arrays. Called after each update."""
        raise NotImplementedError

    def _learn(self, transition: Transition) -> None:
        """Learn from a transition as the network sees it, with actions counted from 0."""
        raise NotImplementedError

    def _learning_rate(self, _: float) -> float:
        """The current learning rate. It falls linearly to a twentieth."""
        return self.settings["learning_rate"] * max(0.05, 1 - self._steps / self._horizon)

    def _preprocessor_of(self, body: int) -> Preprocessor:
        if body not in self._preprocessors:
            self._preprocessors[body] = Preprocessor(self.made_for.as_env(), self._kept_wrap or self.wrap)
            self._preprocessors[body].share_statistics(self._statistics, self.is_frozen)
        return self._preprocessors[body]

    @contextmanager
    def _isolated(self) -> Iterator[None]:
        """A context with the agent's own random generator and one torch thread, which make training reproducible.

        SB3 draws from NumPy's global generator, and torch's sums depend on its number of threads.
        """
        numpy_global: Any = np.random
        generator = numpy_global.get_bit_generator()
        numpy_global.set_bit_generator(self._sb3_rng.bit_generator)
        try:
            with one_thread():
                yield
        finally:
            numpy_global.set_bit_generator(generator)


@contextmanager
def one_thread() -> Iterator[None]:
    """A context in which torch uses one thread, so that its sums come out the same on any machine."""
    torch = require("torch", "sb3")
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def layers_of(*modules: Module) -> Layers:
    """The weights and biases of the linear layers among torch `modules`."""
    return [(m.weight.detach().numpy(), m.bias.detach().numpy()) for m in modules if hasattr(m, "weight")]


def forward(layers: Layers, activation: Callable[[np.ndarray], np.ndarray], x: np.ndarray) -> np.ndarray:
    """The output of a multilayer perceptron. `x` is one input, or has a row for each."""
    *hidden, (last_weight, last_bias) = layers
    for weight, bias in hidden:
        x = activation(x @ weight.T + bias)
    return x @ last_weight.T + last_bias


def relu(x: np.ndarray) -> np.ndarray:
    return np.maximum(x, 0)


def widths(net_arch: Sequence[int]) -> list[int]:
    """The setting `net_arch`, checked."""
    if not isinstance(net_arch, list | tuple):
        raise ValueError(f"net_arch lists the widths of the hidden layers, such as [64,64], not {net_arch!r}.")
    return [whole("net_arch", width) for width in net_arch]
