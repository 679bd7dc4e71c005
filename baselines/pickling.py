"""Arrays and caches that survive pickling and copying."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

# Lets an object write to its arrays after it was unpickled.
#
# joblib and Ray hand a worker read-only views of large arrays. NumPy refuses a write to one, and compiled code crashes.


class OwnsArrays:
    """When it is unpickled, it copies the arrays in its attributes, and in the tuples and dicts among those."""

    def __setstate__(self, state: dict[str, Any]) -> None:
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


# A cache that is a plain `dict`, so that it is fast, and can be copied and pickled with its owner.

K = TypeVar("K")
V = TypeVar("V")


class Memo(dict[K, V]):
    """`memo[key]` is `function(key)`, worked out once. With `max_size` entries it starts again."""

    def __init__(self, function: Callable[[K], V], max_size: int = 1 << 16) -> None:
        self._function = function
        self._max_size = max_size

    def __missing__(self, key: K) -> V:
        if len(self) >= self._max_size:
            self.clear()
        value = self[key] = self._function(key)
        return value
