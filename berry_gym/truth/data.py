"""Play as a table for causal inference, with the true graph and effects beside it."""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import networkx as nx
import pandas as pd

from berry_gym.adapters import simulated
from berry_gym.agents.protocol import Agent
from berry_gym.engine.legend import STEPS, Legend
from berry_gym.engine.simulation import Simulation
from berry_gym.engine.view import Body, Object, View
from berry_gym.language.mistakes import FORAGER_BASE_CHANCE, check_temptations
from berry_gym.language.network import NoExactAnswer
from berry_gym.language.rules import Scale
from berry_gym.language.transition_model import REWARD, Act, Facts, TransitionModel
from berry_gym.language.variables import holding
from berry_gym.play import play
from berry_gym.truth.contexts import phases, reward_name, support_at, table_of, transition_model_of, use_name
from berry_gym.truth.graph import without
from berry_gym.truth.markov_chain import Course
from berry_gym.truth.mechanisms import Timing, mark_links, mechanisms_at
from berry_gym.validation import unknown


class Chance(NamedTuple):
    """One chance to use an object."""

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


@dataclass(frozen=True, repr=False)
class Data:
    """The chances to use one kind of object. `of` gives another kind's from the same log."""

    _dynamics: TransitionModel
    _legend: Legend
    _chances: Sequence[Chance]
    _heeded: Sequence[str]
    """The variables that the logging policy may have looked at."""
    _act: Act

    @property
    def kinds(self) -> list[str]:
        return [self._label(act) for act in self._dynamics.acts]

    def of(self, kind: str) -> Data:
        if kind not in self.kinds:
            raise ValueError(unknown("kind", kind, self.kinds))
        return replace(self, _act=self._dynamics.acts[self.kinds.index(kind)])

    def first_chances(self) -> Data:
        """One row an object. Those that a policy leaves are met again, which ties their marks to each other."""
        return replace(self, _chances=[chance for chance in self._chances if chance.is_first])

    def __repr__(self) -> str:
        return f"{len(self._rows):,} chances to use {self._label(self._act)}, with {', '.join(self.table.columns)}"

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each chance, taken or not, with the contexts from before the action. Every column is numbers."""
        use, reward, updated = (
            use_name(self._dynamics, self._act),
            reward_name(self._dynamics, self._act),
            self._updated,
        )
        rows = [
            (
                c.episode,
                c.tick,
                *(int(v in c.facts) for v in self._variables),
                int(c.used),
                c.reward,
                *(int(name in c.after) for name in updated),
            )
            for c in self._rows
        ]
        return table_of(rows, ["episode", "tick", *self._variables, use, reward, *updated.values()])

    @cached_property
    def graph(self) -> nx.DiGraph:
        """The true graph over the table's columns, with the edges of the logging policy, of wires and of marks.

        A hidden common cause of two columns is a node too, and no column: that is how DoWhy takes a confounder.
        """
        world = self._dynamics.world
        graph: Any = nx.DiGraph()
        graph.add_nodes_from(self.table.columns)
        graph.add_edges_from((parent, self._updated.get(child, child)) for parent, child in self._links)
        graph.add_edges_from(_links_of(self._dynamics, None, "at once", phases(world, None)))
        own = [mark.name for mark in world.marks if self._act.kind in mark.on]
        graph.add_edges_from((cause, mark) for cause, mark in mark_links(world) if mark in own)
        heeded = [name for name in self._heeded if name in self.table or name in own]
        graph.add_edges_from((name, use_name(self._dynamics, self._act)) for name in heeded)
        hidden = self._dynamics.network.hidden.intersection(graph)
        confounders = {name for name in hidden if without(graph, hidden - {name}).out_degree(name) > 1}
        return without(graph, hidden - confounders)

    def effect(self, treatment: str, outcome: str, treatment_value: float = 1) -> float:
        """The mean of the exact effect in each row, with all else as it was there, the use included."""
        use, outcomes = use_name(self._dynamics, self._act), {column: name for name, column in self._updated.items()}
        outcomes[reward_name(self._dynamics, self._act)] = reward_name(self._dynamics, self._act)
        if outcome == use:
            raise ValueError(f"An effect on {use} comes from the logging policy, so the rules alone do not say.")
        for what, name, choices in (("treatment", treatment, [use, *self._variables]), ("outcome", outcome, outcomes)):
            if name not in choices:
                raise ValueError(f"{unknown(what, name, choices)} For another kind of object, use data.of(kind).")
        if treatment_value not in (0, 1):
            raise ValueError(f"{treatment} is 0 or 1, not {treatment_value!r}.")
        if not self._rows:
            raise ValueError(f"The log holds no chance to use {self._label(self._act)}; collect more steps.")
        if between := [
            n for n in self.graph.successors(treatment) if n != outcome and nx.has_path(self.graph, n, outcome)
        ]:
            raise NoExactAnswer(
                f"{treatment} also acts on {outcome} through {between[0]}, so the rules alone do not say."
            )
        if self._dynamics.world.delays and self._dynamics.world.find(Scale):
            raise NoExactAnswer("A delayed gain may have been scaled in any row, so the rules alone do not say.")
        first_ticks = {self._dynamics.phase(chance.tick): chance.tick for chance in self._rows}
        groups = Counter((c.facts | ({use} if c.used else set()), self._dynamics.phase(c.tick)) for c in self._rows)
        subject = outcomes[outcome] if outcome in self._updated.values() else REWARD
        total = sum(
            rows * self._contrast(treatment, subject, facts, first_ticks[phase])
            for (facts, phase), rows in groups.items()
        )
        return total / len(self._rows) * treatment_value

    def _contrast(self, treatment: str, subject: str, facts: Facts, tick: int) -> float:
        """What is hidden counts as it fell, since play can favour some; but for what the treatment sways."""
        network = self._dynamics.network
        fixed = network.parts.keys() - network.descendants(treatment)
        means = []
        for each in (facts | {treatment}, facts - {treatment}):
            is_used = use_name(self._dynamics, self._act) in each
            course = Course(self._dynamics, [self._act if is_used else None], tick, subject)
            if self._act.enters and (
                nears := self._dynamics.nearness_of_agent(course.steps[0], tick, course.abouts[0])
            ):
                raise NoExactAnswer(
                    f"A rule on ticks reads the agent's {min(nears)}, and the rows have that of the object that it "
                    "walks into. truth.effect takes both as given."
                )
            means.append(course.mean(network.distribution(self._act.kind, each, tick, course.needs, fixed)))
        return round(means[0] - means[1], 12)

    def _label(self, act: Act) -> str:
        return use_name(self._dynamics, act).removeprefix("use_")

    @cached_property
    def _rows(self) -> list[Chance]:
        return [chance for chance in self._chances if chance.act == self._act]

    @cached_property
    def _links(self) -> list[tuple[str, str]]:
        links = _links_of(self._dynamics, self._act, "step", phases(self._dynamics.world, None))
        return [link for link in links if link[1] not in self._dynamics.network.hidden]

    @cached_property
    def _variables(self) -> list[str]:
        return list(dict.fromkeys([*self._legend.variables, *self._dynamics.nears]))

    @cached_property
    def _updated(self) -> dict[str, str]:
        """The variables that are outcomes here, with their columns. A table needs two names to stay acyclic."""
        children = dict.fromkeys(child for _, child in self._links if child in self._variables)
        return {name: f"started_{name}" if name in self._legend.timers else f"next_{name}" for name in children}


class Offer(NamedTuple):
    """An object that a body could use in the next step."""

    number: int
    body: Body
    thing: Object
    act: Act
    action: int
    facts: Facts


class Log:
    """Plays a game, and notes each chance to use an object."""

    def __init__(self, game: Simulation) -> None:
        self.game = game
        self.view = View(game)
        self.chances: list[Chance] = []
        self.episodes = 0
        self.steps = 0
        self._dynamics = transition_model_of(game.world, game.bodies > 1)
        self._met: set[Object] = set()

    def play(self, seed: int, actor: Agent, listeners: Sequence[Agent], limit: int) -> float:
        """One episode. Returns its reward, as a mean over the bodies."""
        self.game.seed(seed)
        self.game.reset()
        self._met.clear()
        reward = 0.0
        offers = self._offers()
        for _ in play(simulated(self.game, limit), actor, listeners):
            for offer in offers:
                self._note(*offer)
            offers = self._offers()
            reward += float(self.game.rewards[0].mean())
            self.steps += 1
        self.episodes += 1
        return reward

    def _offers(self) -> list[Offer]:
        objects = {(thing.x, thing.y): thing for thing in self.view.objects()}
        self._met.intersection_update(objects.values())
        return [
            Offer(number, body, thing, act, action, self.view.contexts(thing) | body.facts | self.view.flags)
            for number, body in enumerate(self.view.bodies())
            if body.alive
            for cell, enters, action in within_reach(self.view.legend, body)
            if (thing := objects.get(cell)) and (act := Act(thing.kind, enters)) in self._dynamics.acts
        ]

    def _note(self, number: int, before: Body, thing: Object, act: Act, action: int, facts: Facts) -> None:
        used = bool(self.game.actions[0, number] == action)
        # A step spent on another object says nothing of this one, and nor does a contest that was lost.
        if bool(self.game.used[0, number]) == used:
            body = self.view.body(number)
            started = [timer for timer, left in body.timers.items() if left != before.timers.get(timer, 0) - 1]
            after = holding(body.items).union(started, self.view.flags)
            tick = self.view.tick - 1
            reward = float(self.game.rewards[0, number])
            self.chances.append(Chance(self.episodes, tick, act, facts, used, reward, after, thing not in self._met))
            self._met.add(thing)

    def data(self, heeded: Sequence[str], kind: str | None) -> Data:
        """Without a kind, the first whose outcomes depend on a context."""
        dynamics, last = self._dynamics, phases(self.game.world, None)[-1]
        if not dynamics.acts:
            raise ValueError(f"{self.game.world.name} has no object to use, so there is nothing to collect.")
        led = {mark for _, mark in mark_links(dynamics.world)}
        idle = dynamics.network.hidden - led - set(heeded)
        telling = (
            act
            for act in support_at(dynamics, last).acts()
            for parent, child in _links_of(dynamics, act, "step", [last])
            if parent not in (use_name(dynamics, act), child, *idle)
        )
        data = Data(dynamics, self.game.legend, self.chances, heeded, next(telling, dynamics.acts[0]))
        return data.of(kind) if kind else data


def _links_of(
    dynamics: TransitionModel, act: Act | None, timing: Timing, ticks: Sequence[int]
) -> list[tuple[str, str]]:
    """Each (parent, child) that may hold at this act in one of the ticks. A variable may be its own parent."""
    mechanisms = [
        each for tick in ticks for each in mechanisms_at(dynamics, tick) if (each.act, each.timing) == (act, timing)
    ]
    return sorted({(parent, child) for each in mechanisms for parent in each.parents for child in each.children})


def within_reach(legend: Legend, body: Any) -> list[tuple[tuple[int, int], bool, int]]:
    """Each cell that one action touches, whether by walking into it, and that action."""
    ways = enumerate(STEPS) if legend.movement == "compass" else [(0, STEPS[body.heading])]
    walks = [((body.x + dx, body.y + dy), True, action) for action, (dx, dy) in ways]
    return [((body.x, body.y), False, len(legend.actions) - 1), *walks]


# The scripted forager, whose logs are confounded on purpose.


class Forager:
    """Walks from object to object. At each chance it uses one 9 times in 10, but 1 time in 10 if it has a smell.

    Where marks tempt it, hidden or not, it uses an object 1 time in 20, and each of the object's marks adds to that.
    """

    AVOIDS = "smell"

    def __init__(self, view: View, seed: int) -> None:
        check_temptations(view.world)  # A stored world has skipped it.
        self._view, self._draws = view, random.Random(seed)
        self._passed: dict[int, set[Object]] = {}
        self._tempting = [mark for mark in view.world.marks if mark.tempts is not None]
        self.heeds = [self.AVOIDS, *(mark.name for mark in self._tempting)]

    def _chance(self, thing: Object) -> float:
        if tempting := [mark for mark in self._tempting if thing.kind in mark.on]:
            return FORAGER_BASE_CHANCE + sum(mark.tempts or 0 for mark in tempting if mark.name in thing.marks)
        return 0.1 if self.AVOIDS in thing.marks else 0.9

    def __call__(self, observation: Any, body: int = 0) -> int:
        view, me, draws = self._view, self._view.body(body), self._draws
        acts, objects = view.dynamics().acts, {(thing.x, thing.y): thing for thing in view.objects()}
        usable = [thing for thing in objects.values() if any(act.kind == thing.kind for act in acts)]
        passed = self._passed.setdefault(body, set())
        passed.intersection_update(usable if view.tick else ())
        if passed.issuperset(usable):  # it comes back to what lasts, such as a bench
            passed -= {thing for thing in usable if thing.lasts_for_ever}
        walks = list(range(len(view.legend.actions) - 1))
        for cell, enters, action in within_reach(view.legend, me):
            if cell in objects and Act(objects[cell].kind, enters) in acts:
                passed.add(objects[cell])
                if draws.random() < self._chance(objects[cell]):
                    return action
                walks = [walk for walk in walks if walk != action]
        waiting = [thing for thing in usable if thing not in passed]
        target = min(waiting, key=lambda thing: abs(thing.x - me.x) + abs(thing.y - me.y), default=None)
        blocked = {cell for cell, thing in objects.items() if thing.kind not in view.legend.things and thing != target}
        if self._tempting:  # A second row of an object that it has left would tie the marks to each other.
            blocked |= {(thing.x, thing.y) for thing in passed}
        width, height = view.world.size
        cells = {way: (me.x + dx, me.y + dy) for way, (dx, dy) in enumerate(STEPS)}
        ways = [way for way, (x, y) in cells.items() if 0 <= x < width and 0 <= y < height and (x, y) not in blocked]
        # It does not linger on what it left, which would repeat the row; and stumbling gets it round what blocks.
        if target and (me.x, me.y) not in objects and draws.random() > 0.1:
            closer = [w for w in ways if STEPS[w][0] * (target.x - me.x) + STEPS[w][1] * (target.y - me.y) > 0]
            ways = closer or ways
        elif (me.x, me.y) not in objects:
            ways = draws.sample(ways, min(1, len(ways)))
        if view.legend.movement == "turn":
            ways = [0 if me.heading in ways else 1 if (me.heading - 1) % 4 in ways else 2]
        return draws.choice([way for way in ways if way in walks] or walks or [0])
