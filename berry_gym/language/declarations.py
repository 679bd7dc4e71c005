"""What a world declares for its rules to refer to: kinds of object, marks, flags, wires and choices."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from berry_gym.language import rules as r
from berry_gym.language.parts import Part
from berry_gym.language.rules import Condition, Marked, Near, On, Place


@dataclass(frozen=True)
class Kind(Part):
    """A kind of object. A world's kinds are each a `Thing`, an `Obstacle` or a `Landmark`."""

    name: str
    count: float | tuple[float, float] = 0
    where: Sequence[Place] = ()
    char: str = ""
    shape: str = ""
    colour: str = ""

    @property
    def counts(self) -> tuple[float, float]:
        """The least and the most objects of this kind on a new map."""
        return self.count if isinstance(self.count, tuple) else (self.count, self.count)

    @property
    def letter(self) -> str:
        """Its letter in drawn maps and text pictures."""
        return self.char or self.name[:1]


@dataclass(frozen=True)
class Thing(Kind):
    """A kind of object that an agent can stand on and use: a berry, a key, a bench.

    Args:
        name: Its name, unique among the world's kinds.
        count: How many a new map has, or `(least, most)`.
        where: Places that those objects take in turn, as in `Spawn`. The default is anywhere.
        char: Its letter in drawn maps and text pictures. The default is the first of its name.
        shape: Its shape in pictures: "round berry", "cluster", "star", "ring", "waves", "boulder", "gem", "log",
            "ingot", "feather", "anvil", "key", "door", "doorway", "bed", "bricks", "table", "triangle", "square",
            "burst", "switch", "lamp", "bell", "candle", "chest" or "mushroom". The default is one that no other kind
            has.
        colour: Its colour in pictures, as a CSS name or "#rrggbb".
        lasts: The ticks after which an object vanishes. The default is never.
    """

    lasts: float | None = None


@dataclass(frozen=True)
class Obstacle(Kind):
    """A kind of object that blocks the way: a wall, a shut door.

    Args:
        name: Its name, unique among the world's kinds.
        count: How many a new map has, or `(least, most)`.
        where: Places that those objects take in turn, as in `Spawn`. The default is anywhere.
        char: Its letter in drawn maps and text pictures. The default is the first of its name.
        shape: Its shape in pictures, such as "star" or "key". The default is one that no other kind has.
        colour: Its colour in pictures, as a CSS name or "#rrggbb".
    """


@dataclass(frozen=True)
class Landmark(Kind):
    """A kind of object that blocks the way and gives context: observations say which objects are near one.

    Landmarks are put on a new map first, in the order of the world's list, so that places can refer to them.

    Args:
        name: Its name, unique among the world's kinds.
        count: How many a new map has, or `(least, most)`.
        where: Places that those objects take in turn, as in `Spawn`. The default is anywhere.
        char: Its letter in drawn maps and text pictures. The default is the first of its name.
        shape: Its shape in pictures, such as "star" or "key". The default is one that no other kind has.
        colour: Its colour in pictures, as a CSS name or "#rrggbb".
    """


@dataclass(frozen=True)
class Mark(Part):
    """A binary attribute of objects, such as "spotted". It is drawn once for each object, when that appears.

    Args:
        name: Its name, which is also that of its variable. The name "smell" is special: the forager of `collect`
            mostly avoids such objects, unless a mark of their kind has `tempts`.
        on: The name of the `Thing` that can have it, or a list of names.
        chance: The probability that an object has it.
        hidden: Whether observations leave it out.
        follows: A `Near`, an `On` or an earlier `Marked` that the mark copies, in place of being drawn by `chance`.
            This is how to make a spurious cue. A hidden mark can follow only what never changes, and has no `until`.
        agreement: The probability that the mark equals the condition that it follows.
        until: The tick from which new objects draw the mark by `chance` again. The default is never.
        tempts: What the mark adds to the probability that the scripted forager of `collect` uses the object, from a
            base of 0.05. It cannot be negative. The forager senses the mark even if it is hidden.
    """

    name: str
    on: Sequence[str]
    chance: float = 0.5
    hidden: bool = False
    follows: Near | Marked | On | None = None
    agreement: float = 1.0
    until: float | None = None
    tempts: float | None = None


@dataclass(frozen=True)
class Flag(Part):
    """A binary variable of the world, shared by all agents. Rules change it with `Set` and read it with `On`.

    Args:
        name: Its name.
        chance: The probability that it is on at the start of an episode.
        hidden: Whether observations leave it out. If not, they show it from anywhere.
        shows_on: The names of the kinds that pictures draw lit while it is on.
    """

    name: str
    chance: float = 0.0
    hidden: bool = False
    shows_on: Sequence[str] = ()


@dataclass(frozen=True)
class Wire(Part):
    """A binary variable of the world that is computed from flags and other wires, within the step. `On` reads it.

    Args:
        name: Its name.
        when: It is on while all these conditions hold. They are made of `On`, `Is`, `Chance`, `Not` and `Or`.
        hidden: Whether observations leave it out. If not, they show it from anywhere.
        shows_on: The names of the kinds that pictures draw lit while it is on.
    """

    name: str
    when: Sequence[Condition]
    hidden: bool = False
    shows_on: Sequence[str] = ()

    @property
    def tests(self) -> list[r.Test]:
        """The plain tests in its conditions, from left to right, without `Not` and `Or`."""
        return r.tests_in(self.when)

    @property
    def parents(self) -> list[str]:
        """The flags and wires that it reads."""
        return list(dict.fromkeys(test.flag for test in self.tests if isinstance(test, On)))


@dataclass(frozen=True)
class Choice(Part):
    """A variable of the world that takes one of several values. It is drawn at each reset, and no rule changes it.

    `Is` and `Matches` read it. The values of all of a world's choices in one episode are that episode's *draw*. Each
    copy of a vector env has its own draw, which follows from its seed.

    `env.unwrapped.view.choices` is the episode's draw. `view.plain_world` is the world without choices that plays
    exactly as this draw does, and the ground truth and the oracle read that world.
    `Change(variables={"sign": "plum"})` sets a choice by intervention.

    A choice has 2 to 256 values, and a world has at most 262,144 draws. Each value of a visible choice counts toward
    the world's 48 flags.

    Args:
        name: Its name.
        of: The names of its values.
        hidden: Whether observations, pictures and the legend leave it out. If not, observations have a flag
            `<name>_<value>` for each value, and a "text" observation says, for example, "The sign is plum."
        held_out: The values that only the splits "ood" and "all" draw.
    """

    name: str
    of: Sequence[str]
    hidden: bool = False
    held_out: Sequence[str] = ()

    @property
    def flags(self) -> dict[str, str]:
        """The flags by which observations show it, each with its value. A hidden choice has none."""
        return {} if self.hidden else {f"{self.name}_{value}": value for value in self.of}
