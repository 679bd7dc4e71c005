"""The worlds whose rules are drawn anew for each episode: hidden in MetaBerry, and shown in Sign."""

from dataclasses import replace

from berry_gym.language.checks import check_is_bool
from berry_gym.language.declarations import Choice, Mark, Thing
from berry_gym.language.rules import (
    Chance,
    Condition,
    Const,
    Is,
    Marked,
    Matches,
    Near,
    Not,
    Or,
    Place,
    Remove,
    Reward,
    Rule,
    Spawn,
    Tick,
    Use,
)
from berry_gym.language.world import World
from berry_gym.worlds.berries import BERRIES, KINDS

GAIN, HARM, LASTS = Const("gain", 1), Const("harm", -1), Const("lasts", 30)

# MetaBerry: can an agent find out within one episode which rules hold in it?

CONTEXTS: dict[str, Condition] = {"spotted": Marked("spotted"), "wet": Near("water"), "stony": Near("rock")}
EXCEPTIONS = (("spotted", "wet"), ("wet", "stony"), ("stony", "spotted"), ("wet", "spotted"))
"""Pairs of a cause and its cure."""
HELD_OUT = {"blue": ("wet", "not_wet")}
# Each berry grows in every mix of landmarks, so where it grows gives no rule away.
WET, STONY = Near("water"), Near("rock")
PLACES: list[Place] = [[WET, STONY], [WET, Not(STONY)], [Not(WET), STONY], [Not(WET), Not(STONY)]]


def meta_berry(exceptions: bool = False) -> World:
    """Make the MetaBerry world, in which a hidden choice for each berry says when it is poisonous.

    Args:
        exceptions: If True, each colour has 16 possible rules. The 8 extra ones are rules with an exception, such as
            "poisonous if spotted, unless near water", and their opposites.

    Returns:
        The world, with the split "train".

    Raises:
        WorldError: If `exceptions` is not True or False.
    """
    check_is_bool("exceptions", exceptions)
    causes = dict(CONTEXTS)
    for cause, cure in EXCEPTIONS if exceptions else ():
        causes[f"{cause}_unless_{cure}"] = Or([CONTEXTS[cause], Not(CONTEXTS[cure])])
    # Each value has its opposite, so over all draws every fixed policy earns 0.
    poisonous_if: dict[str, list[Condition]] = {"always": []}
    for name, condition in causes.items():
        poisonous_if |= {name: [condition], f"not_{name}": [Not(condition)]}
    choices = []
    rules = [Rule("eaten", on=Use(BERRIES), then=[Remove()]), Rule("feeds", on=Use(BERRIES), then=[Reward(GAIN)])]
    for berry in BERRIES:
        choice = Choice(f"poison_of_{berry}", ["never", *poisonous_if], hidden=True, held_out=HELD_OUT.get(berry, ()))
        is_poisonous = Or(*([Is(choice.name, value), *when] for value, when in poisonous_if.items()))
        choices.append(choice)
        rules += [
            Rule(f"{berry}_poisons", on=Use(berry), when=[is_poisonous], then=[Reward(HARM)], cancels="feeds"),
            Rule(f"{berry}_grows", on=Tick(), when=[Chance(Const("rate", 0.25))], then=[Spawn(berry, where=PLACES)]),
        ]
    return World(
        "MetaBerry",
        about="Can an agent find out within one episode which rules hold in it? At each reset, each berry draws when "
        "it is poisonous: never, always, or with or without spots, water or rock. Only a bite tells. "
        'Blue\'s two rules on water occur only in the splits "ood" and "all".',
        width=9,
        height=9,
        ticks=300,
        warmup=20,
        kinds=[
            *(Thing(berry, lasts=LASTS, shape=KINDS[berry].shape, colour=KINDS[berry].colour) for berry in BERRIES),
            *(replace(KINDS[landmark], count=3) for landmark in ("water", "rock")),
        ],
        marks=[Mark("spotted", on=BERRIES)],
        choices=choices,
        split="train",
        rules=rules,
    )


# Sign: can an agent learn "the same as the sign", and carry that over to fruits that it has never met?

OLD_FRUITS = {  # each one's shape and colour
    "apple": ("round berry", "#d7263d"),
    "cherry": ("ring", "#8e1b4d"),
    "date": ("gem", "#8a5a2b"),
    "grape": ("cluster", "#6d4ad1"),
}
NEW_FRUITS = {
    "fig": ("triangle", "#444b5a"),
    "lime": ("burst", "#7ac70c"),
    "melon": ("star", "#f2c200"),
    "plum": ("square", "#3155d6"),
}
DECOYS = {"next": 1, "opposite": 2, "previous": 3}
"""How far the other fruit is from the named one, round the list of old or of new fruits."""


def sign(oddity: bool = False) -> World:
    """Make the Sign world, in which two fruits grow and a visible choice names the one that pays.

    Args:
        oddity: If True, the named fruit costs and the other one pays.

    Returns:
        The world, with the split "train".

    Raises:
        WorldError: If `oddity` is not True or False.
    """
    check_is_bool("oddity", oddity)
    fruits = OLD_FRUITS | NEW_FRUITS
    on_fruit = Use(list(fruits))
    named = Matches("sign")
    rules = [
        Rule("eaten", on=on_fruit, then=[Remove()]),
        Rule("sweet", on=on_fruit, when=[Not(named) if oddity else named], then=[Reward(GAIN)]),
        Rule("bitter", on=on_fruit, when=[named if oddity else Not(named)], then=[Reward(HARM)]),
    ]
    for group in (list(OLD_FRUITS), list(NEW_FRUITS)):
        for place, fruit in enumerate(group):
            as_decoy = [[Is("decoy", decoy), Is("sign", group[place - steps])] for decoy, steps in DECOYS.items()]
            when: list[Condition] = [Or(Is("sign", fruit), *as_decoy), Chance(Const("rate", 0.2))]
            rules.append(Rule(f"{fruit}_grows", on=Tick(), when=when, then=[Spawn(fruit)]))
    return World(
        "Sign",
        about='Can an agent learn "the same as the sign", and carry that over to fruits that it has never met? Two '
        "fruits grow in an episode. The one that the sign names pays, and the other costs. "
        'The split "test" has new pairs of the four fruits of "train", and "ood" has four other fruits.',
        width=9,
        height=9,
        ticks=100,
        warmup=20,
        kinds=[Thing(fruit, lasts=LASTS, shape=shape, colour=colour) for fruit, (shape, colour) in fruits.items()],
        choices=[Choice("sign", list(fruits), held_out=list(NEW_FRUITS)), Choice("decoy", list(DECOYS), hidden=True)],
        split="train",
        rules=rules,
    )
