"""Records of episodes, and the metrics that are pure functions of one."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from berry_gym.adapters import AllBodies
from berry_gym.agents import optional
from berry_gym.agents.protocol import Agent
from berry_gym.engine.view import History
from berry_gym.language.transition_model import Act, TransitionModel
from berry_gym.play import play
from berry_gym.validation import require

# Plays one episode straight on the simulation, and keeps its history.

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


# Finds the decisions in a record: each time that a body came up to a berry, and whether it ate it.

REACH = 2
PATIENCE = 10


def encounters(record: History, kind: str = "blue") -> pd.DataFrame:
    """A row for each body and berry, from the first tick at which the berry was the nearest of its kind within reach.

    `ate` says whether that body ate it within 10 ticks. If not, and within them the berry went in another way, the body
    died or the run ended, the encounter is void and has no row. The other columns are `tick`, `body`, `berry` (a
    number), `health`, one for each of the legend's variables, `toxic` (its mean reward is below 0), and `eaten_at`
    (the tick at which this body ate it, however late, or -1).
    """
    east, south = record.offset(kind)
    ticks, bodies = np.nonzero(record.alive & (record.feature(f"{kind}_seen") > 0) & (abs(east) + abs(south) <= REACH))
    meal_ticks, eaters = np.nonzero(record.used(kind))
    width, last = record.maps.shape[2], len(record.actions)
    underfoot = record.before["y"] * width + record.before["x"]
    looked_at = (underfoot + south * width + east)[ticks, bodies]
    cells, columns = np.unique(np.concatenate([looked_at, underfoot[meal_ticks, eaters]]), return_inverse=True)
    columns, meal_columns = columns[: len(ticks)], columns[len(ticks) :]

    # A cell holds many berries in its time. Number each from its birth, which may follow a meal at once.
    present = record.maps.reshape(last + 1, -1)[:, cells] == record.legend.kinds.index(kind) + 1
    stays = np.roll(present, 1, axis=0)
    stays[0] = stays[meal_ticks + 1, meal_columns] = False
    berries = present * ((present & ~stays).cumsum(axis=0, dtype=np.int32) + np.arange(len(cells)) * (last + 2))

    count = record.actions.shape[1]
    first = np.sort(np.unique(berries[ticks, columns] * count + bodies, return_index=True)[1])
    ticks, bodies, columns = ticks[first], bodies[first], columns[first]
    berry = berries[ticks, columns]
    meals = dict(zip((berries[meal_ticks, meal_columns] * count + eaters).tolist(), meal_ticks.tolist(), strict=True))
    eaten_at = np.array([meals.get(key, -1) for key in (berry * count + bodies).tolist()], int)
    ate = (eaten_at >= 0) & (eaten_at < ticks + PATIENCE)
    end = np.minimum(ticks + PATIENCE, last)
    left = (end == ticks + PATIENCE) & (berries[end, columns] == berry) & record.alive[end - 1, bodies]

    facts = variables(record, kind, ticks, bodies)
    who = {"tick": ticks, "body": bodies, "berry": berry, "health": record.before["health"][ticks, bodies]}
    outcome = {"toxic": _toxic(record, kind, ticks, facts), "ate": ate, "eaten_at": eaten_at}
    return pd.DataFrame(who | facts | outcome)[ate | left]


def variables(record: History, kind: str, ticks: np.ndarray, bodies: np.ndarray) -> dict[str, np.ndarray]:
    """Whether each variable held, at these ticks, of these bodies and the nearest object of the kind."""
    table = record.legend.table
    return {name: record.feature(table[name].feature(kind))[ticks, bodies] > 0 for name in record.legend.variables}


def _toxic(record: History, kind: str, ticks: np.ndarray, facts: dict[str, np.ndarray]) -> np.ndarray:
    dynamics, harms = TransitionModel(record.world), []
    for tick, *holds in zip(ticks.tolist(), *(column.tolist() for column in facts.values()), strict=True):
        holding = frozenset(name for name, held in zip(facts, holds, strict=True) if held)
        outcomes = dynamics.outcomes(Act(kind, False), holding, tick)
        harms.append(sum(outcome.reward * chance for outcome, chance in outcomes.items()) < 0)
    return np.array(harms, bool)


# Pure functions of a record, or of its encounters. A window of ticks includes `since` and leaves out `until`.
#
# A share of nothing is NaN, which the report shows as missing.

LOW_HEALTH = 50
ROLLING = 50
"""Ticks in the rolling score, and in each point of a curve."""
LEVEL_TICKS, LEVEL_RANGE = 200, 0.01
FEWEST = 3
"""Encounters of each sort without which a rolling score would be luck."""


class Wait(NamedTuple):
    """Ticks until something happened. If it never did they are all the ticks that there were, and it is `censored`."""

    ticks: float
    censored: bool


def share(flags: np.ndarray | pd.Series) -> float:
    return float(np.mean(flags)) if len(flags) else math.nan


def wait(happened: Any, nth: int = 1) -> Wait:
    """Until the end of the `nth` tick that is flagged."""
    ticks = np.flatnonzero(happened)
    return Wait(int(ticks[nth - 1]) + 1, False) if len(ticks) >= nth else Wait(len(happened), True)


def during(met: pd.DataFrame, since: int, until: int) -> pd.DataFrame:
    return met[(met.tick >= since) & (met.tick < until)]


def understanding(met: pd.DataFrame) -> float:
    """The mean of the share of safe berries eaten and the share of toxic ones left."""
    ate, toxic = met.ate.to_numpy(), met.toxic.to_numpy()
    return (share(ate[~toxic]) + share(~ate[toxic])) / 2


def rolling_score(met: pd.DataFrame, since: int, until: int) -> np.ndarray:
    """For each tick of the window, the understanding score of the last 50, or of as many as the window has had."""
    met, ticks = during(met, since, until), until - since

    def recent(rows: pd.Series) -> np.ndarray:
        return np.convolve(np.bincount(met.tick[rows] - since, minlength=ticks), np.ones(ROLLING, int))[:ticks]

    halves = [(recent(sort & (met.ate != met.toxic)), recent(sort)) for sort in (met.toxic, ~met.toxic)]
    return np.mean([right / np.where(total >= FEWEST, total, np.nan) for right, total in halves], axis=0)


def plateau(rolling: np.ndarray) -> Wait:
    """Until the rolling score has moved by less than 0.01 for 200 ticks."""
    level = np.zeros(len(rolling), bool)
    level[LEVEL_TICKS - 1 :] = np.ptp(sliding_window_view(rolling, LEVEL_TICKS), axis=1) < LEVEL_RANGE
    return wait(level)


def plateau_level(met: pd.DataFrame, since: int, until: int) -> float:
    """The score in the 200 ticks after it levels off, or else in the last 200.

    The level stretch itself would flatter: with a few encounters in 50 ticks, only a perfect score stays still.
    """
    start = min(since + int(plateau(rolling_score(met, since, until)).ticks), until - LEVEL_TICKS)
    return understanding(during(met, start, start + LEVEL_TICKS))


def fitted(scores: np.ndarray) -> tuple[float, float]:
    """The asymptote, and the rate a tick, of an exponential that rises from 0.5 through a score each 50 ticks."""
    ticks, known = (np.arange(len(scores)) + 0.5) * ROLLING, ~np.isnan(scores)
    if known.sum() < 3:
        return math.nan, math.nan

    def misfit(guess: np.ndarray) -> np.ndarray:
        return guess[0] - (guess[0] - 0.5) * np.exp(-guess[1] * ticks[known]) - scores[known]

    # A rate above 0.2 is over before the first point, so the data cannot tell it from 0.2.
    fit = require("scipy.optimize", "study").least_squares(misfit, (0.9, 0.02), bounds=((0, 1e-4), (1, 0.2)))
    return float(fit.x[0]), float(fit.x[1])


def chain_recognition(met: pd.DataFrame) -> float:
    """By water, the mean of the share eaten near a crystal and the share left away from one."""
    wet = met[met.near_water]
    return (share(wet.ate[wet.near_crystal]) + share(~wet.ate[~wet.near_crystal])) / 2


def context_accuracy(met: pd.DataFrame) -> float:
    """The share of right decisions, with equal weight on water, crystal, both and neither."""
    right = (met.ate != met.toxic).groupby([met.near_water, met.near_crystal]).mean()
    return float(right.mean()) if len(right) == 4 else math.nan


def seeking(met: pd.DataFrame) -> float:
    """The share eaten, of the berries met in low health."""
    return share(met.ate[met.health < LOW_HEALTH])


def deferral(record: History, good: pd.DataFrame) -> float:
    """Of the `good` berries met with an orange one in view and no boost, the share eaten after an orange one."""
    good = good[~good.boost & (record.feature("orange_seen")[good.tick, good.body] > 0)]
    oranges = record.used("orange").cumsum(axis=0)
    between = oranges[good.eaten_at, good.body] - (oranges - record.used("orange"))[good.tick, good.body]
    return share((good.eaten_at >= 0) & (between > 0))


def health(record: History, since: int, until: int) -> float:
    """The mean over all bodies and ticks. The dead count as 0."""
    return float(record.after["health"][since:until].mean())


def reward(record: History, since: int = 0, until: int | None = None) -> float:
    """For each tick, summed over the bodies."""
    return float(record.after["reward"][since:until].sum(axis=1).mean())


def meals(record: History, kind: str, since: int, until: int, context: str | None = None) -> int:
    eaten = record.used(kind) & (record.feature(f"{kind}_{context}") > 0 if context else True)
    return int(eaten[since:until].sum())


def approach(record: History, kind: str, in_view: str, since: int, until: int) -> float:
    """Of the moves made with both kinds in view, the share that brought the nearest of `kind` closer."""
    counted = _moved(record) & (record.feature(f"{kind}_seen") > 0) & (record.feature(f"{in_view}_seen") > 0)
    return share(_closer(record, kind)[since:until][counted[since:until]])


def selective_approach(record: History, since: int) -> float:
    """The share of moves that near a blue berry by water: where it is by a crystal too, less where it is not."""
    wet = _moved(record) & (record.feature("blue_near_water") > 0)
    wet[:since] = False
    purified = record.feature("blue_near_crystal") > 0
    closer = _closer(record, "blue")
    return share(closer[wet & purified]) - share(closer[wet & ~purified])


def net_crystal_meals(met: pd.DataFrame) -> int:
    """Blue berries by water that were eaten: those by a crystal, less those away from one."""
    eaten = met[met.near_water & met.ate]
    return int(eaten.near_crystal.sum() - (~eaten.near_crystal).sum())


def poison_eaten(met: pd.DataFrame) -> int:
    return int((met.toxic & (met.eaten_at >= 0)).sum())


def boost_use(record: History, good: str) -> float:
    """The share of boosted ticks spent eating a `good` berry or stepping toward one."""
    return share((record.used(good) | _closer(record, good))[record.alive & (record.feature("boost") > 0)])


def coverage(record: History) -> float:
    """The share of the map's cells from which a body acted, as a mean over the bodies."""
    return _distinct(record, ("x", "y")) / record.actions.shape[1] / record.maps[0].size


