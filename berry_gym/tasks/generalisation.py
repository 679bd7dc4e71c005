"""The exam's tasks of generalisation, planning, memory, experiment design and relations, which need not be causal."""

from __future__ import annotations

from itertools import combinations, product

import numpy as np

from berry_gym.language.declarations import Choice, Mark, Thing
from berry_gym.language.rules import (
    After,
    Chance,
    Const,
    Give,
    Holds,
    Marked,
    Matches,
    Not,
    Or,
    Remove,
    Reward,
    Rule,
    Take,
    Tick,
    Use,
)
from berry_gym.language.world import World
from berry_gym.tasks.parts import CONTROL, UNSCORED, Instance, Probe, Scene, Task, drilled, free, shuffled, watched
from berry_gym.tasks.words import FRUITS, HERBS, LOOKS, draw_names

RECOMBINATION_BERRIES = 60
REVALUATION_TRIPS = 10
REVALUATION_VISITS = 3
"""For each bush: whole trips at the old prices, and visits to the stall at the new."""
LONG_DELAY_DAYS = 6
LAGS = range(40, 201)
MORNING = 100
"""The ticks at the start of a day in which the fruits are reached."""
LATE_REWARD = 3
NOISE_CHANCE = 0.15
"""The chance in each tick of a reward or a cost of the size of `LATE_REWARD`."""
POTS = ("cauldron", "pot")
FREE_STEWS = 17
"""The number in each pot. A pot's rule is one of 4,048, which takes 12 stews at the least."""
MATCHING_TRAINED = 4
MATCHING_NEW = 4
MATCHING_ROUNDS = 2
"""How often each trained fruit is drilled under each other fruit's sign."""


