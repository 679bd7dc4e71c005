"""Candidate plans for the rollout planner: base policies, chains read backward from the rules, and mutations.

The probabilities in here only steer the search. Rollouts decide which plan is followed.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from itertools import product
from random import Random

import numpy as np

from baselines.oracle import policy
from baselines.oracle.policy import ENTER, MAX_FEATURES, MAX_OPTIONS, NONE, USE, Plan, Subgoal, WorldTables
from baselines.pickling import OwnsArrays
from berry_gym import View
from berry_gym.worlds import (
    After,
    Chance,
    Enter,
    Give,
    Health,
    Holds,
    Marked,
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
    World,
)

MAX_SUBGOALS = 20
"""The most in the opening of a plan, and in its cycle."""
REPEATS = (1, 1, 2, 3, 5, 8, 20, 1000)
Act = tuple[str, int]
"""A kind, and USE or ENTER."""
Fact = tuple[Hashable, bool]
"""A test with its truth value, or the name of a kind that must be on the map."""


class RuleChains:
    """Reads the rules backward: what may have to be done before a rule fires."""

    def __init__(self, world: World, ignore: tuple[str, ...]) -> None:
        self.rules = [rule for rule in world.rules if rule.name not in {*world.ambient, *ignore}]
        self.goals = [rule for rule in self.rules if _may_help(rule)]
        self._wires = {wire.name: wire for wire in world.wires}
        self._is_absent_at_start = {kind.name: kind.counts[1] == 0 for kind in world.kinds}
        self._causes: dict[Fact, list[Rule]] = {}
        """The rules that bring about each fact."""
        for rule in self.rules:
            for fact in filter(None, map(_made_true_by, rule.effects)):
                self._causes.setdefault(fact, []).append(rule)

    def leading_to(self, rule: Rule, rng: Random, open_goals: tuple[str, ...] = ()) -> list[Rule]:
        """One chain of rules, drawn at random, that ends in this one."""
        open_goals = (*open_goals, rule.name)
        needs = list(self._needs(tuple(rule.when), True, rng))
        rng.shuffle(needs)
        needs += [(kind, True) for kind in rule.kinds[:1] if self._is_absent_at_start[kind] or rng.random() < 0.3]
        chain: list[Rule] = []
        for need in needs:
            causes = [cause for cause in self._causes.get(need, ()) if cause.name not in open_goals]
            has_room = len(chain) + len(open_goals) < MAX_SUBGOALS
            must_be_true = need[1]  # What must be false mostly is so already.
            if causes and has_room and (must_be_true or rng.random() < 0.3):
                chain += self.leading_to(rng.choice(causes), rng, open_goals)
        return [*chain, rule]

    def changes_with_time(self, test: Hashable) -> bool:
        """Whether the test's value may change while the body waits."""
        if isinstance(test, On) and test.flag in self._wires:
            return any(map(self.changes_with_time, self._wires[test.flag].tests))
        causes = [*self._causes.get((test, True), ()), *self._causes.get((test, False), ())]
        return isinstance(test, Running | Chance) or any(not rule.kinds or rule.each(After) for rule in causes)

    def max_acts(self) -> int:
        """The most acts that one reward needs, in a sample of chains."""
        rng = Random(0)
        chains = (self.leading_to(goal, rng) for goal in self.goals for _ in range(4))
        return max((len({act for rule in chain for act in acts_of(rule)[:1]}) for chain in chains), default=0)

    def _needs(self, condition: Hashable, wanted: bool, rng: Random) -> Iterator[Fact]:
        """Tests with their values, which together give the condition the `wanted` value."""
        match condition:
            case Not(inner):
                yield from self._needs(inner, not wanted, rng)
            case On(flag) if flag in self._wires:
                yield from self._needs(tuple(self._wires[flag].when), wanted, rng)
            case Or(parts) | (tuple() as parts):
                needs_all = wanted != isinstance(condition, Or)
                for part in parts if needs_all or not parts else [rng.choice(parts)]:
                    yield from self._needs(part, wanted, rng)
            case _:
                yield condition, wanted


