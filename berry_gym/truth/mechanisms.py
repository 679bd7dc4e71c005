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
from berry_gym.language.variables import changed_by, name_of, read_by, tested_by
from berry_gym.language.world import Delay, Drawn, Landmark, Rooms, Thing, World
from berry_gym.truth.contexts import TICK_REWARD, Support, reward_name, support_at, use_name

Timing = Literal["at once", "step", "later"]
Attributes = dict[str, int | str]
"""An edge's attributes: a timer's `duration`, a `delay`, or what on the map it runs `through`."""
Distribution = Mapping[Hashable, float]
ARRIVAL = "the arrival"
"""A parent that stands for a delayed effect which comes due."""
MAX_INTERACTING = 4
"""The most delays of which every subset is tried in one step."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Mechanism:
    """The conditional distribution of some children, in a step at one act's object or at none.

    Attributes:
        act: The use that the step could make, or None.
        timing: When the children follow their parents.
        children: The attributes of the edges into each child.
        reads: The variables that `distribution` reads.
        contexts: The assignments of `reads` that the world may produce.
        distribution: Takes a context, which also holds the name `use` if the object is used.
        use: The name of the use, or ARRIVAL.
        about: What the transition model is asked about.
        due: The mechanism holds only in a step in which these delayed effects arrive.
        not_due: It holds only in a step in which none of these arrives.
        arrivals: If it acts by delays: for each, the mechanism by which its ARRIVAL changes the child.
        is_incomplete: Whether `distribution` leaves cases out, as where one nearness is read at two cells.
        is_only_possible: Whether its links need more than a context, such as objects in the right cells. Play does not
            confirm them.
    """

    act: Act | None
    timing: Timing
    children: Mapping[str, Attributes]
    reads: Sequence[str]
    contexts: Collection[Facts]
    distribution: Callable[[Facts], Distribution]
    use: str | None = None
    about: frozenset[str] = frozenset()
    due: Sequence[Delay] = ()
    not_due: Sequence[Delay] = ()
    arrivals: Sequence[Mechanism] = ()
    is_incomplete: bool = False
    is_only_possible: bool = False

    @cached_property
    def parents(self) -> list[str]:
        """The variables that may make a difference to the children in play."""
        names = [*self.reads, self.use] if self.use else list(self.reads)
        if self.is_incomplete:
            return names
        contexts = self._with_and_without_use(self.contexts)
        first = next(iter(contexts), frozenset())
        if all(self.distribution(facts) == self.distribution(first) for facts in contexts):
            return []
        varying = [name for name in names if len({name in facts for facts in contexts}) == 2]
        return [name for name in varying if any(self._is_changed_by(name, facts) for facts in contexts)]

    def parents_shown_by(self, seen: Collection[Facts]) -> set[str]:
        """The parents in which alone two of these contexts differ, with a difference to the children."""
        contexts = self._with_and_without_use(set(seen).intersection(self.contexts))
        return {
            name
            for name in self.parents
            if any(facts ^ {name} in contexts and self._is_changed_by(name, facts) for facts in contexts)
        }

    def values_changed_by(self, name: str) -> set[Any]:
        """The children's values that can occur where this parent makes a difference."""
        contexts = [facts for facts in self._with_and_without_use(self.contexts) if self._is_changed_by(name, facts)]
        return {value for facts in contexts for each in (facts, facts ^ {name}) for value in self.distribution(each)}

    def _is_changed_by(self, name: str, facts: Facts) -> bool:
        return self.distribution(facts) != self.distribution(facts ^ {name})

    def _with_and_without_use(self, contexts: Collection[Facts]) -> set[Facts]:
        return {*contexts, *(facts | {self.use} for facts in contexts if self.use)}