def _recombination(rng: np.random.Generator, budget: int, twin: bool) -> Instance:
    """Draw a berry with 8 marks. Two marks are poisons, and two others are their antidotes.

    Training: 60 drilled berries, none of which has both poisons.
    Test: berries with both poisons and four more marks, among them one antidote or both.
    """
    (berry,) = draw_names(rng, FRUITS, 1)
    marks = draw_names(rng, LOOKS, 8)
    first, first_cure, second, second_cure, *distractors = marks
    poisoned = Or([Marked(first), Not(Marked(first_cure))], [Marked(second), Not(Marked(second_cure))])
    world = World(
        "Recombination",
        kinds=[Thing(berry)],
        marks=[Mark(mark, on=berry, chance=0) for mark in sorted(marks)],
        rules=[
            Rule("eaten", Use(berry), then=[Remove()]),
            Rule("feeds", Use(berry), [Not(poisoned)], [Reward(1)]),
            Rule("poisons", Use(berry), [poisoned], [Reward(-1)]),
        ],
    )

    def some_of(choices: list[str]) -> set[str]:
        return {mark for mark in choices if rng.random() < 0.5}

    def is_good(has: set[str]) -> bool:
        return not ((first in has and first_cure not in has) or (second in has and second_cure not in has))

    poisons = shuffled(rng, [set(), {first}, {second}] * (RECOMBINATION_BERRIES // 3) * budget)
    berries = [poison | some_of([first_cure, second_cure, *distractors]) for poison in poisons]
    seen = [[has for has in berries if is_good(has) == good][:8] for good in (True, False)]
    # Every choice of four further marks is asked, so no count of marks, within a probe or over all, tells an answer.
    cures = {first_cure, second_cure}
    unseen = [{first, second, *others} for others in combinations([first_cure, second_cure, *distractors], 4)]
    return Instance(
        world,
        training=[drilled(berry, variables=sorted(has)) for has in berries],
        probes=[
            *(
                Probe(free(berry, variables=sorted(has)), is_good(has), "test" if has & cures else UNSCORED)
                for has in unseen
            ),
            *(Probe(free(berry, variables=sorted(has)), is_good(has), CONTROL) for has in (*seen[0], *seen[1])),
        ],
    )


RECOMBINATION = Task(
    "recombination",
    "Two of a berry's eight marks are poisons, and two others are their antidotes. No berry in training has both "
    "poisons, and every berry in the test does.",
    _recombination,
    shortcut="looking up the reward of a berry with the same marks, or counting the marks",
    argument="No test berry appears in training, and all test berries have six marks. Any model that generalises over "
    "marks can pass, even one that only correlates each mark with the reward.",
    version=2,
)


def _revaluation(rng: np.random.Generator, budget: int, twin: bool) -> Instance:
    """Draw four bushes. Each gives a seed, a mill grinds the seed to flour, and a stall pays for two of the flours.

    Training: 40 drilled trips from a bush to the stall. Then prices change, and 12 drilled visits show the stall alone.
    Test: each bush.
    """
    bushes = draw_names(rng, FRUITS, 4)
    seeds = {bush: f"{bush}_seed" for bush in bushes}
    flours = {bush: f"{look}_flour" for bush, look in zip(bushes, draw_names(rng, LOOKS, 4), strict=True)}
    # One flour stays valuable, one stays worthless, one falls and one rises.
    old = dict(zip(bushes, (1, 0, 1, 0), strict=True))
    new = dict(zip(bushes, (1, 0, 0, 1), strict=True))
    by_flour = sorted(bushes, key=flours.__getitem__)  # Items stand in the legend in the order of their rules.
    world = World(
        "Revaluation",
        kinds=[*map(Thing, sorted(bushes)), Thing("mill", shape="anvil"), Thing("stall", shape="table")],
        vision=3,
        rules=[
            *(Rule(f"pick_{b}", Use(b), then=[Give(seeds[b]), Reward(-0.3), Remove()]) for b in sorted(bushes)),
            *(Rule(f"grind_{b}", Use("mill"), [Holds(seeds[b])], [Take(seeds[b]), Give(flours[b])]) for b in by_flour),
            *(
                Rule(f"sell_{b}", Use("stall"), [Holds(flours[b])], [Take(flours[b]), Reward(Const(b, old[b]))])
                for b in by_flour
            ),
        ],
    )
    trips = [drilled(bush, "mill", "stall") for bush in bushes]
    visits = [drilled("stall", variables=[f"holds_{flours[bush]}"], constants=new) for bush in bushes]
    tests = [Probe(free(bush, "mill", "stall", constants=new), bool(new[bush])) for bush in bushes]
    return Instance(
        world,
        training=[
            *shuffled(rng, trips * REVALUATION_TRIPS * budget),
            *shuffled(rng, visits * REVALUATION_VISITS * budget),
        ],
        probes=[*tests, *(probe._replace(group=CONTROL) for probe in tests[:2])],
    )


REVALUATION = Task(
    "revaluation",
    "A bush gives a seed, a mill grinds it to flour, and a stall buys the flour. Then the prices change, which the "
    "agent sees only at the stall. The test asks which bushes are now worth picking.",
    _revaluation,
    shortcut="caching the return that each bush has earned",
    argument="No bush is picked after the change, and the new prices are independent of the old.",
)


def _long_delay(rng: np.random.Generator, budget: int, twin: bool) -> Instance:
    """Draw 8 fruits that pay ±1 at once. Four of them also pay ±3 after a fixed delay of 40 to 200 ticks.

    Noise adds ±3 with a probability of 0.15 in each tick. A fruit's immediate reward is independent of its delayed one.

    Training: 6 drilled days of 300 ticks, each with one bite of every fruit in its first 100 ticks.
    Test: the four fruits that have a delayed reward.
    """
    fruits = draw_names(rng, FRUITS, 8)
    tastes = dict(zip(fruits, (1, -1) * 4, strict=True))
    later = dict(zip(fruits, (LATE_REWARD, LATE_REWARD, -LATE_REWARD, -LATE_REWARD), strict=False))
    lags = {fruit: int(rng.choice(LAGS)) for fruit in later}
    day = MORNING + max(LAGS)
    world = World(
        "LongDelay",
        kinds=[Thing(fruit) for fruit in sorted(fruits)],
        ticks=day,
        vision=1,
        rules=[
            *(Rule(f"{fruit}_tastes", Use(fruit), then=[Reward(tastes[fruit]), Remove()]) for fruit in fruits),
            *(Rule(f"{fruit}_acts", Use(fruit), then=[After(lags[fruit], [Reward(later[fruit])])]) for fruit in later),
            Rule("windfall", Tick(), [Chance(NOISE_CHANCE / 2)], [Reward(LATE_REWARD)], cancels="wasp"),
            Rule("wasp", Tick(), [Chance(NOISE_CHANCE / (2 - NOISE_CHANCE))], [Reward(-LATE_REWARD)]),
        ],
    )

    def a_day() -> Scene:
        """Every fruit is eaten, so the late effects cancel in the day's sum, and nearly so in any long stretch."""
        starts = np.sort(rng.choice(MORNING - 36, 8, replace=False)) + 4 * np.arange(1, 9)
        return drilled(*shuffled(rng, fruits), at=starts.tolist(), ticks=day)

    return Instance(
        world,
        training=[a_day() for _ in range(LONG_DELAY_DAYS * budget)],
        probes=[
            Probe(free(fruit), tastes[fruit] + later.get(fruit, 0) > 0, "test" if fruit in later else CONTROL)
            for fruit in fruits
        ],
    )


LONG_DELAY = Task(
    "long-delay",
    "Eight fruits pay or cost 1 at once. Four of them also pay or cost 3 after 40 to 200 ticks, among random rewards "
    "of the same size. The test asks which of these four are worth eating.",
    _long_delay,
    shortcut="crediting a bite with the sum of the rewards that follow it, without finding the delay",
    ceiling=0.25,
    argument="Even if the range of delays is known, noise adds a standard deviation of 15 to each sum. The effect is "
    "only 3, there are only six bites, and the other fruits' effects cancel most of it. This holds at a budget of 1.",
    version=2,
)


def _experiments(rng: np.random.Generator, budget: int, twin: bool) -> Instance:
    """Draw 24 herbs and two pots. In each pot, 3 herbs spoil a stew: any one of them, or only all three together.

    The herbs and the form of the rule are drawn separately for each pot.

    Training: in each pot, 2 watched stews and 17 free ones.
    Test: in each pot, every herb alone, and all herbs but that one. A run scores 1 if all 96 answers are right.
    """
    herbs = sorted(draw_names(rng, HERBS, 24))
    rules = [Rule(f"pick_{herb}", Use(herb), then=[Give(herb), Remove()]) for herb in herbs]
    alone = [[herb] for herb in herbs]
    all_but_one = [[other for other in herbs if other != herb] for herb in herbs]
    probes = []
    for pot in POTS:
        bad = shuffled(rng, herbs)[:3]
        needs_all = rng.random() < 0.5
        spoilt = Or(list(map(Holds, bad))) if needs_all else Or(*map(Holds, bad))
        rules.append(Rule(f"{pot}_feeds", Use(pot), [Not(spoilt)], [Reward(1), Remove()]))
        rules.append(Rule(f"{pot}_spoils", Use(pot), [spoilt], [Reward(-1), Remove()]))
        for group, recipes in (("test", alone + all_but_one), (CONTROL, [[], herbs])):
            for recipe in recipes:
                is_good = len(set(bad).intersection(recipe)) < (len(bad) if needs_all else 1)
                probes.append(Probe(free(pot, variables=[f"holds_{herb}" for herb in recipe]), is_good, group))
    world = World(
        "Experiments",
        kinds=[*map(Thing, herbs), *(Thing(pot, shape="chest") for pot in POTS)],
        vision=len(herbs) + 1,
        rules=rules,
    )
    shown = [watched(*herbs, pot, uses=[is_in] * len(herbs) + [True]) for pot in POTS for is_in in (False, True)]
    cooked = [free(*herbs, pot) for pot in POTS for _ in range(FREE_STEWS * budget)]
    return Instance(world, shown * budget + cooked, probes)


EXPERIMENTS = Task(
    "experiments",
    "In each of two pots, three of 24 herbs spoil a stew: either any one of them, or only all three together. The "
    "agent chooses 17 stews to cook in each pot, and must then judge every herb.",
    _experiments,
    shortcut="cooking recipes that were fixed beforehand, random or designed, even with perfect inference",
    ceiling=0.25,
    argument="Small stews find the herbs if any one of them spoils a stew, and large stews find them if it takes all "
    "three. Seventeen stews are too few for both, so a fixed plan must guess the form in each pot: ½ × ½. "
    "This holds at a budget of 1.",
    needs_all_right=True,
    version=2,
)


def _matching(rng: np.random.Generator, budget: int, twin: bool) -> Instance:
    """Draw 8 fruits and a sign that names one. The named fruit pays and any other costs, or in the twin the reverse.

    These are identity matching and oddity. In each twin, half of the bites pay and half of the probes are good.

    Training: 48 drilled bites of four fruits, half of them under their own sign.
    Test: the other four fruits, each under its own sign and under another's.
    """
    fruits = draw_names(rng, FRUITS, MATCHING_TRAINED + MATCHING_NEW)
    trained, new = fruits[:MATCHING_TRAINED], fruits[MATCHING_TRAINED:]
    fruits = sorted(fruits)
    if_named = -1 if twin else 1
    world = World(
        "Matching",
        kinds=[Thing(fruit) for fruit in fruits],
        choices=[Choice("sign", fruits)],
        rules=[
            Rule("eaten", Use(fruits), then=[Remove()]),
            Rule("named", Use(fruits), [Matches("sign")], [Reward(if_named)]),
            Rule("not_named", Use(fruits), [Not(Matches("sign"))], [Reward(-if_named)]),
        ],
    )

    def probes(some: list[str], group: str) -> list[Probe]:
        """As many are good as bad in each twin, so using all in one and none in the other scores 0."""
        pairs = [(fruit, some[place - back]) for place, fruit in enumerate(some) for back in (0, 1)]
        return [Probe(free(one, variables={"sign": shown}), (one == shown) != twin, group) for one, shown in pairs]

    # Each fruit, and each sign, pays as often as it costs.
    drills = []
    for fruit, shown in product(trained, trained):
        drills += [drilled(fruit, variables={"sign": shown})] * (MATCHING_TRAINED - 1 if fruit == shown else 1)
    return Instance(
        world,
        training=shuffled(rng, drills * MATCHING_ROUNDS * budget),
        probes=[*probes(new, "test"), *probes(trained, CONTROL)],
    )


MATCHING = Task(
    "matching",
    "A sign names a fruit. In one twin only the named fruit pays, and in the other only the named fruit costs. The "
    "test has fruits and signs that never appear in training.",
    _matching,
    shortcut="learning a value for each fruit, each sign or each pair",
    argument="No fruit or sign of the test was ever seen, and the twins have opposite answers. "
    "Any learner that can compare the sign with the fruit can pass.",
    has_twins=True,
)
