"""How `manual` and `compact` use the further sentences. `test_vocabulary.py` has their wording."""

import warnings

import pytest

from berry_gym import Runner, evaluate
from nars_agent import CountingAgent

FORWARD, LEFT, RIGHT, USE = range(4)


def learned(agent, env, actions):
    Runner(env, agent).run(1, max_steps=len(actions), teacher=actions)
    return set(agent.rules().query("operation.notna()").rule)


def test_ona_induces_true_rules_in_each_further_family(nars, drawn):
    env, _ = drawn("...r.", ".....", ".....", "..^..")
    agent = nars(env, preset="manual", view_radius=4)
    rules = learned(agent, env, [FORWARD, FORWARD, LEFT, FORWARD, FORWARD, LEFT, FORWARD, RIGHT, RIGHT, FORWARD])
    assert rules >= {
        "<(<({$1} * 2) --> delta_forward> &/ ^move_forwards) =/> <({$1} * 1) --> delta_forward>>",
        "<(<{SELF} --> [orient-north]> &/ ^rotate_left) =/> <{SELF} --> [orient-west]>>",
        "<(<{$1} --> [behind.rightward]> &/ ^move_forwards) =/> <{$1} --> [further]>>",
        "<(<{$1} --> [behind.leftward]> &/ ^move_forwards) =/> <{$1} --> [gone]>>",
        "<(<{$1} --> [unseen]> &/ ^move_forwards) =/> <{$1} --> [new]>>",
    }


def test_compact_labels_count_down_and_are_linked_with_nothing_else(drawn):
    env, _ = drawn(">..r")
    rules = learned(CountingAgent(env, preset="compact"), env, [FORWARD, FORWARD, FORWARD, USE])
    assert {rule for rule in rules if "Ared" in rule} == {
        "<(Ared3 &/ ^move_forwards) =/> Ared2>",
        "<(Ared2 &/ ^move_forwards) =/> Ared1>",
    }


@pytest.mark.parametrize(
    ("preset", "condition"),
    [
        ("manual", "<({red} * 2) --> delta_forward>"),
        ("manual", "<{SELF} --> [orient-north]>"),
        ("manual", "(<{red} --> [ahead]> &/ <{blue} --> [leftward]>)"),
        ("compact", "(Lblue2 && Ared2)"),
    ],
)
def test_ona_acts_on_a_given_rule_about_the_whole_view(nars, drawn, preset, condition):
    env, observation = drawn(".r.", "b..", ".^.")
    with warnings.catch_warnings(action="error"):
        agent = nars(env, preset=preset, background=f"<({condition} &/ ^rotate_right) =/> GOT_REWARD>.")
    with agent.frozen():
        assert (agent.act(observation), agent.choice.source) == (RIGHT, "goal")
        agent.act(env.step(RIGHT)[0])
        assert agent.choice.source == "random"


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["manual", "compact"])
def test_it_learns_to_forage(nars, world, preset):
    env = world("BerrySmall")
    agent = nars(env, preset=preset)
    Runner(env, agent).run(steps=800)
    assert evaluate(agent, env, 2).mean_reward >= 18  # random earns about 1, and the oracle 34
