"""A cache that is a plain `dict`, so that it is fast, and can be copied and pickled with its owner."""

from collections.abc import Callable
from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Memo(dict[K, V]):
    """`memo[key]` is `function(key)`, worked out once. With `most` entries it starts again."""

    def __init__(self, function: Callable[[K], V], most: int = 1 << 16) -> None:
        self._function = function
        self._most = most

    def __missing__(self, key: K) -> V:
        if len(self) >= self._most:
            self.clear()
        value = self[key] = self._function(key)
        return value
