"""Agents that learn nothing: a list of actions, and a function."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from berry_gym.agents import optional
from berry_gym.agents.protocol import Agent, Transition

Policy = Agent | Callable[..., Any]
"""An agent, or `policy(observation)`; in a population, `policy(observation, body)`."""
STEP_ASIDE = 1
"""What a body does that outlives its recording. Action 1 turns, or with compass moves goes east."""


class Script:
    """Plays the same actions from the start of each episode. A step may have a list of them, one for each body."""

    def __init__(self, actions: Sequence[Any]) -> None:
        self.actions = actions
        self.settings = {"actions": actions}
        self._played: Counter[int] = Counter()

    def act(self, observation: Any, body: int = 0) -> int:
        action = self.actions[self._played[body]]
        self._played[body] += 1
        if np.ndim(action):
            action = action[body]
        return STEP_ASIDE if action is None else action

    def learn(self, transition: Transition) -> None:
        """A script learns nothing."""

    def end_episode(self) -> None:
        self._played.clear()


class _Function:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.act = function

    def learn(self, transition: Transition) -> None:
        """A function learns nothing."""


def as_agent(policy: Any) -> Agent:
    """An agent's own `act` stands for the agent."""
    owner = getattr(policy, "__self__", policy)
    if hasattr(owner, "learn") and hasattr(owner, "act") and (policy is owner or policy == owner.act):
        return owner
    if not callable(function := getattr(policy, "act", policy)):
        raise TypeError(
            f"A policy is an agent, or a function of the observation; not {policy!r}. "
            "To use an SB3 model as one, wrap it in baselines.from_sb3."
        )
    return _Function(function)


def after_each(policy: Any, between: Callable[[], object] | None) -> Callable[[], object]:
    """What is left to call after an episode: `between`, unless that is the `end_episode` that play itself calls."""
    is_told = policy is not None and between == optional.method(as_agent(policy), "end_episode")
    return (lambda: None) if between is None or is_told else between
