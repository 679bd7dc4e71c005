"""Exact effects and probabilities. Where the rules alone do not give one, the refusal names what it depends on.

An effect is worked out in every context that the query leaves open, and is given only if all of them agree.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import networkx as nx

from berry_gym.engine.legend import Legend
from berry_gym.language.network import BayesianNetwork, NoExactAnswer
from berry_gym.language.transition_model import REWARD, Act, Facts, TransitionModel
from berry_gym.language.variables import holding
from berry_gym.language.world import Flag, World
from berry_gym.truth.contexts import TICK_REWARD, phases, reward_name, support_at, use_name
from berry_gym.truth.graph import links_at
from berry_gym.truth.markov_chain import MarkovChain
from berry_gym.truth.mechanisms import Attributes, Timing
from berry_gym.validation import unknown, whole

Effects = dict[Facts, set[float]]
"""For each context, the effect: several, if it depends on how long a timer has run."""
_STEPS = {"at once": 0, "step": 1, "later": 2}
"""The steps that a link of each timing takes. 2 stands for any number above 1."""


def exact_effect(query: Query) -> float:
    """As `Truth.effect`, with the treatment at 1."""
    world, tick = query.dynamics.world, query.tick
    sequences = query.step_sequences()
    at_start = query.given_as_at_start() if tick is None else set()
    values = set()
    for start in _start_ticks(world, tick, query.after or 0):
        effects: Effects = {}
        for steps in sequences:
            effects |= _Experiment(query, steps, start, at_start).effects()
        found = set().union(*effects.values())
        if len(found) > 1:
            average = "" if query.after else ". For an average over a log from berry_gym.collect, use data.effect"
            raise query.depends_on(_effect_modifiers(world, effects) + average)
        value = found.pop()
        values.add(value)
        if len(values) > 1:
            raise query.depends_on(f"the tick, as the rules change at {phases(world, None)[1:]}; pass tick=")
    if value == 0 and query.after != 0 and (path := _uncovered_path(query, len(sequences[-1]))):
        raise NoExactAnswer(_describe_path(query, path))
    return value


def exact_probability(world: World, name: str, given: Mapping[str, float], do: Mapping[str, float]) -> float:
    """As `Truth.probability`."""
    flags = [flag.name for flag in world.flags]
    if marks := [mark.name for mark in world.marks if mark.name in (name, *given, *do)]:
        raise ValueError(
            f"{marks[0]} is a mark, and probability takes only flags and wires. The mark's own `chance`, `follows` and "
            "`agreement` give its probability; see env.unwrapped.world.marks."
        )
    _check_name("flag", name, flags)
    _check_values({**given, **do}, flags)
    if both := sorted(given.keys() & do.keys()):
        raise ValueError(f"{both[0]} is in both given= and do=. A variable is either observed or set.")
    facts = frozenset(each for each, value in {**given, **do}.items() if value)
    contexts = BayesianNetwork(world, at_start=True).distribution(None, facts, 0, [name], do.keys(), given.keys())
    if not contexts:
        raise ValueError(f"{dict(given)} never occurs at the start of an episode. To set it, use do=.")
    return round(sum(weight for context, weight in contexts.items() if name in context), 14)


def flags_with_evidence(dynamics: TransitionModel, tick: int, known: Iterable[str], names: Iterable[str]) -> set[str]:
    """The randomly drawn flags among `names` that may have acted on one of the `known` variables in earlier steps.

    Such a variable is evidence of the flag, and how strong it is depends on what the agent did. So the flag's prior
    does not hold beside it. What follows a flag at once, as a wire or a mark does, is not evidence of this sort.
    """
    parts = dynamics.network.parts
    drawn = [name for name in names if isinstance(parts.get(name), Flag) and name not in dynamics.held]
    if not drawn:
        return set()
    earlier = [at for at in phases(dynamics.world, None) if at < tick]
    graph = nx.compose_all(links_at(dynamics, at) for at in [*earlier, tick])
    evidence = dynamics.network.ancestors(known) - parts.keys()
    return {flag for flag in drawn if flag in graph and not evidence.isdisjoint(nx.descendants(graph, flag))}


def check_binary(name: str, value: float) -> None:
    if value not in (0, 1):
        raise ValueError(f"{name} is 0 or 1, not {value!r}.")


@dataclass
class Query:
    """The arguments of `Truth.effect`. Making a query checks them."""

    dynamics: TransitionModel
    legend: Legend
    treatment: str
    outcome: str
    given: Mapping[str, float]
    tick: int | None
    after: int | None

    def __post_init__(self) -> None:
        dynamics, world, treatment = self.dynamics, self.dynamics.world, self.treatment
        if self.after is not None:
            self.after = whole("after", self.after, 0, world.ticks - 1 - phases(world, self.tick)[0])
        self.uses = {use_name(dynamics, act): act for act in dynamics.acts}
        self.rewards = {reward_name(dynamics, act): act for act in (*dynamics.acts, None)}
        flags = [flag.name for flag in world.flags]
        hidden = sorted(dynamics.network.hidden)
        causes = list(dict.fromkeys([*self.uses, *self.legend.variables, *hidden, *dynamics.nears]))
        _check_name("treatment", treatment, causes)
        _check_name("outcome", self.outcome, [*self.rewards, *sorted(holding(world.items)), *world.timers, *flags])
        _check_values(self.given, causes)
        for name, value in dynamics.held.items():
            if name == treatment or self.given.get(name, bool(value)) != bool(value):
                raise ValueError(f"{name} is held by an intervention on this env. Ask an env without that change.")
        self.given = {name: value for name, value in self.given.items() if name != treatment}
        self.descendants = dynamics.network.descendants(treatment)
        """The wires and marks that follow from the treatment at once."""
        own = {part.name for part in (*world.flags, *world.marks) if part.name == treatment}
        self.held = own | (self.descendants & self.given.keys())
        """A treatment that is a flag, a wire or a mark; and those of its descendants that are given."""

    def depends_on(self, what: str) -> NoExactAnswer:
        """The refusal of this query."""
        return NoExactAnswer(f"The effect of {self.treatment} on {self.outcome} depends on {what}.")

    def step_sequences(self) -> list[list[Act | None]]:
        """What is used in each step. Where the query leaves that open, the answer must be the same for each."""
        names = [name for name in (self.treatment, *self.given) if name in self.uses and self.given.get(name, 1)]
        named: list[Act | None] = [self.uses[name] for name in names]
        last = self.rewards.get(self.outcome)
        if self.outcome in self.rewards and not self.after:
            return [[last]]  # A reward belongs to one object, which is taken to be used.
        if len(named) > 1:
            raise ValueError(f"One step uses one object, so {names[0]} and {names[1]} cannot both be 1.")
        if self.after:
            return [[named[0] if named else None, *[None] * (self.after - 1), last]]
        if not named and self.after is None and self.outcome in self.descendants:
            return [[]]
        return [[act] for act in named or [*self.dynamics.acts, None] if self.may_use(act)]

    def given_as_at_start(self) -> set[str]:
        """The items, timers and flags that are given as 0, and that every episode starts with as 0."""
        world = self.dynamics.world
        flags = [flag.name for flag in world.find(Flag) if not flag.chance]
        return {name for name in (*holding(world.items), *world.timers, *flags) if self.given.get(name) == 0}

    def may_use(self, act: Act | None) -> bool:
        """Whether the act's use is not given as 0."""
        return act is None or bool(self.given.get(use_name(self.dynamics, act), 1))


