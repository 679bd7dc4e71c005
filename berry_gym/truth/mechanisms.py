"""A world's rules as mechanisms: for each outcome, its distribution as a function of the variables that it reads."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache, partial
from itertools import combinations
from typing import Any, Literal

from berry_gym.language import rules as r
from berry_gym.language.analysis import kinds_made, touched
from berry_gym.language.network import chance_of
from berry_gym.language.transition_model import REWARD, Act, Facts, Outcome, TransitionModel, firing
from berry_gym.language.variables import changed_by, name_of, tested_by
from berry_gym.language.world import STARTS, Delay, Drawn, Landmark, Rooms, Thing, World
from berry_gym.truth.contexts import Support, reward_name, support_at, use_name

# What a rule changes by way of the map: the objects that it makes and removes, and the ways that it opens or shuts.


def reached_through_objects(dynamics: TransitionModel, rule: r.Rule, act: Act | None) -> dict[str, str]:
    """The uses that the rule may make possible or impossible, and the nearnesses that it may change; each with how."""
    world = dynamics.world
    things = {kind.name for kind in world.find(Thing)}
    made = [effect.kind for effect in rule.effects if isinstance(effect, r.Spawn | r.Replace)]
    gone = [act.kind] if act and rule.each(r.Remove | r.Replace) else []
    ways = {kind: f"the {kind} that {rule.name!r} makes" for kind in made}
    ways |= {kind: f"the {kind} that {rule.name!r} takes away" for kind in gone}
    found: dict[str, str] = {}
    for kind in sorted(ways.keys() - things):
        free = _within_reach_anyway(world, kind) if kind not in made else set()
        way = f"the way that {rule.name!r} {'shuts' if kind in made else 'opens'}"
        found |= {use_name(dynamics, other): way for other in dynamics.acts if other.kind not in free}
    found |= {use_name(dynamics, other): ways[other.kind] for other in dynamics.acts if other.kind in ways}
    if act and act.kind not in made:
        found.pop(use_name(dynamics, act), None)  # That a use uses its own object up is no link.
    nears = {name_of("nearness", kind.name): kind.name for kind in world.find(Landmark)}
    nears |= {name: near.kind for name, near in dynamics.nears.items()}
    return found | {name: ways[kind] for name, kind in nears.items() if kind in ways}


def _within_reach_anyway(world: World, blocker: str) -> set[str]:
    """The kinds to whose every object an agent can get while this kind still blocks."""
    newcomers = kinds_made(world.rules)
    layout = world.layout
    if isinstance(layout, Rooms) and blocker == layout.door:
        return set(layout.before) - newcomers
    if not isinstance(layout, Drawn):
        return set()
    names = {kind.letter: kind.name for kind in world.kinds}
    objects = {(x, y): names[char] for x, y, char in layout.cells() if char not in STARTS}
    things = {kind.name for kind in world.find(Thing)}
    starts = [(x, y) for x, y, char in layout.cells() if char in STARTS]
    reached = set.intersection(*(touched(world, objects, start, things) for start in starts))
    return set(objects.values()) - {objects[cell] for cell in objects.keys() - reached} - newcomers


Timing = Literal["at once", "step", "later"]
Attributes = dict[str, int | str]
"""Of an edge: a timer's `duration`, a `delay`, or what on the map it runs `through`."""
Distribution = Mapping[Hashable, float]
ARRIVAL = "the arrival"
"""A parent that stands for a dose which comes due."""
MOST_INTERACTING = 4
"""Delays of which every mix is tried in one step."""


