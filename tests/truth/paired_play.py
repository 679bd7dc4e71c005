"""Experiments in the kernel itself, on many copies of a world, to hold the truth against. No truth code is asked."""

from dataclasses import replace

import numpy as np

from berry_gym import Change
from berry_gym.engine.arrays import NEVER, State
from berry_gym.engine.legend import STEPS
from berry_gym.engine.simulation import Simulation
from berry_gym.language.variables import tested_by
from berry_gym.worlds import Near

WAIT, FORWARD, USE = 255, 0, 3
EAST, SOUTH = np.transpose(STEPS)


class Copies:
    """Games of one world, with one agent in each. Arrays have an entry for each copy."""

    def __init__(self, game, rng):
        self.game, self.rng, self.world = game, rng, game.world
        self.state, self.body, self.all = game.state, game.state.bodies[:, 0], np.arange(game.copies)
        self.nears = {tested_by(game.world, near): near for near in game.world.find(Near)}

    @classmethod
    def new(cls, world, legend, count, seed):
        game = Simulation(world, replace(legend, observation="blind"), count)
        rng = np.random.default_rng(seed)
        game.state.copies["run_seed"] = rng.integers(2**63, size=count)
        game.reset()
        return cls(game, rng)

    def take(self, which):
        """Each keeps its noise."""
        return self.with_state(State(*(taken(array, which) for array in self.state)))

    def with_state(self, state):
        game = Simulation.__new__(Simulation)
        vars(game).update(vars(self.game))
        game.copies = len(state.copies)
        game.take(state)
        return Copies(game, self.rng)

    def holding(self, values):
        """A copy in which these flags, wires and nearnesses are held."""
        held = self.take(self.all)
        if values:
            held.game.change_world(Change(variables=values).of(self.world))
            held = Copies(held.game, self.rng)
            held.nears = self.nears
            for name in values.keys() - self.nears.keys():
                held.set(name, values[name])
        return held

    def step(self, actions):
        """Returns the rewards, which are 0 once an episode is over."""
        is_playing = self.state.copies["living"] > 0
        self.state.actions[:, 0] = actions
        self.game.step()
        return self.body["reward"] * is_playing

    def random_actions(self):
        on_object = self.kinds_at(self.body["x"], self.body["y"]) > 0
        walks = self.rng.choice([0, 0, 0, 1, 2], len(self.all))
        return np.where(on_object & (self.rng.random(len(self.all)) < 0.5), USE, walks)

    def revive(self, health=100):
        self.body["health"], self.body["alive"], self.body["succeeded"] = health, 1, False
        self.state.copies["living"] = 1

    def map(self):
        present = self.game.area(self.state.objects)["expires"] > self.state.copies["tick"][:, None, None]
        return self.game.area(self.state.grid) * present

    def on_map(self, x, y):
        return (x >= 0) & (x < self.world.size[0]) & (y >= 0) & (y < self.world.size[1])

    def _cell(self, x, y):
        width, height, pad, stride = self.game._geometry
        return (np.clip(y, -pad, height + pad - 1) + pad) * stride + np.clip(x, -pad, width + pad - 1) + pad

    def kinds_at(self, x, y):
        cell = self._cell(x, y)
        present = self.state.objects["expires"][self.all, cell] > self.state.copies["tick"]
        return self.state.grid[self.all, cell] * present * self.on_map(x, y)

    def ahead(self, cells=1):
        heading = self.body["heading"]
        return self.body["x"] + cells * EAST[heading], self.body["y"] + cells * SOUTH[heading]

    def get(self, name, cell=None):
        """Of the world, the agent, or the object in a cell: by default the agent's."""
        x, y = cell or self.ahead(0)
        if name in self.nears:
            radius, number = self.world.radius(self.nears[name]), self.game.number_of(self.nears[name].kind)
            copies, ys, xs = np.nonzero(self.map() == number)
            return np.isin(self.all, copies[abs(xs - x[copies]) + abs(ys - y[copies]) <= radius])
        variable = self.game.variables[name]
        if variable.sort == "timer":
            return self.body["timers"][:, variable.slot] > 0
        if variable.sort == "mark":
            return self.state.objects["marks"][self.all, self._cell(x, y)] >> variable.slot & 1 == 1
        return (self.body["items"] if variable.sort == "item" else self.state.copies["flags"]) >> variable.slot & 1 == 1

    def set(self, name, value, cell=None, ticks=None):
        """Wires do not follow until the next step, or `settle`."""
        variable = self.game.variables[name]
        if variable.sort == "timer":
            self.body["timers"][:, variable.slot] = np.asarray(value) * (ticks or self.world.longest(name))
            return
        array, where = self.body["items"] if variable.sort == "item" else self.state.copies["flags"], self.all
        if variable.sort == "mark":
            array, where = self.state.objects["marks"], (self.all, self._cell(*(cell or self.ahead(0))))
        array[where] = array[where].astype(int) & ~(1 << variable.slot) | np.asarray(value, int) << variable.slot

    def settle(self):
        self.game.observe()

    def put(self, kind, cell, held=None, seen=None):
        """A new object, with its marks drawn as the manual says. They are drawn again until those `seen` are so."""
        held, seen = held or {}, seen or {}
        where = self.all, self._cell(*cell)
        lasts = getattr(next(each for each in self.world.kinds if each.name == kind), "lasts", None)
        self.state.grid[where] = self.game.number_of(kind)
        self.state.objects["expires"][where] = self.state.copies["tick"] + lasts if lasts else NEVER
        self.state.objects["marks"][where] = 0
        marks = [mark for mark in self.world.marks if kind in mark.on]
        causes = {tested_by(self.world, mark.follows) for mark in marks if mark.follows is not None}
        around = {name: held.get(name, self.get(name, cell)) for name in causes - {mark.name for mark in marks}}
        waiting, values = np.ones(len(self.all), bool), {}
        for attempt in range(60):
            drawn = dict(around)
            for mark in marks:
                coins = self.rng.random(len(self.all))
                drawn[mark.name] = coins < mark.chance
                if mark.follows is not None:
                    follows = self.state.copies["tick"] < (mark.until or NEVER)
                    agrees = drawn[tested_by(self.world, mark.follows)] == (coins < mark.agreement)
                    drawn[mark.name] = np.where(follows, agrees, drawn[mark.name])
                if mark.name in (forced := held | seen if attempt == 59 else held):
                    drawn[mark.name] = np.zeros(len(self.all), bool) | (forced[mark.name] == 1)
            values = {m.name: np.where(waiting, drawn[m.name], values.get(m.name, False)) for m in marks}
            waiting = np.any([waiting & (values[name] != seen[name]) for name in seen.keys() & values.keys()], axis=0)
            if not np.any(waiting):
                break
        for name, value in values.items():
            self.set(name, value, cell)


def taken(array, which):
    """Records are copied many times faster as bytes."""
    rows = array.reshape(len(array), -1).view(np.uint8)[which]
    return rows.view(array.dtype).reshape(len(rows), *array.shape[1:])


def after_random_play(world, legend, count, tick, seed):
    """Copies in which an agent that cannot die has played up to the tick; and where each kind last stood in each."""
    copies = Copies.new(world, legend, count, seed)
    last_map = copies.map()
    stood = {kind.name: last_map == copies.game.number_of(kind.name) for kind in world.kinds}
    for _ in range(tick):
        copies.step(copies.random_actions())
        copies.revive()
        last_map = copies.map()
        for name, cells in stood.items():
            cells |= last_map == copies.game.number_of(name)
    copies.state.pending[:] = 0
    return copies, stood


def differs(samples, value):
    """Whether the samples' mean is more than 5 standard errors from the value. One rare outcome may be missing."""
    return abs(samples.mean() - value) > 5 * samples.std() / len(samples) ** 0.5 + 10 / len(samples)
