"""The one loop in which every agent is played."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

from berry_gym.agents import optional
from berry_gym.agents.legends import hold_to_legend
from berry_gym.agents.protocol import Agent, Transition
from berry_gym.engine.legend import Legend


class Arena(ABC):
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


def play(arena: Arena, actor: Agent, listeners: Sequence[Agent] = ()) -> Iterator[Transition]:
    """Yields each step, once `actor` has chosen it and each listener has heard of it.

    An actor that learns is among the listeners. When the episode is over, each agent is told so once.
    """
    if arena.is_single:
        act: Any = actor.act
        learners: list[Any] = [listener.learn for listener in listeners]
    else:
        act = optional.act_many(actor)
        learners = [optional.learn_many(listener) for listener in listeners]
    agents = {id(agent): agent for agent in (actor, *listeners)}.values()
    try:
        for agent in agents:
            hold_to_legend(agent, arena.legend)
        while not arena.is_over:
            transition = arena.step(act(*arena.observe()))
            for learn in learners:
                learn(transition)
            yield transition
    finally:
        arena.is_over = True
    for agent in agents:
        optional.method(agent, "end_episode")()
