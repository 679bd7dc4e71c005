"""The random numbers of agents: a generator that can be saved, and isolation of the global generators."""

import random
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np

_64_BITS = 2**64 - 1


class CountingRng:
    """A generator that hashes a counter, `draws`. `walking.perception.uniform` is its compiled twin."""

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


@contextmanager
def global_generators_restored() -> Iterator[None]:
    """On exit, restore the state of Python's and NumPy's global generators, and of torch's if it is imported."""
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state(legacy=False))
        if torch := sys.modules.get("torch"):
            stack.enter_context(torch.random.fork_rng(devices=[]))
        yield
