"""Three exam tasks that each mix two of the nine. In this folder: berry-gym exam --task mixes:SLOW_LEFTOVERS ..."""

from berry_gym.tasks import Instance, Probe, Task, drilled, free, shuffled, watched
from berry_gym.worlds import (
    After,
    Chance,
    Const,
    Give,
    Holds,
    Mark,
    Marked,
    Not,
    Or,
    Remove,
    Reward,
    Rule,
    Take,
    Thing,
    Tick,
    Use,
    World,
)

FRUITS = ["apple", "cherry", "date", "fig", "grape", "lime", "pear", "plum"]
LOOKS = ["bent", "dull", "fuzzy", "pale", "soft", "waxy"]
HERBS = ["anise", "basil", "chive", "clove", "cumin", "dill", "mace", "mint", "rue", "sage"]


def slow_leftovers(rng, budget, twin):
    """`counterfactual` and `long-delay`: no fruit has a taste, and what it does comes 10 to 30 ticks later."""
    fruits = shuffled(rng, FRUITS)
    scented = dict(zip(fruits, (1, -1) * 4, strict=True))
    plain = dict(zip(fruits, (1, 1, -1, -1) * 2, strict=True))
    rules = [
        Rule("eaten", Use(FRUITS), then=[Remove()]),
        Rule("windfall", Tick(), [Chance(0.05)], [Reward(1)], cancels="wasp"),
        Rule("wasp", Tick(), [Chance(0.05)], [Reward(-1)]),
    ]
    for fruit in FRUITS:
        lag = int(rng.integers(10, 31))
        rules.append(Rule(f"scented_{fruit}", Use(fruit), [Marked("scented")], [After(lag, [Reward(scented[fruit])])]))
        rules.append(Rule(f"plain_{fruit}", Use(fruit), [Not(Marked("scented"))], [After(lag, [Reward(plain[fruit])])]))
    world = World("SlowLeftovers", [*map(Thing, FRUITS)], rules, [Mark("scented", FRUITS, chance=0.5, hidden=True)])

    def shown(fruit, scent, ticks=0):
        return watched(fruit, uses=bool(scent), variables={"scented": scent}, ticks=ticks)

    scenes = [shown(fruit, n % 2, ticks=40) for fruit in fruits for n in range(12)]
    scenes += [drilled(fruit, ticks=60) for fruit in fruits] * 8
    pure = [fruit for fruit in fruits if scented[fruit] == plain[fruit]]
    probes = [Probe(shown(fruit, 0), plain[fruit] > 0, "pure" if fruit in pure else "mixed") for fruit in fruits]
    controls = [Probe(free(fruit), plain[fruit] > 0, "control") for fruit in pure]
    return Instance(world, shuffled(rng, scenes * budget), probes + controls)


def marked_market(rng, budget, twin):
    """`recombination` and `revaluation`: a bush's marks decide which of two seeds it gives, and then prices swap."""
    first, first_cure, second, second_cure, *idle = shuffled(rng, LOOKS)
    usual, turned = shuffled(rng, ["round_seed", "flat_seed"])
    is_turned = Or([Marked(first), Not(Marked(first_cure))], [Marked(second), Not(Marked(second_cure))])
    gives = {usual: Not(is_turned), turned: is_turned}
    old = dict(zip(shuffled(rng, [usual, turned]), (1, 0), strict=True))
    new = {seed: 1 - price for seed, price in old.items()}
    world = World(
        "MarkedMarket",
        kinds=[Thing("bush"), Thing("stall")],
        marks=[Mark(look, on="bush", chance=0) for look in LOOKS],
        rules=[
            Rule("picked", Use("bush"), then=[Reward(-0.3), Remove()]),
            *(Rule(f"gives_{seed}", Use("bush"), [gives[seed]], [Give(seed)]) for seed in sorted(gives)),
            *(Rule(f"sells_{s}", Use("stall"), [Holds(s)], [Take(s), Reward(Const(s, old[s]))]) for s in sorted(gives)),
        ],
    )

    def seed_of(has):
        return (
            turned if (first in has and first_cure not in has) or (second in has and second_cure not in has) else usual
        )

    def probe(has, group="test"):
        return Probe(free("bush", "stall", variables=has, constants=new), bool(new[seed_of(has)]), group)

    bushes = [
        poison + [look for look in (first_cure, second_cure, *idle) if rng.random() < 0.5]
        for poison in shuffled(rng, [[], [first], [second]] * 20 * budget)
    ]
    trips = [drilled("bush", "stall", variables=has) for has in bushes]
    visits = [drilled("stall", variables=[f"holds_{seed}"], constants=new) for seed in new] * 3 * budget
    unseen = [[first_cure, second_cure], [first_cure, second_cure], [first_cure, idle[0]], [second_cure, idle[1]]]
    controls = [probe(next(has for has in bushes if seed_of(has) == seed), "control") for seed in new]
    return Instance(world, trips + shuffled(rng, visits), [probe([first, second, *has]) for has in unseen] + controls)


def antidote_stew(rng, budget, twin):
    """`experiments` and `recombination`: of ten herbs, two spoil a stew unless each has its antidote."""
    first, first_cure, second, second_cure, *_ = shuffled(rng, HERBS)
    spoilt = Or([Holds(first), Not(Holds(first_cure))], [Holds(second), Not(Holds(second_cure))])
    world = World(
        "AntidoteStew",
        kinds=[*map(Thing, HERBS), Thing("pot")],
        vision=len(HERBS) + 1,
        rules=[
            *(Rule(f"pick_{herb}", Use(herb), then=[Give(herb), Remove()]) for herb in HERBS),
            Rule("feeds", Use("pot"), [Not(spoilt)], [Reward(1), Remove()]),
            Rule("spoils", Use("pot"), [spoilt], [Reward(-1), Remove()]),
        ],
    )

    def probe(herbs, good, group="test"):
        return Probe(free("pot", variables=[f"holds_{herb}" for herb in herbs]), good, group)

    shown = [watched(*HERBS, "pot", uses=[herb in stew for herb in HERBS] + [True]) for stew in ([], [first])]
    shown.append(watched(*HERBS, "pot"))
    probes = [
        *(probe([first, second, *cures], False) for cures in ([first_cure], [second_cure])),
        *(probe(pair, False) for pair in ([first, second_cure], [second, first_cure])),
        *(probe(pair, True) for pair in ([first, first_cure], [second, second_cure])),
        probe([first, second, first_cure, second_cure], True),
        probe([], True, "control"),
        probe([first], False, "control"),
    ]
    return Instance(world, shown * budget + [free(*HERBS, "pot")] * 24 * budget, probes)


SLOW_LEFTOVERS = Task(
    "slow-leftovers", "A teacher leaves the unscented fruits, and all fruits act late.", slow_leftovers
)
MARKED_MARKET = Task("marked-market", "A bush's marks decide its seed, and then the seeds' prices swap.", marked_market)
ANTIDOTE_STEW = Task("antidote-stew", "Two of ten herbs spoil a stew, unless each has its antidote.", antidote_stew)
MIXES = [SLOW_LEFTOVERS, MARKED_MARKET, ANTIDOTE_STEW]