@lru_cache(maxsize=64)
def mechanisms_at(dynamics: TransitionModel, tick: int) -> list[Mechanism]:
    """All mechanisms of one tick. The rules that cannot fire in any context that the world produces are left out."""
    support = support_at(dynamics, tick)
    acts = [*support.acts(), None]
    with_all_rules = _Builder(dynamics, support)
    dead = [rule.name for rule in dynamics.rules if not any(with_all_rules.may_fire(rule, act) for act in acts)]
    builder = _Builder(TransitionModel(dynamics.world, ignore=dead), support)
    mechanisms = [*builder.of_wires(), *builder.of_marks()]
    for act in acts:
        mechanisms += [*builder.in_the_step(act), *builder.by_delays(act), *builder.through_the_map(act)]
    return mechanisms


def mark_links(world: World) -> list[tuple[str, str]]:
    """Each (variable, mark) in which the mark follows the variable."""
    dependent = [mark for mark in world.marks if mark.agreement != 0.5 and mark.until != 0]
    return [(tested_by(world, mark.follows), mark.name) for mark in dependent if mark.follows is not None]


def children_through_map(dynamics: TransitionModel, rule: r.Rule, act: Act | None) -> dict[str, str]:
    """The uses that the rule may make possible or impossible, and the nearnesses that it may change; each with how.

    A rule does so by the objects that it makes and removes, and by the ways that those open or shut.
    """
    world = dynamics.world
    things = {kind.name for kind in world.find(Thing)}
    made = [effect.kind for effect in rule.effects if isinstance(effect, r.Spawn | r.Replace)]
    gone = [act.kind] if act and rule.each(r.Remove | r.Replace) else []
    changed = {kind: f"the {kind} that {rule.name!r} makes" for kind in made}
    changed |= {kind: f"the {kind} that {rule.name!r} takes away" for kind in gone}
    found: dict[str, str] = {}
    for blocker in sorted(changed.keys() - things):
        unaffected = set() if blocker in made else _kinds_not_behind(world, blocker)
        way = f"the way that {rule.name!r} {'shuts' if blocker in made else 'opens'}"
        found |= {use_name(dynamics, other): way for other in dynamics.acts if other.kind not in unaffected}
    found |= {use_name(dynamics, other): changed[other.kind] for other in dynamics.acts if other.kind in changed}
    if act and act.kind not in made:
        found.pop(use_name(dynamics, act), None)  # That a use uses its own object up is no link.
    nears = {name_of("nearness", kind.name): kind.name for kind in world.find(Landmark)}
    # Within 0 cells of an object is only that object, so no other one changes such a nearness.
    of_agent = read_by(world, [other.when for other in dynamics.rules if not other.kinds])
    nears |= {name: near.kind for name, near in dynamics.nears.items() if world.radius(near) or name in of_agent}
    return found | {name: changed[kind] for name, kind in nears.items() if kind in changed}


