"""Plays one episode straight on the simulation, and keeps its history."""

from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from typing import Any

from berry_gym.agents import optional
from berry_gym.agents.protocol import Agent
from berry_gym.arenas.simulated import AllBodies
from berry_gym.engine.history import History
from berry_gym.play import play

Stops = Mapping[int, Callable[[], object]]
"""Each is called before the step of its tick, and must leave the game and the agent as they were."""


def play_recorded(env: Any, agent: Agent, listeners: Sequence[Agent], seed: int, stops: Stops | None = None) -> History:
    game = env.truth.simulation
    game.seed(seed)
    game.reset()
    history = History(game)
    for tick, _ in enumerate(chain(["reset"], play(AllBodies(game), agent, listeners))):
        if stops and tick in stops:
            stops[tick]()
        history.note()
    return history


def play_frozen(env: Any, agent: Agent, seed: int) -> History:
    with optional.frozen(agent) as listeners:
        return play_recorded(env, agent, listeners, seed)
