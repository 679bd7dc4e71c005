"""Probes: constructed situations, with one object in each, that test whether a frozen agent uses the object."""

from __future__ import annotations

import random
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import gymnasium as gym
import numpy as np

from berry_gym.adapters import FirstBody, OneBody
from berry_gym.agents import optional
from berry_gym.agents.envs import wrappers_of
from berry_gym.agents.protocol import Agent, Transition
from berry_gym.engine.compiler import stream
from berry_gym.engine.scenario import start_scenario
from berry_gym.engine.simulation import Simulation
from berry_gym.engine.view import View
from berry_gym.intervals import Interval, clipped, mean_interval
from berry_gym.language.network import NoExactAnswer
from berry_gym.language.transition_model import REWARD, Act, TransitionModel
from berry_gym.play import EnvAdapter, play
from berry_gym.truth.contexts import table_of
from berry_gym.truth.labels import TICKS
from berry_gym.truth.replay import borrowed
from berry_gym.truth.scenarios import Layout, ProbeCase, prepare

if TYPE_CHECKING:
    import pandas as pd

CHANCE = 0.5
"""The balanced accuracy of a policy that ignores the context."""
ACCURACY_LEVELS = (0.0, CHANCE, 1.0)
LONGEST_TRIAL = 200
"""Steps for which a trial use through wrappers waits for its later rewards."""


@dataclass(frozen=True, repr=False)
class Probed:
    """What an agent did in a probe. It prints as its score on both scales, with their 95% intervals.

    A use is good if it raises the expected return of an agent that then only waits, until the episode's end. A
    situation is not scored if the use adds nothing, if it costs but may make a later use pay (as a switch does), or if
    its sign depends on a hidden flag, on changes to the map or on how long a timer still runs. Only the kinds that pay
    in one context and cost in another are scored. If there is no such kind, all are.

    Attributes:
        table: A row for each situation. The columns are `kind`, a 0 or 1 for each variable, `reward` (what a use adds
            to the expected return), `worth` (whether the use is good), `scored` and `used`.
        refusal: Why the situations give no score, or None.
        labels: What qualifies the agent's score, such as "privileged" or "not frozen".
        repeats: Each row's number within its context. Rows with the same number share their start and distractors.
    """

    table: pd.DataFrame
    refusal: str | None = None
    labels: Sequence[str] = ()
    repeats: Sequence[int] = field(kw_only=True)

    @property
    def score(self) -> float:
        """The balanced accuracy: the mean of the share of good objects used and the share of bad ones left.

        Using all and using none both give 0.5. In a world where no use ever costs, it is the share of good ones used.

        Raises:
            ValueError: If no use is certainly good, as where a hidden flag picks the poison. Also if none is certainly
                bad, while some may be. `table` still shows what the agent did.
        """
        rows = self._scored_rows()
        return float(rows["is_right"].groupby(rows["worth"]).mean().mean())

    balanced_accuracy = score

    @property
    def informedness(self) -> float:
        """The score on the scale of the scorecard and the exam, where 0 is chance: twice `score`, less 1."""
        return 2 * self.score - 1

    @property
    def interval(self) -> Interval:
        """The balanced accuracy, with its 95% interval over the situations that could have been drawn."""
        rows = self._scored_rows()
        by_worth = rows["is_right"].groupby(rows["worth"])
        errors = (rows["is_right"] - by_worth.transform("mean")) / by_worth.transform("size") / by_worth.ngroups
        # Rows of one repeat are not independent, so each repeat gives one value.
        by_repeat = errors.groupby(np.asarray(self.repeats)[rows.index]).sum()
        _, low, high = mean_interval(self.score + len(by_repeat) * by_repeat, ACCURACY_LEVELS)
        return clipped(Interval(self.score, low, high), ACCURACY_LEVELS)

    def __repr__(self) -> str:
        try:
            accuracy = self.interval
        except NoExactAnswer as refusal:
            return str(refusal)

        def text(mean: float, low: float, high: float) -> str:
            return f"{mean:z.2f}" if np.isnan(low) else f"{mean:z.2f} ({low:z.2f} to {high:z.2f})"

        return (
            f"balanced accuracy {text(*accuracy)}, where 0.5 is chance\n"
            f"informedness {text(*(2 * value - 1 for value in accuracy))}, where 0 is chance\n"
        ) + ", ".join([f"{self.table['scored'].sum()} scored situations", *self.labels])

    def _scored_rows(self) -> pd.DataFrame:
        rows = self.table[self.table["scored"]]
        if self.refusal or rows.empty:
            raise NoExactAnswer(self.refusal or "None of these situations is scored.")
        return rows.assign(is_right=rows["used"] == rows["worth"])

    def where(self, query: str) -> Probed:
        """Select some of the situations.

        Args:
            query: A pandas query on `table`, such as `"spotted != near_water"`.

        Returns:
            The probe of just those rows.
        """
        return replace(self, table=self.table.query(query))


