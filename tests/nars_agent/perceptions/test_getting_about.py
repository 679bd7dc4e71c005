"""Searching, openings, detours and deadly ground. `CountingAgent` shows what the adapter says, with no process."""

import gymnasium as gym
import pytest

from berry_gym import Runner, Transition, evaluate
from berry_gym.envs.single import BerryEnv
from berry_gym.worlds import Const, Drawn, Enter, Health, Reward, Rule, Thing, World
from nars_agent import CountingAgent

FORWARD, USE = 0, 3
NORTH = 0
ROOMS = "#####\n#B..#\n##D##\n#.k.#\n#.^.#\n#####"
TO_RED = [
    "<(<$x --> [ahead]> &/ ^move_forwards) =/> <$x --> [reached]>>.",
    "<(<{red} --> [reached]> &/ ^use) =/> GOT_REWARD>.",
]


def replay(agent, env, actions):
    """Teach the agent these actions. Returns the last two observations."""
    observation, _ = env.reset(seed=0)
    for action in actions:
        before = observation
        observation, reward, terminated, truncated, _ = env.step(action)
        agent.learn(Transition(before, action, reward, observation, terminated, truncated))
    agent.end_episode()
    return before, observation


def places(agent, *seen):
    return [sentence.removesuffix(". :|:") for sentence in agent.narsese(*seen) if sentence.startswith("[")]


@pytest.mark.parametrize(
    ("rows", "place", "without"),
    [
        ((".r.", ".R.", ".^."), "[ahead.blocked]", "[ahead.blocked]"),
        ((".r.", ".R.", ".^R"), "[ahead.blocked.no_right]", "[ahead.blocked]"),
        (("...", "rR^"), "[leftward.blocked]", "[leftward.blocked]"),
        (("...", ".R^", "r.."), "[behind.leftward.blocked]", "[leftward.blocked]"),
    ],
)
def test_detours_say_more_of_a_way_that_is_blocked(drawn, rows, place, without):
    env, observation = drawn(*rows)
    assert places(CountingAgent(env), observation)[-1] == place
    assert places(CountingAgent(env, beliefs="direction+blocked"), observation)[-1] == without


@pytest.mark.parametrize(("preset", "place"), [("default", "[ahead]"), ("narca", "<{coffin_bed} --> [ahead]>")])
def test_with_compass_moves_a_way_that_has_just_opened_names_the_direction(world, preset, place):
    env = world("DrunkDwarf", map=ROOMS, movement="compass")
    agent = CountingAgent(env, preset=preset)
    before, after = replay(agent, env, [NORTH, NORTH])
    assert f"{place}. :|:" in agent.narsese(after, before, NORTH)
    assert f"{place}. :|:" not in agent.narsese(after)


@pytest.mark.parametrize("preset", ["default", "narca"])
def test_opening_a_door_does_not_teach_that_bumping_clears_the_way(world, preset):
    env = world("DrunkDwarf", map=ROOMS)
    agent = CountingAgent(env, preset=preset)
    replay(agent, env, [FORWARD, FORWARD])
    rules = agent.rules()
    assert rules.result.str.contains("open_door").any()
    assert not rules.condition.str.contains("blocked|cornered").any()


@pytest.mark.parametrize("preset", ["default", "narca"])
def test_ona_walks_on_to_find_what_it_wants_and_cannot_see(nars, world, preset):
    env = world("DrunkDwarf", map=">.........k.B")
    agent = nars(env, preset=preset)
    replay(agent, env, [FORWARD] * 10)
    replay(agent, env, [FORWARD] * 10)
    with agent.frozen():
        assert agent.act(env.reset(seed=0)[0]) == FORWARD
        assert "[unseen]" in agent.choice.rule
        assert "{key}" in " ".join(agent.choice.beliefs)


def test_a_kind_that_has_killed_is_in_the_way_until_it_proves_harmless(tmp_path):
    falls = Rule("falls", on=Enter("pit"), then=[Health(Const("harm", -200))])
    pays = Rule("pays", on=Enter("coin"), then=[Reward(1)])
    pit = World("Pit", kinds=[Thing("pit"), Thing("coin")], rules=[falls, pays], layout=Drawn(".c.\n.p.\n.^."))
    env = BerryEnv(pit)
    start = env.reset(seed=0)[0]
    agent = CountingAgent(env)
    assert places(agent, start) == ["[facing]", "[ahead]"]
    replay(agent, env, [FORWARD])
    agent.save(tmp_path)
    agent = CountingAgent.load(tmp_path, env)
    assert places(agent, start) == ["[facing]", "[ahead.blocked]"]
    replay(agent, BerryEnv(pit, harm=-1), [FORWARD])
    assert places(agent, start) == ["[facing]", "[ahead]"]


def test_no_subgoal_leads_onto_a_kind_that_has_killed():
    env = gym.make("minigrid:MiniGrid-LavaGapS5-v0")
    agent = CountingAgent(env)
    Runner(env, agent).run(steps=1500, seed=0)
    tries = agent._learner.explorer.tries
    assert sum(count for subject, count in tries.items() if "lava" in subject) <= 2
    assert (evaluate(agent, env, 10).episodes.reward > 0).mean() >= 0.5


@pytest.mark.parametrize(
    ("preset", "cache", "answers"), [("narca", True, 40), ("narca", False, 40), ("default", False, 300)]
)
def test_a_frozen_ona_keeps_walking_by_a_given_rule(nars, drawn, preset, cache, answers):
    env, observation = drawn(">..r")
    agent = nars(env, preset=preset, background=TO_RED, cache=cache)
    with agent.frozen():
        for _ in range(answers):
            assert (agent.act(observation), agent.choice.source) == (FORWARD, "goal")
        assert agent.choice.frequency > 0.9


def test_narca_does_not_blame_a_timers_end_on_what_it_touched(world):
    env = world("OrangeBoostSmall", map=">o~", boost_ticks=3, red_rate=0, blue_rate=0, yellow_rate=0, orange_rate=0)
    agent = CountingAgent(env, preset="narca")
    replay(agent, env, [FORWARD, USE, *[FORWARD] * 6])
    assert set(agent.rules().query("result.str.startswith('has.')").result) == {"has.boost"}


def test_narca_is_told_when_walking_into_an_object_no_longer_pays(world):
    paying, idle = (world("DrunkDwarf", map=">kB", key_reward=reward) for reward in (1, 0))
    agent = CountingAgent(paying, preset="narca")
    for env in (paying, idle, idle, idle):
        replay(agent, env, [FORWARD])
    assert list(agent.rules().query("result == 'GOT_REWARD'").frequency) == [0.25]