class _Builder:
    """Makes the mechanisms of one tick."""

    def __init__(self, dynamics: TransitionModel, support: Support) -> None:
        self.dynamics = dynamics
        self.world = dynamics.world
        self.support = support
        self.tick = support.tick

    def may_fire(self, rule: r.Rule, act: Act | None) -> bool:
        if rule not in self.dynamics.rules_of(act, self.tick):
            return False
        mechanism = self._of_firing(rule, act, {})
        used = {mechanism.use} if mechanism.use else set()
        distributions = (mechanism.distribution(facts | used) for facts in mechanism.contexts)
        return mechanism.is_incomplete or any(True in distribution for distribution in distributions)

    def of_wires(self) -> Iterator[Mechanism]:
        for wire in self.world.wires:
            if wire.name not in self.dynamics.held:
                yield self._at_once(None, wire.name, wire.parents, partial(chance_of, self.world, wire.when))

    def of_marks(self) -> Iterator[Mechanism]:
        marks = {mark.name: mark for mark in self.world.marks}
        for cause, name in mark_links(self.world):
            for kind in (kind for kind in marks[name].on if kind in self.support.reach.kinds):
                chance = partial(self.dynamics.network.chance, name, kind, tick=0)
                yield self._at_once(Act(kind, False), name, [cause], chance)

    def in_the_step(self, act: Act | None) -> Iterator[Mechanism]:
        """Those of the reward and of each variable that the step may change, with each subset of arriving delays."""
        effects = [effect for rule in self.dynamics.rules_of(act, self.tick) for effect in rule.then]
        changed = [changed_by(effect) for effect in effects if changed_by(effect) and self.dynamics.subject_of(effect)]
        for subject in dict.fromkeys([REWARD, *changed]):
            delays = self._interacting_delays(act, subject)
            tries_all = len(delays) <= MAX_INTERACTING
            for count in range(len(delays) + 1 if tries_all else 2):
                yield from (self._of_subject(act, subject, due) for due in combinations(delays, count))
            if not tries_all:
                yield replace(self._of_subject(act, subject, ()), is_incomplete=True, is_only_possible=True)

    def by_delays(self, act: Act | None) -> Iterator[Mechanism]:
        """One for each child and length of delay, since the delayed effects of several rules may cancel out."""
        rules = {rule.name: rule for rule in self.dynamics.rules_of(act, self.tick)}
        groups: dict[tuple[str, int], list[Delay]] = defaultdict(list)
        for delay in (delay for delay in self.world.delays if delay.cause in rules):
            effects = [e for e in delay.arrival.then if changed_by(e) or isinstance(e, r.Health | r.Reward)]
            for subject in sorted(set(map(self.dynamics.subject_of, effects)) - {""}):
                groups[subject, delay.ticks].append(delay)
        for (subject, ticks), delays in groups.items():
            if not any(rules[delay.cause].window[0] + ticks < self.world.ticks for delay in delays):
                continue  # The episode is over before any can arrive.
            child = TICK_REWARD if subject == REWARD else subject
            about = [firing(rules[delay.cause]) for delay in delays]
            measured_by = partial(self._of_a_step, act, "later", {child: {"delay": ticks}}, about)
            arrivals = [self._of_arrival(delay, subject) for delay in delays]
            yield replace(measured_by(partial(self._net_effect, subject, delays)), arrivals=arrivals)
            # Effects that cancel out when they arrive alone may not do so beside a Scale, or beside another change.
            if subject != REWARD or self.world.find(r.Scale):
                yield replace(measured_by(partial(self._each_effect, subject, delays)), is_only_possible=True)

    def through_the_map(self, act: Act | None) -> Iterator[Mechanism]:
        for rule in self.dynamics.rules_of(act, self.tick):
            if children := children_through_map(self.dynamics, rule, act if rule.kinds else None):
                mechanism = self._of_firing(rule, act, {child: {"through": how} for child, how in children.items()})
                yield replace(mechanism, is_only_possible=True)

    def _at_once(self, act: Act | None, child: str, parents: list[str], chance: Callable[[Facts], float]) -> Mechanism:
        return Mechanism(
            act=act,
            timing="at once",
            children={child: {}},
            reads=parents,
            contexts=self.support.contexts(act, parents),
            distribution=lambda facts: {True: round(chance(facts), 12)},
        )

    def _of_firing(self, rule: r.Rule, act: Act | None, children: Mapping[str, Attributes]) -> Mechanism:
        return self._of_a_step(act, "later", children, [firing(rule)], lambda outcome, _: bool(outcome.fired))

    def _of_subject(self, act: Act | None, subject: str, due: Sequence[Delay]) -> Mechanism:
        """The mechanism of the step's reward, or of a variable's next value. An item or flag may be its own parent."""
        is_reward, is_timer = subject == REWARD, subject in self.world.timers

        def value_of(outcome: Outcome, facts: Facts) -> Hashable:
            if is_reward:
                return outcome.reward
            if is_timer:
                return dict(outcome.starts).get(subject, 0)
            return subject in outcome.turns_on or (subject in facts and subject not in outcome.turns_off)

        child = reward_name(self.dynamics, act) if is_reward else subject
        also_reads = [] if is_reward or is_timer else [subject]
        mechanism = self._of_a_step(act, "step", {child: {}}, [subject], value_of, also_reads, due)
        return replace(mechanism, not_due=[each for each in self._interacting_delays(act, subject) if each not in due])

    def _of_arrival(self, delay: Delay, subject: str) -> Mechanism:
        """A step in which the agent waits, with and without the delayed effect."""
        without, with_it = (self._of_subject(None, subject, due) for due in ([], [delay]))

        def distribution(facts: Facts) -> Distribution:
            return (with_it if ARRIVAL in facts else without).distribution(facts - {ARRIVAL})

        return replace(with_it, use=ARRIVAL, distribution=distribution)

    def _of_a_step(
        self,
        act: Act | None,
        timing: Timing,
        children: Mapping[str, Attributes],
        subjects: Sequence[str],
        value_of: Callable[[Outcome, Facts], Hashable],
        also_reads: Sequence[str] = (),
        due: Sequence[Delay] = (),
    ) -> Mechanism:
        """The mechanism whose value is `value_of` the outcome of a step, which is asked about the `subjects`."""
        dynamics, tick, about = self.dynamics, self.tick, frozenset(subjects)
        reads = list(dict.fromkeys([*dynamics.reads(act, tick, about), *also_reads]))
        use = use_name(dynamics, act) if act else None
        arrivals = [delay.arrival for delay in due]

        @cache
        def distribution(facts: Facts) -> Distribution:
            chances: dict[Hashable, float] = defaultdict(float)
            for outcome, chance in dynamics.step(act if use in facts else None, facts, tick, about, arrivals).items():
                chances[value_of(outcome, facts)] += chance
            return {value: round(chance, 12) for value, chance in chances.items()}

        at_another_cell = dynamics.nearness_of_agent(act, tick, about) if act and act.enters else set()
        return Mechanism(
            act=act,
            timing=timing,
            children=children,
            reads=reads,
            contexts=self.support.contexts(act, reads, anywhere=sorted(at_another_cell)),
            distribution=distribution,
            use=use,
            about=about,
            due=due,
            is_incomplete=bool(at_another_cell & dynamics.nearness_of_object(act, tick, about)),
        )

    def _interacting_delays(self, act: Act | None, subject: str) -> list[Delay]:
        """Those whose arrival can change what the step's own rules do to the subject. Without a Scale, rewards add."""
        if subject == REWARD and not any(rule.each(r.Scale) for rule in self.dynamics.rules_of(act, self.tick)):
            return []
        delays = [delay for delay in self.world.delays if delay.cause in self.support.reach.rules]
        return [delay for delay in delays if subject in map(self.dynamics.subject_of, delay.arrival.then)]

    def _net_effect(self, subject: str, delays: Sequence[Delay], outcome: Outcome, _: Facts) -> Hashable:
        """What the delayed effects of the rules that fired would do to the subject, in a step with nothing else."""
        due = [delay.arrival for delay in delays if delay.cause in outcome.fired]
        return self.dynamics.outcome_of(due, frozenset([subject]))

    def _each_effect(self, subject: str, delays: Sequence[Delay], outcome: Outcome, _: Facts) -> Hashable:
        """Each delayed effect on the subject of the rules that fired, with how often it comes."""
        effects = (effect for delay in delays if delay.cause in outcome.fired for effect in delay.arrival.then)
        return frozenset(Counter(effect for effect in effects if self.dynamics.subject_of(effect) == subject).items())


def _kinds_not_behind(world: World, blocker: str) -> set[str]:
    """The kinds to whose every object an agent can get while the kind `blocker` still blocks."""
    layout = world.layout
    if isinstance(layout, Rooms) and blocker == layout.door:
        return set(layout.before) - kinds_made(world.rules)
    if not isinstance(layout, Drawn):
        return set()
    objects = layout.objects(world.kinds)
    things = {kind.name for kind in world.find(Thing)}
    reached = set.intersection(*(touched(world, objects, start, things) for start in layout.starts))
    return set(objects.values()) - {objects[cell] for cell in objects.keys() - reached} - kinds_made(world.rules)
