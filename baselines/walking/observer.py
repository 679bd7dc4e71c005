"""Turns observations into what the compiled walker reads, and transitions into `Step`s with the legend's names."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from baselines.pickling import Memo, OwnsArrays
from baselines.walking import perception
from baselines.walking.perception import EVENT, KIND, LAYOUT, NONE, STATUS, FeatureIndex, Transitions
from berry_gym import Legend, Scene, Transition
from berry_gym.tasks import GUIDED, PASSED
from berry_gym.types import Json, Observation

MAX_VARIABLES = 55
"""A situation and a kind must fit into one 64-bit number."""
TEACHER_FLAGS = frozenset([GUIDED, PASSED])
"""The flags that show a teacher's demonstration. A change in them is not an effect of the step."""
NEEDS_OBJECTS = "Use a berry-gym world with observation='objects' or 'grid', or 'polar' with movement='compass'."
HEADINGS = ("north", "east", "south", "west")
SIDES = ("ahead", "right", "behind", "left")
_EVENT_BYTES = np.dtype((np.void, EVENT.itemsize))

Situation = frozenset[str]
"""The names of the variables that hold: an object's contexts, and the body's status."""


class Step(NamedTuple):
    """The result of one step of one body. A *status* is a situation without the contexts of an object."""

    kind: str | None
    """The kind of object that it used, if any."""
    situation: Situation
    status: Situation
    status_after_use: Situation
    """The status just after the use, before any timer runs down."""
    next_status: Situation
    """The status in the next observation."""
    changed: frozenset[str]
    """The items and flags that changed, and the timers that started."""
    terminated: bool
    subgoal: tuple[str, Situation] | None
    """The kind and the status, without timers, of a subgoal that has just ended."""
    failed: bool
    """Whether that subgoal ended without reaching its object."""
    reward: float


def sees_objects(legend: Legend | None) -> bool:
    """Whether a walker can steer by this env's observation.

    Polar angles are compass bearings. A body that turns cannot see its heading, and so cannot steer by them.
    """
    if legend is None or legend.observation == "blind" or not legend.is_vector:
        return False
    return legend.observation != "polar" or legend.movement == "compass"


def situation_names(legend: Legend) -> tuple[str, ...]:
    """All that a situation can hold: the variables, whether each timer runs low, and which kinds have appeared."""
    return (*legend.variables, *(f"{timer}_low" for timer in legend.timers), *legend.table.names("appearance"))


