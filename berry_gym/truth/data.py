"""Observational data: a log of play as a table, with its true graph and effects, and a confounded logging policy."""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import networkx as nx
import pandas as pd

from berry_gym.adapters import simulated
from berry_gym.agents.protocol import Agent
from berry_gym.engine.legend import STEPS, Legend
from berry_gym.engine.simulation import Simulation
from berry_gym.engine.view import Body, Object, ObjectIndex, View
from berry_gym.language.mistakes import FORAGER_BASE_CHANCE, check_temptations
from berry_gym.language.network import NoExactAnswer
from berry_gym.language.rules import Scale
from berry_gym.language.transition_model import REWARD, Act, Facts, TransitionModel
from berry_gym.language.variables import holding
from berry_gym.language.world import Cell
from berry_gym.play import play
from berry_gym.truth.contexts import phases, reward_name, support_at, table_of, transition_model_of, use_name
from berry_gym.truth.effects import check_binary
from berry_gym.truth.graph import Link, latent_projection
from berry_gym.truth.markov_chain import MarkovChain
from berry_gym.truth.mechanisms import Timing, mark_links, mechanisms_at
from berry_gym.types import Observation
from berry_gym.validation import unknown

FORWARD, LEFT, RIGHT = range(3)
PolicyInputs = Callable[[str], Sequence[str]] | None
"""From a kind, the marks that decide whether the logging policy uses such an object. None if they are unknown."""


class _Row(NamedTuple):
    """One chance to use an object, and what came of it."""

    episode: int
    tick: int
    act: Act
    facts: Facts
    used: bool
    reward: float
    after: Facts
    """The items and flags that hold after the step, and the timers that it started."""
    is_first: bool
    """Whether no earlier row is of the same object."""


class _Logged(NamedTuple):
    """The rows of every kind."""

    dynamics: TransitionModel
    legend: Legend
    rows: Sequence[_Row]
    policy_inputs: PolicyInputs


