import networkx as nx
import numpy as np
import pytest

import berry_gym
from berry_gym.envs.catalogue import make_world
from berry_gym.worlds import (
    Chance,
    Flag,
    Landmark,
    Mark,
    Marked,
    Near,
    Not,
    Remove,
    Reward,
    Rule,
    Spawn,
    Thing,
    Tick,
    Use,
    World,
)


def test_on_a_confounded_log_dowhy_covers_the_truth_and_the_naive_estimate_misses():
    from dowhy import CausalModel

    data = berry_gym.collect(make_world("Confounded", smell=True), steps=8000, seed=0)
    true = data.effect("use_blue", "reward_blue")
    assert true == pytest.approx(1 - 3 * data.table["smell"].mean())
    model = CausalModel(data.table.copy(), "use_blue", "reward_blue", graph=data.graph)
    estimate = model.estimate_effect(model.identify_effect(), "backdoor.propensity_score_weighting")
    np.random.seed(0)  # DoWhy's bootstrap draws from it
    low, high = estimate.get_confidence_intervals(num_simulations=100)
    naive = data.table.groupby("use_blue")["reward_blue"].mean().diff()[1]
    assert low < true < high < 0 < naive
    with pytest.raises(ValueError, match="through use_blue"):
        data.effect("smell", "reward_blue")


@pytest.mark.parametrize("world", ["BerrySmall", "OrangeBoostSmall", "ToolCrafting", "DrunkDwarf"])
@pytest.mark.parametrize("movement", ["turn", "compass"])
def test_each_kinds_table_is_numbers_with_an_acyclic_graph_over_its_columns(world, movement):
    logged = berry_gym.collect(make_world(world, movement=movement), steps=700)
    for data in map(logged.of, logged.kinds):
        assert len(data.table) > 0
        assert {dtype.kind for dtype in data.table.dtypes} <= {"i", "f"}
        assert set(data.graph) == set(data.table.columns)
        assert nx.is_directed_acyclic_graph(data.graph)


def test_rows_hold_the_context_from_before_the_action_and_what_followed():
    data = berry_gym.collect(make_world("OrangeBoostSmall"), steps=1500)
    red, orange = data.table, data.of("orange").table
    assert (red["reward_red"] == red["use_red"] * (2 + 2 * red["boost"])).all()
    assert (orange["started_boost"] == orange["use_orange"]).all()
    assert orange.query("use_orange == 1")["boost"].min() == 0
    assert data.of("orange").effect("use_orange", "started_boost") == 1


def test_a_stored_run_becomes_a_table(tmp_path):
    env = make_world("BerrySmall")
    agent = berry_gym.make_agent("random", env, seed=0)
    result = berry_gym.Runner(env, agent).run(episodes=6, seed=0, out=tmp_path / "run")
    data = berry_gym.collect(tmp_path / "run")
    assert sum(data.of(kind).table[f"reward_{kind}"].sum() for kind in data.kinds) == result.episodes["reward"].sum()
    assert ("near_rock", "use_blue") in data.graph.edges


def test_one_seed_gives_one_log_and_bad_input_is_named():
    env = make_world("BerrySmall")
    assert berry_gym.collect(env, steps=400).table.equals(berry_gym.collect(env, steps=400).table)
    with pytest.raises(ValueError, match="Did you mean 'forager'"):
        berry_gym.collect(env, "forger")
    with pytest.raises(TypeError, match="berry-gym's envs"):
        berry_gym.collect(make_world("FrozenLake-v1"))


def marked_world(mark, *rules):
    """Figs grow, and pay 1 if they have the mark."""
    return World(
        "Figs",
        [Thing("fig", 8, lasts=30), Landmark("well", 2)],
        [
            Rule("grows", Tick(), then=[Spawn("fig")]),
            Rule("pays", Use("fig"), [Marked(mark.name)], [Reward(1)]),
            *rules,
        ],
        [mark],
        width=7,
        height=7,
        ticks=60,
    )


def test_the_effect_in_a_log_counts_the_hidden_marks_that_play_left_standing():
    world = marked_world(Mark("good", "fig", hidden=True), Rule("goes", Use("fig"), [Not(Marked("good"))], [Remove()]))
    data = berry_gym.collect(make_world(world), "random", steps=5000)
    assert data.effect("use_fig", "reward_fig") > 0.6
    assert data.effect("use_fig", "reward_fig") == pytest.approx(
        data.table.query("use_fig == 1")["reward_fig"].mean(), abs=0.05
    )


