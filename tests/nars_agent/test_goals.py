import warnings

import gymnasium as gym
import pytest

from berry_gym import Runner, evaluate, make_agent
from nars_agent import DOOR_OPENED, GOT_KEY, NO_GOAL, CountingAgent, Goal, GoalWarning


@pytest.mark.parametrize("test", ["achieved", "failed"])
@pytest.mark.parametrize("wrong", [lambda before, after: True, lambda a, b, c, d, e: True, lambda *, reward: True])
def test_a_test_with_the_wrong_arguments_is_refused(test, wrong):
    with pytest.raises(TypeError, match=r"A test of goal 'WIN' takes \(.*\), and it is called with four arguments"):
        Goal("WIN", **{"achieved": lambda *step: True, test: wrong})


@pytest.mark.parametrize(
    ("test", "cause"),
    [
        (lambda before, action, reward, after: after.holds("wod"), "Unknown item 'wod'. Did you mean 'wood'"),
        (lambda before, action, reward, after: before.nearest("bensh"), "Unknown kind 'bensh'. Did you mean 'bench'"),
    ],
)
def test_a_test_that_asks_for_what_the_world_lacks_is_refused(nars, world, test, cause):
    env = world("ToolCrafting")
    with pytest.raises(ValueError, match=f"goal MINE: {cause}"):
        Runner(env, nars(env, goals=Goal("MINE", test))).run(steps=3)


def test_a_goal_that_kept_the_next_from_being_stated_is_named(nars, world):
    env = world("DrunkDwarf")
    never = Goal("NEVER", lambda before, action, reward, after: reward > 5)
    with pytest.warns(GoalWarning, match="NEVER was never achieved in 200 steps, so DOOR_OPENED was never stated"):
        Runner(env, nars(env, goals=[GOT_KEY, never, DOOR_OPENED])).run(steps=200)


def test_an_env_with_only_losses_is_named(nars):
    env = gym.make("CliffWalking-v1")
    with pytest.warns(GoalWarning, match="Every reward was negative"):
        Runner(env, nars(env)).run(steps=20)


def test_goals_that_are_achieved_get_no_warning(nars, world):
    env = world("DrunkDwarf")
    with warnings.catch_warnings(action="error"):
        assert Runner(env, nars(env, goals="GOT_KEY+DOOR_OPENED+COMPLETE")).run(5).stats["achieved_COMPLETE"]


def test_with_no_goal_exploration_wins_episodes_and_the_frozen_agent_acts_at_random(nars, world):
    env = world("ToolCrafting")
    agent = nars(env, goals=NO_GOAL)
    with warnings.catch_warnings(action="error"):
        trained = Runner(env, agent).run(steps=700)
    assert trained.success_rate > 0.5
    assert trained.stats["ona_share"] == 0
    assert evaluate(agent, env, 1).stats["random_share"] == 1


@pytest.mark.parametrize("preset", ["default", "narca"])
def test_the_counting_control_learns_with_no_ona_and_is_saved(world, monkeypatch, tmp_path, preset):
    monkeypatch.setenv("ONA_BINARY", "none")
    env = world("BerrySmall")
    agent = make_agent("counting", env, preset=preset)
    Runner(env, agent).run(steps=1500)
    result = evaluate(agent, env, 3)
    assert result.mean_reward >= 18  # random earns about 1, and the oracle 34
    assert "ona_share" not in result.stats
    assert result.stats["table_share"] > 0.6
    assert "ONA" not in agent.explain()
    agent.save(tmp_path)
    assert evaluate(CountingAgent.load(tmp_path, env), env, 3).mean_reward == result.mean_reward
