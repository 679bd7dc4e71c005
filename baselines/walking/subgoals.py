"""Each tick of a body: `survey` lists its options, a learner prices them, and `steer` goes for the best.

Option 0 is the subgoal under way, and option 1 + k the nearest object of kind k that the body knows of.
"""

from __future__ import annotations

import numpy as np

from baselines.walking.perception import (
    NONE,
    Bodies,
    Senses,
    Transitions,
    contexts_of,
    direction_of,
    east,
    heading_of,
    offset_of,
    south,
    status_of,
    uniform,
)
from baselines.walking.routes import action_for, cell, note_cell, ticks_to, wander, way_to_goal
from berry_gym.jit import Record, compiled, entry

MEMORY = 60
"""Ticks for which a place is remembered."""
RANGE = 14
"""An object further off than this and out of view is forgotten."""
KINDS = 256
"""An option is the number `situation * KINDS + kind`, or NONE."""
LONGEST_WALK = 63
"""Longer ones are discounted no further."""
NEVER = -1.0
"""As a chance, it spares the random number."""


@entry
def survey(senses: Senses, walkers: Bodies, observations: np.ndarray, numbers: np.ndarray, options: np.ndarray) -> bool:
    """Take in the observations, and fill `options`. Returns False, having done nothing, if a body is unknown."""
    for i in range(len(numbers)):
        if not 0 <= numbers[i] < len(walkers.bodies):
            return False
    layout = senses.layout[0]
    for i in range(len(numbers)):
        observation = observations[i]
        body = walkers.bodies[numbers[i]]
        places = walkers.places[numbers[i]]
        walls = walkers.walls[numbers[i]]
        body.tick += 1
        body.heading = heading_of(senses.sides, observation)
        body.status = status_of(senses.status, observation)
        _locate(layout, senses.sides, observation, body, walls)
        for k in range(len(places)):
            kind = senses.kinds[k]
            place = places[k]
            if observation[kind.seen] > 0:
                dx, dy = offset_of(kind, layout.vision, body.heading, observation)
                place.x = body.x + dx
                place.y = body.y + dy
                place.contexts = contexts_of(senses.contexts[k], observation)
                place.until = body.tick + MEMORY
                note_cell(walls, place.x, place.y, kind.blocks == 1)
            elif not layout.vision < abs(place.x - body.x) + abs(place.y - body.y) <= RANGE:
                place.until = 0
        if body.target != NONE:
            _review(layout, body, places[body.target])
        own = options[i * (1 + len(places)) :]
        own[0] = NONE if body.target == NONE else (body.goal_contexts | body.status) * KINDS + body.target
        for k in range(len(places)):
            is_open = _is_open(layout, body, places[k])
            own[1 + k] = (places[k].contexts | body.status) * KINDS + k if is_open else NONE
    return True


@compiled
def _locate(layout: Record, sides: np.ndarray, observation: np.ndarray, body: Record, walls: np.ndarray) -> None:
    """Count the last step, and note what blocks."""
    has_bumped = False
    if layout.feels_bumps:
        has_bumped = observation[layout.x] == body.seen_x and observation[layout.y] == body.seen_y
        body.seen_x = observation[layout.x]
        body.seen_y = observation[layout.y]
    if not has_bumped:
        body.x += east(body.stepping)
        body.y += south(body.stepping)
    elif body.stepping != NONE:
        note_cell(walls, body.x + east(body.stepping), body.y + south(body.stepping), True)
    body.blocked = 0
    if not layout.feels_bumps:
        for side in range(4):
            direction = (body.heading + side) % 4
            blocks = observation[sides[1, side]] > 0
            body.blocked |= int(blocks) << direction
            note_cell(walls, body.x + east(direction), body.y + south(direction), blocks)


@compiled
def _lasting(layout: Record, body: Record) -> int:
    """The status without its timers."""
    return body.status & ~(layout.timer_bits | layout.low_bits)


@compiled
def _is_open(layout: Record, body: Record, place: Record) -> bool:
    is_spent = place.spent_until > body.tick and place.spent_status == _lasting(layout, body)
    return place.until > body.tick and not (is_spent and place.spent_cell == cell(place.x, place.y))


@compiled
def _review(layout: Record, body: Record, place: Record) -> None:
    """End a subgoal that is done, whose object has gone, whose reasons have changed, or that has taken too long."""
    is_seen = place.until == body.tick + MEMORY
    is_there = is_seen and place.x == body.goal_x and place.y == body.goal_y
    nearest = abs(place.x - body.x) + abs(place.y - body.y) if is_seen else layout.vision + 1
    has_gone = abs(body.goal_x - body.x) + abs(body.goal_y - body.y) < nearest
    if body.arrived:
        if is_there and body.goal_status == _lasting(layout, body):  # A use that changed something is worth repeating.
            _spend(body, place)
        _end_subgoal(body, False)
    elif has_gone or body.goal_status != _lasting(layout, body):
        body.target = NONE
    elif body.tick > body.deadline:
        _spend(body, place)
        _end_subgoal(body, True)
    else:
        if is_there:
            body.goal_contexts = place.contexts
        body.closest = min(body.closest, ticks_to(layout.compass, body, body.goal_x, body.goal_y))


