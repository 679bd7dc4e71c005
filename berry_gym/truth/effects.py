"""Exact effects and probabilities. Where the rules alone do not give one, the refusal names what it depends on.

An effect is worked out in every context that the question leaves open, and is given only if all of them agree.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import product
from typing import Any

import networkx as nx

from berry_gym.engine.legend import Legend
from berry_gym.language.network import BayesianNetwork, NoExactAnswer
from berry_gym.language.transition_model import REWARD, Act, Facts, TransitionModel
from berry_gym.language.variables import holding
from berry_gym.language.world import Flag, World
from berry_gym.truth.contexts import phases, reward_name, support_at, use_name
from berry_gym.truth.graph import links_at
from berry_gym.truth.markov_chain import Course
from berry_gym.validation import unknown

# Paths in the causal graph that an exact answer has not taken in.

Link = tuple[str, str, str, dict[str, Any]]
"""Its parent, its child, how it acts, and its attributes."""


def flags_told_by(dynamics: TransitionModel, tick: int, clues: Collection[str], names: Collection[str]) -> set[str]:
    """The drawn flags among `names` that earlier steps may have let act on one of the `clues`.

    Such a clue is evidence of the flag, and how strong it is depends on what the agent did. So the flag's own
    probability does not hold beside it. What follows a flag at once, as a wire or a mark does, is not such a clue.
    """
    parts = dynamics.network.parts
    drawn = [name for name in names if isinstance(parts.get(name), Flag) and name not in dynamics.held]
    if not drawn:
        return set()
    graph = nx.compose_all(
        links_at(dynamics, at) for at in [*(t for t in phases(dynamics.world, None) if t < tick), tick]
    )
    clues = dynamics.network.ancestors(clues) - parts.keys()
    return {flag for flag in drawn if flag in graph and not clues.isdisjoint(nx.descendants(graph, flag))}


class Paths:
    def __init__(
        self, dynamics: TransitionModel, tick: int | None, treatment: str, outcome: str, held: Collection[str]
    ) -> None:
        world = dynamics.world
        now = phases(world, tick)
        self._first = [links_at(dynamics, at) for at in now]
        self._later = self._first + [links_at(dynamics, at) for at in phases(world, None) if at > now[-1]]
        self._treatment = treatment
        self._outcome = outcome
        self._held = held
        self._on_ticks = reward_name(dynamics, None)
        self._own_use = {reward_name(dynamics, act): use_name(dynamics, act) for act in dynamics.acts}
        self._uses = set(self._own_use.values())

    def not_taken(self, steps: int, waits: bool) -> str | None:
        """In words, a shortest path that takes more than so many steps.

        Where the agent `waits` for the outcome, the answer has taken in every path but those through objects.
        """
        queue: deque[tuple[str, int, bool, list[Link]]] = deque([(self._treatment, 0, False, [])])
        seen = set()
        while queue:
            name, taken, is_indirect, way = queue.popleft()
            if name == self._outcome and way:
                if is_indirect if waits else is_indirect or taken > steps:
                    return self._words(way, waits)
                continue
            for link in self._links_from(name, self._later if taken else self._first):
                _, child, how, attributes = link
                needs_another_use = child in self._uses and child != self._own_use.get(self._outcome)
                is_barred = child in (self._treatment, *self._held) and child != self._outcome
                if is_barred or (waits and needs_another_use):
                    continue
                state = (
                    child,
                    min(2, taken + {"at once": 0, "step": 1, "later": 2}[how]),
                    is_indirect or "through" in attributes,
                )
                if state not in seen:
                    seen.add(state)
                    queue.append((*state, [*way, link]))
        return None

    def _links_from(self, name: str, graphs: list[Any]) -> Iterator[Link]:
        for graph in graphs:
            for link in graph.out_edges(name, keys=True, data=True) if name in graph else ():
                yield link
                if link[1] == self._on_ticks and link[2] == "later" and self._outcome in self._own_use:
                    # A delayed payment comes in whatever step is then made.
                    yield name, self._outcome, "later", link[3]

    def _words(self, way: list[Link], waits: bool) -> str:
        stations = []
        for _, child, _, attributes in way:
            if "through" in attributes:
                stations.append(attributes["through"])
            if "delay" in attributes:
                stations.append(f"a delay of {attributes['delay']} ticks")
            stations.append(child)
        is_by_objects = any("through" in link[3] for link in way)
        return (
            f"{self._treatment} acts on {self._outcome} in later steps, through {', then '.join(stations[:-1])}. "
            "So its effect depends on what the agent does meanwhile, and episode_effect estimates it by replay."
            + ("" if waits or is_by_objects else " For an agent that waits so many ticks, pass after=.")
            + ("" if waits else " For this step alone, pass after=0.")
        )


Effects = dict[Facts, set[float]]
"""For each context, the effect: several, if it depends on how long a timer has run."""


def exact_effect(
    dynamics: TransitionModel,
    legend: Legend,
    treatment: str,
    outcome: str,
    given: Mapping[str, float],
    tick: int | None,
    after: int | None = None,
) -> float:
    """As `Truth.effect`, with the treatment at 1."""
    question = _Question(dynamics, legend, treatment, outcome, given, after)
    values: dict[int, float] = {}
    for start in _start_ticks(dynamics.world, tick, after or 0):
        effects: Effects = {}
        for steps in question.courses():
            effects |= _Experiment(question, steps, start).effects()
        found = set().union(*effects.values())
        if len(found) > 1:
            raise NoExactAnswer(
                f"The effect of {treatment} on {outcome} depends on {_deciders(dynamics.world, effects)}."
            )
        values[start] = found.pop()
        if len(set(values.values())) > 1:
            raise NoExactAnswer(
                f"The effect of {treatment} on {outcome} depends on the tick, as the rules change at "
                f"{phases(dynamics.world, None)[1:]}; pass tick=."
            )
    value = values[start]
    if not value and after != 0:
        paths = Paths(dynamics, tick, treatment, outcome, question.held - {treatment})
        if way := paths.not_taken(len(steps), waits=after is not None):
            raise NoExactAnswer(way)
    return value


def exact_probability(world: World, name: str, given: Mapping[str, float], do: Mapping[str, float]) -> float:
    flags = [flag.name for flag in world.flags]
    _check_names("flag", [name], flags)
    _check_values({**given, **do}, flags)
    if both := sorted(given.keys() & do.keys()):
        raise ValueError(f"{both[0]} is both seen and held. Name it in given= or in do=.")
    facts = frozenset(each for each, value in {**given, **do}.items() if value)
    situations = BayesianNetwork(world, at_start=True).distribution(None, facts, 0, [name], do.keys(), given.keys())
    if not situations:
        raise ValueError(f"{dict(given)} never comes about at the start of an episode. To set it, use do=.")
    return round(sum(weight for situation, weight in situations.items() if name in situation), 14)


class _Question:
    """The arguments of `effect`, checked."""

    def __init__(
        self,
        dynamics: TransitionModel,
        legend: Legend,
        treatment: str,
        outcome: str,
        given: Mapping[str, float],
        after: int | None,
    ) -> None:
        world = dynamics.world
        self.uses = {use_name(dynamics, act): act for act in dynamics.acts}
        self.rewards = {reward_name(dynamics, act): act for act in (*dynamics.acts, None)}
        flags = [flag.name for flag in world.flags]
        causes = list(dict.fromkeys([*self.uses, *legend.variables, *sorted(dynamics.network.hidden), *dynamics.nears]))
        _check_names("treatment", [treatment], causes)
        _check_names("outcome", [outcome], [*self.rewards, *sorted(holding(world.items)), *world.timers, *flags])
        _check_values(given, causes)
        for name, value in dynamics.held.items():
            if name == treatment or given.get(name, bool(value)) != bool(value):
                raise ValueError(f"{name} is held by an intervention on this env. Ask an env without that change.")
        self.dynamics = dynamics
        self.treatment = treatment
        self.outcome = outcome
        self.given = {name: value for name, value in given.items() if name != treatment}
        self.after = after
        own = {part.name for part in (*world.flags, *world.marks) if part.name == treatment}
        self.held = own | (dynamics.network.descendants(treatment) & self.given.keys())
        """A treatment that is a flag, a wire or a mark; and what is given of all that follows from it."""

    def courses(self) -> list[list[Act | None]]:
        """What is used in each step. Where the question leaves that open, the answer must be the same for each."""
        names = [name for name in (self.treatment, *self.given) if name in self.uses and self.given.get(name, 1)]
        named: list[Act | None] = [self.uses[name] for name in names]
        last = self.rewards.get(self.outcome)
        if (
            self.outcome in self.rewards and not self.after
        ):  # A reward belongs to one object, which is taken to be used.
            return [[last]]
        if len(named) > 1:
            raise ValueError(f"One step uses one object, so {names[0]} and {names[1]} cannot both be 1.")
        if self.after:
            return [[named[0] if named else None, *[None] * (self.after - 1), last]]
        if not named and self.after is None and self.outcome in self.dynamics.network.descendants(self.treatment):
            return [[]]
        return [[act] for act in named or [*self.dynamics.acts, None] if self.is_used(act)]

    def is_used(self, act: Act | None) -> bool:
        return act is None or bool(self.given.get(use_name(self.dynamics, act), 1))


class _Experiment:
    """A course of steps from one tick, once with the treatment and once without.

    Each variable that bears on the outcome is of one of these sorts:
    - held: it keeps its value, and does not follow its parents.
    - seen: its value is evidence of what it follows.
    - open: the question does not give it, so each value that it can have is tried. It is then held or seen too.
    - left to its probability: a hidden mark, a wire, or a drawn flag of which nothing else tells.
    """

    def __init__(self, question: _Question, steps: list[Act | None], tick: int) -> None:
        dynamics = self.dynamics = question.dynamics
        network = dynamics.network
        self.question = question
        self.tick = tick
        self.first = steps[0] if steps else None
        self.later = steps[-1] if len(steps) > 1 else None
        self.marks = {mark.name: mark for mark in dynamics.world.marks}
        use = self.first and use_name(dynamics, self.first)
        self.stated = frozenset(name for name, value in question.given.items() if value).union([use] if use else [])
        known = {name for name, mark in self.marks.items() if not mark.hidden or name in question.given} - question.held
        telling = {name for name in known if network.parts.keys() & network.parents[name]}
        self.held = question.held | (known - telling)
        treated = [self.first if question.is_used(self.first) else None, *steps[1:]] if steps else []
        control = [None, *steps[1:]] if use == question.treatment else treated
        subject = REWARD if question.outcome in question.rewards else question.outcome
        # What follows the treatment is no evidence unless it is given, and then it is held.
        telling -= network.descendants(question.treatment)
        seen_later = self._on(self.later, telling & question.given.keys())
        self.courses = [Course(dynamics, each, tick, subject, self.held, seen_later) for each in (treated, control)]
        seen_later |= self._on(self.later, telling & self.courses[0].needs)
        self.courses = [Course(dynamics, each, tick, subject, self.held, seen_later) for each in (treated, control)]
        evidence = {name for name in question.given if name in network.parts and name not in self.held}
        evidence -= self.marks.keys() - self._on(self.first, evidence)
        needs = network.ancestors([*self.courses[0].needs, *self.courses[1].needs, *evidence], self.held)
        unstated = needs - question.given.keys() - {question.treatment}
        self.open = sorted(name for name in unstated if name not in network.parts or name in known)
        clues = {*question.given, *self.open, *(use_name(dynamics, act) for act in steps if act)} - question.held
        self.open += sorted(flags_told_by(dynamics, tick, clues, unstated))
        self.seen = evidence | self._on(self.first, telling.intersection(self.open))
        self.fixed = self.held.union(self.open, known - self._on(self.first, known)) - self.seen
        self._check_is_exact(seen_later)

    def effects(self) -> Effects:
        contexts = [facts | self.stated for facts in self._contexts()]
        found = {facts: self._effects_in(facts, self.fixed, self.seen) for facts in contexts}
        if not any(found.values()):  # What is given never comes about, so it is set.
            found = {facts: self._effects_in(facts, self.fixed | self.seen, ()) for facts in contexts}
        return {facts: values for facts, values in found.items() if values}

    def _contexts(self) -> list[Facts]:
        """Where an object grows tells of its nearnesses, but not of those of the agent or of another object."""
        nears = self.dynamics.nears
        stated_kinds = {nears[name].kind for name in (self.question.treatment, *self.question.given) if name in nears}
        is_one_cell = not (self.first and self.first.enters) and not self.later
        anywhere = [
            name
            for name in self.open
            if (name in self.marks and not is_one_cell)
            or (name in nears and (not is_one_cell or nears[name].kind in stated_kinds))
        ]
        support = support_at(self.dynamics, self.tick)
        return support.contexts(self.first, self.open, anywhere) or support.contexts(None, self.open, self.open)

    def _effects_in(self, facts: Facts, fixed: Collection[str], seen: Collection[str]) -> set[float]:
        treatment = self.question.treatment
        kind = self.first and self.first.kind
        treated, control = self.courses
        with_it = self.dynamics.network.distribution(kind, facts | {treatment}, self.tick, treated.needs, fixed, seen)
        without = self.dynamics.network.distribution(kind, facts - {treatment}, self.tick, control.needs, fixed, seen)
        if not with_it or not without:
            return set()
        return {
            round(treated.mean(with_it, left) - control.mean(without, left), 12) for left in self._ticks_left(facts)
        }

    def _ticks_left(self, facts: Facts) -> Iterator[dict[str, int]]:
        """A timer that is open may have run for any time. Past the end of the course, its length does not matter."""
        world = self.dynamics.world
        timers = [timer for timer in world.timers if timer in facts and timer in self.open]
        steps = len(self.courses[0].steps)
        is_outcome = {timer: timer == self.question.outcome and steps > 1 for timer in timers}
        lengths = [range(1, min(world.longest(timer), max(1, steps + is_outcome[timer])) + 1) for timer in timers]
        return (dict(zip(timers, each, strict=True)) for each in product(*lengths))

    def _on(self, act: Act | None, names: Collection[str]) -> set[str]:
        """Those of the names that are marks of the act's kind."""
        return {name for name in names if act and name in self.marks and act.kind in self.marks[name].on}

    def _check_is_exact(self, seen_later: Collection[str]) -> None:
        """The course keeps each nearness and visible mark as it is. Refuse where the world would not."""
        question, network = self.question, self.dynamics.network
        about = f"The effect of {question.treatment} on {question.outcome}"
        for course in self.courses:
            course.check_map_is_steady(question.given)
        for name in (name for name in self.open if name in self.marks or name in self.dynamics.nears):
            advice = f"pass given={{{name!r}: 1}}, or with 0."
            if name in network.descendants(question.treatment):
                raise NoExactAnswer(f"{question.treatment} also acts on {question.outcome} through {name}; {advice}")
            if self._may_differ_between_readings(name):
                raise NoExactAnswer(
                    f"{about} depends on {name}, which may differ from step to step or cell to cell; {advice}"
                )
        for name in sorted(seen_later):
            told = network.ancestors([name], self.held) & network.parts.keys() - self.marks.keys() - self.held
            wires = {wire.name for wire in self.dynamics.world.wires}
            for flag in sorted(told - (question.given.keys() - wires) - set(self.open)):
                raise NoExactAnswer(
                    f"{about} depends on what {name}, on the later object, tells of {flag}. "
                    "episode_effect estimates it by replay."
                )

    def _may_differ_between_readings(self, name: str) -> bool:
        """Whether an open nearness or mark is read at two cells, or on an object that is made after a change."""
        course = self.courses[0]
        if name in self.marks:
            if not self._on(self.later, [name]):
                return False
            world = self.dynamics.world
            follows = self.dynamics.network.ancestors([name])
            changeable = {*world.settable, *(wire.name for wire in world.wires), *self.dynamics.nears}
            return bool(self._on(self.first, course.reads[0] & {name})) or not follows.isdisjoint(changeable)
        if not any(act and act.enters for act in course.steps):
            return False
        arguments = self.first, self.tick, course.abouts[0]
        return len(course.steps) > 1 or name in self.dynamics.nearness_of_agent(*arguments) & (
            self.dynamics.nearness_of_object(*arguments)
            | self.dynamics.network.ancestors(self.marks.keys() & course.reads[0])
        )


