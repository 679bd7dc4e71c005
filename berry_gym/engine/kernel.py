"""The step kernel: the only dynamics of every world, for any number of bodies and copies."""

from __future__ import annotations

import numpy as np

from berry_gym.engine import arrays as a
from berry_gym.engine.arrays import Program, State
from berry_gym.engine.maps import (
    cell_at,
    east,
    holds,
    holds_now,
    is_blocked,
    kind_in,
    lay_out,
    on_map,
    put,
    south,
    spawn,
    spawn_on_free_cells,
)
from berry_gym.engine.observations import observe
from berry_gym.engine.rng import EPISODE, TIE_BREAK, draw, share
from berry_gym.jit import Record, compiled, entry, inlined

# The world's own variables: flags, which are drawn and set, and wires, which follow.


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


STEP, STEP_OR_RESET, RESET, OBSERVE = range(4)
"""What `run` does. STEP_OR_RESET resets the copies whose episode is over; RESET, those whose `living` is DUE."""
DUE = -1
FULL_HEALTH = 100.0
DEAD = 1e-9  # health this low is 0 but for rounding: 0.1 taken 1,000 times


@entry
def run(program: Program, state: State, first: int, last: int, mode: int) -> int:
    """Work on the copies from `first` up to `last`. Returns 0, or the kind for which a new map had no room."""
    # An unsigned index spares numba's test for a negative one.
    for n in range(np.uint64(first), np.uint64(last)):
        living = state.copies[n].living
        if living > 0 and mode <= STEP_OR_RESET:
            _step(program, state, n)
        elif mode == STEP_OR_RESET or (mode == RESET and living == DUE):
            crowded = _reset(program, state, n)
            if crowded:
                return crowded
        elif mode == OBSERVE:
            settle_flags(program, state, n)
        else:
            continue
        for b in range(state.bodies.shape[1]):
            observe(program, state, n, b)
    return 0


@compiled
def _reset(program: Program, state: State, n: int) -> int:
    copy, settings = state.copies[n], program.settings[0]
    copy.seed = draw(copy.run_seed, copy.episode, EPISODE, 0)
    copy.episode += 1
    copy.tick = copy.appeared = 0
    draw_flags(program, state, n)
    crowded = lay_out(program, state, n)
    if crowded:
        return crowded
    for tick in range(-settings.warmup, 0):
        copy.tick = tick + 1
        _ambient(program, state, n, tick)
    copy.living = state.bodies.shape[1]
    for b in range(copy.living):
        body = state.bodies[n, b]
        _forget_step(body)
        body.alive, body.succeeded, body.health, body.items = 1, False, FULL_HEALTH, 0
        body.heading *= 1 - settings.compass
        for i in range(len(body.timers)):
            body.timers[i] = 0
        for i in range(settings.pending):
            state.pending[n, b, i] = 0
        _hold(settings, body)
    return 0


@inlined
def _step(program: Program, state: State, n: int) -> None:
    """Every body is judged against the state from before the step, and only then does anything change."""
    copy, bodies, tick = state.copies[n], state.bodies[n], state.copies[n].tick
    for b in range(len(bodies)):
        _forget_step(bodies[b])
        if bodies[b].alive:
            _judge(program, state, n, b, True)
    if len(bodies) > 1:
        _settle_contests(program, state, n)
    if program.settings[0].pending:
        _pass_doses_on(program, state, n)
    for b in range(len(bodies)):
        if bodies[b].alive:
            _move(program, state, n, b)
    copy.tick += 1
    for b in range(len(bodies)):
        if bodies[b].alive:
            _apply(program, state, n, b)
    if program.settings[0].agents_spawn:
        _spawn_for_bodies(program, state, n, tick)
    _ambient(program, state, n, tick)
    if len(program.flags):
        settle_flags(program, state, n)


@inlined
def _forget_step(body: Record) -> None:
    body.reward, body.used, body.claims, body.terminated, body.truncated = 0.0, 0, 0, False, False
    _clear(body.fired)


