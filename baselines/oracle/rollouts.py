"""Plans by rollouts: a local search over plans, each of which the kernel plays to the end of the episode.

The search starts from simple base policies, and a plan takes the place of another only if it earns more. Where chance
or hidden state matters, that must hold in fresh rollouts, too. Every rollout starts from the body's belief.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Any

import numpy as np

from baselines.oracle.policy import MAX_OPTIONS, Plan, Policy
from baselines.oracle.proposals import Chains, Options, Proposals, acts_of
from baselines.pickling import OwnsArrays
from berry_gym import View
from berry_gym.worlds import Chance, Spawn, World

MAX_CELLS = 1024
MAX_TICKS = 2000
MAX_ACTS = 24
MAX_NEEDED = 7
"""Kinds of use that one reward may need."""
CANDIDATES = 40
"""Plans in one generation of the search."""
ELITE = 4
PARTICLES = 6
"""Rollouts of each candidate, where chance matters."""
FINAL_PARTICLES = 40
"""Fresh rollouts of the best candidates, and of the plan that they would replace."""
FIRST_GENERATIONS = 8
EFFORT_SURE, EFFORT_BY_CHANCE = 250, 10_000
"""Ticks of rollouts for each tick of the game, without chance and with it."""
PROPOSAL_EFFORT = 120
"""Drawing a plan takes as long as so many ticks of a rollout."""
SUCCESS = 1e-3
"""What a success is worth beside its reward: enough to settle a tie."""


def beyond_rollouts(world: World, ignore: tuple[str, ...]) -> str | None:
    """Why the search cannot be trusted to find a good plan in this world, or None."""
    chains = Chains(world, ignore)
    acts = len({act for rule in chains.rules for act in acts_of(rule)})
    if world.size[0] * world.size[1] > MAX_CELLS:
        return f"its rules need playing ahead, which stops at maps of {MAX_CELLS:,} cells"
    if world.ticks > MAX_TICKS:
        return f"an episode has {int(world.ticks):,} ticks, and it looks at most {MAX_TICKS:,} ahead"
    if acts > MAX_ACTS:
        return f"there are {acts} kinds of use, and it weighs at most {MAX_ACTS}"
    if acts > MAX_NEEDED and (needed := chains.most_acts()) > MAX_NEEDED:
        return f"a reward may need {needed} kinds of use, and it looks at most {MAX_NEEDED} ahead"
    return None


@dataclass
class Course(OwnsArrays):
    """What one body knows and intends."""

    belief: Any
    next_tick: int
    policy: Policy | None = None
    effort: float = 0
    """Ticks of rollouts that it may still spend."""
    tally: np.ndarray = field(default_factory=lambda: np.zeros((2, MAX_OPTIONS)))
    """As `Policy.tally`, over its rollouts."""


class Rollouts(OwnsArrays):
    def __init__(self, view: View, ignore: tuple[str, ...]) -> None:
        world = view.world
        self.plans: dict[int, Course] = {}
        self._view = view
        self._ignore = ignore
        self._chains = Chains(world, ignore)
        self._options = Options(view, self._chains.rules)
        has_coins = any(0 < coin.probability < 1 for coin in world.find(Chance))
        is_drawn = bool(world.find(Spawn) or world.marks)
        self._has_chance = has_coins or is_drawn or any(flag.hidden for flag in world.flags)
        self._action = np.zeros(1, np.uint8)

    def act(self, body: int) -> int:
        view = self._view
        tick = view.tick
        course = self.plans.get(body)
        if course is None or course.next_tick != tick:
            course = self.plans[body] = Course(view.belief(body, self._ignore), tick)
        course.next_tick = tick + 1
        course.belief.update()
        course.effort += EFFORT_BY_CHANCE if self._has_chance else EFFORT_SURE
        state = view.state_arrays(body)
        if course.policy is None or (course.effort > 0 and (self._has_chance or not course.policy.is_under_way)):
            course.policy = Policy(self._options.rulebook, [self._improved(course, body)], 1, state)
        course.policy.act(state, self._action)
        return int(self._action[0])

    def _improved(self, course: Course, body: int) -> Plan:
        """The body's plan, or a better one."""
        tick = self._view.tick
        rng = Random(tick)
        proposals = Proposals(self._view, body, self._chains, self._options, rng)
        futures = course.belief.rollouts(PARTICLES if self._has_chance else 1, 2 * tick)
        present = course.policy.remainder() if course.policy else Plan()
        scores: dict[Plan, float] = {}
        elite = [present]
        for generation in range(FIRST_GENERATIONS):
            proposals.paying, proposals.costing = (_mask(sign * course.tally[0] > 0) for sign in (1, -1))
            plans = [present]
            if generation == 0:
                bases = proposals.base_policies()
                greedy = bases[2]
                plans += [*rng.sample(bases, 2), greedy] if course.policy else bases
            is_early = course.policy is None and generation < 2
            while len(plans) < CANDIDATES:
                is_new = rng.random() < (0.8 if is_early else 0.2)
                plans.append(proposals.new() if is_new else proposals.changed(rng.choice([elite[0], *elite])))
            if untried := [plan for plan in dict.fromkeys(plans) if plan not in scores]:
                scores |= zip(untried, self._returns(course, futures, untried).mean(axis=1).tolist(), strict=True)
            elite = _best(scores)
            course.effort -= PROPOSAL_EFFORT * len(plans)
            if course.policy and course.effort <= 0:
                break
        if self._has_chance:
            rivals = list(dict.fromkeys([present, *elite[:-1]]))
            returns = self._returns(course, course.belief.rollouts(FINAL_PARTICLES, 2 * tick + 1), rivals)
            leads = returns - returns[0]
            margins = leads.mean(axis=1) - leads.std(axis=1) / np.sqrt(FINAL_PARTICLES)
            elite = [rivals[int(np.round(margins, 10).argmax())]]
        if course.policy is None:
            course.effort = 0
        return elite[0]

    def _returns(self, course: Course, start: Any, plans: Sequence[Plan]) -> np.ndarray:
        """[plan, copy]: what each plan earns from each of the futures in `start`."""
        copies = len(start.alive)
        # The compiled policy takes its array types from its first call. Those of a single copy would be too narrow.
        rows = max(2, len(plans))
        futures = start.take(np.tile(np.arange(copies), rows))
        state = futures.state_arrays()
        policy = Policy(self._options.rulebook, [*plans, Plan()][:rows], copies, state)
        for _ in range(MAX_TICKS):
            living = policy.act(state, futures.actions)
            if not living:
                break
            futures.step()
            course.effort -= living
        course.tally += policy.tally
        success = futures.succeeded * (SUCCESS - 1e-7 * (futures.ticks - self._view.tick))
        return (policy.totals + success).reshape(rows, copies)[: len(plans)]


def _best(scores: dict[Plan, float]) -> list[Plan]:
    """The best plans, with the shortest for each score."""
    by_score: dict[float, Plan] = {}
    for plan in sorted(scores, key=lambda plan: len(plan.opening) + len(plan.cycle)):
        by_score.setdefault(round(scores[plan], 10), plan)
    return [by_score[score] for score in sorted(by_score, reverse=True)[:ELITE]]


def _mask(options: np.ndarray) -> int:
    return sum(1 << option for option in np.flatnonzero(options).tolist())
