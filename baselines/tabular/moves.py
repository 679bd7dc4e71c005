"""Textbook Q-learning and Dyna-Q (Sutton and Barto, 2018, sections 6.5 and 8.2) over single moves."""

from __future__ import annotations

import math
from contextlib import AbstractContextManager
from copy import copy

import numpy as np
from gymnasium import spaces

from baselines.freezing import temporarily
from baselines.pickling import Memo
from berry_gym import Transition
from berry_gym.randomness import CountingRng, splitmix
from berry_gym.types import Json, Observation, Space
from berry_gym.validation import numeric_part

MAX_PAIRS = 1 << 21
"""The size of the table, in state-action pairs. Once it is full, no new pairs are learned."""
UNBOUNDED = 1e9
"""A real number with a wider range is squashed by tanh before it is rounded."""


class MoveQ:
    """A Q-table over the states and actions of any env whose observations are numbers.

    A state is a hash of the observation, with each real number rounded to one of about `bins` values. The key of a
    state-action pair is the state plus the action's index. Saved tables hold these keys, so the hash must not change.
    """

    def __init__(
        self, observation_space: Space, action_space: spaces.Discrete[np.int64], seed: int, settings: Json
    ) -> None:
        self.q: dict[int, float] = {}
        self.model: dict[int, tuple[float, int, bool]] = {}
        """For each pair, its last reward, its last next state, and whether that was terminal."""
        self._pairs: list[int] = []
        self.replays = 0
        """The number of remembered steps to replay after each real one. Above 0, this is Dyna-Q."""
        self._settings = settings
        self._rng = CountingRng(seed)
        self._first_move = int(action_space.start)
        self._moves = range(int(action_space.n))
        self._space = numeric_part(observation_space)
        flat = spaces.flatten_space(self._space)
        assert isinstance(flat, spaces.Box)
        with np.errstate(over="ignore"):
            span = flat.high.astype(float) - flat.low
        is_real = flat.dtype is not None and flat.dtype.kind == "f"
        self._is_unbounded = is_real & (span >= UNBOUNDED)
        bounded_scales = settings["bins"] / np.maximum(span, 1e-9) if is_real else 1
        self._scales = np.where(self._is_unbounded, -settings["bins"] / 2, bounded_scales)
        self._states = Memo(self._hash, max_size=4096)

    def act(self, observation: Observation, epsilon: float | None) -> int:
        """An epsilon-greedy action, with a random tie-break. With `epsilon=None` it is greedy."""
        state = self._state_of(observation)
        explores = epsilon is not None and self._rng.uniform() < epsilon
        values = [0.0 if explores else self.q.get(state + move, 0.0) for move in self._moves]
        best = max(values)
        ties = 0
        for move, value in enumerate(values):
            if value == best:  # Reservoir sampling: each of the best is as likely.
                ties += 1
                if self._rng.uniform() * ties < 1:
                    chosen = move
        return self._first_move + chosen

    def learn(self, transition: Transition) -> None:
        if not math.isfinite(transition.reward):
            raise ValueError(f"A reward must be a finite number, not {transition.reward}.")
        pair = self._state_of(transition.observation) + int(transition.action) - self._first_move
        next_state = self._state_of(transition.next_observation)
        if pair not in self.q and len(self.q) < MAX_PAIRS:
            self.q[pair] = 0.0
            self._pairs.append(pair)
        if pair in self.q:
            self.model[pair] = float(transition.reward), next_state, bool(transition.terminated)
            self._back_up(pair)
        for _ in range(self.replays):
            self._back_up(self._pairs[int(self._rng.uniform() * len(self._pairs))])

    def _back_up(self, pair: int) -> None:
        reward, next_state, terminated = self.model[pair]
        next_value = 0.0 if terminated else max([self.q.get(next_state + move, 0.0) for move in self._moves])
        target = reward + self._settings["discount"] * next_value
        self.q[pair] += self._settings["learning_rate"] * (target - self.q[pair])

    def _state_of(self, observation: Observation) -> int:
        if not isinstance(self._space, spaces.Box):
            observation = spaces.flatten(self._space, observation)
        return self._states[np.asarray(observation, np.float32).tobytes()]

    def _hash(self, observation: bytes) -> int:
        values = np.frombuffer(observation, np.float32)
        if values.shape != self._scales.shape:
            raise ValueError(f"This agent reads {len(self._scales)} numbers, not an array of shape {values.shape}.")
        squashed = np.where(self._is_unbounded, np.tanh(values), values)
        state = 1
        for rounded in np.floor(squashed * self._scales + 0.5).astype(np.int64).tolist():
            state = splitmix(state + rounded) >> 2
        return state

    def frozen(self) -> AbstractContextManager[None]:
        return temporarily(self, _rng=copy(self._rng))

    def explain(self) -> str:
        return f"It has values for {len(self.q):,} pairs of a state and a move."

    def state_dict(self) -> Json:
        return {"draws": self._rng.draws, "pairs": [(pair, self.q[pair], *self.model[pair]) for pair in self._pairs]}

    def load_state_dict(self, stored: Json) -> None:
        self._rng.draws = stored["draws"]
        for pair, value, reward, next_state, terminated in stored["pairs"]:
            self._pairs.append(pair)
            self.q[pair] = value
            self.model[pair] = reward, next_state, terminated
