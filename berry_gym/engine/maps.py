"""The cells of each copy's map, and where objects go: on a new map, and by spawns. `n` is the number of the copy."""

from __future__ import annotations

import numpy as np

from berry_gym.engine import arrays as a
from berry_gym.engine.arrays import CHANCE, HOLDS, IS, MARKED, NEAR, NEVER, ON, PASSED, Program, State
from berry_gym.engine.rng import ROOM, SPOT, START, draw, integer_below, uniform
from berry_gym.jit import Record, compiled, inlined

TRIES = 32
"""Random cells that are tried for one object."""
NO_ROOM_FOR_AGENT = 255
"""What `lay_out` returns, in place of a kind's number, if no cell is left for an agent."""


@inlined
def east(heading: int) -> int:
    """The step in x of a heading: 0 north, 1 east, 2 south, 3 west."""
    return (heading & 1) * (2 - heading)


@inlined
def south(heading: int) -> int:
    """The step in y of a heading."""
    return (1 - (heading & 1)) * (heading - 1)


@inlined
def cell_at(settings: Record, x: int, y: int) -> int:
    """The index of a cell in `State.grid` and `State.objects`."""
    return (y + settings.pad) * settings.stride + x + settings.pad


@inlined
def cell_around(cell: int, sight: np.ndarray, i: int) -> int:
    """The i-th cell around a cell, by one heading's row of `Program.sight`. Unsigned indices spare numba a test."""
    return np.uint64(np.int64(cell) + sight[np.uint64(i)].offset)  # type: ignore[return-value]


@inlined
def on_map(settings: Record, x: int, y: int) -> bool:
    return (x >= 0) & (x < settings.width) & (y >= 0) & (y < settings.height)


@inlined
def kind_in(state: State, n: int, cell: int) -> int:
    """The kind in a cell now, or 0. Expired objects are skipped here, so that no step has to sweep the map."""
    kind = state.grid[n, np.uint64(cell)]
    return kind if kind and state.objects[n, np.uint64(cell)].expires > state.copies[n].tick else 0


@inlined
def has_expired(program: Program, state: State, n: int, cell: int, kind: int) -> bool:
    """Whether the object of this kind in a cell has expired. Blocking kinds never do, which saves a memory read."""
    return not program.kinds[kind].blocks and state.objects[n, cell].expires <= state.copies[n].tick


@inlined
def is_blocked(program: Program, state: State, n: int, x: int, y: int) -> bool:
    settings = program.settings[0]
    # Only things expire and they do not block, so the grid alone answers. The margin makes the read safe.
    return (not on_map(settings, x, y)) | (program.kinds[state.grid[n, np.uint64(cell_at(settings, x, y))]].blocks != 0)


@inlined
def is_near(program: Program, state: State, n: int, cell: int, condition: Record) -> bool:
    grid, around, kind = state.grid[n], program.sight[0], condition.subject
    for i in range(np.uint64(condition.cells)):
        other = cell_around(cell, around, i)
        if grid[other] == kind and not has_expired(program, state, n, other, kind):
            return True
    return False


@inlined
def holds(program: Program, state: State, n: int, first: int, tick: int, b: int, cell: int) -> bool:
    """Evaluate the chain of conditions that begins at `first`, for body `b` and the object in `cell`."""
    at = first
    while at >= 0:
        condition = program.conditions[at]
        if condition.test == CHANCE:
            is_true = uniform(draw(state.copies[n].seed, tick, condition.stream, b)) < condition.probability
        elif condition.test == NEAR:
            is_true = is_near(program, state, n, cell, condition)
        elif condition.test == MARKED:
            is_true = state.objects[n, cell].marks >> condition.subject & 1 == 1
        elif condition.test == HOLDS:
            is_true = state.bodies[n, b].items >> condition.subject & 1 == 1
        elif condition.test == ON:
            is_true = state.copies[n].flags >> condition.subject & 1 == 1
        elif condition.test == IS:
            is_true = state.copies[n].draw & condition.subject == condition.wanted
        else:
            is_true = state.bodies[n, b].timers[condition.subject] > 0
        at = condition.if_true if is_true else condition.if_false
    return at == PASSED


@compiled
def holds_now(program: Program, state: State, n: int, first: int, cell: int) -> bool:
    """`holds` for the conditions of marks and wires, which read no body."""
    return holds(program, state, n, first, state.copies[n].tick, 0, cell)