@inlined
def _clear(fired: np.ndarray) -> None:
    for word in range(a.RULE_WORDS):
        fired[word] = 0


@inlined
def _has(fired: np.ndarray, rule: int) -> int:
    return fired[rule >> 6] >> (rule & 63) & 1


@inlined
def _direction(settings: Record, body: Record, action: int) -> int:
    """The heading in which the action walks, or -1."""
    if settings.compass:
        return action if action < 4 else -1
    return body.heading if action == 0 else -1


@inlined
def _judge(program: Program, state: State, n: int, b: int, touches: bool) -> None:
    """Mark the rules that fire for a body. Unless it `touches` its object, only rules on ticks can."""
    settings, body, action = program.settings[0], state.bodies[n, b], state.actions[n, b]
    here, direction, uses = (
        cell_at(settings, body.x, body.y),
        _direction(settings, body, action),
        action == 3 + settings.compass,
    )
    body.target, number = here, 0
    if direction >= 0 and on_map(settings, body.x + east(direction), body.y + south(direction)):
        body.target = here + east(direction) + south(direction) * settings.stride
    if touches and (uses or body.target != here):
        number = kind_in(state, n, body.target)
    kind = program.kinds[number]
    first, last = (kind.first_use, kind.last_use) if uses else (kind.first_enter, kind.last_enter)
    for at in range(first, last):
        rule = program.rules[program.agenda[at]]
        if rule.on_object:
            body.used = number
        if _fires(
            program, state, n, rule, state.copies[n].tick, body.fired, b, body.target if rule.on_object else here
        ):
            body.fired[program.agenda[at] >> 6] |= 1 << (program.agenda[at] & 63)
            body.claims |= rule.becomes != a.KEEP


@inlined
def _fires(
    program: Program, state: State, n: int, rule: Record, tick: int, fired: np.ndarray, b: int, cell: int
) -> bool:
    if not rule.since <= tick < rule.until or not holds(program, state, n, rule.condition, tick, b, cell):
        return False
    cancelled = 0
    for word in range(a.RULE_WORDS):
        cancelled |= fired[word] & rule.cancellers[word]
    return not cancelled


@compiled
def _settle_contests(program: Program, state: State, n: int) -> None:
    """Of the bodies that would remove or replace one object, the one with the highest lot does. The others miss it."""
    copy, bodies = state.copies[n], state.bodies[n]
    for b in range(len(bodies)):
        if bodies[b].claims:
            prize = state.objects[n, bodies[b].target]
            rival = prize.claimant - 1
            if rival < 0 or draw(copy.seed, copy.tick, TIE_BREAK, b) > draw(copy.seed, copy.tick, TIE_BREAK, rival):
                prize.claimant = b + 1
    for b in range(len(bodies)):
        if bodies[b].claims and state.objects[n, bodies[b].target].claimant != b + 1:
            _forget_step(bodies[b])
            _judge(program, state, n, b, False)


@compiled
def _pass_doses_on(program: Program, state: State, n: int) -> None:
    """An arrival fires if its cause did so many ticks ago. Its ring's entry is then free for this tick's dose."""
    for b in range(state.bodies.shape[1]):
        body = state.bodies[n, b]
        if not body.alive:
            continue
        for r in range(program.settings[0].first_delay, len(program.rules)):
            arrival = program.rules[r]
            due = arrival.first_pending + state.copies[n].tick % arrival.delay
            body.fired[r >> 6] |= np.int64(state.pending[n, b, due]) << (r & 63)
            state.pending[n, b, due] = _has(body.fired, arrival.cause)


@compiled
def _hold(settings: Record, body: Record) -> None:
    body.items = body.items & ~settings.held_items | settings.held_item_values
    for i in range(settings.timers):
        if settings.held_timers[i] >= 0:
            body.timers[i] = settings.held_timers[i]
    if settings.held_health:
        body.health = settings.held_health


