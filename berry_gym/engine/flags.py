"""The world's own variables: flags, which are drawn and set, and wires, which follow."""

from __future__ import annotations

from berry_gym.engine.arrays import Program, State
from berry_gym.engine.cells import holds_now
from berry_gym.engine.chance import draw, share
from berry_gym.jit import compiled


@compiled
def draw_flags(program: Program, state: State, n: int) -> None:
    copy = state.copies[n]
    copy.flags = 0
    for f in range(len(program.flags)):
        flag = program.flags[f]
        if not flag.is_wire and share(draw(copy.seed, 0, flag.stream, 0)) < flag.chance:
            copy.flags |= 1 << flag.bit
    settle_flags(program, state, n)


@compiled
def settle_flags(program: Program, state: State, n: int) -> None:
    """Carry out what the step's rules have set, and let the wires follow. Twice in a tick is the same as once."""
    copy = state.copies[n]
    copy.flags = (copy.flags | (copy.sets & ~copy.clears)) & ~(copy.clears & ~copy.sets)
    copy.sets = 0
    copy.clears = 0
    for f in range(len(program.flags)):
        wire = program.flags[f]
        if wire.is_wire:
            copy.flags &= ~(1 << wire.bit)
            if holds_now(program, state, n, wire.condition, 0):
                copy.flags |= 1 << wire.bit
