"""Mystery World: can an agent learn rules that nobody could have written into it?"""

from dataclasses import replace
from itertools import product

from berry_gym.engine.compiler import stream
from berry_gym.language.checks import check_number
from berry_gym.language.rules import (
    Chance,
    Const,
    Health,
    Near,
    Not,
    Remove,
    Rule,
    Running,
    Scale,
    Spawn,
    Start,
    Tick,
    Use,
)
from berry_gym.language.world import World
from berry_gym.worlds.berries import CRYSTAL_SMALL, HARM, ORANGE_BOOST_SMALL

BERRIES, LANDMARKS = ("red", "blue", "yellow", "orange"), ("water", "rock", "crystal")
KINDS = {kind.name: kind for kind in (*CRYSTAL_SMALL.kinds, *ORANGE_BOOST_SMALL.kinds)}
# Every berry grows in every mix of landmarks, and every world has a boost timer, so neither gives the rules away.
PLACES = [
    [Near(name) if near else Not(Near(name)) for name, near in zip(LANDMARKS, nears, strict=True)]
    for nears in product((True, False), repeat=len(LANDMARKS))
]


def mystery(rules_seed: int = 0) -> World:
    """`rules_seed` draws the rules, which stay the same over episodes.

    In 4 worlds of 5 one colour is harmed near one landmark, and in half of those another landmark makes it safe. In 1
    world of 3, another colour gives nothing but starts a boost.

    Seeds 0 to 999 give 141 different worlds, so seeds from 1000 up mostly repeat those: they are new to an agent that
    starts afresh, and not to one that was trained on many. The default, 0, has no harm to find. `rules_seed=2` has.
    """
    check_number("rules_seed", rules_seed, 0, 2**53, True)

    def drawn(question: str, answers: int) -> int:
        return stream("mystery", int(rules_seed), question) % answers

    harmed, booster, *_ = sorted(BERRIES, key=lambda berry: drawn(berry, 2**62))
    cause, cure, _ = sorted(LANDMARKS, key=lambda landmark: drawn(landmark, 2**62))
    boosts = drawn("boost", 3) == 0
    rules = [
        *(Rule(f"{b}_grows", Tick(), [Chance(Const("berry_rate", 0.15))], [Spawn(b, where=PLACES)]) for b in BERRIES),
        *(
            Rule(f"{b}_feeds", Use(b), then=[Health(Const("gain", 10))])
            for b in BERRIES
            if not (boosts and b == booster)
        ),
        Rule("eaten", on=Use(BERRIES), then=[Remove()]),
    ]
    if boosts:
        rules.append(Rule("boost_starts", on=Use(booster), then=[Start("boost", Const("boost_ticks", 50))]))
        rules.append(Rule("boosted", on=Use(BERRIES), when=[Running("boost")], then=[Scale(Const("boost_factor", 2))]))
    if drawn("harm", 5):
        rules.append(Rule("toxic", on=Use(harmed), when=[Near(cause)], then=[Health(HARM)], cancels=f"{harmed}_feeds"))
        if drawn("exception", 2):
            rules.append(Rule("purified", on=Use(harmed), when=[Near(cure)], cancels="toxic"))
    return replace(
        CRYSTAL_SMALL,
        name="Mystery",
        about="Can an agent learn rules that nobody could have written into it? They are drawn from `rules_seed`: "
        "which colour is harmed near which landmark, perhaps an exception, perhaps a booster, perhaps nothing at all.",
        kinds=[*(KINDS[berry] for berry in BERRIES), *(replace(KINDS[k], count=3, where=()) for k in LANDMARKS)],
        marks=(),
        spare_timers=["boost"],
        rules=rules,
    )
