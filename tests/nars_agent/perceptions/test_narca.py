import re

import gymnasium as gym
import pytest

from berry_gym import Runner, evaluate
from berry_gym.callbacks import STOP
from berry_gym.envs.ids import SHIPPED
from nars_agent import COMPLETE, DOOR_OPENED, GOT_KEY, CountingAgent

FORWARD = 0
WALKING = "<(<$obj --> [ahead]> &/ ^move_forwards) =/> <$obj --> [reached]>>."


def statements(agent, *seen):
    return [sentence.removesuffix(". :|:") for sentence in agent.narsese(*seen)]


@pytest.mark.parametrize(
    ("rows", "movement", "place"),
    [
        ((".r.", "...", ".^."), "turn", "ahead"),
        (("r..", "...", ".^."), "turn", "leftward"),
        (("..r", "...", ".^."), "turn", "rightward"),
        (("..r", "...", ".>."), "turn", "leftward"),
        (("r^.",), "turn", "behind.leftward"),
        (("^", "r"), "turn", "behind"),
        (("r..", ".R.", ".^."), "turn", "leftward.blocked"),
        (("r..", ".R.", "R^."), "turn", "leftward.cornered"),
        (("r.>",), "compass", "leftward"),
        (("r", ".", "v"), "compass", "ahead"),
        (("r..", ".R>"), "compass", "ahead.leftward.blocked"),
    ],
)
def test_it_says_where_an_object_is(drawn, rows, movement, place):
    env, observation = drawn(*rows, movement=movement)
    agent = CountingAgent(env, preset="narca")
    said = [term for term in statements(agent, observation) if term.startswith("<{red}")]
    assert said == [f"<{{red}} --> [{place}]>"]
    assert said[0] in agent.vocabulary


def test_a_step_brings_an_object_closer_and_the_next_reaches_it(drawn):
    env, start = drawn(">.b~")
    agent = CountingAgent(env, preset="narca", view_radius=2, veto=False)
    nearer = env.step(FORWARD)[0]
    assert statements(agent, nearer, start, FORWARD)[:3] == [
        "<{blue} --> [closer]>",
        "{blue.near_water}",
        "<{blue} --> [ahead]>",
    ]
    assert "({blue.near_water} &/ <{blue} --> [reached]>)" in statements(agent, env.step(FORWARD)[0])


def test_it_learns_drunk_dwarf_and_is_sent_the_five_forms(nars, world, sent_lines):
    env = world("DrunkDwarf")
    agent = nars(env, preset="narca")
    transcript = sent_lines(agent)
    Runner(env, agent).run(25)
    result = evaluate(agent, env, 5)
    assert result.success_rate == 1
    assert result.stats["ona_share"] > 0.6
    sent = set(re.findall(r"^<\{key\} --> \[(\w+)\]>\. :\|:$", transcript.getvalue(), re.M))
    assert sent >= {"ahead", "leftward", "rightward", "closer", "reached"}
    assert "<(<{$1} --> [leftward]> &/ ^move_forwards) =/> <{$1} --> [closer]>>" in set(agent.rules().rule)


def test_it_learns_to_forage_and_ona_derives_no_idle_statements(nars, world):
    env = world("BerrySmall")
    agent = nars(env, preset="narca")
    Runner(env, agent).run(steps=800)
    assert evaluate(agent, env, 2).mean_reward >= 18  # random earns about 1, and the oracle 34
    assert "<->" not in agent._learner.reasoner.ona.exchange("*concepts\n")


def test_the_manuals_knowledge_reaches_ona_untranslated(nars, world):
    agent = nars(world("DrunkDwarf"), preset="narca", goals=[GOT_KEY, DOOR_OPENED, COMPLETE], background=WALKING)
    written = [WALKING.replace("$obj", "$1"), GOT_KEY.knowledge, DOOR_OPENED.knowledge, COMPLETE.knowledge]
    assert {f"{rule}." for rule in agent.rules().query("given").rule} == set(written)


@pytest.mark.parametrize("movement", ["turn", "compass"])
@pytest.mark.parametrize("name", SHIPPED)
def test_ona_walks_in_every_shipped_world(nars, world, name, movement, recwarn):
    env = world(name, movement=movement)
    agent = nars(env, preset="narca")
    rules = []

    class UntilTenSteps:
        def on_step(self, step):
            rules.extend([agent.choice.rule] if agent.choice.rule else [])
            return STOP if len(rules) == 10 else None

    assert Runner(env, agent).run(steps=1500, callbacks=[UntilTenSteps()]).status == "stopped"
    assert all(" --> [" in rule for rule in rules)


def test_it_learns_minigrids_door_and_key(nars):
    env = gym.make("minigrid:MiniGrid-DoorKey-5x5-v0")
    agent = nars(env, preset="narca", seed=1)
    Runner(env, agent).run(steps=1000, seed=1)
    assert evaluate(agent, env, 3).mean_reward > 0.85
