"""What a rule changes by way of the map: the objects that it makes and removes, and the ways that it opens or shuts."""

from __future__ import annotations

from berry_gym.engine import rules as r
from berry_gym.engine.reach import kinds_made, touched
from berry_gym.engine.reading import Act, Reading
from berry_gym.engine.variables import name_of
from berry_gym.engine.world import STARTS, Drawn, Landmark, Rooms, Thing, World
from berry_gym.truth.contexts import use_name


def reached_through_objects(reading: Reading, rule: r.Rule, act: Act | None) -> dict[str, str]:
    """The uses that the rule may make possible or impossible, and the nearnesses that it may change; each with how."""
    world = reading.world
    things = {kind.name for kind in world.find(Thing)}
    made = [effect.kind for effect in rule.effects if isinstance(effect, r.Spawn | r.Replace)]
    gone = [act.kind] if act and rule.each(r.Remove | r.Replace) else []
    ways = {kind: f"the {kind} that {rule.name!r} makes" for kind in made}
    ways |= {kind: f"the {kind} that {rule.name!r} takes away" for kind in gone}
    found: dict[str, str] = {}
    for kind in sorted(ways.keys() - things):
        free = _within_reach_anyway(world, kind) if kind not in made else set()
        way = f"the way that {rule.name!r} {'shuts' if kind in made else 'opens'}"
        found |= {use_name(reading, other): way for other in reading.acts if other.kind not in free}
    found |= {use_name(reading, other): ways[other.kind] for other in reading.acts if other.kind in ways}
    if act and act.kind not in made:
        found.pop(use_name(reading, act), None)  # That a use uses its own object up is no link.
    nears = {name_of("nearness", kind.name): kind.name for kind in world.find(Landmark)}
    nears |= {name: near.kind for name, near in reading.nears.items()}
    return found | {name: ways[kind] for name, kind in nears.items() if kind in ways}


def _within_reach_anyway(world: World, blocker: str) -> set[str]:
    """The kinds to whose every object an agent can get while this kind still blocks."""
    newcomers = kinds_made(world.rules)
    layout = world.layout
    if isinstance(layout, Rooms) and blocker == layout.door:
        return set(layout.before) - newcomers
    if not isinstance(layout, Drawn):
        return set()
    names = {kind.letter: kind.name for kind in world.kinds}
    objects = {(x, y): names[char] for x, y, char in layout.cells() if char not in STARTS}
    things = {kind.name for kind in world.find(Thing)}
    starts = [(x, y) for x, y, char in layout.cells() if char in STARTS]
    reached = set.intersection(*(touched(world, objects, start, things) for start in starts))
    return set(objects.values()) - {objects[cell] for cell in objects.keys() - reached} - newcomers
