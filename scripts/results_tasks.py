"""Exam tasks that `causal-planner` was not written for. Their author had read its documented limits.

In each task the twin has the opposite answer to every test probe.
"""

from itertools import product

from berry_gym.tasks import Instance, Probe, Task, drilled, free, shuffled
from berry_gym.worlds import After, Flag, Mark, Marked, Not, On, Or, Remove, Reward, Rule, Thing, Use, World

FRUITS = ["apple", "cherry", "date", "fig", "grape", "lime", "pear", "plum"]
LOOKS = ["bent", "dull", "fuzzy", "pale", "soft", "waxy"]
SEASONS = ["autumn", "spring", "summer", "winter"]
EATEN = Rule("eaten", Use(FRUITS), then=[Remove()])


def subsets(names):
    choices = product((False, True), repeat=len(names))
    return [[name for name, is_in in zip(names, choice, strict=True) if is_in] for choice in choices]


def exactly(present, among):
    return [Marked(mark) if mark in present else Not(Marked(mark)) for mark in among]


def counted_marks(rng, budget, twin, causes, sweet_counts):
    """A plum's taste depends on how many of some marks it has. A quarter of the sets of six marks is held out."""
    causes = shuffled(rng, LOOKS)[:causes]
    sign = -1 if twin else 1
    is_counted = Or(*(exactly(marks, causes) for marks in subsets(causes) if len(marks) in sweet_counts))
    rules = [
        Rule("counted", Use("plum"), [is_counted], [Reward(sign), Remove()]),
        Rule("other", Use("plum"), [Not(is_counted)], [Reward(-sign), Remove()]),
    ]
    world = World("CountedMarks", [Thing("plum")], rules, [Mark(look, "plum", chance=0) for look in LOOKS])
    training, probes = [], []
    for counts in (True, False):
        plums = [marks for marks in subsets(LOOKS) if (len({*marks} & {*causes}) in sweet_counts) == counts]
        plums = shuffled(rng, plums)
        training += [drilled("plum", variables=marks) for marks in plums[8:]] * 3 * budget
        probes += [Probe(free("plum", variables=marks), counts != twin) for marks in plums[:8]]
        probes += [Probe(free("plum", variables=marks), counts != twin, "control") for marks in plums[8:16]]
    return Instance(world, shuffled(rng, training), probes)


def parity(rng, budget, twin):
    return counted_marks(rng, budget, twin, causes=3, sweet_counts=(1, 3))


def majority(rng, budget, twin):
    return counted_marks(rng, budget, twin, causes=5, sweet_counts=(3, 4, 5))


def patterning(rng, budget, twin):
    """Two marks together give a fruit the taste that each gives it alone, or in the twin the opposite taste."""
    marks = LOOKS[:2]
    both = Or([*map(Marked, marks)])
    rules, training, probes = [EATEN], [], []
    for n, fruit in enumerate(shuffled(rng, FRUITS)):
        alone = (1, -1)[n % 2]
        together = -alone if twin else alone
        rules.append(Rule(f"{fruit}_alone", Use(fruit), [Not(both)], [Reward(alone)]))
        rules.append(Rule(f"{fruit}_together", Use(fruit), [both], [Reward(together)]))
        is_held_out = n >= 4
        shown = [marks[:1], marks[1:]] if is_held_out else [marks[:1], marks[1:], marks]
        training += [drilled(fruit, variables=each) for each in shown] * 6 * budget
        probes.append(Probe(free(fruit, variables=marks), together > 0, "test" if is_held_out else "control"))
    world = World("Patterning", [*map(Thing, FRUITS)], rules, [Mark(mark, FRUITS, chance=0) for mark in marks])
    return Instance(world, shuffled(rng, training), probes)


def equivalence(rng, budget, twin):
    """Fruits of one hidden family taste alike in every season. Half of each family is not drilled in the last."""
    *known, last = shuffled(rng, SEASONS)
    tastes = dict(zip(known, (1, -1, 1), strict=True)) | {last: -1 if twin else 1}
    rules, training, probes = [EATEN], [], []
    for n, fruit in enumerate(shuffled(rng, FRUITS)):
        family = (1, -1)[n % 2]
        rules += [
            Rule(f"{fruit}_in_{each}", Use(fruit), [On(each)], [Reward(family * tastes[each])]) for each in tastes
        ]
        is_held_out = n >= 4
        training += [drilled(fruit, variables=[each]) for each in (known if is_held_out else tastes)] * 6 * budget
        group = "test" if is_held_out else "control"
        probes.append(Probe(free(fruit, variables=[last]), family * tastes[last] > 0, group))
    world = World("Equivalence", [*map(Thing, FRUITS)], rules, flags=[*map(Flag, SEASONS)])
    return Instance(world, shuffled(rng, training), probes)


def varying_lag(rng, budget, twin):
    """Four fruits pay ±1 at once. Four pay ±1 after one of eight lags, which hidden marks decide."""
    hidden = LOOKS[:3]
    rules, probes = [EATEN], []
    for n, fruit in enumerate(shuffled(rng, FRUITS)):
        reward = (1, -1)[(n + twin) % 2]
        is_late = n >= 4
        if is_late:
            for lag, marks in enumerate(subsets(hidden), 10):
                rules.append(Rule(f"{fruit}_{lag}", Use(fruit), exactly(marks, hidden), [After(lag, [Reward(reward)])]))
        else:
            rules.append(Rule(f"{fruit}_taste", Use(fruit), then=[Reward(reward)]))
        probes.append(Probe(free(fruit), reward > 0, "test" if is_late else "control"))
    world = World("VaryingLag", [*map(Thing, FRUITS)], rules, [Mark(mark, FRUITS, hidden=True) for mark in hidden])
    return Instance(world, shuffled(rng, [drilled(fruit, ticks=25) for fruit in FRUITS] * 8 * budget), probes)


NEW_TASKS = [
    Task("parity", "An odd number of three marks decides a plum's taste.", parity, has_twins=True),
    Task("majority", "Any three of five marks decide a plum's taste.", majority, has_twins=True),
    Task("patterning", "Two marks together keep a taste, or reverse it.", patterning, has_twins=True),
    Task("equivalence", "Fruits that tasted alike in three seasons do so in a fourth.", equivalence, has_twins=True),
    Task("varying-lag", "A fruit's effect comes 10 to 17 ticks later.", varying_lag, has_twins=True),
]
