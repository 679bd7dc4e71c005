from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace

import joblib
import networkx as nx
import numpy as np
import pytest

from baselines import OracleAgent
from berry_gym import Runner, evaluate, make_agent
from berry_gym.envs.catalogue import make_world
from berry_gym.worlds import (
    Chance,
    Drawn,
    Enter,
    Flag,
    Give,
    Health,
    Holds,
    Mark,
    Marked,
    Not,
    On,
    Remove,
    Reward,
    Rule,
    Running,
    Set,
    Start,
    Succeed,
    Thing,
    Tick,
    Use,
    World,
)
from tests.baselines.oracle.worlds import generated_world, grows

LEVER = World(
    "Lever",
    [Thing("plum", 4), Thing("lever", 1)],
    [
        Rule("eat", Use("plum"), then=[Reward(0.1), Remove()]),
        Rule("pull", Use("lever"), [Not(On("pulled"))], [Reward(-10), Set("pulled")]),
        Rule("bonus", Use("plum"), [On("pulled")], [Reward(1)]),
        grows("plum", 0.3),
    ],
    flags=[Flag("pulled")],
    width=7,
    height=7,
    ticks=150,
)
PLUMS_AND_COINS = World(
    "PlumsAndCoins",
    [Thing("plum", 3), Thing("coin", 3)],
    [
        Rule("eat", Use("plum"), then=[Health(40), Remove()]),
        Rule("collect", Use("coin"), then=[Reward(1), Remove()]),
        grows("plum", 0.1),
        grows("coin", 0.5),
    ],
    width=7,
    height=7,
    ticks=150,
    hunger=3,
    reward_per_health=0,
)
LAVA = World(
    "Lava",
    [Thing("key", 1), Thing("gem", 1), Thing("lava", 8)],
    [
        Rule("take", Use("key"), then=[Give("key"), Remove()]),
        Rule("win", Use("gem"), [Holds("key")], [Reward(1), Succeed()]),
        Rule("burn", Enter("lava"), then=[Reward(-5)]),
        Rule("hurry", Tick(), then=[Reward(-0.01)]),
    ],
    width=7,
    height=7,
    ticks=60,
    hunger=0,
)


def played(world, episodes, ignore=(), **arguments):
    env = make_world(world, **arguments)
    return [env.truth.replay(seed, policy=OracleAgent(env, ignore=ignore).act) for seed in range(episodes)]


def reward(*arguments, **keywords):
    return np.mean([episode.reward for episode in played(*arguments, **keywords)])


@pytest.mark.parametrize(
    ("world", "rule"),
    [("BerrySmall", "toxic"), ("CrystalSmall", "purified"), ("OrangeBoostSmall", "boosted"), ("Confounded", "toxic")],
)
@pytest.mark.slow
def test_each_world_pays_for_its_ability(world, rule):
    assert reward(world, 6, ignore=rule) < 0.85 * reward(world, 6)


def test_it_forages_well():
    assert reward("BerrySmall", 6, movement="compass") >= 34


@pytest.mark.parametrize("movement", ["turn", "compass"])
@pytest.mark.parametrize(
    ("world", "arguments"), [("ToolCrafting", {})] + [("DrunkDwarf", {"level": n}) for n in (0, 2, 4)]
)
def test_it_always_reaches_the_goal(world, arguments, movement):
    assert all(episode.succeeded for episode in played(world, 10, movement=movement, **arguments))


def test_it_takes_the_shortest_way_round_and_the_boost_first():
    assert len(played("DrunkDwarf", 1, map=">#k\n...\n#D#\n#B#", movement="compass")[0].actions) == 9
    assert reward("OrangeBoostSmall", 1, map="o.>r", warmup=0, red_rate=0, blue_rate=0, orange_rate=0, ticks=30) == 4


def test_it_refuses_an_unknown_rule_and_a_foreign_env():
    with pytest.raises(ValueError, match="Did you mean 'toxic'"):
        OracleAgent(make_world("Berry"), ignore="toxik")
    with pytest.raises(TypeError, match="only berry-gym's own envs"):
        OracleAgent(make_world("FrozenLake-v1"))


def rewards(agent, env, episodes, seed=0):
    return evaluate(agent, env, episodes, seed=seed).episodes.reward


