"""Effects by intervention in the plain interpreter, over every way that its coins can fall. No truth code is asked."""

from berry_gym.language.variables import tested_by
from berry_gym.worlds import Flag, Near, Wire
from tests.engine.plain import Body, Plain

HERE, AHEAD = (1, 1), (1, 0)


class Staged(Plain):
    """One body and one object at a time, where nearness is as the question says and nothing spawns."""

    def __init__(self, world, facts, tick, falls):
        self.world, self.compass, self.seed, self.tick = world, False, 0, tick
        self.kinds = {kind.name: kind for kind in world.kinds}
        self.facts, self.falls, self.chance, self.tossed = facts, falls, 1.0, 0
        self.objects, self.flags, self.held, self.doses = {}, set(), {}, []
        items = frozenset(item for item in world.items if f"holds_{item}" in facts)
        self.bodies = [Body(*HERE, 0, 100.0, items, {t: world.longest(t) for t in world.timers if t in facts})]

    def toss(self, chance, *_):
        """Each coin falls as `falls` says, and past its end as heads."""
        if chance in (0, 1):
            return bool(chance)
        if self.tossed == len(self.falls):
            self.falls.append(True)
        self.tossed += 1
        self.chance *= chance if self.falls[self.tossed - 1] else 1 - chance
        return self.falls[self.tossed - 1]

    def holds(self, condition, *rest):
        return (
            tested_by(self.world, condition) in self.facts
            if isinstance(condition, Near)
            else super().holds(condition, *rest)
        )

    def spawn(self, *_):
        pass

    spawn_on_a_free_cell = spawn

    def stand_at(self, act, fixed):
        """Returns the new object's marks."""
        self.objects, body = {}, self.bodies[0]
        body.x, body.y, body.heading = *HERE, 0
        if act is None:
            return set()
        self.put(cell := AHEAD if act.enters else HERE, act.kind, 0, fixed)
        return self.objects[cell][1]


def every_way(play):
    """`play(falls)` gives a weight and a value. Returns the weighted mean, or None if all weights are 0."""
    falls, total, weights = [], 0.0, 0.0
    while True:
        weight, value = play(falls)
        total, weights = total + weight * value, weights + weight
        while falls and not falls[-1]:
            falls.pop()
        if not falls:
            return total / weights if weights else None
        falls[-1] = False


def follows(world, name, cause):
    parts = {part.name: part for part in (*world.flags, *world.marks)}
    part = parts.get(name)
    parents = (
        part.parents
        if isinstance(part, Wire)
        else [tested_by(world, f)]
        if (f := getattr(part, "follows", None)) is not None
        else []
    )
    return any(parent == cause or follows(world, parent, cause) for parent in parents)


def mean(world, treatment, value, given, steps, outcome, tick, observes=True, uses_first=True):
    """`steps` has the act that each step uses, or None. The outcome is a variable, or None for the last reward."""
    stated = given | {treatment: value}
    facts = {name for name, is_on in stated.items() if is_on}
    flags = [flag.name for flag in world.flags]
    marks = [mark.name for mark in world.marks]
    cut = {name: bool(stated[name]) for name in stated if name == treatment or follows(world, name, treatment)}
    stated_marks = {name: bool(stated[name]) for name in marks if name in stated}
    first_marks = {name: has for name, has in stated_marks.items() if name in cut or not observes}

    def play(falls):
        game = Staged(world, facts, tick, falls)
        game.held = {name: is_on for name, is_on in cut.items() if name in flags}
        for flag in (flag for flag in world.flags if isinstance(flag, Flag)):
            if stated[flag.name] if flag.name in stated else game.toss(flag.chance):
                game.flags.add(flag.name)
        lasting = game.held
        game.held = lasting | ({} if observes else {name: bool(stated[name]) for name in flags if name in stated})
        game.settle()
        game.held = lasting
        if any((name in game.flags) != stated[name] for name in flags if name in stated):
            return 0.0, 0.0
        reward = None
        for number, act in enumerate(steps):
            if not game.bodies[0].alive:
                reward = 0.0
                break
            has = game.stand_at(act, stated_marks if number else first_marks)
            borne = [mark.name for mark in world.marks if act and act.kind in mark.on and mark.name in stated]
            if number == 0 and any((name in has) != stated[name] for name in borne):
                return 0.0, 0.0
            reward = game.step([1 if act is None or not (number or uses_first) else 0 if act.enters else 3])[0]
        body = game.bodies[0]
        if outcome in world.timers and len(steps) == 1:
            return game.chance, outcome in game.started and outcome in body.timers
        return game.chance, reward if outcome is None else outcome in {
            *game.flags,
            *body.timers,
            *(f"holds_{i}" for i in body.items),
        }

    return every_way(play)
