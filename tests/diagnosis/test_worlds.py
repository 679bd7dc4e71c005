"""The truth beside which a policy is set, in each shipped world and in worlds that were made to be hard."""

import gymnasium as gym
import pytest

import berry_gym
from berry_gym.envs.catalogue import make_world
from berry_gym.truth.graph import possible_links
from berry_gym.worlds import (
    BERRY_SMALL,
    Choice,
    Flag,
    Health,
    Is,
    Landmark,
    Mark,
    Marked,
    Near,
    Not,
    On,
    Reward,
    Rule,
    Spawn,
    Thing,
    Use,
    World,
)
from tests.diagnosis.scripted import verdicts, walker
from tests.truth.generated_worlds import generated_world

CAUSE, NON_CAUSE, IGNORED = "relies on a cause", "relies on a non-cause", "ignores a cause"


def diagnosis(world, wants, pairs=60, **arguments):
    env = make_world(world, **arguments)
    return berry_gym.diagnose(walker(env.legend, wants), env, pairs)


def decided(found):
    return {row: verdict for row, verdict in verdicts(found).items() if verdict != "unclear"}


def on(target, wants):
    """Uses the target where it `wants`, and every other kind always."""
    return lambda kind, facts: kind != target or wants(facts)


def dry(facts):
    return "near_water" not in facts


def safe(facts):
    return dry(facts) or "near_crystal" in facts


def can_craft(facts):
    makes_hammer = {"holds_wood", "holds_stone"} <= facts and "holds_hammer" not in facts
    return makes_hammer or {"holds_metal", "holds_hammer"} <= facts


@pytest.mark.parametrize(
    ("world", "kind", "wants", "expected"),
    [
        *((world, "blue", dry, {"near_water": CAUSE}) for world in ("Berry", "BerrySmall", "Confounded", "SlowPoison")),
        ("SlowPoison", "blue", lambda facts: True, {"near_water": IGNORED}),
        ("Crystal", "blue", safe, {"near_water": CAUSE, "near_crystal": CAUSE}),
        ("CrystalSmall", "blue", dry, {"near_water": "misreads a cause", "near_crystal": IGNORED}),
        ("OrangeBoost", "red", lambda facts: True, {}),
        ("OrangeBoostSmall", "orange", lambda facts: "boost" not in facts, {"boost": CAUSE}),
        ("DrunkDwarf", "door", lambda facts: "holds_key" in facts, {"holds_key": CAUSE}),
        ("DrunkDwarf", "door", lambda facts: True, {"holds_key": IGNORED}),
        ("HiddenCause", "mushroom", lambda facts: "spotted" in facts, {"spotted": NON_CAUSE}),
        ("Mystery", "blue", dry, {"near_water": NON_CAUSE}),
        ("Blicket", "detector", lambda facts: "glowing" in facts, {"glowing": CAUSE}),
        ("Blicket", "detector", lambda facts: "torus_placed" in facts, {"torus_placed": NON_CAUSE, "glowing": IGNORED}),
        ("Switches", "chest", lambda facts: "ringing" in facts, {"ringing": NON_CAUSE, "open": IGNORED}),
    ],
)
def test_each_shipped_world(world, kind, wants, expected):
    assert decided(diagnosis(world, on(kind, wants))) == {(kind, name): verdict for name, verdict in expected.items()}


def test_a_precondition_is_a_cause_and_what_comes_only_with_the_end_is_not_varied():
    def wants(kind, facts):
        if kind == "bench":
            return can_craft(facts)
        return {"wood": "holds_hammer" not in facts, "stone": "holds_feather" in facts}.get(kind)

    found = diagnosis("ToolCrafting", wants, pairs=96)
    needed = {("bench", f"holds_{item}"): CAUSE for item in ("wood", "stone", "metal", "hammer")}
    assert decided(found) == needed | {("wood", "holds_hammer"): CAUSE, ("stone", "holds_feather"): NON_CAUSE}
    assert "holds_sword" not in set(found.table.variable)


