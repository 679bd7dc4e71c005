"""`Simulation`: a compiled world with its state, and the calls from Python into the kernel."""

from __future__ import annotations

import math
import operator
import struct
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache, partial
from types import EllipsisType
from typing import Any, NamedTuple, cast

import numpy as np

from berry_gym.engine import arrays as a
from berry_gym.engine import kernel
from berry_gym.engine.compiler import compile_world, packed, stream
from berry_gym.engine.legend import Legend
from berry_gym.engine.narration import Narrator, narrator_of
from berry_gym.engine.observations import canvas_of, paint
from berry_gym.engine.references import Reference
from berry_gym.engine.vocabulary import check_fits
from berry_gym.language.checks import check_playable
from berry_gym.language.choices import Draw, check_shows_no_choice
from berry_gym.language.variables import Sort, Table, Variable
from berry_gym.language.world import Cell, World, WorldError
from berry_gym.validation import whole

MAX_BODIES = 1024
MAX_BYTES = 8 * 2**30
_OUTCOME = struct.Struct(f"=d36si{a.BODY.itemsize - 48}x")  # an arrays.BODY, of which it reads the start


@dataclass(frozen=True)
class Snapshot:
    """The whole state at one moment, with the rules that held then."""

    world: World
    legend: Legend
    state: a.State
    reset_failed: bool = False


class Outcomes(NamedTuple):
    """What the last step brought the first body of some copies. The first axis is the copy."""

    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    succeeded: np.ndarray
    events: np.ndarray
    """Whether each of the world's `ordered_rules` fired."""


