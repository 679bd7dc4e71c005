"""Plans by a beam search over errands, which the real kernel plays ahead with fresh noise.

An errand is to go to one of the nearest objects of a kind and use it, or to wait or stroll a little. A plan is worth
what it earns and what would follow if the agent then only waited. What each errand adds is discounted by its end.
It sees all that is hidden now, and no coin that is still to be tossed.
"""

from __future__ import annotations

from collections import deque
from dataclasses import replace
from typing import Any, NamedTuple

import networkx as nx
import numpy as np

from baselines.walking.approaches import approach
from baselines.walking.records import NONE
from berry_gym import View
from berry_gym.worlds import Chance

DISCOUNT = 0.97
DEPTH = 4
"""Errands in a plan; more where a reward needs more uses."""
RANKS = 3
"""The nearest objects of each kind, to which errands lead."""
BEAM = 8
"""Plans that are kept for their worth. Those that first bring some state about are kept too."""
PARTICLES = 16
"""Futures of each plan, where a rule has a coin."""
STROLL = 4
LONGEST_WAY = 96
LONGEST_WAIT = 300
MOST_CELLS = 1024
MOST_NEEDED = 5
"""Kinds of use that one reward may need. The beam then holds each set of them."""
MOST_ACTS = 12


def beyond_lookahead(view: View, graph: nx.DiGraph) -> str | None:
    width, height = view.world.size
    if width * height > MOST_CELLS:
        return f"its rules need playing ahead, which stops at maps of {MOST_CELLS:,} cells"
    if (acts := len(view.reading().acts)) > MOST_ACTS:
        return f"there are {acts} kinds of use, and it weighs at most {MOST_ACTS}"
    if (needed := _uses_needed(graph)) > MOST_NEEDED:
        return f"a reward may need {needed} kinds of use, and it looks at most {MOST_NEEDED} ahead"
    if (delay := max((each.ticks for each in view.world.delays), default=0)) > LONGEST_WAIT:
        return f"an effect comes after {delay} ticks, and it looks at most {LONGEST_WAIT} ahead"
    return None


def _rewards_in(graph: nx.DiGraph) -> list[str]:
    return [node for node in graph if node.startswith("reward_")]


def _uses_needed(graph: nx.DiGraph) -> int:
    ancestors = (nx.ancestors(graph, reward) for reward in _rewards_in(graph))
    return max((sum(node.startswith(("use_", "enter_")) for node in nodes) for nodes in ancestors), default=0)


