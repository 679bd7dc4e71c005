"""Worlds about mechanisms: chains of prerequisites, wires, and a hidden confounder."""

from collections.abc import Sequence

from berry_gym.language.checks import check_is_bool
from berry_gym.language.declarations import Flag, Mark, Obstacle, Thing, Wire
from berry_gym.language.rules import (
    Chance,
    Condition,
    Const,
    Enter,
    Give,
    Health,
    Holds,
    Marked,
    Not,
    On,
    Or,
    Remove,
    Replace,
    Reward,
    Rule,
    Set,
    Spawn,
    Succeed,
    Take,
    Tick,
    Use,
)
from berry_gym.language.world import Rooms, World, WorldError
from berry_gym.validation import unknown, whole

# Tool Crafting: can an agent learn a chain of prerequisites?

RESOURCES = {
    "wood": ("log", "#9c6230"),
    "stone": ("boulder", "#9a9ca3"),
    "metal": ("ingot", "#4a6a8a"),
    "feather": ("feather", "#e58fb5"),
}


def tool_crafting(endless: bool = False) -> World:
    """Make the ToolCrafting world, in which wood and stone make a hammer, and a hammer and metal make a sword.

    Args:
        endless: If True, a sword does not end the episode, and resources wither and grow back.

    Returns:
        The world.

    Raises:
        WorldError: If `endless` is not True or False.
    """
    check_is_bool("endless", endless)
    lasts = Const("resource_lasts", 100) if endless else None
    ending = [] if endless else [Succeed()]
    regrowth = [
        Rule(f"{name}_grows", on=Tick(), when=[Chance(Const("resource_rate", 0.03))], then=[Spawn(name)])
        for name in RESOURCES
    ]
    return World(
        "ToolCrafting",
        about="Can an agent learn a chain of prerequisites? At the bench, wood and stone make a hammer, "
        "and a hammer and metal make a sword. The feather is useless.",
        width=9,
        height=9,
        ticks=200,
        kinds=[
            *(Thing(name, 1, lasts=lasts, shape=shape, colour=colour) for name, (shape, colour) in RESOURCES.items()),
            Thing("bench", 1, shape="anvil", colour="#3d3d46"),
        ],
        rules=[
            *(Rule(f"take_{name}", Use(name), [Not(Holds(name))], [Give(name), Remove()]) for name in RESOURCES),
            Rule(
                "craft_hammer",
                on=Use("bench"),
                when=[Holds("wood"), Holds("stone"), Not(Holds("hammer"))],
                then=[Take("wood"), Take("stone"), Give("hammer"), Reward(Const("hammer_reward", 1))],
            ),
            Rule(
                "craft_sword",
                on=Use("bench"),
                when=[Holds("hammer"), Holds("metal")],
                then=[Take("hammer"), Take("metal"), Give("sword"), Reward(Const("sword_reward", 2)), *ending],
            ),
            *(regrowth if endless else []),
        ],
    )


# Drunk Dwarf: key, door, bed. The task of NARCA's manual, after Griddly's game of that name.

LEVELS = ((6, 6, 0), (7, 7, 0), (8, 8, 2), (10, 10, 5), (19, 18, 20))  # width, height, tables


def drunk_dwarf(level: int = 0) -> World:
    """Make the DrunkDwarf world, in which the agent takes a key, opens a door and goes to bed.

    Args:
        level: The difficulty, from 0 to 4. Higher levels have a larger map and more furniture in the way.

    Returns:
        The world.

    Raises:
        WorldError: If there is no such level.
    """
    whole("level", level, 0, len(LEVELS) - 1, error=WorldError)
    width, height, tables = LEVELS[int(level)]
    return World(
        "DrunkDwarf",
        about="Can an agent learn a sequence? The dwarf takes the key, opens the door and falls into bed.",
        width=width,
        height=height,
        ticks=100,
        layout=Rooms(wall="wall", door="door", before="key", behind="coffin_bed"),
        kinds=[
            Thing("key", 1, shape="key", colour="#e0a800"),
            Obstacle("door", char="D", shape="door", colour="#a9622b"),
            Thing("open_door", char="d", shape="doorway", colour="#a9622b"),
            Obstacle("coffin_bed", 1, char="B", shape="bed", colour="#b02e4c"),
            Obstacle("wall", char="#", shape="bricks", colour="#5b5f6b"),
            Obstacle("table", tables, char="T", shape="table", colour="#8a6a45"),
        ],
        rules=[
            Rule("take_key", on=Enter("key"), then=[Give("key"), Remove(), Reward(Const("key_reward", 1))]),
            Rule(
                "unlock",
                on=Enter("door"),
                when=[Holds("key")],
                then=[Replace("open_door"), Reward(Const("door_reward", 1))],
            ),
            Rule("sleep", on=Enter("coffin_bed"), then=[Reward(Const("bed_reward", 1)), Succeed()]),
        ],
    )


