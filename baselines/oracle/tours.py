"""Plans the best short tour of objects, by shortest paths and the rules' exact outcomes.

It knows a hidden mark's odds and not its toss, so a yellow berry is to it the bad bet that it is to anyone.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from berry_gym import View
from berry_gym.worlds import (
    Give,
    Health,
    Holds,
    Remove,
    Replace,
    Reward,
    Spawn,
    Start,
    Succeed,
    Take,
    Thing,
    World,
)

Pose = tuple[int, int, int]  # x, y, heading
STEPS = ((0, -1), (1, 0), (0, 1), (-1, 0))
DISCOUNT = 0.96
TARGETS = 7  # the nearest worthwhile objects, from which tours are made
TOURS = 100  # tours grow by one more object while there are fewer than this many
TICKS_A_MEAL = 10  # to price what is left of a timer when a tour ends
MOST_POSES = 10_000  # that a search visits: all of a map of 50×50
IDLING = 20  # ticks between searches of a wider map, with nothing to go to


class Target(NamedTuple):
    object: Any
    enters: bool
    contexts: frozenset[str]
    actions: tuple[int, ...]
    """The shortest way to it, its use included."""
    pose: Pose


class Tour(NamedTuple):
    value: float
    ticks: int
    pose: Pose
    items: frozenset[str]
    timers: dict[str, int]
    """The tick of the tour in which each stops running."""
    used_up: frozenset[Any]
    first: Target | None


@dataclass
class Plan:
    objects: frozenset[Any] = frozenset()
    actions: list[int] = field(default_factory=list)
    target: Any = None
    arrives: int = 0
    expects: tuple[int, Pose] | None = None


def suits_tours(world: World) -> bool:
    """Whether all that a use is good or bad for shows at once: as reward, as an item, or as a boost."""
    if world.flags or world.hidden or world.held or world.delays:
        return False
    things = {kind.name for kind in world.find(Thing)}
    for rule in (rule for rule in world.rules if rule.name not in world.ambient):
        pays = sum(effect.amount for effect in rule.each(Health | Reward)) > 0
        is_sure = not rule.when or all(isinstance(getattr(each, "condition", each), Holds) for each in rule.when)
        needs = sum(isinstance(each, Holds) for each in rule.when)
        made = [effect.kind for effect in rule.each(Replace)]
        if not rule.kinds or rule.each(Spawn) or any(kind in other.kinds for kind in made for other in world.rules):
            return False
        if rule.each(Give | Take | Start | Succeed) and not is_sure:
            return False
        opens_a_way = rule.each(Remove | Replace) and not things.issuperset(rule.kinds)
        if needs > 2 or ((needs or opens_a_way) and not (pays or rule.cancels)):
            return False
    return True


class Tours:
    def __init__(self, view: View, ignore: tuple[str, ...]) -> None:
        self.view: Any = view
        self.plans: dict[int, Plan] = {}
        self._reading = view.reading(ignore)
        self._foreseen: dict[tuple[Any, ...], tuple[float, Any]] = {}
        self._compass = view.legend.movement == "compass"

    def act(self, body: int) -> int:
        view = self.view
        plan = self.plans.get(body, Plan())
        me, objects = view.body(body), frozenset(view.objects())
        pose = me.x, me.y, me.heading
        still_holds = plan.target is None or (plan.target in objects and objects <= plan.objects)
        if not (plan.actions and plan.expects == (view.tick, pose) and still_holds):
            self.plans.pop(body, None)
            plan = self.plans[body] = self._plan(me, objects)
        action = plan.actions.pop(0)
        plan.expects = view.tick + 1, dict(self._moves(pose)).get(action, pose)
        return action

    def _plan(self, me: Any, objects: frozenset[Any]) -> Plan:
        self._now, self._last = self.view.tick, int(self.view.world.ticks)
        targets, idling = self._search(me, objects)
        best = start = Tour(0.0, 0, (me.x, me.y, me.heading), me.items, me.timers, frozenset(), None)
        worth = {timer: self._worth_a_tick(timer, targets) for timer in self.view.legend.timers}
        top, tours = self._price(start, worth) + 1e-9, [start]
        for _ in range(TARGETS):
            tours = [longer for tour in tours for target in targets if (longer := self._extended(tour, target))]
            for tour in tours:
                if (price := self._price(tour, worth)) > top:
                    top, best = price, tour
            if len(tours) >= TOURS:
                break
        if best.first is None:
            return Plan(objects, idling)
        return Plan(objects, list(best.first.actions), best.first.object, self._now + len(best.first.actions))

    def _moves(self, pose: Pose) -> Iterator[tuple[int, Pose]]:
        x, y, heading = pose
        if self._compass:
            return ((action, (x + dx, y + dy, 0)) for action, (dx, dy) in enumerate(STEPS))
        ahead = x + STEPS[heading][0], y + STEPS[heading][1], heading
        return enumerate((ahead, (x, y, (heading - 1) % 4), (x, y, (heading + 1) % 4)))

    def _search(self, me: Any, objects: frozenset[Any]) -> tuple[list[Target], list[int]]:
        """Breadth first: the nearest objects worth a visit, and a way toward the middle for when none is."""
        (width, height), things = self.view.world.size, self.view.legend.things
        use, at = len(self.view.legend.actions) - 1, {(o.x, o.y): o for o in objects}
        acts, taken = set(self._reading.acts), {plan.target: plan.arrives for plan in self.plans.values()}
        targets: dict[tuple[Any, bool], Target | None] = {}
        found: list[Target] = []

        def meet(thing: Any, enters: bool, actions: tuple[int, ...], pose: Pose) -> None:
            if (thing.kind, enters) in acts and (thing, enters) not in targets:
                target = targets[thing, enters] = Target(thing, enters, self.view.contexts(thing), actions, pose)
                in_time = self._now + len(actions) <= min(thing.expires, taken.get(thing, thing.expires + 1) - 1)
                room = len(found) < TARGETS or all(other.object.kind != thing.kind for other in found)
                if in_time and room and self._may_pay(target):
                    found.append(target)

        start = me.x, me.y, me.heading
        ways: dict[Pose, tuple[int, ...]] = {start: ()}
        frontier, furthest = deque([start]), float("inf")
        while frontier and len(ways[frontier[0]]) < furthest and len(ways) <= MOST_POSES:
            pose = frontier.popleft()
            if under := at.get(pose[:2]):
                meet(under, False, (*ways[pose], use), pose)
            for action, after in self._moves(pose):
                if after in ways or not (0 <= after[0] < width and 0 <= after[1] < height):
                    continue
                if after[:2] != pose[:2] and (thing := at.get(after[:2])):
                    meet(thing, True, (*ways[pose], action), after if thing.kind in things else pose)
                    if thing.kind not in things or self._hurts(targets.get((thing, True)), me.items):
                        continue
                ways[after] = (*ways[pose], action)
                frontier.append(after)
            if len(found) >= TARGETS:  # look a little further, for a kind that is not among them yet
                furthest = min(furthest, len(ways[pose]) + 4)
        x, y = width // 2, height // 2
        is_wide = len(ways) > MOST_POSES
        if is_wide and not found:  # Head for the nearest object that is worth it, as the crow flies.
            far = (
                o
                for o in objects
                if any(
                    self._may_pay(Target(o, act.enters, self.view.contexts(o), (use,), start))
                    for act in acts
                    if act.kind == o.kind
                )
            )
            x, y = min(((o.x, o.y) for o in far), key=lambda to: abs(to[0] - me.x) + abs(to[1] - me.y), default=(x, y))
        way = ways[min(ways, key=lambda pose: abs(pose[0] - x) + abs(pose[1] - y))]
        standing = use if start[:2] not in at else next((way[0] for way in ways.values() if way), use)
        return found, list(way if is_wide else way[:1]) or [standing] * (IDLING if is_wide else 1)

    def _foresee(self, target: Target, held: frozenset[str], running: Sequence[str], ticks: int) -> tuple[float, Any]:
        """The mean reward of using the target so many ticks from now, and the likeliest outcome."""
        tick = self._now + ticks - 1
        key = target.object.kind, target.enters, target.contexts, held, tuple(running), self._reading.phase(tick)
        if key not in self._foreseen:
            facts = target.contexts.union(
                [item.name for item in self.view.legend.table.of("item") if item.subject in held], running
            )
            act = next(act for act in self._reading.acts if (act.kind, act.enters) == key[:2])
            outcomes = self._reading.outcomes(act, facts, tick)
            mean = sum(outcome.reward * chance for outcome, chance in outcomes.items())
            self._foreseen[key] = mean, max(outcomes, key=outcomes.__getitem__)
        return self._foreseen[key]

    def _items(self, variables: frozenset[str]) -> frozenset[str]:
        return frozenset(item.subject for item in self.view.legend.table.of("item") if item.name in variables)

    def _may_pay(self, target: Target) -> bool:
        """Where items matter, anything may: what is held on arrival is not yet known."""
        reward, outcome = self._foresee(target, frozenset(), (), len(target.actions))
        timed = self._foresee(target, frozenset(), self.view.legend.timers, len(target.actions))[0]
        return max(reward, timed) > 0 or bool(outcome.starts or outcome.succeeds or self.view.legend.items)

    def _hurts(self, target: Target | None, held: frozenset[str]) -> bool:
        return target is not None and self._foresee(target, held, (), len(target.actions))[0] < 0

    def _worth_a_tick(self, timer: str, targets: list[Target]) -> float:
        gains = [
            self._foresee(t, frozenset(), [timer], 1)[0] - self._foresee(t, frozenset(), (), 1)[0] for t in targets
        ]
        return max(gains, default=0.0) / TICKS_A_MEAL

    def _price(self, tour: Tour, worth: dict[str, float]) -> float:
        if not tour.timers:
            return tour.value
        last = self._last - self._now
        left = (
            worth[timer] * max(0, DISCOUNT**tour.ticks - DISCOUNT ** min(end, last))
            for timer, end in tour.timers.items()
        )
        return tour.value + sum(left) / (1 - DISCOUNT)

    def _extended(self, tour: Tour, target: Target) -> Tour | None:
        thing = target.object
        if thing in tour.used_up:
            return None
        walk, pose = len(target.actions), target.pose
        if tour.first:
            x, y, heading = tour.pose
            walk, heading = _leg(thing.x - x, thing.y - y, None if self._compass else heading)
            walk, pose = max(1, walk + (not target.enters)), (thing.x, thing.y, heading)
        ticks = tour.ticks + walk
        if self._now + ticks > min(thing.expires, self._last):
            return None
        running = [timer for timer, end in tour.timers.items() if end >= ticks]
        reward, outcome = self._foresee(target, tour.items, running, ticks)
        items = (tour.items | self._items(outcome.turns_on)) - self._items(outcome.turns_off)
        if reward <= 0 and items == tour.items and not (outcome.starts or outcome.succeeds):
            return None
        return Tour(
            value=tour.value + (reward + outcome.succeeds) * DISCOUNT**ticks,
            ticks=self._last if outcome.succeeds else ticks,
            pose=pose,
            items=items,
            timers=tour.timers | {timer: ticks + length for timer, length in outcome.starts},
            used_up=tour.used_up | {thing} if outcome.consumes else tour.used_up,
            first=tour.first or target,
        )


@lru_cache(maxsize=4096)
def _leg(dx: int, dy: int, heading: int | None) -> tuple[int, int]:
    """Ticks for a later leg of a tour, as if nothing stood in the way, and the heading after it."""
    ticks = abs(dx) + abs(dy)
    if heading is None:
        return ticks, 0
    turns, facing = (0, 1, 2, 1), heading
    for way in sorted((way for way, far in enumerate((-dy, dx, dy, -dx)) if far > 0), key=lambda w: turns[w - heading]):
        ticks, facing = ticks + turns[way - facing], way
    return ticks, facing
