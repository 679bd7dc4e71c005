"""A random number generator whose whole state is one count, so that a saved agent goes on as it would have."""

import numpy as np

_64_BITS = 2**64 - 1


class CountingRng:
    """Hashes a counter, `draws`. `walking.perception.uniform` is the same generator for compiled code."""

    def __init__(self, seed: int) -> None:
        self.draws = first_draw(seed)

    def uniform(self) -> float:
        """The next number in [0, 1)."""
        self.draws += 1
        return (splitmix(self.draws) >> 11) * 2.0**-53


def first_draw(seed: int) -> int:
    """The count at which a generator with this seed starts."""
    return int(np.random.default_rng(seed).integers(2**62))


def splitmix(number: int) -> int:
    """64 well-mixed bits, by SplitMix64 (Steele, Lea and Flood, 2014)."""
    word = number * 0x9E3779B97F4A7C15 & _64_BITS
    word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9 & _64_BITS
    word = (word ^ word >> 27) * 0x94D049BB133111EB & _64_BITS
    return word ^ word >> 31
