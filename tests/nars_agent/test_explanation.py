import gymnasium as gym

import berry_gym
from nars_agent import GOT_HAMMER, CountingAgent

SMITHING = """
<(<{wood} --> [reached]> &/ ^use) =/> has.wood>.
<(<{stone} --> [reached]> &/ ^use) =/> has.stone>.
<((has.wood.stone &/ <{bench} --> [reached]>) &/ ^use) =/> GOT_HAMMER>.
<(<$obj --> [ahead]> &/ ^move_forwards) =/> <$obj --> [reached]>>.
<(<$obj --> [leftward]> &/ ^rotate_left) =/> <$obj --> [ahead]>>.
<(<$obj --> [rightward]> &/ ^rotate_right) =/> <$obj --> [ahead]>>.
"""
CHAIN = "Chain to the goal, reconstructed"


def test_the_chain_of_a_walk_goes_on_with_the_object_that_is_walked_to(nars, tmp_path):
    env = gym.make("BerryGym/ToolCrafting-v0")
    with nars(env, goals=[GOT_HAMMER], background=SMITHING, seed=0) as agent:
        berry_gym.Runner(env, agent).run(steps=10, seed=0, out=tmp_path / "run", decisions=True)
    walks = [
        why[CHAIN]
        for why in berry_gym.load(tmp_path / "run").decisions(0)
        if CHAIN in why
        and why["Chosen by"].startswith("ONA, for a goal")
        and "{stone}. :|:" in why["Beliefs"]
        and "^use" not in why["Rule"][0]
    ]
    assert walks
    for chain in walks:
        assert "{stone}" in next(rule for rule in chain if "^use" in rule)
        assert chain[-1].endswith("GOT_HAMMER>")


def test_the_choice_and_the_reasons_give_each_kind_of_action_one_label():
    env = gym.make("BerryGym/ToolCrafting-v0")
    agent = CountingAgent(env, goals=[GOT_HAMMER], background=SMITHING, cache=False)
    observation, _ = env.reset(seed=0)
    labels = set()
    for _ in range(200):
        action = agent.act(observation)
        label = agent.reasons()["Chosen by"].removeprefix("the table, ")
        assert str(agent.choice).startswith(f"{agent.choice.operation}: {label}")
        labels.add(label)
        observation, _, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            observation, _ = env.reset()
    assert labels == {
        "for a goal",
        "for an exploration subgoal",
        "scripted, at the end of an exploration subgoal",
        "exploration, at random",
        "no operation was chosen, so at random",
    }
    assert "When it is in the next cell" in agent.explain()
