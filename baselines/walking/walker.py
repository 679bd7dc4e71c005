"""The compiled walker, as Python sees it, and as a Gymnasium wrapper."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from baselines.pickling import OwnsArrays
from baselines.rng import first_draw
from baselines.walking import subgoals
from baselines.walking.observer import Observer, Situation, Step, sees_objects
from baselines.walking.perception import BODY, NONE, PLACE, TALLY, Bodies, Transitions
from baselines.walking.routes import SIDE, cell
from baselines.walking.subgoals import KINDS, LONGEST_WALK, MEMORY, NEVER, RANGE
from berry_gym import Transition, interface
from berry_gym.validation import whole

# An observation shows the nearest object of each kind. This remembers the others, and where to look out for more.

LONGEST_PATROL = 32
"""Ticks. If nothing has turned up by then, the body wanders."""
LEG = 8
"""The most ticks from one corner of a patrol to the next."""
CORNERS = ((-1, -1), (1, -1), (1, 1), (-1, 1))


class SeenObject(NamedTuple):
    kind: str
    x: int
    y: int
    contexts: Situation


class Pose(NamedTuple):
    """In the body's own coordinates, and by its own clock."""

    x: int
    y: int
    heading: int
    tick: int

    def cells_to(self, x: int, y: int) -> int:
        return abs(x - self.x) + abs(y - self.y)


