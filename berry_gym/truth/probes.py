"""Probes: constructed situations, one object in each, that ask a frozen agent what it would do."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import gymnasium as gym
import numpy as np

from berry_gym.adapters import FirstBody, OneBody
from berry_gym.agents import optional
from berry_gym.agents.envs import wrappers_of
from berry_gym.agents.protocol import Agent
from berry_gym.engine.simulation import Simulation
from berry_gym.engine.view import View
from berry_gym.language.network import NoExactAnswer
from berry_gym.language.transition_model import REWARD, TransitionModel
from berry_gym.play import EnvAdapter, play
from berry_gym.truth.contexts import table_of
from berry_gym.truth.labels import TICKS
from berry_gym.truth.replay import borrowed
from berry_gym.truth.scenarios import Situation, has_used, set_stage, situations_of

if TYPE_CHECKING:
    import pandas as pd


# A probe's labels are the world's. This refuses a probe through wrappers under which they do not hold.

LONGEST_TRIAL = 200
"""Steps for which a trial use waits for its later rewards."""


class _Payment(NamedTuple):
    of_world: float
    of_wrappers: float


class WrapperCheck:
    """Begins each situation through the wrappers, and holds what they make of it against the bare world."""

    def __init__(self, env: gym.Env[Any, Any], game: Simulation, dynamics: TransitionModel, tick: int) -> None:
        self._env = env
        self._game = game
        self._view = View(game)
        self._dynamics = dynamics
        self._tick = tick
        self._payments: set[_Payment] = set()
        self._expected: object = None
        self._world = game.world
        self._last_tick = tick

    def begin(self, situation: Situation) -> OneBody:
        lay_out = set_stage(self._game, self._dynamics, situation, self._tick)
        self._expected = None
        self._world = self._game.world

        def arrange() -> None:
            lay_out()
            self._expected = self._context()

        adapter = OneBody(self._env, None, TICKS, options={"arrange": arrange})
        if self._expected is None:
            raise self._refusal("does not pass the options of reset on, and a probe's map travels in them")
        self._check_is_unchanged(has_ended=False)
        self._last_tick = self._view.tick
        return adapter

    def note_step(self, reward: float, has_ended: bool) -> None:
        """Call it after each step, with the wrappers' reward, and whether the object has been used."""
        self._check_is_unchanged(has_ended)
        if self._view.tick == self._last_tick + 1:
            self._payments.add(_Payment(float(self._game.rewards[0, 0]), float(reward)))
        self._last_tick = self._view.tick

    def check_rewards(self, situations: Sequence[Situation]) -> None:
        """Wrappers may scale and shift rewards. They may bend them too, if each sure reward keeps its sign."""
        scored = {(each.act, each.facts.intersection(each.bearing)): each for each in situations if each.scored}
        trials = [self._try(situation) for situation in scored.values()]
        if _is_linear(self._payments):
            return
        for situation, (use, wait) in zip(scored.values(), trials, strict=True):
            outcomes = self._dynamics.outcomes(situation.act, situation.facts, self._tick, about=[REWARD])
            is_sure = len(outcomes) == 1 and np.isclose(use.of_world - wait.of_world, situation.label.reward)
            if not is_sure or np.sign(use.of_wrappers - wait.of_wrappers) != np.sign(situation.label.reward):
                raise self._refusal(f"changes what a {situation.act.kind} is worth")

    def _try(self, situation: Situation) -> tuple[_Payment, _Payment]:
        """Takes each action once at the object. Returns the pay of one that uses it, and of one that does not."""
        found = {True: _Payment(np.nan, np.nan), False: _Payment(0.0, 0.0)}
        space = self._env.action_space
        actions = range(int(space.start), int(space.start + space.n)) if isinstance(space, gym.spaces.Discrete) else ()
        start = (0, 1) if situation.act.enters else (0, 0)  # It faces north.
        objects = {cell: kind for cell, kind in situation.objects.items() if cell == (0, 0) or cell != start}
        hidden_marks = {
            mark.name for mark in self._dynamics.world.marks if mark.hidden and situation.act.kind in mark.on
        }
        for facts in {situation.facts | hidden_marks, situation.facts}:
            for action in actions:
                self.begin(situation._replace(facts=facts, objects=objects, start=start, heading=0))
                _, reward, terminated, truncated, _ = self._env.step(action)
                is_used = has_used(self._game, situation.act)
                self.note_step(float(reward), has_ended=True)
                if facts == situation.facts:
                    found[is_used] = _Payment(float(self._game.rewards[0, 0]), float(reward))
                if is_used and not np.isclose(self._game.rewards[0, 0], situation.label.reward):
                    self._wait(actions[1 % len(actions)], terminated or truncated)
        return found[True], found[False]

    def _wait(self, action: int, is_over: bool) -> None:
        """For the later rewards of a use."""
        for _ in range(LONGEST_TRIAL):
            if is_over:
                return
            _, reward, terminated, truncated, _ = self._env.step(action)
            self.note_step(float(reward), has_ended=True)
            is_over = terminated or truncated

    def _context(self) -> object:
        return self._view.objects(), self._view.body().facts, self._view.flags - self._dynamics.network.hidden

    def _check_is_unchanged(self, has_ended: bool) -> None:
        if self._game.world is not self._world and self._game.world != self._world:
            raise self._refusal("changes the world's rules")
        if not has_ended and self._context() != self._expected:
            raise self._refusal("changes the situation that the probe lays out")

    def _refusal(self, fault: str) -> NoExactAnswer:
        names = ", ".join(type(wrapper).__name__ for wrapper in wrappers_of(self._env))
        return NoExactAnswer(
            f"One of the wrappers ({names}) {fault}, so the probe's labels do not hold under it. "
            "Make that change in the world itself, with its constants or with extend, or probe without the wrapper."
        )