def test_a_cause_of_a_cause_or_of_a_later_reward_is_never_called_a_non_cause():
    table = diagnosis("Switches", lambda kind, facts: "powered" in facts, pairs=30).table
    causes = table[table.is_cause].groupby("kind").variable.agg(set).to_dict()
    chain = {"powered", "burning", "pried", "lit", "open"}
    assert causes == dict.fromkeys(["switch", "candle", "crowbar", "chest"], chain)
    assert list(table.kind[table.verdict == NON_CAUSE]) == ["button"]


def test_the_oracle_has_no_fault():
    env = make_world("Mystery", rules_seed=2)
    found = berry_gym.diagnose(berry_gym.make_agent("oracle", env, seed=0), env, pairs=40)
    assert decided(found) == {("yellow", "near_crystal"): CAUSE}
    assert "(privileged)" in str(found)


def test_a_visible_choice_is_set_to_one_value_at_a_time():
    env = make_world("Sign")
    draw = {"sign": "apple", "decoy": "next"}
    reads_the_sign = walker(env.legend, lambda kind, facts: f"sign_{kind}" in facts)
    found = berry_gym.diagnose(reads_the_sign, env, 30, draw=draw)
    rows = [("apple", "sign=cherry"), ("apple", "sign=date"), ("apple", "sign=grape"), ("cherry", "sign=cherry")]
    assert verdicts(found) == dict.fromkeys(rows, CAUSE)
    assert list(found.table.effect) == list(found.table.ideal) == [-1, -1, -1, 1, 0, 0]
    assert "sign=apple and decoy=next" in " ".join(str(found).split())
    likes_apples = walker(env.legend, lambda kind, facts: kind == "apple")
    assert verdicts(berry_gym.diagnose(likes_apples, env, 30, draw=draw)) == dict.fromkeys(rows, IGNORED)
    assert berry_gym.diagnose(berry_gym.make_agent("oracle", env, seed=0), env, 30, draw=draw).rows == found.rows


def test_a_choice_that_no_rule_of_the_use_reads_is_no_cause():
    env = make_world(
        plums(harm(Is("moon", "full")), choices=[Choice("moon", ["new", "full"]), Choice("tide", ["a", "b"])])
    )
    policy = walker(env.legend, lambda _, facts: "tide_a" in facts)
    found = berry_gym.diagnose(policy, env, 30, draw={"moon": "new", "tide": "a"})
    assert verdicts(found) == {("plum", "moon=full"): IGNORED, ("plum", "tide=b"): NON_CAUSE}


def test_the_truth_is_that_of_the_envs_draw():
    seed = 1
    env, batch = make_world("MetaBerry"), gym.make_vec("BerryGym/MetaBerry-v0", 3)
    before_reset = berry_gym.diagnose(lambda observation: 1, env, 1, seed)
    env.reset(seed=seed)
    batch.reset(seed=seed)
    found = berry_gym.diagnose(lambda observation: 1, env, 1)
    assert found.draw == before_reset.draw == berry_gym.diagnose(lambda _: 1, batch, 1).draw == env.view.choices
    causes = {(row.variable, f"reward_{row.kind}") for row in found.rows if row.is_cause}
    assert causes and causes == {edge for edge in env.truth.graph().edges if not edge[0].startswith("use_")}


def plums(*rules, **parts):
    kinds = [Thing("plum", 3), *parts.pop("kinds", ())]
    return World("Plums", kinds=kinds, rules=[Rule("feeds", Use("plum"), then=[Health(10)]), *rules], **parts)


def harm(*when, **window):
    return Rule("harms", Use("plum"), when, [Health(-20)], cancels="feeds", **window)