class OptionTable(OwnsArrays):
    """Numbers the options of a world. Acts past MAX_OPTIONS get none."""

    def __init__(self, view: View, rules: Sequence[Rule]) -> None:
        legend = view.legend
        acts = list(dict.fromkeys(act for rule in rules for act in acts_of(rule)))[:MAX_OPTIONS]
        features = {act: self._features(view, rules, act)[:MAX_FEATURES] for act in acts}
        while sum(2 ** len(each) for each in features.values()) > MAX_OPTIONS:
            max(features.values(), key=len).pop()
        table = np.zeros((1 + len(legend.kinds), 2), policy.ACT)
        table["first"] = NONE
        self.of: dict[Act, int] = {}
        """The options of each act, as a bit mask. `uses` and `entries` hold those of all USE and all ENTER acts."""
        self.count = 0
        for (kind, trigger), own in features.items():
            act = table[1 + legend.kinds.index(kind), trigger]
            act["first"], act["features"] = self.count, len(own)
            for n, (subject, radius) in enumerate(own):
                act["subjects"][n], act["radii"][n] = subject, radius
            option_count = 2 ** len(own)
            self.of[kind, trigger] = ((1 << option_count) - 1) << self.count
            self.count += option_count
        self.uses = sum(options for (_, trigger), options in self.of.items() if trigger == USE)
        self.entries = sum(self.of.values()) - self.uses
        blocks = np.array([False, *(kind not in legend.things for kind in legend.kinds)])
        self.tables = WorldTables(table, blocks, legend.movement == "compass")

    @staticmethod
    def _features(view: View, rules: Sequence[Rule], act: Act) -> list[tuple[int, int]]:
        """The visible features that the act's rules read, and then those that may be signs of a hidden mark."""
        world, legend = view.plain_world, view.legend
        tests: list[Hashable] = [test for rule in rules if act in acts_of(rule) for test in rule.tests]
        marks = {mark.name: mark for mark in world.marks if act[0] in mark.on}
        if any(isinstance(test, Marked) and test.mark in marks and marks[test.mark].hidden for test in tests):
            tests += [mark.follows if mark.hidden else Marked(mark.name) for mark in marks.values()]
        features = []
        for test in tests:
            if isinstance(test, Near):
                features.append((1 + legend.kinds.index(test.kind), world.radius(test)))
            elif isinstance(test, Marked) and test.mark in marks and not marks[test.mark].hidden:
                features.append((legend.marks.index(test.mark), NONE))
        return list(dict.fromkeys(features))