@inlined
def put(program: Program, state: State, n: int, cell: int, kind: int, key: int) -> None:
    """Make an object. Its marks are drawn from `key`, which names the spawn that made it."""
    copy, made = state.copies[n], state.objects[n, cell]
    state.grid[n, cell] = kind
    made.expires = min(NEVER, copy.tick + program.kinds[kind].lasts) if program.kinds[kind].lasts < NEVER else NEVER
    made.marks = made.claimant = 0
    for m in range(len(program.marks)):
        mark = program.marks[m]
        if mark.on[kind]:
            sample = uniform(draw(key, 0, mark.stream, 0))
            if mark.follows >= 0 and copy.tick < mark.until:
                has = holds_now(program, state, n, mark.follows, cell) == (sample < mark.agreement)
            else:
                has = sample < mark.chance
            made.marks |= has << mark.bit
    if program.kinds[kind].announced >= 0:
        copy.appeared |= 1 << program.kinds[kind].announced


@inlined
def spawn(program: Program, state: State, n: int, effect: Record, tick: int, source: int) -> None:
    """Carry out a `Spawn` on ticks. A cell outside the place is drawn again; an object on a taken cell is dropped."""
    for i in range(effect.count):
        key = draw(state.copies[n].seed, tick, effect.stream, source << 16 | i)
        places = effect.last_place - effect.first_place
        place = effect.first_place + integer_below(key, places) if places else -1
        for attempt in range(TRIES):
            x, y = _propose(program, state, n, place, key, attempt)
            if _in_place(program, state, n, place, x, y):
                cell = cell_at(program.settings[0], x, y)
                if not kind_in(state, n, cell):
                    put(program, state, n, cell, effect.kind, key)
                break


@compiled
def spawn_on_free_cells(program: Program, state: State, n: int, effect: Record, tick: int, source: int) -> None:
    """Carry out a `Spawn` after a use. If the drawn place is full, the others are tried in turn."""
    places = effect.last_place - effect.first_place
    blocks = program.kinds[effect.kind].blocks != 0
    for i in range(effect.count):
        key = draw(state.copies[n].seed, tick, effect.stream, source << 16 | i)
        x, y = -1, -1
        for turn in range(max(places, 1)):
            place = effect.first_place + (integer_below(key, places) + turn) % places if places else -1
            x, y = _free_cell(program, state, n, place, key, a.EITHER, blocks)
            if x >= 0:
                break
        if x < 0:
            return
        put(program, state, n, cell_at(program.settings[0], x, y), effect.kind, key)


@compiled
def lay_out(program: Program, state: State, n: int) -> int:
    """Make a new map with the bodies on it. Returns 0, or the kind for which there was no room."""
    settings, seed = program.settings[0], state.copies[n].seed
    for cell in range(state.grid.shape[1]):
        state.grid[n, cell] = 0
    for i in range(state.anchors.shape[1]):
        state.anchors[n, i] = 0
    if len(program.drawing):  # That of a drawn map, or of a scenario.
        _copy_drawing(program, state, n)
        return 0
    if settings.has_rooms:
        _build_rooms(program, state, n)
    for at in range(settings.first_placed, settings.last_placed):
        number = program.agenda[at]
        kind = program.kinds[number]
        places = kind.last_place - kind.first_place
        for i in range(kind.least + integer_below(draw(seed, -1, kind.stream, 0), kind.most - kind.least + 1)):
            key = draw(seed, 0, kind.stream, i)
            place = kind.first_place + i % places if places else -1
            x, y = _free_cell(program, state, n, place, key, kind.side, kind.blocks != 0)
            if x < 0:
                return number
            _put_at_start(program, state, n, x, y, number, key)
    for b in range(state.bodies.shape[1]):
        body = state.bodies[n, b]
        body.x, body.y = _free_cell(program, state, n, -1, draw(seed, 0, START, b), a.BEFORE, False)
        body.heading = integer_below(draw(seed, 1, START, b), 4)
        if body.x < 0:
            return NO_ROOM_FOR_AGENT
    return 0


@inlined
def _propose(program: Program, state: State, n: int, place: int, key: int, attempt: int) -> tuple[int, int]:
    """Draw a candidate cell for a place. Drawing it beside the place's landmark keeps this quick on a large map."""
    first, second = draw(key, attempt, SPOT, 0), draw(key, attempt, SPOT, 1)
    if place < 0 or not program.places[place].anchor:
        return integer_below(first, program.settings[0].width), integer_below(second, program.settings[0].height)
    at = program.kinds[program.places[place].anchor].first_anchor
    if not state.anchors[n, at]:
        return -1, -1
    at += 1 + 2 * integer_below(first, state.anchors[n, at])
    step = program.sight[0, 1 + integer_below(second, program.places[place].cells - 1)]
    return state.anchors[n, at] + step.sideways, state.anchors[n, at + 1] - step.forward


@inlined
def _in_place(program: Program, state: State, n: int, place: int, x: int, y: int) -> bool:
    if not on_map(program.settings[0], x, y):
        return False
    if place >= 0:
        for c in range(program.places[place].first_condition, program.places[place].last_condition):
            condition = program.conditions[c]
            if is_near(program, state, n, cell_at(program.settings[0], x, y), condition) != condition.wanted:
                return False
    return True


