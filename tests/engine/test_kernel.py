"""Random rule sets, played by the kernel and by a plain reading of the rules."""

import random
from dataclasses import astuple, replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from berry_gym.engine.compiler import make_legend
from berry_gym.engine.simulation import Simulation
from berry_gym.engine.view import View
from berry_gym.worlds import (
    At,
    Chance,
    Enter,
    Give,
    Health,
    Holds,
    Landmark,
    Mark,
    Marked,
    Near,
    Not,
    Obstacle,
    Remove,
    Replace,
    Reward,
    Rule,
    Running,
    Scale,
    Spawn,
    Start,
    Succeed,
    Take,
    Thing,
    Tick,
    Use,
    World,
)
from tests.engine.plain import STEPS, Plain

THINGS, LANDMARKS = ["fig", "nut"], ["pond", "oak"]
KINDS = [*THINGS, *LANDMARKS, "crate"]


def random_world(draws):
    pick = draws.choice

    def condition(on_object):
        plain = pick(
            [Near(pick(KINDS), pick([None, 1, 3])), Holds(pick("ab")), Running(pick(["t", "u"])), Chance(0.6)]
            + [Marked(pick(["shiny", "secret"]))] * on_object
        )
        return pick([plain, Not(plain)])

    def spawn():
        places = [Near("pond"), Not(Near("oak", 1)), [Near("oak", 3), Not(Near("pond", 1))]]
        return Spawn(pick([*THINGS * 4, "crate"]), pick([1, 1, 2]), draws.sample(places, pick([0, 1, 2])))

    def effect(on_object):
        return pick(
            [Health(pick([-9, 4, 12])), Reward(pick([-1, 2])), Give(pick("ab")), Take(pick("ab")), spawn()]
            + [Start(pick(["t", "u"]), pick([1, 2, 5])), Scale(pick([0.5, 3]))]
            + [Remove(), Remove(), Replace(pick([*THINGS, "crate"]))] * on_object
            + [Succeed()] * (draws.random() < 0.1)
        )

    rules = [
        Rule("names", At(999), then=[Give("a"), Give("b"), Start("t", 5), Start("u", 5)]),
        Rule("grow", Tick(), [Chance(0.7)], [spawn()]),
        Rule("drought", Tick(), [Chance(0.2)], cancels="grow"),
    ]
    # Now and then more than 64, to reach the second word of the kernel's sets of rules.
    for n in range(pick([3, 6, 10, 10, 70])):
        on = pick([Use(pick(THINGS)), Use(THINGS), Enter(draws.sample(KINDS, 2)), Tick(), At(draws.randrange(20))])
        on_object = isinstance(on, Use | Enter)
        rule = Rule(
            f"{pick('abcxyz')}{n}",
            on,
            [condition(on_object) for _ in range(pick([0, 1, 1, 2]))],
            [Reward(0), *(effect(on_object) for _ in range(pick([1, 2, 3])))],
            cancels=[pick(rules[3:]).name] if n and draws.random() < 0.4 else (),
            since=pick([0, 0, 7]),
            until=pick([None, None, 15]),
        )
        rules.append(rule)
    return World(
        "Random",
        [Landmark("pond", (1, 2)), Landmark("oak", 1), Obstacle("crate", 1), Thing("fig", 3, lasts=6), Thing("nut", 3)],
        rules,
        [Mark("shiny", THINGS, follows=Near("pond"), agreement=0.8, until=9), Mark("secret", "fig", hidden=True)],
        width=pick([4, 6]),
        height=5,
        ticks=30,
        hunger=pick([0, 2.5]),
        vision=pick([2, 7]),
        warmup=pick([0, 3]),
    )


def begun(world, seed, bodies=1, **legend):
    game = Simulation(world, make_legend(world, **legend), 1, bodies)
    game.seed(seed)
    game.reset()
    return game


def in_view(plain, body):
    """What the body should see: each object by kind, cells ahead and cells to the right."""
    (fx, fy), (rx, ry) = STEPS[body.heading], STEPS[(body.heading + 1) % 4]
    for (x, y), (kind, marks, _) in plain.objects.items():
        dx, dy = x - body.x, y - body.y
        if abs(dx) + abs(dy) <= plain.world.vision:
            near = {f"near_{other}" for other in LANDMARKS if other != kind and plain.holds(Near(other), (x, y))}
            yield abs(dx) + abs(dy), -(dx * fx + dy * fy), dx * rx + dy * ry, kind, near | (marks - {"secret"})


@settings(max_examples=120)
@given(st.integers(0, 2**32), st.sampled_from(["turn", "compass"]), st.sampled_from([1, 2, 6]))
def test_the_kernel_does_what_the_rules_say(seed, movement, bodies):
    draws = random.Random(seed)
    game = begun(random_world(draws), seed, bodies, movement=movement)
    view, anchors = View(game), game.state.anchors[0].tolist()
    landmarks = {
        name: [(anchors[at + 1 + 2 * n], anchors[at + 2 + 2 * n]) for n in range(anchors[at])]
        for name, at in zip(LANDMARKS, game.program.kinds["first_anchor"][1:], strict=False)
    }
    plain, actions = Plain(view, int(game.state.copies["seed"][0]), landmarks), len(game.legend.actions)
    while any(body.alive for body in plain.bodies):
        game.state.actions[0] = chosen = [draws.choice([0, actions - 1, *range(actions)]) for _ in range(bodies)]
        game.step()
        rewards = plain.step(chosen)
        assert game.state.bodies["reward"][0].tolist() == pytest.approx([rewards.get(n, 0) for n in range(bodies)])
        assert [tuple(body) for body in view.bodies()] == [astuple(body) for body in plain.bodies]
        assert {(o.x, o.y): (o.kind, o.marks, o.expires) for o in view.objects()} == plain.objects
        for body, observation in zip(plain.bodies, game.state.observations[0], strict=True):
            scene, nearest = game.legend.decode(observation), {}
            for _, back, right, kind, contexts in sorted(in_view(plain, body)):
                nearest.setdefault(kind, (-back, right, contexts))
            assert {s.kind: (s.forward, s.sideways, s.contexts) for s in scene.objects} == nearest
            assert (scene.items, set(scene.timers)) == (body.items, set(body.timers))
            dx, dy = STEPS[body.heading]
            assert ("ahead" in scene.blocked) == plain.blocked((body.x + dx, body.y + dy))
    assert not game.state.copies["living"][0]


@settings(max_examples=15)
@given(st.integers(0, 2**32))
def test_a_world_survives_json_and_the_order_of_its_rules_decides_nothing(seed):
    draws = random.Random(seed)
    world = random_world(draws)
    assert World.from_json(world.to_json()) == world
    one, other = begun(world, seed, 3), begun(replace(world, rules=world.rules[::-1]), seed, 3)
    for _ in range(30):
        one.state.actions[0] = other.state.actions[0] = [draws.randrange(4) for _ in range(3)]
        one.step(), other.step()
        assert (View(one).objects(), View(one).bodies()) == (View(other).objects(), View(other).bodies())
