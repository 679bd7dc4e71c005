import re
from collections import defaultdict
from itertools import product

import gymnasium as gym
import networkx as nx
import pytest

import berry_gym
from berry_gym import Change
from berry_gym.envs.catalogue import make_world
from berry_gym.envs.ids import SHIPPED
from berry_gym.truth.replay import set_variables
from berry_gym.worlds import (
    BERRY_SMALL,
    Chance,
    Enter,
    Health,
    Landmark,
    Mark,
    Marked,
    Near,
    Not,
    Reward,
    Rule,
    Thing,
    Tick,
    Use,
    World,
)


def truth(name, **arguments):
    return make_world(name, **arguments).truth


def links(graph):
    return {edge for edge in graph.edges if not edge[0].startswith("use_")}


def test_the_small_berry_worlds_graph():
    uses = {(f"use_{berry}", f"reward_{berry}") for berry in ("red", "blue", "yellow")}
    assert set(truth("BerrySmall", marks=2).graph().edges) == uses | {("near_water", "reward_blue")}
    assert {"near_rock", "mark2"} <= set(truth("BerrySmall", marks=2).graph())
    assert "rotten" not in truth("BerrySmall").graph()
    assert ("rotten", "reward_yellow") in truth("BerrySmall").graph(hidden=True).edges


def test_edges_come_with_their_rules():
    assert links(truth("Crystal").graph(999)) == set()
    assert links(truth("Crystal").graph(1000)) == {("near_water", "reward_blue"), ("near_crystal", "reward_blue")}
    assert links(truth("Crystal").graph()) == links(truth("Crystal").graph(1000))
    assert "boost" not in {node for edge in truth("OrangeBoost").graph(799).edges for node in edge}
    assert truth("OrangeBoost").graph(800).edges["use_orange", "boost"] == {"duration": 50}


def test_an_edge_needs_a_difference_in_a_context_that_can_arise():
    assert links(truth("BerrySmall", harm=10).graph()) == set()
    assert ("near_crystal", "reward_blue") not in truth("CrystalSmall", water_count=0).graph().edges
    far = Rule("far", Use("yellow"), [Not(Near("rock")), Near("water")], [Health(5)])
    graph = make_world(BERRY_SMALL.extend("Far", rules=[far])).truth.graph()
    assert set(graph.predecessors("reward_yellow")) == {"use_yellow"}  # all yellow grows by rocks, so "far" never fires


def test_rules_on_ticks_coins_and_hidden_marks_are_read():
    world = World(
        "Odd",
        [Landmark("lava", 1), Thing("slot", 1)],
        [
            Rule("burn", Tick(), [Near("lava", 1)], [Reward(-1)]),
            Rule("pay", Use("slot"), [Marked("lucky"), Chance(0.5)], [Reward(8)]),
            Rule("trip", Enter("slot"), then=[Reward(-3)]),
        ],
        [Mark("lucky", "slot", hidden=True, follows=Near("lava"), agreement=0.75)],
    )
    odd = make_world(world).truth
    assert {("within_1_of_lava", "reward_on_ticks"), ("near_lava", "reward_slot")} <= set(odd.graph().edges)
    assert nx.shortest_path(odd.graph(hidden=True), "near_lava", "reward_slot")[1] == "lucky"
    assert [odd.effect("use_slot", "reward_slot", given={"near_lava": near}) for near in (0, 1)] == [1, 3]
    assert odd.effect("enter_slot", "reward_enter_slot") == -3


@pytest.mark.parametrize(
    ("world", "question", "given", "effect"),
    [
        ("BerrySmall", ("use_blue", "reward_blue"), {"near_water": 1}, -2),
        ("BerrySmall", ("use_blue", "reward_blue"), {"near_water": 0}, 1),
        ("BerrySmall", ("use_blue", "reward_blue", 0), {"near_water": 1}, 0),
        ("BerrySmall", ("near_water", "reward_blue"), {}, -3),
        ("BerrySmall", ("near_water", "reward_blue"), {"use_blue": 0}, 0),
        ("BerrySmall", ("use_yellow", "reward_yellow"), {}, -0.5),
        ("BerrySmall", ("use_yellow", "reward_yellow"), {"rotten": 1}, -2),
        ("BerrySmall", ("near_rock", "reward_yellow"), {}, 0),
        ("BerrySmall", ("use_red", "reward_blue"), {}, 0),
        ("CrystalSmall", ("near_crystal", "reward_blue"), {"near_water": 1}, 3),
        ("Confounded", ("spotted", "reward_blue"), {}, 0),
        ("OrangeBoostSmall", ("use_orange", "boost"), {}, 1),
        ("OrangeBoostSmall", ("boost", "reward_yellow"), {}, 0.5),
        ("DrunkDwarf", ("holds_key", "reward_door"), {}, 1),
        ("ToolCrafting", ("use_wood", "holds_wood"), {"holds_wood": 0}, 1),
    ],
)
def test_exact_effects(world, question, given, effect):
    assert truth(world).effect(*question, given=given) == effect


