"""Small worlds in which a guess would be wrong."""

import gymnasium as gym
import pytest

import berry_gym
from berry_gym import Change, make_agent
from berry_gym.envs.catalogue import make_world
from berry_gym.worlds import (
    After,
    Enter,
    Flag,
    Health,
    Landmark,
    Mark,
    Marked,
    Near,
    Not,
    On,
    Remove,
    Replace,
    Reward,
    Rule,
    Running,
    Scale,
    Set,
    Spawn,
    Start,
    Thing,
    Tick,
    Use,
    Wire,
    World,
    WorldError,
)
from tests.truth.test_probes import eater

EAT = Rule("eat", Use("plum"), then=[Reward(1), Remove()])
PLUMS = Thing("plum", count=4)


def world(kinds, rules, **more):
    return make_world(World("Small", kinds, rules, **{"width": 12, "height": 12, "ticks": 60} | more))


def spin(observation):
    return 1


def test_a_context_at_the_edge_of_where_a_kind_grows_is_laid_out():
    kinds = [Landmark("nest", count=1), Thing("plum", count=4, where=[Near("nest", 4)])]
    env = world(kinds, [EAT, Rule("sting", Use("plum"), [Near("nest")], [Reward(-3)])])
    probed = env.truth.probe(eater(env.legend, lambda plum: True))
    assert probed.score == 0.5
    assert set(probed.table.near_nest) == {0, 1}
    assert env.truth.probe(eater(env.legend, lambda plum: "near_nest" not in plum.contexts)).score == 1


def test_a_probe_has_no_score_where_a_hidden_flag_picks_the_poison(tmp_path, no_report):
    rules = [
        Rule("eat", Use(["red", "blue"]), then=[Reward(1), Remove()]),
        Rule("bad_red", Use("red"), [On("fate")], [Reward(-3)]),
        Rule("bad_blue", Use("blue"), [Not(On("fate"))], [Reward(-3)]),
    ]
    env = world([Thing("red", 3), Thing("blue", 3)], rules, flags=[Flag("fate", chance=0.5, hidden=True)])
    with pytest.raises(ValueError, match="no use is surely good"):
        env.truth.probe(spin).score  # noqa: B018
    card = berry_gym.compare(["q"], [env.world], seeds=1, steps=50, episodes=1, out=tmp_path, workers=1)
    assert card.failures.empty
    assert card.results.probe.isna().all()
    assert any("no use is surely good" in caution for caution in card.cautions())


def test_a_label_weighs_a_sign_of_a_hidden_mark_whatever_the_marks_cause_follows():
    marks = [
        Mark("shiny", "plum", follows=Near("pond"), agreement=1),
        Mark("ripe", "plum", hidden=True, follows=Marked("shiny"), agreement=0.9),
        Mark("soft", "plum", follows=Marked("ripe"), agreement=0.8),
    ]
    sweet = Rule("sweet", Use("plum"), [Marked("ripe")], [Reward(1)])
    table = world([Landmark("pond", 1), PLUMS], [sweet], marks=marks).truth.probe(spin).table
    rewards = table.query("shiny == 1").groupby("soft").reward.mean()
    assert rewards.tolist() == pytest.approx([0.18 / (0.18 + 0.08), 0.72 / (0.72 + 0.02)])


def test_an_effect_is_refused_where_a_use_changes_the_map_around_the_agent():
    rules = [
        Rule("light", Use("log"), then=[Replace("fire"), After(2, [Reward(1)])]),
        Rule("burns", Tick(), [Near("fire", 1)], [Reward(-5)]),
    ]
    truth = world([Thing("log", 3), Thing("fire")], rules).truth
    with pytest.raises(ValueError, match="fire"):
        truth.effect("use_log", "reward_on_ticks", after=2)


