"""Rollouts from a belief state, for an agent that knows the rules and sees the whole map (the oracle).

`Rollouts` are copies of a simulation that the kernel plays ahead. `Belief` is a particle filter over the hidden state:
the hidden flags, wires, items, timers and marks, and the pending delayed effects. The filter never reads that state.
It plays each step again under each hypothesis, with noise of its own, and keeps those that give what was observed.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from berry_gym.engine.arrays import State
from berry_gym.engine.legend import STEPS, Legend
from berry_gym.engine.simulation import Simulation
from berry_gym.language import rules as r
from berry_gym.language.declarations import Flag, Mark
from berry_gym.language.variables import Sort, hidden_in
from berry_gym.language.world import World

WAIT = 255
"""No action at all. Agents have none, but they can turn, or use an empty cell."""
MAX_HYPOTHESES = 32
PARTICLES = 256
"""Copies that play a step again. The hypotheses share them evenly."""
RowColumn = tuple[int, int]
"""A cell, as y and x."""


class StateArrays(NamedTuple):
    """Views that follow the state of some copies, with one body in each. The first axis is the copy.

    Marks, items and flags are bits. They and the timers are in the legend's order, and the hidden ones come last.
    """

    kinds: np.ndarray
    """By y and x, as numbers from 1. An object is gone from the tick in `expires`, though its number may stay."""
    expires: np.ndarray
    marks: np.ndarray
    tick: np.ndarray
    flags: np.ndarray
    x: np.ndarray
    y: np.ndarray
    heading: np.ndarray
    health: np.ndarray
    items: np.ndarray
    timers: np.ndarray
    alive: np.ndarray
    reward: np.ndarray
    """The last step's."""

    @classmethod
    def of(cls, simulation: Simulation, copies: slice, body: int) -> StateArrays:
        state = simulation.state
        objects = simulation.area(state.objects[copies])
        return cls(
            simulation.area(state.grid[copies]),
            objects["expires"],
            objects["marks"],
            state.copies["tick"][copies],
            state.copies["flags"][copies],
            *(state.bodies[field][copies, body] for field in cls._fields[5:]),
        )


class Rollouts:
    """Copies of a simulation to play ahead, each with one body and its own noise. Arrays are indexed by copy."""

    def __init__(self, template: Simulation, state: State) -> None:
        self.simulation = Simulation.__new__(Simulation)
        vars(self.simulation).update(vars(template))  # Its program, and none of its views of the state, are used here.
        self.simulation.copies = len(state.copies)
        self.simulation.take(state)
        self._bodies = state.bodies[:, 0]
        self.actions = state.actions[:, 0]
        self.step = self.simulation.step
        """Play one tick with `actions`, in every copy whose episode is not over."""

    def __reduce__(self) -> tuple[object, ...]:
        return _rollouts_of, (self.simulation,)

    @classmethod
    def of(
        cls, simulation: Simulation, copy: int, body: int, copies: int, seed: int, ignore: tuple[str, ...]
    ) -> Rollouts:
        """Copies of one simulation as it is now, with its hidden state. `seed` gives their future noise."""
        template = _template(simulation.world, simulation.legend, ignore)
        one = State(*(array[copy : copy + 1] for array in simulation.state))
        own = slice(body, body + 1)
        one = one._replace(bodies=one.bodies[:, own], pending=one.pending[:, own], actions=template.actions)
        one = one._replace(observations=template.observations)
        rollouts = cls(template, State(*(_rows(array, np.zeros(copies, int)) for array in one)))
        rollouts.simulation.state.copies["living"] = rollouts._bodies["alive"]
        rollouts.simulation.state.copies["seed"] = np.random.default_rng(seed).integers(2**63, size=copies)
        return rollouts

    def take(self, copies: np.ndarray) -> Rollouts:
        """New rollouts from these copies as they are now. Two that are taken from one copy share its noise."""
        return Rollouts(self.simulation, State(*(_rows(array, copies) for array in self.simulation.state)))

    @property
    def ticks(self) -> np.ndarray:
        return self.simulation.state.copies["tick"].astype(np.int64)

    @property
    def succeeded(self) -> np.ndarray:
        return self._bodies["succeeded"]

    @property
    def alive(self) -> np.ndarray:
        return self._bodies["alive"] > 0

    def state_arrays(self) -> StateArrays:
        return StateArrays.of(self.simulation, slice(None), 0)


