"""`causal-planner` learns that objects go, and does not plan to use one twice."""

import gymnasium as gym
import pytest

from berry_gym import evaluate, register_world
from berry_gym.worlds import (
    Flag,
    Give,
    Holds,
    Mark,
    Marked,
    Not,
    On,
    Remove,
    Reward,
    Rule,
    Set,
    Spawn,
    Take,
    Thing,
    Use,
    World,
)

PLANNER = "causal-planner"


def market(coins, grows_back=False):
    """A lever costs 3, and then each coin buys 5 in place of 3. So it pays from the second coin on."""
    another = [Spawn("coin")] if grows_back else []
    world = World(
        f"Market{coins}{grows_back}",
        width=7,
        height=7,
        ticks=100,
        kinds=[Thing("coin", coins), Thing("stall", 1), Thing("lever", 1)],
        flags=[Flag("fair")],
        rules=[
            Rule("take", Use("coin"), [Not(Holds("coin"))], [Give("coin"), Remove(), *another]),
            Rule("pull", Use("lever"), [Not(On("fair"))], [Set("fair"), Reward(-3)]),
            Rule("buy", Use("stall"), [Holds("coin"), Not(On("fair"))], [Take("coin"), Reward(3)]),
            Rule("buy_more", Use("stall"), [Holds("coin"), On("fair")], [Take("coin"), Reward(5)]),
        ],
    )
    return gym.make(register_world(world))


@pytest.mark.parametrize(("coins", "best"), [(1, 3), (4, 4 * 5 - 3)])
def test_it_invests_only_if_enough_objects_are_left_to_repay_it(train, tmp_path, coins, best):
    env = market(coins)
    agent = train(PLANNER, env, 3000)
    assert evaluate(agent, env, 10).mean_reward == best
    assert f"use_coin removes the object; an episode has {coins}" in agent.explain()
    agent.save(tmp_path)
    assert evaluate(type(agent).load(tmp_path, env), env, 10).mean_reward == best


def test_an_object_that_grows_back_never_runs_out(train):
    env = market(1, grows_back=True)
    agent = train(PLANNER, env, 3000)
    assert {reward % 5 for reward in evaluate(agent, env, 10).episodes.reward} == {-3 % 5}
    assert "an episode has" not in agent.explain()


def test_it_does_not_keep_a_poor_last_object_for_what_a_better_one_paid(train):
    world = World(
        "OneChest",
        width=5,
        height=5,
        ticks=40,
        kinds=[Thing("key", 1), Thing("chest", 1)],
        marks=[Mark("gilded", on="chest", chance=0.8)],
        rules=[
            Rule("take", Use("key"), then=[Give("key"), Remove()]),
            Rule("open", Use("chest"), [Holds("key")], [Reward(1), Remove()]),
            Rule("gold", Use("chest"), [Holds("key"), Marked("gilded")], [Reward(4)]),
        ],
    )
    env = gym.make(register_world(world))
    assert set(evaluate(train(PLANNER, env, 3000), env, 30).episodes.reward) == {1, 5}
