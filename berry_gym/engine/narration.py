"""The `text` observation: what an `objects` observation holds, and the last outcome, in sentences."""

from __future__ import annotations

import string
from collections.abc import Collection, Sequence

from berry_gym.engine.legend import SIDES, Legend, Scene, Sighting

_SIDES = dict(zip(SIDES, ("ahead", "to your right", "behind you", "to your left"), strict=True))
_LONGEST_SENTENCE = 100
"""In characters, without its names."""


def narrate(legend: Legend, scene: Scene, used: str | None, by_walking: bool, reward: float) -> str:
    lines = []
    if used and reward:  # Otherwise it would tell which kinds have rules.
        lines.append(f"You {'walked into' if by_walking else 'used'} the {used}.")
    lines.append(f"Your last reward was {reward + 0:g}.")
    lines.append(f"Your health is {scene.health:g} of 100.")
    lines.append(f"You face {scene.heading}.")
    lines += [f"The way {_SIDES[side]} is blocked." for side in SIDES if side in scene.blocked]
    lines += [f"You hold {item}." for item in _among(legend.items, scene.items)]
    lines += [
        f"The {timer} is running, with {100 * left:.4g}% of its time left." for timer, left in scene.timers.items()
    ]
    lines += [f"Somewhere there is now a new {kind}." for kind in _among(legend.announced, scene.appeared)]
    lines += [f"The flag {flag} is on." for flag in _among(legend.flags, scene.flags)]
    lines += [_sighting(legend, seen) for seen in scene.objects] or ["You see nothing."]
    return "\n".join(lines)


def _sighting(legend: Legend, seen: Sighting) -> str:
    ways = []
    if seen.forward:
        ways.append(f"{_cells(seen.forward)} {_SIDES['ahead' if seen.forward > 0 else 'behind']}")
    if seen.sideways:
        ways.append(f"{_cells(seen.sideways)} {_SIDES['right' if seen.sideways > 0 else 'left']}")
    contexts = (legend.table[name] for name in _among(legend.contexts, seen.contexts))
    facts = "".join(f" It is {'near ' * (each.sort == 'nearness')}{each.subject}." for each in contexts)
    return f"The nearest {seen.kind} is {' and '.join(ways) or 'under you'}.{facts}"


def _cells(count: int) -> str:
    return "1 cell" if abs(count) == 1 else f"{abs(count)} cells"


def _among(names: Sequence[str], holding: Collection[str]) -> list[str]:
    return [name for name in names if name in holding]


def bounds(legend: Legend) -> tuple[int, str]:
    """The most characters that a text can have, and all that it can be made of."""
    status = (*legend.items, *legend.timers, *legend.announced, *legend.flags)
    contexts = sum(len(f" It is {name}.") for name in legend.contexts)
    length = (4 + len(SIDES)) * _LONGEST_SENTENCE + sum(_LONGEST_SENTENCE + len(name) for name in status)
    length += sum(_LONGEST_SENTENCE + 2 * len(kind) + contexts for kind in legend.kinds)
    letters = string.ascii_letters + string.digits + " \n.,%+-" + "".join((*status, *legend.kinds, *legend.contexts))
    return length, "".join(sorted(set(letters)))