class _Experiment:
    """A sequence of steps from one tick, once under do(treatment = 1) and once under do(treatment = 0).

    Each variable that the outcome depends on is of one of these sorts:

    - held: it is set by intervention, so it is cut from its parents.
    - observed: it is conditioned on, so its value is evidence about its parents.
    - open: the query does not give it, so each value that it can have is tried. It is then held or observed too.
    - marginalised: a hidden mark, a wire, or a drawn flag of which there is no other evidence.

    The given variables `at_start` have not changed since the episode began, so they are evidence of nothing.
    """

    def __init__(self, query: Query, steps: list[Act | None], tick: int, at_start: set[str]) -> None:
        dynamics, network = query.dynamics, query.dynamics.network
        self.dynamics = dynamics
        self.query = query
        self.steps = steps
        self.tick = tick
        self.first = steps[0] if steps else None
        self.later = steps[-1] if len(steps) > 1 else None
        self.marks = {mark.name: mark for mark in dynamics.world.marks}

        # A mark that is visible or given is evidence if it follows a mark, a flag or a wire. Otherwise it is held.
        known_marks = {name for name, mark in self.marks.items() if not mark.hidden or name in query.given} - query.held
        informative = {name for name in known_marks if network.parts.keys() & network.parents[name]}
        self.held = query.held | (known_marks - informative)
        informative -= query.descendants  # Those are no evidence unless they are given, and then they are held.

        # Which marks of the later object matter is known only once there is a chain, so it is made twice.
        observed_later = self._marks_on(self.later, informative & query.given.keys())
        observed_later |= self._marks_on(self.later, informative & self._chains(observed_later)[0].needs)
        self.treated, self.control = self._chains(observed_later)

        evidence = {name for name in query.given if name in network.parts and name not in self.held}
        evidence -= self.marks.keys() - self._marks_on(self.first, evidence)
        needs = network.ancestors([*self.treated.needs, *self.control.needs, *evidence], self.held)
        unstated = needs - query.given.keys() - {query.treatment}
        self.open = sorted(name for name in unstated if name not in network.parts or name in known_marks)
        known = {*query.given, *self.open, *(use_name(dynamics, act) for act in steps if act)} - query.held
        self.open += sorted(flags_with_evidence(dynamics, tick, known - at_start, unstated))
        self.observed = evidence | self._marks_on(self.first, informative.intersection(self.open))
        self.fixed = self.held.union(self.open, known_marks - self._marks_on(self.first, known_marks)) - self.observed
        self._check_is_exact(observed_later)

    def effects(self) -> Effects:
        stated = {name for name, value in self.query.given.items() if value}
        if self.first:
            stated.add(use_name(self.dynamics, self.first))
        contexts = [facts | stated for facts in self._open_contexts()]
        found = {facts: self._effects_in(facts, self.fixed, self.observed) for facts in contexts}
        if not any(found.values()):  # The given values cannot be observed together, so they are set by intervention.
            found = {facts: self._effects_in(facts, self.fixed | self.observed, ()) for facts in contexts}
        return {facts: values for facts, values in found.items() if values}

    def _chains(self, observed_later: Collection[str]) -> list[MarkovChain]:
        """The chain with the treatment, and the one without."""
        query = self.query
        without_use = [None, *self.steps[1:]]
        treated = self.steps if query.may_use(self.first) else without_use
        treats_the_use = self.first and use_name(self.dynamics, self.first) == query.treatment
        control = without_use if treats_the_use else treated
        subject = REWARD if query.outcome in query.rewards else query.outcome
        return [
            MarkovChain(self.dynamics, steps, self.tick, subject, self.held, observed_later)
            for steps in (treated, control)
        ]

    def _open_contexts(self) -> list[Facts]:
        """Where an object spawns constrains its nearnesses, but not those of the agent or of another object."""
        nears = self.dynamics.nears
        stated_kinds = {nears[name].kind for name in (self.query.treatment, *self.query.given) if name in nears}
        if self.later or (self.first and self.first.enters):  # More than one cell is read.
            anywhere = [name for name in self.open if name in self.marks or name in nears]
        else:
            anywhere = [name for name in self.open if name in nears and nears[name].kind in stated_kinds]
        support = support_at(self.dynamics, self.tick)
        return support.contexts(self.first, self.open, anywhere) or support.contexts(None, self.open, self.open)

    def _effects_in(self, facts: Facts, fixed: Collection[str], observed: Collection[str]) -> set[float]:
        network, treatment = self.dynamics.network, self.query.treatment
        kind = self.first.kind if self.first else None
        with_it = network.distribution(kind, facts | {treatment}, self.tick, self.treated.needs, fixed, observed)
        without = network.distribution(kind, facts - {treatment}, self.tick, self.control.needs, fixed, observed)
        if not with_it or not without:
            return set()
        return {
            round(self.treated.mean(with_it, left) - self.control.mean(without, left), 12)
            for left in self._ticks_left(facts)
        }

    def _ticks_left(self, facts: Facts) -> Iterator[dict[str, int]]:
        """A timer that is open may have run for any time. Past the end of the chain, its length does not matter."""
        world, steps = self.dynamics.world, len(self.steps)
        lengths = {}
        for timer in (timer for timer in world.timers if timer in facts and timer in self.open):
            is_read_at_the_end = timer == self.query.outcome and steps > 1
            horizon = steps + 1 if is_read_at_the_end else max(1, steps)
            lengths[timer] = range(1, min(world.longest(timer), horizon) + 1)
        return (dict(zip(lengths, each, strict=True)) for each in product(*lengths.values()))

    def _marks_on(self, act: Act | None, names: Iterable[str]) -> set[str]:
        """Those of the names that are marks of the act's kind."""
        return {name for name in names if act and name in self.marks and act.kind in self.marks[name].on}

    def _check_is_exact(self, observed_later: Collection[str]) -> None:
        """The chains keep each nearness and visible mark as it is. Refuse where the world would not."""
        query, network = self.query, self.dynamics.network
        self.treated.check_map_is_steady(query.given)
        self.control.check_map_is_steady(query.given)
        for name in (name for name in self.open if name in self.marks or name in self.dynamics.nears):
            advice = f"pass given={{{name!r}: 1}}, or with 0"
            if name in query.descendants:
                raise NoExactAnswer(f"{query.treatment} also acts on {query.outcome} through {name}; {advice}.")
            if self._mark_may_differ(name) if name in self.marks else self._nearness_may_differ(name):
                raise query.depends_on(f"{name}, which may differ from step to step or cell to cell; {advice}")
        wires = {wire.name for wire in self.dynamics.world.wires}
        settled = self.held.union(self.open, query.given.keys() - wires)
        for name in sorted(observed_later):
            flags = network.ancestors([name], self.held) & (network.parts.keys() - self.marks.keys())
            if unsettled := flags - settled:
                evidence = f"the evidence about {min(unsettled)} that {name} gives on the later object"
                raise query.depends_on(f"{evidence}. episode_effect estimates it by replay")

    def _mark_may_differ(self, name: str) -> bool:
        """Whether an open mark is read on two objects, or on one that is made after what it follows has changed."""
        if not self._marks_on(self.later, [name]):
            return False
        world = self.dynamics.world
        is_read_first = bool(self._marks_on(self.first, self.treated.reads[0] & {name}))
        changeable = {*world.settable, *(wire.name for wire in world.wires), *self.dynamics.nears}
        return is_read_first or not self.dynamics.network.ancestors([name]).isdisjoint(changeable)

    def _nearness_may_differ(self, name: str) -> bool:
        """Whether an open nearness is read at two cells, which takes a step that walks into an object."""
        chain = self.treated
        if not any(act and act.enters for act in chain.steps):
            return False
        if len(chain.steps) > 1:
            return True
        of_object = self.dynamics.nearness_of_object(self.first, self.tick, chain.about[0])
        of_marks = self.dynamics.network.ancestors(self.marks.keys() & chain.reads[0])
        return name in chain.nearness_of_agent(0) & (of_object | of_marks)


