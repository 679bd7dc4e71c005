"""Blicket: the detector of Gopnik and Sobel (2000), with the two forms of Lucas and Griffiths (2010)."""

from collections.abc import Sequence

from berry_gym.engine.rules import Condition, Const, Not, On, Or, Reward, Rule, Set, Use
from berry_gym.engine.world import Flag, Thing, Wire, World, WorldError
from berry_gym.spelling import unknown

BLOCKS = {"cube": ("square", "#d7263d"), "wedge": ("triangle", "#3155d6"), "torus": ("ring", "#2e8b46")}
BLICKETS = [On("cube_placed"), On("wedge_placed")]
FORMS: dict[str, Sequence[Condition]] = {"both": BLICKETS, "either": [Or(*BLICKETS)]}


def blicket(form: str = "both") -> World:
    """`form` is "both" if the detector needs both blickets, or "either" if one will do."""
    if form not in FORMS:
        raise WorldError(unknown("form", form, FORMS))
    cost = Reward(Const("block_reward", -0.05))
    return World(
        "Blicket",
        about="Can an agent learn which objects are causes, and how they combine? Using a block puts it on the "
        "detector. The cube and the wedge are blickets, which make it glow; the torus is not. Using the detector "
        "pays if it glows, and takes all blocks off.",
        width=7,
        height=7,
        kinds=[
            *(Thing(name, 1, shape=shape, colour=colour) for name, (shape, colour) in BLOCKS.items()),
            Thing("detector", 1, shape="lamp", colour="#8a6bd1"),
        ],
        flags=[
            *(Flag(f"{name}_placed", shows_on=name) for name in BLOCKS),
            Wire("glowing", FORMS[form], shows_on="detector"),
        ],
        rules=[
            *(Rule(f"place_{name}", on=Use(name), then=[Set(f"{name}_placed"), cost]) for name in BLOCKS),
            Rule("pays", on=Use("detector"), when=[On("glowing")], then=[Reward(Const("glow_reward", 1))]),
            Rule("buzzes", on=Use("detector"), when=[Not(On("glowing"))], then=[Reward(Const("dark_reward", -0.5))]),
            Rule("clears", on=Use("detector"), then=[Set(f"{name}_placed", False) for name in BLOCKS]),
        ],
    )
