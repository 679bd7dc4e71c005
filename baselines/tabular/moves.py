"""Textbook Q-learning and Dyna-Q (Sutton and Barto, 2018, sections 6.5 and 8.2) over single moves."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from gymnasium import spaces

from baselines.pickling import Memo
from baselines.rng import CountingRng, splitmix
from baselines.spaces import numeric_part
from berry_gym import Transition

MOST_PAIRS = 1 << 21
"""Of a state and a move. Once the table is full, it learns no new ones."""


class MoveQ:
    """A state is a hash of the observation, with each real number rounded to one of about `bins` values.

    A state plus a move's number stands for the pair.
    """

    def __init__(self, made_for: Any, seed: int, settings: Mapping[str, Any]) -> None:
        self.q: dict[int, float] = {}
        self.model: dict[int, tuple[float, int, bool]] = {}
        """For each pair, the reward, the next state, and whether the episode ended, the last time."""
        self._pairs: list[int] = []
        self.replays = 0
        """Of remembered steps, after each real one. With any, it is Dyna-Q."""
        self._settings = settings
        self._rng = CountingRng(seed)
        self._first_move = int(made_for.action_space.start)
        self._moves = range(int(made_for.action_space.n))
        self._space = numeric_part(made_for.observation_space)
        flat: Any = spaces.flatten_space(self._space)
        with np.errstate(over="ignore"):
            span = flat.high.astype(float) - flat.low
        is_real = flat.dtype.kind == "f"
        self._is_unbounded = is_real & (span >= 1e9)
        bins = settings["bins"]
        self._scales = np.where(self._is_unbounded, -bins / 2, bins / np.maximum(span, 1e-9) if is_real else 1)
        self._states = Memo(self._state, max_size=4096)

    def act(self, observation: Any, epsilon: float | None) -> int:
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
        following = self._state_of(transition.next_observation)
        if pair not in self.q and len(self.q) < MOST_PAIRS:
            self.q[pair] = 0.0
            self._pairs.append(pair)
        if pair in self.q:
            self.model[pair] = float(transition.reward), following, bool(transition.terminated)
            self._back_up(pair)
        for _ in range(self.replays):
            self._back_up(self._pairs[int(self._rng.uniform() * len(self._pairs))])

    def _back_up(self, pair: int) -> None:
        reward, following, ended = self.model[pair]
        later = 0.0 if ended else max([self.q.get(following + move, 0.0) for move in self._moves])
        target = reward + self._settings["discount"] * later
        self.q[pair] += self._settings["learning_rate"] * (target - self.q[pair])

    def _state_of(self, observation: Any) -> int:
        if not isinstance(self._space, spaces.Box):
            observation = spaces.flatten(self._space, observation)
        return self._states[np.asarray(observation, np.float32).tobytes()]

    def _state(self, observation: bytes) -> int:
        values = np.frombuffer(observation, np.float32)
        if values.shape != self._scales.shape:
            raise ValueError(f"This agent reads {len(self._scales)} numbers, not an array of shape {values.shape}.")
        squashed = np.where(self._is_unbounded, np.tanh(values), values)
        state = 1
        for rounded in np.floor(squashed * self._scales + 0.5).astype(np.int64).tolist():
            state = splitmix(state + rounded) >> 2
        return state

    @contextmanager
    def frozen(self) -> Iterator[None]:
        draws = self._rng.draws
        try:
            yield
        finally:
            self._rng.draws = draws

    def explain(self) -> str:
        return f"It has values for {len(self.q):,} pairs of a state and a move."

    def state_dict(self) -> dict[str, Any]:
        return {"draws": self._rng.draws, "pairs": [(pair, self.q[pair], *self.model[pair]) for pair in self._pairs]}

    def load_state_dict(self, stored: dict[str, Any]) -> None:
        self._rng.draws = stored["draws"]
        for pair, value, reward, following, ended in stored["pairs"]:
            self._pairs.append(pair)
            self.q[pair] = value
            self.model[pair] = reward, following, ended
