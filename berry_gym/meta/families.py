"""Families of small causal worlds. Each draw is a world in the rule language, and a row in the tables that are played.

The tests hold every row against the exact distribution of its world.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from hashlib import blake2b
from itertools import combinations, permutations, product

import numpy as np

from berry_gym.language.world import World, WorldError
from berry_gym.validation import unknown
from berry_gym.worlds import Chance, Flag, On, Or, Rule, Set, Thing, Use, Wire

Choices = Mapping[str, str]
"""One draw: the value of each choice, by name."""

SPLITS = ("train", "test", "ood", "all")
HELD_OUT = 5
"""Of each shape that training has, one draw in this many goes to the split "test"."""
WATCH = 0
"""The action that sets no input."""

LAMPS = {"red": "#d7263d", "green": "#2e8b46", "blue": "#2d6cdf", "purple": "#8a4fd1"}
COIN, HIDDEN = "coin", "hidden"
"""What a lamp may follow, beside another lamp: a coin of its own, or the hidden cause that lamps share."""
CHANCE = 0.25
"""That a coin, or the hidden cause, is on in a trial."""

BLOCKS = {"cube": "square", "wedge": "triangle", "torus": "ring", "star": "star", "gem": "gem"}
MOST_BLICKETS = 3


@dataclass(frozen=True, eq=False)
class Family:
    """A finite set of draws. In a trial an action sets some inputs, and the outcome says which outputs are on.

    Attributes:
        draws: The choices of each draw.
        world_of: Makes the world of a draw.
        inputs: The flags of those worlds that an action can set.
        outputs: The wires that a trial shows. Output i is bit i of an outcome.
        questions: The text of each question.
        probabilities: [draw, action, outcome].
        answers: [draw, question], True for yes.
        action_features: [action, input], above 0 where the action sets the input.
        question_features: [question, feature], as an observation shows it.
        splits: [draw], the name of its split.
    """

    draws: Sequence[Choices]
    world_of: Callable[[Choices], World]
    inputs: Sequence[str]
    outputs: Sequence[str]
    questions: Sequence[str]
    probabilities: np.ndarray
    answers: np.ndarray
    action_features: np.ndarray
    question_features: np.ndarray
    splits: np.ndarray

    @property
    def outcome_features(self) -> np.ndarray:
        """[outcome, output]: 1 for on, and -1 for off."""
        return 2.0 * _bits(len(self.outputs)) - 1

    def members(self, split: str) -> np.ndarray:
        """The numbers of the draws in a split."""
        if not isinstance(split, str) or split not in SPLITS:
            raise WorldError(unknown("split", split, SPLITS))
        members = np.flatnonzero((self.splits == split) | (split == "all"))
        way_out = 'Use a larger size, or split="all".'
        if not len(members):
            raise WorldError(f"The split {split!r} is empty at this size. {way_out}")
        if np.unique(self.answers[members]).size == 1:
            raise WorldError(f"At this size, all questions of the split {split!r} have one answer. {way_out}")
        return members

    def stakes(self, split: str) -> np.ndarray:
        """[member, question]: what a yes pays. A no pays the negative.

        The mean pay is then Youden's J, sensitivity + specificity - 1: a constant answer earns 0, and the truth 1.
        """
        answers = self.answers[self.members(split)]
        share = answers.mean()
        return np.where(answers, 0.5 / share, -0.5 / (1 - share))


@cache
def lamps(count: int) -> Family:
    """Each lamp follows another lamp, a hidden cause, or a coin of its own. Does forcing one lamp on light another?

    Action 0 watches, and action 1 + i forces lamp i on. Out of distribution are the draws with a mediator: a lamp
    that follows one lamp and leads another.
    """
    names = list(LAMPS)[:count]
    draws = [dict(zip(names, leaders, strict=True)) for leaders in product([COIN, HIDDEN, *names], repeat=count)]
    # A hidden cause of one lamp alone would behave as that lamp's coin.
    draws = [draw for draw in draws if list(draw.values()).count(HIDDEN) != 1 and not _has_a_cycle(draw)]
    pairs = list(permutations(names, 2))
    return Family(
        draws=draws,
        world_of=lamp_world,
        inputs=[f"{lamp}_forced" for lamp in names],
        outputs=[f"{lamp}_lit" for lamp in names],
        questions=[f"Does forcing {cause} light {effect}?" for cause, effect in pairs],
        probabilities=np.array([_lamp_probabilities(draw) for draw in draws]),
        answers=np.array([[cause in _chain(draw, effect) for cause, effect in pairs] for draw in draws]),
        action_features=np.eye(count + 1)[:, 1:],
        question_features=np.array([[lamp == each for each in pair for lamp in names] for pair in pairs], float),
        splits=_splits(draws, _lamp_shape, is_ood=lambda draw: any(len(_chain(draw, lamp)) > 2 for lamp in draw)),
    )


def lamp_world(draw: Choices) -> World:
    """The world of one draw of `lamps`. A lever forces its lamp on."""

    def source_of(lamp: str) -> Chance | On:
        if draw[lamp] == COIN:
            return Chance(CHANCE)
        return On(HIDDEN if draw[lamp] == HIDDEN else f"{draw[lamp]}_lit")

    return World(
        "Lamps",
        kinds=[
            *(Thing(f"{lamp}_lever", 1, shape="switch", colour=LAMPS[lamp]) for lamp in draw),
            *(Thing(f"{lamp}_lamp", 1, shape="lamp", colour=LAMPS[lamp]) for lamp in draw),
        ],
        flags=[
            Wire(HIDDEN, [Chance(CHANCE)], hidden=True),
            *(Flag(f"{lamp}_forced", shows_on=f"{lamp}_lever") for lamp in draw),
            *(
                Wire(f"{lamp}_lit", [Or(On(f"{lamp}_forced"), source_of(lamp))], shows_on=f"{lamp}_lamp")
                for lamp in draw
            ),
        ],
        rules=[Rule(f"force_{lamp}", on=Use(f"{lamp}_lever"), then=[Set(f"{lamp}_forced")]) for lamp in draw],
    )


@cache
def blickets(count: int) -> Family:
    """A detector glows if any of its blickets is on it, or only if all are. Is this block a blicket?

    Bit i of an action places block i. Out of distribution are the detectors that need all of three blickets.
    """
    names = list(BLOCKS)[:count]
    draws = [
        {"needs": needs} | {block: "blicket" if block in chosen else "plain" for block in names}
        for needs, fewest in (("any", 1), ("all", 2))  # To need all of one blicket is to need any of it.
        for size in range(fewest, MOST_BLICKETS + 1)
        for chosen in combinations(names, size)
    ]
    answers = np.array([[draw[block] == "blicket" for block in names] for draw in draws])
    needed = [len(_blickets_of(draw)) if draw["needs"] == "all" else 1 for draw in draws]
    glows = answers @ _bits(count).T >= np.array(needed)[:, None]
    return Family(
        draws=draws,
        world_of=blicket_world,
        inputs=[f"{block}_placed" for block in names],
        outputs=["glowing"],
        questions=[f"Is the {block} a blicket?" for block in names],
        probabilities=np.stack([~glows, glows], axis=-1).astype(float),
        answers=answers,
        action_features=2.0 * _bits(count) - 1,
        question_features=np.eye(count),
        splits=_splits(draws, _blicket_shape, is_ood=lambda draw: _blicket_shape(draw) == ("all", MOST_BLICKETS)),
    )


def blicket_world(draw: Choices) -> World:
    """The world of one draw of `blickets`. Using a block places it on the detector."""
    blocks = [block for block in BLOCKS if block in draw]
    placed = [On(f"{block}_placed") for block in _blickets_of(draw)]
    return World(
        "Blickets",
        kinds=[*(Thing(block, 1, shape=BLOCKS[block]) for block in blocks), Thing("detector", 1, shape="lamp")],
        flags=[
            *(Flag(f"{block}_placed", shows_on=block) for block in blocks),
            Wire("glowing", placed if draw["needs"] == "all" else [Or(*placed)], shows_on="detector"),
        ],
        rules=[Rule(f"place_{block}", on=Use(block), then=[Set(f"{block}_placed")]) for block in blocks],
    )


def _splits(
    draws: Sequence[Choices], shape_of: Callable[[Choices], Hashable], is_ood: Callable[[Choices], bool]
) -> np.ndarray:
    """Each draw's split. Draws of one shape differ only in names, and training keeps some of each shape of "test"."""
    splits = np.array(["ood" if is_ood(draw) else "train" for draw in draws], object)
    by_shape = defaultdict(list)
    for number in np.flatnonzero(splits == "train").tolist():
        by_shape[shape_of(draws[number])].append(number)
    for numbers in by_shape.values():
        # By a hash, since a library's shuffle may change between its versions.
        numbers.sort(key=lambda number: blake2b(" ".join(draws[number].values()).encode()).digest())
        splits[numbers[: len(numbers) // HELD_OUT]] = "test"
    return splits


def _bits(count: int) -> np.ndarray:
    """[number, place]: the binary digits of each number below 2**count, the lowest first."""
    return np.arange(2**count)[:, None] >> np.arange(count) & 1


def _chain(draw: Choices, lamp: str) -> list[str]:
    """The lamp, the lamp that it follows, and so on. On a cycle it stops before a lamp would come again."""
    chain = [lamp]
    while (leader := draw[chain[-1]]) in draw and leader not in chain:
        chain.append(leader)
    return chain


def _has_a_cycle(draw: Choices) -> bool:
    return any(draw[_chain(draw, lamp)[-1]] in draw for lamp in draw)


def _lamp_probabilities(draw: Choices) -> np.ndarray:
    """[action, outcome], summed over all values of the coins and of the hidden cause."""
    sources = [*draw, HIDDEN]
    is_on = _bits(len(sources))
    weights = np.where(is_on, CHANCE, 1 - CHANCE).prod(axis=1)
    chains = [_chain(draw, lamp) for lamp in draw]
    roots = [HIDDEN if draw[chain[-1]] == HIDDEN else chain[-1] for chain in chains]
    unforced = is_on[:, [sources.index(root) for root in roots]]
    rows = []
    for forced in (None, *draw):
        is_lit = unforced | [forced in chain for chain in chains]
        rows.append(np.bincount(is_lit @ 2 ** np.arange(len(draw)), weights, minlength=2 ** len(draw)))
    return np.array(rows)


def _lamp_shape(draw: Choices) -> Hashable:
    """For a draw with no mediator: what each root follows, and how many lamps follow it."""
    leaders = list(draw.values())
    return tuple(sorted((leader, leaders.count(lamp)) for lamp, leader in draw.items() if leader not in draw))


def _blickets_of(draw: Choices) -> list[str]:
    return [block for block, role in draw.items() if role == "blicket"]


def _blicket_shape(draw: Choices) -> Hashable:
    return draw["needs"], len(_blickets_of(draw))
