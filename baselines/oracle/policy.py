"""Plans, and the compiled policy that follows one in many copies of a simulation. It reads only what is visible.

An option is an act, such as using a plum, in one visible context, such as near water. A set of options is a bit mask.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from baselines.pickling import OwnsArrays
from berry_gym.jit import Record, compiled, entry, inlined

StateArrays = Any
"""What `View.state_arrays` gives: arrays by copy. Agents may not import the engine, where its class is."""
NONE = -1
USE, ENTER = range(2)
ALWAYS, HEALTH_BELOW, TICK_FROM, HOLDS, RUNNING, ON = range(6)
"""What the guard of a subgoal tests."""
MAX_OPTIONS = 62
MAX_FEATURES = 4
"""The number of marks and `Near` tests by which the options of one act may differ."""
TIME_PENALTY = 1e-7
"""A reward counts less by this share for each tick, which only breaks ties."""
EAST = (0, 1, 0, -1)
SOUTH = (-1, 0, 1, 0)


class Subgoal(NamedTuple):
    """Go to the nearest object that offers a `wanted` option, and take it. With none wanted, go to `cell`, or wait."""

    wanted: int = 0
    avoided: int = 0
    """The path leads over no object whose entry is among these options."""
    cell: int = NONE
    """As y * width + x. With `wanted`, only the object in this cell will do."""
    times: int = 1
    guard: int = ALWAYS
    """The subgoal is skipped unless this test, of `subject`, comes out as `expected`."""
    subject: int = 0
    """A health, a tick, or the number of an item, timer or flag."""
    expected: bool = True
    waits: bool = False
    """Whether it goes to the object anyway, and waits there for the test to come out so."""


class Plan(NamedTuple):
    """Subgoals to do once, and then others to do over and over. One that cannot be done is skipped."""

    opening: tuple[Subgoal, ...] = ()
    cycle: tuple[Subgoal, ...] = ()
    is_cautious: bool = False
    """Whether it gives up an option once that has cost reward. So a plan can react to hidden state."""


ACT = np.dtype(
    [
        ("first", "i8"),  # Its first option, or NONE. Its features add to that as binary digits.
        ("features", "i8"),
        ("subjects", "i8", MAX_FEATURES),  # The number of a mark, or of a kind.
        ("radii", "i8", MAX_FEATURES),  # NONE for a mark.
    ]
)
_SUBGOAL = np.dtype([(name, "i8") for name in Subgoal._fields])
_PROGRESS = np.dtype(
    [
        ("total", "f8"),  # The rewards so far.
        ("at", "i8"),  # The row of the present subgoal.
        ("cycle", "i8"),  # The row of the cycle's first subgoal.
        ("end", "i8"),  # The row after the plan's last subgoal.
        ("is_cautious", "i8"),
        ("given_up", "i8"),  # A set of options.
        ("done", "i8"),  # How often the present subgoal was done. NONE in an idle tick, which does not count.
        ("acted", "i8"),  # Whether the body acted in the last tick.
        ("step", "i8"),  # The next action of the path, which has `length` actions.
        ("length", "i8"),
        ("option", "i8"),  # What the path ends in, on an object of `kind` at `x` and `y`.
        ("kind", "i8"),
        ("x", "i8"),
        ("y", "i8"),
        ("left", "i8"),  # The cell that the last action tried to leave, or NONE.
    ]
)


class WorldTables(NamedTuple):
    """What the policy knows of a world."""

    acts: np.ndarray
    """[kind, USE or ENTER]: an ACT."""
    blocks: np.ndarray
    """[kind]: whether a body cannot walk over it."""
    compass: bool


class Policy(OwnsArrays):
    """Follows each plan in `copies` copies of a simulation."""

    def __init__(self, tables: WorldTables, plans: Sequence[Plan], copies: int, state: StateArrays) -> None:
        self._tables = tables
        self._subgoals = [subgoal for plan in plans for subgoal in (*plan.opening, *plan.cycle)]
        self._table = np.array(self._subgoals, np.int64).reshape(-1).view(_SUBGOAL)
        openings, cycles, cautious = np.array([(len(p.opening), len(p.cycle), p.is_cautious) for p in plans]).T
        ends = np.cumsum(openings + cycles)
        self._progress = np.zeros(len(plans) * copies, _PROGRESS)
        fields = {"at": ends - cycles - openings, "cycle": ends - cycles, "end": ends, "is_cautious": cautious}
        for name, values in fields.items():
            self._progress[name] = np.repeat(values, copies)
        cells = state.kinds[0].size
        self._paths = np.empty((len(self._progress), 2 * cells + 4), np.uint8)
        self._scratch = np.zeros((5, 4 * cells + 1), np.int64)
        self.option_stats = np.zeros((2, MAX_OPTIONS))
        """For each option, the rewards that came with it, and how often it was taken."""

    def act(self, state: StateArrays, actions: np.ndarray) -> int:
        """Add the last step's rewards to `totals`, and write the next actions. Returns how many copies play on."""
        return _act(
            state, self._tables, self._table, self._progress, self._paths, self._scratch, self.option_stats, actions
        )

    @property
    def totals(self) -> np.ndarray:
        return self._progress["total"]

    @property
    def is_under_way(self) -> bool:
        """Whether the first copy is in the middle of a subgoal."""
        return bool(self._progress[0]["step"] < self._progress[0]["length"])

    def remainder(self) -> Plan:
        """What the first copy has still to do."""
        progress = self._progress[0]
        at, first, end = (int(progress[name]) for name in ("at", "cycle", "end"))
        cycle = self._subgoals[first:end]
        is_in_opening = at < first
        opening = self._subgoals[at:first] if is_in_opening else self._subgoals[at:end]
        if opening:
            opening[0] = opening[0]._replace(times=opening[0].times - int(progress["done"]))
            if self.is_under_way and not opening[0].waits:
                opening[0] = opening[0]._replace(guard=ALWAYS, subject=0, expected=True)
        while opening and cycle and opening[-1] == cycle[-1]:  # Write the same plan in its shortest form.
            cycle = [opening.pop(), *cycle[:-1]]
        return Plan(tuple(opening), tuple(cycle), bool(progress["is_cautious"]))