class Beam(NamedTuple):
    """A row for each plan, and in `earned` and `prospect` a column for each of its futures."""

    futures: Any
    earned: np.ndarray
    prospect: np.ndarray
    """What it has earned, and would go on to earn by waiting."""
    worths: np.ndarray
    """Before its first errand and after each, as a mean over its futures."""
    discounts: np.ndarray
    """At the same moments."""
    first: np.ndarray
    """The number of its first errand."""

    @property
    def worth(self) -> np.ndarray:
        return self.worths[:, -1]

    def going_rate(self) -> float:
        """What earning for ever is worth, at the best pace that a plan keeps up in both of its halves."""
        moments = [0, self.worths.shape[1] // 2, -1]
        spans = np.maximum(-np.diff(self.discounts[:, moments]), 1e-9)
        return max(0.0, float((np.diff(self.worths[:, moments]) / spans).min(axis=1).max()))


class Lookahead:
    def __init__(self, view: View, ignore: tuple[str, ...], graph: nx.DiGraph) -> None:
        world = view.world
        legend = view.legend
        self.plans: dict[int, tuple[int, deque[int]]] = {}
        """For each body, the tick of its next action, and the rest of its errand."""
        self._view = view
        self._ignore = ignore
        self._compass = legend.movement == "compass"
        self._depth = max(DEPTH, _uses_needed(graph) + 2)
        own_rules = [rule for rule in world.rules if rule.name not in world.ambient]
        world_without_growth = replace(world, rules=own_rules)
        has_coins = any(0 < coin.probability < 1 for coin in world_without_growth.find(Chance))
        self._particles = PARTICLES if has_coins else 1
        self._acts = view.reading().acts
        self._act_numbers = np.full((1 + len(legend.kinds), 2), NONE)
        for number, act in enumerate(self._acts):
            self._act_numbers[1 + legend.kinds.index(act.kind), int(act.enters)] = number
        self._blocks = np.array([False, *(kind not in legend.things for kind in legend.kinds)])
        self._search = np.zeros((4, 4 * world.size[0] * world.size[1]), np.int64)
        leading = set().union(*(nx.ancestors(graph, reward) for reward in _rewards_in(graph)))
        variables = [*(f"holds_{item}" for item in world.items), *world.timers, *(flag.name for flag in world.flags)]
        self._states = [name for name in variables if name in leading]
        self._changes_the_map = any("through" in attributes for *_, attributes in graph.edges(data=True))
        self._has_ticks = any(not rule.kinds for rule in own_rules)
        self._wait = LONGEST_WAIT if self._has_ticks else max((delay.ticks for delay in world.delays), default=0)

    def act(self, body: int) -> int:
        tick, actions = self.plans.get(body, (NONE, deque()))
        if tick != self._view.tick or not actions:
            actions = deque(self._plan(body))
        self.plans[body] = self._view.tick + 1, actions
        return actions.popleft()

    def _plan(self, body: int) -> list[int]:
        """The first errand of the best plan."""
        view = self._view
        futures = view.futures(self._particles, view.tick, body, self._ignore)
        earned = np.zeros((1, self._particles))
        beam = Beam(
            futures, earned, earned + self._waiting(futures), np.zeros((1, 1)), np.ones((1, 1)), np.full(1, NONE)
        )
        best = np.zeros(0)
        for depth in range(self._depth):
            actions, lengths = self._errands(beam.futures)
            if depth == 0:
                first_errands = [
                    way[:length].tolist() for way, length in zip(actions[0, 0], lengths[0, 0], strict=True)
                ]
                best = np.full(len(first_errands), -np.inf)
            beam = self._extended(beam, actions, lengths)
            is_last = depth == self._depth - 1
            is_over = ~beam.futures.alive.reshape(beam.earned.shape).any(axis=1)
            worth = beam.worth
            if is_last:  # A plan that is done sooner leaves more time to go on earning.
                time_left = np.maximum(beam.discounts[:, -1] - DISCOUNT ** (view.world.ticks - view.tick), 0)
                worth = worth + beam.going_rate() * time_left * ~is_over
            np.maximum.at(best, beam.first[is_over | is_last], worth[is_over | is_last])
            if is_last or is_over.all():
                break
            beam = self._pruned(beam, is_over)
        return first_errands[int(best.argmax())]

    def _errands(self, futures: Any) -> tuple[np.ndarray, np.ndarray]:
        """Actions by plan, future, errand and step, and their lengths. The length of one that cannot be made is 0."""
        grids, poses = futures.arrays()
        ways = np.zeros((len(grids), len(self._acts), RANKS, LONGEST_WAY), np.uint8)
        lengths = np.zeros(ways.shape[:-1], np.int64)
        approach(grids, poses, self._blocks, self._act_numbers, self._compass, self._search, ways, lengths)
        strolls = np.zeros((len(grids), 5, LONGEST_WAY), np.uint8)
        if self._compass:
            strolls[:, :4] = np.arange(4)[:, None]
            strolls[:, 4] = 4
        else:  # Ahead, to either side, back, and turning on the spot.
            strolls[:, 1, 0] = strolls[:, 3, :2] = strolls[:, 4] = 1
            strolls[:, 2, 0] = 2
        actions = np.concatenate([ways.reshape(len(grids), -1, LONGEST_WAY), strolls], axis=1)
        stroll_lengths = np.tile([2, 2, 2, 2, STROLL] if self._compass else [2, 3, 3, 4, STROLL], (len(grids), 1))
        lengths = np.concatenate([lengths.reshape(len(grids), -1), stroll_lengths], axis=1)
        by_plan = (-1, self._particles, lengths.shape[1])
        return actions.reshape(*by_plan, LONGEST_WAY), lengths.reshape(by_plan)

    def _extended(self, beam: Beam, actions: np.ndarray, lengths: np.ndarray) -> Beam:
        plans, errands = np.nonzero(lengths[:, 0])
        futures = beam.futures.take(self._rows(plans))
        steps = lengths[plans, :, errands].ravel()
        earned = beam.earned[plans] + futures.play(actions[plans, :, errands].reshape(len(steps), -1), steps).reshape(
            len(plans), -1
        )
        prospect = earned + self._waiting(futures)
        discounts = DISCOUNT ** (futures.ticks.reshape(earned.shape) - self._view.tick)
        worth = beam.worth[plans] + ((prospect - beam.prospect[plans]) * discounts).mean(axis=1)
        return Beam(
            futures,
            earned,
            prospect,
            np.column_stack([beam.worths[plans], worth]),
            np.column_stack([beam.discounts[plans], discounts.mean(axis=1)]),
            np.where(beam.first[plans] == NONE, errands, beam.first[plans]),
        )

    def _waiting(self, futures: Any) -> np.ndarray:
        """What each future would go on to earn. A success counts as a thousandth, so that it settles a tie."""
        later = 1e-3 * futures.succeeded
        if self._wait:
            end = self._view.tick + LONGEST_WAIT if self._has_ticks else futures.ticks + self._wait
            later = later + futures.take(np.arange(len(later))).wait(np.minimum(end, int(self._view.world.ticks)))
        return later.reshape(-1, self._particles)

    def _pruned(self, beam: Beam, is_over: np.ndarray) -> Beam:
        marks = [beam.futures.values(self._states)]
        if self._changes_the_map:
            grids = beam.futures.arrays()[0]
            marks += [(grids == kind).any(axis=(1, 2))[:, None] for kind in range(1, len(self._blocks))]
        states: Any = np.hstack(marks).reshape(len(beam.worth), self._particles, -1).any(axis=1)
        kept: list[int] = []
        here: set[bytes] = set()
        for plan in np.argsort(-beam.worth, kind="stable").tolist():
            state = states[plan].tobytes()
            if not is_over[plan] and (len(kept) < BEAM or (state not in here and len(here) < 2**MOST_NEEDED)):
                kept.append(plan)
                here.add(state)
        plans = np.array(kept)
        return Beam(beam.futures.take(self._rows(plans)), *(column[plans] for column in beam[1:]))

    def _rows(self, plans: np.ndarray) -> np.ndarray:
        return (plans[:, None] * self._particles + np.arange(self._particles)).ravel()
