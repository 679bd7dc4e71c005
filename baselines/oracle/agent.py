"""The oracle agent, and the rules by which it chooses between its two planners: tours and rollouts."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

from baselines.freezing import temporarily
from baselines.oracle.rollouts import MAX_CELLS, RolloutPlanner, exceeded_limit
from baselines.oracle.tours import TourPlanner
from berry_gym import Legend, Transition, View
from berry_gym.display import brief
from berry_gym.types import Env, Observation
from berry_gym.validation import unknown
from berry_gym.worlds import (
    After,
    Chance,
    Drawn,
    Give,
    Health,
    Holds,
    Marked,
    Near,
    Not,
    Remove,
    Replace,
    Reward,
    Rooms,
    Rule,
    Running,
    Scale,
    Spawn,
    Start,
    Succeed,
    Take,
    Thing,
    Use,
    World,
    WorldError,
)

FULL_HEALTH = 100
MAX_GAIN_RATIO = 4
"""The largest gain over the smallest. Tours see only near objects, so a far one must not be worth much more."""
MAX_GAMBLE = 30
"""The most health that a meal may cost by chance, in a world that suits tours."""
MAX_CRAFTING_KINDS = 5
MAX_INGREDIENTS = 2


class OracleAgent:
    """An agent that knows the rules and sees the whole map, but sees no hidden state and no future random draw.

    Of hidden state it knows the prior, and what follows from all that it has seen and done in the episode. In a
    world with choices it knows the episode's draw, which counts as rules.

    It picks a planner from the rules, and picks again after an intervention or a new draw:

    - Tours, for plain foraging, and for one short recipe in which nothing costs. A tour is chosen from about seven
      near objects. A body leaves an object that another body will reach first.
    - Rollouts, for all other worlds, such as Switches and Blicket. A plan is a list of subgoals to do once, and a list
      to repeat. A subgoal may wait at its object for a timer or a flag. Rollouts do not simulate the other bodies.

    Args:
        env: One of berry-gym's envs. The oracle reads this env, and not the observations that it is given.
        seed: Not used. The same episode always gets the same play.
        ignore: The names of rules to hide from it. The gap to the full oracle shows how much reward they are worth.

    Raises:
        TypeError: If `env` is not one of berry-gym's.
        WorldError: If `ignore` names no rule of the world.
    """

    privileged = True
    prior_knowledge = "the whole map and the rules"
    __repr__ = brief
    _planner: TourPlanner | RolloutPlanner | None = None
    _exceeded_limit: str | None = None

    def __init__(self, env: Env, *, seed: int | None = None, ignore: str | Sequence[str] = ()) -> None:
        view = getattr(env.unwrapped, "view", None)
        if not isinstance(view, View):
            raise TypeError("The oracle reads a world's rules, so it plays only berry-gym's own envs.")
        self.view = view
        self._ignore = (ignore,) if isinstance(ignore, str) else tuple(ignore)
        names = [rule.name for rule in view.world.rules]
        for name in self._ignore:
            if name not in names:
                raise WorldError(unknown(f"rule of {view.world.name}", name, names))
        self.settings = {"ignore": list(self._ignore)}
        self._world: World | None = None
        self._plans: dict[int, Any] = {}
        """For each body, what the planner keeps between ticks."""
        if self.cannot_plan:
            warnings.warn(f"The oracle cannot plan in {view.world.name}: {self.cannot_plan}.", stacklevel=2)

    @property
    def cannot_plan(self) -> str | None:
        """The planner's limit that the world exceeds, or None. Past a limit, its reward is not a reliable ceiling."""
        world = self.view.world
        if world.choices and not self.view.choices:  # No rules have been drawn yet, so judge by all possible draws.
            return None if suits_tours(world) else exceeded_limit(world, self._ignore)
        self._chosen_planner()
        return self._exceeded_limit

    def act(self, observation: Observation, body: int = 0) -> int:
        """Return the next action of this `body`. The `observation` is not read."""
        return self._chosen_planner().act(body, self._plans)

    def learn(self, transition: Transition) -> None:
        """Ignore the transition."""

    def end_episode(self) -> None:
        """Drop the plans of this episode."""
        self._plans.clear()

    def frozen(self) -> AbstractContextManager[None]:
        """A context for evaluation, after which the oracle goes on with its earlier planner and plans."""
        planning = {"_world": self._world, "_planner": self._planner, "_exceeded_limit": self._exceeded_limit}
        return temporarily(self, _plans={}, **planning)

    def _chosen_planner(self) -> TourPlanner | RolloutPlanner:
        """The planner for the current rules. It is chosen again after an intervention or a new draw."""
        world = self.view.plain_world
        if self._planner and world is self._world:
            return self._planner
        is_simple = suits_tours(_in_play(world, self.view.legend) if world.chosen else world)
        is_large = world.size[0] * world.size[1] > MAX_CELLS
        self._exceeded_limit = None if is_simple else exceeded_limit(world, self._ignore)
        planner = TourPlanner if is_simple or is_large else RolloutPlanner
        self._planner = planner(self.view, self._ignore)
        self._plans = {}
        self._world = world
        return self._planner


