"""Worlds in which a goal needs a chain of prerequisites."""

from berry_gym.language.checks import check_number
from berry_gym.language.rules import (
    Chance,
    Const,
    Enter,
    Give,
    Holds,
    Not,
    Remove,
    Replace,
    Reward,
    Rule,
    Spawn,
    Succeed,
    Take,
    Tick,
    Use,
)
from berry_gym.language.world import Obstacle, Rooms, Thing, World, WorldError

# Tool Crafting: can an agent learn a chain of prerequisites?

RESOURCES = {
    "wood": ("log", "#9c6230"),
    "stone": ("boulder", "#9a9ca3"),
    "metal": ("ingot", "#4a6a8a"),
    "feather": ("feather", "#e58fb5"),
}


def tool_crafting(endless: bool = False) -> World:
    """With `endless`, a sword does not end the episode, and resources wither and grow back."""
    if not isinstance(endless, bool):
        raise WorldError(f"endless must be True or False, not {endless!r}.")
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
    """`level` 0 to 4 sets the size of the map, and how much furniture stands in the way."""
    check_number("level", level, 0, len(LEVELS) - 1, True)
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