@dataclass
class Hypotheses:
    """Weighted values of the hidden state. Each array has a row for each hypothesis."""

    weights: np.ndarray
    flags: np.ndarray
    items: np.ndarray
    timers: np.ndarray
    pending: np.ndarray
    marks: dict[RowColumn, np.ndarray]
    """The hidden marks of the objects that the agent has used. Given the flags, the others keep their prior."""

    def take(self, rows: np.ndarray, weights: np.ndarray) -> Hypotheses:
        marks = {cell: values[rows] for cell, values in self.marks.items()}
        return Hypotheses(weights, self.flags[rows], self.items[rows], self.timers[rows], self.pending[rows], marks)

    def merged(self, rng: np.random.Generator) -> Hypotheses:
        """The same distribution with each hypothesis once, resampled if there are more than MAX_HYPOTHESES."""
        table = np.column_stack([self.flags, self.items, self.timers, self.pending, *self.marks.values()])
        keys = np.ascontiguousarray(table).view(f"V{table.shape[1] * table.itemsize}").ravel()
        _, first, group = np.unique(keys, return_index=True, return_inverse=True)
        weights = np.bincount(group, self.weights)
        if np.count_nonzero(weights) > MAX_HYPOTHESES:
            weights = np.bincount(_resample(weights, MAX_HYPOTHESES, rng), minlength=len(weights))
        return self.take(first[weights > 0], weights[weights > 0] / weights.sum())


