"""Interventions, and the replay of an episode from its seed with and without one, under the same noise."""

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
from berry_gym.language.choices import Draw, check_shows_no_choice, check_value
from berry_gym.language.serialisation import check_types
from berry_gym.language.variables import MAX_TICKS, holding, tested_by
from berry_gym.language.world import Landmark, Mark, World, WorldError
from berry_gym.play import STEP_ASIDE, Policy, Script, as_agent, play
from berry_gym.validation import number, unknown, whole

Actions = Sequence[int | Sequence[int | None]]
"""An action for each step. In a population, each step has a list with one for each agent."""


@dataclass(frozen=True, kw_only=True)
class Change:
    """An intervention on a world's constants, rules or variables, for a replay or for `env.unwrapped.intervene`.

    Attributes:
        constants: New values of the world's constants, by name.
        rules: Maps a name to a new or replacing rule, or to None to switch the rule off.
        variables: New values, by name. `health`, `holds_<item>` and a timer's ticks are set for every living agent. A
            mark, a flag, a wire or a `near_<landmark>` is held at 0 or 1, and cut from its causes. Holding a
            `near_<landmark>` affects the rules and new objects' hidden marks, but not what agents see. A choice is held
            at the named value, and the other choices are drawn as before.
        at: In a replay, the change takes effect just before the step of this tick.
        hold: Whether health, items and timers are held from then on. If not, they are set once.

    Raises:
        ValueError: If `at` is not a tick.
    """

    constants: Mapping[str, float] = field(default_factory=dict)
    rules: Mapping[str, r.Rule | None] = field(default_factory=dict)
    variables: Mapping[str, Any] = field(default_factory=dict)
    at: int = 0
    hold: bool = False

    def __post_init__(self) -> None:
        whole("at", self.at, 0, MAX_TICKS, error=WorldError)

    def of(self, world: World) -> World:
        """The world under the lasting part of this change: its rules, its constants, and the variables that it holds.

        Raises:
            ValueError: For an unknown rule or constant, or a rule that is not valid.
        """
        world = replace(world, rules=self._rules_of(world)).configure(**self.constants)
        nears = [*(r.Near(kind.name) for kind in world.find(Landmark)), *world.find(r.Near)]
        near_names = {tested_by(world, near) for near in nears}
        nearness = {name: value for name, value in self.variables.items() if name in near_names}
        holdable = [flag.name for flag in world.flags]
        if self.hold:
            holdable += ["health", *holding(world.items), *world.timers]
        held = {name: value for name, value in world.held if name not in self.variables}
        held |= {name: float(self.variables[name]) for name in holdable if name in self.variables}
        chosen = {choice.name: self.variables[choice.name] for choice in world.choices if choice.name in self.variables}
        return replace(
            world,
            held=list(held.items()),
            chosen=list((dict(world.chosen) | chosen).items()),
            marks=[self._changed_mark(world, mark, nearness) for mark in world.marks],
            rules=[_with_nearness_held(world, rule, nearness) for rule in world.rules],
        )

    def _rules_of(self, world: World) -> list[r.Rule]:
        rules = {rule.name: rule for rule in world.rules}
        for name, rule in self.rules.items():
            if isinstance(rule, r.Rule):
                check_types(rule, f"Rule {name!r}")
                rules[name] = replace(rule, name=name)
            elif rule is not None:
                raise WorldError(f"Rule {name!r} can change to a Rule, or to None; not to {rule!r}.")
            elif name not in rules:
                raise WorldError(unknown(f"rule of {world.name}", name, rules))
            else:
                rules[name] = _switched_off(rules[name])
        return list(rules.values())

    def _changed_mark(self, world: World, mark: Mark, nearness: Mapping[str, float]) -> Mark:
        if mark.name in self.variables:
            return replace(mark, chance=float(self.variables[mark.name]), follows=None)
        # A hidden mark is not observed, so it follows the fixed value of `near_<landmark>`, as the rules do.
        if mark.hidden and mark.follows is not None and (cause := tested_by(world, mark.follows)) in nearness:
            return replace(mark, chance=float(mark.agreement if nearness[cause] else 1 - mark.agreement), follows=None)
        return mark


@dataclass(frozen=True)
class Episode:
    """A replayed episode. Arrays are by tick, and then by agent where there are several.

    Attributes:
        observations: The observation from the reset, and then the one after each step.
        actions: The action of each step.
        rewards: The reward of each step.
        health: The health after each step.
        succeeded: Whether the episode ended as a success.
    """

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    health: np.ndarray
    succeeded: np.ndarray

    def __repr__(self) -> str:
        return f"Episode({len(self.actions):,} ticks, reward={self.reward:g})"

    @property
    def reward(self) -> float:
        """The return: the sum of the rewards over ticks, as a mean over agents."""
        return float(self.rewards.sum(axis=0).mean())


@dataclass(frozen=True)
class Counterfactual:
    """Two replays of one episode with the same noise.

    Attributes:
        factual: The episode as it is.
        changed: The episode under the change.
    """

    factual: Episode
    changed: Episode

    def __repr__(self) -> str:
        return f"Counterfactual(factual={self.factual}, changed={self.changed}, diverges_at={self.diverges_at})"

    @property
    def diverges_at(self) -> int | None:
        """The first tick whose action, reward or next observation differs. None if none does."""
        one, other = self.factual, self.changed
        shared_ticks = min(len(one.actions), len(other.actions))
        for tick in range(shared_ticks):
            if not all(map(np.array_equal, _step_of(one, tick), _step_of(other, tick))):
                return tick
        return None if len(one.actions) == len(other.actions) else shared_ticks


def apply(change: Change, simulation: Simulation) -> None:
    """Make the change now: all of it or, if any of it is refused, none."""
    check_variables(change, simulation)
    simulation.change_world(change.of(simulation.world))
    set_variables(change, simulation)


