"""Each tick of a body: `list_options`, then a learner evaluates them, and `choose_actions` goes for the best.

A subgoal is a walk to one object, and its use. Option 0 is the subgoal under way, and option 1 + k the nearest object
of kind k that the body knows of. After the step, `end_subgoals` tells the learner which subgoals have ended.
"""

from __future__ import annotations

import numpy as np

from baselines.walking.perception import (
    NONE,
    FeatureIndex,
    Transitions,
    WalkerState,
    contexts_of,
    direction_of,
    east,
    heading_of,
    offset_of,
    south,
    status_of,
    uniform,
)
from baselines.walking.routes import action_for, cell, direction_to_goal, note_cell, ticks_to, wander
from berry_gym.jit import Record, compiled, entry

MEMORY = 60
"""The ticks for which a place is remembered."""
RANGE = 14
"""An object further off than this and out of view is forgotten."""
KINDS = 256
"""An option is the number `situation * KINDS + kind`, or NONE."""
LONGEST_WALK = 63
"""A walk of more ticks is discounted no further."""
NEVER = -1.0
"""A probability of 0 for which no random number is drawn."""
SPARE_TICKS = 12
"""A subgoal is given up after twice the straight walk plus this many ticks."""
MIN_BUSY_STEP_SIZE = 2e-4
"""The share of ticks spent on subgoals is a moving average over about 5,000 steps."""


@entry
def list_options(
    index: FeatureIndex, state: WalkerState, observations: np.ndarray, body_ids: np.ndarray, options: np.ndarray
) -> bool:
    """Read the observations, and fill `options`. Returns False, having done nothing, if a body is unknown."""
    for i in range(len(body_ids)):
        if not 0 <= body_ids[i] < len(state.bodies):
            return False
    layout = index.layout[0]
    for i in range(len(body_ids)):
        observation = observations[i]
        body = state.bodies[body_ids[i]]
        places = state.places[body_ids[i]]
        walls = state.walls[body_ids[i]]
        body.tick += 1
        body.heading = heading_of(index.sides, observation)
        body.status = status_of(index.status, observation)
        _locate(layout, index.sides, observation, body, walls)
        for k in range(len(places)):
            kind = index.kinds[k]
            place = places[k]
            if observation[kind.seen] > 0:
                dx, dy = offset_of(kind, layout.vision, body.heading, observation)
                place.x = body.x + dx
                place.y = body.y + dy
                place.contexts = contexts_of(index.contexts[k], observation)
                place.until = body.tick + MEMORY
                note_cell(walls, place.x, place.y, kind.blocks == 1)
            elif not layout.vision < abs(place.x - body.x) + abs(place.y - body.y) <= RANGE:
                place.until = 0
        if body.target != NONE:
            _check_subgoal(layout, body, places[body.target])
        own_options = options[i * (1 + len(places)) :]
        own_options[0] = NONE if body.target == NONE else (body.goal_contexts | body.status) * KINDS + body.target
        for k in range(len(places)):
            is_available = _is_available(layout, body, places[k])
            own_options[1 + k] = (places[k].contexts | body.status) * KINDS + k if is_available else NONE
    return True


@compiled
def _locate(layout: Record, sides: np.ndarray, observation: np.ndarray, body: Record, walls: np.ndarray) -> None:
    """Update the body's position by its last step, and note the cells that block."""
    has_bumped = False
    if layout.is_blind_to_walls:
        has_bumped = observation[layout.x] == body.seen_x and observation[layout.y] == body.seen_y
        body.seen_x = observation[layout.x]
        body.seen_y = observation[layout.y]
    if not has_bumped:
        body.x += east(body.stepping)
        body.y += south(body.stepping)
    elif body.stepping != NONE:
        note_cell(walls, body.x + east(body.stepping), body.y + south(body.stepping), True)
    body.blocked = 0
    if not layout.is_blind_to_walls:
        for side in range(4):
            direction = (body.heading + side) % 4
            blocks = observation[sides[1, side]] > 0
            body.blocked |= int(blocks) << direction
            note_cell(walls, body.x + east(direction), body.y + south(direction), blocks)


@compiled
def _persistent_status(layout: Record, body: Record) -> int:
    """The status without its timers."""
    return body.status & ~(layout.timer_bits | layout.low_bits)


@compiled
def _is_available(layout: Record, body: Record, place: Record) -> bool:
    """Whether the body remembers this object, and has not recently tried it without success."""
    was_tried = place.tried_until > body.tick and place.tried_status == _persistent_status(layout, body)
    return place.until > body.tick and not (was_tried and place.tried_cell == cell(place.x, place.y))


@compiled
def _check_subgoal(layout: Record, body: Record, place: Record) -> None:
    """End the subgoal if it is done, its object has gone, the body's status has changed, or time is up."""
    is_seen = place.until == body.tick + MEMORY
    is_there = is_seen and place.x == body.goal_x and place.y == body.goal_y
    nearest = abs(place.x - body.x) + abs(place.y - body.y) if is_seen else layout.vision + 1
    has_gone = abs(body.goal_x - body.x) + abs(body.goal_y - body.y) < nearest
    has_same_status = body.goal_status == _persistent_status(layout, body)
    if body.arrived:
        if is_there and has_same_status:  # A use that changed something may be repeated.
            _mark_as_tried(body, place)
        _end_subgoal(body, False)
    elif has_gone or not has_same_status:
        body.target = NONE
    elif body.tick > body.deadline:
        _mark_as_tried(body, place)
        _end_subgoal(body, True)
    else:
        if is_there:
            body.goal_contexts = place.contexts
        body.closest = min(body.closest, ticks_to(layout.compass, body, body.goal_x, body.goal_y))


