"""Turns observations into what the compiled walker reads, and transitions into steps in the legend's words."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from baselines.pickling import Memo, OwnsArrays
from baselines.walking import perception
from baselines.walking.perception import EVENT, KIND, LAYOUT, NONE, STATUS, Senses, Transitions
from berry_gym import Legend, Scene, Transition
from berry_gym.tasks import GUIDED, PASSED

MOST_VARIABLES = 55
"""A situation and a kind make one 64-bit number."""
TEACHER_FLAGS = frozenset([GUIDED, PASSED])
"""The flags that tell of a teacher. When they change, that is no effect of the step."""
HEADINGS = ("north", "east", "south", "west")
SIDES = ("ahead", "right", "behind", "left")
_EVENT_BYTES = np.dtype((np.void, EVENT.itemsize))

Situation = frozenset[str]
"""The names of the variables that hold: an object's contexts, and the body's status."""


class Step(NamedTuple):
    """What one step of one body came to. A *status* is the part of a situation that is not an object's."""

    kind: str | None
    """What it used."""
    situation: Situation
    status: Situation
    status_after_use: Situation
    """The status that the use left, without the passing of time."""
    next_status: Situation
    """The status in the next observation."""
    changed: frozenset[str]
    """The items and flags that came or went, and the timers that started."""
    terminated: bool
    subgoal: tuple[str, Situation] | None
    """The kind and the status, less timers, of a subgoal that has just ended."""
    failed: bool
    """Whether that subgoal ended without reaching its object."""
    reward: float


def sees_objects(legend: Legend | None) -> bool:
    """Polar angles are by the compass, so they are no guide to a body that turns and cannot see its heading."""
    if legend is None or legend.observation == "blind" or not legend.is_vector:
        return False
    return legend.observation != "polar" or legend.movement == "compass"


def situation_names(legend: Legend) -> tuple[str, ...]:
    """All that a situation can hold: the variables, whether each timer runs low, and which kinds have appeared."""
    return (*legend.variables, *(f"{timer}_low" for timer in legend.timers), *legend.table.names("appearance"))