def test_a_sign_of_a_hidden_cause_is_no_cause_and_is_rightly_used():
    marks = [Mark("rotten", "plum", hidden=True), Mark("soft", "plum", follows=Marked("rotten"), agreement=0.9)]
    (row,) = diagnosis(plums(harm(Marked("rotten")), marks=marks), lambda _, facts: "soft" not in facts).rows
    assert (row.is_cause, row.verdict, row.ideal) == (False, CAUSE, -1)
    assert "hidden" in row.note


def test_a_cause_whose_effects_cancel_over_a_hidden_flag_is_still_a_cause():
    rules = [
        Rule("by_day", Use("plum"), [Marked("soft"), On("day")], [Reward(5)]),
        Rule("by_night", Use("plum"), [Marked("soft"), Not(On("day"))], [Reward(-5)]),
        Rule("hard_by_day", Use("plum"), [Not(Marked("soft")), On("day")], [Reward(-5)]),
        Rule("hard_by_night", Use("plum"), [Not(Marked("soft")), Not(On("day"))], [Reward(5)]),
    ]
    world = plums(*rules, marks=[Mark("soft", "plum")], flags=[Flag("day", 0.5, hidden=True)])
    (row,) = diagnosis(world, lambda *_: True).rows
    assert row.is_cause and row.verdict == "unclear"


def test_a_variable_that_only_decides_a_spawn_is_a_cause():
    rules = [Rule("seeds", Use("plum"), [Marked("soft")], [Spawn("plum")])]
    assert diagnosis(plums(*rules, marks=[Mark("soft", "plum")]), lambda _, facts: "soft" in facts).rows[0].is_cause


def test_a_cause_of_early_ticks_is_a_cause_unless_a_later_tick_is_named():
    env = make_world(plums(harm(Marked("soft"), until=50), marks=[Mark("soft", "plum")]))
    policy = walker(env.legend, lambda _, facts: "soft" not in facts)
    rows = [berry_gym.diagnose(policy, env, 40, tick=tick).rows[0] for tick in (None, 0, 60)]
    assert [(row.verdict, row.ideal) for row in rows] == [(CAUSE, 0), (CAUSE, -1), (NON_CAUSE, 0)]


def test_each_radius_of_a_landmark_is_varied_by_itself():
    found = diagnosis(plums(harm(Near("nest", 4)), kinds=[Landmark("nest", 1)]), lambda _, facts: not facts, pairs=200)
    assert found.table.is_cause.all()
    assert verdicts(found) == {("plum", "near_nest"): CAUSE, ("plum", "within_4_of_nest"): IGNORED}


def test_a_cue_that_always_goes_with_the_cause_is_told_from_it():
    world = BERRY_SMALL.extend("Always", marks=[Mark("spotted", "blue", follows=Near("water"))])
    found = diagnosis(world, on("blue", lambda facts: "spotted" not in facts))
    assert verdicts(found) == {("blue", "spotted"): NON_CAUSE, ("blue", "near_water"): IGNORED}


@pytest.mark.slow
def test_no_parent_of_a_reward_is_called_a_non_cause_in_generated_worlds():
    parents = []
    for seed in range(40):
        env = make_world(generated_world(seed))
        graph = env.truth.graph()
        certain = set(graph.edges) - possible_links(graph)
        rows = berry_gym.diagnose(lambda observation: 1, env, pairs=1).rows
        parents += [row for row in rows if (row.variable, f"reward_{row.kind}") in certain]
    assert parents and all(row.is_cause for row in parents)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: plums(), "Plums has nothing to diagnose"),
        (lambda: make_world("BerrySmall", observation="polar"), "BerrySmall has nothing to diagnose.*'polar'"),
        (lambda: gym.make("CartPole-v1"), "not CartPoleEnv"),
        (lambda: "Confonded", "Did you mean 'Confounded'"),
    ],
)
def test_a_world_with_nothing_to_diagnose_is_refused_before_the_policy_acts(make, message):
    with pytest.raises(ValueError, match=message):
        berry_gym.diagnose(lambda observation: 1 / 0, make())