@compiled
def _mark_as_tried(body: Record, place: Record) -> None:
    """Leave the subgoal's object alone for a while."""
    place.tried_cell = cell(body.goal_x, body.goal_y)
    place.tried_status = body.goal_status
    place.tried_until = body.tick + MEMORY


@compiled
def _end_subgoal(body: Record, failed: bool) -> None:
    body.ended_target = body.target
    body.ended_status = body.goal_status
    body.failed = failed
    body.target = NONE


@entry
def choose_actions(
    layouts: np.ndarray,
    state: WalkerState,
    scratch: np.ndarray,
    body_ids: np.ndarray,
    values: np.ndarray,
    discounts: np.ndarray,
    epsilon: float,
    action_noise: float,
    actions: np.ndarray,
) -> None:
    """Fill `actions`. `epsilon` is the chance of a random subgoal, and `action_noise` that of a random move."""
    layout = layouts[0]
    counters = state.counters[0]
    for i in range(len(body_ids)):
        body = state.bodies[body_ids[i]]
        places = state.places[body_ids[i]]
        walls = state.walls[body_ids[i]]
        if body.target == NONE or not body.is_exploring:
            explores = body.target == NONE and epsilon != NEVER and uniform(counters) < epsilon
            _choose_subgoal(layout, body, places, values[i * (1 + len(places)) :], discounts, explores, counters)
        if body.target != NONE and body.goal_x == body.x and body.goal_y == body.y:
            action = layout.use_action
        else:
            direction = NONE
            if body.target != NONE or body.is_patrolling:
                facing = body.direction if layout.compass else body.heading
                direction = direction_to_goal(walls, scratch, body, facing)
            if body.target != NONE and direction == NONE:
                _mark_as_tried(body, places[body.target])
                _end_subgoal(body, True)
            body.direction = wander(walls, body, counters) if direction == NONE else direction
            action = action_for(layout.compass, body.heading, body.direction)
        if action_noise != NEVER and uniform(counters) < action_noise:
            action = int(uniform(counters) * layout.use_action)
        _note_action(layout, body, action)
        actions[i] = action


@compiled
def _choose_subgoal(
    layout: Record,
    body: Record,
    places: np.ndarray,
    values: np.ndarray,
    discounts: np.ndarray,
    explores: bool,
    counters: Record,
) -> None:
    """Take the option whose value, discounted by the walk, is highest and above 0. If it `explores`, take any."""
    best = 0.0
    if body.target != NONE:  # The walk counts as the closest that it has come, so a detour does not change its mind.
        best = max(0.0, values[0] * discounts[min(body.closest, LONGEST_WALK)])
    chosen = NONE
    for k in range(len(places)):
        if _is_available(layout, body, places[k]):
            ticks = ticks_to(layout.compass, body, places[k].x, places[k].y)
            score = uniform(counters) if explores else values[1 + k] * discounts[min(ticks, LONGEST_WALK)]
            if score > best:
                best = score
                chosen = k
    if best == 0:
        body.target = NONE
    if chosen != NONE:
        body.target = chosen
        body.goal_x = places[chosen].x
        body.goal_y = places[chosen].y
        body.goal_contexts = places[chosen].contexts
        body.goal_status = _persistent_status(layout, body)
        body.is_exploring = explores
        body.closest = ticks_to(layout.compass, body, body.goal_x, body.goal_y)
        body.deadline = body.tick + 2 * body.closest + SPARE_TICKS


@compiled
def _note_action(layout: Record, body: Record, action: int) -> None:
    """Note where the action will leave the body, and whether it ends the subgoal."""
    direction = direction_of(layout, body.heading, action)
    if direction != NONE and body.blocked >> direction & 1:
        body.stepping = NONE
        body.arrived = body.x + east(direction) == body.goal_x and body.y + south(direction) == body.goal_y
    else:
        body.stepping = direction
        body.arrived = action == layout.use_action


@entry
def end_subgoals(state: WalkerState, steps: Transitions, events: np.ndarray) -> bool:
    """Add to `events` the subgoals that have ended. Returns whether any body's episode has ended."""
    counters = state.counters[0]
    has_ended = False
    for i in range(len(events)):
        if 0 <= steps.bodies[i] < len(state.bodies):  # A demonstration has bodies that never walked.
            body = state.bodies[steps.bodies[i]]
            counters.steps += 1
            counters.busy += max(MIN_BUSY_STEP_SIZE, 1 / counters.steps) * ((body.target != NONE) - counters.busy)
            if body.arrived and body.target != NONE and steps.rewards[i] > 0:  # It paid, so it may be used again.
                _end_subgoal(body, False)
            if body.ended_target != NONE:
                events[i].subgoal = body.ended_target
                events[i].subgoal_status = body.ended_status
                events[i].failed = body.failed
                body.ended_target = NONE
            has_ended |= steps.terminated[i] or steps.truncated[i]
    return has_ended
