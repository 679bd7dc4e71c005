"""The one loop in which every agent is played, and the agent that follows a script."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from berry_gym.agents import optional
from berry_gym.agents.policies import as_agent
from berry_gym.agents.protocol import Agent, Learner, Transition, check_agent_legend, decodes
from berry_gym.engine.legend import Legend
from berry_gym.types import Observation

Policy = Agent | Callable[..., Any]
"""An agent, an SB3 model, or `policy(observation)`; in a population, `policy(observation, body)`."""
Action = Any
"""One step's action. In a population or a batch, a sequence with an entry for each body."""
STEP_ASIDE = 1
"""The action of a body that outlives its recording. Action 1 turns, or with compass moves goes east."""


class EnvAdapter(ABC):
    """An episode that has begun: of one body, of a population, or of each copy in a batch."""

    is_single = False
    """If False, observations, actions and the fields of a transition have an entry for each living body."""
    legend: Legend | None
    """The names of its features and actions. None for an env that is not one of ours."""

    def __init__(self, limit: float) -> None:
        self.limit = limit
        self.steps = 0
        self.is_over = limit <= 0
        """Set it to cut the episode short."""

    @abstractmethod
    def observe(self) -> tuple[Observation, ...]:
        """The arguments of `act`, or of `act_many`."""

    @abstractmethod
    def step(self, actions: Action) -> Transition:
        """Take one step, and set `is_over` if it was the last."""

    def observation_check(self) -> Callable[[], None] | None:
        """A function that raises if a wrapper has changed the present observations. None if no wrapper can."""
        return None

    def action_masks(self) -> np.ndarray | None:
        """A row for each living body, with the actions that the env allows it. None if the env does not say."""
        return None


def play(adapter: EnvAdapter, actor: Agent, learners: Sequence[Learner] = ()) -> Iterator[Transition]:
    """Play an episode, and yield each step once `actor` has chosen it and each learner has been given it.

    For the actor to learn, list it in `learners` too. At the end, each agent's `end_episode` is called once.
    """
    act: Callable[..., Action]
    learn_steps: list[Callable[[Transition], None]]
    if adapter.is_single:
        act = actor.act
        learn_steps = [learner.learn for learner in learners]
    else:
        act = optional.act_many(actor)
        learn_steps = [optional.learn_many(learner) for learner in learners]
    if getattr(actor, "takes_masks", False):
        act = partial(_act_with_masks, act, adapter)
    agents = {id(agent): agent for agent in (actor, *learners)}.values()
    try:
        for agent in agents:
            check_agent_legend(agent, adapter.legend)
        if check := adapter.observation_check() if any(map(decodes, agents)) else None:
            check()
        while not adapter.is_over:
            transition = adapter.step(act(*adapter.observe()))
            if check and not adapter.is_over:
                check()
            for learn in learn_steps:
                learn(transition)
            yield transition
    finally:
        adapter.is_over = True
    for agent in agents:
        optional.method(agent, "end_episode")()


def _act_with_masks(act: Callable[..., Action], adapter: EnvAdapter, *arguments: Observation) -> Action:
    return act(*arguments, masks=adapter.action_masks())


class Script:
    """Plays the same actions from the start of each episode. A step may have a list of them, one for each body."""

    def __init__(self, actions: Sequence[Action]) -> None:
        self.actions = actions
        self.settings = {"actions": actions}
        self._played: Counter[int] = Counter()

    def act(self, observation: Observation, body: int = 0) -> int:
        action = self.actions[self._played[body]]
        self._played[body] += 1
        if np.ndim(action):
            action = action[body]
        return STEP_ASIDE if action is None else action

    def learn(self, transition: Transition) -> None:
        """A script learns nothing."""

    def end_episode(self) -> None:
        self._played.clear()


def after_each(policy: Policy | None, between: Callable[[], object] | None) -> Callable[[], object]:
    """The function to call after each episode: `between`, or a no-op if `play` calls that as `end_episode` already."""
    is_called_by_play = policy is not None and between == optional.method(as_agent(policy), "end_episode")
    if between is None or is_called_by_play:
        return lambda: None
    return between
