"""Interventions, and the replay of an episode from its seed with and without one."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np

from berry_gym.adapters import simulated
from berry_gym.agents import optional
from berry_gym.engine.simulation import Simulation, get_variable, set_variable
from berry_gym.engine.view import View
from berry_gym.language import rules as r
from berry_gym.language.variables import MOST_TICKS, holding, tested_by
from berry_gym.language.world import Landmark, Mark, World, WorldError, check_types
from berry_gym.play import STEP_ASIDE, Policy, Script, as_agent, play
from berry_gym.validation import number, unknown, whole

# Interventions: a change to rules, constants or variables.


@dataclass(frozen=True, kw_only=True)
class Change:
    """What to change. In a replay it takes hold just before the step of tick `at`.

    `rules` maps a name to a new or replacing rule, or to None to switch the rule off. `variables` sets `health`,
    `holds_<item>` or a timer's ticks, for every living agent: once, or with `hold` from then on. A mark, a flag, a wire
    or a `near_<landmark>` is always held, at 0 or 1, and what led to it is cut. A held nearness is what the rules and
    new objects' hidden marks read; what agents see stays.
    """

    constants: Mapping[str, float] = field(default_factory=dict)
    rules: Mapping[str, r.Rule | None] = field(default_factory=dict)
    variables: Mapping[str, float] = field(default_factory=dict)
    at: int = 0
    hold: bool = False

    def __post_init__(self) -> None:
        whole("at", self.at, 0, MOST_TICKS, error=WorldError)

    def of(self, world: World) -> World:
        """The world under the lasting part of this change."""
        rules = {rule.name: rule for rule in world.rules}
        for name, rule in self.rules.items():
            if rule is None and name not in rules:
                raise WorldError(unknown(f"rule of {world.name}", name, rules))
            if not isinstance(rule, r.Rule | None):
                raise WorldError(f"Rule {name!r} can change to a Rule, or to None; not to {rule!r}.")
            if rule:
                check_types(rule, f"Rule {name!r}")
            rules[name] = replace(rule, name=name) if rule else _off(rules[name])
        world = replace(world, rules=list(rules.values())).configure(**self.constants)
        held = {name: value for name, value in self.variables.items() if name in _nears(world)}
        marks = [
            replace(mark, chance=float(self.variables[mark.name]), follows=None)
            if mark.name in self.variables
            else mark
            for mark in world.marks
        ]
        flags = [flag.name for flag in world.flags]
        can_hold = [*flags, "health", *holding(world.items), *world.timers] if self.hold else flags
        kept = {name: value for name, value in world.held if name not in self.variables}
        return replace(
            world,
            held=list(
                (kept | {name: float(self.variables[name]) for name in can_hold if name in self.variables}).items()
            ),
            marks=[_following(world, mark, held) for mark in marks],
            rules=[_holding(world, rule, held) for rule in world.rules],
        )


def apply(change: Change, simulation: Simulation) -> None:
    """Make the change now: all of it or, if any of it is refused, none."""
    check_variables(change, simulation)
    simulation.change_world(change.of(simulation.world))
    set_variables(change, simulation)


def set_variables(change: Change, simulation: Simulation) -> None:
    for name, value in stored_variables(change, simulation).items():
        set_variable(simulation, name, value)
    simulation.observe()


def stored_variables(change: Change, simulation: Simulation) -> dict[str, float]:
    """The change's variables that are part of the state. A nearness is not: the changed rules hold it."""
    stored = simulation.variables.names("mark", "health", "item", "timer", "appearance", "flag")
    return {name: value for name, value in change.variables.items() if name in stored}


def check_variables(change: Change, simulation: Simulation) -> None:
    for name, value in change.variables.items():
        if name not in simulation.variables:
            raise WorldError(unknown("variable", name, simulation.variables))
        number(
            name, int(value) if isinstance(value, bool) else value, *simulation.variables[name].range, error=WorldError
        )


def _nears(world: World) -> list[str]:
    return [
        tested_by(world, near) for near in (*(r.Near(kind.name) for kind in world.find(Landmark)), *world.find(r.Near))
    ]


def _off(rule: r.Rule) -> r.Rule:
    """It stays in the list, so that what other rules name (it, its items, its timers) still exists."""
    return replace(rule, until=0)


def _following(world: World, mark: Mark, held: Mapping[str, float]) -> Mark:
    """Nothing shows a hidden mark, so it is part of what the rules make of a nearness."""
    if not mark.hidden or mark.follows is None or tested_by(world, mark.follows) not in held:
        return mark
    chance = mark.agreement if held[tested_by(world, mark.follows)] else 1 - mark.agreement
    return replace(mark, follows=None, chance=float(chance))


def _holding(world: World, rule: r.Rule, held: Mapping[str, float]) -> r.Rule:
    settled = [condition for condition in rule.when if tested_by(world, condition) in held]
    if any(bool(held[tested_by(world, condition)]) != r.signed(condition)[1] for condition in settled):
        return _off(rule)
    return replace(rule, when=[_within(world, each, held) for each in rule.when if each not in settled])


def _within(world: World, condition: Any, held: Mapping[str, float]) -> Any:
    """Inside an `Or`, a held nearness becomes `Or()`, which never holds, or its opposite. So no coin moves."""
    match condition:
        case tuple():
            return [_within(world, each, held) for each in condition]
        case r.Or(options):
            return r.Or(*_within(world, options, held))
        case r.Not(inner):
            return r.Not(_within(world, inner, held))
        case r.Near() if (name := tested_by(world, condition)) in held:
            return r.Not(r.Or()) if held[name] else r.Or()
    return condition


# Replays an episode from its seed, as it was or under a change, with the same noise.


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
    adapter = simulated(game, math.inf if actions is None else len(actions))
    with optional.frozen(agent) as listeners:
        for _ in chain(["reset"], play(adapter, agent, listeners)):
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