def _in_play(world: World, legend: Legend) -> World:
    """The plain world of a draw, without the rules that the draw switches off and the flags that only show it."""
    shown = {flag for choice in legend.choices for flag in choice.flags}
    return replace(
        world,
        rules=[rule for rule in world.rules if rule.until != 0],
        flags=[flag for flag in world.flags if flag.name not in shown],
        held=[(name, value) for name, value in world.held if name not in shown],
    )


def suits_tours(world: World) -> bool:
    """Whether a short tour is a good plan in this world: one of plain foraging, or of one short recipe.

    Tours are quick to find. But they do not weigh staying alive, an investment, a wait for better times, or what
    ending the episode forgoes.
    """
    rules = [rule for rule in world.rules if rule.name not in world.ambient]
    if world.flags or world.hidden or world.held or not all(rule.kinds for rule in rules):
        return False
    return _is_foraging(world, rules) or _is_crafting(world, rules)


def _is_foraging(world: World, rules: Sequence[Rule]) -> bool:
    """Whether each object is consumed by one use, whose reward depends on no other use apart from a free boost."""
    things = {thing.name: thing for thing in world.find(Thing)}
    cancelled = {name for rule in rules for name in rule.cancels}
    unconditional = [rule for rule in rules if not rule.when and _is_timeless(rule) and rule.name not in cancelled]
    eaten = {kind for rule in unconditional if rule.each(Remove) for kind in rule.kinds if kind in things}
    boosters = {kind for rule in rules if rule.each(Start) for kind in rule.kinds}
    renewed = {spawn.kind for spawn in world.find(Spawn) if spawn.kind in things and things[spawn.kind].lasts}
    for rule in rules:
        amounts = [effect.amount for effect in rule.effects if isinstance(effect, Health | Reward)]
        is_meal = isinstance(rule.on, Use) and eaten.issuperset(rule.kinds)
        is_plain = all(isinstance(effect, Health | Reward | Remove | Start | Scale | After) for effect in rule.effects)
        reads_other_meals = any(isinstance(test, Near) and test.kind in things for test in rule.tests)
        may_pay_to_wait = not _is_timeless(rule) and not renewed.issuperset(rule.kinds)
        is_random = any(isinstance(test, Chance | Marked) for test in rule.tests)
        is_gamble = is_random and min(amounts, default=0) < -MAX_GAMBLE
        if not is_meal or not is_plain or reads_other_meals or may_pay_to_wait or is_gamble:
            return False
        if (amounts and not boosters.isdisjoint(rule.kinds)) or _has_complex_boost(rule):
            return False
    has_boosts = bool(world.find(Start) or world.find(Scale))
    if world.delays and (has_boosts or cancelled & {delay.cause for delay in world.delays}):
        return False
    # Health must be the reward, or play no part. Then what pays best also keeps the agent alive.
    healths = [effect.amount for effect in world.find(Health)]
    rewards = [effect.amount for effect in world.find(Reward)]
    if healths and (rewards or world.reward_per_health <= 0):
        return False
    gains = [amount for amount in healths + rewards if amount > 0]
    return not gains or max(gains) <= MAX_GAIN_RATIO * min(gains)


