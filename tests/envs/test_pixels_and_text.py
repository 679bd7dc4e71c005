from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from pettingzoo.test import parallel_api_test

import berry_gym
from berry_gym import Change, Runner, make_agent
from berry_gym.envs.catalogue import make_world
from berry_gym.envs.ids import SHIPPED
from berry_gym.examination.run import instances_of, train
from berry_gym.examination.scenes import ScenePlayer
from berry_gym.tasks import TASKS
from berry_gym.worlds import BERRY_SMALL, Mark, Thing
from tests.envs.readers import READERS, Scripted

SMALL = "BerryGym/BerrySmall-v0"
both = pytest.mark.parametrize("observation", ["pixels", "text"])


def assert_alike(scene, true, legend):
    """Text is exact. A picture has 255 greys, and shows no landmark that is out of sight."""

    def in_sight(seen):
        is_far = legend.observation == "pixels" and seen.distance > legend.vision - legend.near
        return replace(seen, contexts=seen.contexts & set(legend.marks)) if is_far else seen

    tolerance = 1 / 254 if legend.observation == "pixels" else 1e-4
    assert scene.health == pytest.approx(true.health, abs=100 * tolerance)
    assert scene.timers == pytest.approx(true.timers, abs=tolerance)
    assert [*map(in_sight, scene.objects)] == [*map(in_sight, true.objects)]
    assert replace(scene, health=0, timers={}, objects=()) == replace(true, health=0, timers={}, objects=())


@both
@pytest.mark.parametrize("world", SHIPPED)
def test_a_scripted_reader_matches_the_same_policy_on_objects(world, observation):
    plain, other = (make_world(world, marks=2, observation=name) for name in ("objects", observation))
    agents = Scripted(plain), Scripted(other)
    for seed in range(2):
        vector, seen = plain.reset(seed=seed)[0], other.reset(seed=seed)[0]
        for _ in range(50):
            assert seen in other.observation_space
            assert_alike(READERS[observation](seen, other.legend), plain.legend.decode(vector), other.legend)
            vector, *outcome = plain.step(agents[0].act(vector))
            seen, *same = other.step(agents[1].act(seen))
            assert outcome == same
            if outcome[1] or outcome[2]:
                break


@both
def test_sixteen_marks_kinds_of_one_colour_and_odd_names_are_told_apart(observation):
    twins = [Thing(name, 9, char=name[0], colour="#d7263d") for name in ("çilek", "zest")]
    marks = [Mark(f"m{n}", ["çilek", "zest"]) for n in range(16)]
    world = replace(BERRY_SMALL.extend("Crowded", kinds=twins, without=["rotten", "spoilt"]), marks=marks)
    plain, other = (make_world(world, observation=name) for name in ("objects", observation))
    for seed in range(10):
        seen = other.reset(seed=seed)[0]
        assert seen in other.observation_space
        assert_alike(
            READERS[observation](seen, other.legend), plain.legend.decode(plain.reset(seed=seed)[0]), other.legend
        )


@both
def test_neither_shows_the_clock_or_what_is_hidden(observation):
    env = make_world("HiddenCause", observation=observation, map=">m.", hunger=0)
    first = env.reset(seed=0)[0]
    hidden = next(mark.name for mark in env.world.marks if mark.hidden)
    for value in (0, 1):
        assert np.array_equal(env.intervene(Change(variables={hidden: value})), first)
    env = make_world("Switches", observation=observation, map=">sc")
    first = env.reset(seed=0)[0]
    assert np.array_equal([env.step(1)[0] for _ in range(4)][-1], first)


def test_the_text_tells_the_last_outcome():
    env = gym.make(SMALL, observation="text", map=">b~", warmup=0)
    env.reset(seed=0), env.step(0)
    assert env.step(3)[0].startswith("You used the blue.\nYour last reward was -2.\n")


