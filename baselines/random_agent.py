"""The floor of every scale."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import numpy as np

from berry_gym import Transition, interface
from berry_gym.display import brief


class RandomAgent:
    """Takes each action with equal chance."""

    prior_knowledge = "none"
    __repr__ = brief

    def __init__(self, env: Any, *, seed: int = 0) -> None:
        space = interface(env).action_space
        self._first, self._count = int(space.start), int(space.n)
        self._rng = np.random.default_rng(seed)

    def act(self, observation: Any, body: int = 0) -> int:
        return self._first + int(self._rng.random() * self._count)

    def learn(self, transition: Transition) -> None:
        """It learns nothing."""

    @contextmanager
    def frozen(self) -> Iterator[None]:
        before = deepcopy(self._rng)
        try:
            yield
        finally:
            self._rng = before
