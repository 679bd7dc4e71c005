"""Arrays and caches that survive pickling and copying."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

K = TypeVar("K")
V = TypeVar("V")


class OwnsArrays:
    """A mixin that, on unpickling, copies the arrays in an object's attributes and in the tuples and dicts among those.

    joblib and Ray hand a worker read-only views of large arrays. NumPy refuses to write to one, and compiled code
    crashes.
    """

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(with_own_arrays(state))


def with_own_arrays(value: Any) -> Any:
    """`value` with a writable copy of each array. A dict is changed in place, as others may hold it too."""
    if isinstance(value, np.ndarray):
        return np.array(value)
    if isinstance(value, dict):
        value.update({key: with_own_arrays(part) for key, part in value.items()})
    elif isinstance(value, tuple):
        parts = map(with_own_arrays, value)
        return value._make(parts) if hasattr(value, "_make") else tuple(parts)
    return value


class Memo(dict[K, V]):
    """A cache in which `memo[key]` is `function(key)`. It is emptied when it reaches `max_size` entries.

    Unlike `functools.lru_cache`, it can be copied and pickled with its owner.
    """

    def __init__(self, function: Callable[[K], V], max_size: int = 1 << 16) -> None:
        self._function = function
        self._max_size = max_size

    def __missing__(self, key: K) -> V:
        if len(self) >= self._max_size:
            self.clear()
        value = self[key] = self._function(key)
        return value
