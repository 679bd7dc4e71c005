"""Checks what an agent chose."""

import operator
from typing import Any

import numpy as np


def choices_in(space: Any) -> range:
    return range(int(space.start), int(space.start + space.n))


def checked(action: Any, choices: range) -> int:
    try:
        if (number := operator.index(action)) in choices:
            return number
    except TypeError:
        pass
    raise ValueError(
        f"The agent chose {action!r}. An action here is a whole number from {choices[0]} to {choices[-1]}."
    )


def all_checked(actions: Any, bodies: int, choices: range) -> np.ndarray:
    are_whole = isinstance(actions, np.ndarray) and actions.dtype.kind in "iu" and actions.shape == (bodies,)
    if are_whole and (distinct := set(actions.tolist())) and min(distinct) in choices and max(distinct) in choices:
        return actions
    listed = actions.tolist() if isinstance(actions, np.ndarray) else list(actions)
    if len(listed) != bodies:
        raise ValueError(f"The agent chose {listed!r}, and there are {bodies} bodies. Each needs one action.")
    return np.array([checked(action, choices) for action in listed])