class _Link(NamedTuple):
    child: str
    timing: Timing
    attributes: Attributes


def _uncovered_path(query: Query, steps: int) -> list[_Link] | None:
    """A shortest path from the treatment to the outcome that an exact answer over `steps` steps does not cover.

    That is a path that runs through the map, or that takes more steps. With `after`, the agent waits for the outcome,
    so only paths through the map are uncovered.
    """
    dynamics, waits = query.dynamics, query.after is not None
    now = phases(dynamics.world, query.tick)
    first_graphs = [links_at(dynamics, at) for at in now]
    all_graphs = first_graphs + [links_at(dynamics, at) for at in phases(dynamics.world, None) if at > now[-1]]
    queue: deque[tuple[str, int, bool, list[_Link]]] = deque([(query.treatment, 0, False, [])])
    visited = set()
    while queue:
        name, taken, is_through_map, path = queue.popleft()
        if name == query.outcome and path:
            if is_through_map or (taken > steps and not waits):
                return path
            continue
        for link in _links_from(query, name, all_graphs if taken else first_graphs):
            needs_another_use = link.child in query.uses and query.uses[link.child] != query.rewards.get(query.outcome)
            is_blocked = link.child in (query.treatment, *query.held) and link.child != query.outcome
            if is_blocked or (waits and needs_another_use):
                continue
            state = link.child, min(2, taken + _STEPS[link.timing]), is_through_map or "through" in link.attributes
            if state not in visited:
                visited.add(state)
                queue.append((*state, [*path, link]))
    return None


