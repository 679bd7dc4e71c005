"""The one loop in which every agent is played, and the agents that only follow a script."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from berry_gym.agents import optional
from berry_gym.agents.protocol import Agent, Transition, check_agent_legend
from berry_gym.engine.legend import Legend

# The one loop in which every agent is played.


class EnvAdapter(ABC):
    """An episode that has begun: of one body, of a population, or of each copy in a batch."""

    is_single = False
    """If not, observations, actions and the fields of a transition have an entry for each living body."""
    legend: Legend | None
    """Of its observations and actions. None for an env that is not one of ours."""

    def __init__(self, limit: float) -> None:
        self.limit = limit
        self.steps = 0
        self.is_over = limit <= 0
        """Set it to cut the episode short."""

    @abstractmethod
    def observe(self) -> tuple[Any, ...]:
        """The arguments of `act`, or of `act_many`."""

    @abstractmethod
    def step(self, actions: Any) -> Transition: ...


def play(adapter: EnvAdapter, actor: Agent, listeners: Sequence[Agent] = ()) -> Iterator[Transition]:
    """Yields each step, once `actor` has chosen it and each listener has heard of it.

    An actor that learns is among the listeners. When the episode is over, each agent is told so once.
    """
    if adapter.is_single:
        act: Any = actor.act
        learners: list[Any] = [listener.learn for listener in listeners]
    else:
        act = optional.act_many(actor)
        learners = [optional.learn_many(listener) for listener in listeners]
    agents = {id(agent): agent for agent in (actor, *listeners)}.values()
    try:
        for agent in agents:
            check_agent_legend(agent, adapter.legend)
        while not adapter.is_over:
            transition = adapter.step(act(*adapter.observe()))
            for learn in learners:
                learn(transition)
            yield transition
    finally:
        adapter.is_over = True
    for agent in agents:
        optional.method(agent, "end_episode")()


# Agents that learn nothing: a list of actions, and a function.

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
