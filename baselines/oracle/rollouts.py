"""The oracle's general planner: a local search over plans, each of which the kernel plays to the end of the episode.

The search starts from simple base policies, and a plan takes the place of another only if it earns more. Where chance
or hidden state matters, that must hold in fresh rollouts, too. Every rollout starts from the body's belief.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Any

import numpy as np

from baselines.oracle.policy import MAX_OPTIONS, TIME_PENALTY, Plan, Policy
from baselines.oracle.proposals import OptionTable, PlanSampler, RuleChains, acts_of
from baselines.pickling import OwnsArrays
from berry_gym import View
from berry_gym.worlds import Chance, Spawn, World

MAX_CELLS = 1024
MAX_TICKS = 2000
MAX_ACTS = 24
MAX_ACTS_PER_REWARD = 7
CANDIDATES = 40
"""Plans in one generation of the search."""
ELITE = 4
PARTICLES = 6
"""Rollouts of each candidate, where chance matters."""
FINAL_PARTICLES = 40
"""Fresh rollouts of the best candidates, and of the plan that they would replace."""
MAX_GENERATIONS = 8
BUDGET_DETERMINISTIC = 250
BUDGET_STOCHASTIC = 10_000
"""Ticks of rollouts for each real tick, in a world without chance and in one with it."""
PROPOSAL_COST = 120
"""The time that it takes to sample a plan, in ticks of a rollout."""
SUCCESS_BONUS = 1e-3
"""What a success adds to a return: enough to break a tie."""


def exceeded_limit(world: World, ignore: tuple[str, ...]) -> str | None:
    """Why the search cannot be trusted to find a good plan in this world, or None."""
    chains = RuleChains(world, ignore)
    acts = len({act for rule in chains.rules for act in acts_of(rule)})
    if world.size[0] * world.size[1] > MAX_CELLS:
        return f"its rules need playing ahead, which stops at maps of {MAX_CELLS:,} cells"
    if world.ticks > MAX_TICKS:
        return f"an episode has {int(world.ticks):,} ticks, and it looks at most {MAX_TICKS:,} ahead"
    if acts > MAX_ACTS:
        return f"there are {acts} kinds of use, and it weighs at most {MAX_ACTS}"
    if acts > MAX_ACTS_PER_REWARD and (needed := chains.max_acts()) > MAX_ACTS_PER_REWARD:
        return f"a reward may need {needed} kinds of use, and it looks at most {MAX_ACTS_PER_REWARD} ahead"
    return None


@dataclass
class BodyPlan(OwnsArrays):
    """One body's belief, current plan and search budget."""

    belief: Any
    """What `View.belief` gives: a particle filter over the hidden state."""
    next_tick: int
    policy: Policy | None = None
    budget: float = 0
    """Ticks of rollouts that it may still spend."""
    option_stats: np.ndarray = field(default_factory=lambda: np.zeros((2, MAX_OPTIONS)))
    """As `Policy.option_stats`, over its rollouts."""


