"""What each preset says. Where no reasoner is asked, `CountingAgent` stands for both agents, and starts no process."""

import gymnasium as gym
import numpy as np
import pytest

from berry_gym import Transition
from nars_agent import CountingAgent, Goal, Labels

NORTH, EAST, SOUTH, WEST = "^>v<"
FORWARD = 0


def scene(heading):
    return "..r..", "b....", f"..{heading}..", "...~.", "....."


def beliefs(agent, *seen):
    said = agent.narsese(*seen)
    assert all(sentence.endswith(". :|:") for sentence in said)
    terms = [sentence.removesuffix(". :|:") for sentence in said]
    assert {term for term in terms if "&" not in term} <= set(agent.vocabulary)
    return terms


STANDING = {
    "orientation": {
        NORTH: ["<{SELF} --> [orient-north]>"],
        EAST: ["<{SELF} --> [orient-east]>"],
        SOUTH: ["<{SELF} --> [orient-south]>"],
        WEST: ["<{SELF} --> [orient-west]>"],
    },
    "direction": {
        NORTH: ["<{red} --> [ahead]>", "<{blue} --> [leftward]>"],
        EAST: ["<{water} --> [rightward]>"],
        SOUTH: ["<{water} --> [leftward]>"],
        WEST: ["<{blue} --> [rightward]>"],
    },
    "distance": {
        NORTH: [
            *("<({red} * 2) --> delta_forward>", "<({red} * 0) --> delta_sideways>"),
            *("<({blue} * 1) --> delta_forward>", "<({blue} * L2) --> delta_sideways>"),
        ],
        EAST: [
            *("<({water} * 1) --> delta_forward>", "<({water} * R1) --> delta_sideways>"),
            *("<({red} * 0) --> delta_forward>", "<({red} * L2) --> delta_sideways>"),
        ],
        SOUTH: ["<({water} * 1) --> delta_forward>", "<({water} * L1) --> delta_sideways>"],
        WEST: [
            *("<({red} * 0) --> delta_forward>", "<({red} * R2) --> delta_sideways>"),
            *("<({blue} * 2) --> delta_forward>", "<({blue} * R1) --> delta_sideways>"),
        ],
    },
    "labels": {
        NORTH: ["(Lblue3 && Ared2)"],
        EAST: ["(Lred2 && Rwater2)"],
        SOUTH: ["Lwater2"],
        WEST: ["(Rblue3 && Rred2)"],
    },
}


@pytest.mark.parametrize("family", STANDING)
def test_each_family_of_the_manual_at_each_heading(drawn, family):
    agent = CountingAgent(drawn(*scene(NORTH), observation="grid")[0], preset="manual", beliefs=[family])
    for heading, expected in STANDING[family].items():
        said = beliefs(agent, drawn(*scene(heading), observation="grid")[1])
        assert [term for term in said if "[behind" not in term] == expected


def after_a_step(agent, env, observation):
    return beliefs(agent, env.step(FORWARD)[0], observation, FORWARD)


@pytest.mark.parametrize(
    ("radius", "expected"),
    [
        (None, {NORTH: "red closer, blue closer, water further", EAST: "water closer, red further, blue further",
                SOUTH: "water closer, red further, blue further", WEST: "blue closer, red further, water further"}),
        (2, {NORTH: "red closer, blue new, water gone", EAST: "water closer, red gone",
             SOUTH: "water closer, red gone", WEST: "blue new, red gone, water gone"}),
    ],
)  # fmt: skip
def test_changes_after_a_step_at_each_heading(drawn, radius, expected):
    agent = CountingAgent(
        drawn(*scene(NORTH), observation="grid")[0], preset="manual", beliefs="change", view_radius=radius
    )
    for heading, changes in expected.items():
        terms = ["<{{{}}} --> [{}]>".format(*change.split()) for change in changes.split(", ")]
        assert after_a_step(agent, *drawn(*scene(heading), observation="grid")) == terms


def test_reached_is_underfoot_or_walked_into_at_each_heading(drawn):
    agent = CountingAgent(drawn(*scene(NORTH), observation="grid")[0], preset="manual", beliefs="reached")
    for heading, kind in {NORTH: "red", EAST: "rock", SOUTH: "water", WEST: "blue"}.items():
        env, observation = drawn(".r.", f"b{heading}R", ".~.", observation="grid")
        assert beliefs(agent, observation) == []
        assert after_a_step(agent, env, observation) == [f"<{{{kind}}} --> [reached]>"]


def test_the_default_says_what_and_where_for_each_object_at_each_heading(drawn):
    agent = CountingAgent(drawn(*scene(NORTH))[0])
    for heading, expected in {
        NORTH: "{red} [ahead] {water} [rightward] {blue} [ahead]",
        EAST: "{water} [ahead] {red} [leftward] {blue} [leftward]",
        SOUTH: "{water} [ahead] {red} [behind] {blue} [rightward]",
        WEST: "{red} [rightward] {water} [leftward] {blue} [ahead]",
    }.items():
        assert beliefs(agent, drawn(*scene(heading))[1]) == expected.split()


def test_without_the_veto_the_default_says_contexts_contact_and_what_is_in_the_way(drawn):
    agent = CountingAgent(drawn(*scene(NORTH))[0], veto=False)
    for heading, water, blue in [
        (NORTH, ["[facing]", "({water.near_rock} &/ [facing])"], "[ahead.rightward.cornered]"),
        (EAST, ["[leftward]"], "[ahead.leftward.cornered]"),
        (SOUTH, ["[behind]"], "[behind.leftward.blocked]"),
        (WEST, ["[rightward]"], "[behind.rightward.blocked]"),
    ]:
        said = " ".join(beliefs(agent, drawn("..~b", f"..{heading}R", "....")[1]))
        assert " ".join(["{water.near_rock}", *water]) in said
        assert said.endswith(f"{{blue.near_rock.near_water}} {blue}")