def test_a_nearness_acts_through_a_hidden_mark_and_is_refused_through_a_visible_one():
    hidden, visible = (
        make_world(marked_world(Mark("ripe", "fig", hidden=h, follows=Near("well")))) for h in (True, False)
    )
    assert hidden.truth.effect("near_well", "reward_fig") == 1
    held = [berry_gym.Change(variables={"near_well": value}) for value in (0, 1)]
    far, near = (hidden.truth.replay(0, actions=[0, 3, 2, 3] * 15, change=change).reward for change in held)
    assert far == 0 < near
    with pytest.raises(ValueError, match="through ripe"):
        visible.truth.effect("near_well", "reward_fig")
    visible.reset(seed=0)
    figs = [visible.view.contexts(thing) for thing in visible.view.objects() if thing.kind == "fig"]
    assert set(figs) == {frozenset(), frozenset(["ripe", "near_well"])}


def test_a_logs_own_graph_is_graded_as_right():
    env = make_world("Confounded")
    assert berry_gym.grade(berry_gym.collect(env, steps=100).graph, env.truth.graph()).f1 == 1
    with pytest.raises(ValueError, match="Did you mean 'near_water'"):
        berry_gym.grade([("near_watr", "reward_blue")], env.truth.graph())
    with pytest.raises(TypeError, match="pairs of names"):
        berry_gym.grade(np.eye(3), env.truth.graph())


def test_objects_that_are_met_again_tie_their_marks_and_first_chances_do_not():
    marks = [Mark("severe", on="patient", tempts=0.45, chance=0.4), Mark("voucher", on="patient", tempts=0.45)]
    rules = [Rule("cure", Use("patient"), then=[Reward(1), Remove()])]
    world = World("Clinic", width=8, height=8, kinds=[Thing("patient", count=10)], marks=marks, rules=rules)
    data = berry_gym.collect(make_world(world), steps=30_000, seed=0)
    every, first = data.table, data.first_chances().table
    assert first.groupby("episode").size().max() == 10
    assert first.severe.mean() == pytest.approx(0.4, abs=0.04)
    assert abs(first.severe.corr(first.voucher)) < 0.07
    assert every.severe.mean() < 0.3
    assert every.severe.corr(every.voucher) > 0.1
    assert repr(data).startswith(f"{len(every):,} chances to use patient, with episode, tick")
    with pytest.raises(ValueError, match="comes from the logging policy"):
        data.effect("voucher", "use_patient")


def test_a_run_folder_is_not_collected_under_another_policy(tmp_path):
    with pytest.raises(ValueError, match="read as it was played"):
        berry_gym.collect(tmp_path, policy="random")


def bank(*marks, flags=()):
    """A loan pays 1, and 1 more if it is large. A risky one costs 5 with probability 0.6."""
    marks = [Mark("risky", "loan", chance=0.3, tempts=0.5), Mark("large", "loan", chance=0.4), *marks]
    rules = [
        Rule("interest", Use(["loan", "coin"]), then=[Reward(1), Remove()]),
        Rule("bonus", Use("loan"), [Marked("large")], [Reward(1)]),
        Rule("default", Use("loan"), [Marked("risky"), Chance(0.6)], [Reward(-5)]),
    ]
    return make_world(World("Bank", [Thing("loan", 20), Thing("coin", 5)], rules, marks, flags=flags))


def test_every_edge_counts_against_a_logs_graph():
    env = bank(Mark("referred", "loan", tempts=0.3))
    true = berry_gym.collect(env, steps=50).graph
    wrong = [("risky", "reward_loan"), ("large", "reward_loan")]
    wrong += [("reward_loan", "use_loan"), ("large", "use_loan"), ("use_loan", "risky")]
    assert berry_gym.grade(wrong, true) == berry_gym.grade(wrong, list(true.edges)) == (0.4, 0.4, 0.4, 4)
    assert berry_gym.grade(true, true) == (1, 1, 1, 0)
    assert berry_gym.grade(wrong, env.truth.graph()) == (1, 1, 1, 0)


