"""Paths through objects, wires, timers and delays: truth answers or refuses, probes judge rightly, the oracle leads."""

import re

import gymnasium as gym
import networkx as nx
import pytest

import berry_gym
from berry_gym import Change, evaluate, make_agent
from berry_gym.envs.catalogue import make_world
from berry_gym.worlds import (
    After,
    Chance,
    Enter,
    Give,
    Health,
    Holds,
    Near,
    Remove,
    Replace,
    Reward,
    Rule,
    Running,
    Spawn,
    Start,
    Succeed,
    Thing,
    Tick,
    Use,
    World,
)


def small(kinds, rules, **more):
    return World(
        "Small",
        [Thing(name, count) for name, count in kinds.items()],
        rules,
        **{"width": 6, "height": 6, "ticks": 60} | more,
    )


SEED = small(
    {"seed": 3, "plum": 0},
    [Rule("sow", Use("seed"), then=[Replace("plum")]), Rule("eat", Use("plum"), then=[Reward(1), Remove()])],
)
RELAY = small(
    {"switch": 1, "goal": 1},
    [
        Rule("first", Use("switch"), then=[Give("l1")]),
        Rule("second", Tick(), [Holds("l1")], [Give("l2")]),
        Rule("win", Use("goal"), [Holds("l2")], [Reward(1), Succeed()]),
    ],
)
ACHE = small(
    {"red": 4, "blue": 4},
    [
        Rule("feeds", Use(["red", "blue"]), then=[Health(10), Remove()]),
        Rule("sickens", Use("blue"), then=[Start("ache", 10)]),
        Rule("aches", Tick(), [Running("ache")], [Health(-5)]),
    ],
)


def score(name, env, episodes=4):
    return evaluate(make_agent(name, env), env, episodes).mean_reward


@pytest.mark.parametrize(
    ("world", "question", "path"),
    [
        ("DrunkDwarf", ("use_door", "reward_coffin_bed"), "the way that 'unlock' opens, then use_coffin_bed"),
        (SEED, ("use_seed", "reward_plum"), "the plum that 'sow' makes, then use_plum"),
        (RELAY, ("use_switch", "holds_l2"), "holds_l1"),
        (ACHE, ("use_blue", "reward_on_ticks"), "ache"),
        ("SlowPoison", ("use_blue", "reward_on_ticks"), "a delay of 15 ticks"),
        ("SlowPoison", ("near_water", "reward_red"), "a delay of 15 ticks"),
        ("Switches", ("use_switch", "reward_chest"), "powered, then lit, then open"),
    ],
)
def test_a_path_that_one_step_does_not_show_is_named(world, question, path):
    with pytest.raises(ValueError, match=re.escape(f"through {path}.") + ".*episode_effect"):
        make_world(world).truth.effect(*question)


@pytest.mark.parametrize(
    ("world", "question", "given", "after", "effect"),
    [
        (RELAY, ("use_switch", "holds_l2"), {"holds_l1": 0, "holds_l2": 0}, 1, 1),
        (ACHE, ("use_blue", "reward_on_ticks"), {"ache": 0}, 10, -0.5),
        (ACHE, ("use_blue", "reward_on_ticks"), {"ache": 0}, 11, 0),
        ("SlowPoison", ("use_blue", "reward_on_ticks"), {"near_water": 1}, 15, -3),
        ("SlowPoison", ("use_blue", "reward_on_ticks"), {"near_water": 1}, 14, 0),
        ("OrangeBoostSmall", ("use_orange", "reward_red"), {"boost": 0}, 50, 2),
        ("Switches", ("use_switch", "reward_chest"), {"open": 0}, 3, 1.5),
        ("Switches", ("use_switch", "ringing"), {"ringing": 0}, None, 1),
        ("Switches", ("ringing", "reward_chest"), {}, None, 0),
        ("Switches", ("powered", "open"), {"lit": 0}, None, 0),
        ("Blicket", ("cube_placed", "glowing"), {"wedge_placed": 1}, None, 1),
        ("HiddenCause", ("use_mushroom", "reward_mushroom"), {}, None, -0.6),
    ],
)
def test_exact_effects_along_wires_timers_and_delays(world, question, given, after, effect):
    assert make_world(world).truth.effect(*question, given=given, after=after) == pytest.approx(effect)


def test_a_zero_that_holds_for_one_step_only_is_refused_unless_that_step_is_asked_for():
    truth = make_world(RELAY).truth
    with pytest.raises(ValueError, match="through holds_l1"):
        truth.effect("use_switch", "holds_l2", given={"holds_l1": 0})
    assert truth.effect("use_switch", "holds_l2", given={"holds_l1": 0}, after=0) == 0


def test_the_graphs_of_the_worlds_with_wires_and_delays():
    def links(world, **arguments):
        return {edge for edge in make_world(world, **arguments).truth.graph().edges if not edge[0].startswith("use_")}

    chain = {("powered", "lit"), ("lit", "open"), ("pried", "open"), ("open", "reward_chest")}
    assert links("Switches") == chain | {("powered", "ringing"), ("pressed", "ringing"), ("burning", "lit")}
    blickets = {("cube_placed", "glowing"), ("wedge_placed", "glowing"), ("glowing", "reward_detector")}
    assert links("Blicket") == links("Blicket", form="either") == blickets
    assert links("SlowPoison") == {("near_water", "reward_on_ticks")}
    assert nx.has_path(make_world("DrunkDwarf").truth.graph(), "use_key", "reward_coffin_bed")