@dataclass(frozen=True, eq=False)
class Mechanism:
    """How some children come about in a step at one act's object, or at none."""

    act: Act | None
    timing: Timing
    children: Mapping[str, Attributes]
    reads: Sequence[str]
    contexts: Collection[Facts]
    """The mixes of `reads` that the world may produce."""
    distribution: Callable[[Facts], Distribution]
    """It takes a context, with the name of the use if the object is used."""
    use: str | None = None
    about: frozenset[str] = frozenset()
    """What the step is asked about."""
    due: Sequence[Delay] = ()
    """It holds only in a step in which these arrive."""
    not_due: Sequence[Delay] = ()
    """It holds only in a step in which none of these arrives."""
    arrivals: Sequence[Mechanism] = ()
    """If it acts by delays: for each, the mechanism by which its ARRIVAL changes the child."""
    is_undecided: bool = False
    """Whether it reads one nearness at two cells, so that `distribution` does not cover all that can happen."""
    is_only_possible: bool = False
    """Whether its links need more than a context, such as objects in the right cells. Play does not confirm them."""

    @cached_property
    def parents(self) -> list[str]:
        """Those that may make a difference to the children in play."""
        names = [*self.reads, *filter(None, [self.use])]
        if self.is_undecided:
            return names
        contexts = self._with_and_without_use(self.contexts)
        first = next(iter(contexts), frozenset())
        if all(self.distribution(facts) == self.distribution(first) for facts in contexts):
            return []
        varying = [name for name in names if len({name in facts for facts in contexts}) == 2]
        return [name for name in varying if any(self.is_changed_by(name, facts) for facts in contexts)]

    def parents_shown_by(self, seen: Collection[Facts]) -> set[str]:
        """Those in which alone two of these contexts differ, with a difference to the children."""
        contexts = self._with_and_without_use(set(seen).intersection(self.contexts))
        return {
            name
            for name in self.parents
            if any(facts ^ {name} in contexts and self.is_changed_by(name, facts) for facts in contexts)
        }

    def is_changed_by(self, name: str, facts: Facts) -> bool:
        return self.distribution(facts) != self.distribution(facts ^ {name})

    def values_changed_by(self, name: str) -> set[Any]:
        """The outcomes that can occur where this parent makes a difference."""
        contexts = [facts for facts in self._with_and_without_use(self.contexts) if self.is_changed_by(name, facts)]
        return {value for facts in contexts for each in (facts, facts ^ {name}) for value in self.distribution(each)}

    def _with_and_without_use(self, contexts: Collection[Facts]) -> set[Facts]:
        return {*contexts, *(facts | {self.use} for facts in contexts if self.use)}


@lru_cache(maxsize=64)
def mechanisms_at(dynamics: TransitionModel, tick: int) -> list[Mechanism]:
    """All of one tick. The rules that cannot fire in any context that the world produces are left out."""
    support = support_at(dynamics, tick)
    acts = [*support.acts(), None]
    dead = [rule.name for rule in dynamics.rules if not any(_may_fire(support, rule, act) for act in acts)]
    builder = _Builder(TransitionModel(dynamics.world, ignore=dead), support)
    by_act = (builder.in_the_step, builder.by_delays, builder.through_the_map)
    return [*builder.of_wires(), *builder.of_marks(), *(each for act in acts for make in by_act for each in make(act))]


def mark_links(world: World) -> list[tuple[str, str]]:
    """Each (variable, mark) in which the mark follows the variable."""
    led = [mark for mark in world.marks if mark.agreement != 0.5 and mark.until != 0]
    return [(tested_by(world, mark.follows), mark.name) for mark in led if mark.follows is not None]


def _may_fire(support: Support, rule: r.Rule, act: Act | None) -> bool:
    if rule not in support.dynamics.rules_of(act, support.tick):
        return False
    mechanism = _Builder(support.dynamics, support).firing_of(rule, act, {})
    used = {mechanism.use} if mechanism.use else set()
    return mechanism.is_undecided or any(True in mechanism.distribution(facts | used) for facts in mechanism.contexts)


