"""What an exam task is made of."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

from berry_gym.language.rules import Enter, Remove, Replace, Rule, Succeed
from berry_gym.language.world import World
from berry_gym.truth.replay import Change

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
    for kind in (kind for kind in objects if not isinstance(kind, str)):
        raise TypeError(f'A scene takes the name of each object, as in free("key", "door"); not {kind!r}.')
    variables = [variables] if isinstance(variables, str) else variables
    values = variables if isinstance(variables, Mapping) else dict.fromkeys(variables, 1)
    change = Change(constants=constants or {}, variables={str(name): value for name, value in values.items()})
    decisions = [bool(each) for each in uses] if np.ndim(uses) else [bool(uses)] * len(objects)
    for name, given in (("uses", decisions), ("at", more.get("at", ()))):
        if len(given) not in (0, len(objects)):
            raise ValueError(f"{name} needs one entry for each of the scene's {len(objects)} objects, not {given!r}.")
    more.setdefault("change", change)
    return Scene([str(kind) for kind in objects], who, decisions, **more)


class Probe(NamedTuple):
    """Asks whether the frozen agent uses the scene's first object."""

    scene: Scene
    good: bool
    group: str = "test"
    """A score is that of the lowest group. The group `control` asks about what was trained."""


class _InstanceFields(NamedTuple):
    world: World
    """Its map is replaced by each scene's corridor."""
    training: Sequence[Scene]
    probes: Sequence[Probe]


class Instance(_InstanceFields):
    """What a task draws for one seed: a world, the scenes of training, and the probes.

    Raises:
        ValueError: For a probe in which no agent could use the first object.
    """

    __slots__ = ()

    def __new__(cls, world: World, training: Sequence[Scene], probes: Sequence[Probe]) -> Instance:
        for number, probe in enumerate(probes):
            if not isinstance(probe, Probe) or probe.good not in (True, False):
                raise TypeError(f"Probe {number} of {world.name} must be Probe(scene, True or False), not {probe!r}.")
            if reason := _why_unanswerable(world, probe.scene):
                raise ValueError(f"No agent can be scored on probe {number} of {world.name}: {reason}")
        return super().__new__(cls, world, training, probes)


def _why_unanswerable(world: World, scene: Scene) -> str | None:
    """The agent takes over on the teacher's last object, with time to turn round and go back by one cell."""
    if not scene.objects:
        return "its scene has no object."
    if not scene.uses:
        return None
    rules = (scene.change.of(world) if scene.change.rules else world).rules
    steps = list(zip(scene.objects, scene.uses, strict=False))
    fired = [[rule for rule in rules if _is_triggered(rule, kind, is_used)] for kind, is_used in steps]
    if winning := [rule.name for each in fired for rule in each if rule.each(Succeed)]:
        return f"the teacher can end the episode by rule {winning[0]!r} before it hands over."
    asked = scene.objects[0]
    within_reach = [n for n in range(len(steps))[-1 if scene.at else -2 :] if steps[n][0] == asked]
    if not within_reach:
        return f"the teacher leaves the agent too far from the {asked} to go back. Put fewer objects after it."
    removing = [[rule.name for rule in fired[n] if _removes(rule, asked)] for n in within_reach]
    if all(removing):
        return (
            f"the teacher can use up the {asked} by rule {removing[0][0]!r} before it hands over. "
            "Let it leave the object, with uses=False, or give the probe a free scene."
        )
    return None


def _is_triggered(rule: Rule, kind: str, is_used: bool) -> bool:
    """The teacher walks onto each object, also one that it does not use."""
    return kind in rule.kinds and (is_used or isinstance(rule.on, Enter))


def _removes(rule: Rule, kind: str) -> bool:
    if replacements := rule.each(Replace):
        return replacements[0].kind != kind
    return bool(rule.each(Remove))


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
