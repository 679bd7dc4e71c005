"""The step kernel: the only dynamics of every world, compiled by numba.

Throughout, `n` is the index of a copy, `b` of a body in it, and `r` of a rule. `arrays.py` has the records.
"""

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
from berry_gym.engine.rng import CHOICE, EPISODE, TIE_BREAK, draw, integer_below, uniform
from berry_gym.jit import Record, compiled, entry, inlined

STEP, STEP_OR_RESET, RESET, OBSERVE = range(4)
"""What `run` does. STEP_OR_RESET resets the copies whose episode is over; RESET, those whose `living` is DUE."""
DUE = -1
FULL_HEALTH = 100.0
DEAD = 1e-9  # health this low is 0 up to rounding: 0.1 taken 1,000 times


@entry
def run(program: Program, state: State, first: int, last: int, mode: int) -> int:
    """Work on the copies from `first` up to `last`. Returns 0, or the kind for which a new map had no room."""
    # An unsigned index spares numba's test for a negative one.
    for n in range(np.uint64(first), np.uint64(last)):
        living = state.copies[n].living
        if living > 0 and mode <= STEP_OR_RESET:
            _step(program, state, n)
        elif mode == STEP_OR_RESET or (mode == RESET and living == DUE):
            unplaced = _reset(program, state, n)
            if unplaced:
                return unplaced
        elif mode == OBSERVE:
            _settle_flags(program, state, n)
        else:
            continue
        for b in range(state.bodies.shape[1]):
            observe(program, state, n, b)
    return 0


@compiled
def _reset(program: Program, state: State, n: int) -> int:
    """Start a copy's next episode. Returns 0, or the kind for which the map had no room."""
    copy, settings = state.copies[n], program.settings[0]
    copy.seed = draw(copy.run_seed, copy.episode, EPISODE, 0)
    copy.episode += 1
    copy.tick = copy.appeared = 0
    at = settings.first_draw + integer_below(draw(copy.seed, 0, CHOICE, 0), settings.last_draw - settings.first_draw)
    copy.last_draw = copy.draw
    copy.draw = program.agenda[at] & ~settings.chosen_bits | settings.chosen_values
    _draw_flags(program, state, n)
    unplaced = lay_out(program, state, n)
    if unplaced:
        return unplaced
    for tick in range(-settings.warmup, 0):
        copy.tick = tick + 1
        _run_ambient_rules(program, state, n, tick)
    copy.living = state.bodies.shape[1]
    for b in range(copy.living):
        body = state.bodies[n, b]
        _clear_outcome(body)
        body.alive = 1
        body.succeeded = False
        body.health = FULL_HEALTH
        body.items = 0
        body.heading *= 1 - settings.compass  # With compass moves, it always faces north.
        for i in range(len(body.timers)):
            body.timers[i] = 0
        for i in range(settings.pending):
            state.pending[n, b, i] = 0
        _apply_interventions(settings, body)
    return 0


@inlined
def _step(program: Program, state: State, n: int) -> None:
    """One tick of a copy. All bodies' rules read the state from before the step, and only then does anything change."""
    copy, bodies, tick = state.copies[n], state.bodies[n], state.copies[n].tick
    for b in range(len(bodies)):
        _clear_outcome(bodies[b])
        if bodies[b].alive:
            _find_fired_rules(program, state, n, b, True)
    if len(bodies) > 1:
        _break_ties(program, state, n)
    if program.settings[0].pending:
        _advance_delays(program, state, n)
    for b in range(len(bodies)):
        if bodies[b].alive:
            _move(program, state, n, b)
    copy.tick += 1
    for b in range(len(bodies)):
        if bodies[b].alive:
            _update_body(program, state, n, b)
    if program.settings[0].agents_spawn:
        _spawn_for_bodies(program, state, n, tick)
    _run_ambient_rules(program, state, n, tick)
    if len(program.flags):
        _settle_flags(program, state, n)


@inlined
def _clear_outcome(body: Record) -> None:
    body.reward = 0.0
    body.used = body.claims = 0
    body.terminated = body.truncated = False
    _clear(body.fired)


@inlined
def _clear(fired: np.ndarray) -> None:
    for word in range(a.RULE_WORDS):
        fired[word] = 0


@inlined
def _has(fired: np.ndarray, rule: int) -> int:
    """Whether a rule is in a set of rules."""
    return fired[rule >> 6] >> (rule & 63) & 1


@inlined
def _direction(settings: Record, body: Record, action: int) -> int:
    """The heading in which the action walks, or -1."""
    if settings.compass:
        return action if action < 4 else -1
    return body.heading if action == 0 else -1


