"""Random rule sets, played by the kernel and by a plain interpreter."""

import random
from dataclasses import astuple, replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from berry_gym.engine.simulation import Simulation
from berry_gym.engine.view import View
from berry_gym.engine.vocabulary import make_legend
from berry_gym.worlds import Near, World
from tests.engine.drawn_worlds import LANDMARKS, random_world
from tests.engine.plain import STEPS, plain_game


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
    rng = random.Random(seed)
    game = begun(random_world(rng, has_choices=seed % 2), seed, bodies, movement=movement)
    view, plain, actions = View(game), plain_game(game, seed), len(game.legend.actions)
    while any(body.alive for body in plain.bodies):
        game.state.actions[0] = chosen = [rng.choice([0, actions - 1, *range(actions)]) for _ in range(bodies)]
        game.step()
        rewards = plain.step(chosen)
        assert game.state.bodies["reward"][0].tolist() == pytest.approx([rewards.get(n, 0) for n in range(bodies)])
        assert [tuple(body) for body in view.bodies()] == [astuple(body) for body in plain.bodies]
        assert {(o.x, o.y): (o.kind, o.marks, o.expires) for o in view.objects()} == plain.objects
        assert view.flags == plain.flags
        for body, observation in zip(plain.bodies, game.state.observations[0], strict=True):
            scene, nearest = game.legend.decode(observation), {}
            for _, back, right, kind, contexts in sorted(in_view(plain, body)):
                nearest.setdefault(kind, (-back, right, contexts))
            assert {s.kind: (s.forward, s.sideways, s.contexts) for s in scene.objects} == nearest
            hidden = {*view.world.hidden, *(flag.name for flag in view.world.flags if flag.hidden)}
            shown = (scene.items, set(scene.timers), scene.flags)
            assert shown == (body.items - hidden, set(body.timers) - hidden, plain.flags - hidden)
            dx, dy = STEPS[body.heading]
            assert ("ahead" in scene.blocked) == plain.blocked((body.x + dx, body.y + dy))
    assert not game.state.copies["living"][0]


@settings(max_examples=15)
@given(st.integers(0, 2**32))
def test_a_world_survives_json_and_the_order_of_its_rules_decides_nothing(seed):
    rng = random.Random(seed)
    world = random_world(rng, has_choices=seed % 2)
    assert World.from_json(world.to_json()) == world
    one, other = begun(world, seed, 3), begun(replace(world, rules=world.rules[::-1]), seed, 3)
    for _ in range(30):
        one.state.actions[0] = other.state.actions[0] = [rng.randrange(4) for _ in range(3)]
        one.step(), other.step()
        assert (View(one).objects(), View(one).bodies()) == (View(other).objects(), View(other).bodies())


@settings(max_examples=60)
@given(st.integers(0, 2**32), st.sampled_from([1, 3]))
def test_the_plain_world_of_a_draw_plays_the_same_episode(seed, bodies):
    rng = random.Random(seed)
    one = begun(random_world(rng, (3, 6, 10), has_choices=True), seed, bodies)
    other = begun(View(one).plain_world, seed, bodies)
    assert not other.world.choices and View(other).choices == View(one).choices
    for _ in range(30):
        one.actions[0] = other.actions[0] = [rng.choice([0, 0, 1, 2, 3, 3]) for _ in range(bodies)]
        one.step(), other.step()
        for name in ("observations", "rewards", "events", "used"):
            assert getattr(one, name).tolist() == getattr(other, name).tolist(), name
        assert View(one).objects() == View(other).objects()
