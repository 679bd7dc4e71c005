"""The rules as the manual words them, in plain Python: what the kernel is held to. It starts from the kernel's map."""

import math
from dataclasses import dataclass, field
from itertools import chain

from berry_gym.engine.compiler import stream
from berry_gym.engine.rng import SPOT, TIE_BREAK
from berry_gym.engine.view import View
from berry_gym.language.rules import conditions_of, tests_in
from berry_gym.worlds import (
    After,
    Chance,
    Enter,
    Flag,
    Give,
    Health,
    Holds,
    Is,
    Marked,
    Matches,
    Near,
    Not,
    On,
    Or,
    Remove,
    Replace,
    Reward,
    Rule,
    Running,
    Scale,
    Set,
    Spawn,
    Start,
    Succeed,
    Take,
    Thing,
    Tick,
    Use,
)

STEPS = ((0, -1), (1, 0), (0, 1), (-1, 0))


def draw(seed, tick, stream, index):
    def mix(word):
        word %= 2**64
        word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        word = (word ^ word >> 27) * 0x94D049BB133111EB % 2**64
        return word ^ word >> 31

    return mix(mix((seed ^ stream) + tick * 0x9E3779B97F4A7C15) + index * 0xD1B54A32D192ED03) >> 1


def below(drawn, limit):
    return (drawn >> 32) * limit >> 31


@dataclass
class Body:
    x: int
    y: int
    heading: int
    health: float = 100.0
    items: frozenset = frozenset()
    timers: dict = field(default_factory=dict)
    alive: bool = True