@inlined
def _find_fired_rules(program: Program, state: State, n: int, b: int, touches: bool) -> None:
    """Fill a body's `fired`. `touches` is False for a body that lost a tie-break: only its rules on ticks can fire."""
    settings, body, action = program.settings[0], state.bodies[n, b], state.actions[n, b]
    here = cell_at(settings, body.x, body.y)
    direction = _direction(settings, body, action)
    uses = action == 3 + settings.compass
    body.target = here
    number = 0
    if direction >= 0 and on_map(settings, body.x + east(direction), body.y + south(direction)):
        body.target = here + east(direction) + south(direction) * settings.stride
    if touches and (uses or body.target != here):
        number = kind_in(state, n, body.target)
    kind = program.kinds[number]
    first, last = (kind.first_use, kind.last_use) if uses else (kind.first_enter, kind.last_enter)
    for at in range(first, last):
        r = program.agenda[at]
        rule = program.rules[r]
        if rule.on_object:
            body.used = number
        cell = body.target if rule.on_object else here
        if _fires(program, state, n, rule, state.copies[n].tick, body.fired, b, cell):
            body.fired[r >> 6] |= 1 << (r & 63)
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
def _break_ties(program: Program, state: State, n: int) -> None:
    """If several bodies would remove or replace one object, one is chosen at random. The others miss it."""
    copy, bodies = state.copies[n], state.bodies[n]
    for b in range(len(bodies)):
        if bodies[b].claims:
            contested = state.objects[n, bodies[b].target]
            leader = contested.claimant - 1
            if leader < 0 or draw(copy.seed, copy.tick, TIE_BREAK, b) > draw(copy.seed, copy.tick, TIE_BREAK, leader):
                contested.claimant = b + 1
    for b in range(len(bodies)):
        if bodies[b].claims and state.objects[n, bodies[b].target].claimant != b + 1:
            _clear_outcome(bodies[b])
            _find_fired_rules(program, state, n, b, False)


@compiled
def _advance_delays(program: Program, state: State, n: int) -> None:
    """Fire the delayed effects whose rule fired `delay` ticks ago, and record this tick's rules in the ring buffer."""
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
def _apply_interventions(settings: Record, body: Record) -> None:
    """Put back the values of the body's variables that an intervention holds fixed."""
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
def _update_body(program: Program, state: State, n: int, b: int) -> None:
    """Count a body's timers down, apply its rules and its hunger, and decide whether its episode ends."""
    settings, copy, body = program.settings[0], state.copies[n], state.bodies[n, b]
    for i in range(settings.timers):
        body.timers[i] = max(0, body.timers[i] - 1)
    gain = 0.0
    if body.fired[0] | body.fired[1] | body.fired[2] | body.fired[3]:
        gain = _apply_effects(program, state, n, b)
    body.health = min(FULL_HEALTH, body.health + gain - settings.hunger)
    if settings.holds:
        _apply_interventions(settings, body)
    if body.health <= DEAD:
        body.health = 0.0
    body.terminated = body.succeeded or body.health == 0
    body.truncated = not body.terminated and copy.tick >= settings.ticks
    if body.terminated or body.truncated:
        body.alive = 0
        copy.living -= 1


@compiled
def _apply_effects(program: Program, state: State, n: int, b: int) -> float:
    """Carry out the rules that fired for a body, except their spawns. Returns the change of health."""
    settings, copy, body = program.settings[0], state.copies[n], state.bodies[n, b]
    health = reward = 0.0
    scale = 1.0
    gives = takes = started = 0  # bits by item, and by timer
    changer = -1  # the rule that removes or replaces the object
    for r in range(len(program.rules)):
        if _has(body.fired, r):
            rule = program.rules[r]
            health += rule.health
            reward += rule.reward
            scale *= rule.scale
            gives |= rule.gives
            takes |= rule.takes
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
    if health > 0:
        health *= scale
    if reward > 0:
        reward *= scale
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
def _run_ambient_rules(program: Program, state: State, n: int, tick: int) -> None:
    """The rules of the world itself, which run once a tick however many bodies there are."""
    settings, fired = program.settings[0], state.copies[n].fired
    _clear(fired)
    for at in range(settings.first_ambient, settings.last_ambient):
        r = program.agenda[at]
        if _fires(program, state, n, program.rules[r], tick, fired, 0, 0):
            fired[r >> 6] |= 1 << (r & 63)
            for s in range(program.rules[r].first_spawn, program.rules[r].last_spawn):
                spawn(program, state, n, program.spawns[s], tick, 0)


@compiled
def _draw_flags(program: Program, state: State, n: int) -> None:
    copy = state.copies[n]
    copy.flags = 0
    for f in range(len(program.flags)):
        flag = program.flags[f]
        if not flag.is_wire and uniform(draw(copy.seed, 0, flag.stream, 0)) < flag.chance:
            copy.flags |= 1 << flag.bit
    _settle_flags(program, state, n)


@compiled
def _settle_flags(program: Program, state: State, n: int) -> None:
    """Apply the step's `Set` effects, and compute the wires. A second call in one tick changes nothing."""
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
