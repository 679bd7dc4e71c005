"""SlowPoison: can an agent blame a harm on what it did long before?"""

from berry_gym.engine.rules import After, Const, Health, Remove, Rule, Use
from berry_gym.worlds.berry import BERRY_SMALL, WET

SLOW_POISON = BERRY_SMALL.extend(
    "SlowPoison",
    about="Can an agent blame a harm on what it did long before? Every berry tastes good. One that is blue and grew "
    "near water does its harm 15 ticks later, with nothing to show that it is coming.",
    without=["yellow", "rotten", "yellow_grows", "yellow_feeds", "spoilt"],
    rules=[
        Rule("eaten", on=Use(["red", "blue"]), then=[Remove()]),
        Rule("toxic", on=Use("blue"), when=[WET], then=[After(Const("delay", 15), [Health(Const("harm", -30))])]),
    ],
)
