"""Counter-based random numbers: each is a hash of (seed, tick, stream, index), so no draw can move another."""

from __future__ import annotations

import numpy as np

from berry_gym.jit import inlined

# The kernel's own streams. Those of rules, kinds and marks are hashes of their names.
EPISODE, TIE_BREAK, START, ROOM, SPOT, CHOICE = (n * 0x1F3779B97F4A7C15 % 2**63 for n in range(1, 7))


@inlined
def _mix(word: np.uint64) -> np.uint64:
    """The finaliser of SplitMix64 (Steele, Lea and Flood, 2014)."""
    word = (word ^ (word >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return word ^ (word >> np.uint64(31))


@inlined
def draw(seed: int, tick: int, stream: int, index: int) -> int:
    """63 random bits, as a whole number."""
    word = _mix((np.uint64(seed) ^ np.uint64(stream)) + np.uint64(tick) * np.uint64(0x9E3779B97F4A7C15))
    word = _mix(word + np.uint64(index) * np.uint64(0xD1B54A32D192ED03))
    return np.int64(word >> np.uint64(1))  # type: ignore[return-value]


@inlined
def uniform(drawn: int) -> float:
    """A `draw` as a number in [0, 1)."""
    return (drawn >> 10) * 2.0**-53


@inlined
def integer_below(drawn: int, limit: int) -> int:
    """A `draw` as a whole number in [0, limit)."""
    return ((drawn >> 32) * limit) >> 31
