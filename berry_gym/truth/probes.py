"""Probes: constructed situations, one object in each, that ask a frozen agent what it would do."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from berry_gym.agents import optional
from berry_gym.agents.protocol import Agent, wrappers_of
from berry_gym.arenas.envs import OneBody
from berry_gym.arenas.simulated import FirstBody
from berry_gym.engine.reading import Act
from berry_gym.engine.simulation import Simulation
from berry_gym.play import Arena, play
from berry_gym.truth.replay import borrowed
from berry_gym.truth.situations import TICKS, lay_out, situations_of, stage

if TYPE_CHECKING:
    import pandas as pd

_COLUMNS = ("kind", "reward", "worth", "scored", "used")


@dataclass(frozen=True)
class Probed:
    """`table` has a row for each situation: `kind`, a 0/1 column for each variable, the mean `reward` that a use adds,
    then and later; whether that is `worth` it; whether it was `used`; and whether the row is `scored`.

    Scored are the kinds that pay in one context and cost in another; if there are none, all that pay or cost.
    """

    table: pd.DataFrame

    @property
    def score(self) -> float:
        """The mean of the share of good objects used and the share of bad ones left.

        Using all and using none both give 0.5. Where only one sort exists, it is that sort's share.
        """
        rows = self.table[self.table["scored"]]
        return float((rows["used"] == rows["worth"]).groupby(rows["worth"]).mean().mean())

    def where(self, query: str) -> Probed:
        """The situations that a pandas query picks, such as `"spotted != near_water"`."""
        return Probed(self.table.query(query))


def probe(simulation: Simulation, agent: Agent, between: Callable[[], object], tick: int, env: Any = None) -> Probed:
    import pandas as pd

    world = simulation.world
    legend = simulation.legend
    situations = situations_of(world, legend, tick)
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
        staged = stage(world, tick)
        for situation in situations:
            # The flags stay as they are while the agent makes up its mind.
            flags = {flag.name: float(flag.name in situation.facts) for flag in world.flags if not flag.hidden}
            held = tuple((flags | dict(world.held)).items())
            if situation is situations[0] or held != game.world.held:
                game.stage(replace(staged, held=held))
            arrange = partial(
                lay_out, game, situation.facts, situation.objects, situation.start, situation.heading, tick
            )
            if is_wrapped:
                arena: Arena = OneBody(env, None, TICKS, options={"arrange": arrange})
            else:
                arrange()
                arena = FirstBody(game, TICKS)
            used = False
            for _ in play(arena, agent, listeners):
                used = _has_used(game, situation.act)
                arena.is_over |= used
            between()
            variables = [int(name in situation.facts) for name in names]
            value = situation.value
            rows.append([situation.act.kind, *variables, value.reward, value.worth, situation.scored, used])
    columns = [f"{name}_" if name in _COLUMNS else name for name in names]
    table = pd.DataFrame(rows, columns=["kind", *columns, *_COLUMNS[1:]])
    return Probed(table.astype({"worth": bool, "scored": bool, "used": bool}))


def _has_used(game: Simulation, act: Act) -> bool:
    walked = game.actions[0, 0] != game.legend.actions.index("use")
    return bool(game.used[0, 0] == game.number_of(act.kind) and walked == act.enters)