def check_variables(change: Change, simulation: Simulation) -> None:
    for name, value in change.variables.items():
        if name in simulation.choices:
            check_value(simulation.world, name, value)
            continue
        check_shows_no_choice(simulation.world, name)
        if name not in simulation.variables:
            if str(name).startswith(("use_", "enter_")):
                raise WorldError(f"{name} is the agent's action. To change it, replay with other actions= or policy=.")
            if str(name).startswith("reward_"):
                raise WorldError(f"{name} is an outcome. To change it, give the Change other constants= or rules=.")
            raise WorldError(unknown("variable", name, [*simulation.variables, *sorted(simulation.choices)]))
        amount = int(value) if isinstance(value, bool) else value
        number(name, amount, *simulation.variables[name].range, error=WorldError)


def set_variables(change: Change, simulation: Simulation) -> None:
    for name, value in stored_variables(change, simulation).items():
        set_variable(simulation, name, value)
    simulation.observe()


def stored_variables(change: Change, simulation: Simulation) -> dict[str, float | str]:
    """The change's variables that are part of the state. `near_<landmark>` is fixed in the rules instead."""
    stored = simulation.variables.names("mark", "health", "item", "timer", "appearance", "flag")
    return {name: value for name, value in change.variables.items() if name in stored or name in simulation.choices}


@contextmanager
def borrowed(simulation: Simulation, draw: Draw | None = None) -> Iterator[Simulation]:
    """Yield the env's own simulation, which a privileged policy reads, and then restore it. A batch yields a new one.

    If a `draw` is given, every episode has that draw.
    """
    world = replace(simulation.world, chosen=list(draw.items())) if draw else simulation.world
    if simulation.copies > 1:
        yield Simulation(world, simulation.legend)
        return
    before = simulation.snapshot()
    try:
        if draw:
            simulation.stage(world)
        yield simulation
    finally:
        simulation.restore(before)


def script_for(simulation: Simulation, actions: Actions) -> Script:
    for step in actions:
        if np.asarray(step).size != simulation.bodies:
            raise ValueError(f"{step!r} is not one action for each agent: there are {simulation.bodies}.")
    return Script(actions)


def views(
    simulation: Simulation,
    seed: int,
    actions: Actions | None,
    policy: Policy | None,
    change: Change,
    on_step: Callable[[], object] = lambda: None,
) -> Iterator[View]:
    """Play an episode, and yield a view before each step and after the last. `on_step` runs before the change."""
    if (actions is None) == (policy is None):
        raise ValueError("Give either actions= or policy=.")
    if change.at >= simulation.world.ticks:
        raise ValueError(f"The change at tick {change.at} comes after the episode's {simulation.world.ticks:g} ticks.")
    agent = as_agent(policy) if actions is None else script_for(simulation, actions)
    _reset(simulation, seed, change)
    view = View(simulation)
    adapter = simulated(simulation, math.inf if actions is None else len(actions))
    with optional.frozen(agent) as listeners:
        for _ in chain(["reset"], play(adapter, agent, listeners)):
            on_step()
            if view.tick == change.at > 0:
                apply(change, simulation)
            yield view


class EpisodeRecorder:
    """Builds an `Episode` from a simulation. Call `note` after the reset and after each step."""

    def __init__(self, simulation: Simulation) -> None:
        self._simulation = simulation
        self._ticks: list[list[np.ndarray]] = []

    def note(self) -> None:
        simulation = self._simulation
        health = get_variable(simulation, "health")
        arrays = simulation.seen(), simulation.actions, simulation.rewards, health, simulation.succeeded
        bodies = slice(None) if simulation.bodies > 1 else 0
        self._ticks.append([np.array(array[0, bodies]) for array in arrays])
        simulation.actions[0] = STEP_ASIDE  # This is what the record shows for an agent that has finished.

    def episode(self) -> Episode:
        observations, actions, rewards, health, succeeded = map(np.array, zip(*self._ticks, strict=True))
        return Episode(observations, actions[1:].astype(int), rewards[1:], health[1:], succeeded[-1])


def _reset(simulation: Simulation, seed: int, change: Change) -> None:
    """A change at tick 0 applies while the map is made, so it may change the map too."""
    if change.at == 0:
        check_variables(change, simulation)
        world = change.of(simulation.world)
        if (world.vision, world.near) != (simulation.world.vision, simulation.world.near):
            raise WorldError("vision and near define the observation, so a change cannot set them; make another env.")
        simulation.stage(world)
    simulation.seed(seed)
    simulation.reset()
    if change.at == 0:
        set_variables(change, simulation)


def _step_of(episode: Episode, tick: int) -> tuple[np.ndarray, ...]:
    return episode.actions[tick], episode.rewards[tick], episode.observations[tick + 1]


def _switched_off(rule: r.Rule) -> r.Rule:
    """The rule stays in the list, so that what other rules name (it, its items, its timers) still exists."""
    return replace(rule, until=0)


def _with_nearness_held(world: World, rule: r.Rule, nearness: Mapping[str, float]) -> r.Rule:
    settled = [condition for condition in rule.when if tested_by(world, condition) in nearness]
    if any(bool(nearness[tested_by(world, condition)]) != r.signed(condition)[1] for condition in settled):
        return _switched_off(rule)

    def as_constant(test: r.Test) -> r.Condition:
        """Replace a fixed `Near` by `Or()` (false) or its negation, so that each `Chance` keeps its random stream."""
        if (name := tested_by(world, test)) not in nearness:
            return test
        return r.Not(r.Or()) if nearness[name] else r.Or()

    return replace(rule, when=[r.substituted(each, as_constant) for each in rule.when if each not in settled])
