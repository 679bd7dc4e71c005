"""The study's metrics, as pure functions of an episode's `History` or of the encounters in it.

An encounter is one body coming up to one berry. A window of ticks includes `since` and leaves out `until`. A share of
nothing is NaN, which the report shows as missing.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike
from scipy.optimize import least_squares

from berry_gym.engine.view import History
from berry_gym.language.transition_model import Act, TransitionModel

ENCOUNTER_RADIUS = 2
DECISION_TICKS = 10
"""A berry that is not eaten within this many ticks of the encounter counts as left."""
LOW_HEALTH = 50
ROLLING = 50
"""Ticks in the rolling score, and in each point of a curve."""
MIN_ENCOUNTERS = 3
"""A rolling score needs this many toxic and this many safe berries."""
PLATEAU_TICKS = 200
PLATEAU_RANGE = 0.01


class TimeToEvent(NamedTuple):
    """Ticks until something happened. If it never did they are all the ticks that there were, and it is `censored`."""

    ticks: float
    censored: bool


def encounters(history: History, kind: str = "blue") -> pd.DataFrame:
    """A row for each body and berry, from the first tick at which the berry was the nearest of its kind within reach.

    `ate` says whether that body ate it within 10 ticks. If not, and within them the berry went in another way, the body
    died or the run ended, the encounter is void and has no row. The other columns are `tick`, `body`, `berry` (a
    number), `health`, one for each of the legend's variables, `toxic` (its mean reward is below 0), and `eaten_at`
    (the tick at which this body ate it, however late, or -1).
    """
    last, body_count = history.actions.shape
    width = history.maps.shape[2]
    east, south = history.offset(kind)
    is_near = (history.feature(f"{kind}_seen") > 0) & (abs(east) + abs(south) <= ENCOUNTER_RADIUS)
    ticks, bodies = np.nonzero(history.alive & is_near)
    meal_ticks, eaters = np.nonzero(history.used(kind))

    # Only the cells in which a berry was met or eaten matter. Each gets a column.
    own_cell = history.before["y"] * width + history.before["x"]
    berry_cell = (own_cell + south * width + east)[ticks, bodies]
    cells, columns = np.unique(np.concatenate([berry_cell, own_cell[meal_ticks, eaters]]), return_inverse=True)
    columns, meal_columns = np.split(columns, [len(ticks)])

    # A cell holds many berries in its time. Number each from its birth, which may follow a meal at once.
    present = history.maps.reshape(last + 1, -1)[:, cells] == history.legend.kinds.index(kind) + 1
    stays = np.roll(present, 1, axis=0)
    stays[0] = stays[meal_ticks + 1, meal_columns] = False
    numbers = present * ((present & ~stays).cumsum(axis=0, dtype=np.int32) + np.arange(len(cells)) * (last + 2))

    # `berry * body_count + body` is one key for each body and berry. Keep the first tick of each.
    first = np.sort(np.unique(numbers[ticks, columns] * body_count + bodies, return_index=True)[1])
    ticks, bodies, columns = ticks[first], bodies[first], columns[first]
    berry = numbers[ticks, columns]
    meal_keys = numbers[meal_ticks, meal_columns] * body_count + eaters
    meal_tick_of = dict(zip(meal_keys.tolist(), meal_ticks.tolist(), strict=True))
    eaten_at = np.array([meal_tick_of.get(key, -1) for key in (berry * body_count + bodies).tolist()], int)
    ate = (eaten_at >= 0) & (eaten_at < ticks + DECISION_TICKS)
    end = np.minimum(ticks + DECISION_TICKS, last)
    left = (end == ticks + DECISION_TICKS) & (numbers[end, columns] == berry) & history.alive[end - 1, bodies]

    facts = variables(history, kind, ticks, bodies)
    who = {"tick": ticks, "body": bodies, "berry": berry, "health": history.before["health"][ticks, bodies]}
    decision = {"toxic": _toxic(history, kind, ticks, facts), "ate": ate, "eaten_at": eaten_at}
    return pd.DataFrame(who | facts | decision)[ate | left]


def variables(history: History, kind: str, ticks: np.ndarray, bodies: np.ndarray) -> dict[str, np.ndarray]:
    """Whether each variable held, at these ticks, of these bodies and the nearest object of the kind."""
    table = history.legend.table
    return {name: history.feature(table[name].feature(kind))[ticks, bodies] > 0 for name in history.legend.variables}


def share(flags: np.ndarray | pd.Series) -> float:
    return float(np.mean(flags)) if len(flags) else math.nan


def time_to(happened: ArrayLike, nth: int = 1) -> TimeToEvent:
    """The ticks until the end of the `nth` tick that is flagged."""
    ticks = np.flatnonzero(happened)
    return TimeToEvent(int(ticks[nth - 1]) + 1, False) if len(ticks) >= nth else TimeToEvent(np.size(happened), True)


def during(berries: pd.DataFrame, since: int, until: int) -> pd.DataFrame:
    return berries[(berries.tick >= since) & (berries.tick < until)]


def understanding(berries: pd.DataFrame) -> float:
    """The mean of the share of safe berries eaten and the share of toxic ones left."""
    ate, toxic = berries.ate.to_numpy(), berries.toxic.to_numpy()
    return (share(ate[~toxic]) + share(~ate[toxic])) / 2


def rolling_score(berries: pd.DataFrame, since: int, until: int) -> np.ndarray:
    """For each tick of the window, the understanding score of the last 50, or of as many as the window has had."""
    berries = during(berries, since, until)
    ticks = until - since

    def recent(rows: pd.Series) -> np.ndarray:
        return np.convolve(np.bincount(berries.tick[rows] - since, minlength=ticks), np.ones(ROLLING, int))[:ticks]

    is_right = berries.ate != berries.toxic
    halves = [(recent(half & is_right), recent(half)) for half in (berries.toxic, ~berries.toxic)]
    return np.mean([right / np.where(total >= MIN_ENCOUNTERS, total, np.nan) for right, total in halves], axis=0)


def plateau(rolling: np.ndarray) -> TimeToEvent:
    """The ticks until the rolling score has moved by less than 0.01 for 200 ticks."""
    level = np.zeros(len(rolling), bool)
    level[PLATEAU_TICKS - 1 :] = np.ptp(sliding_window_view(rolling, PLATEAU_TICKS), axis=1) < PLATEAU_RANGE
    return time_to(level)


def plateau_level(berries: pd.DataFrame, since: int, until: int) -> float:
    """The score in the 200 ticks after it levels off, or else in the last 200.

    The level stretch itself would be biased upward: with few encounters in 50 ticks, only a perfect score is level.
    """
    start = min(since + int(plateau(rolling_score(berries, since, until)).ticks), until - PLATEAU_TICKS)
    return understanding(during(berries, start, start + PLATEAU_TICKS))


def fitted(scores: np.ndarray) -> tuple[float, float]:
    """The asymptote, and the rate a tick, of an exponential that rises from 0.5 through a score each 50 ticks."""
    ticks = (np.arange(len(scores)) + 0.5) * ROLLING
    known = ~np.isnan(scores)
    if known.sum() < 3:
        return math.nan, math.nan

    def residuals(parameters: np.ndarray) -> np.ndarray:
        asymptote, rate = parameters
        return asymptote - (asymptote - 0.5) * np.exp(-rate * ticks[known]) - scores[known]

    # A rate above 0.2 is over before the first point, so the data cannot tell it from 0.2.
    fit = least_squares(residuals, (0.9, 0.02), bounds=((0, 1e-4), (1, 0.2)))
    return float(fit.x[0]), float(fit.x[1])


def chain_recognition(berries: pd.DataFrame) -> float:
    """By water, the mean of the share eaten near a crystal and the share left away from one."""
    wet = berries[berries.near_water]
    return (share(wet.ate[wet.near_crystal]) + share(~wet.ate[~wet.near_crystal])) / 2


def context_accuracy(berries: pd.DataFrame) -> float:
    """The share of right decisions, with equal weight on water, crystal, both and neither."""
    right = (berries.ate != berries.toxic).groupby([berries.near_water, berries.near_crystal]).mean()
    return float(right.mean()) if len(right) == 4 else math.nan


def seeking(berries: pd.DataFrame) -> float:
    """The share eaten, of the berries met in low health."""
    return share(berries.ate[berries.health < LOW_HEALTH])


def deferral(history: History, good: pd.DataFrame) -> float:
    """The share eaten after an orange one, of the `good` berries met with an orange one in view and no boost."""
    good = good[~good.boost & (history.feature("orange_seen")[good.tick, good.body] > 0)]
    oranges = history.used("orange").cumsum(axis=0)
    between = oranges[good.eaten_at, good.body] - (oranges - history.used("orange"))[good.tick, good.body]
    return share((good.eaten_at >= 0) & (between > 0))


def health(history: History, since: int, until: int) -> float:
    """The mean health over all bodies and ticks. The dead count as 0."""
    return float(history.after["health"][since:until].mean())


def reward(history: History, since: int = 0, until: int | None = None) -> float:
    """The mean reward a tick, summed over the bodies."""
    return float(history.after["reward"][since:until].sum(axis=1).mean())


def meals(history: History, kind: str, since: int, until: int, context: str | None = None) -> int:
    """How many of the kind were eaten, in one context or in all."""
    eaten = history.used(kind) & (history.feature(f"{kind}_{context}") > 0 if context else True)
    return int(eaten[since:until].sum())


def approach(history: History, since: int) -> float:
    """The share of moves that brought the nearest crystal closer, of those made with it and a blue berry in view."""
    counted = _moved(history) & (history.feature("crystal_seen") > 0) & (history.feature("blue_seen") > 0)
    return share(_closer(history, "crystal")[since:][counted[since:]])


def selective_approach(history: History, since: int) -> float:
    """The share of moves toward a blue berry near water if a crystal is near it too, minus that share if none is."""
    wet = _moved(history) & (history.feature("blue_near_water") > 0)
    wet[:since] = False
    purified = history.feature("blue_near_crystal") > 0
    closer = _closer(history, "blue")
    return share(closer[wet & purified]) - share(closer[wet & ~purified])


def net_crystal_meals(berries: pd.DataFrame) -> int:
    """Blue berries by water that were eaten: those by a crystal, less those away from one."""
    eaten = berries[berries.near_water & berries.ate]
    return int(eaten.near_crystal.sum() - (~eaten.near_crystal).sum())


def poison_eaten(berries: pd.DataFrame) -> int:
    return int((berries.toxic & (berries.eaten_at >= 0)).sum())


def boost_use(history: History) -> float:
    """The share of boosted ticks spent eating a red berry or stepping toward one."""
    return share((history.used("red") | _closer(history, "red"))[history.alive & (history.feature("boost") > 0)])


def coverage(history: History) -> float:
    """The share of the map's cells from which a body acted, as a mean over the bodies."""
    return _distinct(history, ("x", "y")) / history.actions.shape[1] / history.maps[0].size


