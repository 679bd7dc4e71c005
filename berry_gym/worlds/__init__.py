"""The shipped worlds, and the rule language in which to write another.

A `World` has kinds of object (`Thing`, `Obstacle`, `Landmark`), variables (`Mark`, `Flag`, `Wire`, `Choice`), a layout
(`Rooms`, `Drawn`) and rules. A `Rule` is made of:

- a trigger: `Use`, `Enter`, `Tick` or `At`;
- conditions: `Near`, `Marked`, `Holds`, `Running`, `On`, `Is`, `Matches`, `Chance`, `Not` and `Or`;
- effects: `Health`, `Reward`, `Scale`, `Give`, `Take`, `Start`, `Set`, `Remove`, `Replace`, `Spawn`, `After` and
  `Succeed`.

Any number can be a `Const`, which makes it an argument of `gym.make`.
"""

from berry_gym.language.declarations import Choice, Flag, Landmark, Mark, Obstacle, Thing, Wire
from berry_gym.language.mistakes import check_world
from berry_gym.language.rules import (
    After,
    At,
    Chance,
    Const,
    Enter,
    Give,
    Health,
    Holds,
    Is,
    Marked,
    Matches,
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
from berry_gym.language.world import Drawn, Rooms, World, WorldError
from berry_gym.worlds.berries import (
    BERRY,
    BERRY_SMALL,
    CRYSTAL,
    CRYSTAL_SMALL,
    ORANGE_BOOST,
    ORANGE_BOOST_SMALL,
    SLOW_POISON,
    confounded,
    mystery,
)
from berry_gym.worlds.drawn_rules import meta_berry, sign
from berry_gym.worlds.mechanisms import HIDDEN_CAUSE, SWITCHES, blicket, drunk_dwarf, tool_crafting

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
    "Choice",
    "Const",
    "Drawn",
    "Enter",
    "Flag",
    "Give",
    "Health",
    "Holds",
    "Is",
    "Landmark",
    "Mark",
    "Marked",
    "Matches",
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
    "meta_berry",
    "mystery",
    "sign",
    "tool_crafting",
]