class Belief:
    """One body's belief state. Call `update` in each tick before it acts; after a gap it starts from the prior."""

    def __init__(self, simulation: Simulation, copy: int, body: int, ignore: tuple[str, ...]) -> None:
        self._simulation = simulation
        self._copy = copy
        self._body = body
        self._ignore = ignore
        world = self._world = simulation.world
        rules = [rule for rule in world.rules if rule.name not in world.ambient]
        conditions = [rule.when for rule in rules] + [wire.when for wire in world.wires]
        is_stochastic = any(isinstance(test, r.Chance) for test in r.tests_in(conditions))
        # Without any `Chance`, the delayed effects that are on their way follow from what the agent did.
        self.has_hidden_state = bool(hidden_in(world) or (world.delays and is_stochastic))
        self._hidden_flags = self._hidden_bits("flag")
        self._hidden_items = self._hidden_bits("item")
        self._hidden_marks = self._hidden_bits("mark")
        self._visible_timers = len(simulation.legend.timers)
        spawned = {effect.kind for rule in rules for effect in rule.effects if isinstance(effect, r.Spawn)}
        grown = {effect.kind for rule in world.rules if rule.name in world.ambient for effect in rule.each(r.Spawn)}
        self._evidence_kinds = [simulation.number_of(kind) for kind in sorted(spawned - grown)]
        """The kinds of which a new object is evidence that one of the agent's rules has fired."""
        self._seen: Rollouts | None = None
        """The simulation at the last `update`, as one copy without its hidden state."""

    def update(self) -> None:
        """Condition on the last step."""
        if not self.has_hidden_state:
            return
        before = self._seen
        seen = self._seen = self._visible_state()
        tick = int(seen.ticks[0])
        rng = np.random.default_rng(tick)
        if before is None or before.ticks[0] != tick - 1:
            self._born = np.full(_kinds(seen).shape[1:], tick)
            self._hypotheses = self._prior(seen, rng)
        else:
            self._hypotheses = self._posterior(before, seen, rng)

    def rollouts(self, copies: int, seed: int) -> Rollouts:
        """Copies sampled from the belief, with this body alone in each. `seed` seeds every random draw."""
        if self._seen is None:
            return Rollouts.of(self._simulation, self._copy, self._body, copies, seed, self._ignore)
        rng = np.random.default_rng(seed)
        rows = _resample(self._hypotheses.weights, copies, rng)
        return self._instantiate(self._seen, self._hypotheses, rows, np.arange(copies), rng)

    def _hidden_bits(self, sort: Sort) -> int:
        return sum(1 << variable.slot for variable in self._simulation.variables.of(sort) if not variable.visible)

    def _visible_state(self) -> Rollouts:
        seen = Rollouts.of(self._simulation, self._copy, self._body, 1, 0, self._ignore)
        arrays = seen.state_arrays()
        arrays.flags[:] &= ~self._hidden_flags
        arrays.items[:] &= ~self._hidden_items
        arrays.marks[:] &= ~np.uint16(self._hidden_marks)
        arrays.timers[:, self._visible_timers :] = 0
        seen.simulation.state.pending[:] = 0
        return seen

    def _prior(self, seen: Rollouts, rng: np.random.Generator) -> Hypotheses:
        """The hypotheses at the start of an episode, given the visible wires and marks."""
        particles = seen.take(np.zeros(PARTICLES, int))
        particles.simulation.state.copies["seed"] = rng.integers(2**63, size=PARTICLES)
        arrays = particles.state_arrays()
        arrays.flags[:] = self._redrawn(arrays.flags, rng)
        for name, value in self._world.held:
            variable = self._simulation.variables[name]
            if variable.sort == "item":
                arrays.items[:] |= int(value) << variable.slot
            elif variable.sort == "timer":
                arrays.timers[:, variable.slot] = value
        particles.simulation.observe()
        mismatches = (arrays.flags & ~self._hidden_flags) != seen.state_arrays().flags
        hypotheses = self._hidden_state(particles, mismatches == mismatches.min(), [])
        hypotheses.weights = self._reweighted(hypotheses.weights, hypotheses.flags, seen, _kinds(seen)[0] > 0)
        return hypotheses.merged(rng)

    def _redrawn(self, flags: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """These flags, with each hidden one drawn by its chance."""
        flags = flags & ~self._hidden_flags
        held = dict(self._world.held)
        for flag in self._world.flags:
            if flag.hidden:
                chance = held.get(flag.name, flag.chance if isinstance(flag, Flag) else 0)
                is_on = _uniform(rng, len(flags), 1)[:, 0] < chance
                flags |= is_on.astype(np.int64) << self._simulation.variables[flag.name].slot
        return flags

    def _posterior(self, before: Rollouts, seen: Rollouts, rng: np.random.Generator) -> Hypotheses:
        old = self._hypotheses
        used = self._used_cell(seen)
        # Common random numbers: each hypothesis gets the same noise, so an uninformative draw moves no weight.
        rows, streams = np.divmod(np.arange(PARTICLES), PARTICLES // len(old.weights))
        streams = streams[rows < len(old.weights)]
        rows = rows[rows < len(old.weights)]
        particles = self._instantiate(before, old, rows, streams, rng)
        flags_before = particles.state_arrays().flags.copy()
        mismatches = self._mismatches(particles, before, seen)
        if mismatches.min() > 0:  # The true hypothesis may have been dropped, so try others.
            others = old.take(rows, old.weights[rows])
            others.flags = self._redrawn(others.flags, rng)
            others.marks = {cell: values for cell, values in others.marks.items() if cell != used}
            each = np.arange(len(rows))
            retried = self._instantiate(before, others, each, each, rng)
            if (new_mismatches := self._mismatches(retried, before, seen)).min() == 0:
                particles, mismatches, flags_before = retried, new_mismatches, others.flags
        # Another body, or a rule in `ignore`, may have done what no hypothesis explains. The closest ones then stay.
        weights = old.weights[rows] * (mismatches == mismatches.min())
        is_changed = self._changed(before, seen)[0]
        self._born = np.where(is_changed, seen.ticks[0], self._born)
        cells = {cell for cell in old.marks if not is_changed[cell]}
        is_new = is_changed & (_kinds(seen)[0] > 0)
        if used and self._hidden_marks and not is_changed[used]:
            cells.add(used)
        weights = self._reweighted(weights, flags_before, seen, is_new)
        return self._hidden_state(particles, weights, sorted(cells)).merged(rng)

    def _used_cell(self, seen: Rollouts) -> RowColumn | None:
        """The cell of the object that the last step used, if any."""
        return self._target_cell(seen) if seen.simulation.state.bodies["used"][0, 0] else None

    def _target_cell(self, seen: Rollouts) -> RowColumn:
        """Where the last step tried to walk, or else where the body stood."""
        x, y = self._simulation.place_of(int(seen.simulation.state.bodies["target"][0, 0]))
        return y, x

    def _last_action(self, before: Rollouts, seen: Rollouts) -> int:
        """An action that fires the same rules as the last one. `simulation.actions` may have been overwritten."""
        legend, old = self._simulation.legend, before.state_arrays()
        y, x = self._target_cell(seen)
        step = x - int(old.x[0]), y - int(old.y[0])
        if step in STEPS:
            return STEPS.index(step) if legend.movement == "compass" else legend.actions.index("forward")
        return legend.actions.index("use") if self._used_cell(seen) else WAIT

    def _changed(self, before: Rollouts, after: Rollouts) -> np.ndarray:
        """[copy, y, x]: whether an object came, went or was replaced."""
        old, new = before.state_arrays(), after.state_arrays()
        other_marks = (old.marks ^ new.marks) & ~np.uint16(self._hidden_marks) > 0
        return (_kinds(before) != _kinds(after)) | (old.expires != new.expires) | other_marks

    def _mismatches(self, particles: Rollouts, before: Rollouts, seen: Rollouts) -> np.ndarray:
        """Play the last step in `particles`. Returns for each how many visible outcomes are not the real ones."""
        particles.actions[:] = self._last_action(before, seen)
        particles.step()
        played, real = particles.state_arrays(), seen.state_arrays()
        differences = [
            np.abs(played.reward - real.reward) > 1e-9,
            np.abs(played.health - real.health) > 1e-9,
            played.alive != real.alive,
            played.flags & ~self._hidden_flags != real.flags,
            played.items & ~self._hidden_items != real.items,
            (played.timers != real.timers)[:, : self._visible_timers].any(axis=1),
        ]
        if cell := self._used_cell(seen):
            y, x = cell
            differences.append(_kinds(particles)[:, y, x] != _kinds(seen)[0, y, x])
        for kind in self._evidence_kinds:
            was_absent = _kinds(before) != kind
            came_in_play = ((_kinds(particles) == kind) & was_absent).any(axis=(1, 2))
            came = ((_kinds(seen) == kind) & was_absent).any(axis=(1, 2))
            differences.append(came_in_play != came)
        return np.sum(differences, axis=0)

    def _hidden_state(self, particles: Rollouts, weights: np.ndarray, cells: list[RowColumn]) -> Hypotheses:
        arrays = particles.state_arrays()
        return Hypotheses(
            weights=weights.astype(float),
            flags=arrays.flags & self._hidden_flags,
            items=arrays.items & self._hidden_items,
            timers=arrays.timers[:, self._visible_timers :],
            pending=particles.simulation.state.pending[:, 0],
            marks={(y, x): arrays.marks[:, y, x] & self._hidden_marks for y, x in cells},
        )

    def _instantiate(
        self, seen: Rollouts, hypotheses: Hypotheses, rows: np.ndarray, streams: np.ndarray, rng: np.random.Generator
    ) -> Rollouts:
        """A copy of `seen` for each of these hypotheses. Copies with one number in `streams` share their noise."""
        count = int(streams.max()) + 1
        rollouts = seen.take(np.zeros(len(rows), int))
        rollouts.simulation.state.copies["seed"] = rng.integers(2**63, size=count)[streams]
        rollouts.simulation.state.pending[:, 0] = hypotheses.pending[rows]
        arrays = rollouts.state_arrays()
        arrays.flags[:] |= hypotheses.flags[rows]
        arrays.items[:] |= hypotheses.items[rows]
        arrays.timers[:, self._visible_timers :] = hypotheses.timers[rows]
        if not self._hidden_marks:
            return rollouts
        ys, xs = np.nonzero(_kinds(seen)[0])
        _, evidence = self._evidence(arrays.flags, seen, ys, xs)
        marks = arrays.marks[:, ys, xs]
        for mark in self._world.marks:
            if mark.hidden:
                chance = self._chance(mark, self._parent(mark, arrays.flags, marks, seen, ys, xs), seen, ys, xs)
                without, with_mark = evidence[mark.name]
                total = chance * with_mark + (1 - chance) * without
                has = _uniform(rng, count, len(ys))[streams] * total < chance * with_mark
                marks |= has.astype(np.uint16) << self._simulation.variables[mark.name].slot
        arrays.marks[:, ys, xs] = marks
        for (y, x), values in hypotheses.marks.items():
            arrays.marks[:, y, x] = seen.state_arrays().marks[0, y, x] | values[rows]
        return rollouts

    def _reweighted(self, weights: np.ndarray, flags: np.ndarray, seen: Rollouts, is_new: np.ndarray) -> np.ndarray:
        """`weights` times the likelihood of the new objects' visible marks, unless no hypothesis allows those."""
        if not (self._hidden_flags and self._world.marks and is_new.any()):
            return weights
        likelihoods, _ = self._evidence(flags | seen.state_arrays().flags, seen, *np.nonzero(is_new))
        best = likelihoods[weights > 0].max(axis=0)
        with np.errstate(divide="ignore"):
            logs = np.log(weights) + np.log(likelihoods[:, best > 0]).sum(axis=1)
        return np.exp(logs - logs.max()) if np.isfinite(logs.max()) else weights

    def _evidence(
        self, flags: np.ndarray, seen: Rollouts, ys: np.ndarray, xs: np.ndarray
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The upward pass of belief propagation. A mark follows at most one thing, so an object's marks are a forest.

        Returns the likelihood of the visible marks by hypothesis and object; and for each mark, by its value as well,
        that of the visible marks from it downward.
        """
        marks = seen.state_arrays().marks[:, ys, xs]
        evidence = {mark.name: np.ones((2, len(flags), len(ys))) for mark in self._world.marks}
        likelihoods = np.ones((len(flags), len(ys)))
        for mark in reversed(self._world.marks):
            own = evidence[mark.name]
            if not mark.hidden:
                has = marks >> self._simulation.variables[mark.name].slot & 1
                own *= [1 - has, has]
            if isinstance(mark.follows, r.Marked):
                chance = self._chance(mark, np.array([False, True])[:, None, None], seen, ys, xs)
                evidence[mark.follows.mark] *= chance * own[1] + (1 - chance) * own[0]
            else:
                chance = self._chance(mark, self._parent(mark, flags, marks, seen, ys, xs), seen, ys, xs)
                likelihoods *= chance * own[1] + (1 - chance) * own[0]
        return likelihoods, evidence

    def _parent(
        self, mark: Mark, flags: np.ndarray, marks: np.ndarray, seen: Rollouts, ys: np.ndarray, xs: np.ndarray
    ) -> np.ndarray:
        """[hypothesis, object]: whether the condition holds that the mark follows."""
        match mark.follows:
            case r.Marked(name):
                return marks >> self._simulation.variables[name].slot & 1 > 0
            case r.On(name):
                return flags[:, None] >> self._simulation.variables[name].slot & 1 > 0
            case r.Near(kind) as near:
                other_ys, other_xs = np.nonzero(_kinds(seen)[0] == self._simulation.number_of(kind))
                distances = np.abs(ys[:, None] - other_ys) + np.abs(xs[:, None] - other_xs)
                return (distances <= self._world.radius(near)).any(axis=1)[None]
        return np.zeros((1, len(ys)), bool)

    def _chance(self, mark: Mark, parent: np.ndarray, seen: Rollouts, ys: np.ndarray, xs: np.ndarray) -> np.ndarray:
        """The probability that each of these objects got the mark, given the condition that it follows."""
        bears = np.isin(_kinds(seen)[0, ys, xs], [self._simulation.number_of(kind) for kind in mark.on])
        follows = mark.follows is not None and self._born[ys, xs] < (np.inf if mark.until is None else mark.until)
        return bears * np.where(follows, np.where(parent, mark.agreement, 1 - mark.agreement), mark.chance)


def _kinds(rollouts: Rollouts) -> np.ndarray:
    """[copy, y, x]: the map, without the objects that have expired."""
    simulation = rollouts.simulation
    is_present = simulation.area(simulation.state.objects)["expires"] > rollouts.ticks[:, None, None]
    return simulation.area(simulation.state.grid) * is_present


def _uniform(rng: np.random.Generator, rows: int, columns: int) -> np.ndarray:
    """Numbers from 0 to 1, spread evenly in each column: a Latin hypercube sample."""
    strata = rng.random((rows, columns)).argsort(axis=0)
    return (strata + rng.random(columns)) / rows


def _resample(weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Systematic resampling: `count` rows, each as often as its weight asks, give or take one."""
    edges = np.cumsum(weights)
    return np.searchsorted(edges, (np.arange(count) + rng.random()) / count * edges[-1], side="right")


def _rollouts_of(simulation: Simulation) -> Rollouts:
    return Rollouts(simulation, simulation.state)


def _rows(array: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`array[rows]`. Records are copied many times faster as bytes."""
    as_bytes = array.reshape(len(array), -1).view(np.uint8)
    return as_bytes[rows].view(array.dtype).reshape(len(rows), *array.shape[1:])


@lru_cache(maxsize=16)
def _template(world: World, legend: Legend, ignore: tuple[str, ...]) -> Simulation:
    """A simulation without observations, which are most of a step's cost, and without the rules in `ignore`."""
    rules = [replace(rule, until=0) if rule.name in ignore else rule for rule in world.rules]
    return Simulation(replace(world, rules=rules), replace(legend, observation="blind"))
