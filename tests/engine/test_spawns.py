"""A spawn after a use or an entry finds a free cell. One after a tick does not look for one."""

from dataclasses import replace

import pytest

import berry_gym
from berry_gym.envs.catalogue import describe, make_world, rebuild
from berry_gym.worlds import (
    After,
    At,
    Drawn,
    Enter,
    Landmark,
    Near,
    Obstacle,
    Remove,
    Rule,
    Spawn,
    Thing,
    Use,
    World,
)

KINDS = [Thing("lever"), Thing("coin"), Obstacle("wall", char="#"), Landmark("pond"), Landmark("oak")]
HALF_WALL = ">l..\n####"
ACTIONS = [0, 3, 1, 1]  # onto the lever, use it, and wait


def levers(trigger, *then, text=HALF_WALL):
    return World("Levers", KINDS, [Rule("pull", trigger, then=then)], layout=Drawn(text))


def cells_after_play(env, seed, kind="coin"):
    env.reset(seed=seed)
    for action in ACTIONS:
        env.step(action)
    return [(thing.x, thing.y) for thing in env.view.objects() if thing.kind == kind]


def counts(env):
    return {len(cells_after_play(env, seed)) for seed in range(60)}


@pytest.mark.parametrize("trigger", [Use("lever"), Enter("lever")])
@pytest.mark.parametrize("effect", [Spawn("coin"), After(2, [Spawn("coin")])])
def test_the_coin_always_comes(trigger, effect):
    assert counts(make_world(levers(trigger, Remove(), effect))) == {1}


@pytest.mark.parametrize("effect", [Spawn("coin"), After(2, [Spawn("coin")])])
def test_a_spawn_at_a_tick_is_dropped_on_a_taken_cell(effect):
    assert counts(make_world(levers(At(0), effect))) == {0, 1}


def test_the_last_free_cells_of_a_large_map_are_found_and_no_more_objects_than_fit():
    text = "\n".join([">l" + "#" * 38, *["#" * 40] * 38, "#" * 39 + "."])
    env = make_world(levers(Use("lever"), Spawn("coin", 5), text=text))
    assert cells_after_play(env, 0) == [(0, 0), (39, 39)]


def test_a_full_place_gives_way_to_another():
    spawn = Spawn("coin", where=[Near("pond", 1), Near("oak", 1)])
    env = make_world(levers(Use("lever"), spawn, text=">l#p#.o#."))
    assert {tuple(cells_after_play(env, seed)) for seed in range(20)} == {((5, 0),)}


def test_what_blocks_is_not_put_on_an_agent():
    env = make_world(levers(Use("lever"), Remove(), Spawn("wall", 3), text=">l."))
    assert cells_after_play(env, 0, "wall") == [(0, 0), (2, 0)]


def test_a_record_from_before_spawns_found_room_plays_as_it_did():
    world = levers(Use("lever"), Remove(), Spawn("coin"))
    description = describe(make_world(world))
    assert counts(rebuild(description)) == {1}
    del description["world"]["spawns_find_room"]
    older = rebuild(description)
    assert counts(older) == {0, 1}
    assert rebuild(describe(older)).world == replace(world, spawns_find_room=False)
    assert counts(make_world(World.from_json(description["world"]))) == {1}  # It is a new run's world.


def test_each_of_several_agents_gets_its_coin():
    env = berry_gym.parallel_env(levers(Use("lever"), Spawn("coin")), agents=3)
    env.reset(seed=0)
    for action in ACTIONS:
        env.step(dict.fromkeys(env.agents, action))
    assert [thing.kind for thing in env.view.objects()].count("coin") == 3