# Switches: can an agent tell a chain from a common cause?

COST = Reward(Const("switch_reward", -0.05))

SWITCHES = World(
    "Switches",
    about="Can an agent tell a chain from a common cause? The switch lights the lamp and rings the bell, and the lamp "
    "opens the chest. So the bell goes with an open chest, and its own button shows that it is no cause. A "
    "crowbar opens the chest in the dark. Without it, no play could tell whether the lamp opens the chest or the "
    "chest lights the lamp.",
    width=8,
    height=8,
    kinds=[
        Thing("switch", 1, shape="switch", colour="#3155d6"),
        Thing("button", 1, char="t", shape="ring", colour="#d7263d"),
        Thing("candle", 1, char="n", shape="candle", colour="#f77f00"),
        Thing("crowbar", 1, char="w", shape="ingot", colour="#4a6a8a"),
        Thing("chest", 1, shape="chest", colour="#a9622b"),
        Obstacle("lamp", 1, char="L", shape="lamp", colour="#f2c200"),
        Obstacle("bell", 1, char="B", shape="bell", colour="#b08d2e"),
    ],
    flags=[
        Flag("powered", shows_on="switch"),
        Flag("pressed", shows_on="button"),
        Flag("burning", shows_on="candle"),
        Flag("pried", shows_on="crowbar"),
        Wire("lit", [Or(On("powered"), On("burning"))], shows_on="lamp"),
        Wire("ringing", [Or(On("powered"), On("pressed"))], shows_on="bell"),
        Wire("open", [Or(On("lit"), On("pried"))], shows_on="chest"),
    ],
    rules=[
        Rule("powers", on=Use("switch"), then=[Set("powered"), COST]),
        Rule("presses", on=Use("button"), then=[Set("pressed"), COST]),
        Rule("kindles", on=Use("candle"), then=[Set("burning"), Reward(Const("candle_reward", -0.5))]),
        Rule("pries", on=Use("crowbar"), then=[Set("pried"), Reward(Const("crowbar_reward", -0.5))]),
        Rule("pays", on=Use("chest"), when=[On("open")], then=[Reward(Const("chest_reward", 1))]),
        Rule("pinches", on=Use("chest"), when=[Not(On("open"))], then=[Reward(Const("shut_reward", -0.5))]),
        Rule("resets", on=Use("chest"), then=[Set(flag, False) for flag in ("powered", "pressed", "burning", "pried")]),
    ],
)
"""A switch that lights a lamp, which opens a chest, and rings a bell, which does nothing."""


# Blicket: the detector of Gopnik and Sobel (2000), with the two forms of Lucas and Griffiths (2010).

BLOCKS = {"cube": ("square", "#d7263d"), "wedge": ("triangle", "#3155d6"), "torus": ("ring", "#2e8b46")}
BLICKETS = [On("cube_placed"), On("wedge_placed")]
FORMS: dict[str, Sequence[Condition]] = {"both": BLICKETS, "either": [Or(*BLICKETS)]}


def blicket(form: str = "both") -> World:
    """Make the Blicket world, in which two of three blocks make a detector glow.

    Args:
        form: "both" if the detector needs both blickets, or "either" if one will do.

    Returns:
        The world.

    Raises:
        WorldError: If `form` is neither.
    """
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


# HiddenCause: a confounder that no observation shows.

HIDDEN_CAUSE = World(
    "HiddenCause",
    about="Can an agent tell seeing from doing? A mushroom is good if it has a scent, which agents cannot sense, and "
    "most have none. The scripted forager follows its nose, so in its log mushrooms look good. It also likes spots, "
    "which do nothing, and so they are an instrument.",
    hunger=0.2,
    warmup=20,
    kinds=[
        Thing("red", lasts=40, shape="round berry", colour="#d7263d"),
        Thing("mushroom", lasts=40, shape="mushroom", colour="#b5651d"),
    ],
    marks=[
        Mark("scented", on="mushroom", chance=Const("scent_chance", 0.35), hidden=True, tempts=0.6),
        Mark("spotted", on="mushroom", tempts=0.3),
    ],
    rules=[
        Rule("red_grows", on=Tick(), when=[Chance(Const("red_rate", 0.15))], then=[Spawn("red")]),
        Rule("mushroom_grows", on=Tick(), when=[Chance(Const("mushroom_rate", 0.3))], then=[Spawn("mushroom")]),
        Rule("eaten", on=Use(["red", "mushroom"]), then=[Remove()]),
        Rule("red_feeds", on=Use("red"), then=[Health(Const("red_gain", 10))]),
        Rule("feeds", on=Use("mushroom"), when=[Marked("scented")], then=[Health(Const("mushroom_gain", 20))]),
        Rule("sickens", on=Use("mushroom"), when=[Not(Marked("scented"))], then=[Health(Const("harm", -20))]),
    ],
)
"""Mushrooms whose hidden scent decides both their effect and whether the scripted forager eats them."""