@pytest.mark.parametrize(("world", "least"), [(SEED, 3), (RELAY, 1), (ACHE, 4)])
def test_the_oracle_gets_all_that_there_is(world, least):
    assert score("oracle", make_world(world)) >= least


@pytest.mark.slow
@pytest.mark.parametrize("world", ["Switches", "Blicket", "HiddenCause", "SlowPoison"])
def test_with_wires_hidden_marks_and_delays_the_oracle_leads_a_trained_learner_and_passes_the_probe(world):
    env = make_world(world)
    berry_gym.Runner(env, learner := make_agent("q", env)).run(steps=4000)
    assert score("oracle", env) >= max(evaluate(learner, env, 4).mean_reward, score("greedy", env) + 5) - 1e-9
    assert env.truth.probe(make_agent("oracle", env)).score == 1


def test_probes_count_what_comes_later_and_leave_out_a_cost_that_may_be_repaid():
    def judged(world):
        env = make_world(world)
        table = env.truth.probe(make_agent("random", env)).table
        return table[table.get("ache", 0 * table.reward) == 0].groupby(["kind", "reward"]).scored.all().to_dict()

    assert judged(ACHE)["blue", -4]
    assert judged("SlowPoison") == {("blue", -2): True, ("blue", 1): True, ("red", 1): False}
    assert [key for key, is_scored in judged("Switches").items() if is_scored] == [("chest", -0.5), ("chest", 1)]


def test_where_the_oracle_cannot_plan_it_says_so_and_compare_does_not_scale(tmp_path, no_report):
    locks = {f"lock{n}": 1 for n in range(7)}
    rules = [Rule(name, Use(name), then=[Give(name)]) for name in locks]
    world = small(locks, [*rules, Rule("pays", Enter("lock0"), [Holds(name) for name in locks], [Reward(1)])])
    with pytest.warns(UserWarning, match="cannot plan in Small: a reward may need 8 kinds of use"):
        make_agent("oracle", make_world(world))
    card = berry_gym.compare(["random"], [world], seeds=1, steps=9, episodes=1, out=tmp_path, workers=1)
    assert "unscaled" in card.to_markdown()
    assert "cannot plan in Small" in card.cautions()[0]


def test_the_oracle_finds_a_far_object_on_a_wide_map():
    world = small({"plum": 1}, [Rule("eat", Use("plum"), then=[Reward(1), Remove()])], width=300, height=300, ticks=700)
    assert score("oracle", make_world(world), 1) == 1


def test_an_object_is_near_itself():
    env = make_world(small({"plum": 1}, [Rule("eat", Use("plum"), [Near("plum")], [Reward(1)])]))
    assert env.truth.effect("use_plum", "reward_plum") == 1
    assert env.truth.probe(make_agent("random", env)).table.worth.all()


def test_many_coins_cost_little_and_too_many_outcomes_are_refused():
    def coins(amounts):
        return make_world(
            small({"plum": 1}, [Rule(f"r{n}", Use("plum"), [Chance(0.5)], [Reward(x)]) for n, x in enumerate(amounts)])
        ).truth

    assert coins(range(40)).effect("use_plum", "reward_plum") == pytest.approx(390)
    with pytest.raises(ValueError, match="20,000 cases"):
        coins([2**n for n in range(25)]).graph()


def test_an_intervention_holds_a_variable_and_cuts_its_wires():
    env = gym.make("BerryGym/Switches-v0", map=">sc")
    env.reset(seed=0)
    assert env.legend.decode(env.intervene(Change(variables={"lit": 1}))).flags == {"lit", "open"}
    env.intervene(Change(variables={"lit": 0}))
    env.step(0)
    assert env.legend.decode(env.step(3)[0]).flags == {"powered", "ringing"}
    assert not env.truth.graph().has_edge("powered", "lit")

    env = make_world(RELAY, map=">sg")
    env.reset(seed=0)
    env.intervene(Change(variables={"holds_l1": 0, "health": 40}, hold=True))
    for action in (0, 3, 1):
        env.step(action)
    assert (env.view.body().items, env.view.body().health) == (set(), 40)


def test_delayed_effects_add_up_outlast_a_snapshot_and_show_nowhere():
    rules = [Rule("bite", Use("plum"), then=[After(3, [Reward(-1)]), After(4, [Reward(-10), Spawn("plum")])])]
    env = make_world(small({"plum": 1}, rules), map=">p..")
    env.reset(seed=0)
    seen = env.step(0)[0]
    assert all((env.step(3)[0] == seen).all() for _ in range(2))
    snapshot = env.snapshot()
    assert [env.step(1)[1] for _ in range(5)] == [0, -1, -11, -10, 0]
    env.restore(snapshot)
    with pytest.raises(ValueError, match="on its way"):
        env.intervene(Change(rules={"bite": Rule("bite", Use("plum"), then=[After(9, [Reward(-1)])])}))
    env.intervene(Change(rules={"bite": None}))
    assert sum(env.step(3)[1] for _ in range(9)) == -22


def test_nars_is_told_the_flags(shared_ona):
    env = make_world("Switches", map=">sc")
    env.reset(seed=0), env.step(0)
    with make_agent("nars", env) as nars:
        assert "has.lit.open.powered.ringing" in str(nars.narsese(env.step(3)[0]))