class PlanSampler:
    """Samples plans for a body from the current state."""

    def __init__(self, view: View, body: int, chains: RuleChains, options: OptionTable, rng: Random) -> None:
        world, legend = view.plain_world, view.legend
        self._chains = chains
        self._options = options
        self._rng = rng
        self._size = world.size
        self._ticks = range(view.tick, int(world.ticks))
        grid, poses = view.arrays()
        self._here = int(poses[body, 0]), int(poses[body, 1])
        ys, xs = np.nonzero(grid)
        self._places: dict[str, list[tuple[int, int]]] = {}
        for kind, x, y in zip(grid[ys, xs].tolist(), xs.tolist(), ys.tolist(), strict=True):
            self._places.setdefault(legend.kinds[kind - 1], []).append((x, y))
        self._openers = [
            rule for rule in chains.rules if rule.each(Remove | Replace) and not set(rule.kinds) <= set(legend.things)
        ]
        guards: dict[Hashable, tuple[int, int]] = {
            Holds(item): (policy.HOLDS, n) for n, item in enumerate(legend.items)
        }
        guards |= {Running(timer): (policy.RUNNING, n) for n, timer in enumerate(legend.timers)}
        guards |= {On(flag): (policy.ON, n) for n, flag in enumerate(legend.flags)}
        self._guards = list(guards.values())
        tests = dict.fromkeys(test for rule in chains.rules if rule.kinds for test in rule.tests)
        self._awaited = [guards[test] for test in tests if test in guards and chains.changes_with_time(test)]
        """The guards that bear on a use, and that waiting may change."""
        self.paying = self.costing = 0
        """The options that have come with a gain or a loss, on average, in the rollouts so far."""

    def base_policies(self) -> list[Plan]:
        """Do nothing, go for the nearest object of any kind, keep to one act, and wait at the nearest object."""
        options = self._options
        plans = [Plan(), Plan(cycle=(Subgoal(),))]
        for wanted in (options.uses, options.uses | options.entries, *options.of.values()):
            plans += [Plan(cycle=(Subgoal(wanted, avoided),)) for avoided in (0, options.entries)]
        for (guard, subject), expected in product(self._awaited, (True, False)):
            patient = Subgoal(
                options.uses, options.entries, guard=guard, subject=subject, expected=expected, waits=True
            )
            plans.append(Plan(cycle=(patient,)))
        return plans

    def sample(self) -> Plan:
        """A new plan, mostly around a chain of rules that ends in a reward."""
        rng = self._rng
        chain = self._random_chain()
        match rng.randrange(6):
            case 0 | 1:
                return Plan(cycle=chain)
            case 2:
                return Plan(chain[:-1], chain[-1:])
            case 3:
                return Plan(chain[:-1], (self._foraging_subgoal(),), is_cautious=rng.random() < 0.3)
            case 4:
                return Plan(cycle=(*chain, self._foraging_subgoal()))
        opening = (self._random_subgoal(),)
        cycle = tuple(self._random_subgoal() for _ in range(rng.randrange(3)))
        return Plan(opening, cycle, is_cautious=rng.random() < 0.3)

    def mutated(self, plan: Plan) -> Plan:
        """The plan with one or more random edits."""
        rng = self._rng
        opening, cycle = list(plan.opening), list(plan.cycle)
        if cycle and rng.random() < 0.3:  # So that this round can differ from the later ones.
            turn = rng.randint(1, len(cycle))
            opening += cycle[:turn]
            cycle = cycle[turn:] + cycle[:turn]
        part = opening if rng.random() < 0.55 else cycle
        at = rng.randrange(len(part)) if part else 0
        match rng.randrange(10) if part else rng.randrange(4):
            case 0 | 1:
                part.insert(rng.choice((0, at, len(part))), self._random_subgoal())
            case 2:
                part[at:at] = self._random_chain()
            case 3:
                cycle = list(self.sample().cycle)
            case 4 | 5:
                del part[at : at + rng.choice((1, 1, 2, MAX_SUBGOALS))]
            case 6:
                part.insert(rng.randrange(len(part)), part.pop(at))
            case 7:
                part[at] = self._random_subgoal()
            case _:
                part[at] = self._mutated_subgoal(part[at])
        is_cautious = plan.is_cautious != (rng.random() < 0.03)
        mutated = Plan(tuple(opening[:MAX_SUBGOALS]), tuple(cycle[:MAX_SUBGOALS]), is_cautious)
        return self.mutated(mutated) if rng.random() < 0.25 else mutated

    def _random_chain(self) -> tuple[Subgoal, ...]:
        """The subgoals that would make one rule fire, perhaps after some that open a blocked path."""
        rng, chains = self._rng, self._chains
        if not chains.rules:
            return ()
        goals = [rule for rule in self._openers if rng.random() < 0.5]
        goals.append(rng.choice(chains.goals if chains.goals and rng.random() < 0.8 else chains.rules))
        avoided = self._random_avoided()
        subgoals = []
        for rule in (rule for goal in goals for rule in chains.leading_to(goal, rng)):
            wanted = sum(self._options.of.get(act, 0) for act in set(acts_of(rule)))
            nears = [test.kind for test in rule.tests if isinstance(test, Near)]
            if wanted:
                subgoals.append(Subgoal(self._narrowed(wanted), avoided))
            elif nears:
                subgoals += [Subgoal(avoided=avoided, cell=self._random_cell(rng.choice(nears))), Subgoal()]
            if rule.each(After) and rng.random() < 0.3:
                subgoals.append(Subgoal(times=int(rng.choice(rule.each(After)).ticks)))
        return tuple(subgoals[-MAX_SUBGOALS:])

    def _narrowed(self, wanted: int) -> int:
        """A subset of these options, never empty: all, those that have paid, those that have not cost, or any."""
        random_options = self._rng.getrandbits(MAX_OPTIONS)
        kept = wanted & self._rng.choice((wanted, self.paying, ~self.costing, random_options))
        return kept or wanted

    def _random_avoided(self) -> int:
        return self._options.entries & self._rng.choice((0, ~0, self.costing, ~self.paying))

    def _foraging_subgoal(self) -> Subgoal:
        return Subgoal(self.paying, self._random_avoided())

    def _random_cell(self, kind: str | None) -> int:
        """A cell near an object of this kind, or else near the body."""
        x, y = self._rng.choice(self._places[kind]) if kind in self._places else self._here
        width, height = self._size
        reach = self._rng.choice((1, 1, 2, 4))
        x = min(max(x + self._rng.randint(-reach, reach), 0), width - 1)
        y = min(max(y + self._rng.randint(-reach, reach), 0), height - 1)
        return y * width + x

    def _random_subgoal(self) -> Subgoal:
        rng = self._rng
        draw = rng.random()
        if draw < 0.1:
            return Subgoal(times=rng.choice(REPEATS))
        if draw < 0.25 or not self._options.of:
            return Subgoal(
                avoided=self._random_avoided(), cell=self._random_cell(rng.choice([None, None, None, *self._places]))
            )
        if draw < 0.35:
            return self._foraging_subgoal()
        act = rng.choice(list(self._options.of))
        if draw < 0.6 and act[0] in self._places:
            few = rng.choices(self._places[act[0]], k=2)
            x, y = min(few, key=lambda to: abs(to[0] - self._here[0]) + abs(to[1] - self._here[1]))
            return Subgoal(self._options.of[act], self._random_avoided(), y * self._size[0] + x)
        subgoal = Subgoal(self._narrowed(self._options.of[act]), self._random_avoided())
        return self._guarded(subgoal) if rng.random() < 0.35 else subgoal

    def _mutated_subgoal(self, subgoal: Subgoal) -> Subgoal:
        rng = self._rng
        option = 1 << rng.randrange(self._options.count) if self._options.count else 0
        match rng.randrange(5):
            case 0:
                return subgoal._replace(wanted=subgoal.wanted ^ option, cell=NONE)
            case 1:
                return subgoal._replace(avoided=rng.choice((self._random_avoided(), subgoal.avoided ^ option)))
            case 2:
                return subgoal._replace(times=rng.choice((*REPEATS, subgoal.times + 1, max(1, subgoal.times - 1))))
            case 3 if subgoal.guard in (policy.HEALTH_BELOW, policy.TICK_FROM):
                return subgoal._replace(subject=subgoal.subject + rng.randint(-8, 8))
        return self._guarded(subgoal)

    def _guarded(self, subgoal: Subgoal) -> Subgoal:
        """The subgoal with a random guard."""
        rng = self._rng
        last_ticks = self._ticks[-sum(self._size) :]  # Time enough to cross the map.
        tick = rng.choice(rng.choice((self._ticks, last_ticks)) or [0])
        guards = [(policy.HEALTH_BELOW, rng.randrange(10, 100)), (policy.TICK_FROM, tick)]
        guard, subject = rng.choice([*guards, *rng.sample(self._guards, min(2, len(self._guards)))])
        expected = rng.random() < (0.8 if guard in (policy.HEALTH_BELOW, policy.TICK_FROM) else 0.5)
        waits = (guard, subject) in self._awaited and rng.random() < 0.5
        return subgoal._replace(guard=guard, subject=subject, expected=expected, waits=waits)


def acts_of(rule: Rule) -> list[Act]:
    """The acts that trigger a rule."""
    return [(kind, ENTER if isinstance(rule.on, Enter) else USE) for kind in rule.kinds]


def _may_help(rule: Rule) -> bool:
    pays = any(isinstance(effect, Health | Reward) and effect.amount > 0 for effect in rule.effects)
    return pays or bool(rule.cancels) or any(isinstance(effect, Scale | Succeed) for effect in rule.effects)


def _made_true_by(effect: object) -> Fact | None:
    match effect:
        case Give(item) | Take(item):
            return Holds(item), isinstance(effect, Give)
        case Start(timer):
            return Running(timer), True
        case Set(flag, value):
            return On(flag), bool(value)
        case Spawn(kind) | Replace(kind):
            return kind, True
    return None
