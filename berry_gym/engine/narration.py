"""The "text" observation: the last step's outcome and an "objects" observation, in sentences."""

from __future__ import annotations

import string
from collections.abc import Collection, Sequence
from functools import lru_cache

import numpy as np

from berry_gym.engine.legend import SIDES, Legend, health_of, nearness_rank

_SIDE_WORDS = dict(zip(SIDES, ("ahead", "to your right", "behind you", "to your left"), strict=True))
_LONGEST_SENTENCE = 100
"""In characters, without its names."""
_MAX_PHRASES = 8192
"""The size of each of a narrator's two caches."""


class Narrator:
    """Puts the observations of one legend into words. Parts of observations often repeat, so sentences are cached."""

    def __init__(self, legend: Legend) -> None:
        self._legend = legend.vector_legend
        self._status = lru_cache(_MAX_PHRASES)(self._word_status)
        self._sighting = lru_cache(_MAX_PHRASES)(self._word_sighting)
        size, parts = np.dtype(np.float32).itemsize, self._legend._object_entries
        self._status_bytes = slice(size, size * len(self._legend._status))  # Health comes first.
        self._object_bytes = [(kind, slice(size * part.start, size * part.stop)) for kind, part in parts.items()]

    def __call__(self, observation: np.ndarray, used: str | None, by_walking: bool, reward: float) -> str:
        lines = []
        if used and reward:  # Otherwise it would tell which kinds have rules.
            lines.append(f"You {'walked into' if by_walking else 'used'} the {used}.")
        lines.append(f"Your last reward was {reward + 0:g}.")  # Adding 0 turns -0.0 into 0.0.
        lines.append(f"Your health is {health_of(observation.item(0)):g} of 100.")
        raw = observation.tobytes()
        lines += self._status(raw[self._status_bytes])
        sightings = [found for kind, part in self._object_bytes if (found := self._sighting(kind, raw[part]))]
        lines += [sentences for _, sentences in sorted(sightings)] or ["You see nothing."]
        return "\n".join(lines)

    def _word_status(self, raw: bytes) -> list[str]:
        legend = self._legend
        scene = legend._decode_status([0.0, *np.frombuffer(raw, np.float32).tolist()], objects=[])
        lines = [f"You face {scene.heading}."]
        lines += [f"The way {_SIDE_WORDS[side]} is blocked." for side in _among(SIDES, scene.blocked)]
        lines += [f"You hold {item}." for item in _among(legend.items, scene.items)]
        lines += [
            f"The {timer} is running, with {100 * left:.4g}% of its time left." for timer, left in scene.timers.items()
        ]
        lines += [f"Somewhere there is now a new {kind}." for kind in _among(legend.announced, scene.appeared)]
        lines += [f"The flag {flag} is on." for flag in _among(legend.plain_flags, scene.flags)]
        lines += [f"The {name} is {value}." for name, value in legend.values_shown(scene.flags).items()]
        return lines

    def _word_sighting(self, kind: str, raw: bytes) -> tuple[tuple[int, int, int], str] | None:
        """The rank and the sentences of a kind's nearest object, if one is in view."""
        seen = self._legend._decode_object(kind, np.frombuffer(raw, np.float32).tolist())
        if seen is None:
            return None
        ways = []
        if seen.forward:
            ways.append(f"{_cells(seen.forward)} {_SIDE_WORDS['ahead' if seen.forward > 0 else 'behind']}")
        if seen.sideways:
            ways.append(f"{_cells(seen.sideways)} {_SIDE_WORDS['right' if seen.sideways > 0 else 'left']}")
        text = f"The nearest {kind} is {' and '.join(ways) or 'under you'}."
        for name in _among(self._legend.contexts, seen.contexts):
            variable = self._legend.table[name]
            text += f" It is near {variable.subject}." if variable.sort == "nearness" else f" It is {variable.subject}."
        return nearness_rank(seen), text


narrator_of = lru_cache(maxsize=8)(Narrator)


def text_bounds(legend: Legend) -> tuple[int, str]:
    """The greatest length of a "text" observation, and all the characters that it can have."""
    status = (*legend.items, *legend.timers, *legend.announced, *legend.flags)
    contexts = sum(len(f" It is {name}.") for name in legend.contexts)
    length = (4 + len(SIDES)) * _LONGEST_SENTENCE + sum(_LONGEST_SENTENCE + len(name) for name in status)
    length += sum(_LONGEST_SENTENCE + 2 * len(kind) + contexts for kind in legend.kinds)
    letters = string.ascii_letters + string.digits + " \n.,%+-" + "".join((*status, *legend.kinds, *legend.contexts))
    return length, "".join(sorted(set(letters)))


def _cells(count: int) -> str:
    return "1 cell" if abs(count) == 1 else f"{abs(count)} cells"


def _among(names: Sequence[str], holding: Collection[str]) -> list[str]:
    return [name for name in names if name in holding]
