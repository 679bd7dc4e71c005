"""Plans the best short tour of objects, by shortest paths and the rules' exact outcomes.

It knows a hidden mark's odds and not its toss, so a yellow berry is to it the bad bet that it is to anyone.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, NamedTuple

from berry_gym import View
from berry_gym.worlds import After, Rule, World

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


class Tours:
    def __init__(self, view: View, ignore: tuple[str, ...]) -> None:
        world = view.world
        self.view: Any = view
        self.plans: dict[int, Plan] = {}
        self._dynamics = view.dynamics(ignore, _without_delays(world, ignore) if world.delays else None)
        self._acts = set(self._dynamics.acts)
        self._compass = view.legend.movement == "compass"
        self._item_names = {item.subject: item.name for item in view.legend.table.of("item")}
        self._context_kinds = {*view.legend.landmarks, *(near.kind for near in self._dynamics.nears.values())}
        self._surroundings: set[Any] | None = None
        self._contexts: dict[Any, frozenset[str]] = {}
        """Of objects, for as long as the `_surroundings` stay: the objects of those kinds."""
        self._phases: dict[int, int] = {}
        self._foreseen: dict[tuple[Any, ...], tuple[float, Any]] = {}

    def act(self, body: int) -> int:
        view = self.view
        plan = self.plans.get(body, Plan())
        me, objects = view.body(body), view.objects(hidden=False)
        pose, present = (me.x, me.y, me.heading), frozenset(objects)
        still_holds = plan.target is None or (plan.target in present and present <= plan.objects)
        if not (plan.actions and plan.expects == (view.tick, pose) and still_holds):
            self.plans.pop(body, None)
            items = me.items.intersection(view.legend.items)
            timers = {timer: left for timer, left in me.timers.items() if timer in view.legend.timers}
            plan = self.plans[body] = self._plan(me._replace(items=items, timers=timers), objects)
        action = plan.actions.pop(0)
        plan.expects = view.tick + 1, [*_poses_after(pose, self._compass), pose][action]
        return action

    def _plan(self, me: Any, objects: list[Any]) -> Plan:
        surroundings = {each for each in objects if each.kind in self._context_kinds}
        if surroundings != self._surroundings or len(self._contexts) > 4 * len(objects):
            self._surroundings, self._contexts = surroundings, {}
        self._now, self._last = self.view.tick, int(self.view.world.ticks)
        targets, idling = self._search(me, objects)
        best = start = Tour(0.0, 0, (me.x, me.y, me.heading), me.items, me.timers, frozenset(), None)
        worth = {timer: self._worth_a_tick(timer, targets) for timer in self.view.legend.timers}
        top, tours = self._price(start, worth) + 1e-9, [start]
        for _ in range(TARGETS):
            steps = ((tour, target) for tour in tours for target in targets if target.object not in tour.used_up)
            tours = [longer for tour, target in steps if (longer := self._extended(tour, target))]
            for tour in tours:
                if (price := self._price(tour, worth)) > top:
                    top, best = price, tour
            if len(tours) >= TOURS:
                break
        if best.first is None:
            return Plan(frozenset(objects), idling)
        actions = list(best.first.actions)
        return Plan(frozenset(objects), actions, best.first.object, self._now + len(actions))

    def _contexts_of(self, thing: Any) -> frozenset[str]:
        if thing not in self._contexts:
            self._contexts[thing] = self.view.contexts(thing)
        return self._contexts[thing]

    def _search(self, me: Any, objects: list[Any]) -> tuple[list[Target], list[int]]:
        """Breadth first: the nearest objects worth a visit, and a way toward the middle for when none is.

        A cell is numbered y * width + x here, and a pose 4 * cell + heading.
        """
        (width, height), things = self.view.world.size, self.view.legend.things
        use, at = len(self.view.legend.actions) - 1, {o.y * width + o.x: o for o in objects}
        taken = {plan.target: plan.arrives for plan in self.plans.values()}
        targets: dict[tuple[Any, bool], Target] = {}
        found: list[Target] = []

        def meet(thing: Any, enters: bool, way: tuple[int, ...], action: int, pose: int) -> None:
            if (thing.kind, enters) in self._acts and (thing, enters) not in targets:
                target = Target(thing, enters, self._contexts_of(thing), (*way, action), _pose_of(pose, width))
                targets[thing, enters] = target
                in_time = self._now + len(way) < min(thing.expires, taken.get(thing, thing.expires + 1) - 1)
                room = len(found) < TARGETS or all(other.object.kind != thing.kind for other in found)
                if in_time and room and self._may_pay(target):
                    found.append(target)

        start = 4 * (me.y * width + me.x) + me.heading
        middle = height // 2 * width + width // 2
        to_meet = sum((o.kind, enters) in self._acts for o in objects for enters in (False, True))
        moves = _moves_on(width, height, self._compass)
        ways: dict[int, tuple[int, ...]] = {start: ()}
        to_middle: tuple[int, ...] | None = None
        level, depth, furthest = [start], 0, float("inf")
        while level and depth < furthest and len(ways) <= MOST_POSES:
            if len(targets) == to_meet and to_middle is not None:
                break
            next_level = []
            for pose in level:
                way, cell = ways[pose], pose >> 2
                if cell in at:
                    meet(at[cell], False, way, use, pose)
                if cell == middle and to_middle is None:
                    to_middle = way
                for action, after, entered in moves[pose]:
                    if after in ways:
                        continue
                    if entered in at:
                        thing = at[entered]
                        meet(thing, True, way, action, after if thing.kind in things else pose)
                        if thing.kind not in things or self._hurts(targets.get((thing, True)), me.items):
                            continue
                    ways[after] = (*way, action)
                    next_level.append(after)
            if len(found) >= TARGETS:  # look a little further, for a kind that is not among them yet
                furthest = min(furthest, depth + 4)
            level, depth = next_level, depth + 1
        y, x = divmod(middle, width)
        is_wide = len(ways) > MOST_POSES
        if is_wide and not found:  # Head for the nearest object that is worth it, as the crow flies.
            far = (
                o
                for o in objects
                if any(
                    self._may_pay(Target(o, act.enters, self._contexts_of(o), (use,), (me.x, me.y, me.heading)))
                    for act in self._acts
                    if act.kind == o.kind
                )
            )
            x, y = min(((o.x, o.y) for o in far), key=lambda to: abs(to[0] - me.x) + abs(to[1] - me.y), default=(x, y))
        if to_middle is not None and not is_wide:
            way = to_middle
        else:
            way = ways[min(ways, key=lambda pose: abs((pose >> 2) % width - x) + abs((pose >> 2) // width - y))]
        standing = use if start >> 2 not in at else next((way[0] for way in ways.values() if way), use)
        return found, list(way if is_wide else way[:1]) or [standing] * (IDLING if is_wide else 1)

    def _foresee(self, target: Target, held: frozenset[str], running: tuple[str, ...], ticks: int) -> tuple[float, Any]:
        """The mean reward of using the target so many ticks from now, and the likeliest outcome."""
        tick = self._now + ticks - 1
        if tick not in self._phases:
            self._phases[tick] = self._dynamics.phase(tick)
        key = target.object.kind, target.enters, target.contexts, held, running, self._phases[tick]
        if key not in self._foreseen:
            facts = target.contexts.union([self._item_names[item] for item in held], running)
            act = next(act for act in self._dynamics.acts if (act.kind, act.enters) == key[:2])
            outcomes = self._dynamics.outcomes(act, facts, tick)
            mean = sum(outcome.reward * chance for outcome, chance in outcomes.items())
            self._foreseen[key] = mean, max(outcomes, key=outcomes.__getitem__)
        return self._foreseen[key]

    def _items(self, variables: frozenset[str]) -> frozenset[str]:
        return frozenset(item for item, name in self._item_names.items() if name in variables)

    def _may_pay(self, target: Target) -> bool:
        """Where items matter, anything may: what is held on arrival is not yet known."""
        reward, outcome = self._foresee(target, frozenset(), (), len(target.actions))
        timed = self._foresee(target, frozenset(), self.view.legend.timers, len(target.actions))[0]
        return max(reward, timed) > 0 or bool(outcome.starts or outcome.succeeds or self.view.legend.items)

    def _hurts(self, target: Target | None, held: frozenset[str]) -> bool:
        return target is not None and self._foresee(target, held, (), len(target.actions))[0] < 0

    def _worth_a_tick(self, timer: str, targets: list[Target]) -> float:
        gains = [
            self._foresee(t, frozenset(), (timer,), 1)[0] - self._foresee(t, frozenset(), (), 1)[0] for t in targets
        ]
        return max(gains, default=0.0) / TICKS_A_MEAL

    def _price(self, tour: Tour, worth: dict[str, float]) -> float:
        if not tour.timers:
            return tour.value
        last = self._last - self._now
        left = (
            worth.get(timer, 0) * max(0, DISCOUNT**tour.ticks - DISCOUNT ** min(end, last))
            for timer, end in tour.timers.items()
        )
        return tour.value + sum(left) / (1 - DISCOUNT)

    def _extended(self, tour: Tour, target: Target) -> Tour | None:
        thing = target.object
        walk, pose = len(target.actions), target.pose
        if tour.first:
            x, y, heading = tour.pose
            walk, heading = _leg(thing.x - x, thing.y - y, None if self._compass else heading)
            walk, pose = max(1, walk + (not target.enters)), (thing.x, thing.y, heading)
        ticks = tour.ticks + walk
        if self._now + ticks > thing.expires or self._now + ticks > self._last:
            return None
        running = tuple(timer for timer, end in tour.timers.items() if end >= ticks) if tour.timers else ()
        reward, outcome = self._foresee(target, tour.items, running, ticks)
        items, timers = tour.items, tour.timers
        if outcome.turns_on or outcome.turns_off:
            items = (items | self._items(outcome.turns_on)) - self._items(outcome.turns_off)
        if outcome.starts:
            timers = timers | {timer: ticks + length for timer, length in outcome.starts}
        if reward <= 0 and items == tour.items and not (outcome.starts or outcome.succeeds):
            return None
        return Tour(
            value=tour.value + (reward + outcome.succeeds) * DISCOUNT**ticks,
            ticks=self._last if outcome.succeeds else ticks,
            pose=pose,
            items=items,
            timers=timers,
            used_up=tour.used_up | {thing} if outcome.consumes else tour.used_up,
            first=tour.first or target,
        )


def _without_delays(world: World, ignore: tuple[str, ...]) -> World:
    """The world in which each delayed effect comes at once, if it would come before the episode ends."""
    arrivals = [
        Rule(f"{rule.name}, at once {n}", rule.on, rule.when, after.then, since=rule.since, until=until)
        for rule in world.rules
        for n, after in enumerate(rule.each(After))
        if rule.name not in ignore and (until := min(rule.window[1], world.ticks - after.ticks)) > rule.since
    ]
    return replace(world, rules=[*world.rules, *arrivals])


def _poses_after(pose: Pose, compass: bool) -> list[Pose]:
    """For each action but `use`, if nothing is in the way."""
    x, y, heading = pose
    if compass:
        return [(x + dx, y + dy, 0) for dx, dy in STEPS]
    dx, dy = STEPS[heading]
    return [(x + dx, y + dy, heading), (x, y, (heading - 1) % 4), (x, y, (heading + 1) % 4)]


def _pose_of(number: int, width: int) -> Pose:
    y, x = divmod(number >> 2, width)
    return x, y, number & 3


class _Moves(dict[int, list[tuple[int, int, int | None]]]):
    """For the number of a pose, the moves that stay on the map: the action, the next pose, and the cell entered."""

    def __init__(self, width: int, height: int, compass: bool) -> None:
        self._width = width
        self._height = height
        self._compass = compass

    def __missing__(self, pose: int) -> list[tuple[int, int, int | None]]:
        if len(self) > 2 * MOST_POSES:
            self.clear()
        moves = self[pose] = []
        for action, (x, y, heading) in enumerate(_poses_after(_pose_of(pose, self._width), self._compass)):
            if 0 <= x < self._width and 0 <= y < self._height:
                cell = y * self._width + x
                moves.append((action, 4 * cell + heading, None if cell == pose >> 2 else cell))
        return moves


_moves_on = lru_cache(maxsize=4)(_Moves)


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
