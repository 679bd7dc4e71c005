"""Reading and writing the cells of one copy's map. `n` is always the number of the copy."""

from __future__ import annotations

import numpy as np

from berry_gym.engine.arrays import CHANCE, HOLDS, MARKED, NEAR, NEVER, ON, PASSED, Program, State
from berry_gym.engine.chance import draw, share
from berry_gym.jit import Record, compiled, inlined


@inlined
def east(heading: int) -> int:
    """The step in x of a heading: 0 north, 1 east, 2 south, 3 west."""
    return (heading & 1) * (2 - heading)


@inlined
def south(heading: int) -> int:
    return (1 - (heading & 1)) * (heading - 1)


@inlined
def cell_at(settings: Record, x: int, y: int) -> int:
    return (y + settings.pad) * settings.stride + x + settings.pad


@inlined
def on_map(settings: Record, x: int, y: int) -> bool:
    return (x >= 0) & (x < settings.width) & (y >= 0) & (y < settings.height)


@inlined
def kind_in(state: State, n: int, cell: int) -> int:
    """What stands in a cell now. Objects expire by being overlooked, so that a step never sweeps the map."""
    kind = state.grid[n, np.uint64(cell)]
    return kind if kind and state.objects[n, np.uint64(cell)].expires > state.copies[n].tick else 0


@inlined
def is_blocked(program: Program, state: State, n: int, x: int, y: int) -> bool:
    settings = program.settings[0]
    # Only things expire and they do not block, so the grid alone answers. The margin makes the read safe.
    return (not on_map(settings, x, y)) | (program.kinds[state.grid[n, np.uint64(cell_at(settings, x, y))]].blocks != 0)


@inlined
def is_near(program: Program, state: State, n: int, cell: int, condition: Record) -> bool:
    grid, around, kind = state.grid[n], program.sight[0], condition.subject
    for i in range(np.uint64(condition.cells)):
        other = cell + around[i].offset
        if grid[np.uint64(other)] == kind and kind_in(state, n, other):
            return True
    return False


@inlined
def holds(program: Program, state: State, n: int, first: int, tick: int, b: int, cell: int) -> bool:
    """Whether the conditions that begin at `first` hold, of body `b` and of the object in `cell`."""
    at = first
    while at >= 0:
        condition = program.conditions[at]
        if condition.test == CHANCE:
            is_true = share(draw(state.copies[n].seed, tick, condition.stream, b)) < condition.probability
        elif condition.test == NEAR:
            is_true = is_near(program, state, n, cell, condition)
        elif condition.test == MARKED:
            is_true = state.objects[n, cell].marks >> condition.subject & 1 == 1
        elif condition.test == HOLDS:
            is_true = state.bodies[n, b].items >> condition.subject & 1 == 1
        elif condition.test == ON:
            is_true = state.copies[n].flags >> condition.subject & 1 == 1
        else:
            is_true = state.bodies[n, b].timers[condition.subject] > 0
        at = condition.if_true if is_true else condition.if_false
    return at == PASSED


@compiled
def holds_now(program: Program, state: State, n: int, first: int, cell: int) -> bool:
    """For marks and wires, which are about no body."""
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
            coin = share(draw(key, 0, mark.stream, 0))
            if mark.follows >= 0 and copy.tick < mark.until:
                has = holds_now(program, state, n, mark.follows, cell) == (coin < mark.agreement)
            else:
                has = coin < mark.chance
            made.marks |= has << mark.bit
    if program.kinds[kind].announced >= 0:
        copy.appeared |= 1 << program.kinds[kind].announced