def test_a_flag_that_is_still_off_is_evidence_of_a_hidden_flag_only_later_in_the_episode():
    flags = [Flag("pulled"), Flag("jammed", chance=0.25, hidden=True)]
    rules = [
        Rule("pull", Use("switch"), then=[Set("pulled")]),
        Rule("pass", Use("door"), [On("pulled"), Not(On("jammed"))], [Reward(1), Set("pulled", False)]),
    ]
    truth = world([Thing("switch", 1), Thing("door", 1)], rules, flags=flags).truth
    assert truth.effect("use_switch", "reward_door", given={"pulled": 0}, after=3) == 0.75
    with pytest.raises(ValueError, match="depends on jammed"):
        truth.effect("use_switch", "reward_door", given={"pulled": 0}, after=3, tick=30)


def test_the_dead_are_not_paid():
    def effect(harm):
        rule = Rule("eat", Use("plum"), then=[Health(harm), After(3, [Reward(50)])])
        return world([PLUMS], [rule]).truth.effect("use_plum", "reward_on_ticks", after=3)

    assert effect(-20) == 50
    assert effect(-200) == 0


def test_a_rule_that_needs_a_flag_and_its_opposite_makes_no_edge():
    flags = [Flag("day", chance=0.5), Wire("night", [Not(On("day"))])]
    never = Rule("never", Use("plum"), [On("day"), On("night")], [Reward(5)])
    graph = world([PLUMS], [EAT, never], flags=flags).truth.graph()
    assert set(graph.predecessors("reward_plum")) == {"use_plum"}
    assert berry_gym.grade([("day", "night")], graph).recall == 1


def test_a_cure_near_a_fire_that_is_always_far_makes_no_edge():
    kinds = [Landmark("fire", count=1), Thing("plum", count=4, where=[Not(Near("fire", 4))])]
    graph = world(kinds, [EAT, Rule("cure", Use("plum"), [Near("fire")], [Reward(5)])]).truth.graph()
    assert set(graph.predecessors("reward_plum")) == {"use_plum"}


def test_gymnasiums_time_limit_is_the_worlds():
    limited = gym.make("BerryGym/Berry-v0", max_episode_steps=300).unwrapped.truth
    short = gym.make("BerryGym/Berry-v0", ticks=300).unwrapped.truth
    assert set(limited.graph().edges) == set(short.graph().edges) < set(make_world("Berry").truth.graph().edges)
    assert len(limited.replay(0, policy=spin, change=Change(constants={"hunger": 0})).actions) == 300


def test_an_edge_through_the_map_is_possible_and_counts_in_no_score():
    kinds = [Thing("lever", 1), PLUMS, Landmark("nest")]
    rules = [
        EAT,
        Rule("sting", Use("plum"), [Near("nest")], [Reward(-3)]),
        Rule("pull", Use("lever"), then=[Set("pulled")]),
        Rule("swarm", Tick(), [On("pulled")], [Spawn("nest")]),
    ]
    graph = world(kinds, rules, flags=[Flag("pulled")]).truth.graph()
    assert graph.edges["pulled", "near_nest"]["possible"]
    assert "possible" not in graph.edges["near_nest", "reward_plum"]
    sure = [("near_nest", "reward_plum")]
    assert berry_gym.grade(sure, graph) == berry_gym.grade([*sure, ("pulled", "near_nest")], graph) == (1, 1, 1, 0)


def test_a_delayed_gain_and_loss_that_cancel_out_make_an_edge_only_if_a_scale_may_part_them():
    even = Rule("even", Use("plum"), [On("lit")], [After(2, [Health(30), Reward(-3)])])
    double = Rule("double", Enter("plum"), then=[Scale(2)])
    plain, scaled = (world([PLUMS], rules, flags=[Flag("lit", chance=0.5)]) for rules in ([even], [even, double]))
    assert not plain.truth.graph().has_edge("lit", "reward_on_ticks")
    assert scaled.truth.graph().edges["lit", "reward_on_ticks"]["possible"]


class Harmless(gym.Wrapper):
    def reset(self, **arguments):
        _, info = self.env.reset(**arguments)
        return self.unwrapped.intervene(Change(rules={"toxic": None})), info


