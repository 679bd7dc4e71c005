"""The Python side of the compiled walker, and a body's memory of the objects that it has seen."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from types import EllipsisType
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from baselines.freezing import temporarily
from baselines.pickling import OwnsArrays
from baselines.walking import subgoals
from baselines.walking.observer import Observer, Situation, Step
from baselines.walking.perception import BODY, COUNTERS, NONE, PLACE, Transitions, WalkerState
from baselines.walking.routes import SIDE, cell
from baselines.walking.subgoals import KINDS, LONGEST_WALK, MEMORY, NEVER, RANGE
from berry_gym.randomness import first_draw
from berry_gym.types import Json, Observation

MAX_BODIES = 1 << 16
EPISODE_OFFSET = 1 << 12
"""A new episode moves a body's own coordinates by this many cells, so its old map need not be cleared."""
LONGEST_PATROL = 32
"""If nothing has turned up after this many ticks of a patrol, the body wanders."""
PATROL_LEG = 8
"""The most ticks from one corner of a patrol to the next."""
CORNERS = ((-1, -1), (1, -1), (1, 1), (-1, 1))

Evaluator = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Gives the value of each option, from all bodies' options, end to end, and their observations."""


class SeenObject(NamedTuple):
    """An object, in the coordinates of the body that saw it."""

    kind: str
    x: int
    y: int
    contexts: Situation


class Pose(NamedTuple):
    """A body's position and time, in its own coordinates and by its own clock."""

    x: int
    y: int
    heading: int
    tick: int

    def cells_to(self, x: int, y: int) -> int:
        return abs(x - self.x) + abs(y - self.y)