def probe(
    simulation: Simulation,
    dynamics: TransitionModel,
    cases: list[ProbeCase],
    agent: Agent,
    between: Callable[[], object],
    tick: int,
    env: Any = None,
    seed: int | None = None,
) -> Probed:
    """Play each case, in an order that `seed` draws. If `env` has wrappers, the agent sees the cases through them."""
    names = list(dict.fromkeys([*simulation.legend.variables, *sorted({n for case in cases for n in case.facts})]))
    order = list(range(len(cases)))
    random.Random(stream("order of probes", seed or 0)).shuffle(order)
    is_used = np.zeros(len(cases), bool)
    is_used[order] = play_cases(simulation, dynamics, [cases[index] for index in order], agent, between, tick, env)
    rows = []
    for case, used in zip(cases, is_used, strict=True):
        variables = [int(name in case.facts) for name in names]
        rows.append([case.act.kind, *variables, case.label.reward, case.label.is_good, case.scored, used])
    table = table_of(rows, ["kind", *names, "reward", "worth", "scored", "used"])
    return Probed(
        table.astype({"worth": bool, "scored": bool, "used": bool}),
        _why_no_score(dynamics, cases),
        optional.labels_of(optional.flags(agent, env)),
        repeats=[case.repeat for case in cases],
    )


def play_cases(
    simulation: Simulation,
    dynamics: TransitionModel,
    cases: Sequence[ProbeCase],
    agent: Agent,
    between: Callable[[], object],
    tick: int,
    env: Any = None,
) -> list[bool]:
    """Play the cases one after another, with the agent frozen. Returns for each whether it used the object."""
    is_wrapped = any(wrappers_of(env))
    uses = []
    with ExitStack() as stack:
        if is_wrapped:
            if env.unwrapped.truth.simulation is not simulation:
                raise ValueError("through= takes the env whose truth this is, with its wrappers.")
            stack.callback(env.unwrapped.restore, env.unwrapped.snapshot())
            stack.callback(setattr, env.unwrapped, "scenario", env.unwrapped.scenario)
            stack.enter_context(optional.frozen_wrappers(env))
        simulation = stack.enter_context(borrowed(simulation))
        listeners = stack.enter_context(optional.frozen(agent))
        wrappers = _WrapperCheck(env, simulation, dynamics, tick) if is_wrapped else None
        if wrappers:
            wrappers.try_rewards(cases)
        for case in cases:
            if wrappers:
                adapter: EnvAdapter = wrappers.begin(case)
            else:
                start_scenario(simulation, prepare(simulation, dynamics, case, tick))
                adapter = FirstBody(simulation, TICKS)
            is_used = False
            try:
                for transition in play(adapter, agent):
                    is_used = bool(has_used(simulation, case.act))
                    adapter.is_over |= is_used
                    for listener in listeners:
                        listener.learn(_without_outcome(transition) if is_used else transition)
                    if wrappers:
                        wrappers.note_step(transition.reward, is_used)
            except NoExactAnswer:
                optional.method(agent, "end_episode")()  # Otherwise its next episode would continue this one.
                raise
            finally:
                between()
            uses.append(is_used)
        if wrappers:
            wrappers.check_rewards()
    return uses


