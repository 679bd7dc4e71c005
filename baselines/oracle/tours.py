"""The oracle's planner for simple worlds: the best short tour of objects, by shortest paths and expected rewards.

The planner knows the probability of a hidden mark, but not its value. So it values a yellow berry by its mean reward.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

from baselines.pickling import Memo
from berry_gym import View
from berry_gym.worlds import After, Rule, World

Pose = tuple[int, int, int]
"""x, y and heading. In a search, a cell is the number y * width + x, and a pose is 4 * cell + heading."""
Object = Any
"""One of `View.objects()`. Agents may not import the engine, where its class is."""
Path = tuple[int, ...]
"""Actions."""
Move = tuple[int, int, int | None]
"""An action, the next pose, and the cell that it enters, if any."""
STEPS = ((0, -1), (1, 0), (0, 1), (-1, 0))
DISCOUNT = 0.96
MAX_TARGETS = 7
"""The number of objects that tours are made from: the nearest that may pay."""
EXTRA_DEPTH = 4
"""Once `MAX_TARGETS` are found, the search goes this many ticks deeper, for a kind that is not among them."""
MAX_TOURS = 100
"""Tours grow by one more object while there are fewer than this many."""
TICKS_PER_MEAL = 10
"""An estimate, by which the rest of a timer is valued when a tour ends."""
MAX_POSES = 10_000
"""The most that one search visits: all of a map of 50×50."""
IDLE_TICKS = 20
"""The wait between searches of a larger map, with nothing to go to."""


class Target(NamedTuple):
    """An object to use, or to walk into if it `enters`."""

    object: Object
    enters: bool
    contexts: frozenset[str]
    actions: Path
    """The shortest path to it, its use included."""
    pose: Pose
    """The body's pose after those actions."""


@dataclass(slots=True)
class Tour:
    """A sequence of targets: its discounted reward, its length, the state after it, and its first target."""

    value: float
    ticks: int
    pose: Pose
    items: frozenset[str]
    timers: dict[str, int]
    """The tick of the tour in which each stops running."""
    used_up: int = 0
    """A bit for each object that it consumes."""
    first: Target | None = None


@dataclass
class Leg:
    """A body's walk to the first target of its tour."""

    objects: frozenset[Object] = frozenset()
    """Those that were on the map when it was planned."""
    actions: list[int] = field(default_factory=list)
    target: Object | None = None
    arrival: int = 0
    expected: tuple[int, Pose] | None = None
    """The tick and the pose in which the next action is due."""