class Walker(OwnsArrays):
    """Walks any number of bodies to objects, from their observations alone.

    In each tick it lists each body's options, has an `Evaluator` give their values, and steps toward the best.
    An option is a number, which `option` decodes. `action_noise` is the probability of a random move.
    """

    def __init__(self, observer: Observer, seed: int, discount: float, action_noise: float = NEVER) -> None:
        self.observer = observer
        self._action_noise = float(action_noise)
        self._discounts = discount ** np.arange(LONGEST_WALK + 1.0)
        self._scratch = np.zeros((2, SIDE * SIDE), np.int64)
        self.options_per_body = 1 + len(observer.legend.kinds)
        row = np.zeros((1, len(observer.columns)), np.float32)
        # `act` reuses these arrays: the observation, the body, its options and its action.
        self._buffers = row, np.zeros(1, np.int64), np.zeros(self.options_per_body, np.int64), np.zeros(1, np.int64)
        self._state = self._new_state(1, np.zeros(1, COUNTERS))
        self.counters["draws"] = first_draw(seed)

    def act(self, observation: Observation, body: int, evaluate: Evaluator, epsilon: float = NEVER) -> int:
        """One body's action. `epsilon` is the probability of a random subgoal."""
        rows, body_ids, options, actions = self._buffers
        self.observer.copy_row(observation, rows)
        body_ids[0] = body
        self._walk(rows, body_ids, options, actions, evaluate, epsilon)
        return actions.item()

    def act_many(
        self, observations: ArrayLike, bodies: ArrayLike, evaluate: Evaluator, epsilon: float = NEVER
    ) -> np.ndarray:
        """As `act`, for several bodies."""
        rows = self.observer.rows(observations)
        body_ids = np.array(bodies, np.int64)
        if body_ids.shape != (len(rows),):
            raise ValueError(f"bodies holds a whole number for each of {len(rows)} observations, not {bodies!r}.")
        options = np.empty(len(rows) * self.options_per_body, np.int64)
        actions = np.empty(len(rows), np.int64)
        self._walk(rows, body_ids, options, actions, evaluate, epsilon)
        return actions

    @property
    def counters(self) -> np.ndarray:
        """An array of one COUNTERS record."""
        return self._state.counters

    @property
    def rng_state(self) -> int:
        """The state of its random numbers."""
        return self.counters["draws"].item()

    @property
    def subgoal_share(self) -> float:
        """The share of recent ticks spent on subgoals."""
        return self.counters["busy"].item()

    @property
    def acting_bodies(self) -> np.ndarray:
        """The bodies whose options are being evaluated."""
        return self._last[0]

    def percept(self, body: int) -> tuple[Pose, Situation, list[SeenObject], SeenObject | None]:
        """An acting body's pose, its status without timers, the objects that it sees, and the object of its subgoal."""
        kinds = self.observer.legend.kinds
        situations = self.observer.situations
        own = dict(zip(BODY.names or (), self._state.bodies[body].item(), strict=True))
        seen = [
            SeenObject(kind, x, y, situations[contexts])
            for kind, (until, x, y, contexts, *_) in zip(kinds, self._state.places[body].tolist(), strict=True)
            if until == own["tick"] + MEMORY
        ]
        subgoal = None
        if own["target"] != NONE:
            subgoal = SeenObject(kinds[own["target"]], own["goal_x"], own["goal_y"], situations[own["goal_contexts"]])
        pose = Pose(own["x"], own["y"], own["heading"], own["tick"])
        return pose, situations[own["status"]].intersection(self.observer.persistent), seen, subgoal

    def has_failed_at(self, body: int, seen: SeenObject) -> bool:
        """Whether the body has recently failed to reach this object, or used it with no effect."""
        place = self._state.places[body, self.observer.legend.kinds.index(seen.kind)]
        is_recent = place["tried_until"] > self._state.bodies[body]["tick"]
        return is_recent and place["tried_cell"] == cell(seen.x, seen.y)

    def set_option(self, body: int, seen: SeenObject) -> int:
        """Make this object the body's option of its kind, in place of the nearest. Returns the option's slot."""
        k = self.observer.legend.kinds.index(seen.kind)
        place = self._state.places[body, k]
        place["x"] = seen.x
        place["y"] = seen.y
        place["contexts"] = sum(1 << self.observer.names.index(name) for name in seen.contexts)
        place["until"] = self._state.bodies[body]["tick"] + 1
        return 1 + k

    def patrol(self, body: int, corner: tuple[int, int] | None) -> None:
        """Have the body head for this cell while it has no subgoal. With None, it wanders."""
        own = self._state.bodies[body]
        own["is_patrolling"] = corner is not None
        is_exploring = own["target"] != NONE and own["is_exploring"]
        if corner and not is_exploring:
            own["goal_x"], own["goal_y"] = corner

    def option(self, number: int) -> tuple[str, Situation] | None:
        """The kind of an object and the situation that it is in. None where there is no such object."""
        if number == NONE:
            return None
        situation, kind = divmod(number, KINDS)
        return self.observer.legend.kinds[kind], self.observer.situations[situation]

    def last_options(self, body: int) -> tuple[list[tuple[str, Situation]], np.ndarray, str]:
        """At the body's last action: the objects that it knew of, its observation, and what it set out to do."""
        body_ids, options, rows = self._last
        row = body_ids.tolist().index(body)
        known = filter(None, map(self.option, options.reshape(-1, self.options_per_body)[row, 1:].tolist()))
        record = self._state.bodies[body]
        if record["target"] == NONE:
            return list(known), rows[row], "wander"
        subgoal = f"use {self.observer.legend.kinds[record['target']]}"
        return list(known), rows[row], subgoal + (", drawn at random" if record["is_exploring"] else "")

    def observe(self, transitions: Transitions) -> list[Step]:
        """As `follow`, and also return the result of each step."""
        events = self.observer.events(transitions)
        self.follow(transitions, events)
        return self.observer.steps(events)

    def follow(self, transitions: Transitions, events: np.ndarray | None = None) -> None:
        """Track the subgoals and episodes that end. An agent that does not learn calls this in place of `observe`."""
        events = self.observer.event_buffers[len(transitions.bodies)] if events is None else events
        if subgoals.end_subgoals(self._state, transitions, events):
            ended = transitions.bodies[transitions.terminated | transitions.truncated]
            self.end_episode(ended[(ended >= 0) & (ended < len(self._state.bodies))])

    def end_episode(self, body_ids: np.ndarray | EllipsisType = ...) -> None:
        """Forget the maps and the subgoals of these bodies, or of all."""
        bodies = self._state.bodies
        bodies["x"][body_ids] += EPISODE_OFFSET
        bodies["tick"][body_ids] += MEMORY + 1
        bodies["direction"][body_ids] = 0
        for name in ("target", "stepping", "ended_target"):
            bodies[name][body_ids] = NONE

    def frozen(self) -> AbstractContextManager[None]:
        """A context with fresh bodies and no random moves. Afterwards the bodies and the random state are restored."""
        return temporarily(self, _state=self._new_state(1, self.counters.copy()), _action_noise=NEVER)

    def state_dict(self) -> Json:
        return {name: self.counters[name].item() for name in COUNTERS.names or ()} | self.observer.state_dict()

    def load_state_dict(self, stored: Json) -> None:
        self.counters[0] = tuple(stored[name] for name in COUNTERS.names or ())
        self.observer.load_state_dict(stored)

    def _walk(
        self,
        rows: np.ndarray,
        body_ids: np.ndarray,
        options: np.ndarray,
        actions: np.ndarray,
        evaluate: Evaluator,
        epsilon: float,
    ) -> None:
        """Play one tick of these bodies, and fill `options` and `actions`."""
        index = self.observer.index
        while not subgoals.list_options(index, self._state, rows, body_ids, options):
            self._add_bodies(body_ids)
        self._last = body_ids, options, rows
        # Compiled code reads each call's arguments as the types of the first, and a learner may give whole numbers.
        values = np.ascontiguousarray(evaluate(options, rows), np.float64)
        chances = float(epsilon), self._action_noise
        subgoals.choose_actions(
            index.layout, self._state, self._scratch, body_ids, values, self._discounts, *chances, actions
        )

    def _add_bodies(self, body_ids: np.ndarray) -> None:
        check_bodies(body_ids, MAX_BODIES)
        more = self._new_state(int(body_ids.max()) + 1 - len(self._state.bodies), self.counters)
        bodies, places, walls = map(np.concatenate, zip(self._state[:3], more[:3], strict=True))
        self._state = WalkerState(bodies, places, walls, self.counters)

    def _new_state(self, count: int, counters: np.ndarray) -> WalkerState:
        bodies = np.zeros(count, BODY)
        bodies["x"] = bodies["y"] = EPISODE_OFFSET
        bodies["target"] = bodies["stepping"] = bodies["ended_target"] = NONE
        places = np.zeros((count, self.options_per_body - 1), PLACE)
        return WalkerState(bodies, places, np.zeros((count, SIDE * SIDE), np.int64), counters)