class Simulation:
    """A world in play: `copies` separate instances of it, with `bodies` agents in each.

    Write `actions`, call `step`, and read the other arrays. Only the engine may touch `state` and `program`.
    """

    def __init__(self, world: World, legend: Legend, copies: int = 1, bodies: int = 1) -> None:
        whole("The number of agents", bodies, 1, MAX_BODIES, error=WorldError)
        whole("The number of copies", copies, 1, sys.maxsize, error=WorldError)
        self.legend = legend
        self.copies = int(copies)
        self.bodies = int(bodies)
        self.reset_failed = False
        """Whether the last reset found no room for something. Its map is half made, and must not be played."""
        self._load(world)
        self.take(_allocate(self.program, self.copies, self.bodies, len(legend.vector_legend.features)))
        # Views of the state, by copy and body. They stay valid for the life of the simulation.
        self.actions = self.state.actions
        self.observations = self.state.observations
        """The vector observations. `seen` gives them as agents get them, which may be as pixels or text."""
        self.rewards = self.state.bodies["reward"]
        self.terminated = self.state.bodies["terminated"]
        self.truncated = self.state.bodies["truncated"]
        self.succeeded = self.state.bodies["succeeded"]
        self.alive = self.state.bodies["alive"]
        self.used = self.state.bodies["used"]
        """The `number_of` the kind that the last step used, or 0."""
        self.events = self.state.bodies["fired"].view(np.uint8)
        """A bit for each of the world's `ordered_rules`, eight to a byte: whether it fired in the last step."""
        bodies_bytes = self.state.bodies[0].view(np.uint8).data
        self.first_outcome = partial(_OUTCOME.unpack_from, bodies_bytes)
        """Returns the first body's reward; its events, endings and `used` as one key; and whether it lives."""
        self.each_outcome = partial(_OUTCOME.iter_unpack, bodies_bytes)
        """Yields the same for each body of the first copy."""

    def take(self, state: a.State) -> None:
        """Use these arrays as the state from now on, without copying them."""
        self.state = state
        self._state_reference = Reference(state)
        self.step = partial(_kernel(), self._program_reference, self._state_reference, 0, self.copies, kernel.STEP)
        """One tick of every copy whose episode is not over."""

    def _load(self, world: World) -> None:
        compiled = _compiled(world, self.legend)
        self._program_reference, self.variables, self.subjects, self._geometry = compiled
        self.program = cast("a.Program", compiled.program.arrays)
        self.world = world
        self.by_outcome: dict[bytes, Any] = {}
        """The env's cache of endings and infos, by the key that `first_outcome` returns. New rules empty it."""
        self.choices = {choice.name for choice in world.choices}

    def step_some(self, first: int, last: int, resets: bool) -> None:
        """Step the copies from `first` up to `last`, without the GIL. With `resets`, a finished one resets instead."""
        self._run(kernel.STEP_OR_RESET if resets else kernel.STEP, first, last)

    def outcomes(self, first: int, last: int) -> Outcomes:
        """The outcomes of the copies from `first` up to `last`, in new arrays."""
        rules, some = len(self.world.rules), (slice(first, last), 0)
        # NumPy is slow over short rows, so a copy's bytes are one item, and all are unpacked as one row.
        fired = self.events[first:last, 0, : rules // 8 + 1]
        size = fired.shape[1]
        bits = np.unpackbits(fired.view(_item_of(size)).copy().view(np.uint8), bitorder="little")
        return Outcomes(
            self.rewards[some].copy(),
            self.terminated[some].copy(),
            self.truncated[some].copy(),
            self.succeeded[some].copy() if self.world.has_goal else np.zeros(last - first, bool),
            np.ndarray((last - first, 8 * size), bool, bits)[:, :rules],
        )

    def seen(self, first: int = 0, last: int = 1, out: np.ndarray | None = None) -> np.ndarray:
        """[copy, body, ...]: the observations of these copies, in `out` or a new array. A text is one object."""
        out = self.empty_observations(last - first) if out is None else out
        if self.legend.is_vector:
            out[:] = self.observations[first:last]
        elif self.legend.observation == "pixels":
            paint(self._program_reference, self._state_reference, canvas_of(self.legend), first, out)
        else:
            out[:] = [
                [self.text(copy, body, self.rewards.item(copy, body)) for body in range(self.bodies)]
                for copy in range(first, last)
            ]
        return out

    def empty_observations(self, copies: int) -> np.ndarray:
        """An empty array of the shape and type that `seen` returns for this many copies."""
        if self.legend.is_vector:
            return np.empty((copies, *self.observations.shape[1:]), np.float32)
        if self.legend.observation == "pixels":
            return np.empty((copies, self.bodies, *canvas_of(self.legend).blank.shape), np.uint8)
        return np.empty((copies, self.bodies), object)

    def text(self, copy: int, body: int, reward: float) -> str:
        """A body's `text` observation, which tells of this reward."""
        legend, used = self.legend, self.used.item(copy, body)
        by_walking = self.actions.item(copy, body) != legend.actions.index("use")
        return self._narrator(
            self.observations[copy, body], legend.kinds[used - 1] if used else None, by_walking, reward
        )

    @cached_property
    def _narrator(self) -> Narrator:
        return narrator_of(self.legend)

    def observe(self) -> None:
        """Compute the wires and the observations again, after a change to the state."""
        self._run(kernel.OBSERVE, 0, self.copies)

    def _run(self, mode: int, first: int, last: int, program: Reference | None = None) -> None:
        if unplaced := _kernel()(program or self._program_reference, self._state_reference, first, last, mode):
            self.reset_failed = True
            what = dict(enumerate(self.legend.kinds, 1)).get(unplaced, "the agent")
            width, height = self.world.size
            raise WorldError(
                f"The map of {width}×{height} is too small: there was no place left for {what}. "
                "Raise width and height, or lower the counts."
            )

    def seed(self, seed: int, copy: int = 0) -> None:
        """Seed a copy. Its next episodes are the first, second, ... of this seed."""
        self.state.copies["run_seed"][copy] = stream("seed", operator.index(seed))
        self.state.copies["episode"][copy] = 0

    def reset(
        self, which: np.ndarray | slice = slice(None), drawing: np.ndarray | None = None, chosen: Draw | None = None
    ) -> None:
        """Start the next episode in these copies: as the world does, or with a scenario's map and choices."""
        program = self.program if drawing is None else self.program._replace(drawing=drawing)
        if chosen:
            settings = program.settings.copy()
            fixed = {**dict(self.world.chosen), **chosen}
            settings["chosen_bits"], settings["chosen_values"] = packed(self.world, fixed)
            program = program._replace(settings=settings)
        self.state.copies["living"][which] = kernel.DUE
        self._run(kernel.RESET, 0, self.copies, None if program is self.program else Reference(program))
        self.reset_failed = False

    @property
    def started(self) -> bool:
        return np.count_nonzero(self.state.copies["episode"]) == self.copies

    @property
    def needs_reset(self) -> bool:
        return self.reset_failed or not self.started

    def has_started(self, copy: int) -> bool:
        return bool(self.state.copies["episode"][copy])

    def number_of(self, kind: str) -> int:
        """The number by which the arrays know a kind."""
        return self.legend.kinds.index(kind) + 1

    def stage(self, world: World) -> None:
        """Switch to another world with the same legend, and clear the state."""
        self._load(world)
        self.reset_failed = False
        self._fill(_allocate(self.program, *self.state.observations.shape))

    def fired(self, body: int, copy: int = 0) -> tuple[str, ...]:
        """The names of the rules that fired for a body in the last step."""
        bits = int.from_bytes(self.state.bodies["fired"][copy, body].tobytes(), "little")
        return tuple(rule.name for n, rule in enumerate(self.world.ordered_rules) if bits >> n & 1)

    def area(self, cells: np.ndarray) -> np.ndarray:
        """The map within `state.grid` or `state.objects`, as a view by copy, y and x."""
        width, height, pad, stride = self._geometry
        return cells.reshape(len(cells), -1, stride)[:, pad : pad + height, pad : pad + width]

    def place_of(self, cell: int) -> Cell:
        """The x and y of an index into a copy's `state.grid`."""
        _, _, pad, stride = self._geometry
        y, x = divmod(cell, stride)
        return x - pad, y - pad

    def snapshot(self) -> Snapshot:
        return Snapshot(self.world, self.legend, a.State(*(array.copy() for array in self.state)), self.reset_failed)

    def restore(self, snapshot: Snapshot) -> None:
        if not isinstance(snapshot, Snapshot):
            raise TypeError(f"restore takes what snapshot() returned, not {snapshot!r}.")
        if snapshot.legend != self.legend or snapshot.state.bodies.shape != self.state.bodies.shape:
            raise ValueError("This snapshot is of an env with another observation, movement or number of agents.")
        self._load(snapshot.world)
        self.reset_failed = snapshot.reset_failed
        self._fill(a.State(*snapshot.state[:4], *(array.copy() for array in snapshot.state[4:])))

    def _fill(self, state: a.State) -> None:
        """As `take`, but copy into the first four arrays in place, because the envs keep views of those."""
        for mine, given in zip(self.state[:4], state, strict=False):
            mine.view(np.uint8)[:] = given.view(np.uint8)  # Bytes are copied many times faster than records.
        self.take(a.State(*self.state[:4], *state[4:]))

    def change_world(self, world: World) -> None:
        """Switch to other rules or constants in mid-episode. Objects and agents stay where they are."""
        before, old = self.world, self.state
        grid, objects = self.area(old.grid), self.area(old.objects)
        _compiled(world, self.legend)  # This refuses a bad world while nothing has changed yet.
        keeps_pending = _delay_lengths(world) == _delay_lengths(before)
        if not keeps_pending and old.pending.any():
            raise WorldError("A delayed effect is on its way, so the delays and their lengths cannot change now.")
        if _fixed_parts(world, self.legend) != _fixed_parts(before, self.legend):
            raise WorldError(
                "In mid-episode the map, vision, `near`, kinds, counts and names of variables cannot change."
            )
        self._load(world)
        new = _allocate(self.program, *old.observations.shape)  # a wider radius needs a wider margin
        self.area(new.grid)[:], self.area(new.objects)[:] = grid, objects
        self.take(
            old._replace(grid=new.grid, objects=new.objects, pending=old.pending if keeps_pending else new.pending)
        )

    def __reduce__(self) -> tuple[object, ...]:
        return _resumed, (self.snapshot(),)


def get_variable(simulation: Simulation, name: str) -> np.ndarray:
    """A variable's values: by copy, and then by body for a body's variable, or by y and x for an object's."""
    variable = simulation.variables[name]
    values, is_bit = _store_of(simulation, variable)
    return values >> variable.slot & 1 if is_bit else values.copy()


def set_variable(simulation: Simulation, name: str, value: float | str) -> None:
    """Set a variable of the world, of each living body, or of each object that can have it. Then call `observe`."""
    if name in simulation.choices:
        bits, number = packed(simulation.world, {name: cast("str", value)})
        simulation.state.copies["draw"] = simulation.state.copies["draw"] & ~bits | number
        return
    check_shows_no_choice(simulation.world, name)
    variable = simulation.variables[name]
    values, is_bit = _store_of(simulation, variable)
    where: np.ndarray | EllipsisType = ...
    if variable.owner == "body":
        where = simulation.alive > 0
    if variable.owner == "object":
        bearers = [kind for mark in simulation.world.marks if mark.name == name for kind in mark.on]
        where = np.isin(simulation.area(simulation.state.grid), [simulation.number_of(kind) for kind in bearers])
    if is_bit:
        bit = values.dtype.type(1) << variable.slot
        values[where] = values[where] & ~bit | (bit if value else 0)
    else:
        values[where] = value


def _store_of(simulation: Simulation, variable: Variable) -> tuple[np.ndarray, bool]:
    """The array that holds the variable, and whether it is one bit of each entry."""
    match variable.sort:
        case "health":
            return simulation.state.bodies["health"], False
        case "timer":
            return simulation.state.bodies["timers"][..., variable.slot], False
        case "item":
            return simulation.state.bodies["items"], True
        case "mark":
            return simulation.area(simulation.state.objects)["marks"], True
        case "appearance":
            return simulation.state.copies["appeared"], True
        case "flag":
            return simulation.state.copies["flags"], True
    raise ValueError(f"{variable.name} follows from the map, so it is not stored.")


@cache
def _item_of(size: int) -> np.dtype:
    return np.dtype((np.void, size))


def _resumed(snapshot: Snapshot) -> Simulation:
    simulation = Simulation(snapshot.world, snapshot.legend, *snapshot.state.bodies.shape)
    simulation.restore(snapshot)
    return simulation


def _fixed_parts(world: World, legend: Legend) -> tuple[object, ...]:
    """All that cannot change in mid-episode."""
    kinds = [(type(kind), kind.name, kind.counts) for kind in world.kinds]
    slots = legend.table.with_unseen(world).names("mark", "item", "timer", "flag")
    return world.size, world.layout, world.vision, world.near, kinds, slots, world.choices


def _delay_lengths(world: World) -> list[tuple[str, int]]:
    return [(delay.arrival.name, delay.ticks) for delay in world.delays]


class _Compiled(NamedTuple):
    program: Reference
    variables: Table
    subjects: dict[Sort, tuple[str, ...]]
    """The names of the marks, items, timers and flags, each in the order of their slots."""
    geometry: tuple[int, int, int, int]
    """The width, height, pad and stride."""


def _compiled(world: World, legend: Legend) -> _Compiled:
    """The world's program, after all checks that the kernel needs."""
    try:
        return _compiled_once(world, legend)
    except TypeError:  # It has no hash, as it holds something that is no part of the language. The checks name that.
        check_playable(world)
        raise


@lru_cache(maxsize=256)
def _compiled_once(world: World, legend: Legend) -> _Compiled:
    check_playable(world)
    check_fits(world, legend)
    variables = legend.table.with_unseen(world)
    program = compile_world(world, legend.vector_legend)
    sorts: tuple[Sort, ...] = ("mark", "item", "timer", "flag")
    subjects = {sort: tuple(each.subject for each in variables.of(sort)) for sort in sorts}
    geometry = program.settings[["width", "height", "pad", "stride"]][0].item()
    return _Compiled(Reference(program), variables, subjects, geometry)


def _allocate(program: a.Program, copies: int, bodies: int, features: int) -> a.State:
    settings = program.settings[0]
    cells = int(settings["height"] + 2 * settings["pad"] + 1) * int(settings["stride"])
    shapes: list[tuple[tuple[int, ...], np.dtype | type]] = [
        ((), a.COPY),
        ((bodies,), a.BODY),
        ((bodies,), np.uint8),
        ((bodies, features), np.float32),
        ((cells,), np.uint8),
        ((cells,), a.OBJECT),
        ((int(settings["anchors"]),), np.int32),
        ((bodies, int(settings["pending"])), np.uint8),
    ]
    size = copies * sum(math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in shapes)
    if size > MAX_BYTES:
        raise WorldError(f"{copies:,} copies would take {size / 2**30:,.1f} GiB; the limit is 8 GiB. Ask for fewer.")
    return a.State(*(np.zeros((copies, *shape), dtype) for shape, dtype in shapes))


@cache
def _kernel() -> Callable[..., int]:
    """The compiled kernel itself. Every world has the same types, so numba's dispatch would only cost time."""
    world = World("Types", kinds=(), rules=())
    program = compile_world(world, Legend("blind", "turn", 1, 0, *[()] * 7))
    return kernel.run.compiled_for(Reference(program), Reference(_allocate(program, 1, 1, 3)), 0, 0, 0)