@inlined
def _move(program: Program, state: State, n: int, b: int) -> None:
    settings, body, action = program.settings[0], state.bodies[n, b], state.actions[n, b]
    direction = _direction(settings, body, action)
    if direction >= 0:
        if not is_blocked(program, state, n, body.x + east(direction), body.y + south(direction)):
            body.x, body.y = body.x + east(direction), body.y + south(direction)
    elif not settings.compass:
        body.heading = (body.heading + (action == 2) - (action == 1)) & 3


@inlined
def _apply(program: Program, state: State, n: int, b: int) -> None:
    settings, copy, body = program.settings[0], state.copies[n], state.bodies[n, b]
    for i in range(settings.timers):
        body.timers[i] = max(0, body.timers[i] - 1)
    gain = 0.0
    if body.fired[0] | body.fired[1] | body.fired[2] | body.fired[3]:
        gain = _effects(program, state, n, b)
    body.health = min(FULL_HEALTH, body.health + gain - settings.hunger)
    if settings.holds:
        _hold(settings, body)
    if body.health <= DEAD:
        body.health = 0.0
    body.terminated = body.succeeded or body.health == 0
    body.truncated = not body.terminated and copy.tick >= settings.ticks
    if body.terminated or body.truncated:
        body.alive = 0
        copy.living -= 1


@compiled
def _effects(program: Program, state: State, n: int, b: int) -> float:
    """Carry out the rules that fired for a body, but for their spawns. Returns the change of health."""
    settings, copy, body = program.settings[0], state.copies[n], state.bodies[n, b]
    health, reward, scale, gives, takes, started, changer = 0.0, 0.0, 1.0, 0, 0, 0, -1
    for r in range(len(program.rules)):
        if _has(body.fired, r):
            rule = program.rules[r]
            health, reward, scale = health + rule.health, reward + rule.reward, scale * rule.scale
            gives, takes = gives | rule.gives, takes | rule.takes
            copy.sets |= rule.sets
            copy.clears |= rule.clears
            body.succeeded |= rule.succeeds != 0
            for i in range(settings.timers):
                if rule.starts[i]:  # of several starts in one step, the longest counts
                    body.timers[i] = max(rule.starts[i], body.timers[i] * (started >> i & 1))
                    started |= 1 << i
            if rule.becomes != a.KEEP and (changer < 0 or program.rules[changer].becomes == 0):
                changer = r
    body.items = (body.items | (gives & ~takes)) & ~(takes & ~gives)
    health, reward = health * scale if health > 0 else health, reward * scale if reward > 0 else reward
    body.reward = reward + health * settings.reward_per_health
    if changer >= 0:
        rule = program.rules[changer]
        put(program, state, n, body.target, rule.becomes, draw(copy.seed, copy.tick, rule.stream, b))
    return health


@compiled
def _spawn_for_bodies(program: Program, state: State, n: int, tick: int) -> None:
    for r in range(len(program.rules)):
        for s in range(program.rules[r].first_spawn, program.rules[r].last_spawn):
            for b in range(state.bodies.shape[1]):
                if not _has(state.bodies[n, b].fired, r):
                    continue
                if program.spawns[s].finds_room:
                    spawn_on_free_cells(program, state, n, program.spawns[s], tick, b)
                else:
                    spawn(program, state, n, program.spawns[s], tick, b)


@inlined
def _ambient(program: Program, state: State, n: int, tick: int) -> None:
    """The rules of the world itself, which run once a tick however many bodies there are."""
    settings, fired = program.settings[0], state.copies[n].fired
    _clear(fired)
    for at in range(settings.first_ambient, settings.last_ambient):
        r = program.agenda[at]
        if _fires(program, state, n, program.rules[r], tick, fired, 0, 0):
            fired[r >> 6] |= 1 << (r & 63)
            for s in range(program.rules[r].first_spawn, program.rules[r].last_spawn):
                spawn(program, state, n, program.spawns[s], tick, 0)