def _has_complex_boost(rule: Rule) -> bool:
    """Whether the rule does more with timers than always start one, or scale gains up while one runs."""
    if rule.each(Start) and rule.when:
        return True
    if not rule.each(Scale) and not any(isinstance(test, Running) for test in rule.tests):
        return False
    only_scales_up = all(isinstance(effect, Scale) and effect.factor >= 1 for effect in rule.then)
    only_reads_timers = all(isinstance(condition, Running) for condition in rule.when)
    return bool(rule.cancels) or not only_scales_up or not only_reads_timers


def _is_crafting(world: World, rules: Sequence[Rule]) -> bool:
    """Whether a few single objects lead through one short recipe."""
    used = {kind for rule in rules for kind in rule.kinds}
    things = {thing.name for thing in world.find(Thing)}
    may_starve = world.hunger * world.ticks >= FULL_HEALTH
    has_many = len(used) > MAX_CRAFTING_KINDS or any(kind.counts[1] > 1 for kind in world.kinds if kind.name in used)
    uses_walls = isinstance(world.layout, Rooms) and world.layout.wall in used
    has_alternatives = any(count > 1 for count in Counter((*world.find(Give), *world.find(Take))).values())
    if isinstance(world.layout, Drawn) or may_starve or has_many or uses_walls or has_alternatives:
        return False
    if not all(_is_recipe_step(rule, used, things) for rule in rules):
        return False
    return not world.has_goal or (not world.ambient and _success_needs_all_rewards(world, rules))


def _is_recipe_step(rule: Rule, used: set[str], things: set[str]) -> bool:
    """Whether the rule fires once, reads only items, costs nothing, and pays if it needs or opens something."""
    fires_once = rule.each(Remove | Replace | Take | Succeed) and not any(e.kind in used for e in rule.each(Replace))
    is_plain = all(isinstance(effect, Give | Take | Remove | Replace | Reward | Succeed) for effect in rule.then)
    reads_only_items = all(isinstance(c.condition if isinstance(c, Not) else c, Holds) for c in rule.when)
    if rule.cancels or not (_is_timeless(rule) and fires_once and is_plain and reads_only_items):
        return False
    ingredients = sum(isinstance(condition, Holds) for condition in rule.when)
    opens_a_path = rule.each(Remove | Replace) and not things.issuperset(rule.kinds)
    is_unpaid = (ingredients or opens_a_path) and not rule.each(Reward)
    if ingredients > MAX_INGREDIENTS or is_unpaid or any(effect.amount <= 0 for effect in rule.each(Reward)):
        return False
    return all(Holds(effect.item) in rule.when and isinstance(rule.on, Use) for effect in rule.each(Take))


def _success_needs_all_rewards(world: World, rules: Sequence[Rule]) -> bool:
    """Whether every rule that pays must fire before the episode can be won."""
    needed = [rule for rule in rules if rule.each(Succeed)]
    if len(needed) > 1:
        return False
    layout = world.layout
    for rule in needed:  # The list grows as it is read.
        doors = [layout.door] if isinstance(layout, Rooms) and set(rule.kinds) <= set(layout.behind) else None
        for other in rules:
            gives_item = any(Holds(effect.item) in rule.when for effect in other.each(Give))
            opens_door = list(other.kinds) == doors
            if (gives_item or opens_door) and other not in needed:
                needed.append(other)
    return all(rule in needed for rule in rules if rule.each(Reward))


def _is_timeless(rule: Rule) -> bool:
    return rule.window == (0, float("inf"))
