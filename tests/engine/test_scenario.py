from dataclasses import replace

import numpy as np
import pytest

from berry_gym.engine.scenario import Scenario
from berry_gym.envs.catalogue import make_world
from berry_gym.worlds import Drawn, Flag, Landmark, Mark, Near, Reward, Rule, Thing, Use, World, WorldError

WORLD = World(
    "Yard",
    kinds=[Thing("plum", lasts=9), Landmark("well", count=1)],
    marks=[Mark("ripe", on="plum"), Mark("wet", on="plum", follows=Near("well"))],
    flags=[Flag("sunny", 0.5)],
    rules=[Rule("eat", Use("plum"), then=[Reward(1)])],
    width=6,
    height=1,
)
SCENARIO = Scenario(objects={(1, 0): "plum", (3, 0): "plum", (5, 0): "well"}, start=(0, 0), heading=1)


def test_a_random_scenario_starts_the_episodes_of_the_same_drawn_map():
    env, drawn = make_world(WORLD), make_world(replace(WORLD, layout=Drawn(">p.p.w")))
    starts = set()
    for seed in range(20):
        observation, _ = env.reset(seed=seed, options={"scenario": replace(SCENARIO, is_random=True)})
        assert np.array_equal(observation, drawn.reset(seed=seed)[0])
        assert env.view.objects() == drawn.view.objects()
        starts.add(observation.tobytes())
    assert len(starts) == 4  # The nearer plum's ripeness, and the sun.


def test_in_another_scenario_only_what_is_stated_holds_and_the_next_reset_is_a_usual_one():
    env = make_world(WORLD)
    scenario = replace(SCENARIO, marks={(1, 0): ["ripe"]}, variables={"health": 30}, tick=7)
    for seed in range(5):
        env.reset(seed=seed, options={"scenario": scenario})
        assert [thing.marks for thing in env.view.objects()] == [{"ripe"}, set(), set()]
        assert (env.view.flags, env.view.body().health, env.view.tick) == (set(), 30, 7)
    assert np.array_equal(env.reset(seed=0)[0], make_world(WORLD).reset(seed=0)[0])


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"start": (6, 0)}, "outside the map"),
        ({"objects": {(1, -1): "plum"}}, "outside the map"),
        ({"heading": 4}, "A heading is"),
        ({"objects": {(1, 0): "plume"}}, "Did you mean 'plum'"),
        ({"objects": {(1, 0): "well", (2, 0): "well"}, "is_random": True}, "well_count is 2"),
    ],
)
def test_a_scenario_that_does_not_fit_the_world_is_refused(fields, cause):
    with pytest.raises(WorldError, match=cause):
        make_world(WORLD).reset(options={"scenario": replace(SCENARIO, **fields)})