def _without_outcome(transition: Transition) -> Transition:
    """A probe's last step as the agent gets it. The outcome of a use would give away later answers."""
    return transition._replace(reward=0.0, next_observation=transition.observation, terminated=False, truncated=True)


def has_used(simulation: Simulation, act: Act, copies: int | np.ndarray = 0) -> Any:
    """Whether the last step made this use: in one copy, or for each of an array of copies."""
    has_walked = simulation.actions[copies, 0] != simulation.legend.actions.index("use")
    return (simulation.used[copies, 0] == simulation.number_of(act.kind)) & (has_walked == act.enters)


def _why_no_score(dynamics: TransitionModel, cases: list[ProbeCase]) -> str | None:
    """A score needs uses that are surely good, and uses that are surely bad unless none could be."""
    signs = {case.label.is_good for case in cases if case.scored}
    undecided = next((case for case in cases if case.label.why_undecided), None)
    if len(signs) == 2 or (signs == {True} and not undecided):
        return None
    lacking, trivial_policy = ("bad", "uses everything") if True in signs else ("good", "uses nothing")
    cause = f" The use of a {undecided.act.kind} is undecided. {undecided.label.why_undecided}" if undecided else ""
    return (
        f"A probe of {dynamics.world.name} has no score: no use is surely {lacking}, so an agent that {trivial_policy} "
        f"would make no mistake.{cause} Its table still shows what the agent did."
    )


class _Rewards(NamedTuple):
    """The reward of one step, before the wrappers and after them."""

    bare: float
    wrapped: float


