"""The oracle: it picks the planner that suits a world, and says so where neither does."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from baselines.oracle.proposals import tests_in
from baselines.oracle.rollouts import MAX_CELLS, Rollouts, beyond_rollouts
from baselines.oracle.tours import Tours
from berry_gym import Transition, View
from berry_gym.display import brief
from berry_gym.worlds import (
    After,
    Chance,
    Drawn,
    Give,
    Health,
    Holds,
    Marked,
    Near,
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
)

# The two sorts of world in which a short tour is a good plan. Tours are quick, but blind to all else.
#
# They do not weigh staying alive, an investment, a wait for better times, or what ending the episode forgoes.

FULL_HEALTH = 100
MAX_GAIN_RATIO = 4
"""Of the best meal to the least. Tours look only at near objects, so a far one must not be worth many of those."""
MAX_GAMBLE = 30
"""The most health that a meal may cost by chance."""
MAX_CRAFTING_KINDS = 5


def suits_tours(world: World) -> bool:
    rules = [rule for rule in world.rules if rule.name not in world.ambient]
    if world.flags or world.hidden or world.held or not all(rule.kinds for rule in rules):
        return False
    return _is_foraging(world, rules) or _is_crafting(world, rules)


def _is_foraging(world: World, rules: Sequence[Rule]) -> bool:
    """Each object is one meal, whose worth does not depend on other meals but for a free boost."""
    things = {thing.name: thing for thing in world.find(Thing)}
    cancelled = {name for rule in rules for name in rule.cancels}
    sure = [rule for rule in rules if not rule.when and _is_timeless(rule) and rule.name not in cancelled]
    eaten = {kind for rule in sure if rule.each(Remove) for kind in rule.kinds if kind in things}
    boosters = {kind for rule in rules if rule.each(Start) for kind in rule.kinds}
    grown = {spawn.kind for spawn in world.find(Spawn)}
    for rule in rules:
        tests = list(tests_in(rule.when))
        amounts = [effect.amount for effect in rule.effects if isinstance(effect, Health | Reward)]
        if not (isinstance(rule.on, Use) and eaten.issuperset(rule.kinds)):
            return False
        if not all(isinstance(effect, Health | Reward | Remove | Start | Scale | After) for effect in rule.effects):
            return False
        if any(isinstance(test, Near) and test.kind in things for test in tests):
            return False
        if not _is_timeless(rule) and not all(things[kind].lasts and kind in grown for kind in rule.kinds):
            return False
        if any(isinstance(test, Chance | Marked) for test in tests) and min(amounts, default=0) < -MAX_GAMBLE:
            return False
        if (rule.each(Start) and rule.when) or (amounts and not boosters.isdisjoint(rule.kinds)):
            return False
        if rule.each(Scale) or any(isinstance(test, Running) for test in tests):
            only_scales_up = all(isinstance(effect, Scale) and effect.factor >= 1 for effect in rule.then)
            if rule.cancels or not only_scales_up or not all(isinstance(each, Running) for each in rule.when):
                return False
    has_boosts = bool(world.find(Start)) or bool(world.find(Scale))
    if world.delays and (has_boosts or cancelled & {delay.cause for delay in world.delays}):
        return False
    # Health is the reward, or plays no part. So what pays best also keeps the agent alive.
    healths = [effect.amount for effect in world.find(Health)]
    rewards = [effect.amount for effect in world.find(Reward)]
    if healths and (rewards or world.reward_per_health <= 0):
        return False
    gains = [amount for amount in healths + rewards if amount > 0]
    return not gains or max(gains) <= MAX_GAIN_RATIO * min(gains)


def _is_crafting(world: World, rules: Sequence[Rule]) -> bool:
    """A few single objects lead through one short recipe, in which nothing costs and each step that needs one pays."""
    used = {kind for rule in rules for kind in rule.kinds}
    things = {thing.name for thing in world.find(Thing)}
    if isinstance(world.layout, Drawn) or world.hunger * world.ticks >= FULL_HEALTH:
        return False
    if len(used) > MAX_CRAFTING_KINDS or any(kind.counts[1] > 1 for kind in world.kinds if kind.name in used):
        return False
    if isinstance(world.layout, Rooms) and world.layout.wall in used:
        return False
    if any(times > 1 for times in Counter((*world.find(Give), *world.find(Take))).values()):
        return False
    for rule in rules:
        needs = sum(isinstance(each, Holds) for each in rule.when)
        opens_a_way = rule.each(Remove | Replace) and not things.issuperset(rule.kinds)
        if rule.cancels or not _is_timeless(rule) or not rule.each(Remove | Replace | Take | Succeed):
            return False
        if not all(isinstance(effect, Give | Take | Remove | Replace | Reward | Succeed) for effect in rule.then):
            return False
        if not all(isinstance(getattr(each, "condition", each), Holds) for each in rule.when):
            return False
        if any(effect.amount <= 0 for effect in rule.each(Reward)) or any(e.kind in used for e in rule.each(Replace)):
            return False
        if needs > 2 or ((needs or opens_a_way) and not rule.each(Reward)):
            return False
        if any(Holds(effect.item) not in rule.when or not isinstance(rule.on, Use) for effect in rule.each(Take)):
            return False
    return not world.has_goal or (not world.ambient and _success_takes_all(world, rules))


def _success_takes_all(world: World, rules: Sequence[Rule]) -> bool:
    """Whether every rule that pays must fire before the episode can be won."""
    needed = [rule for rule in rules if rule.each(Succeed)]
    if len(needed) > 1:
        return False
    for rule in needed:  # The list grows as it is read.
        is_behind = isinstance(world.layout, Rooms) and set(rule.kinds) <= set(world.layout.behind)
        for other in rules:
            gives = any(Holds(effect.item) in rule.when for effect in other.each(Give))
            opens = is_behind and isinstance(world.layout, Rooms) and list(other.kinds) == [world.layout.door]
            if (gives or opens) and other not in needed:
                needed.append(other)
    return all(rule in needed for rule in rules if rule.each(Reward))


def _is_timeless(rule: Rule) -> bool:
    return rule.window == (0, float("inf"))


# Picks the planner that suits a world, and says so where neither does.


class OracleAgent:
    """An agent that knows the rules and sees the whole map, but sees no hidden state and no coin that is to come.

    Of what is hidden it knows the odds, and what follows from all that it has seen and done in the episode.

    Args:
        env: One of berry-gym's envs. The oracle reads this env, and not the observations that it is given.
        seed: Not used. The same episode always gets the same play.
        ignore: Rules that it does not know of. The gap to the full oracle is what the world pays for knowing them.

    Raises:
        TypeError: If `env` is not one of berry-gym's.
        WorldError: If `ignore` names no rule of the world.
    """

    privileged = True
    prior_knowledge = "the whole map and the rules"
    __repr__ = brief
    _world: Any
    _planner: Tours | Rollouts
    _obstacle: str | None

    def __init__(self, env: Any, *, seed: int | None = None, ignore: str | Sequence[str] = ()) -> None:
        self.view: Any = getattr(env.unwrapped, "view", None)
        if not isinstance(self.view, View):
            raise TypeError("The oracle reads a world's rules, so it plays only berry-gym's own envs.")
        self._ignore = (ignore,) if isinstance(ignore, str) else tuple(ignore)
        self.settings = {"ignore": list(self._ignore)}
        self._world = None
        if self.cannot_plan:
            warnings.warn(f"The oracle cannot plan in {self._world.name}: {self.cannot_plan}.", stacklevel=2)

    @property
    def cannot_plan(self) -> str | None:
        """Why its play is no ceiling in the env's world, or None. It still plays as well as it can."""
        self._follow_world()
        return self._obstacle

    def act(self, observation: Any, body: int = 0) -> int:
        self._follow_world()
        return self._planner.act(body)

    def learn(self, transition: Transition) -> None:
        """It knows all already."""

    def end_episode(self) -> None:
        self._planner.plans.clear()

    @contextmanager
    def frozen(self) -> Iterator[None]:
        before = self._world, self._obstacle, self._planner, self._planner.plans
        self._planner.plans = {}
        try:
            yield
        finally:
            self._world, self._obstacle, self._planner, self._planner.plans = before

    def _follow_world(self) -> None:
        """Choose the planner anew if the world has changed, as by an intervention."""
        world = self.view.world
        if world is self._world:
            return
        self.view.dynamics(self._ignore)  # It names an unknown rule.
        is_simple = suits_tours(world)
        is_wide = world.size[0] * world.size[1] > MAX_CELLS
        self._obstacle = None if is_simple else beyond_rollouts(world, self._ignore)
        self._planner = (Tours if is_simple or is_wide else Rollouts)(self.view, self._ignore)
        self._world = world