class TourPlanner:
    """Follows the first leg of the best tour. It plans again when an object appears, or the leg goes wrong."""

    def __init__(self, view: View, ignore: tuple[str, ...]) -> None:
        world = view.plain_world
        self.view = view
        self._dynamics = view.dynamics(ignore, _without_delays(world, ignore) if world.delays else None)
        self._acts = set(self._dynamics.acts)
        self._compass = view.legend.movement == "compass"
        self._item_names = {item.subject: item.name for item in view.legend.table.of("item")}
        self._context_kinds = {*view.legend.landmarks, *(near.kind for near in self._dynamics.nears.values())}
        self._surroundings: set[Object] | None = None
        self._contexts = Memo(view.contexts)
        """A cache, which holds while `_surroundings`, the objects of the `_context_kinds`, stay the same."""
        self._phases = Memo(self._dynamics.phase)
        self._predictions: dict[tuple[object, ...], tuple[float, Any]] = {}

    def act(self, body: int, legs: dict[int, Leg]) -> int:
        """The body's next action. `legs` holds each body's current leg, and is updated."""
        view = self.view
        me = view.body(body)
        pose = me.x, me.y, me.heading
        objects = view.objects(hidden=False)
        present = frozenset(objects)
        leg = legs.get(body, Leg())
        is_on_course = leg.actions and leg.expected == (view.tick, pose)
        is_still_best = leg.target is None or (leg.target in present and present <= leg.objects)
        if not (is_on_course and is_still_best):
            legs.pop(body, None)
            items = me.items.intersection(view.legend.items)
            timers = {timer: left for timer, left in me.timers.items() if timer in view.legend.timers}
            start = Tour(value=0.0, ticks=0, pose=pose, items=items, timers=timers)
            leg = legs[body] = self._plan(start, objects, {other.target: other.arrival for other in legs.values()})
        action = leg.actions.pop(0)
        leg.expected = view.tick + 1, [*_poses_after(pose, self._compass), pose][action]
        return action

    def _plan(self, start: Tour, objects: list[Object], others_arrive: dict[Object, int]) -> Leg:
        """The first leg of the best tour that extends the empty tour `start`.

        `others_arrive` has the tick in which another body reaches each of its targets.
        """
        surroundings = {each for each in objects if each.kind in self._context_kinds}
        if surroundings != self._surroundings or len(self._contexts) > 4 * len(objects):
            self._surroundings = surroundings
            self._contexts.clear()
        self._now = self.view.tick
        self._last_tick = int(self.view.world.ticks)
        targets, paths, to_middle = self._search(start, objects, others_arrive)
        timer_values = {timer: self._timer_value(timer, targets) for timer in self.view.legend.timers}
        best = start
        best_value = self._evaluate(start, timer_values) + 1e-9
        tours = [start]
        bit_of = {target.object: 1 << n for n, target in enumerate(targets)}
        choices = [(target, bit_of[target.object]) for target in targets]
        for _ in range(MAX_TARGETS):
            tours = [
                longer
                for tour in tours
                for target, bit in choices
                if not tour.used_up & bit and (longer := self._extended(tour, target, bit))
            ]
            for tour in tours:
                if (value := self._evaluate(tour, timer_values)) > best_value:
                    best, best_value = tour, value
            if len(tours) >= MAX_TOURS:
                break
        if best.first is None:
            return Leg(frozenset(objects), self._idle_actions(start.pose, objects, bool(targets), paths, to_middle))
        actions = list(best.first.actions)
        return Leg(frozenset(objects), actions, target=best.first.object, arrival=self._now + len(actions))

    def _search(
        self, start: Tour, objects: list[Object], others_arrive: dict[Object, int]
    ) -> tuple[list[Target], dict[int, Path], Path | None]:
        """Search breadth first from the body's pose.

        Returns:
            The nearest targets that may pay; the path to each pose that was visited; and that to the middle of the
            map, if it was found.
        """
        width, height = self.view.world.size
        things = self.view.legend.things
        use = len(self.view.legend.actions) - 1
        object_at = {each.y * width + each.x: each for each in objects}
        reached: dict[tuple[Object, bool], Target] = {}
        targets: list[Target] = []

        def reach(thing: Object, enters: bool, path: Path, action: int, pose: int) -> None:
            if (thing.kind, enters) in self._acts and (thing, enters) not in reached:
                target = Target(thing, enters, self._contexts[thing], (*path, action), _pose_of(pose, width))
                reached[thing, enters] = target
                deadline = min(thing.expires, others_arrive.get(thing, thing.expires + 1) - 1)
                has_room = len(targets) < MAX_TARGETS or all(other.object.kind != thing.kind for other in targets)
                if self._now + len(path) < deadline and has_room and self._may_pay(target):
                    targets.append(target)

        x, y, heading = start.pose
        middle = height // 2 * width + width // 2
        target_count = sum((each.kind, enters) in self._acts for each in objects for enters in (False, True))
        moves = _moves_on(width, height, self._compass)
        paths: dict[int, Path] = {4 * (y * width + x) + heading: ()}
        to_middle = None
        frontier = list(paths)
        depth = 0
        max_depth = float("inf")
        while frontier and depth < max_depth and len(paths) <= MAX_POSES:
            if len(reached) == target_count and to_middle is not None:
                break
            next_frontier = []
            for pose in frontier:
                path, cell = paths[pose], pose >> 2
                if cell in object_at:
                    reach(object_at[cell], False, path, use, pose)
                if cell == middle and to_middle is None:
                    to_middle = path
                for action, after, entered in moves[pose]:
                    if after in paths:
                        continue
                    if entered in object_at:
                        thing = object_at[entered]
                        blocks = thing.kind not in things
                        reach(thing, True, path, action, pose if blocks else after)
                        if blocks or self._is_harmful(reached.get((thing, True)), start.items):
                            continue
                    paths[after] = (*path, action)
                    next_frontier.append(after)
            if len(targets) >= MAX_TARGETS:
                max_depth = min(max_depth, depth + EXTRA_DEPTH)
            frontier = next_frontier
            depth += 1
        return targets, paths, to_middle

    def _idle_actions(
        self, pose: Pose, objects: list[Object], has_targets: bool, paths: dict[int, Path], to_middle: Path | None
    ) -> list[int]:
        """What to do when no tour pays: head for the middle of the map or, on a large map, for a far object."""
        width, height = self.view.world.size
        use = len(self.view.legend.actions) - 1
        is_large = len(paths) > MAX_POSES
        goal = width // 2, height // 2
        if is_large and not has_targets:
            paying = [
                (each.x, each.y)
                for each in objects
                for kind, enters in self._acts
                if kind == each.kind and self._may_pay(Target(each, enters, self._contexts[each], (use,), pose))
            ]
            goal = min(paying, key=lambda cell: _distance(cell, pose), default=goal)
        path = to_middle
        if path is None or is_large:
            path = paths[min(paths, key=lambda visited: _distance(_pose_of(visited, width), goal))]
        if path:
            return list(path if is_large else path[:1])
        wait = use
        if any((each.x, each.y) == pose[:2] for each in objects):  # Here `use` would use that object.
            wait = next((path[0] for path in paths.values() if path), use)
        return [wait] * (IDLE_TICKS if is_large else 1)

    def _predict(self, target: Target, held: frozenset[str], running: tuple[str, ...], ticks: int) -> tuple[float, Any]:
        """The expected reward of using the target `ticks` ticks from now, and the likeliest outcome."""
        tick = self._now + ticks - 1
        key = target.object.kind, target.enters, target.contexts, held, running, self._phases[tick]
        if key not in self._predictions:
            facts = target.contexts.union([self._item_names[item] for item in held], running)
            act = next(act for act in self._dynamics.acts if (act.kind, act.enters) == key[:2])
            outcomes = self._dynamics.outcomes(act, facts, tick)
            mean = sum(outcome.reward * probability for outcome, probability in outcomes.items())
            self._predictions[key] = mean, max(outcomes, key=outcomes.__getitem__)
        return self._predictions[key]

    def _items(self, variables: frozenset[str]) -> frozenset[str]:
        return frozenset(item for item, name in self._item_names.items() if name in variables)

    def _may_pay(self, target: Target) -> bool:
        """Whether a target is a candidate. In a world with items all are, as those held on arrival are unknown."""
        reward, outcome = self._predict(target, frozenset(), (), len(target.actions))
        boosted = self._predict(target, frozenset(), self.view.legend.timers, len(target.actions))[0]
        return max(reward, boosted) > 0 or bool(outcome.starts or outcome.succeeds or self.view.legend.items)

    def _is_harmful(self, target: Target | None, held: frozenset[str]) -> bool:
        return target is not None and self._predict(target, held, (), len(target.actions))[0] < 0

    def _timer_value(self, timer: str, targets: list[Target]) -> float:
        """The reward that the timer adds in each tick that it runs."""
        gains = [
            self._predict(t, frozenset(), (timer,), 1)[0] - self._predict(t, frozenset(), (), 1)[0] for t in targets
        ]
        return max(gains, default=0.0) / TICKS_PER_MEAL

    def _evaluate(self, tour: Tour, timer_values: dict[str, float]) -> float:
        """The tour's value, plus that of the timers which run on after it."""
        if not tour.timers:
            return tour.value
        last = self._last_tick - self._now
        left = (
            timer_values.get(timer, 0) * max(0, DISCOUNT**tour.ticks - DISCOUNT ** min(end, last))
            for timer, end in tour.timers.items()
        )
        return tour.value + sum(left) / (1 - DISCOUNT)

    def _extended(self, tour: Tour, target: Target, bit: int) -> Tour | None:
        """The tour with one more target, whose object has this `bit`. None if that comes too late, or gains nothing."""
        thing = target.object
        walk, pose = len(target.actions), target.pose
        if tour.first:
            x, y, heading = tour.pose
            walk, heading = _straight_walk(thing.x - x, thing.y - y, None if self._compass else heading)
            walk = max(1, walk if target.enters else walk + 1)
            pose = thing.x, thing.y, heading
        ticks = tour.ticks + walk
        if self._now + ticks > thing.expires or self._now + ticks > self._last_tick:
            return None
        running = tuple(timer for timer, end in tour.timers.items() if end >= ticks) if tour.timers else ()
        reward, outcome = self._predict(target, tour.items, running, ticks)
        items, timers = tour.items, tour.timers
        if outcome.turns_on or outcome.turns_off:
            items = (items | self._items(outcome.turns_on)) - self._items(outcome.turns_off)
        if outcome.starts:
            timers = timers | {timer: ticks + length for timer, length in outcome.starts}
        if reward <= 0 and items == tour.items and not (outcome.starts or outcome.succeeds):
            return None
        value = tour.value + (reward + outcome.succeeds) * DISCOUNT**ticks
        end = self._last_tick if outcome.succeeds else ticks
        used_up = tour.used_up | bit if outcome.consumes else tour.used_up
        return Tour(value, end, pose, items, timers, used_up, tour.first or target)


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
    """The next pose for each action but `use`, if nothing is in the way."""
    x, y, heading = pose
    if compass:
        return [(x + dx, y + dy, 0) for dx, dy in STEPS]
    dx, dy = STEPS[heading]
    return [(x + dx, y + dy, heading), (x, y, (heading - 1) % 4), (x, y, (heading + 1) % 4)]


