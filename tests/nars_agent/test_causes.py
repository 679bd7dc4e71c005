from math import isnan

import pytest

from berry_gym import Runner
from nars_agent import NO_GOAL, CountingAgent

FORWARD, USE = 0, 3


@pytest.fixture(params=["nars", "counting"])
def maker(request, nars):
    return nars if request.param == "nars" else CountingAgent


def test_an_untrained_agent_estimates_no_effect(maker, world):
    agent = maker(world("OrangeBoostSmall"))
    legend = agent.made_for.legend
    treatments = [*(f"use_{kind}" for kind in legend.kinds), *legend.variables]
    outcomes = [*(f"reward_{kind}" for kind in legend.kinds), *legend.table.names("timer")]
    assert all(isnan(agent.estimate_effect(cause, outcome)) for cause in treatments for outcome in outcomes)


def test_an_effect_needs_evidence_on_both_sides(maker, drawn):
    env, _ = drawn(">rb~")
    agent = maker(env)
    Runner(env, agent).run(3, teacher=[FORWARD, FORWARD, USE])  # It walks over the red berry, and eats the blue.
    assert agent.estimate_effect("use_blue", "reward_blue") < -0.9
    assert isnan(agent.estimate_effect("use_blue", "reward_blue", given={"near_water": 0}))
    assert isnan(agent.estimate_effect("near_water", "reward_blue"))
    assert isnan(agent.estimate_effect("use_red", "reward_red"))


def test_a_use_that_gave_nothing_is_evidence_of_no_effect_and_is_saved(maker, world, tmp_path):
    env = world("ToolCrafting", map=">bwsm")
    agent = maker(env)
    Runner(env, agent).run(1, teacher=[FORWARD, USE])
    agent.save(tmp_path)
    for each in (agent, maker.load(tmp_path, env)):
        assert each.estimate_effect("use_bench", "holds_hammer") == 0
        assert isnan(each.estimate_effect("use_bench", "holds_hammer", given={"holds_wood": 1}))


def test_an_agent_that_does_not_watch_rewards_estimates_no_effect_on_them(drawn):
    env, _ = drawn(">r")
    agent = CountingAgent(env, goals=NO_GOAL)
    assert Runner(env, agent).run(1, teacher=[FORWARD, USE]).mean_reward > 0
    assert isnan(agent.estimate_effect("use_red", "reward_red"))
