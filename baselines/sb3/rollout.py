"""PPO's steps since its last update, and their advantages."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from berry_gym import Transition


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