def _distance(one: tuple[int, ...], other: tuple[int, ...]) -> int:
    return abs(one[0] - other[0]) + abs(one[1] - other[1])


def _pose_of(number: int, width: int) -> Pose:
    y, x = divmod(number >> 2, width)
    return x, y, number & 3


def _moves_from(width: int, height: int, compass: bool, pose: int) -> list[Move]:
    """The moves from a numbered pose that stay on the map."""
    moves = []
    for action, (x, y, heading) in enumerate(_poses_after(_pose_of(pose, width), compass)):
        if 0 <= x < width and 0 <= y < height:
            cell = y * width + x
            moves.append((action, 4 * cell + heading, None if cell == pose >> 2 else cell))
    return moves


@lru_cache(maxsize=4)
def _moves_on(width: int, height: int, compass: bool) -> Memo[int, list[Move]]:
    return Memo(partial(_moves_from, width, height, compass), max_size=2 * MAX_POSES)


@lru_cache(maxsize=4096)
def _straight_walk(dx: int, dy: int, heading: int | None) -> tuple[int, int]:
    """The ticks for a later leg of a tour, as if nothing stood in the way, and the heading after it."""
    ticks = abs(dx) + abs(dy)
    if heading is None:
        return ticks, 0
    turns = (0, 1, 2, 1)  # By the difference of two directions.
    directions = [direction for direction, cells in enumerate((-dy, dx, dy, -dx)) if cells > 0]
    facing = heading
    for direction in sorted(directions, key=lambda direction: turns[direction - heading]):
        ticks += turns[direction - facing]
        facing = direction
    return ticks, facing
