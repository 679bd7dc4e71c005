"""The parts of an exam task: scenes, probes, an instance for one seed, and the task itself."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeVar

import numpy as np

from berry_gym.language.rules import Enter, Remove, Replace, Rule, Succeed
from berry_gym.language.world import World
from berry_gym.truth.replay import Change

GUIDED = "guided"
"""The flag that is on while a teacher acts."""
PASSED = "passed"
"""The flag that is on once a teacher has left the object underfoot."""
CONTROL = "control"
"""The group of the probes that ask about what was trained."""
UNSCORED = "unscored"
"""The group of the probes that are asked only so that the set of probes tells no answer."""
PROTOCOL = 2
"""The version of the way in which every task is probed. In 1, the probes' order and rewards told answers."""
Mode = Literal["drilled", "watched", "free"]
Variables = str | Iterable[str] | Mapping[str, float | str]
T = TypeVar("T")


@dataclass(frozen=True)
class Scene:
    """A short episode in a corridor, with objects in a row before the agent.

    Make one with `drilled`, `watched` or `free`, whose arguments these attributes hold.

    Attributes:
        objects: The kind of each object.
        who: Who chooses the actions.
        uses: For each object, whether the script uses it.
        change: Its constants and rules hold in this scene. Its variables are set at the start.
        at: For each object, the tick by which it is reached.
        ticks: The scene's length.
    """

    objects: Sequence[str]
    who: Mode
    uses: Sequence[bool] = ()
    change: Change = field(default_factory=Change)
    at: Sequence[int] = ()
    ticks: int = 0


def drilled(
    *objects: str,
    uses: bool | Sequence[bool] = True,
    variables: Variables = (),
    constants: Mapping[str, float] | None = None,
    change: Change | None = None,
    at: Sequence[int] = (),
    ticks: int = 0,
) -> Scene:
    """A scene in which the agent's actions are chosen for it, as in a randomised trial.

    The script takes a few random actions on the way to each object, so that a learner also sees what those do.

    Args:
        *objects: The kind of each object in the corridor, nearest first.
        uses: Whether each object is used: one value for all, or one for each.
        variables: The marks, items and flags that are on at the start, or a mapping from variables to values.
        constants: Values of the world's constants in this scene.
        change: A whole `Change`, in place of `variables` and `constants`.
        at: For each object, the tick by which it is reached. The objects then stand further apart.
        ticks: If the script is shorter, the agent waits until this tick.

    Returns:
        The scene, for an `Instance` or a `Probe`.

    Raises:
        TypeError: If an object is not a name.
        ValueError: If `uses` or `at` does not have one entry for each object.
    """
    return _scene(objects, "drilled", uses, _change_of(variables, constants, change), at, ticks)


def watched(
    *objects: str,
    uses: bool | Sequence[bool] = True,
    variables: Variables = (),
    constants: Mapping[str, float] | None = None,
    change: Change | None = None,
    at: Sequence[int] = (),
    ticks: int = 0,
) -> Scene:
    """A demonstration: a teacher acts, whose choices may depend on what is hidden.

    In a probe, the agent takes over once the teacher has dealt with the objects.

    Args:
        *objects: The kind of each object in the corridor, nearest first.
        uses: Whether the teacher uses each object: one value for all, or one for each.
        variables: The marks, items and flags that are on at the start, or a mapping from variables to values.
        constants: Values of the world's constants in this scene.
        change: A whole `Change`, in place of `variables` and `constants`.
        at: For each object, the tick by which it is reached. The objects then stand further apart.
        ticks: If the script is shorter, the teacher waits until this tick.

    Returns:
        The scene, for an `Instance` or a `Probe`.

    Raises:
        TypeError: If an object is not a name.
        ValueError: If `uses` or `at` does not have one entry for each object.
    """
    return _scene(objects, "watched", uses, _change_of(variables, constants, change), at, ticks)