@compiled
def _spend(body: Record, place: Record) -> None:
    """Leave the subgoal's object alone for a while."""
    place.spent_cell = cell(body.goal_x, body.goal_y)
    place.spent_status = body.goal_status
    place.spent_until = body.tick + MEMORY


@compiled
def _end_subgoal(body: Record, failed: bool) -> None:
    body.ended_target = body.target
    body.ended_status = body.goal_status
    body.failed = failed
    body.target = NONE


@entry
def steer(
    layouts: np.ndarray,
    walkers: Bodies,
    search: np.ndarray,
    numbers: np.ndarray,
    worths: np.ndarray,
    discounts: np.ndarray,
    epsilon: float,
    stray: float,
    actions: np.ndarray,
) -> None:
    """Fill `actions`. `epsilon` is the chance of a random subgoal, and `stray` that of a random move."""
    layout = layouts[0]
    tally = walkers.tally[0]
    for i in range(len(numbers)):
        body = walkers.bodies[numbers[i]]
        places = walkers.places[numbers[i]]
        walls = walkers.walls[numbers[i]]
        if body.target == NONE or not body.is_exploring:
            explores = body.target == NONE and epsilon != NEVER and uniform(tally) < epsilon
            _choose(layout, body, places, worths[i * (1 + len(places)) :], discounts, explores, tally)
        if body.target != NONE and body.goal_x == body.x and body.goal_y == body.y:
            action = layout.use_action
        else:
            direction = NONE
            if body.target != NONE:
                direction = way_to_goal(walls, search, body, body.direction if layout.compass else body.heading)
                if direction == NONE:
                    _spend(body, places[body.target])
                    _end_subgoal(body, True)
            elif body.is_patrolling:
                direction = way_to_goal(walls, search, body, body.direction if layout.compass else body.heading)
            body.direction = wander(walls, body, tally) if direction == NONE else direction
            action = action_for(layout.compass, body.heading, body.direction)
        if stray != NEVER and uniform(tally) < stray:
            action = int(uniform(tally) * layout.use_action)
        _take(layout, body, action)
        actions[i] = action


@compiled
def _choose(
    layout: Record,
    body: Record,
    places: np.ndarray,
    worths: np.ndarray,
    discounts: np.ndarray,
    explores: bool,
    tally: Record,
) -> None:
    """The option whose worth, discounted by the walk, is highest and above 0."""
    best = 0.0
    if body.target != NONE:  # It is judged by the closest that it has come, so that a detour never makes it dither.
        best = max(0.0, worths[0] * discounts[min(body.closest, LONGEST_WALK)])
    chosen = NONE
    for k in range(len(places)):
        if _is_open(layout, body, places[k]):
            ticks = ticks_to(layout.compass, body, places[k].x, places[k].y)
            score = uniform(tally) if explores else worths[1 + k] * discounts[min(ticks, LONGEST_WALK)]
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
        body.goal_status = _lasting(layout, body)
        body.is_exploring = explores
        body.closest = ticks_to(layout.compass, body, body.goal_x, body.goal_y)
        body.deadline = body.tick + 2 * body.closest + 12


@compiled
def _take(layout: Record, body: Record, action: int) -> None:
    """Note where the action will leave the body, and whether it ends the subgoal."""
    direction = direction_of(layout, body.heading, action)
    if direction != NONE and body.blocked >> direction & 1:
        body.stepping = NONE
        body.arrived = body.x + east(direction) == body.goal_x and body.y + south(direction) == body.goal_y
    else:
        body.stepping = direction
        body.arrived = action == layout.use_action


@entry
def conclude(walkers: Bodies, steps: Transitions, events: np.ndarray) -> bool:
    """Add to `events` the subgoals that have ended. Returns whether any body's episode has."""
    tally = walkers.tally[0]
    has_ended = False
    for i in range(len(events)):
        if 0 <= steps.bodies[i] < len(walkers.bodies):  # A demonstration has bodies that never walked.
            body = walkers.bodies[steps.bodies[i]]
            tally.steps += 1
            tally.busy += max(2e-4, 1 / tally.steps) * ((body.target != NONE) - tally.busy)
            if body.arrived and body.target != NONE and steps.rewards[i] > 0:  # So it is not spent.
                _end_subgoal(body, False)
            if body.ended_target != NONE:
                events[i].subgoal = body.ended_target
                events[i].subgoal_status = body.ended_status
                events[i].failed = body.failed
                body.ended_target = NONE
            has_ended |= steps.terminated[i] or steps.truncated[i]
    return has_ended