@pytest.mark.parametrize("world", [LEVER, PLUMS_AND_COINS], ids=lambda world: world.name)
def test_it_leads_greedy_where_a_use_pays_only_later(world):
    env = make_world(world)
    oracle = OracleAgent(env)
    lead = rewards(oracle, env, 4) - rewards(make_agent("greedy:fair=true", env), env, 4)
    assert oracle.cannot_plan is None
    assert lead.mean() > 2 * lead.sem()


@pytest.mark.parametrize(("plums", "best"), [(12, 12 * 1.1 - 10), (8, 8 * 0.1)])
def test_it_pulls_the_lever_only_if_the_plums_repay_it(plums, best):
    kinds = [Thing("plum", plums), Thing("lever", 1)]
    world = replace(LEVER, kinds=kinds, rules=LEVER.rules[:3], hunger=0)
    assert [episode.reward for episode in played(world, 3)] == pytest.approx([best] * 3)


@pytest.mark.parametrize("obstacle", ["night", "full"])
def test_it_goes_to_a_plum_and_waits_there_until_it_is_good(obstacle):
    rules = [
        Rule("eat", Use("plum"), then=[Reward(1), Remove(), Start("full", 6)]),
        Rule("harm", Use("plum"), [On("night") if obstacle == "night" else Running("full")], [Reward(-4)]),
        Rule("dusk", Tick(), [Not(On("night")), Chance(0.2)], [Set("night")]),
        Rule("dawn", Tick(), [On("night"), Chance(0.2)], [Set("night", False)]),
        grows("plum", 0.3),
    ]
    world = World("Waiting", [Thing("plum", 8)], rules, flags=[Flag("night")], width=8, height=8, ticks=60)
    env = make_world(world)

    def patient(observation):
        scene = env.legend.decode(observation)
        plum = scene.nearest("plum")
        if plum and not plum.distance:
            return 1 if obstacle in scene.flags or scene.timers.get(obstacle) else 3
        return 1 if not plum else 0 if plum.forward > 0 else 2 if plum.sideways > 0 else 1

    scripted = np.mean([env.truth.replay(seed, policy=patient).reward for seed in range(8)])
    assert reward(world, 8) >= scripted > 5


def test_it_eats_plums_that_pay_nothing_to_stay_alive():
    world = replace(PLUMS_AND_COINS, rules=[*PLUMS_AND_COINS.rules[:2], grows("plum", 0.3), grows("coin", 0.5)])
    assert min(len(episode.actions) for episode in played(world, 3)) >= 145  # Without plums it starves in tick 34.


@pytest.mark.parametrize("movement", ["turn", "compass"])
def test_it_takes_the_safe_way_round_lava(movement):
    env = make_world(LAVA, movement=movement)
    for seed in range(20):
        env.reset(seed=seed)
        start, objects = env.view.body(), env.view.objects()
        ground = nx.grid_2d_graph(7, 7)
        ground.remove_nodes_from((each.x, each.y) for each in objects if each.kind == "lava")
        reach = nx.node_connected_component(ground, (start.x, start.y))
        has_safe_way = all((each.x, each.y) in reach for each in objects if each.kind != "lava")
        episode = env.truth.replay(seed, policy=OracleAgent(env).act)
        assert episode.succeeded == has_safe_way
        assert episode.rewards.min() == pytest.approx(-0.01)


def gamble(is_poison, eaten, **hidden):
    """One fig, which pays 1, or costs 3 with equal probability. With `eaten=[]` it can be tried again."""
    rules = [
        Rule("feeds", Use("fig"), [Not(is_poison)], [Reward(1), *eaten]),
        Rule("harms", Use("fig"), [is_poison], [Reward(-3), *eaten]),
    ]
    return World("Gamble", [Thing("fig")], rules, layout=Drawn(">f.\n..."), ticks=21, hunger=0, **hidden)


HIDDEN_CAUSES = [
    (On("cursed"), {"flags": [Flag("cursed", 0.5, hidden=True)]}),
    (Marked("rotten"), {"marks": [Mark("rotten", "fig", 0.5, hidden=True)]}),
]


@pytest.mark.parametrize(("is_poison", "hidden"), HIDDEN_CAUSES, ids=["flag", "mark"])
def test_it_leaves_a_bad_bet_even_when_the_hidden_state_is_good(is_poison, hidden):
    assert {episode.reward for episode in played(gamble(is_poison, [Remove()], **hidden), 10)} == {0}


@pytest.mark.parametrize(("is_poison", "hidden"), HIDDEN_CAUSES, ids=["flag", "mark"])
def test_it_pays_once_to_find_out_hidden_state(is_poison, hidden):
    assert {episode.reward for episode in played(gamble(is_poison, [], **hidden), 10)} == {-3, 20}


