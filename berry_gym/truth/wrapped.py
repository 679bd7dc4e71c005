"""A probe's labels are the world's. This refuses a probe through wrappers under which they do not hold."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from berry_gym.agents.protocol import wrappers_of
from berry_gym.arenas.envs import OneBody
from berry_gym.engine.odds import NoExactAnswer
from berry_gym.engine.reading import REWARD, Reading
from berry_gym.engine.simulation import Simulation
from berry_gym.engine.view import View
from berry_gym.truth.labels import TICKS
from berry_gym.truth.situations import Situation, has_used, set_stage

LONGEST_TRIAL = 200
"""Steps for which a trial use waits for its later rewards."""


class _Payment(NamedTuple):
    of_world: float
    of_wrappers: float


class WrapperCheck:
    """Begins each situation through the wrappers, and holds what they make of it against the bare world."""

    def __init__(self, env: gym.Env[Any, Any], game: Simulation, reading: Reading, tick: int) -> None:
        self._env = env
        self._game = game
        self._view = View(game)
        self._reading = reading
        self._tick = tick
        self._payments: set[_Payment] = set()
        self._expected: object = None
        self._world = game.world
        self._last_tick = tick

    def begin(self, situation: Situation) -> OneBody:
        lay_out = set_stage(self._game, self._reading, situation, self._tick)
        self._expected = None
        self._world = self._game.world

        def arrange() -> None:
            lay_out()
            self._expected = self._context()

        arena = OneBody(self._env, None, TICKS, options={"arrange": arrange})
        if self._expected is None:
            raise self._refusal("does not pass the options of reset on, and a probe's map travels in them")
        self._check_is_unchanged(has_ended=False)
        self._last_tick = self._view.tick
        return arena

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
            outcomes = self._reading.outcomes(situation.act, situation.facts, self._tick, about=[REWARD])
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
            mark.name for mark in self._reading.world.marks if mark.hidden and situation.act.kind in mark.on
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
        return self._view.objects(), self._view.body().facts, self._view.flags - self._reading.odds.hidden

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
