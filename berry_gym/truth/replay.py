"""Replays an episode from its seed, as it was or under a change, with the same noise."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from berry_gym.agents import optional
from berry_gym.agents.scripted import STEP_ASIDE, Policy, Script, as_agent
from berry_gym.arenas.simulated import simulated
from berry_gym.engine.access import get_variable
from berry_gym.engine.simulation import Simulation
from berry_gym.engine.view import View
from berry_gym.engine.world import WorldError
from berry_gym.play import play
from berry_gym.truth.changes import Change, apply, check_variables, set_variables


@dataclass(frozen=True)
class Episode:
    """Arrays by tick, then by body where there are several. `observations` starts with the one from the reset."""

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    health: np.ndarray
    succeeded: np.ndarray

    @property
    def reward(self) -> float:
        """The sum over ticks, and the mean over bodies."""
        return float(self.rewards.sum(axis=0).mean())


@dataclass(frozen=True)
class Counterfactual:
    factual: Episode
    changed: Episode

    @property
    def diverges_at(self) -> int | None:
        """The first tick whose action, reward or next observation differs. None if none does."""
        one, other = self.factual, self.changed
        for tick in range(min(len(one.actions), len(other.actions))):
            pairs = zip(_step_of(one, tick), _step_of(other, tick), strict=True)
            if not all(np.array_equal(*pair) for pair in pairs):
                return tick
        return None if len(one.actions) == len(other.actions) else min(len(one.actions), len(other.actions))


def _step_of(episode: Episode, tick: int) -> tuple[np.ndarray, ...]:
    return episode.actions[tick], episode.rewards[tick], episode.observations[tick + 1]


@contextmanager
def borrowed(simulation: Simulation) -> Iterator[Simulation]:
    """The env's own game, so that a privileged policy sees what is played; put back afterwards as it was."""
    if simulation.copies > 1:
        yield Simulation(simulation.world, simulation.legend)
        return
    before = simulation.snapshot()
    try:
        yield simulation
    finally:
        simulation.restore(before)


def script_for(simulation: Simulation, actions: Sequence[Any]) -> Script:
    bodies = simulation.bodies
    for step in actions:
        if np.size(step) != bodies:
            raise ValueError(f"{step!r} is not one action for each agent: there are {bodies}.")
    return Script(actions)


def views(
    game: Simulation,
    seed: int,
    actions: Sequence[Any] | None,
    policy: Policy | None,
    change: Change,
    stepped: Callable[[], object] = lambda: None,
) -> Iterator[View]:
    """Plays the game, and yields it before each step and after the last. `stepped` sees it before the change does."""
    if (actions is None) == (policy is None):
        raise ValueError("Give either actions= or policy=.")
    if change.at >= game.world.ticks:
        raise ValueError(f"The change at tick {change.at} comes after the episode's {game.world.ticks:g} ticks.")
    agent = as_agent(policy) if actions is None else script_for(game, actions)
    _begin(game, seed, change)
    view = View(game)
    arena = simulated(game, math.inf if actions is None else len(actions))
    with optional.frozen(agent) as listeners:
        for _ in chain(["reset"], play(arena, agent, listeners)):
            stepped()
            if view.tick == change.at > 0:
                apply(change, game)
            yield view


def replay(
    simulation: Simulation,
    seed: int,
    actions: Sequence[Any] | None,
    policy: Policy | None,
    change: Change,
    watch: Callable[[View], object] | None,
) -> Episode:
    with borrowed(simulation) as game:
        moments = []

        def note() -> None:
            arrays = game.seen(), game.actions, game.rewards, get_variable(game, "health"), game.succeeded
            moments.append([array[0].copy() for array in arrays])
            game.actions[0] = STEP_ASIDE  # This is what the record shows for a body that has finished.

        for view in views(game, seed, actions, policy, change, note):
            if watch:
                watch(view)
    body: Any = slice(None) if game.bodies > 1 else 0
    observations, taken, rewards, health, succeeded = (np.array(each)[:, body] for each in zip(*moments, strict=True))
    return Episode(observations, taken[1:].astype(int), rewards[1:], health[1:], succeeded[-1])


def _begin(game: Simulation, seed: int, change: Change) -> None:
    """A change at tick 0 holds while the map is made, so it may change the map too."""
    if change.at == 0:
        check_variables(change, game)
        world = change.of(game.world)
        if (world.vision, world.near) != (game.world.vision, game.world.near):
            raise WorldError("vision and near define the observation, so a change cannot set them; make another env.")
        game.stage(world)
    game.seed(seed)
    game.reset()
    if change.at == 0:
        set_variables(change, game)
