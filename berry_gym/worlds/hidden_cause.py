"""HiddenCause: a confounder that no observation shows."""

from berry_gym.engine.rules import Chance, Const, Health, Marked, Not, Remove, Rule, Spawn, Tick, Use
from berry_gym.engine.world import Mark, Thing, World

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