@contextmanager
def other_hidden_state(env):
    """The game with other hidden flags, items, marks and timers, and other random draws to come."""
    game = env.view._simulation
    state, saved = game.state, deepcopy(game.state)
    bits = {"flag": state.copies["flags"], "item": state.bodies["items"], "mark": state.objects["marks"]}
    for sort, array in bits.items():
        array ^= sum(1 << variable.slot for variable in game.variables.of(sort) if not variable.visible)
    for timer in game.variables.of("timer"):
        if not timer.visible:
            state.bodies["timers"][..., timer.slot] += 3
    state.copies["seed"] += 1
    yield
    for array, before in zip(state, saved, strict=True):
        array[...] = before


@pytest.mark.parametrize("world", ["Confounded", "HiddenCause", "Blicket", "Switches", *range(15)])
def test_its_actions_do_not_depend_on_hidden_state(world):
    env = make_world(generated_world(world) if isinstance(world, int) else world)
    oracle, misled = OracleAgent(env), OracleAgent(env)
    observation, _ = env.reset(seed=0)
    for _ in range(30):
        action = oracle.act(observation)
        with other_hidden_state(env):
            assert misled.act(observation) == action
        observation, _, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            break


def baselines_ahead(seed, episodes):
    """The baselines that lead the oracle by 2 standard errors, and again in fresh episodes. None if it cannot plan."""
    env = make_world(generated_world(seed), movement=("turn", "compass")[seed // 5 % 2])
    oracle = OracleAgent(env)
    if oracle.cannot_plan:
        return None
    baselines = {name: make_agent(name, env, seed=seed) for name in ("random", "greedy:fair=true", "q")}
    Runner(env, baselines["q"]).run(steps=20_000, seed=seed, progress=False)
    for count, episode_seed in [(episodes, seed), (4 * episodes, seed + 10_000)]:
        ceiling = rewards(oracle, env, count, episode_seed)
        leads = {name: rewards(baseline, env, count, episode_seed) - ceiling for name, baseline in baselines.items()}
        baselines = {name: baselines[name] for name, lead in leads.items() if lead.mean() > 2 * lead.sem() + 1e-9}
        if not baselines:
            break
    return list(baselines)


@pytest.mark.filterwarnings("ignore:No episode of this run outlasts")
@pytest.mark.parametrize("seed", [0, 1, 2, 4, *(pytest.param(n, marks=pytest.mark.slow) for n in (3, 5, 6, 7, 8, 9))])
def test_no_baseline_leads_it_in_a_generated_world(seed):
    assert baselines_ahead(seed, episodes=5) == []


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:No episode of this run outlasts", "ignore:The oracle cannot plan")
def test_in_100_generated_worlds_it_leads_or_says_that_it_cannot_plan():
    ahead = {seed: baselines_ahead(seed, episodes=20) for seed in range(1000, 1100)}
    assert {seed: baselines for seed, baselines in ahead.items() if baselines} == {}
    assert list(ahead.values()).count(None) <= 10


@pytest.mark.parametrize(
    ("changes", "reason"), [({"width": 40, "height": 40}, "1,024 cells"), ({"ticks": 3000}, "3,000 ticks")]
)
def test_past_its_limits_it_says_that_it_cannot_plan_and_still_plays(changes, reason):
    env = make_world(replace(LEVER, **changes))
    with pytest.warns(UserWarning, match=f"cannot plan in Lever: .*{reason}"):
        oracle = OracleAgent(env)
    assert reason in oracle.cannot_plan
    assert evaluate(oracle, env, 1, max_steps=60).episodes.reward.abs().sum() > 0


def test_a_copy_made_in_mid_episode_plays_on_alike(tmp_path):
    def play(env, oracle, steps):
        return [env.step(oracle.act(None))[1] for _ in range(steps)]

    is_poison, hidden = HIDDEN_CAUSES[1]
    env = make_world(gamble(is_poison, [], **hidden))
    oracle = OracleAgent(env)
    env.reset(seed=0)
    play(env, oracle, 2)
    joblib.dump((env, oracle), tmp_path / "pickle")
    mapped, copied = joblib.load(tmp_path / "pickle", mmap_mode="r"), deepcopy((env, oracle))
    assert play(*mapped, 15) == play(*copied, 15) == play(env, oracle, 15)
