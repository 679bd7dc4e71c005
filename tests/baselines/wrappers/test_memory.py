from collections import defaultdict

import gymnasium as gym
import numpy as np
import pytest

import berry_gym
from baselines import BiteTally, ChooseObject, LastActionAndReward

META = "BerryGym/MetaBerry-v0"


@pytest.mark.parametrize(
    ("world", "observation"),
    [("MetaBerry", "objects"), ("MetaBerry", "grid"), ("OrangeBoostSmall", "objects"), ("Sign", "objects")],
)
def test_the_tally_is_the_mean_reward_of_the_bites_that_agree_with_the_nearest_thing(make, world, observation):
    env = BiteTally(make(world, observation=observation, ticks=80))
    legend = env.unwrapped.legend
    size = len(legend.features)
    eater = berry_gym.make_agent("greedy", env)

    def facts(scene, kind):
        nearest = scene.nearest(kind)
        return {*(nearest.contexts if nearest else ()), *scene.flags, *scene.timers}

    for seed in (0, 1):
        seen, _ = env.reset(seed=seed)
        bites = defaultdict(list)
        for _ in range(80):
            scene = legend.decode(seen[:size])
            expected = {}
            for kind in legend.things:
                for name in legend.variables:
                    alike = [pay for held, pay in bites[kind] if (name in held) == (name in facts(scene, kind))]
                    expected[f"{kind}_by_{name}"] = sum(alike) / (len(alike) + 1)
                expected[f"{kind}_overall"] = sum(pay for _, pay in bites[kind]) / (len(bites[kind]) + 1)
            assert dict(zip(env.tallies, seen[size:], strict=True)) == pytest.approx(expected, abs=1e-6)
            action = eater.act(seen)
            seen, reward, *_ = env.step(action)
            if legend.actions[action] == "use" and scene.objects and scene.objects[0].distance == 0:
                bites[scene.objects[0].kind].append((facts(scene, scene.objects[0].kind), reward))
        assert sum(map(len, bites.values())) > 5


def test_the_last_action_and_reward_follow_each_step_and_go_at_a_reset(make):
    env = LastActionAndReward(make("BerrySmall", map="> b ~", red_rate=0, blue_rate=0, yellow_rate=0))
    assert not env.reset(seed=0)[0][-5:].any()
    assert [env.step(action)[0][-5:].tolist() for action in (0, 3)] == [[1, 0, 0, 0, 0], [0, 0, 0, 1, -2]]
    assert not env.reset()[0][-5:].any()


@pytest.mark.parametrize(
    ("wrap", "error", "message"),
    [
        (lambda: BiteTally(ChooseObject(gym.make(META))), ValueError, r"as in ChooseObject\(BiteTally\(env\)\)"),
        (lambda: BiteTally(ChooseObject(gym.make_vec(META, 2))), ValueError, "Put it inside"),
        (lambda: BiteTally(gym.make(META, observation="pixels")), ValueError, "BiteTally needs a berry-gym world"),
        (lambda: BiteTally(gym.make("BerryGym/MetaLamps-v0")), ValueError, "BiteTally needs a berry-gym world"),
        (lambda: BiteTally(gym.wrappers.NormalizeObservation(gym.make(META))), ValueError, "Put it inside"),
        (lambda: LastActionAndReward(gym.make(META, observation="pixels")), ValueError, "that are vectors"),
        (lambda: LastActionAndReward(berry_gym.parallel_env("MetaBerry", 2)), TypeError, "wraps a Gymnasium env"),
        (lambda: LastActionAndReward(gym.make_vec(META, 2)).step([0, 0]), gym.error.ResetNeeded, "Call reset"),
    ],
)
def test_what_a_wrapper_would_misread_is_refused(wrap, error, message):
    with pytest.raises(error, match=message):
        wrap()


def test_a_scored_agent_sees_no_pay_in_its_last_reward():
    rewards = []

    def says_yes(observation):
        rewards.append(observation[-1])
        return 1

    for env in (gym.make("BerryGym/MetaLamps-v0"), berry_gym.make_sb3_vec("MetaLamps", 2)):
        wrapped = LastActionAndReward(env)
        assert berry_gym.evaluate(says_yes, wrapped, 4).mean_reward
        assert not any(rewards)
    wrapped.reset()
    assert any(wrapped.step(np.ones(2, int))[0][:, -1].any() for _ in range(10))