class ObjectMemory:
    """The objects that one body has seen in one episode. An observation shows only the nearest of each kind."""

    def __init__(self, vision: int, pose: Pose) -> None:
        self.pose = pose
        self.last_seen: dict[SeenObject, int] = {}
        self._vision = vision
        self._xs = {pose.x}
        self._ys = {pose.y}
        self._patrol_ticks = 0
        self._corner = 0
        self._turns_at = 0

    def update(self, pose: Pose, nearest: list[SeenObject]) -> bool:
        """Record the `nearest` object of each kind. Returns whether any object has come or gone.

        A remembered object has gone if it would have been the nearest, and is not.
        """
        self.pose = pose
        clear_up_to = {each.kind: pose.cells_to(each.x, each.y) for each in nearest}
        cells = {(each.x, each.y) for each in nearest}
        before = self.last_seen
        self.last_seen = dict.fromkeys(nearest, pose.tick)
        for seen, tick in before.items():
            may_be_there = clear_up_to.get(seen.kind, self._vision + 1) <= pose.cells_to(seen.x, seen.y) <= RANGE
            if may_be_there and pose.tick - tick <= MEMORY and (seen.x, seen.y) not in cells:
                self.last_seen[seen] = tick
        self._xs.update(x for x, _ in cells)
        self._ys.update(y for _, y in cells)
        return self.last_seen.keys() != before.keys()

    def end_patrol(self) -> None:
        self._patrol_ticks = 0

    def patrol(self) -> tuple[int, int] | None:
        """A cell for an idle body to head for: it circles the middle of the objects that it has seen.

        None if it has done so for too long, or if they lie too far apart to be seen from there.
        """
        west, east = min(self._xs), max(self._xs)
        north, south = min(self._ys), max(self._ys)
        if self._patrol_ticks >= LONGEST_PATROL or max(east - west, south - north) > 2 * self._vision:
            return None
        corners = [((west + east) // 2 + dx, (north + south) // 2 + dy) for dx, dy in CORNERS]
        if not self._patrol_ticks:
            self._corner = min(range(4), key=lambda n: self.pose.cells_to(*corners[n]))
            self._turns_at = self.pose.cells_to(*corners[self._corner]) + PATROL_LEG
        if not self.pose.cells_to(*corners[self._corner]) or self._patrol_ticks >= self._turns_at:
            self._corner = (self._corner + 1) % 4
            self._turns_at = self._patrol_ticks + PATROL_LEG
        self._patrol_ticks += 1
        return corners[self._corner]


def check_bodies(bodies: np.ndarray, limit: int) -> None:
    if len(bodies) and not 0 <= bodies.min() <= bodies.max() < limit:
        raise ValueError(f"Bodies are numbered from 0 to {limit - 1}, so there is none of {bodies.tolist()}.")
