"""What an exam task is made of."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

from berry_gym.engine.world import World
from berry_gym.truth.changes import Change

GUIDED = "guided"
"""The flag that is on while a teacher acts."""
PASSED = "passed"
"""The flag that is on once a teacher has left the object underfoot."""
CONTROL = "control"
T = TypeVar("T")

FRUITS = "apple apricot cherry date elder fig grape guava lemon lime mango melon olive peach pear plum quince sloe"
HERBS = (
    "anise basil bay borage caraway chervil chive clove cumin dill fennel ginger hyssop lovage mace marjoram mint "
    "nettle oregano parsley pepper rosemary rue saffron sage savory sorrel tarragon thyme yarrow"
)
LOOKS = "bent bumpy dull dusty fuzzy glossy large long pale ridged round small soft speckled sticky striped thorny waxy"


@dataclass(frozen=True)
class Scene:
    """A corridor with these objects in a row before the agent. Make one with `drilled`, `watched` or `free`."""

    objects: Sequence[str]
    who: Literal["drilled", "watched", "free"]
    uses: Sequence[bool] = ()
    """For each object, whether the drill or the teacher uses it."""
    change: Change = field(default_factory=Change)
    """Its constants and rules hold in this scene. Its variables are set at the start."""
    at: Sequence[int] = ()
    """For each object, the tick by which it is reached. The objects then stand out of sight of each other."""
    ticks: int = 0
    """If the script is shorter, the agent waits so long."""


def drilled(*objects: str, uses: bool | Sequence[bool] = True, variables: Any = (), **more: Any) -> Scene:
    """The agent's actions are drawn for it, as in a randomised trial. `variables` names those that are on."""
    return _scene(objects, "drilled", uses, variables, **more)


def watched(*objects: str, uses: bool | Sequence[bool] = True, variables: Any = (), **more: Any) -> Scene:
    """A teacher acts, who may go by what is hidden. In a probe it hands over once it has dealt with the objects."""
    return _scene(objects, "watched", uses, variables, **more)


def free(*objects: str, variables: Any = (), **more: Any) -> Scene:
    """The agent chooses. In training, the scene ends when it uses the last object."""
    return _scene(objects, "free", (), variables, **more)


def _scene(
    objects: Sequence[str],
    who: Any,
    uses: Any,
    variables: Any,
    constants: Mapping[str, float] | None = None,
    **more: Any,
) -> Scene:
    values = variables if isinstance(variables, Mapping) else dict.fromkeys(variables, 1)
    change = Change(constants=constants or {}, variables={str(name): value for name, value in values.items()})
    decisions = [bool(each) for each in uses] if np.ndim(uses) else [bool(uses)] * len(objects)
    more.setdefault("change", change)
    return Scene([str(kind) for kind in objects], who, decisions, **more)


class Probe(NamedTuple):
    """Asks whether the frozen agent uses the scene's first object."""

    scene: Scene
    good: bool
    group: str = "test"
    """A score is that of the lowest group. The group `control` asks about what was trained."""


class Instance(NamedTuple):
    world: World
    """Its map is replaced by each scene's corridor."""
    training: Sequence[Scene]
    probes: Sequence[Probe]


@dataclass(frozen=True)
class Task:
    name: str
    story: str
    draw: Callable[[np.random.Generator, int, bool], Instance]
    """From the draws of a seed, the budget by which the training is multiplied, and which twin it is."""
    shortcut: str = ""
    """The way of learning that it defeats."""
    ceiling: float = 0.0
    """What that shortcut can score."""
    argument: str = ""
    """Why it can score no more."""
    has_twins: bool = False
    needs_all_right: bool = False
    """If so, a run scores 1 if it answers every test probe rightly, and otherwise 0."""
    flips: float = 0.0
    """The share of rewards in training whose sign is turned."""


def names(draws: np.random.Generator, words: str, count: int) -> list[str]:
    """In a drawn order. A world lists them sorted, so that no place in the legend tells a role."""
    return draws.permutation(words.split())[:count].tolist()


def shuffled(draws: np.random.Generator, things: Sequence[T]) -> list[T]:
    return [things[n] for n in draws.permutation(len(things))]