class Data:
    """Observational data from `collect`: a `table`, its true causal `graph`, and the exact `effect`s in it.

    Attributes:
        kinds: The kinds of object that `of` takes.
    """

    def __init__(self, log: _Logged, act: Act) -> None:
        dynamics, legend = log.dynamics, log.legend
        self.kinds = [use_name(dynamics, each).removeprefix("use_") for each in dynamics.acts]
        self._log = log
        self._dynamics = dynamics
        self._act = act
        self._rows = [row for row in log.rows if row.act == act]
        self._use = use_name(dynamics, act)
        self._kind = self._use.removeprefix("use_")
        self._reward = reward_name(dynamics, act)
        of_draw = {flag for choice in legend.choices for flag in choice.flags}  # They are the same in each row.
        self._variables = [name for name in dict.fromkeys([*legend.variables, *dynamics.nears]) if name not in of_draw]
        links = _links_of(dynamics, act, "step", phases(dynamics.world, None))
        self._links = [(parent, child) for parent, child in links if child not in dynamics.network.hidden]
        outcomes = [child for _, child in self._links if child in self._variables]
        self._outcome_columns = {
            name: f"started_{name}" if name in legend.timers else f"next_{name}" for name in outcomes
        }

    def of(self, kind: str) -> Data:
        """The data of another kind of object, from the same log.

        Raises:
            ValueError: If `kind` is not among `kinds`.
        """
        if kind not in self.kinds:
            raise ValueError(unknown("kind", kind, self.kinds))
        return Data(self._log, self._dynamics.acts[self.kinds.index(kind)])

    def first_chances(self) -> Data:
        """The data with only each object's first row.

        An object that is left can be met again. Its further rows make independent marks look dependent, can bias an
        instrument, and weight the average treatment effect toward the objects that are left.

        The first rows of one episode still share its map and flags, so cluster standard errors by `episode`.
        """
        return Data(self._log._replace(rows=[row for row in self._log.rows if row.is_first]), self._act)

    def __repr__(self) -> str:
        return f"{len(self._rows):,} chances to use {self._kind}, with {', '.join(self.table.columns)}"

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each chance to use an object, taken or not. Every column is numeric.

        The variables have their values from before the action. An item or a flag that is also an outcome has a second
        column, `next_<name>`, and such a timer has `started_<name>`. That keeps `graph` acyclic.
        """
        rows = []
        for row in self._rows:
            before = [int(name in row.facts) for name in self._variables]
            after = [int(name in row.after) for name in self._outcome_columns]
            rows.append((row.episode, row.tick, *before, int(row.used), row.reward, *after))
        outcomes = [self._reward, *self._outcome_columns.values()]
        return table_of(rows, ["episode", "tick", *self._variables, self._use, *outcomes])

    @cached_property
    def graph(self) -> nx.DiGraph:
        """The true DAG over the table's columns.

        It includes the logging policy's edges into the use. The forager's come from a mark named `smell` and from marks
        with `tempts`. The random policy has none, so the plain difference of means is right, and DoWhy's propensity
        methods refuse. Any other policy gets an edge from every variable that it can see. Those edges are marked
        `possible`, because what that policy responds to is unknown.

        A hidden common cause of two columns is a node with no column, which is how DoWhy takes a hidden confounder.
        Such a node has the attribute `hidden`.
        """
        world = self._dynamics.world
        marks = [mark.name for mark in world.marks if self._act.kind in mark.on]
        graph = nx.DiGraph()
        graph.add_nodes_from(self.table.columns)
        graph.add_edges_from((parent, self._outcome_columns.get(child, child)) for parent, child in self._links)
        graph.add_edges_from(_links_of(self._dynamics, None, "at once", phases(world, None)))
        graph.add_edges_from((cause, mark) for cause, mark in mark_links(world) if mark in marks)
        if self._log.policy_inputs:
            graph.add_edges_from((name, self._use) for name in self._log.policy_inputs(self._act.kind))
        else:
            seen = [name for name in self._log.legend.variables if name in self.table]
            graph.add_edges_from(((name, self._use) for name in seen), possible=True)
        hidden = self._dynamics.network.hidden.intersection(graph)
        graph.add_nodes_from(hidden, hidden=True)
        confounders = {name for name in hidden if latent_projection(graph, hidden - {name}).out_degree(name) > 1}
        return latent_projection(graph, hidden - confounders)

    def effect(
        self, treatment: str, outcome: str, treatment_value: float = 1, given: Mapping[str, float] | None = None
    ) -> float:
        """The exact average treatment effect (ATE) over the table's rows, or a conditional one (CATE) over some.

        Each row has an expected effect, given all its other variables, hidden ones included. The answer is the mean of
        those effects, so it varies with the sample.

        If the treatment is not the use, each row keeps its logged use. For example, `near_water` has no effect on
        `reward_blue` in a row whose berry was left. With `given={"use_blue": 1}`, only the eaten berries count.

        Args:
            treatment: The column of the use, or of a variable.
            outcome: The column of the reward, or a `next_` or `started_` column.
            treatment_value: 0 or 1. The effect is measured against 0.
            given: Values of the use or of variables. Only the rows that have them count. A given variable that the
                treatment affects is held at its value, which makes the answer a controlled direct effect.

        Returns:
            The mean of the effects in the rows.

        Raises:
            ValueError: For an unknown column, if there is no such row, or if the treatment also acts through a column
                that is not given. A confounder does so, because it changes the use.
        """
        given = given or {}
        subjects = {column: name for name, column in self._outcome_columns.items()} | {self._reward: REWARD}
        if outcome == self._use:
            raise ValueError(
                f"An effect on {outcome} comes from the logging policy, and not from the world's rules. "
                "help(berry_gym.collect) gives the forager's propensities."
            )
        treatments = [self._use, *self._variables]
        asked = [("treatment", treatment, treatments), ("outcome", outcome, list(subjects))]
        for what, name, choices in [*asked, *(("variable", name, treatments) for name in given)]:
            if name not in choices:
                raise ValueError(f"{unknown(what, name, choices)} For another kind of object, use data.of(kind).")
        for name, value in [(treatment, treatment_value), *given.items()]:
            check_binary(name, value)
        contexts = [(row.facts | {self._use} if row.used else row.facts, row.tick) for row in self._rows]
        contexts = [(facts, tick) for facts, tick in contexts if all((name in facts) == given[name] for name in given)]
        if not contexts:
            condition = f" with {dict(given)}" if given else ""
            raise ValueError(f"The log holds no chance to use {self._kind}{condition}; collect more steps.")
        held = given.keys() - {treatment}
        self._check_is_direct(treatment, outcome, held)
        if self._dynamics.world.delays and self._dynamics.world.find(Scale):
            raise NoExactAnswer("The log does not show where a Scale met a delayed reward, so no effect is exact.")
        phase_of = self._dynamics.phase
        tick_in = {phase_of(tick): tick for _, tick in contexts}
        groups = Counter((facts, phase_of(tick)) for facts, tick in contexts)
        total = sum(
            count * self._effect_in(facts, tick_in[phase], treatment, subjects[outcome], held)
            for (facts, phase), count in groups.items()
        )
        return total / len(contexts) * treatment_value

    def _check_is_direct(self, treatment: str, outcome: str, held: set[str]) -> None:
        """Refuse a treatment that also acts through a node that is not held."""
        graph = nx.restricted_view(self.graph, held, [])
        for child in graph.successors(treatment):
            if child != outcome and nx.has_path(graph, child, outcome):
                advice = f"For the direct effect, pass given={{{child!r}: 1}}, or with 0."
                if child not in self.table:
                    advice = "truth.effect gives the effect on an object that is used."
                raise NoExactAnswer(
                    f"{treatment} acts on {outcome} through {child}, and a log gives no exact total effect. {advice}"
                )

    def _effect_in(self, context: Facts, tick: int, treatment: str, subject: str, held: set[str]) -> float:
        """The effect in one row. Hidden variables keep their logged values, unless they descend from the treatment."""
        network = self._dynamics.network
        fixed = network.parts.keys() - (network.descendants(treatment) - held)
        means = []
        for facts in (context | {treatment}, context - {treatment}):
            step = MarkovChain(self._dynamics, [self._act if self._use in facts else None], tick, subject)
            if self._act.enters and (nears := step.nearness_of_agent(0)):
                raise NoExactAnswer(
                    f"A rule on ticks reads the agent's {min(nears)}, and the rows have that of the object that it "
                    "walks into. truth.effect takes both as given."
                )
            means.append(step.mean(network.distribution(self._act.kind, facts, tick, step.needs, fixed)))
        return round(means[0] - means[1], 12)


class _Opportunity(NamedTuple):
    """An object that an agent could use in the next step, by `action`."""

    number: int
    body: Body
    thing: Object
    act: Act
    action: int
    facts: Facts


class Log:
    """Plays a simulation, and records each chance to use an object."""

    def __init__(self, simulation: Simulation) -> None:
        self.simulation = simulation
        self.view = View(simulation)
        self.objects = ObjectIndex(simulation)
        self.bodies: list[Body] = []
        """With `objects`, the state on which the next actions are chosen."""
        self.episodes = 0
        self.steps = 0
        self._rows: list[_Row] = []
        self._met: set[Object] = set()

    @cached_property
    def _dynamics(self) -> TransitionModel:
        """The rules of the first episode."""
        return transition_model_of(self.view.plain_world, self.simulation.bodies > 1)

    def play(self, seed: int, actor: Agent, listeners: Sequence[Agent], limit: int) -> float:
        """Play one episode. Returns its reward, as a mean over the agents."""
        self.simulation.seed(seed)
        self.simulation.reset()
        if self.view.choices != dict(self._dynamics.world.chosen):
            raise NoExactAnswer(
                f"These episodes of {self.view.world.name} have different draws of its rules, so no one graph is true "
                "of them. Collect from the env, which plays the draw of its last reset."
            )
        self._met.clear()
        reward = 0.0
        self.bodies = self.view.bodies()
        opportunities = self._opportunities()
        for _ in play(simulated(self.simulation, limit), actor, listeners):
            self.bodies = self.view.bodies()
            for opportunity in opportunities:
                self._record(opportunity)
            opportunities = self._opportunities()
            reward += sum(self.simulation.rewards[0].tolist()) / len(self.bodies)
            self.steps += 1
        self.episodes += 1
        return reward

    def data(self, policy_inputs: PolicyInputs, kind: str | None) -> Data:
        """The rows of one kind. Without a kind, of the first whose outcomes depend on a context."""
        dynamics, last = self._dynamics, phases(self._dynamics.world, None)[-1]
        if not dynamics.acts:
            raise ValueError(f"{self.simulation.world.name} has no object to use, so there is nothing to collect.")
        with_a_cause = {mark for _, mark in mark_links(dynamics.world)}
        heeded = {name for act in dynamics.acts for name in policy_inputs(act.kind)} if policy_inputs else set()
        noise = dynamics.network.hidden - with_a_cause - heeded
        context_dependent = (
            act
            for act in support_at(dynamics, last).acts()
            for parent, child in _links_of(dynamics, act, "step", [last])
            if parent not in (use_name(dynamics, act), child, *noise)
        )
        first = next(chain(context_dependent, support_at(dynamics, last).acts(), dynamics.acts))
        data = Data(_Logged(dynamics, self.simulation.legend, self._rows, policy_inputs), first)
        return data.of(kind) if kind else data

    def _opportunities(self) -> list[_Opportunity]:
        self.objects.update()
        self._met = self.objects.still_there(self._met)
        objects = self.objects.by_cell
        return [
            _Opportunity(number, body, thing, act, action, self.view.contexts(thing) | body.facts | self.view.flags)
            for number, body in enumerate(self.bodies)
            if body.alive
            for cell, enters, action in _within_reach(self.view.legend, body)
            if (thing := objects.get(cell)) and (act := Act(thing.kind, enters)) in self._dynamics.acts
        ]

    def _record(self, opportunity: _Opportunity) -> None:
        number, before, thing, act, action, facts = opportunity
        used = bool(self.simulation.actions[0, number] == action)
        if bool(self.simulation.used[0, number]) != used:
            return  # The step was spent on another object, or another agent took this one.
        body = self.bodies[number]
        started = [timer for timer, left in body.timers.items() if left != before.timers.get(timer, 0) - 1]
        after = holding(body.items).union(started, self.view.flags)
        reward = float(self.simulation.rewards[0, number])
        is_first = thing not in self._met
        self._rows.append(_Row(self.episodes, self.view.tick - 1, act, facts, used, reward, after, is_first))
        self._met.add(thing)


class Forager:
    """A scripted policy whose logs are confounded on purpose. It walks from object to object.

    Its propensity to use an object is 0.9, or 0.1 if the object has the mark `smell`. For a kind whose marks have
    `tempts`, hidden or not, the propensity is 0.05 plus the `tempts` of each mark that the object has.
    """

    AVOIDS = "smell"

    def __init__(self, log: Log, seed: int) -> None:
        view = log.view
        check_temptations(view.world)  # A stored world has skipped this check.
        self._log = log
        self._view = view
        self._rng = random.Random(seed)
        self._visited: dict[int, set[Object]] = {}
        self._tempting = [mark for mark in view.world.marks if mark.tempts is not None]

    def inputs(self, kind: str) -> list[str]:
        """The marks that its propensity to use an object of this kind depends on."""
        if tempting := [mark for mark in self._tempting if kind in mark.on]:
            return [mark.name for mark in tempting if mark.tempts]
        return [mark.name for mark in self._view.world.marks if kind in mark.on and mark.name == self.AVOIDS]

    def __call__(self, observation: Observation, body: int = 0) -> int:
        view, me, objects = self._view, self._log.bodies[body], self._log.objects.by_cell
        acts = view.dynamics().acts
        usable_kinds = {act.kind for act in acts}
        usable = [thing for thing in objects.values() if thing.kind in usable_kinds]
        visited = self._visited[body] = self._log.objects.still_there(self._visited.get(body, ()) if view.tick else ())
        if len(visited) == len(usable):  # It comes back to what lasts, such as a bench.
            visited -= {thing for thing in usable if thing.lasts_for_ever}
        allowed = list(range(len(view.legend.actions) - 1))
        for cell, enters, action in _within_reach(view.legend, me):
            if cell in objects and Act(objects[cell].kind, enters) in acts:
                visited.add(objects[cell])
                if self._rng.random() < self._propensity(objects[cell]):
                    return action
                allowed = [move for move in allowed if move != action]
        x, y = me.x, me.y
        unvisited = [
            (abs(each.x - x) + abs(each.y - y), each.y, each.x, each) for each in usable if each not in visited
        ]
        target = min(unvisited)[-1] if unvisited else None
        beside = [thing for dx, dy in STEPS if (thing := objects.get((x + dx, y + dy)))]
        blocked = {(thing.x, thing.y) for thing in beside if thing.kind not in view.legend.things and thing != target}
        if self._tempting:  # A second row of an object that it has left would make the marks dependent.
            blocked |= {(thing.x, thing.y) for thing in visited}
        moves = self._moves(me, target, blocked, is_on_an_object=(x, y) in objects)
        return self._rng.choice([move for move in moves if move in allowed] or allowed or [0])

    def _propensity(self, thing: Object) -> float:
        if tempting := [mark for mark in self._tempting if thing.kind in mark.on]:
            return FORAGER_BASE_CHANCE + sum(mark.tempts or 0 for mark in tempting if mark.name in thing.marks)
        return 0.1 if self.AVOIDS in thing.marks else 0.9

    def _moves(self, me: Body, target: Object | None, blocked: set[Cell], is_on_an_object: bool) -> list[int]:
        """The actions to choose from: mostly toward the target, and at times anywhere, to get round what blocks."""
        width, height = self._view.world.size
        cells = [(me.x + dx, me.y + dy) for dx, dy in STEPS]
        ways = [way for way, (x, y) in enumerate(cells) if 0 <= x < width and 0 <= y < height and (x, y) not in blocked]
        if not is_on_an_object:  # From an object any way will do, since lingering there would repeat its row.
            if target and self._rng.random() > 0.1:
                east, south = target.x - me.x, target.y - me.y
                ways = [way for way in ways if STEPS[way][0] * east + STEPS[way][1] * south > 0] or ways
            else:
                ways = self._rng.sample(ways, min(1, len(ways)))
        if self._view.legend.movement == "compass":
            return ways
        if me.heading in ways:
            return [FORWARD]
        return [LEFT if (me.heading - 1) % 4 in ways else RIGHT]


def _links_of(dynamics: TransitionModel, act: Act | None, timing: Timing, ticks: Sequence[int]) -> list[Link]:
    """Each (parent, child) that may hold at this act in one of the ticks. A variable may be its own parent."""
    mechanisms = [
        each for tick in ticks for each in mechanisms_at(dynamics, tick) if (each.act, each.timing) == (act, timing)
    ]
    return sorted({(parent, child) for each in mechanisms for parent in each.parents for child in each.children})


def _within_reach(legend: Legend, body: Body) -> list[tuple[Cell, bool, int]]:
    """Each cell that one action touches, whether by walking into it, and that action."""
    ways = enumerate(STEPS) if legend.movement == "compass" else [(FORWARD, STEPS[body.heading])]
    walks = [((body.x + dx, body.y + dy), True, action) for action, (dx, dy) in ways]
    return [((body.x, body.y), False, len(legend.actions) - 1), *walks]
