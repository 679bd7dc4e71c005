"""Switches: can an agent tell a chain from a common cause?"""

from berry_gym.engine.rules import Const, Not, On, Or, Reward, Rule, Set, Use
from berry_gym.engine.world import Flag, Obstacle, Thing, Wire, World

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