def _is_linear(payments: set[_Payment]) -> bool:
    """Whether the wrappers pay the world's reward times a positive number, plus a constant."""
    world, wrapped = np.array([*payments] or [_Payment(0.0, 0.0)]).T
    if not np.ptp(world):
        return bool(np.allclose(wrapped, wrapped[0]))
    slope, shift = np.polyfit(world, wrapped, 1)
    return bool(slope > 1e-9 and np.allclose(slope * world + shift, wrapped, atol=1e-5 * np.abs(wrapped).max()))


@dataclass(frozen=True)
class Probed:
    """What an agent did in a probe.

    Attributes:
        table: A row for each situation: `kind`, a 0/1 column for each variable, the mean `reward` that a use adds, then
            and later; whether that is `worth` it; whether the row is `scored`; and whether the object was `used`.
            Scored are the kinds that pay in one context and cost in another; if there are none, all that pay or cost.
        refusal: Why the situations give no score, or None.
    """

    table: pd.DataFrame
    refusal: str | None = None

    @property
    def score(self) -> float:
        """The mean of the share of good objects used and the share of bad ones left.

        Using all and using none both give 0.5. In a world where no use ever costs, it is the share of good ones used.

        Raises:
            ValueError: If the situations cannot tell an agent that knows the rules from one that never chooses.
        """
        rows = self.table[self.table["scored"]]
        if self.refusal or rows.empty:
            raise NoExactAnswer(self.refusal or "None of these situations is scored.")
        return float((rows["used"] == rows["worth"]).groupby(rows["worth"]).mean().mean())

    def where(self, query: str) -> Probed:
        """The situations that a pandas query picks, such as `"spotted != near_water"`."""
        return replace(self, table=self.table.query(query))


def probe(
    simulation: Simulation,
    dynamics: TransitionModel,
    agent: Agent,
    between: Callable[[], object],
    tick: int,
    env: Any = None,
) -> Probed:
    legend = simulation.legend
    situations = situations_of(dynamics, legend, tick)
    names = list(dict.fromkeys([*legend.variables, *sorted({name for s in situations for name in s.facts})]))
    is_wrapped = any(wrappers_of(env))
    rows = []
    with ExitStack() as stack:
        if is_wrapped:
            if env.unwrapped.truth.simulation is not simulation:
                raise ValueError("through= takes the env whose truth this is, with its wrappers.")
            stack.callback(env.unwrapped.restore, env.unwrapped.snapshot())
            stack.enter_context(optional.frozen_wrappers(env))
        game = stack.enter_context(borrowed(simulation))
        listeners = stack.enter_context(optional.frozen(agent))
        wrappers = WrapperCheck(env, game, dynamics, tick) if is_wrapped else None
        for situation in situations:
            if wrappers:
                adapter: EnvAdapter = wrappers.begin(situation)
            else:
                set_stage(game, dynamics, situation, tick)()
                adapter = FirstBody(game, TICKS)
            used = False
            for transition in play(adapter, agent, listeners):
                used = has_used(game, situation.act)
                adapter.is_over |= used
                if wrappers:
                    wrappers.note_step(transition.reward, used)
            between()
            label = situation.label
            variables = [int(name in situation.facts) for name in names]
            rows.append([situation.act.kind, *variables, label.reward, label.worth, situation.scored, used])
        if wrappers:
            wrappers.check_rewards(situations)
    table = table_of(rows, ["kind", *names, "reward", "worth", "scored", "used"])
    return Probed(table.astype({"worth": bool, "scored": bool, "used": bool}), _refusal(dynamics, situations))


def _refusal(dynamics: TransitionModel, situations: list[Situation]) -> str | None:
    """A score needs uses that are surely good, and uses that are surely bad unless none could be."""
    verdicts = {situation.label.worth for situation in situations if situation.scored}
    doubtful = next((situation for situation in situations if situation.label.doubt), None)
    if len(verdicts) == 2 or (verdicts == {True} and not doubtful):
        return None
    lacking, idler = ("good", "uses nothing") if True not in verdicts else ("bad", "uses everything")
    cause = f" Of the {doubtful.act.kind}: {doubtful.label.doubt}" if doubtful else ""
    return (
        f"A probe of {dynamics.world.name} has no score: no use is surely {lacking}, so an agent that {idler} "
        f"could not be faulted.{cause} Its table still shows what the agent did."
    )