@pytest.mark.parametrize(
    ("world", "question", "given", "message"),
    [
        ("BerrySmall", ("use_blue", "reward_blue"), {}, "depends on near_water"),
        ("Berry", ("use_blue", "reward_blue"), {"near_water": 1}, "depends on the tick, as the rules change at [1000]"),
        ("OrangeBoostSmall", ("use_orange", "reward_red"), {}, "through boost"),
        ("BerrySmall", ("use_bleu", "reward_blue"), {}, "Did you mean 'use_blue'"),
        ("BerrySmall", ("use_red", "reward"), {}, "Unknown outcome 'reward'"),
        ("BerrySmall", ("use_blue", "health"), {}, "Unknown outcome 'health'"),
        ("BerrySmall", ("use_blue", "reward_blue"), {"near_water": 2}, "near_water is 0 or 1"),
    ],
)
def test_an_effect_that_the_rules_do_not_give_is_refused(world, question, given, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        truth(world).effect(*question, given=given)


def observed_edges(name, arguments, tick):
    """The edges that the kernel itself shows when one thing changes, on drawn maps. No truth code is asked."""
    world = make_world(name, **arguments).world
    legend, edges = make_world(name, **arguments).legend, set()
    letters = {kind.name: kind.letter for kind in world.kinds}
    copies = 24 * any(mark.hidden for mark in world.marks) or 1
    for kind in {kind for rule in world.rules for kind in rule.kinds}:
        walks = any(isinstance(rule.on, Enter) and kind in rule.kinds for rule in world.rules)
        seen = defaultdict(dict)
        for near in product((0, 1), repeat=len(legend.landmarks)):
            around = "".join(
                letters[landmark] if on else "." for landmark, on in zip(legend.landmarks, near, strict=True)
            )
            spare = "".join(letters[k] for k in legend.kinds if world.has_goal)  # so that the map can be won
            rows = [f">{letters[kind]}", around.ljust(3, "."), "", "", "." + ".".join(spare), ""]
            drawing = "\n".join(row.ljust(14, ".") for row in rows)
            envs = gym.make_vec(f"BerryGym/{name}-v0", copies, map=drawing, **arguments)
            envs.reset(seed=0)
            if not walks:
                envs.step([0] * copies)
            state, others = envs.truth.simulation.state, legend.variables[len(near) :]
            state.copies["tick"], state.objects["expires"] = tick, 10**6
            start = envs.snapshot()
            for *values, use in product((0, 1), repeat=len(others) + 1):
                envs.restore(start)
                set_variables(
                    Change(
                        variables={n: v * (9 if n in legend.timers else 1) for n, v in zip(others, values, strict=True)}
                    ),
                    envs.truth.simulation,
                )
                after, rewards = envs.step([(0 if walks else 3) if use else 1] * copies)[:2]
                outcomes = {f"reward_{kind}": rewards.tolist()}
                outcomes |= {f"holds_{i}": after[0, legend.features.index(f"holds_{i}")] for i in legend.items}
                outcomes |= {timer: after[0, legend.features.index(timer)] == 1 for timer in legend.timers}
                seen[(*near, *values, use)] = outcomes
        for (context, outcomes), (n, parent) in product(
            list(seen.items()), enumerate([*legend.variables, f"use_{kind}"])
        ):
            flipped = seen[(*context[:n], 1 - context[n], *context[n + 1 :])]
            edges |= {(parent, child) for child in outcomes if child != parent and outcomes[child] != flipped[child]}
    return edges


@pytest.mark.parametrize(
    ("name", "arguments", "tick"),
    [(name, {}, 10) for name in SHIPPED if name not in ("Switches", "Blicket", "SlowPoison", "MetaBerry", "Sign")]
    + [(name, {}, 1000) for name in ("Berry", "Crystal", "OrangeBoost")]
    + [("Confounded", {"smell": True}, 10), ("BerrySmall", {"marks": 2}, 10)],
)
def test_each_edge_shows_an_effect_and_each_missing_edge_none(name, arguments, tick):
    in_one_step = {(*edge,) for *edge, way in truth(name, **arguments).graph(tick).edges(data="through") if not way}
    assert observed_edges(name, arguments, tick) == in_one_step != set()


@pytest.mark.slow
def test_the_same_holds_for_a_hundred_mystery_worlds():
    graphs = {}
    for seed in range(100):
        world = make_world("Mystery", rules_seed=seed).world
        if world not in graphs:
            graphs[world] = observed_edges("Mystery", {"rules_seed": seed}, 10)
        assert graphs[world] == set(truth("Mystery", rules_seed=seed).graph().edges)
    assert {len(links(nx.DiGraph(list(edges)))) for edges in graphs.values()} == {0, 1, 2, 3, 4, 5}


def test_grading_counts_context_links_only():
    true = truth("CrystalSmall").graph()
    learned = nx.DiGraph([("use_red", "reward_blue"), ("near_water", "reward_blue"), ("near_rock", "reward_yellow")])
    learned.add_edge("reward_blue", "near_crystal")
    assert berry_gym.grade(learned, true) == (1 / 3, 0.5, 0.4, 2)
    assert berry_gym.grade(true, true) == (1, 1, 1, 0)
    assert berry_gym.grade(nx.DiGraph(), true) == (1, 0, 0, 2)