def _start_ticks(world: World, tick: int | None, after: int) -> list[int]:
    """The tick; or without one, each tick from which the rules that hold in the next steps are other than before."""
    if tick is not None:
        return phases(world, tick)
    starts = {change - step for change in phases(world, None) for step in (0, after)}
    on_ticks = [rule for rule in world.rules if not rule.kinds and rule.name not in world.ambient]
    changes = {change for rule in on_ticks for change in rule.window if 0 < change < world.ticks}
    starts |= {int(change) - step for change in changes for step in range(after)}
    starts |= {start + 1 for start in starts} if after else set()
    return sorted(start for start in starts if 0 <= start < world.ticks - after)


def _check_names(what: str, names: Sequence[str], choices: Sequence[str]) -> None:
    for name in names:
        if name not in choices:
            raise ValueError(unknown(what, name, choices))


def _check_values(given: Mapping[str, float], choices: Sequence[str]) -> None:
    _check_names("variable", list(given), choices)
    for name, value in given.items():
        if value not in (0, 1):
            raise ValueError(f"{name} is 0 or 1, not {value!r}.")


def _deciders(world: World, effects: Effects) -> str:
    """What to give so that the effect has one value."""
    varying = frozenset().union(*effects) - frozenset.intersection(*effects)
    names = {
        name for facts, values in effects.items() for name in varying if effects.get(facts ^ {name}, values) != values
    }
    if not names:
        by_value: dict[frozenset[float], list[Facts]] = defaultdict(list)
        for facts, values in effects.items():
            by_value[frozenset(values)].append(facts)
        ones, *others = by_value.values()
        differences = [ones[0] ^ other for group in others for other in group]
        smallest = min(differences, key=len, default=varying.intersection(world.timers))
        names = set(smallest)
    listed = sorted(names)
    return f"{' and '.join(listed)}; pass given={dict.fromkeys(listed, 1)}, or with 0"