class _Builder:
    def __init__(self, dynamics: TransitionModel, support: Support) -> None:
        self.dynamics = dynamics
        self.world = dynamics.world
        self.support = support
        self.tick = support.tick

    def of_wires(self) -> Iterator[Mechanism]:
        for wire in (wire for wire in self.world.wires if wire.name not in self.dynamics.held):
            contexts = self.support.contexts(None, wire.parents)
            is_on = partial(chance_of, self.world, wire.when)
            yield Mechanism(None, "at once", {wire.name: {}}, wire.parents, contexts, partial(_coin, is_on))

    def of_marks(self) -> Iterator[Mechanism]:
        for cause, name in mark_links(self.world):
            mark = next(mark for mark in self.world.marks if mark.name == name)
            for act in (Act(kind, False) for kind in mark.on if kind in self.support.reach.kinds):
                has_mark = partial(self.dynamics.network.chance, name, act.kind, tick=0)
                contexts = self.support.contexts(act, [cause])
                yield Mechanism(act, "at once", {name: {}}, [cause], contexts, partial(_coin, has_mark))

    def in_the_step(self, act: Act | None) -> Iterator[Mechanism]:
        """Of the reward, and of each variable that the step may change, with each mix of doses that may arrive."""
        effects = [effect for rule in self.dynamics.rules_of(act, self.tick) for effect in rule.then]
        changed = [changed_by(effect) for effect in effects if changed_by(effect) and self.dynamics.subject_of(effect)]
        for subject in dict.fromkeys([REWARD, *changed]):
            delays = self._interacting_delays(act, subject)
            is_few = len(delays) <= MOST_INTERACTING
            for count in range(len(delays) + 1 if is_few else 2):
                yield from (self._of_subject(act, subject, due) for due in combinations(delays, count))
            if not is_few:
                yield replace(self._of_subject(act, subject, ()), is_undecided=True, is_only_possible=True)

    def by_delays(self, act: Act | None) -> Iterator[Mechanism]:
        """One for each child and length of delay, since the doses of several rules may come to the same."""
        rules = {rule.name: rule for rule in self.dynamics.rules_of(act, self.tick)}
        groups: dict[tuple[str, int], list[Delay]] = defaultdict(list)
        for delay in (delay for delay in self.world.delays if delay.cause in rules):
            effects = [e for e in delay.arrival.then if changed_by(e) or isinstance(e, r.Health | r.Reward)]
            for subject in sorted(set(map(self.dynamics.subject_of, effects)) - {""}):
                groups[subject, delay.ticks].append(delay)
        for (subject, ticks), doses in groups.items():
            if self._may_arrive(doses):
                child = reward_name(self.dynamics, None) if subject == REWARD else subject
                about = [firing(rules[delay.cause]) for delay in doses]
                mechanism = partial(self._of_a_step, act, "later", {child: {"delay": ticks}}, about)
                arrivals = [self._arrival_of(delay, subject) for delay in doses]
                yield replace(mechanism(partial(self._doses_sent, subject, doses)), arrivals=arrivals)
                # Effects that cancel out in a dose may not do so beside a Scale, or beside a change of their variable.
                if subject != REWARD or self.world.find(r.Scale):
                    yield replace(mechanism(partial(self._effects_sent, subject, doses)), is_only_possible=True)

    def through_the_map(self, act: Act | None) -> Iterator[Mechanism]:
        for rule in self.dynamics.rules_of(act, self.tick):
            if ways := reached_through_objects(self.dynamics, rule, act if rule.kinds else None):
                mechanism = self.firing_of(rule, act, {child: {"through": way} for child, way in ways.items()})
                yield replace(mechanism, is_only_possible=True)

    def firing_of(self, rule: r.Rule, act: Act | None, children: Mapping[str, Attributes]) -> Mechanism:
        return self._of_a_step(act, "later", children, [firing(rule)], lambda outcome, _: bool(outcome.fired))

    def _of_subject(self, act: Act | None, subject: str, due: Sequence[Delay]) -> Mechanism:
        """Of the step's reward, or of a variable's next value. An item or a flag may be its own parent."""
        if subject == REWARD:
            children: dict[str, Attributes] = {reward_name(self.dynamics, act): {}}
            mechanism = self._of_a_step(act, "step", children, [REWARD], lambda outcome, _: outcome.reward, due=due)
        elif subject in self.world.timers:
            started = partial(_ticks_started, subject)
            mechanism = self._of_a_step(act, "step", {subject: {}}, [subject], started, due=due)
        else:
            measure = partial(_holds_after, subject)
            mechanism = self._of_a_step(act, "step", {subject: {}}, [subject], measure, also=[subject], due=due)
        others = [delay for delay in self._interacting_delays(act, subject) if delay not in due]
        return replace(mechanism, not_due=others)

    def _arrival_of(self, delay: Delay, subject: str) -> Mechanism:
        """A step in which the agent waits, with and without the dose."""
        without, with_dose = (self._of_subject(None, subject, due) for due in ([], [delay]))

        def distribution(facts: Facts) -> Distribution:
            return (with_dose if ARRIVAL in facts else without).distribution(facts - {ARRIVAL})

        return replace(with_dose, use=ARRIVAL, distribution=distribution)

    def _of_a_step(
        self,
        act: Act | None,
        timing: Timing,
        children: Mapping[str, Attributes],
        subjects: Sequence[str],
        measure: Callable[[Outcome, Facts], Hashable],
        also: Sequence[str] = (),
        due: Sequence[Delay] = (),
    ) -> Mechanism:
        dynamics, tick, about = self.dynamics, self.tick, frozenset(subjects)
        names = list(dict.fromkeys([*dynamics.reads(act, tick, about), *also]))
        use = use_name(dynamics, act) if act else None
        arrivals = [delay.arrival for delay in due]

        @cache
        def distribution(facts: Facts) -> Distribution:
            chances: dict[Hashable, float] = defaultdict(float)
            for outcome, chance in dynamics.step(act if use in facts else None, facts, tick, about, arrivals).items():
                chances[measure(outcome, facts)] += chance
            return {value: round(chance, 12) for value, chance in chances.items()}

        elsewhere = dynamics.nearness_of_agent(act, tick, about) if act and act.enters else set()
        contexts = self.support.contexts(act, names, anywhere=sorted(elsewhere))
        is_undecided = bool(elsewhere & dynamics.nearness_of_object(act, tick, about))
        return Mechanism(
            act, timing, children, names, contexts, distribution, use, about, due, is_undecided=is_undecided
        )

    def _interacting_delays(self, act: Act | None, subject: str) -> list[Delay]:
        """Those whose arrival can change what the step's own rules do to the subject. Without a Scale, rewards add."""
        if subject == REWARD and not any(rule.each(r.Scale) for rule in self.dynamics.rules_of(act, self.tick)):
            return []
        delays = [delay for delay in self.world.delays if delay.cause in self.support.reach.rules]
        return [delay for delay in delays if subject in map(self.dynamics.subject_of, delay.arrival.then)]

    def _may_arrive(self, doses: Sequence[Delay]) -> bool:
        starts = {rule.name: rule.window[0] for rule in self.world.rules}
        return any(starts[delay.cause] + delay.ticks < self.world.ticks for delay in doses)

    def _doses_sent(self, subject: str, doses: Sequence[Delay], outcome: Outcome, _: Facts) -> Hashable:
        """What the doses of the rules that fired would do to the subject, in a step with nothing else."""
        due = [delay.arrival for delay in doses if delay.cause in outcome.fired]
        return self.dynamics.outcome_of(due, frozenset([subject]))

    def _effects_sent(self, subject: str, doses: Sequence[Delay], outcome: Outcome, _: Facts) -> Hashable:
        """Each effect on the subject in the doses of the rules that fired, with how often it comes."""
        effects = (effect for delay in doses if delay.cause in outcome.fired for effect in delay.arrival.then)
        return frozenset(Counter(effect for effect in effects if self.dynamics.subject_of(effect) == subject).items())


def _coin(chance: Callable[[Facts], float], facts: Facts) -> Distribution:
    return {True: round(chance(facts), 12)}


def _ticks_started(timer: str, outcome: Outcome, _: Facts) -> int:
    return dict(outcome.starts).get(timer, 0)


def _holds_after(name: str, outcome: Outcome, facts: Facts) -> bool:
    return name in outcome.turns_on or (name in facts and name not in outcome.turns_off)