@entry
def _act(
    state: StateArrays,
    tables: WorldTables,
    subgoals: np.ndarray,
    all_progress: np.ndarray,
    paths: np.ndarray,
    scratch: np.ndarray,
    option_stats: np.ndarray,
    actions: np.ndarray,
) -> int:
    """`Policy.act`, compiled. Copy `n` follows `all_progress[n]`, along `paths[n]`."""
    living = 0
    for n in range(len(all_progress)):
        progress = all_progress[n]
        if progress.acted:
            reward = state.reward[n]
            progress.total += reward - TIME_PENALTY * state.tick[n] * abs(reward)
            has_taken_option = progress.step == progress.length and progress.option != NONE
            if has_taken_option:
                option_stats[0, progress.option] += reward
                option_stats[1, progress.option] += 1
                if progress.is_cautious and reward < 0:
                    progress.given_up |= 1 << progress.option
        progress.acted = state.alive[n]
        if not progress.acted:
            continue
        living += 1
        here = state.y[n] * state.kinds.shape[2] + state.x[n]
        is_stuck = progress.left == here
        is_gone = progress.option != NONE and _kind(state, n, progress.x, progress.y, 0) != progress.kind
        if progress.step == progress.length or is_stuck or is_gone:
            _begin_subgoal(state, n, tables, subgoals, progress, paths[n], scratch)
        is_at_object = progress.option != NONE and progress.step == progress.length - 1
        if is_at_object and subgoals[progress.at].waits and not _guard_holds(state, n, subgoals[progress.at]):
            paths[n, progress.step] = _idle_action(state, n, tables)
            progress.option = NONE
            progress.done = NONE
        actions[n] = paths[n, progress.step]
        progress.left = here if tables.compass or actions[n] == 0 else NONE
        progress.step += 1
        if progress.step == progress.length and progress.done != NONE:
            progress.done += 1
            if progress.done >= subgoals[progress.at].times:
                _advance(progress)
        progress.done = max(0, progress.done)
    return living