@compiled
def _free_cell(
    program: Program, state: State, n: int, place: int, key: int, side: int, blocks: bool
) -> tuple[int, int]:
    """Find a free cell: try random ones, and then scan from a random start. (-1, -1) if there is none."""
    settings = program.settings[0]
    cells = settings.width * settings.height
    for attempt in range(TRIES + cells):
        if attempt < TRIES:
            x, y = _propose(program, state, n, place, key, attempt)
        else:
            y, x = divmod((integer_below(key, cells) + attempt) % cells, settings.width)
        if not _in_place(program, state, n, place, x, y) or kind_in(state, n, cell_at(settings, x, y)):
            continue
        if blocks and _has_body(state, n, x, y):
            continue
        if not settings.has_rooms:
            return x, y
        on_side = side == a.EITHER or side == _side(settings, state.copies[n].seed, x, y)
        if on_side and (not blocks or _leaves_ways_open(program, state, n, x, y)):
            return x, y
    return -1, -1


@inlined
def _has_body(state: State, n: int, x: int, y: int) -> bool:
    if state.copies[n].tick == 0:  # The map is being laid out, and the bodies are still those of the last episode.
        return False
    for b in range(state.bodies.shape[1]):
        body = state.bodies[n, b]
        if body.alive and body.x == x and body.y == y:
            return True
    return False


@compiled
def _put_at_start(program: Program, state: State, n: int, x: int, y: int, kind: int, key: int) -> None:
    """Put an object on a new map, and record its cell if it is a landmark."""
    put(program, state, n, cell_at(program.settings[0], x, y), kind, key)
    if program.kinds[kind].landmark >= 0:
        at = program.kinds[kind].first_anchor
        count = state.anchors[n, at]
        state.anchors[n, at] = count + 1
        state.anchors[n, at + 1 + 2 * count] = x
        state.anchors[n, at + 2 + 2 * count] = y


@inlined
def _copy_drawing(program: Program, state: State, n: int) -> None:
    seed, objects = state.copies[n].seed, 0
    while program.drawing[objects].kind:
        cell = program.drawing[objects]
        key = draw(seed, cell.y, program.kinds[cell.kind].stream, cell.x)
        _put_at_start(program, state, n, cell.x, cell.y, cell.kind, key)
        objects += 1
    for b in range(state.bodies.shape[1]):
        body, start = state.bodies[n, b], program.drawing[objects + b % (len(program.drawing) - objects)]
        body.x, body.y = start.x, start.y
        body.heading = start.heading if start.heading < 4 else integer_below(draw(seed, 1, START, b), 4)


@inlined
def _partition(settings: Record, seed: int) -> tuple[bool, int]:
    """Whether the wall between the rooms runs north to south, and its x or y."""
    is_vertical = integer_below(draw(seed, 0, ROOM, 0), 2) == 1
    return is_vertical, 2 + integer_below(
        draw(seed, 0, ROOM, 1), (settings.width if is_vertical else settings.height) - 4
    )


@inlined
def _side(settings: Record, seed: int, x: int, y: int) -> int:
    """The side of the door on which a cell lies."""
    is_vertical, line = _partition(settings, seed)
    return a.BEFORE if ((x if is_vertical else y) < line) == integer_below(draw(seed, 0, ROOM, 2), 2) else a.BEHIND


@inlined
def _build_rooms(program: Program, state: State, n: int) -> None:
    settings, seed = program.settings[0], state.copies[n].seed
    is_vertical, line = _partition(settings, seed)
    gap = 1 + integer_below(draw(seed, 0, ROOM, 3), (settings.height if is_vertical else settings.width) - 2)
    for y in range(settings.height):
        for x in range(settings.width):
            across, along = (x, y) if is_vertical else (y, x)
            if across == line or x == 0 or y == 0 or x == settings.width - 1 or y == settings.height - 1:
                kind = settings.door if across == line and along == gap else settings.wall
                put(program, state, n, cell_at(settings, x, y), kind, 0)


@inlined
def _leaves_ways_open(program: Program, state: State, n: int, x: int, y: int) -> bool:
    """Whether a room stays whole, and all that blocks in it stays within reach, if this cell blocks too.

    It does if only walls block beside the cell, and its free neighbours join up around it. No search is needed.
    """
    settings, groups, free = program.settings[0], 0, 0
    for heading in range(4):
        ax, ay, turned = x + east(heading), y + south(heading), (heading + 1) & 3
        if is_blocked(program, state, n, ax, ay):
            if state.grid[n, cell_at(settings, ax, ay)] != settings.wall:
                return False
            continue
        free += 1
        corner = is_blocked(program, state, n, ax + east(turned), ay + south(turned))
        groups += corner or is_blocked(program, state, n, x + east(turned), y + south(turned))
    return free > 0 and groups <= 1
