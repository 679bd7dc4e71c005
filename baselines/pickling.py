"""Lets an object write to its arrays after it was unpickled.

joblib and Ray hand a worker read-only views of large arrays. NumPy refuses a write to one, and compiled code crashes.
"""

from __future__ import annotations

from typing import Any

import numpy as np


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
