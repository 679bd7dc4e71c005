"""Finds the decisions in a record: each time that a body came up to a berry, and whether it ate it."""

from __future__ import annotations

import numpy as np
import pandas as pd

from berry_gym.engine.history import History
from berry_gym.engine.reading import Act, Reading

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
    reading, harms = Reading(record.world), []
    for tick, *holds in zip(ticks.tolist(), *(column.tolist() for column in facts.values()), strict=True):
        holding = frozenset(name for name, held in zip(facts, holds, strict=True) if held)
        outcomes = reading.outcomes(Act(kind, False), holding, tick)
        harms.append(sum(outcome.reward * chance for outcome, chance in outcomes.items()) < 0)
    return np.array(harms, bool)