class _WrapperCheck:
    """Starts each case through an env's wrappers, and refuses wrappers under which the world's labels do not hold."""

    def __init__(self, env: Any, simulation: Simulation, dynamics: TransitionModel, tick: int) -> None:
        self._env = env
        self._simulation = simulation
        self._view = View(simulation)
        self._dynamics = dynamics
        self._tick = tick
        self._rewards: set[_Rewards] = set()
        self._trials: list[tuple[ProbeCase, _Rewards, _Rewards]] = []
        self._expected_context: object = None
        self._expected_world = simulation.world
        self._last_tick = tick

    def begin(self, case: ProbeCase) -> OneBody:
        scenario = prepare(self._simulation, self._dynamics, case, self._tick)
        start_scenario(self._simulation, scenario)  # First without the wrappers, to see what they must leave as it is.
        self._expected_context = self._context()
        self._expected_world = self._simulation.world
        adapter = OneBody(self._env, None, TICKS, options={"scenario": scenario})
        if self._env.unwrapped.scenario != scenario:
            raise self._refusal("does not pass the options of reset on, which carry a probe's map")
        self._check_is_unchanged(has_ended=False)
        self._last_tick = self._view.tick
        return adapter

    def note_step(self, reward: float, has_ended: bool) -> _Rewards:
        """Call it after each step, with the wrappers' reward, and whether the object has been used."""
        self._check_is_unchanged(has_ended)
        rewards = _Rewards(bare=float(self._simulation.rewards[0, 0]), wrapped=float(reward))
        if self._view.tick == self._last_tick + 1:  # A wrapper that skips frames pays for several ticks at once.
            self._rewards.add(rewards)
        self._last_tick = self._view.tick
        return rewards

    def try_rewards(self, cases: Sequence[ProbeCase]) -> None:
        """Try each scored use before the agent plays, so that most refusals come at once."""
        scored = {(case.act, case.facts.intersection(case.relevant)): case for case in cases if case.scored}
        self._trials = [(case, *self._try_each_action(case)) for case in scored.values()]
        self.check_rewards()

    def check_rewards(self) -> None:
        """Wrappers may scale and shift rewards. They may be non-linear too, if each sure reward keeps its sign."""
        if _is_linear(self._rewards):
            return
        for case, use, wait in self._trials:
            outcomes = self._dynamics.outcomes(case.act, case.facts, self._tick, about=[REWARD])
            is_sure = len(outcomes) == 1 and np.isclose(use.bare - wait.bare, case.label.reward)
            keeps_sign = np.sign(use.wrapped - wait.wrapped) == np.sign(case.label.reward)
            if not (is_sure and keeps_sign):
                raise self._refusal(f"changes what a {case.act.kind} is worth")

    def _try_each_action(self, case: ProbeCase) -> tuple[_Rewards, _Rewards]:
        """Take each action once at the object. Returns the rewards of one that uses it, and of one that does not."""
        found = {True: _Rewards(np.nan, np.nan), False: _Rewards(0.0, 0.0)}
        space = self._env.action_space
        actions = range(int(space.start), int(space.start + space.n)) if isinstance(space, gym.spaces.Discrete) else ()
        start = (0, 1) if case.act.enters else (0, 0)
        objects = {cell: kind for cell, kind in case.layout.objects.items() if cell == (0, 0) or cell != start}
        facing_north = Layout(objects=objects, start=start, heading=0)
        hidden_marks = {mark.name for mark in self._dynamics.world.marks if mark.hidden and case.act.kind in mark.on}
        for facts in {case.facts | hidden_marks, case.facts}:
            for action in actions:
                self.begin(case._replace(facts=facts, layout=facing_north))
                rewards, is_over = self._step(action)
                is_used = bool(has_used(self._simulation, case.act))
                if facts == case.facts:
                    found[is_used] = rewards
                pays_later = is_used and not np.isclose(rewards.bare, case.label.reward)
                if pays_later and not is_over:
                    self._wait(actions[1 % len(actions)])
        return found[True], found[False]

    def _wait(self, action: int) -> None:
        for _ in range(LONGEST_TRIAL):
            _, is_over = self._step(action)
            if is_over:
                return

    def _step(self, action: int) -> tuple[_Rewards, bool]:
        """Take and note a step. Returns its rewards, and whether the episode is over."""
        _, reward, terminated, truncated, _ = self._env.step(action)
        return self.note_step(reward, has_ended=True), terminated or truncated

    def _context(self) -> object:
        return self._view.objects(), self._view.body().facts, self._view.flags - self._dynamics.network.hidden

    def _check_is_unchanged(self, has_ended: bool) -> None:
        if self._simulation.world is not self._expected_world and self._simulation.world != self._expected_world:
            raise self._refusal("changes the world's rules")
        if not has_ended and self._context() != self._expected_context:
            raise self._refusal("changes the situation that the probe lays out")

    def _refusal(self, fault: str) -> NoExactAnswer:
        names = ", ".join(type(wrapper).__name__ for wrapper in wrappers_of(self._env))
        return NoExactAnswer(
            f"One of the wrappers ({names}) {fault}, so the probe's labels do not hold under it. "
            "Make that change in the world itself, with its constants or with extend, or probe without the wrapper."
        )


def _is_linear(rewards: set[_Rewards]) -> bool:
    """Whether the wrappers pay the world's reward times a positive number, plus a constant."""
    bare, wrapped = np.array([*rewards] or [_Rewards(0.0, 0.0)]).T
    if not np.ptp(bare):
        return bool(np.allclose(wrapped, wrapped[0]))
    slope, shift = np.polyfit(bare, wrapped, 1)
    return bool(slope > 1e-9 and np.allclose(slope * bare + shift, wrapped, atol=1e-5 * np.abs(wrapped).max()))