def free(
    *objects: str,
    variables: Variables = (),
    constants: Mapping[str, float] | None = None,
    change: Change | None = None,
    at: Sequence[int] = (),
    ticks: int = 0,
) -> Scene:
    """A scene in which the agent chooses its own actions. In training, it ends when the last object is used.

    Args:
        *objects: The kind of each object in the corridor, nearest first.
        variables: The marks, items and flags that are on at the start, or a mapping from variables to values.
        constants: Values of the world's constants in this scene.
        change: A whole `Change`, in place of `variables` and `constants`.
        at: If it is given, the objects stand as far apart as in a `drilled` scene with `at`.
        ticks: The time limit in training. By default, 4 ticks for each object.

    Returns:
        The scene, for an `Instance` or a `Probe`.

    Raises:
        TypeError: If an object is not a name.
        ValueError: If `at` does not have one entry for each object.
    """
    return _scene(objects, "free", (), _change_of(variables, constants, change), at, ticks)


class Probe(NamedTuple):
    """A test of whether the frozen agent uses a scene's first object.

    Attributes:
        scene: A free scene, or a watched one after which the agent takes over.
        good: Whether to use the object is the right answer.
        group: A task's score is that of its lowest group. The group `control` asks about what was trained,
            and `unscored` does not count. Probes with the same scene are asked once, and share the answer.
    """

    scene: Scene
    good: bool
    group: str = "test"


class _InstanceFields(NamedTuple):
    world: World
    training: Sequence[Scene]
    probes: Sequence[Probe]


class Instance(_InstanceFields):
    """What a task draws for one seed.

    Attributes:
        world: The kinds and rules. Each scene's corridor takes the place of its map.
        training: The scenes of training, in order.
        probes: The tests and the controls.

    Raises:
        TypeError: If a probe is not a `Probe` of a scene and True or False.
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


@dataclass(frozen=True)
class Task:
    """A task of the exam: a distribution over worlds, each with its training and its probes.

    Attributes:
        name: The task's name in results. It also seeds the task's random numbers.
        story: What the task asks, in a sentence or two, for the report.
        draw: `draw(rng, budget, twin)` gives an `Instance`, from a NumPy generator, the number by which the training
            is multiplied, and whether this is the second twin.
        shortcut: For the report: the best known way of learning that lacks the tested ability.
        ceiling: The best expected score of the shortcut.
        argument: For the report: why the shortcut scores no more.
        has_twins: Whether each seed has two instances, from the same random numbers, whose probes are pooled.
        needs_all_right: Whether a run scores 1 if it answers every test probe rightly, and otherwise 0.
        flips: Label noise: the share of rewards in training whose sign is flipped.
        version: Raise it when the task changes. A folder stores it, and refuses runs of another.
    """

    name: str
    story: str
    draw: Callable[[np.random.Generator, int, bool], Instance]
    shortcut: str = ""
    ceiling: float = 0.0
    argument: str = ""
    has_twins: bool = False
    needs_all_right: bool = False
    flips: float = 0.0
    version: int = 1


def shuffled(rng: np.random.Generator, things: Sequence[T]) -> list[T]:
    """A shuffled copy of a sequence.

    Args:
        rng: The generator that a task's `draw` gets.
        things: What to shuffle, such as names or scenes.

    Returns:
        A new list of the same things.
    """
    return [things[n] for n in rng.permutation(len(things))]


def _change_of(variables: Variables, constants: Mapping[str, float] | None, change: Change | None) -> Change:
    if change and (variables or constants):
        raise ValueError("A scene takes change=, or variables= and constants=. Put them into the Change.")
    if change:
        return change
    names = [variables] if isinstance(variables, str) else variables
    values = names if isinstance(names, Mapping) else dict.fromkeys(names, 1)
    return Change(constants=constants or {}, variables={str(name): value for name, value in values.items()})


def _scene(
    objects: Sequence[str], who: Mode, uses: bool | Sequence[bool], change: Change, at: Sequence[int], ticks: int
) -> Scene:
    for kind in objects:
        if not isinstance(kind, str):
            raise TypeError(f'A scene takes the name of each object, as in free("key", "door"); not {kind!r}.')
    decisions = np.asarray(uses, bool).tolist() if np.ndim(uses) else [bool(uses)] * len(objects)
    for name, given in (("uses", decisions), ("at", at)):
        if len(given) not in (0, len(objects)):
            raise ValueError(f"{name} needs one entry for each of the scene's {len(objects)} objects, not {given!r}.")
    return Scene(objects=[str(kind) for kind in objects], who=who, uses=decisions, change=change, at=at, ticks=ticks)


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
    last_objects = 1 if scene.at else 2  # With `at`, the one before the last is several cells back.
    within_reach = [n for n in range(len(steps))[-last_objects:] if steps[n][0] == asked]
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