class RolloutPlanner(OwnsArrays):
    """Follows each body's best plan so far, and searches for a better one whenever the body has budget left."""

    def __init__(self, view: View, ignore: tuple[str, ...]) -> None:
        world = view.plain_world
        self._view = view
        self._ignore = ignore
        self._chains = RuleChains(world, ignore)
        self._options = OptionTable(view, self._chains.rules)
        has_random_rules = any(0 < chance.probability < 1 for chance in world.find(Chance))
        has_random_objects = bool(world.find(Spawn) or world.marks)
        self._is_stochastic = has_random_rules or has_random_objects or any(flag.hidden for flag in world.flags)
        self._action = np.zeros(1, np.uint8)

    def act(self, body: int, plans: dict[int, BodyPlan]) -> int:
        """The body's next action. `plans` holds each body's plan, and is updated."""
        view = self._view
        tick = view.tick
        body_plan = plans.get(body)
        if body_plan is None or body_plan.next_tick != tick:
            body_plan = plans[body] = BodyPlan(view.belief(body, self._ignore), tick)
        body_plan.next_tick = tick + 1
        body_plan.belief.update()
        body_plan.budget += BUDGET_STOCHASTIC if self._is_stochastic else BUDGET_DETERMINISTIC
        state = view.state_arrays(body)
        is_under_way = body_plan.policy is not None and body_plan.policy.is_under_way
        may_replan = self._is_stochastic or not is_under_way  # Without chance, nothing turns up during a subgoal.
        if body_plan.policy is None or (may_replan and body_plan.budget > 0):
            body_plan.policy = Policy(self._options.tables, [self._improved(body_plan, body)], 1, state)
        body_plan.policy.act(state, self._action)
        return int(self._action[0])

    def _improved(self, body_plan: BodyPlan, body: int) -> Plan:
        """Search for a better plan than the body's current one, and return the best."""
        tick = self._view.tick
        rng = Random(tick)
        sampler = PlanSampler(self._view, body, self._chains, self._options, rng)
        rollouts = body_plan.belief.rollouts(PARTICLES if self._is_stochastic else 1, 2 * tick)
        present = body_plan.policy.remainder() if body_plan.policy else Plan()
        scores: dict[Plan, float] = {}
        elite = [present]
        for generation in range(MAX_GENERATIONS):
            sampler.paying = _mask(body_plan.option_stats[0] > 0)
            sampler.costing = _mask(body_plan.option_stats[0] < 0)
            plans = [present]
            if generation == 0:
                bases = sampler.base_policies()
                greedy = bases[2]
                plans += [*rng.sample(bases, 2), greedy] if body_plan.policy else bases
            is_early = body_plan.policy is None and generation < 2
            while len(plans) < CANDIDATES:
                is_new = rng.random() < (0.8 if is_early else 0.2)
                plans.append(sampler.sample() if is_new else sampler.mutated(rng.choice([elite[0], *elite])))
            if untried := [plan for plan in dict.fromkeys(plans) if plan not in scores]:
                scores |= zip(untried, self._returns(body_plan, rollouts, untried).mean(axis=1).tolist(), strict=True)
            elite = _elite(scores)
            body_plan.budget -= PROPOSAL_COST * len(plans)
            if body_plan.policy and body_plan.budget <= 0:
                break
        best = self._confirmed(body_plan, present, elite[:-1]) if self._is_stochastic else elite[0]
        if body_plan.policy is None:
            body_plan.budget = 0  # The first search is free.
        return best

    def _confirmed(self, body_plan: BodyPlan, present: Plan, candidates: Sequence[Plan]) -> Plan:
        """The plan whose lead over the `present` one, in fresh rollouts and minus one standard error, is greatest."""
        finalists = list(dict.fromkeys([present, *candidates]))
        fresh = body_plan.belief.rollouts(FINAL_PARTICLES, 2 * self._view.tick + 1)
        returns = self._returns(body_plan, fresh, finalists)
        leads = returns - returns[0]
        margins = leads.mean(axis=1) - leads.std(axis=1) / np.sqrt(FINAL_PARTICLES)
        return finalists[int(np.round(margins, 10).argmax())]

    def _returns(self, body_plan: BodyPlan, start: Any, plans: Sequence[Plan]) -> np.ndarray:
        """[plan, copy]: what each plan earns from each copy in `start`, which `belief.rollouts` gave."""
        copies = len(start.alive)
        # The compiled policy takes its array types from its first call. Those of a single copy would be too narrow.
        rows = max(2, len(plans))
        rollouts = start.take(np.tile(np.arange(copies), rows))
        state = rollouts.state_arrays()
        policy = Policy(self._options.tables, [*plans, Plan()][:rows], copies, state)
        for _ in range(MAX_TICKS):
            living = policy.act(state, rollouts.actions)
            if not living:
                break
            rollouts.step()
            body_plan.budget -= living
        body_plan.option_stats += policy.option_stats
        success = rollouts.succeeded * (SUCCESS_BONUS - TIME_PENALTY * (rollouts.ticks - self._view.tick))
        return (policy.totals + success).reshape(rows, copies)[: len(plans)]


def _elite(scores: dict[Plan, float]) -> list[Plan]:
    """The best plans, with the shortest for each score."""
    by_score: dict[float, Plan] = {}
    for plan in sorted(scores, key=lambda plan: len(plan.opening) + len(plan.cycle)):
        by_score.setdefault(round(scores[plan], 10), plan)
    return [by_score[score] for score in sorted(by_score, reverse=True)[:ELITE]]


def _mask(options: np.ndarray) -> int:
    return sum(1 << option for option in np.flatnonzero(options).tolist())