def novelty(history: History) -> float:
    """The share of actions taken in a cell and heading that were new to that body."""
    return _distinct(history, ("x", "y", "heading")) / int(history.alive.sum())


def action_entropy(history: History) -> float:
    """The entropy of the actions taken, in bits."""
    shares = np.unique(history.actions[history.alive], return_counts=True)[1] / history.alive.sum()
    return float(shares @ np.log2(1 / shares))


def actions(history: History, name: str | None = None) -> float:
    """The mean number of actions that a body took, of one name or of all."""
    chosen = history.actions == history.legend.actions.index(name) if name else True
    return float((history.alive & chosen).sum(axis=0).mean())


def eating_share(history: History) -> float:
    """The share of actions that ate a berry."""
    return share(history.used()[history.alive])


def move_share(history: History) -> float:
    """The share of actions that took a body to another cell."""
    return share(_moved(history)[history.alive])


def _moved(history: History) -> np.ndarray:
    return history.alive & ((history.after["x"] != history.before["x"]) | (history.after["y"] != history.before["y"]))


def _closer(history: History, kind: str) -> np.ndarray:
    east, south = history.offset(kind)
    return east * (history.after["x"] - history.before["x"]) + south * (history.after["y"] - history.before["y"]) > 0


def _distinct(history: History, fields: tuple[str, ...]) -> int:
    keys = np.nonzero(history.alive)[1]
    for field in fields:
        keys = keys * 1024 + history.before[field][history.alive]
    return len(np.unique(keys))


def _toxic(history: History, kind: str, ticks: np.ndarray, facts: dict[str, np.ndarray]) -> np.ndarray:
    dynamics = TransitionModel(history.world)
    harms = []
    for tick, *holds in zip(ticks.tolist(), *(column.tolist() for column in facts.values()), strict=True):
        holding = frozenset(name for name, held in zip(facts, holds, strict=True) if held)
        outcomes = dynamics.outcomes(Act(kind, False), holding, tick)
        harms.append(sum(outcome.reward * chance for outcome, chance in outcomes.items()) < 0)
    return np.array(harms, bool)