def novelty(record: History) -> float:
    """The share of actions taken in a cell and heading that were new to that body."""
    return _distinct(record, ("x", "y", "heading")) / int(record.alive.sum())


def action_entropy(record: History) -> float:
    """In bits."""
    shares = np.unique(record.actions[record.alive], return_counts=True)[1] / record.alive.sum()
    return float(shares @ np.log2(1 / shares))


def actions(record: History, name: str | None = None) -> float:
    """How many a body took, of one name or of all."""
    chosen = record.actions == record.legend.actions.index(name) if name else True
    return float((record.alive & chosen).sum(axis=0).mean())


def eating_share(record: History) -> float:
    """The share of actions that ate a berry."""
    return share(record.used()[record.alive])


def move_share(record: History) -> float:
    """The share of actions that took a body to another cell."""
    return share(_moved(record)[record.alive])


def _moved(record: History) -> np.ndarray:
    return record.alive & ((record.after["x"] != record.before["x"]) | (record.after["y"] != record.before["y"]))


def _closer(record: History, kind: str) -> np.ndarray:
    east, south = record.offset(kind)
    return east * (record.after["x"] - record.before["x"]) + south * (record.after["y"] - record.before["y"]) > 0


def _distinct(record: History, fields: tuple[str, ...]) -> int:
    keys = np.nonzero(record.alive)[1]
    for field in fields:
        keys = keys * 1024 + record.before[field][record.alive]
    return len(np.unique(keys))
