"""The exam's tasks of generalisation, planning, memory and experiment design, which need not be causal."""

from __future__ import annotations

from itertools import combinations

import numpy as np

from berry_gym.language.rules import (
    After,
    Chance,
    Const,
    Give,
    Holds,
    Marked,
    Not,
    Or,
    Remove,
    Reward,
    Rule,
    Take,
    Tick,
    Use,
)
from berry_gym.language.world import Mark, Thing, World
from berry_gym.tasks.parts import (
    CONTROL,
    FRUITS,
    HERBS,
    LOOKS,
    UNSCORED,
    Instance,
    Probe,
    Scene,
    Task,
    draw_names,
    drilled,
    free,
    shuffled,
    watched,
)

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
"""In each pot. Its rule is one of 4,048, which takes 12 stews at the least."""


def _recombination(rng: np.random.Generator, budget: int, twin: bool) -> Instance:
    """Two poisons, each with its antidote, that training never shows together."""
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
    "Of eight marks on a berry, two are poisons and two are their antidotes; the test is the first time that a berry "
    "has both poisons.",
    _recombination,
    shortcut="looking up what a berry with the same marks did",
    argument="No berry of the test was ever seen, so a table has the same entry for the good ones as for the bad. "
    "Any model that generalises over marks can score, even a correlation of each with reward.",
    version=2,
)


def _revaluation(rng: np.random.Generator, budget: int, twin: bool) -> Instance:
    """Prices change at the end of a chain, and the test is at its beginning."""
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
    "A bush gives a seed, a mill makes flour of it, and a stall buys that; then prices change, which the agent sees "
    "only at the stall, and it is asked again which bushes are worth picking.",
    _revaluation,
    shortcut="keeping what each bush has earned",
    argument="No bush is picked after the change, and the new prices are independent of the old.",
)


def _long_delay(rng: np.random.Generator, budget: int, twin: bool) -> Instance:
    """Some fruits pay or cost much later, amid noise."""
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
    "Eight fruits taste good or bad, and four of them pay or cost three times as much after 40 to 200 ticks, while "
    "wasps and windfalls do the same at random.",
    _long_delay,
    shortcut="crediting a use with the sum of the rewards that follow it, without finding the lag",
    ceiling=0.25,
    argument="Even if it is told the range of the lags, chance adds a standard deviation of 15 to each sum, against an "
    "effect of 3 and six bites. The other fruits' effects cancel most of that. This holds at a budget of 1.",
    version=2,
)


def _experiments(rng: np.random.Generator, budget: int, twin: bool) -> Instance:
    """Too many suspects to try one at a time, and whether small or large stews tell shows only in their results."""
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
    "In each of two pots, three of 24 herbs spoil a stew: either any one of them, or only all three together; the "
    "agent watches two stews in each, cooks 17 as it likes, and must judge every herb.",
    _experiments,
    shortcut="cooking recipes that were fixed beforehand, random or designed, even with perfect inference",
    ceiling=0.25,
    argument="Small stews find three herbs of which any spoils, and large stews three that spoil together. "
    "Seventeen are too few for both, so a fixed plan must guess the form of each pot's rule. "
    "This holds at a budget of 1.",
    needs_all_right=True,
    version=2,
)
