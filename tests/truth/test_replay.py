from dataclasses import astuple

import numpy as np
import pytest

import berry_gym
from baselines import OracleAgent
from berry_gym import Change
from berry_gym.envs.catalogue import make_world
from berry_gym.envs.ids import SHIPPED
from berry_gym.worlds import BERRY_SMALL, Health, Near, Rule, Use, WorldError

ACTIONS = np.random.default_rng(0).choice([0, 0, 0, 1, 2, 3, 3], 200).tolist()


@pytest.mark.parametrize("name", SHIPPED)
@pytest.mark.parametrize("at", [0, 17])
def test_no_change_is_the_same_episode_bit_for_bit(name, at):
    env = make_world(name)
    played = [env.reset(seed=3)[0], *(env.step(action)[0] for action in ACTIONS[:60])]
    both = env.truth.counterfactual(Change(at=at), 3, actions=ACTIONS[:60])
    assert [a.tobytes() for a in astuple(both.factual)] == [a.tobytes() for a in astuple(both.changed)]
    assert both.diverges_at is None
    assert np.array_equal(both.factual.observations, played)
    assert env.view.tick == 60


@pytest.mark.parametrize(
    "change",
    [
        Change(rules={"toxic": None}),
        Change(constants={"harm": 10}),
        Change(constants={"toxic_since": 999}),
        Change(variables={"near_water": 0}),
        Change(rules={"toxic": None}, at=60),
        Change(rules={"antidote": Rule("", Use("blue"), [Near("water", 20)], cancels="toxic")}, at=60),
    ],
)
def test_a_change_leaves_the_episode_alone_until_it_first_matters(change):
    env = make_world("BerrySmall", hunger=0.1)
    careless = OracleAgent(env, ignore="toxic")
    actions = env.truth.replay(1, policy=careless.act).actions.tolist()
    env.reset(seed=1)
    poisoned = [tick for tick, action in enumerate(actions) if "toxic" in env.step(action)[4]["events"]]
    both = env.truth.counterfactual(change, 1, actions=actions)
    assert poisoned[0] < 60
    assert both.diverges_at == next(tick for tick in poisoned if tick >= change.at)
    assert both.changed.reward - both.factual.reward == 3 * sum(tick >= change.at for tick in poisoned)
    assert np.array_equal(both.factual.observations[:, 1:], both.changed.observations[:, 1:])  # all but health


def test_changing_one_spawn_moves_no_other():
    env, replays = make_world("BerrySmall", width=60, height=60), {}
    for rate in (0.2, 0.0):
        frames = replays[rate] = []
        env.truth.replay(
            2,
            actions=[1] * 50,
            change=Change(constants={"red_rate": rate}),
            watch=lambda view, frames=frames: frames.append(view.objects()),
        )
    assert [[thing for thing in frame if thing.kind != "red"] for frame in replays[0.2]] == replays[0.0] != replays[0.2]


def test_variables_are_set_in_mid_episode():
    env = make_world("OrangeBoostSmall", map=">r", marks=1, warmup=0)
    env.reset(seed=0)
    scene = env.legend.decode(env.intervene(Change(variables={"boost": 25, "health": 40, "mark1": 1})))
    assert (scene.health, scene.timers, scene.nearest("red").contexts) == (40, {"boost": 0.5}, {"mark1"})
    assert [env.step(action)[1] for action in (0, 3)] == [0, 4]
    dwarves = berry_gym.parallel_env("DrunkDwarf", agents=2, map="k>DB")
    dwarves.reset(seed=0)
    dwarves.intervene(Change(variables={"holds_key": 1}))
    assert sum(dwarves.step({"agent_0": 0, "agent_1": 0})[1].values()) == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (Change(rules={"toxik": None}), "Did you mean 'toxic'"),
        (Change(constants={"harm": 1, "width": 20}), "cannot change"),
        (Change(constants={"harm": 1}, variables={"helth": 1}), "Did you mean 'health'"),
        (Change(variables={"health": 101}), "health must be"),
        (Change(rules={"x": Health(1)}), "can change to a Rule"),
    ],
)
def test_a_refused_change_changes_nothing(change, message):
    env = make_world("BerrySmall")
    env.reset(seed=0)
    before = env.world
    with pytest.raises(WorldError, match=message):
        env.intervene(change)
    assert env.world is before


def test_a_population_replays():
    env = berry_gym.parallel_env("BerrySmall", agents=3)
    first = env.truth.replay(0, policy=OracleAgent(env).act)
    again = env.truth.replay(0, actions=first.actions)
    assert first.rewards.shape == (200, 3)
    assert np.array_equal(first.observations, again.observations)


def test_an_effect_over_episodes_has_an_interval():
    env = make_world("OrangeBoostSmall", ticks=60)
    oracle = OracleAgent(env)
    none, some = (
        env.truth.episode_effect(Change(constants=constants), oracle.act, episodes=6, between=oracle.end_episode)
        for constants in ({}, {"boost_factor": 4})
    )
    assert none.low < none.mean == 0 < none.high  # Six equal pairs do not show that no episode would differ.
    assert 0 < some.low < some.mean < some.high


def test_a_nearness_of_a_radius_that_only_a_rule_names_can_be_held():
    far_reaching = Rule("toxic", Use("blue"), [Near("water", 5)], [Health(-20)])
    env = make_world(BERRY_SMALL.extend("Seeping", rules=[far_reaching]), map=">b", warmup=0)
    held = [Change(variables={"within_5_of_water": value}, at=1) for value in (0, 1)]
    far, near = (env.truth.replay(0, actions=[0, 3], change=change).reward for change in held)
    assert far - near == 2


def test_a_counterfactual_prints_as_one_line():
    both = make_world("BerrySmall").truth.counterfactual(Change(), 3, actions=[1] * 5)
    episode = "Episode(5 ticks, reward=0)"
    assert str(both) == f"Counterfactual(factual={episode}, changed={episode}, diverges_at=None)"
