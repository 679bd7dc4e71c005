"""The worlds, as data, and the language to write one in."""

from berry_gym.engine.mistakes import check_world
from berry_gym.engine.rules import (
    After,
    At,
    Chance,
    Const,
    Enter,
    Give,
    Health,
    Holds,
    Marked,
    Near,
    Not,
    On,
    Or,
    Remove,
    Replace,
    Reward,
    Rule,
    Running,
    Scale,
    Set,
    Spawn,
    Start,
    Succeed,
    Take,
    Tick,
    Use,
)
from berry_gym.engine.world import Drawn, Flag, Landmark, Mark, Obstacle, Rooms, Thing, Wire, World, WorldError
from berry_gym.worlds.berry import BERRY, BERRY_SMALL
from berry_gym.worlds.blicket import blicket
from berry_gym.worlds.confounded import confounded
from berry_gym.worlds.crystal import CRYSTAL, CRYSTAL_SMALL
from berry_gym.worlds.drunk_dwarf import drunk_dwarf
from berry_gym.worlds.hidden_cause import HIDDEN_CAUSE
from berry_gym.worlds.mystery import mystery
from berry_gym.worlds.orange_boost import ORANGE_BOOST, ORANGE_BOOST_SMALL
from berry_gym.worlds.slow_poison import SLOW_POISON
from berry_gym.worlds.switches import SWITCHES
from berry_gym.worlds.tool_crafting import tool_crafting

__all__ = [
    "BERRY",
    "BERRY_SMALL",
    "CRYSTAL",
    "CRYSTAL_SMALL",
    "HIDDEN_CAUSE",
    "ORANGE_BOOST",
    "ORANGE_BOOST_SMALL",
    "SLOW_POISON",
    "SWITCHES",
    "After",
    "At",
    "Chance",
    "Const",
    "Drawn",
    "Enter",
    "Flag",
    "Give",
    "Health",
    "Holds",
    "Landmark",
    "Mark",
    "Marked",
    "Near",
    "Not",
    "Obstacle",
    "On",
    "Or",
    "Remove",
    "Replace",
    "Reward",
    "Rooms",
    "Rule",
    "Running",
    "Scale",
    "Set",
    "Spawn",
    "Start",
    "Succeed",
    "Take",
    "Thing",
    "Tick",
    "Use",
    "Wire",
    "World",
    "WorldError",
    "blicket",
    "check_world",
    "confounded",
    "drunk_dwarf",
    "mystery",
    "tool_crafting",
]