def _links_from(query: Query, name: str, graphs: list[nx.MultiDiGraph]) -> Iterator[_Link]:
    for graph in (graph for graph in graphs if name in graph):
        for _, child, timing, attributes in graph.out_edges(name, keys=True, data=True):
            yield _Link(child, timing, attributes)
            if child == TICK_REWARD and timing == "later" and query.rewards.get(query.outcome):
                yield _Link(query.outcome, timing, attributes)  # A delayed reward is paid in any step, at any object.


def _describe_path(query: Query, path: list[_Link]) -> str:
    """The refusal of an effect of 0 beside this path."""
    mediators = []
    for child, _, attributes in path:
        if "through" in attributes:
            mediators.append(str(attributes["through"]))
        if "delay" in attributes:
            mediators.append(f"a delay of {attributes['delay']} ticks")
        mediators.append(child)
    message = (
        f"{query.treatment} acts on {query.outcome} in later steps, through {', then '.join(mediators[:-1])}. "
        "So its effect depends on what the agent does meanwhile, and episode_effect estimates it by replay."
    )
    if query.after is None:
        if not any("through" in link.attributes for link in path):
            message += " For an agent that waits some ticks for the outcome, pass after=."
        message += " For this step alone, pass after=0."
    return message


def _start_ticks(world: World, tick: int | None, after: int) -> list[int]:
    """The tick; or without one, each tick from which the rules that hold in the next steps are other than before."""
    if tick is not None:
        return phases(world, tick)
    starts = {change - step for change in phases(world, None) for step in (0, after)}
    on_ticks = [rule for rule in world.rules if not rule.kinds and rule.name not in world.ambient]
    changes = {change for rule in on_ticks for change in rule.window if 0 < change < world.ticks}
    starts |= {int(change) - step for change in changes for step in range(after)}
    if after:
        starts |= {start + 1 for start in starts}
    return sorted(start for start in starts if 0 <= start < world.ticks - after)


def _check_name(what: str, name: str, choices: Sequence[str]) -> None:
    if name not in choices:
        raise ValueError(unknown(what, name, choices))


def _check_values(given: Mapping[str, float], choices: Sequence[str]) -> None:
    for name in given:
        _check_name("variable", name, choices)
    for name, value in given.items():
        check_binary(name, value)


def _effect_modifiers(world: World, effects: Effects) -> str:
    """In words, the variables to give so that the effect has one value."""
    varying = frozenset().union(*effects) - frozenset.intersection(*effects)
    names = {
        name for facts, values in effects.items() for name in varying if effects.get(facts ^ {name}, values) != values
    }
    if not names:  # No variable changes the effect alone, so name the fewest that do together.
        first = next(iter(effects))
        differences = [first ^ other for other in effects if effects[other] != effects[first]]
        fewest = min(differences, key=len, default=varying.intersection(world.timers))
        names = set(fewest)
    listed = sorted(names)
    return f"{' and '.join(listed)}; pass given={dict.fromkeys(listed, 1)}, or with 0"
