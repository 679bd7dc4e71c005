"""`causal-planner`, in the exam and in free play."""

import inspect
import re
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import baselines
import berry_gym
from baselines.causal.agents import PARTS
from berry_gym import Runner, evaluate, grade, make_agent
from berry_gym.benchmark.trial import AgentSpec
from berry_gym.examination.run import run_task
from berry_gym.tasks import TASKS
from berry_gym.worlds import Near, Not, Spawn

PLANNER = "causal-planner"
ROOT = Path(baselines.__file__).parent.parent
NEEDED_PARTS = [
    ("recombination", "two-terms"),
    ("revaluation", "changes"),
    ("revaluation", "lookahead"),
    ("long-delay", "lags"),
    ("experiments", "experiments"),
    ("seeing-doing", "intent"),
    ("rule-form", "forms"),
    ("cut-link", "same-step"),
    ("counterfactual", "intent"),
]


def score(agent, task, seeds=3):
    runs = [run_task(AgentSpec.of(agent), task, seed)["groups"] for seed in range(seeds)]
    return min(np.mean([run[group] for run in runs]) for group in runs[0] if group != "control")


@pytest.fixture(scope="module")
def trained(make, train):
    """The planner after free play in a world, and that world. Each is trained once."""

    @cache
    def in_world(world, **arguments):
        env = make(world, **arguments)
        return train(PLANNER, env, 4000), env

    return in_world


@pytest.mark.parametrize(("task", "part"), [each for each in NEEDED_PARTS if each[0] != "experiments"])
def test_one_run_of_a_task_needs_its_part(task, part):
    seeds = 4 if task == "long-delay" else 1  # Its noise misleads even the ideal observer in some runs.
    assert score(PLANNER, TASKS[task], seeds) >= 0.8 > score(f"{PLANNER}:without={part}", TASKS[task], seeds)


def test_a_lamp_whose_effects_happen_to_give_it_away_is_no_wire():
    assert run_task(AgentSpec.of(PLANNER), TASKS["cut-link"], 13)["groups"]["first lamps"] == 1


@pytest.mark.parametrize("without", ["", "experiments"])
def test_it_shows_the_experiment_that_it_makes(make, actions_of, without):
    env = make("Blicket")
    agent = make_agent(PLANNER, env, without=without)
    shown = []
    actions_of(agent, env, 300, between=lambda step: step and shown.append("Experiment" in agent.reasons()))
    assert any(shown) == (not without)


@pytest.mark.slow
@pytest.mark.parametrize(("task", "part"), NEEDED_PARTS)
def test_it_passes_each_task_and_not_without_the_part_that_it_needs(task, part):
    assert score(PLANNER, TASKS[task]) >= 0.8
    assert score(f"{PLANNER}:without={part}", TASKS[task], 2) <= 0.65


@pytest.mark.slow
def test_it_passes_with_flipped_rewards_and_in_mixes(monkeypatch):
    assert score(PLANNER, replace(TASKS["counterfactual"], flips=0.05), 6) >= 0.7
    monkeypatch.syspath_prepend(ROOT / "examples")
    from mixes import MIXES

    del sys.modules["mixes"]
    assert min(score(PLANNER, task, 2) for task in MIXES) >= 0.7


@pytest.mark.parametrize(
    ("world", "arguments"),
    [
        ("Switches", {}),
        ("Blicket", {}),
        ("SlowPoison", {}),
        pytest.param("Blicket", {"form": "either"}, marks=pytest.mark.slow),
    ],
)
def test_it_finds_the_graph_in_free_play(trained, world, arguments):
    agent, env = trained(world, **arguments)
    assert grade(agent.causal_graph(), env.unwrapped.truth.graph()).f1 == 1
    assert env.unwrapped.truth.probe(agent).score == 1