def test_a_logs_next_columns_and_its_hidden_confounder_are_graded_too():
    true = berry_gym.collect(make_world("ToolCrafting"), steps=5, kind="wood").graph
    assert berry_gym.grade([("use_wood", "next_holds_wood"), ("holds_wood", "next_holds_wood")], true).shd == 0
    assert berry_gym.grade([("use_wood", "holds_wood"), ("holds_wood", "next_holds_wood")], true).shd == 2
    true = berry_gym.collect(make_world("HiddenCause"), steps=5).graph
    assert true.nodes["scented"]["hidden"]
    assert berry_gym.grade([("spotted", "use_mushroom"), ("use_mushroom", "reward_mushroom")], true).recall == 0.5


def test_the_assumed_edges_of_an_unknown_policy_are_not_graded():
    true = berry_gym.collect(bank(), lambda observation: 0, steps=5).graph
    rules = [(cause, "reward_loan") for cause in ("risky", "large", "use_loan")]
    assert true.edges["large", "use_loan"]["possible"]
    assert berry_gym.grade(rules, true) == (1, 1, 1, 0)
    assert berry_gym.grade([*rules, ("use_loan", "large")], true).shd == 1


def test_the_foragers_edges_come_only_from_marks_that_it_heeds_on_that_kind():
    def heeded(env):
        data = berry_gym.collect(env, steps=5)
        return [set(data.of(kind).graph.predecessors(f"use_{kind}")) for kind in ("loan", "coin")]

    assert heeded(bank(Mark("smell", ["loan", "coin"]))) == [{"risky"}, {"smell"}]
    assert heeded(bank(Mark("dull", "loan", tempts=0), flags=[Flag("smell", chance=0.5)])) == [{"risky"}, set()]


def test_given_selects_rows_and_holds_a_mediator():
    data = berry_gym.collect(bank(), steps=600)
    table = data.table.assign(effect=lambda rows: 1 + rows.large - 3 * rows.risky)
    for given, rows in [({"risky": 1}, table[table.risky == 1]), ({"use_loan": 0}, table[table.use_loan == 0])]:
        assert data.effect("use_loan", "reward_loan", given=given) == pytest.approx(rows.effect.mean())
    with pytest.raises(ValueError, match=r"pass given={'use_loan': 1}"):
        data.effect("risky", "reward_loan")
    assert data.effect("risky", "reward_loan", given={"use_loan": 1}) == pytest.approx(-3)
    with pytest.raises(ValueError, match="Did you mean 'risky'"):
        data.effect("use_loan", "reward_loan", given={"riski": 1})
    with pytest.raises(ValueError, match="0 or 1"):
        data.effect("use_loan", "reward_loan", given={"risky": 0.3})

    figs = berry_gym.collect(make_world(marked_world(Mark("ripe", "fig", follows=Near("well")))), steps=300)
    assert figs.effect("near_well", "reward_fig", given={"ripe": 1, "use_fig": 1}) == 0
    with pytest.raises(ValueError, match="no chance to use fig with"):
        figs.effect("use_fig", "reward_fig", given={"ripe": 1, "near_well": 0})


def test_refusals_name_a_way_out():
    env = bank()
    truth, safe = env.truth, berry_gym.Change(variables={"risky": 0}, constants={"ticks": 5})
    for call, advice in [
        (lambda: truth.effect("use_loan", "reward_loan"), "use data.effect"),
        (lambda: truth.probability("risky"), "risky is a mark"),
        (lambda: truth.replay(1, actions=[0], change=berry_gym.Change(variables={"use_loan": 1})), "actions="),
        (lambda: truth.replay(1, actions=[0], change=berry_gym.Change(variables={"reward_loan": 1})), "rules="),
        (lambda: truth.counterfactual(safe, 1, policy="forager"), r"make_agent\('oracle', env\)"),
        (lambda: truth.episode_effect(safe, "forager"), "only in collect"),
        (lambda: berry_gym.collect(env, "q"), "make_agent"),
    ]:
        with pytest.raises((ValueError, TypeError), match=advice):
            call()
    assert len(truth.replay(1, policy=berry_gym.make_agent("oracle", env), change=safe).actions) == 5
