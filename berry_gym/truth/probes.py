"""Probes: constructed situations, one object in each, that ask a frozen agent what it would do."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from berry_gym.agents import optional
from berry_gym.agents.protocol import Agent, wrappers_of
from berry_gym.arenas.simulated import FirstBody
from berry_gym.engine.odds import NoExactAnswer
from berry_gym.engine.reading import Reading
from berry_gym.engine.simulation import Simulation
from berry_gym.play import Arena, play
from berry_gym.truth.labels import TICKS
from berry_gym.truth.replay import borrowed
from berry_gym.truth.situations import Situation, has_used, set_stage, situations_of
from berry_gym.truth.tables import table_of
from berry_gym.truth.wrapped import WrapperCheck

if TYPE_CHECKING:
    import pandas as pd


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
    simulation: Simulation, reading: Reading, agent: Agent, between: Callable[[], object], tick: int, env: Any = None
) -> Probed:
    legend = simulation.legend
    situations = situations_of(reading, legend, tick)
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
        wrappers = WrapperCheck(env, game, reading, tick) if is_wrapped else None
        for situation in situations:
            if wrappers:
                arena: Arena = wrappers.begin(situation)
            else:
                set_stage(game, reading, situation, tick)()
                arena = FirstBody(game, TICKS)
            used = False
            for transition in play(arena, agent, listeners):
                used = has_used(game, situation.act)
                arena.is_over |= used
                if wrappers:
                    wrappers.note_step(transition.reward, used)
            between()
            label = situation.label
            variables = [int(name in situation.facts) for name in names]
            rows.append([situation.act.kind, *variables, label.reward, label.worth, situation.scored, used])
        if wrappers:
            wrappers.check_rewards(situations)
    table = table_of(rows, ["kind", *names, "reward", "worth", "scored", "used"])
    return Probed(table.astype({"worth": bool, "scored": bool, "used": bool}), _refusal(reading, situations))


def _refusal(reading: Reading, situations: list[Situation]) -> str | None:
    """A score needs uses that are surely good, and uses that are surely bad unless none could be."""
    verdicts = {situation.label.worth for situation in situations if situation.scored}
    doubtful = next((situation for situation in situations if situation.label.doubt), None)
    if len(verdicts) == 2 or (verdicts == {True} and not doubtful):
        return None
    lacking, idler = ("good", "uses nothing") if True not in verdicts else ("bad", "uses everything")
    cause = f" Of the {doubtful.act.kind}: {doubtful.label.doubt}" if doubtful else ""
    return (
        f"A probe of {reading.world.name} has no score: no use is surely {lacking}, so an agent that {idler} could not "
        f"be faulted.{cause} Its table still shows what the agent did."
    )
