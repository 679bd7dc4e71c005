"""Counter-based random numbers: each is a hash of (seed, tick, stream, index), so no draw can move another."""

from __future__ import annotations

from typing import Any

import numpy as np

from berry_gym.jit import inlined

# Streams of the kernel's own. Those of rules, kinds and marks are hashes of their names.
EPISODE, TIE_BREAK, START, ROOM, SPOT = (n * 0x1F3779B97F4A7C15 % 2**63 for n in range(1, 6))


@inlined
def _mix(word: Any) -> Any:
    """The finaliser of SplitMix64 (Steele, Lea and Flood, 2014)."""
    word = (word ^ (word >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return word ^ (word >> np.uint64(31))


@inlined
def draw(seed: int, tick: int, stream: int, index: int) -> Any:
    """A whole number from 0 to 2**63 - 1."""
    word = _mix((np.uint64(seed) ^ np.uint64(stream)) + np.uint64(tick) * np.uint64(0x9E3779B97F4A7C15))
    return np.int64(_mix(word + np.uint64(index) * np.uint64(0xD1B54A32D192ED03)) >> np.uint64(1))


@inlined
def share(drawn: int) -> float:
    """A draw as a number from 0 up to 1."""
    return (drawn >> 10) * 2.0**-53


@inlined
def below(drawn: int, limit: int) -> int:
    """A draw as a whole number from 0 up to `limit`."""
    return ((drawn >> 32) * limit) >> 31