class Observer(OwnsArrays):
    """It learns one thing: whether each kind is used by standing on it, or by walking into it."""

    def __init__(self, legend: Legend, expects_noise: bool = False) -> None:
        """If it `expects_noise`, a reward that comes now and then as it walks into a kind is taken for chance."""
        self.legend = legend
        self._expects_noise = expects_noise
        self.names = situation_names(legend)
        if len(self.names) > MOST_VARIABLES:
            raise ValueError(
                f"This agent tells at most {MOST_VARIABLES} contexts, items and timers apart, not {len(self.names)}."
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
        self.senses = self._make_senses()
        self.situations = Memo(self._situation)
        """By their bits."""
        self.event_buffers: Memo[int, np.ndarray] = Memo(partial(np.zeros, dtype=EVENT), max_size=64)
        self._steps = Memo(self._step)
        self._decoded = Memo(self._as_objects, max_size=256)
        blank = np.zeros((1, *self._shape))
        self._one = self.many((blank, [0], [0], blank, [0], [0], 0))

    def rows(self, observations: Any) -> np.ndarray:
        """As `objects` observations, in the one type that compiled code takes."""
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

    def copy_row(self, observation: Any, rows: np.ndarray) -> None:
        """As `rows` of one observation, into an array that is there. That saves a third of a step's time."""
        is_ready = self._is_objects and getattr(observation, "shape", None) == self._shape
        rows[0] = observation if is_ready else self.rows((observation,))[0]

    def one(self, transition: Transition) -> Transitions:
        """Valid until the next call."""
        observation, action, reward, following, terminated, truncated, body = transition
        if not math.isfinite(reward):
            raise ValueError(f"A reward must be a finite number, not {reward}.")
        steps = self._one
        self.copy_row(observation, steps.observations)
        self.copy_row(following, steps.next_observations)
        steps.actions[0] = action
        steps.rewards[0] = reward
        steps.terminated[0] = terminated
        steps.truncated[0] = truncated
        steps.bodies[0] = body
        return steps

    def many(self, transitions: Any) -> Transitions:
        """From a `Transition` of arrays. Where all are of one body, `body` may be a single number."""
        observations, actions, rewards, following, terminated, truncated, bodies = transitions
        steps = Transitions(
            self.rows(observations),
            np.array(actions, np.int64),
            np.array(rewards, np.float64),
            self.rows(following),
            np.array(terminated, np.bool_),
            np.array(truncated, np.bool_),
            np.full(len(actions), bodies, np.int64) if isinstance(bodies, int) else np.array(bodies, np.int64),
        )
        lengths = {column.shape for column in (*steps[1:3], *steps[4:])} | {(len(steps[0]),), (len(steps[3]),)}
        if len(lengths) > 1:
            raise ValueError(f"learn_many needs one entry of each field for each of its {len(actions)} actions.")
        if not math.isfinite(steps.rewards.dot(steps.rewards)):
            raise ValueError(f"A reward must be a finite number, and these are {steps.rewards.tolist()}.")
        return steps

    def events(self, transitions: Transitions) -> np.ndarray:
        """Valid until the next call."""
        events = self.event_buffers[len(transitions.actions)]
        perception.notice(self.senses, transitions, events)
        return events

    def removed(self, transitions: Transitions) -> list[str | None]:
        """For each transition, the kind of the object that it used or walked into, if that has gone."""
        kinds = np.empty(len(transitions.actions), np.int64)
        perception.find_removed(self.senses, transitions, kinds)
        return [None if k == NONE else self.legend.kinds[k] for k in kinds.tolist()]

    def steps(self, events: np.ndarray) -> list[Step]:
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
        offsets = row[self.senses.kinds["forward"]] ** 2 + row[self.senses.kinds["sideways"]] ** 2
        (here,) = np.nonzero((row[self.senses.kinds["seen"]] > 0) & (offsets == 0))
        return next((self.legend.kinds[k] for k in here if self.legend.kinds[k] in self.legend.things), None)

    def state_dict(self) -> dict[str, Any]:
        counts = ("by_use", "by_entering", "entries") if self._expects_noise else ("by_use", "by_entering")
        return {name: self.senses.kinds[name].tolist() for name in counts}

    def load_state_dict(self, stored: dict[str, Any]) -> None:
        for name in self.state_dict():
            self.senses.kinds[name] = stored[name]

    def _situation(self, bits: int) -> Situation:
        return frozenset(name for bit, name in enumerate(self.names) if bits >> bit & 1)

    def _step(self, event: bytes) -> Step:
        fields = np.frombuffer(event, EVENT).item()
        kind, situation, status, after, following, changed, terminated, subgoal, subgoal_status, failed, reward = fields
        return Step(
            kind=None if kind == NONE else self.legend.kinds[kind],
            situation=self.situations[situation],
            status=self.situations[status],
            status_after_use=self.situations[after],
            next_status=self.situations[following],
            changed=self.situations[changed],
            terminated=bool(terminated),
            subgoal=None if subgoal == NONE else (self.legend.kinds[subgoal], self.situations[subgoal_status]),
            failed=bool(failed),
            reward=reward,
        )

    def _as_objects(self, observation: bytes) -> np.ndarray:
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
        """Where a row says that the kind is seen, and that each context holds of it."""
        features = {name: self.legend.table[name].feature(kind) for name in self.legend.contexts}
        return self.columns[f"{kind}_seen"], {
            name: self.columns[f] for name, f in features.items() if f in self.columns
        }

    def _make_senses(self) -> Senses:
        legend = self.legend
        table = legend.table
        columns = self.columns
        bits = {name: 1 << bit for bit, name in enumerate(self.names)}
        low_bits = {timer: bits[f"{timer}_low"] for timer in legend.timers}
        layout = np.zeros(1, LAYOUT)
        layout["compass"] = legend.movement == "compass"
        layout["use_action"] = legend.actions.index("use")
        layout["vision"] = legend.vision
        layout["feels_bumps"] = legend.observation == "polar"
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
        return Senses(layout, kinds, np.array(status, STATUS), np.array(contexts, np.int64), np.array(sides))