class ObjectMemory:
    """Of one body in one episode."""

    def __init__(self, vision: int, pose: Pose) -> None:
        self.pose = pose
        self.last_seen: dict[SeenObject, int] = {}
        self._vision = vision
        self._xs = {pose.x}
        self._ys = {pose.y}
        self._patrolled = 0
        self._corner = 0
        self._turns_at = 0

    def update(self, pose: Pose, nearest: list[SeenObject]) -> bool:
        """An object has gone if it would have been the nearest. Returns whether any has come or gone."""
        self.pose = pose
        clear_up_to = {each.kind: pose.cells_to(each.x, each.y) for each in nearest}
        cells = {(each.x, each.y) for each in nearest}
        before = self.last_seen
        self.last_seen = dict.fromkeys(nearest, pose.tick)
        for sight, tick in before.items():
            may_be_there = clear_up_to.get(sight.kind, self._vision + 1) <= pose.cells_to(sight.x, sight.y) <= RANGE
            if may_be_there and pose.tick - tick <= MEMORY and (sight.x, sight.y) not in cells:
                self.last_seen[sight] = tick
        self._xs.update(x for x, _ in cells)
        self._ys.update(y for _, y in cells)
        return self.last_seen.keys() != before.keys()

    def end_patrol(self) -> None:
        self._patrolled = 0

    def patrol(self) -> tuple[int, int] | None:
        """Where to go with nothing to do: round the middle of what it has seen, if most of that shows from there."""
        west, east, north, south = min(self._xs), max(self._xs), min(self._ys), max(self._ys)
        if self._patrolled >= LONGEST_PATROL or max(east - west, south - north) > 2 * self._vision:
            return None
        corners = [((west + east) // 2 + dx, (north + south) // 2 + dy) for dx, dy in CORNERS]
        if not self._patrolled:
            self._corner = min(range(4), key=lambda n: self.pose.cells_to(*corners[n]))
            self._turns_at = self.pose.cells_to(*corners[self._corner]) + LEG
        if not self.pose.cells_to(*corners[self._corner]) or self._patrolled >= self._turns_at:
            self._corner = (self._corner + 1) % 4
            self._turns_at = self._patrolled + LEG
        self._patrolled += 1
        return corners[self._corner]


# The compiled walker, as Python sees it.

MOST_BODIES = 1 << 16
_FAR = 1 << 12
"""A new episode moves a body's own coordinates so far, which forgets its old map at no cost."""

Price = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From all bodies' options, end to end, and their observations: each option's worth. `Walker.option` reads one."""


class Walker(OwnsArrays):
    """Walks any number of bodies to objects, from their observations alone."""

    def __init__(self, observer: Observer, seed: int, discount: float) -> None:
        self.observer = observer
        self.tally = np.zeros(1, TALLY)
        self.tally["draws"] = first_draw(seed)
        self._discounts = discount ** np.arange(LONGEST_WALK + 1.0)
        self._search = np.zeros((2, SIDE * SIDE), np.int64)
        self.options_per_body = 1 + len(observer.legend.kinds)
        """Options of each body."""
        row = np.zeros((1, len(observer.columns)), np.float32)
        self._one = row, np.zeros(1, np.int64), np.zeros(self.options_per_body, np.int64), np.zeros(1, np.int64)
        self._walkers = self._new_bodies(1)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._walkers = self._walkers._replace(tally=self.tally)  # They are one array, and were copied apart.

    def act(self, observation: Any, body: int, price: Price, epsilon: float = NEVER, stray: float = NEVER) -> int:
        """`epsilon` is the chance that a new subgoal is a random one, and `stray` that the action is a random move."""
        rows, numbers, options, actions = self._one
        self.observer.copy_row(observation, rows)
        numbers[0] = body
        self._walk(rows, numbers, options, actions, price, epsilon, stray)
        return actions.item()

    def act_many(
        self, observations: Any, bodies: Any, price: Price, epsilon: float, stray: float = NEVER
    ) -> np.ndarray:
        rows = self.observer.rows(observations)
        numbers = np.array(bodies, np.int64)
        if numbers.shape != (len(rows),):
            raise ValueError(f"bodies holds a whole number for each of {len(rows)} observations, not {bodies!r}.")
        actions = np.empty(len(rows), np.int64)
        self._walk(rows, numbers, np.empty(len(rows) * self.options_per_body, np.int64), actions, price, epsilon, stray)
        return actions

    def _walk(
        self,
        rows: np.ndarray,
        numbers: np.ndarray,
        options: np.ndarray,
        actions: np.ndarray,
        price: Price,
        epsilon: float,
        stray: float,
    ) -> None:
        senses = self.observer.senses
        while not subgoals.survey(senses, self._walkers, rows, numbers, options):
            check_bodies(numbers, MOST_BODIES)
            more = self._new_bodies(int(numbers.max()) + 1 - len(self._walkers.bodies))
            bodies, places, walls = map(np.concatenate, zip(self._walkers[:3], more[:3], strict=True))
            self._walkers = Bodies(bodies, places, walls, self.tally)
        self._last = numbers, options, rows
        # Compiled code reads each call's arguments as the types of the first, and a learner may give whole numbers.
        worths = np.ascontiguousarray(price(options, rows), np.float64)
        chances = float(epsilon), float(stray)
        subgoals.steer(senses.layout, self._walkers, self._search, numbers, worths, self._discounts, *chances, actions)

    @property
    def rng_state(self) -> int:
        """The state of its random numbers."""
        return self.tally["draws"].item()

    @property
    def subgoal_share(self) -> float:
        """The share of recent ticks that went on subgoals."""
        return self.tally["busy"].item()

    @property
    def acting_bodies(self) -> np.ndarray:
        """The bodies whose options are being priced."""
        return self._last[0]

    def percept(self, body: int) -> tuple[Pose, Situation, list[SeenObject], SeenObject | None]:
        """Of a body that is acting: its status less timers, the objects that it sees, and that of its subgoal."""
        kinds = self.observer.legend.kinds
        situations = self.observer.situations
        own = dict(zip(BODY.names or (), self._walkers.bodies[body].item(), strict=True))
        seen = [
            SeenObject(kind, x, y, situations[contexts])
            for kind, (until, x, y, contexts, *_) in zip(kinds, self._walkers.places[body].tolist(), strict=True)
            if until == own["tick"] + MEMORY
        ]
        subgoal = None
        if own["target"] != NONE:
            subgoal = SeenObject(kinds[own["target"]], own["goal_x"], own["goal_y"], situations[own["goal_contexts"]])
        pose = Pose(own["x"], own["y"], own["heading"], own["tick"])
        return pose, situations[own["status"]].intersection(self.observer.persistent), seen, subgoal

    def was_tried_in_vain(self, body: int, sight: SeenObject) -> bool:
        """Whether the body has lately tried this object in vain."""
        place = self._walkers.places[body, self.observer.legend.kinds.index(sight.kind)]
        return (
            place["spent_cell"] == cell(sight.x, sight.y) and place["spent_until"] > self._walkers.bodies[body]["tick"]
        )

    def set_option(self, body: int, sight: SeenObject) -> int:
        """Makes this object the body's option of its kind, in place of the nearest. Returns the option's slot."""
        k = self.observer.legend.kinds.index(sight.kind)
        place = self._walkers.places[body, k]
        place["x"] = sight.x
        place["y"] = sight.y
        place["contexts"] = sum(1 << self.observer.names.index(name) for name in sight.contexts)
        place["until"] = self._walkers.bodies[body]["tick"] + 1
        return 1 + k

    def patrol(self, body: int, corner: tuple[int, int] | None) -> None:
        """With no subgoal, the body heads for this cell and does not wander."""
        own = self._walkers.bodies[body]
        own["is_patrolling"] = corner is not None
        if corner and not (own["target"] != NONE and own["is_exploring"]):
            own["goal_x"], own["goal_y"] = corner

    def option(self, number: int) -> tuple[str, Situation] | None:
        """The kind of an object and the situation that it is in. None where there is no such object."""
        if number == NONE:
            return None
        situation, kind = divmod(number, KINDS)
        return self.observer.legend.kinds[kind], self.observer.situations[situation]

    def last_options(self, body: int) -> tuple[list[tuple[str, Situation]], np.ndarray, str]:
        """At the body's last action: the objects that it knew of, its observation, and what it set out to do."""
        numbers, options, rows = self._last
        row = numbers.tolist().index(body)
        known = filter(None, map(self.option, options.reshape(-1, self.options_per_body)[row, 1:].tolist()))
        record = self._walkers.bodies[body]
        if record["target"] == NONE:
            return list(known), rows[row], "wander"
        subgoal = f"use {self.observer.legend.kinds[record['target']]}"
        return list(known), rows[row], subgoal + (", drawn at random" if record["is_exploring"] else "")

    def observe(self, transitions: Transitions) -> list[Step]:
        events = self.observer.events(transitions)
        self.follow(transitions, events)
        return self.observer.steps(events)

    def follow(self, transitions: Transitions, events: np.ndarray | None = None) -> None:
        """As `observe`, for one that does not learn."""
        events = self.observer.event_buffers[len(transitions.bodies)] if events is None else events
        if subgoals.conclude(self._walkers, transitions, events):
            ended = transitions.bodies[transitions.terminated | transitions.truncated]
            self.end_episode(ended[(ended >= 0) & (ended < len(self._walkers.bodies))])

    def end_episode(self, numbers: Any = ...) -> None:
        bodies = self._walkers.bodies
        bodies["x"][numbers] += _FAR
        bodies["tick"][numbers] += MEMORY + 1
        bodies["direction"][numbers] = 0
        for name in ("target", "stepping", "ended_target"):
            bodies[name][numbers] = NONE

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """In here it walks other bodies. Its own, and its random numbers, are then as they were."""
        walkers = self._walkers
        tally = self.tally.copy()
        self._walkers = self._new_bodies(1)
        try:
            yield
        finally:
            self._walkers = walkers
            self.tally[:] = tally

    def state_dict(self) -> dict[str, Any]:
        return {name: self.tally[name].item() for name in TALLY.names or ()} | self.observer.state_dict()

    def load_state_dict(self, stored: dict[str, Any]) -> None:
        self.tally[0] = tuple(stored[name] for name in TALLY.names or ())
        self.observer.load_state_dict(stored)

    def _new_bodies(self, count: int) -> Bodies:
        bodies = np.zeros(count, BODY)
        bodies["x"] = bodies["y"] = _FAR
        bodies["target"] = bodies["stepping"] = bodies["ended_target"] = NONE
        places = np.zeros((count, self.options_per_body - 1), PLACE)
        return Bodies(bodies, places, np.zeros((count, SIDE * SIDE), np.int64), self.tally)


def check_bodies(bodies: np.ndarray, limit: int) -> None:
    if len(bodies) and not 0 <= bodies.min() <= bodies.max() < limit:
        raise ValueError(f"Bodies are numbered from 0 to {limit - 1}, so there is none of {bodies.tolist()}.")


# The rivals' walker as a Gymnasium wrapper, so that any agent can be compared with them like for like.


class ChooseObject(gym.ActionWrapper[Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Action k is "go and use the nearest of `legend.kinds[k]`", and the last is "wander". `choices` names them.

    A step is still one tick: a subgoal goes on while its kind is chosen. With none of the kind known, it wanders.
    """

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        super().__init__(env)
        observations, _, legend = interface(env, decodes=True)
        if legend is None or not sees_objects(legend) or observations.shape != (len(legend.features),):
            raise ValueError(
                "ChooseObject needs a berry-gym world with observation='objects' or 'grid', or 'polar' with "
                "movement='compass'. Put it inside any wrapper that changes observations."
            )
        self.choices = (*legend.kinds, "wander")
        self.action_space = gym.spaces.Discrete(len(self.choices))
        self._walker = Walker(Observer(legend), seed=0, discount=0.95)
        self._observation: Any = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self._observation, info = self.env.reset(seed=seed, options=options)
        self._walker.end_episode()
        if seed is not None:
            self._walker.tally["draws"] = first_draw(seed)
        return self._observation, info

    def action(self, action: Any) -> int:
        """The world's action for this choice. Each call is one tick of the walker."""
        if self._observation is None:
            raise gym.error.ResetNeeded("Call reset() before step().")
        kind = whole("An action", np.asarray(action).item(), 0, len(self.choices) - 1)

        def price(options: np.ndarray, observations: np.ndarray) -> np.ndarray:
            return ((options != NONE) & (options % KINDS == kind)).astype(float)

        return self._walker.act(self._observation, 0, price)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        before = self._observation
        move = self.action(action)
        self._observation, reward, terminated, truncated, info = self.env.step(move)
        transition = Transition(before, move, float(reward), self._observation, terminated, truncated)
        self._walker.follow(self._walker.observer.one(transition))
        return self._observation, reward, terminated, truncated, info

    def frozen(self) -> AbstractContextManager[None]:
        """`evaluate` and probes enter this, and so leave the walker as it was."""
        return self._walker.frozen()