def test_it_answers_of_a_late_harm_and_dowhy_agrees(trained, tmp_path):
    agent, env = trained("SlowPoison")
    question = "use_blue", "reward_on_ticks"
    true = env.unwrapped.truth.effect(*question, given={"near_water": 1}, after=15)
    assert agent.estimate_effect(*question, given={"near_water": 1}) == pytest.approx(true, abs=0.15)
    assert agent.analyse_effect(*question, given={"near_water": 1}).effect == pytest.approx(true, abs=0.15)
    assert agent.causal_graph().edges[question]["delay"] == 15
    rule = next(rule for rule in env.unwrapped.world.rules if any(getattr(e, "kind", 0) == "blue" for e in rule.then))
    dry = berry_gym.Change(rules={rule.name: replace(rule, then=[Spawn("blue", where=[Not(Near("water"))])])})
    replayed = env.unwrapped.truth.episode_effect(dry, agent, seed=0).mean / env.unwrapped.world.ticks
    assert agent.what_if({"blue": {"near_water": 0}}).effect == pytest.approx(replayed, rel=0.5)
    assert re.search(r"after 15 ticks .*\n  near_water: -[23]\.\d\d\n  otherwise: \+0\.00", agent.explain())
    berry_gym.watch(agent, env).save(tmp_path / "episode.html")
    assert "after 15 ticks (near_water)" in (tmp_path / "episode.html").read_text()
    agent.save(tmp_path / "agent")
    assert type(agent).load(tmp_path / "agent", env).explain() == agent.explain()


def test_it_answers_along_wires_and_dowhy_adjusts_for_no_mediator(trained):
    agent, _ = trained("Switches")
    dark = {"burning": 0, "pried": 0}
    assert agent.estimate_effect("powered", "reward_chest", given=dark) == pytest.approx(1.5, abs=0.05)
    assert agent.estimate_effect("powered", "open", given={"lit": 0}) == pytest.approx(0, abs=0.05)
    assert agent.estimate_effect("use_switch", "ringing", given={"powered": 0, "pressed": 0}) == pytest.approx(
        1, abs=0.05
    )
    assert agent.analyse_effect("powered", "reward_chest").adjusted_for == ("burning", "pried")
    bell = agent.analyse_effect("ringing", "reward_chest")
    assert abs(bell.effect) < 0.01 < 0.2 < bell.naive
    with pytest.raises(ValueError, match="through powered, then lit, then open"):
        agent.estimate_effect("use_switch", "reward_chest")


def test_it_learns_how_often_a_rule_changes(make, bite):
    def hazard(period, trials):
        agent = make_agent(PLANNER, make("BerrySmall"))
        for n in range(trials):
            agent.learn(bite(agent.legend, "red", (-1) ** (n // period)))
        return agent.causal_model.space.current().kinds["red"].mechanisms["reward"].hazard

    assert hazard(100, 200) < hazard(10, 80) == 0.1


@pytest.mark.slow
def test_it_tours_better_than_causal_q_where_a_boost_pays(make, train):
    env = make("OrangeBoostSmall")
    ours, theirs = (evaluate(train(name, env, 5000), env, 30).mean_reward for name in (PLANNER, "causal-q"))
    assert ours > theirs + 2


def test_it_copes_with_rewards_that_are_never_twice_the_same(make, probe):
    rng = np.random.default_rng(0)
    env = gym.wrappers.TransformReward(make("BerrySmall"), lambda r: r and r + rng.normal(0, 0.3))
    Runner(env, agent := make_agent(PLANNER, env)).run(steps=1200, seed=0, progress=False)
    assert probe(agent, env).score == 1


def test_it_takes_a_stray_reward_for_a_slip_and_keeps_its_rule(make, bite):
    def mean_reward(without):
        agent = make_agent(PLANNER, make("BerrySmall"), without=without)
        for n in range(60):
            agent.learn(bite(agent.legend, "red", -1 if n % 15 == 7 else 1))
        return agent.estimate_effect("use_red", "reward_red")

    assert mean_reward("") > mean_reward("slips") + 0.05


def test_its_model_is_saved_only_with_it_and_fits_only_its_legend(make, tmp_path):
    model = make_agent(PLANNER, make("BerrySmall")).causal_model
    with pytest.raises(ValueError, match="Save the agent that owns it"):
        model.save(tmp_path)
    with pytest.raises(ValueError, match="made for another legend"):
        baselines.CausalModel(make("Switches"), space=model.space)


def test_its_settings_show_in_its_signature():
    assert {"without", "seed", "curiosity"} <= inspect.signature(baselines.CausalPlannerAgent).parameters.keys()


def test_an_unknown_part_is_named(make):
    with pytest.raises(ValueError, match="Did you mean 'lags'"):
        make_agent(f"{PLANNER}:without=forms+lag", make("BerrySmall"))
    assert make_agent(PLANNER, make("BerrySmall"), without="+".join(PARTS)).settings["without"].count("+") == 8