class Plain:
    def __init__(self, view, seed, landmarks):
        self.world, self.compass, self.seed, self.tick = view.world, view.legend.movement == "compass", seed, 0
        self.kinds, self.landmarks = {kind.name: kind for kind in view.world.kinds}, landmarks
        self.objects = {(o.x, o.y): (o.kind, o.marks, o.expires) for o in view.objects()}
        self.bodies = [Body(b.x, b.y, b.heading) for b in view.bodies()]
        self.held, self.doses = {}, []
        drawn = [flag for flag in self.world.flags if isinstance(flag, Flag)]
        self.flags = {flag.name for flag in drawn if self.toss(flag.chance, seed, 0, stream("flag", flag.name), 0)}
        self.choices = view.choices
        self.flags |= {f"{each.name}_{self.choices[each.name]}" for each in self.world.choices if not each.hidden}
        self.settle()

    def toss(self, chance, *key):
        return draw(*key) / 2**63 < chance

    def all_hold(self, conditions, owner, cell=None, number=0):
        """Each coin has the stream of its place among the coins, whether or not the others are tossed."""
        coins = [id(test) for test in tests_in(conditions) if isinstance(test, Chance)]
        assert len(set(coins)) == len(coins)

        def coin(test):
            return self.toss(test.probability, self.seed, self.tick, stream(*owner, coins.index(id(test))), number)

        return self.holds(conditions, cell, self.bodies[number], coin)

    def settle(self):
        for wire in self.world.wires:
            self.flags.discard(wire.name)
            if self.held[wire.name] if wire.name in self.held else self.all_hold(wire.when, ("wire", wire.name)):
                self.flags.add(wire.name)

    def on_map(self, cell):
        return 0 <= cell[0] < self.world.width and 0 <= cell[1] < self.world.height

    def blocked(self, cell):
        return not self.on_map(cell) or (
            cell in self.objects and not isinstance(self.kinds[self.objects[cell][0]], Thing)
        )

    def holds(self, condition, cell, body=None, coin=None):
        match condition:
            case Not(inner):
                return not self.holds(inner, cell, body, coin)
            case tuple():
                return all(self.holds(each, cell, body, coin) for each in condition)
            case Or(options):
                return any(self.holds(each, cell, body, coin) for each in options)
            case On(flag):
                return flag in self.flags
            case Is(choice, value):
                return self.choices[choice] == value
            case Matches(choice):
                return self.choices[choice] == self.objects[cell][0]
            case Near(kind):
                away = [abs(x - cell[0]) + abs(y - cell[1]) for (x, y), o in self.objects.items() if o[0] == kind]
                return min(away, default=math.inf) <= self.world.radius(condition)
            case Marked(mark):
                return mark in self.objects[cell][1]
            case Holds(item):
                return item in body.items
            case Running(timer):
                return timer in body.timers
            case Chance():
                return coin(condition)

    def fired(self, rules, number, cell=None):
        body, fired = self.bodies[number], []
        for rule in rules:  # those that cancel come first
            where = cell if rule.kinds else (body.x, body.y)
            applies = rule.holds_at(self.tick) and self.all_hold(rule.when, ("chance", rule.name), where, number)
            if applies and not any(rule.name in other.cancels for other in fired):
                fired.append(rule)
        return fired

    def step(self, actions):
        rules = self.world.ordered_rules
        on_ticks = [rule for rule in rules if not rule.kinds and rule.name not in self.world.ambient]
        living = [n for n, body in enumerate(self.bodies) if body.alive]
        fired, target, walks = {}, {}, {}
        for n in living:
            body, action = self.bodies[n], actions[n]
            way = (action if action < 4 else None) if self.compass else (body.heading if action == 0 else None)
            walks[n], trigger = way is not None, Enter if way is not None else Use if action == 3 + self.compass else ()
            target[n] = (body.x + STEPS[way][0], body.y + STEPS[way][1]) if walks[n] else (body.x, body.y)
            kind = self.objects.get(target[n], [None])[0]
            mine = [rule for rule in rules if rule in on_ticks or (isinstance(rule.on, trigger) and kind in rule.kinds)]
            fired[n] = self.fired(mine, n, target[n])
        claimants = [n for n in living if effects(fired[n], Remove | Replace)]
        for n in claimants:
            if n != max(
                (m for m in claimants if target[m] == target[n]), key=lambda m: draw(self.seed, self.tick, TIE_BREAK, m)
            ):
                fired[n] = self.fired(on_ticks, n)
        arrivals = {}
        for rule in rules:
            for index, after in enumerate(effects([rule], After)):
                arrival = arrivals[rule.name, index] = Rule(f"{rule.name}, delay {index}", Tick(), then=after.then)
                self.doses += [(self.tick + after.ticks, n, arrival) for n in living if rule in fired[n]]
        for due, n, arrival in self.doses:
            if due == self.tick and n in living:
                fired[n].append(arrival)
        ambient = self.fired([rule for rule in rules if rule.name in self.world.ambient], 0)
        for n in living:
            if walks[n] and not self.blocked(target[n]):
                self.bodies[n].x, self.bodies[n].y = target[n]
            elif not self.compass:
                self.bodies[n].heading = (self.bodies[n].heading + {1: -1, 2: 1}.get(actions[n], 0)) % 4
        self.tick += 1
        self.objects = {cell: o for cell, o in self.objects.items() if o[2] > self.tick}
        rewards = {n: self.apply(n, fired[n], target[n]) for n in living}
        by_use = [rule for rule in rules if rule.kinds]
        by_use += [arrival for (name, _), arrival in arrivals.items() if name in {rule.name for rule in by_use}]
        for rule, sources in [(r, [n for n in living if r in fired[n]]) for r in (*rules, *arrivals.values())] + [
            (r, [0]) for r in ambient
        ]:
            place = self.spawn_on_a_free_cell if rule in by_use else self.spawn
            for index, spawn in enumerate(effects([rule], Spawn)):
                for key in (n << 16 | i for n in sources for i in range(spawn.count)):
                    place(spawn, draw(self.seed, self.tick - 1, stream("spawn", rule.name, index), key))
        sets = [effect for n in living for effect in effects(fired[n], Set) if effect.flag not in self.held]
        on, off = ({effect.flag for effect in sets if effect.value == value} for value in (True, False))
        self.flags = (self.flags | (on - off)) - (off - on)
        self.settle()
        return rewards

    def apply(self, number, fired, cell):
        body, scale = self.bodies[number], math.prod(e.factor for e in effects(fired, Scale))
        health, reward = (sum(e.amount for e in effects(fired, sort)) for sort in (Health, Reward))
        health, reward = (amount * scale if amount > 0 else amount for amount in (health, reward))
        given, taken = ({e.item for e in effects(fired, sort)} for sort in (Give, Take))
        body.items = (body.items | (given - taken)) - (taken - given)
        body.timers = {timer: left - 1 for timer, left in body.timers.items() if left > 1}
        self.started = dict(sorted((e.timer, e.ticks) for e in effects(fired, Start)))
        body.timers |= self.started
        body.health = max(0, min(100, body.health + health - self.world.hunger))
        body.alive = body.health > 0 and not effects(fired, Succeed) and self.tick < self.world.ticks
        if effects(fired, Remove | Replace):
            self.objects.pop(cell, None)
        for rule in [rule for rule in fired if effects([rule], Replace)][:1]:
            self.put(
                cell, effects([rule], Replace)[0].kind, draw(self.seed, self.tick, stream("rule", rule.name), number)
            )
        return reward + health * self.world.reward_per_health

    def spawn(self, spawn, key):
        place = conditions_of(spawn.where[below(key, len(spawn.where))]) if spawn.where else ()
        for cell in self.drawn_cells(place, key):
            if self.is_in(place, cell):
                return cell in self.objects or self.put(cell, spawn.kind, key)

    def spawn_on_a_free_cell(self, spawn, key):
        places = [conditions_of(place) for place in spawn.where] or [()]
        first, width, height = below(key, len(places)), *self.world.size
        cells = [(x, y) for y in range(height) for x in range(width)]
        start = (below(key, len(cells)) + 32) % len(cells)
        taken = set(self.objects)
        if not isinstance(self.kinds[spawn.kind], Thing):
            taken |= {(body.x, body.y) for body in self.bodies if body.alive}
        for place in places[first:] + places[:first]:
            for cell in chain(self.drawn_cells(place, key), cells[start:], cells[:start]):
                if cell not in taken and self.is_in(place, cell):
                    return self.put(cell, spawn.kind, key)

    def is_in(self, place, cell):
        return self.on_map(cell) and all(self.holds(condition, cell) for condition in place)

    def drawn_cells(self, place, key):
        near = next((condition for condition in place if isinstance(condition, Near)), None)
        for attempt in range(32):
            first, second = (draw(key, attempt, SPOT, n) for n in (0, 1))
            if near is None:
                yield below(first, self.world.size[0]), below(second, self.world.size[1])
                continue
            radius = self.world.radius(near)
            span = range(-radius, radius + 1)
            around = sorted((abs(x) + abs(y), y, x) for x in span for y in span if 0 < abs(x) + abs(y) <= radius)
            _, dy, dx = around[below(second, len(around))]
            x, y = self.landmarks[near.kind][below(first, len(self.landmarks[near.kind]))]
            yield x + dx, y + dy

    def put(self, cell, kind, key, fixed=()):
        marks = set()
        self.objects[cell] = kind, marks, math.inf
        for mark in (mark for mark in self.world.marks if kind in mark.on):
            coin = key, 0, stream("mark", mark.name), 0
            if mark.name in fixed:
                has = fixed[mark.name]
            elif mark.follows is not None and (mark.until is None or self.tick < mark.until):
                has = self.holds(mark.follows, cell) == self.toss(mark.agreement, *coin)
            else:
                has = self.toss(mark.chance, *coin)
            if has:
                marks.add(mark.name)
        lasts = getattr(self.kinds[kind], "lasts", None)
        self.objects[cell] = kind, marks, self.tick + lasts if lasts else 2**31 - 1


def effects(rules, sort):
    return [effect for rule in rules for effect in rule.then if isinstance(effect, sort)]


def plain_game(game, seed):
    """Starts the simulation's episode, and the interpreter on its map."""
    game.seed(seed)
    game.reset()
    anchors = game.state.anchors[0].tolist()
    landmarks = {
        name: [(anchors[at + 1 + 2 * n], anchors[at + 2 + 2 * n]) for n in range(anchors[at])]
        for name, at in zip(game.legend.landmarks, game.program.kinds["first_anchor"][1:], strict=False)
    }
    return Plain(View(game), int(game.state.copies["seed"][0]), landmarks)