def test_the_default_has_a_switch_for_each_family(drawn, world):
    env, observation = drawn(".r.", "...", "...", ".^.")
    assert beliefs(CountingAgent(env, view_radius=2), observation) == []
    assert beliefs(CountingAgent(env, beliefs="contexts", veto=False), observation) == ["{red.plain}", "[somewhere]"]
    agent = CountingAgent(env, beliefs="direction+distance+orientation+change")
    assert after_a_step(agent, env, observation) == ["{red}", "[ahead.f2s0.north.closer]"]
    env = world("DrunkDwarf", map="######\n#>kDB#\n######")
    env.reset(seed=0)
    assert beliefs(CountingAgent(env), env.step(FORWARD)[0])[:4] == [
        *("has.key", "{door}", "[facing]"),
        "((has.key &/ {door}) &/ [facing])",
    ]


def test_compass_moves_have_their_own_operations_and_places(drawn):
    env, observation = drawn("r...", "..R.", "..^b", movement="compass")
    agent = CountingAgent(env, beliefs="direction+blocked")
    assert "^move_west" in agent.vocabulary
    assert beliefs(agent, observation)[3:] == [
        *("{blue}", "[rightward.adjacent]", "({blue} &/ [rightward.adjacent])"),
        *("{red}", "[ahead.leftward.no_ahead]"),
    ]


def test_minigrid_and_discrete_observations_need_no_setting():
    env = gym.make("minigrid:MiniGrid-Empty-6x6-v0")
    assert beliefs(CountingAgent(env), env.reset(seed=0)[0]) == [
        *("has.nothing", "{wall}", "[leftward]"),
        *("has.nothing", "{goal}", "[ahead]"),
    ]
    assert CountingAgent(gym.make("FrozenLake-v1")).narsese(np.int64(5)) == ["[state_5]. :|:"]
    assert CountingAgent(gym.make("Blackjack-v1")).narsese((14, 10, 0)) == ["[state_14_10_0]. :|:"]


@pytest.mark.parametrize(
    ("env", "settings", "cause"),
    [
        ("BerryGym/BerrySmall-v0", {"preset": "manuel"}, "Did you mean 'manual'"),
        ("BerryGym/BerrySmall-v0", {"beliefs": ["contex"]}, "Did you mean 'contexts'"),
        ("BerryGym/BerrySmall-v0", {"goals": "GOT_REWRD"}, "Did you mean 'GOT_REWARD'"),
        ("BerryGym/BerrySmall-v0", {"goals": []}, "one goal or more"),
        ("BerryGym/BerrySmall-v0", {"view_radius": -1}, "view_radius must be a whole number"),
        ("BerryGym/BerrySmall-v0", {"think_ticks": 10**9}, "0 to 10,000"),
        ("BerryGym/BerrySmall-v0", {"exploration": 5}, "from 0 to 1"),
        ("BerryGym/BerrySmall-v0", {"errands": "no"}, "True or False"),
        ("BerryGym/BerrySmall-v0", {"operations": ["go"]}, "each of the env's 4 actions"),
        ("BerryGym/BerrySmall-v0", {"operations": {"go": 7}}, "has 0 to 3"),
        ("BerryGym/BerrySmall-v0", {"operations": {"go": 0, "run": 0}}, "an action of its own"),
        ("BerryGym/BerrySmall-v0", {"perception": len}, "Wrap a function in nars_agent.Labels"),
        ("BerryGym/BerrySmall-v0", {"perception": "mine:Front"}, "on a command line"),
        ("BerryGym/BerrySmall-v0", {"perception": Labels}, "not its class"),
        ("CartPole-v1", {}, "no perception for observations like Box"),
        ("FrozenLake-v1", {"preset": "manual"}, "Leave them out"),
        ("FrozenLake-v1", {"goals": "GOT_KEY"}, "this perception has none"),
    ],
)
def test_a_bad_setting_is_refused_with_its_cause(nars, env, settings, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        nars(gym.make(env), **settings)


def test_more_operations_than_ona_holds_are_refused_until_some_are_chosen(nars):
    env = gym.make("FrozenLake-v1")
    env.action_space = gym.spaces.Discrete(11)
    with pytest.raises(ValueError, match="1 to 9 operations, and there are 11"):
        nars(env)
    agent = nars(env, operations={"left": 10, "a very long name, with spaces & signs!": 3})
    assert {agent.act(0) for _ in range(20)} == {3, 10}


def test_an_observation_that_says_too_little_is_warned_of(world):
    with pytest.warns(match="does not say where objects lie"):
        CountingAgent(world("BerrySmall", observation="blind"))


def test_a_name_that_is_narsese_stays_a_name(nars):
    goal = Goal("win>. :|:\nquit\n", lambda before, action, reward, after: after == 1)
    agent = nars(gym.make("FrozenLake-v1"), goals=goal, perception=Labels(lambda state: f"*reset\n{state}]"))
    agent.learn(Transition(0, 2, 0.0, 1, False, False))
    with agent.frozen():
        assert agent.act(0) == 2
        assert agent.choice.rule.endswith(f"=/> {goal.term}>")
