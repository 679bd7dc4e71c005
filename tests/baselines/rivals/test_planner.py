import re
import sys
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pytest

import baselines
import berry_gym
from baselines.causal.planner import PARTS
from baselines.causal.rule_model.outcomes import RuleMechanism
from baselines.causal.rule_model.search import Data, laws_of, search, single_terms
from berry_gym import Runner, evaluate, grade, make_agent
from berry_gym.benchmark.trial import AgentSpec
from berry_gym.examination.run import run_task
from berry_gym.tasks import TASKS
from berry_gym.worlds import Near, Not, Spawn

PLANNER = "causal-planner"
ROOT = Path(baselines.__file__).parent.parent


def score(agent, task, seeds=3):
    runs = [run_task(AgentSpec.of(agent), task, seed)["groups"] for seed in range(seeds)]
    return min(np.mean([run[group] for run in runs]) for group in runs[0] if group != "control")


@pytest.mark.parametrize(
    ("task", "part"),
    [
        ("recombination", "two-terms"),
        ("revaluation", "changes"),
        ("revaluation", "lookahead"),
        ("long-delay", "lags"),
        ("experiments", "experiments"),
        ("seeing-doing", "intent"),
        ("rule-form", "forms"),
        ("cut-link", "same-step"),
        ("counterfactual", "intent"),
    ],
)
def test_it_passes_each_task_and_not_without_the_part_that_it_needs(task, part):
    assert score(PLANNER, TASKS[task]) >= 0.8
    assert score(f"{PLANNER}:without={part}", TASKS[task], 2) <= 0.65


def test_it_passes_with_longer_lags_with_flipped_rewards_and_in_mixes(monkeypatch):
    assert score(PLANNER, replace(TASKS["long-delay"], draw=partial(TASKS["long-delay"].draw, stretch=2))) >= 0.8
    assert score(PLANNER, replace(TASKS["counterfactual"], flips=0.05), 6) >= 0.7
    monkeypatch.syspath_prepend(ROOT / "examples")
    from mixes import MIXES

    del sys.modules["mixes"]
    assert min(score(PLANNER, task, 2) for task in MIXES) >= 0.7


def test_its_source_names_no_task():
    source = " ".join(path.read_text() for path in (ROOT / "baselines/causal").rglob("*.py"))
    words = [name for name in TASKS if name != "experiments"] + ["herb", "stall", "scented", "frost", "pot"]
    assert [word for word in words if re.search(rf"\b{word}\b", source)] == []


def test_the_search_equals_a_sum_over_every_rule_style_and_law():
    draws = np.random.default_rng(0)
    situations = draws.random((9, 2)) < 0.5
    likelihood = draws.random((2, 9, 2))
    wanted = draws.choice([0.3, 1], 9)
    laws = laws_of(np.array([-1.0, 1.0]), np.array([4, 5]), has_intent=True)
    data = Data(["a", "b"], situations, laws.log_likelihood(likelihood, wanted), np.array([0.2, 0.8]), laws)
    terms = [lambda a, b: True, lambda a, b: a, lambda a, b: b]
    terms += [lambda a, b, x=x, y=y: a == x and b == y for x, y in product((1, 0), repeat=2)]
    priors = np.array([1, 1, 1, 1 / 3, 1 / 6, 1 / 6, 1 / 3]) / 4
    assert np.exp(single_terms(2).log_prior) == pytest.approx(0.8 * priors)

    total = mean = 0
    for case, (term, prior), style in product(range(2), zip(terms, priors, strict=True), laws.priors):
        for outside, inside in product(np.flatnonzero(style), repeat=2):
            weight = data.case_priors[case] * prior * style[outside] * style[inside]
            for trial, situation in enumerate(situations):
                odds = laws.odds[inside if term(*situation) else outside]
                weight *= (1 - wanted[trial], wanted[trial]) @ odds @ likelihood[case, trial]
            total += weight
            mean += weight * laws.odds[inside if term(1, 0) else outside][0] @ laws.levels
    found = search(data, may_have_two_terms=False)
    assert np.exp(found.hypotheses.log_joint).sum() == pytest.approx(0.8 * total / 4, rel=1e-5)
    assert RuleMechanism(found).mean(frozenset("a"), wanted=0) == pytest.approx(mean / total, abs=2e-3)


@pytest.mark.parametrize(
    ("world", "arguments"), [("Switches", {}), ("Blicket", {}), ("Blicket", {"form": "either"}), ("SlowPoison", {})]
)
def test_it_finds_the_graph_in_free_play(make, train, world, arguments):
    env = make(world, **arguments)
    agent = train(PLANNER, env, 4000)
    assert grade(agent.causal_graph(), env.unwrapped.truth.graph()).f1 == 1
    assert env.unwrapped.truth.probe(agent).score == 1


def test_it_answers_of_a_late_harm_and_dowhy_agrees(make, train, tmp_path):
    env = make("SlowPoison")
    agent = train(PLANNER, env, 4000)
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


def test_it_answers_along_wires_and_dowhy_adjusts_for_no_mediator(make, train):
    agent = train(PLANNER, make("Switches"), 4000)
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
        return agent.causal_model.knowledge.kinds["red"].mechanisms["reward"].hazard

    assert hazard(100, 200) < hazard(10, 80) == 0.1


def test_it_tours_better_than_causal_q_where_a_boost_pays(make, train):
    env = make("OrangeBoostSmall")
    ours, theirs = (evaluate(train(name, env, 5000), env, 30).mean_reward for name in (PLANNER, "causal-q"))
    assert ours > theirs + 2


def test_it_copes_with_rewards_that_are_never_twice_the_same(make, probe):
    import gymnasium as gym

    draws = np.random.default_rng(0)
    env = gym.wrappers.TransformReward(make("BerrySmall"), lambda r: r and r + draws.normal(0, 0.3))
    Runner(env, agent := make_agent(PLANNER, env)).run(steps=4000, seed=0, progress=False)
    assert probe(agent, env).score == 1


def test_an_unknown_part_is_named(make):
    with pytest.raises(ValueError, match="Did you mean 'lags'"):
        make_agent(f"{PLANNER}:without=forms+lag", make("BerrySmall"))
    assert make_agent(PLANNER, make("BerrySmall"), without="+".join(PARTS)).settings["without"].count("+") == 8
