import importlib
import sys
import warnings
from pathlib import Path

import gymnasium as gym
import pytest

import berry_gym
from berry_gym import Runner, evaluate, make_agent
from berry_gym.benchmark.trial import AgentSpec
from berry_gym.cli import main
from berry_gym.storage import read_json, write_json
from nars_agent import DOOR_OPENED, GOT_KEY, NO_GOAL, CountingAgent, Goal, GoalWarning
from nars_agent.storage import FORMAT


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


@pytest.fixture
def own_goal(tmp_path, monkeypatch):
    """Writes the module `my_goals`, whose goal `RICH` is a reward of at least so much."""

    def write(least):
        test = f"lambda before, action, reward, after: reward >= {least}"
        (tmp_path / "my_goals.py").write_text(f"from nars_agent import Goal\n\nRICH = Goal('RICH', {test})\n")
        sys.modules.pop("my_goals", None)
        importlib.invalidate_caches()

    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    write(1)
    yield write
    sys.modules.pop("my_goals", None)


def test_the_shell_takes_a_goal_from_a_module(own_goal, capsys):
    agent = "counting:goals=my_goals:RICH+GOT_REWARD"
    assert main(["run", "berry-small", "--agent", agent, "--steps", "200", "--out", "run"]) == 0
    stats = berry_gym.load("run").result.stats
    assert stats["achieved_RICH"] == stats["achieved_GOT_REWARD"] > 0
    assert main(["explain", "run"]) == 0
    assert "What leads to RICH" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("goal", "cause"),
    [
        ("my_goals:RCH", "Did you mean 'RICH'"),
        ("my_goals:Goal", "RICH"),
        ("my_goals.py:RICH", "not a module's name"),
        ("my_gaols:RICH", "no module 'my_gaols'"),
    ],
)
def test_a_goal_that_a_module_lacks_is_refused(own_goal, world, goal, cause):
    with pytest.raises(ValueError, match=cause):
        CountingAgent(world("BerrySmall"), goals=goal)


def test_a_comparison_sees_that_a_named_goal_was_edited(own_goal):
    spec = AgentSpec.of("counting:goals=GOT_REWARD+my_goals:RICH")
    first = spec.definition()
    assert spec.definition() == first
    own_goal(100)
    assert spec.definition() != first


def test_loading_imports_no_module_that_a_save_names(own_goal, world):
    env = world("BerrySmall")
    CountingAgent(env).save("saved")
    record = read_json(Path("saved/agent.json"), FORMAT)
    record["settings"]["goals"] = ["my_goals:RICH"]
    write_json(Path("saved/agent.json"), record, FORMAT)
    CountingAgent.load("saved", env)
    assert "my_goals" not in sys.modules