class Observer(OwnsArrays):
    """Reads observations and transitions by a legend.

    It learns one thing: whether each kind is used by standing on it, or by walking into it.

    Args:
        legend: The legend of the env.
        expects_noise: Whether an occasional reward on walking into a kind counts as chance, and not as a use.
    """

    def __init__(self, legend: Legend, expects_noise: bool = False) -> None:
        self.legend = legend
        self._expects_noise = expects_noise
        self.names = situation_names(legend)
        if len(self.names) > MAX_VARIABLES:
            raise ValueError(
                f"This agent tells at most {MAX_VARIABLES} contexts, items and timers apart, not {len(self.names)}."
            )
        self.persistent = legend.table.names("item", "appearance", "flag")
        """The part of a status that time alone does not change."""
        self._shape = (len(legend.features),)
        self.columns = legend.columns
        self._is_objects = legend.observation == "objects"
        if not self._is_objects:
            features = (*replace(legend, observation="objects").features, "x", "y")
            self.columns = {name: column for column, name in enumerate(features)}
        self._kind_columns = {kind: self._columns_of(kind) for kind in legend.kinds}
        self.index = self._make_index()
        self.situations = Memo(self._situation)
        """The situation that each set of bits stands for."""
        self.event_buffers: Memo[int, np.ndarray] = Memo(partial(np.zeros, dtype=EVENT), max_size=64)
        self._steps = Memo(self._step)
        self._decoded = Memo(self._as_objects, max_size=256)
        blank = np.zeros((1, *self._shape))
        self._one = self.many((blank, [0], [0], blank, [0], [0], 0))

    def rows(self, observations: ArrayLike) -> np.ndarray:
        """Observations of any mode as rows of the `objects` mode, in the one array type that compiled code takes."""
        # Always a copy: a read-only or strided array would be another type to numba.
        array = np.array(observations, np.float32, order="C")
        if array.shape[1:] != self._shape and array.size:
            raise ValueError(
                f"This agent reads observations of {self._shape[0]} numbers, not an array of shape {array.shape[1:]}. "
                "Give it the observation=, marks= and pad_to= of the env that it was made with."
            )
        if not self._is_objects:
            array = np.array([self._decoded[row.tobytes()] for row in array], np.float32)
        return array if array.size else array.reshape(0, len(self.columns))

    def copy_row(self, observation: Observation, rows: np.ndarray) -> None:
        """Write one observation into `rows[0]`. Reusing the array saves a third of a step's time."""
        is_ready = self._is_objects and getattr(observation, "shape", None) == self._shape
        rows[0] = observation if is_ready else self.rows((observation,))[0]

    def one(self, transition: Transition) -> Transitions:
        """One transition as arrays, which the next call overwrites."""
        observation, action, reward, next_observation, terminated, truncated, body = transition
        if not math.isfinite(reward):
            raise ValueError(f"A reward must be a finite number, not {reward}.")
        steps = self._one
        self.copy_row(observation, steps.observations)
        self.copy_row(next_observation, steps.next_observations)
        steps.actions[0] = action
        steps.rewards[0] = reward
        steps.terminated[0] = terminated
        steps.truncated[0] = truncated
        steps.bodies[0] = body
        return steps

    def many(self, transitions: Any) -> Transitions:
        """A `Transition` of arrays, checked and converted. Where all are of one body, `body` may be a single number."""
        observations, actions, rewards, next_observations, terminated, truncated, bodies = transitions
        steps = Transitions(
            observations=self.rows(observations),
            actions=np.array(actions, np.int64),
            rewards=np.array(rewards, np.float64),
            next_observations=self.rows(next_observations),
            terminated=np.array(terminated, np.bool_),
            truncated=np.array(truncated, np.bool_),
            bodies=np.full(len(actions), bodies, np.int64) if isinstance(bodies, int) else np.array(bodies, np.int64),
        )
        shapes = {
            each.shape for each in (steps.actions, steps.rewards, steps.terminated, steps.truncated, steps.bodies)
        }
        shapes |= {steps.observations.shape[:1], steps.next_observations.shape[:1]}
        if len(shapes) > 1:
            raise ValueError(f"learn_many needs one entry of each field for each of its {len(actions)} actions.")
        if not math.isfinite(steps.rewards.dot(steps.rewards)):
            raise ValueError(f"A reward must be a finite number, and these are {steps.rewards.tolist()}.")
        return steps

    def events(self, transitions: Transitions) -> np.ndarray:
        """An EVENT for each transition, in an array that the next call overwrites."""
        events = self.event_buffers[len(transitions.actions)]
        perception.read_events(self.index, transitions, events)
        return events

    def removed(self, transitions: Transitions) -> list[str | None]:
        """For each transition, the kind of the object that it used or walked into, if that has gone."""
        kinds = np.empty(len(transitions.actions), np.int64)
        perception.find_removed(self.index, transitions, kinds)
        return [None if k == NONE else self.legend.kinds[k] for k in kinds.tolist()]

    def steps(self, events: np.ndarray) -> list[Step]:
        """The events in the legend's names. Each distinct one is decoded once."""
        if len(events) == 1:
            return [self._steps[events.tobytes()]]
        return list(map(self._steps.__getitem__, events.view(_EVENT_BYTES).tolist()))

    def in_view(self, row: np.ndarray) -> dict[str, Situation]:
        """The contexts of the nearest object of each kind that one of `rows` shows."""
        values = row.tolist()
        return {
            kind: frozenset([name for name, column in contexts.items() if values[column] > 0])
            for kind, (seen, contexts) in self._kind_columns.items()
            if values[seen] > 0
        }

    def underfoot(self, row: np.ndarray) -> str | None:
        """The kind of thing that the body stands on, if any."""
        kinds = self.index.kinds
        is_here = (row[kinds["forward"]] == 0) & (row[kinds["sideways"]] == 0)
        (here,) = np.nonzero((row[kinds["seen"]] > 0) & is_here)
        return next((self.legend.kinds[k] for k in here if self.legend.kinds[k] in self.legend.things), None)

    def state_dict(self) -> Json:
        counts = ("by_use", "by_entering", "entries") if self._expects_noise else ("by_use", "by_entering")
        return {name: self.index.kinds[name].tolist() for name in counts}

    def load_state_dict(self, stored: Json) -> None:
        for name in self.state_dict():
            self.index.kinds[name] = stored[name]

    def _situation(self, bits: int) -> Situation:
        return frozenset(name for bit, name in enumerate(self.names) if bits >> bit & 1)

    def _step(self, event: bytes) -> Step:
        fields = dict(zip(EVENT.names or (), np.frombuffer(event, EVENT).item(), strict=True))
        kinds = self.legend.kinds
        subgoal = None
        if fields["subgoal"] != NONE:
            subgoal = kinds[fields["subgoal"]], self.situations[fields["subgoal_status"]]
        return Step(
            kind=None if fields["kind"] == NONE else kinds[fields["kind"]],
            situation=self.situations[fields["situation"]],
            status=self.situations[fields["status"]],
            status_after_use=self.situations[fields["status_after_use"]],
            next_status=self.situations[fields["next_status"]],
            changed=self.situations[fields["changed"]],
            terminated=bool(fields["terminated"]),
            subgoal=subgoal,
            failed=bool(fields["failed"]),
            reward=fields["reward"],
        )

    def _as_objects(self, observation: bytes) -> np.ndarray:
        """A `grid` or `polar` observation as a row of the `objects` mode, with the position added."""
        scene: Scene = self.legend.decode(np.frombuffer(observation, np.float32))
        table = self.legend.table
        features: dict[str, float] = {f"heading_{scene.heading or 'north'}": 1, **scene.timers}
        features |= {f"blocked_{side}": 1 for side in scene.blocked}
        features |= {item.name: scene.holds(item.subject) for item in table.of("item")}
        features |= {each.name: each.subject in scene.appeared for each in table.of("appearance")}
        features |= dict.fromkeys(scene.flags, 1)
        features |= zip("xy", scene.position or (), strict=False)
        for seen in scene.objects:
            if f"{seen.kind}_seen" not in features:
                features[f"{seen.kind}_seen"] = 1
                features[f"{seen.kind}_forward"] = seen.forward / self.legend.vision
                features[f"{seen.kind}_sideways"] = seen.sideways / self.legend.vision
                features |= {table[name].feature(seen.kind): 1 for name in seen.contexts}
        return np.array([features.get(name, 0) for name in self.columns])

    def _columns_of(self, kind: str) -> tuple[int, dict[str, int]]:
        """The column that says whether the kind is seen, and that of each of its contexts."""
        features = {name: self.legend.table[name].feature(kind) for name in self.legend.contexts}
        contexts = {name: self.columns[feature] for name, feature in features.items() if feature in self.columns}
        return self.columns[f"{kind}_seen"], contexts

    def _make_index(self) -> FeatureIndex:
        legend = self.legend
        table = legend.table
        columns = self.columns
        bits = {name: 1 << bit for bit, name in enumerate(self.names)}
        low_bits = {timer: bits[f"{timer}_low"] for timer in legend.timers}
        layout = np.zeros(1, LAYOUT)
        layout["compass"] = legend.movement == "compass"
        layout["use_action"] = legend.actions.index("use")
        layout["vision"] = legend.vision
        layout["is_blind_to_walls"] = legend.observation == "polar"
        layout["x"] = columns.get("x", NONE)
        layout["y"] = columns.get("y", NONE)
        layout["context_bits"] = sum(bits[name] for name in legend.contexts)
        layout["item_bits"] = sum(bits[name] for name in table.names("item", "flag") if name not in TEACHER_FLAGS)
        layout["expects_noise"] = self._expects_noise
        layout["timer_bits"] = sum(bits[name] for name in legend.timers)
        layout["low_bits"] = sum(low_bits.values())
        kinds = np.zeros(len(legend.kinds), KIND)
        for name in ("seen", "forward", "sideways"):
            kinds[name] = [columns[f"{kind}_{name}"] for kind in legend.kinds]
        kinds["blocks"] = [kind not in legend.things for kind in legend.kinds]
        status = [
            (columns[name], bits[name], low_bits.get(name, 0))
            for name in table.names("item", "timer", "appearance", "flag")
        ]
        contexts = [[own.get(name, NONE) for name in legend.contexts] for _, own in self._kind_columns.values()]
        sides = [
            [columns[f"heading_{heading}"] for heading in HEADINGS],
            [columns[f"blocked_{side}"] for side in SIDES],
        ]
        return FeatureIndex(layout, kinds, np.array(status, STATUS), np.array(contexts, np.int64), np.array(sides))