@inlined
def _advance(progress: Record) -> None:
    """Go on to the next subgoal. After the last, the cycle starts again."""
    progress.at = progress.at + 1 if progress.at + 1 < progress.end else progress.cycle
    progress.done = 0


@compiled
def _begin_subgoal(
    state: StateArrays,
    n: int,
    tables: WorldTables,
    subgoals: np.ndarray,
    progress: Record,
    path: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """Write the path for the next subgoal that can be done. If none can, idle for a tick."""
    progress.step = 0
    progress.option = NONE
    for _ in range(progress.end - min(progress.at, progress.cycle)):
        subgoal = subgoals[progress.at]
        if (subgoal.waits and subgoal.wanted) or _guard_holds(state, n, subgoal):
            if not subgoal.wanted and subgoal.cell == NONE:
                path[0] = _idle_action(state, n, tables)
                progress.length = 1
                return
            progress.length = _find_path(state, n, tables, subgoal, progress, path, scratch)
            if progress.length:
                return
        _advance(progress)
    path[0] = _idle_action(state, n, tables)
    progress.length = 1
    progress.done = NONE


@inlined
def _guard_holds(state: StateArrays, n: int, subgoal: Record) -> bool:
    is_true = True
    if subgoal.guard == HEALTH_BELOW:
        is_true = state.health[n] < subgoal.subject
    elif subgoal.guard == TICK_FROM:
        is_true = state.tick[n] >= subgoal.subject
    elif subgoal.guard == HOLDS:
        is_true = state.items[n] >> subgoal.subject & 1 == 1
    elif subgoal.guard == RUNNING:
        is_true = state.timers[n, subgoal.subject] > 0
    elif subgoal.guard == ON:
        is_true = state.flags[n] >> subgoal.subject & 1 == 1
    return is_true == subgoal.expected


@inlined
def _kind(state: StateArrays, n: int, x: int, y: int, later: int) -> int:
    """The kind in a cell, or 0 if the cell is empty or its object expires within `later` ticks."""
    kind = state.kinds[n, np.uint64(y), np.uint64(x)]
    return kind if kind and state.expires[n, np.uint64(y), np.uint64(x)] > state.tick[n] + later else 0


@inlined
def _is_on_map(state: StateArrays, x: int, y: int) -> bool:
    return (x >= 0) & (x < state.kinds.shape[2]) & (y >= 0) & (y < state.kinds.shape[1])


@inlined
def _option(state: StateArrays, n: int, act: Record, x: int, y: int) -> int:
    """The option that this act is on the object in this cell, or NONE."""
    option = act.first
    for feature in range(act.features):
        subject, radius = act.subjects[feature], act.radii[feature]
        is_true = state.marks[n, y, x] >> subject & 1 if radius == NONE else 0
        for other_y in range(max(0, y - radius), min(state.kinds.shape[1], y + radius + 1)):
            reach = radius - abs(other_y - y)
            for other_x in range(max(0, x - reach), min(state.kinds.shape[2], x + reach + 1)):
                is_true |= _kind(state, n, other_x, other_y, 0) == subject
        option += is_true << feature
    return option


@inlined
def _use_action(tables: WorldTables) -> int:
    """It comes after the moves, of which there are four by compass, and else three."""
    return 3 + tables.compass


@inlined
def _is_among(option: int, options: int) -> bool:
    return option != NONE and options >> option & 1 == 1


@inlined
def _idle_action(state: StateArrays, n: int, tables: WorldTables) -> int:
    """An action that triggers no rule, if there is one: a use of nothing, a turn, or a step, best into the edge."""
    if tables.acts[_kind(state, n, state.x[n], state.y[n], 0), USE].first == NONE:
        return _use_action(tables)
    if not tables.compass:
        return 1
    action = 0
    for direction in range(4):
        x, y = state.x[n] + EAST[direction], state.y[n] + SOUTH[direction]
        if not _is_on_map(state, x, y):
            return direction
        if tables.acts[_kind(state, n, x, y, 0), ENTER].first == NONE:
            action = direction
    return action


@inlined
def _is_offered(state: StateArrays, n: int, tables: WorldTables, wanted: int) -> bool:
    """Whether any object offers one of these options. Checking this is much quicker than a path search that fails."""
    for y in range(state.kinds.shape[1]):
        for x in range(state.kinds.shape[2]):
            kind = _kind(state, n, x, y, 0)
            for trigger in range(2 if kind else 0):
                act = tables.acts[kind, trigger]
                mask = (1 << (1 << act.features)) - 1  # A bit for each of the act's 2**features options.
                if act.first == NONE or (wanted >> act.first) & mask == 0:
                    continue
                if _is_among(_option(state, n, act, x, y), wanted):
                    return True
    return False


@inlined
def _find_path(
    state: StateArrays,
    n: int,
    tables: WorldTables,
    subgoal: Record,
    progress: Record,
    path: np.ndarray,
    scratch: np.ndarray,
) -> int:
    """Search poses breadth first. Write the shortest path and its target, and return the path's length, or 0."""
    wanted = subgoal.wanted & ~progress.given_up
    if subgoal.wanted and not _is_offered(state, n, tables, wanted):
        return 0
    visited, came_from, came_by, depths, queue = scratch[0], scratch[1], scratch[2], scratch[3], scratch[4]
    visited[-1] += 1
    stamp = visited[-1]  # Each search marks poses with a new number, so `visited` need not be cleared.
    width = state.kinds.shape[2]
    # An entry of the queue holds y, x and the heading in fields of bits, which spares a division.
    queue[0] = state.y[n] << 18 | state.x[n] << 2 | state.heading[n]
    visited[4 * (state.y[n] * width + state.x[n]) + state.heading[n]] = stamp
    depths[0], head, tail = 0, 0, 1
    while head < tail and depths[head] < len(path):
        y, x, heading = queue[head] >> 18, queue[head] >> 2 & 0xFFFF, queue[head] & 3
        depth = depths[head]
        if subgoal.cell == NONE or subgoal.cell == y * width + x:
            if not subgoal.wanted:
                return _trace(scratch, head, path)
            kind = _kind(state, n, x, y, depth)
            option = _option(state, n, tables.acts[kind, USE], x, y) if kind else NONE
            if _is_among(option, wanted):
                progress.option, progress.kind, progress.x, progress.y = option, kind, x, y
                path[depth] = _use_action(tables)
                return _trace(scratch, head, path) + 1
        for action in range(_use_action(tables)):
            to_x, to_y, to_heading = x, y, heading
            if tables.compass or action == 0:
                direction = action if tables.compass else heading
                to_x, to_y = x + EAST[direction], y + SOUTH[direction]
                if not _is_on_map(state, to_x, to_y):
                    continue
                kind = _kind(state, n, to_x, to_y, depth)
                if kind:
                    option = _option(state, n, tables.acts[kind, ENTER], to_x, to_y)
                    if _is_among(option, wanted) and (subgoal.cell == NONE or subgoal.cell == to_y * width + to_x):
                        progress.option, progress.kind, progress.x, progress.y = option, kind, to_x, to_y
                        path[depth] = action
                        return _trace(scratch, head, path) + 1
                    if tables.blocks[kind] or _is_among(option, subgoal.avoided):
                        continue
            else:
                to_heading = (heading + (1 if action == 2 else 3)) & 3
            pose = 4 * (to_y * width + to_x) + to_heading
            if visited[pose] != stamp:
                visited[pose] = stamp
                queue[tail] = to_y << 18 | to_x << 2 | to_heading
                came_from[tail], came_by[tail], depths[tail] = head, action, depth + 1
                tail += 1
        head += 1
    return 0


@inlined
def _trace(scratch: np.ndarray, end: int, path: np.ndarray) -> int:
    """Write the actions that lead to this entry of the queue. Returns how many they are."""
    came_from, came_by, length = scratch[1], scratch[2], scratch[3, end]
    for step in range(length - 1, -1, -1):
        path[step] = came_by[end]
        end = came_from[end]
    return length