@both
def test_a_single_env_a_batch_and_a_population_agree_and_pass_their_checks(observation):
    check_env(gym.make(SMALL, observation=observation), skip_render_check=True)
    parallel_api_test(berry_gym.parallel_env("BerrySmall", observation=observation), 30)
    batch = gym.make_vec(SMALL, 3, observation=observation, ticks=7, threads=2, autoreset_mode="SameStep")
    single, one = (
        gym.make(SMALL, observation=observation, ticks=7),
        berry_gym.parallel_env(SMALL, 1, observation=observation),
    )
    assert np.array_equal(batch.reset(seed=3)[0][2], single.reset(seed=5)[0])
    one.reset(seed=5)
    for action in (0, 0, 2, 0, 3, 1, 0):
        seen, *_, info = batch.step(np.full(3, action))
        expected = single.step(action)[0]
        assert seen in batch.observation_space
        assert np.array_equal(info.get("final_obs", seen)[2], expected)
        assert np.array_equal(one.step({"agent_0": action})[0]["agent_0"], expected)
    assert np.array_equal(seen[2], single.reset()[0])


@pytest.mark.parametrize("observation", ["pixels", pytest.param("text", marks=pytest.mark.slow)])
def test_each_works_in_probes_replay_watch_the_runner_compare_and_the_exam(observation, tmp_path):
    env = gym.make(SMALL, observation=observation, ticks=40)
    assert env.truth.probe(Scripted(env)).score == 1
    plain = gym.make(SMALL, ticks=40)
    episode = env.truth.replay(seed=1, policy=Scripted(env))
    assert np.array_equal(episode.rewards, plain.truth.replay(seed=1, policy=Scripted(plain)).rewards)
    assert episode.rewards.any()
    assert np.array_equal(episode.observations[0], env.reset(seed=1)[0])
    berry_gym.watch(Scripted(env), env).save(tmp_path / "episode.html")
    for many in (
        gym.make_vec(SMALL, 2, observation=observation),
        berry_gym.parallel_env(SMALL, observation=observation),
    ):
        assert Runner(many, Scripted(env)).run(episodes=6, seed=0, progress=False).episodes["reward"].mean() > 2
    arguments = {"observation": observation}
    card = berry_gym.compare(
        [Scripted], ["BerrySmall"], seeds=1, steps=50, episodes=2, arguments=arguments, out=tmp_path / "card", workers=1
    )
    assert card.scores.set_index("ability").score["context"] == 1
    exam = berry_gym.exam([Scripted], ["rule-form"], seeds=1, observation=observation, out=tmp_path / "exam", workers=1)
    assert exam.failures.empty
    assert exam.scores.runs.item() == 1


def test_a_flipped_reward_is_flipped_in_the_text_too():
    class Listener:
        def learn(self, step):
            heard.append((f"reward was {step.reward + 0:g}." in step.next_observation, step.reward))

    heard = []
    (instance,) = instances_of(TASKS["recombination"], 0, 1)
    train(Listener(), ScenePlayer(instance.world, 0, flips=0.5, observation="text"), instance)
    assert all(is_said for is_said, _ in heard)
    assert {reward for _, reward in heard} == {-1, 0, 1}


@both
@pytest.mark.parametrize("name", ["q", "q:over=moves", "causal-planner", "greedy:fair=true", "nars", "dqn", "ppo"])
def test_an_agent_that_cannot_read_it_says_so_when_it_is_made(name, observation):
    with pytest.raises(ValueError, match=f"cannot read {observation}"):
        make_agent(name, gym.make(SMALL, observation=observation))


def test_a_cnn_policy_takes_the_pixels_with_no_wrapper(tmp_path, no_report):
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_checker import check_env as check_for_sb3

    from baselines import sb3_agent

    check_for_sb3(gym.make(SMALL, observation="pixels"))
    cnn = sb3_agent(PPO, "CnnPolicy", n_steps=64, n_epochs=1)
    arguments = {"observation": "pixels", "ticks": 20}
    card = berry_gym.compare(
        [cnn], ["BerrySmall"], seeds=1, steps=64, episodes=1, arguments=arguments, out=tmp_path, workers=1
    )
    assert 0 <= card.results.probe.dropna().item() <= 1
    with pytest.raises(ValueError, match="cannot read text"):
        cnn(gym.make(SMALL, observation="text"), seed=0)