class DropsOptions(gym.Wrapper):
    def reset(self, *, seed=None, options=None):
        return self.env.reset(seed=seed)


@pytest.mark.parametrize(
    ("wrap", "fault"),
    [
        (Harmless, "changes the world's rules"),
        (DropsOptions, "does not pass the options"),
        (lambda env: gym.wrappers.TransformReward(env, lambda reward: -reward), "changes what a blue is worth"),
        (lambda env: gym.wrappers.TransformReward(env, abs), "changes what a blue is worth"),
    ],
)
def test_a_probe_is_refused_under_a_wrapper_that_changes_its_labels(wrap, fault):
    env = wrap(gym.make("BerryGym/BerrySmall-v0"))
    with pytest.raises(ValueError, match=fault):
        env.unwrapped.truth.probe(spin, through=env)


@pytest.mark.parametrize("pay", [lambda reward: 10 * reward - 1, lambda reward: max(-1, min(1, reward))])
def test_a_probe_holds_under_a_wrapper_that_scales_or_clips_rewards(pay):
    env = gym.wrappers.TransformReward(gym.make("BerryGym/BerrySmall-v0"), pay)
    careful = eater(env.unwrapped.legend, lambda berry: "near_water" not in berry.contexts)
    assert env.unwrapped.truth.probe(careful, through=env).score == 1


def test_a_changed_rule_is_checked_as_a_new_worlds_rules_are():
    env = make_world("BerrySmall")
    change = Change(rules={"toxic": Rule("toxic", Use("blue"), then=[Reward(True)])})
    with pytest.raises(WorldError, match=r"Rule 'toxic'.* must be a number"):
        env.truth.replay(0, policy=make_agent("random", env), change=change)


def test_a_probe_labels_a_short_timer_as_the_world_makes_it():
    rules = [
        Rule("sicken", Use("plum"), [Marked("spots")], [After(5, [Start("ill", 3)])]),
        Rule("ache", Tick(), [Running("ill")], [Reward(-1)]),
    ]
    env = world([PLUMS], [EAT, *rules], marks=[Mark("spots", on="plum")])
    probed = env.truth.probe(eater(env.legend, lambda plum: "spots" not in plum.contexts))
    assert set(probed.where("spots == 1 and ill == 1").table.reward) == {-2}
    assert probed.score == 1


def test_a_use_whose_sign_turns_as_a_timer_runs_down_is_not_scored():
    cure = Rule("cure", Use("plum"), [Running("ill")], [Reward(-4), Start("ill", 1)])  # It spares all but one tick.
    rules = [Rule("infect", Use("fig"), then=[Start("ill", 8)]), Rule("ache", Tick(), [Running("ill")], [Reward(-1)])]
    table = world([PLUMS, Thing("fig", 2)], [EAT, cure, *rules]).truth.probe(spin).table
    assert table.query("kind == 'plum' and ill == 1").reward.min() == 3
    assert not table.query("kind == 'plum' and ill == 1").scored.any()


def test_walking_into_thorns_is_not_called_bad_if_the_use_behind_them_pays():
    rules = [
        Rule("eat", Use("plum"), then=[Reward(10)]),
        Rule("prick", Enter("plum"), [Marked("thorny")], [Reward(-5)]),
        Rule("burn", Enter("lava"), then=[Reward(-5)]),
    ]
    env = world([PLUMS, Thing("lava", 2)], rules, marks=[Mark("thorny", on="plum")])
    table = env.truth.probe(spin).table
    assert set(table.query("scored and not worth").kind) == {"lava"}


def test_an_undirected_graph_is_not_graded_by_the_order_of_its_nodes():
    true = gym.make("BerryGym/BerrySmall-v0").unwrapped.truth.graph()
    with pytest.raises(TypeError, match="to_directed"):
        berry_gym.grade(true.to_undirected(), true)
    assert berry_gym.grade(true.to_undirected().to_directed(), true)[:2] == (0.5, 1)
