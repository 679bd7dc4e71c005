import copy
import json
import shutil
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import berry_gym
from baselines import CausalQAgent, QAgent
from berry_gym import Runner, Transition, evaluate, make_agent

LEARNERS = ["q", "dyna-q", "regression", "causal-q", "causal-planner"]
QUICK_LEARNERS = [*LEARNERS[:-1], pytest.param("causal-planner", marks=pytest.mark.slow)]
"""For tests of scores. In the quick suite, the planner's are held by its own tests and the golden runs."""
SAMPLE = Path(__file__).parents[1] / "causal/sample_agent"


class SpacesOnlyEnv(gym.Env):
    """Offers spaces, a legend, observations and rewards, and nothing else of the world."""

    def __init__(self, env):
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.legend = env.unwrapped.legend
        self.reset = lambda seed=None, options=None: (env.reset(seed=seed)[0], {})
        self.step = lambda action: (*env.step(action)[:4], {})


@pytest.mark.parametrize("name", LEARNERS)
def test_it_learns_the_same_from_a_spaces_only_env(make, train, probe, name):
    env = make("BerrySmall")
    agent = train(name, SpacesOnlyEnv(env))
    assert probe(agent, env).score >= 0.9
    assert agent.explain() == train(name, env).explain()


@pytest.mark.parametrize("movement", [pytest.param("turn", marks=pytest.mark.slow), "compass"])
@pytest.mark.parametrize("name", QUICK_LEARNERS)
@pytest.mark.parametrize(("world", "least"), [("CrystalSmall", 12), ("ToolCrafting", 2), ("DrunkDwarf", 2.5)])
def test_it_learns_each_sort_of_world(make, train, world, least, name, movement):
    env = make(world, movement=movement)
    assert evaluate(train(name, env, 3000), env, 5).mean_reward >= least


@pytest.mark.parametrize("name", QUICK_LEARNERS)
def test_it_comes_to_seek_a_berry_that_pays_only_later(make, train, probe, name):
    env = make("OrangeBoostSmall")
    assert probe(train(name, env, 5000), env).table.query("kind == 'orange' and not boost")["used"].mean() > 0.9


@pytest.mark.parametrize("name", QUICK_LEARNERS)
def test_it_recovers_when_a_rule_starts(make, train, probe, name):
    before, after = make("BerrySmall", toxic_since=10**6), make("BerrySmall")
    with pytest.warns(UserWarning, match="never start"):
        agent = train(name, before)
    assert probe(agent, after).score == 0.5
    Runner(after, agent).run(steps=4000, seed=1, progress=False)
    assert probe(agent, after).score >= 0.85


@pytest.mark.parametrize("name", QUICK_LEARNERS)
def test_one_agent_goes_on_from_berries_to_crafting(make, train, name):
    both = ["BerrySmall", "ToolCrafting"]
    berries, crafting = (make(world, pad_to=both) for world in both)
    assert evaluate(train(name, [berries, crafting], 3000), crafting, 5).success_rate >= 0.6


@pytest.mark.parametrize("name", QUICK_LEARNERS)
def test_a_population_shares_one_learner(train, probe, make, name):
    agent = train(name, berry_gym.parallel_env("BerrySmall", agents=6), 1000)
    assert probe(agent, make("BerrySmall")).score >= 0.85


@pytest.mark.parametrize("name", [*LEARNERS, "dyna-q:over=moves"])
def test_probing_in_mid_episode_changes_nothing(make, probe, actions_of, name):
    env, other_env = make("OrangeBoostSmall"), make("OrangeBoostSmall")
    plain, probed = make_agent(name, env), make_agent(name, env)

    def interrupt(step):
        if step == 130:
            evaluate(probed, other_env, 1)
            probe(probed, other_env)

    assert actions_of(probed, env, 500, between=interrupt) == actions_of(plain, env, 500)


@pytest.mark.parametrize("name", [*LEARNERS, "dyna-q:over=moves"])
def test_a_stored_or_copied_agent_learns_on_as_it_would_have(make, train, actions_of, tmp_path, name):
    env = make("OrangeBoostSmall", marks=2)
    agent = train(name, env, 1000)
    agent.save(tmp_path)
    loaded, copied = type(agent).load(tmp_path, env), copy.deepcopy(agent)
    assert loaded.explain() == agent.explain()
    assert actions_of(loaded, env, 600) == actions_of(copied, env, 600) == actions_of(agent, env, 600)


def test_the_stored_sample_still_loads(make, probe):
    env = make("BerrySmall")
    agent = CausalQAgent.load(SAMPLE, env)
    assert probe(agent, env).score == 1
    assert agent.estimate_effect("use_blue", "reward_blue", given={"near_water": 1}) == pytest.approx(-2, abs=0.1)


def test_a_stored_agent_that_does_not_fit_is_refused(make, tmp_path):
    env, folder = make("BerrySmall"), shutil.copytree(SAMPLE, tmp_path / "agent")
    with pytest.raises(ValueError, match="other observations"):
        CausalQAgent.load(folder, make("BerrySmall", marks=1))
    with pytest.raises(ValueError, match="holds a CausalQAgent, not a QAgent"):
        QAgent.load(folder, env)
    with np.load(folder / "agent.npz") as stored:
        arrays = dict(stored)
    arrays["histories"]["trials"] = 10**6
    np.savez(folder / "agent.npz", **arrays)
    with pytest.raises(ValueError, match="is damaged"):
        CausalQAgent.load(folder, env)
    (folder / "agent.npz").write_bytes((SAMPLE / "agent.npz").read_bytes()[:500])
    with pytest.raises(ValueError, match="damaged"):
        CausalQAgent.load(folder, env)
    (folder / "agent.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(ValueError, match="format 99"):
        CausalQAgent.load(folder, env)


@pytest.mark.parametrize("name", LEARNERS)
def test_the_source_preset_has_the_plans_numbers(make, name):
    settings = make_agent(name, make("BerrySmall"), preset="source").settings
    names = ("epsilon", "epsilon_decay", "epsilon_min", "learning_rate", "discount")
    assert [settings[name] for name in names] == [0.1, 0.995, 0.01, 0.1, 0.95]


def test_exploration_decays_by_the_tick_however_many_bodies_there_are(train):
    agent = train("q", berry_gym.parallel_env("BerrySmall", agents=5), 100, preset="source")
    assert agent.epsilon == pytest.approx(0.1 * 0.995**100)


def test_a_move_is_backed_up_by_the_textbook_rule():
    agent = make_agent("q", gym.make("FrozenLake-v1"), learning_rate=0.5, discount=0.9)
    agent.learn(Transition(14, 2, 1.0, 15, True, False))
    agent.learn(Transition(13, 2, 0.0, 14, False, True))
    assert list(agent._moves.q.values()) == pytest.approx([0.5, 0.5 * 0.9 * 0.5])


def test_over_moves_dyna_solves_a_foreign_env_before_q_does(train):
    env = gym.make("CliffWalking-v1", max_episode_steps=200)
    early = {name: evaluate(train(name, env, 4000), env, 1).mean_reward for name in ("q", "dyna-q")}
    assert early["q"] < early["dyna-q"] == -13


@pytest.mark.slow
def test_over_moves_q_solves_a_foreign_env_in_the_end(train):
    env = gym.make("CliffWalking-v1", max_episode_steps=200)
    assert evaluate(train("q", env, 40_000), env, 1).mean_reward == -13


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Blackjack-v1", "minigrid:MiniGrid-Empty-5x5-v0"])
def test_over_moves_it_tells_the_states_of_any_numeric_space_apart(train, env_id):
    assert len(train("q", gym.make(env_id), 300)._moves.q) > 20


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("q:preset=sauce", {}, "Did you mean 'source'"),
        ("q:epsilon=2", {}, "epsilon must be a number from 0 to 1"),
        ("dyna-q:planning=1.5", {}, "planning must be a whole number"),
        ("q:planning=5", {}, "setting 'planning'"),
        ("q:over=objects", {"observation": "blind"}, "sees none here"),
        ("causal-q", {"observation": "polar"}, "sees none here"),
        ("regression:over=moves", {}, "Only q and dyna-q"),
    ],
)
def test_a_bad_setting_is_refused(make, name, arguments, message):
    with pytest.raises(ValueError, match=message):
        make_agent(name, make("BerrySmall", **arguments))


def test_bad_input_is_refused_and_teaches_nothing(make, bite):
    env = make("BerrySmall")
    agent, good = make_agent("causal-q", env), bite(env.unwrapped.legend, "red", 1)
    with pytest.raises(ValueError, match="not an array of shape"):
        agent.act(good.observation[:-1])
    with pytest.raises(ValueError, match="Bodies are numbered from 0"):
        agent.act(good.observation, body=-1)
    with pytest.raises(ValueError, match="finite"):
        agent.learn(good._replace(reward=float("nan")))
    with pytest.raises(ValueError, match="for each of its 2 actions"):
        agent.learn_many(Transition([good.observation] * 2, [3, 3], [1.0], [good.observation] * 2, [0, 0], [0, 0]))
    assert not agent.causal_graph().edges
    assert agent.act(np.full(len(good.observation), np.nan)) in range(4)
    assert agent.act_many([], []).shape == (0,)


class Shuffled(SpacesOnlyEnv):
    """Its observations, and its legend's features, are in another order."""

    def __init__(self, env):
        super().__init__(env)
        order = np.random.default_rng(0).permutation(len(self.legend.features))
        features = tuple(np.array(self.legend.features)[order].tolist())
        self.legend = replace(self.legend)
        vars(self.legend)["features"] = features
        self.reset = lambda seed=None, options=None: (env.reset(seed=seed)[0][order], {})
        self.step = lambda action: ((step := env.step(action))[0][order], *step[1:4], {})


@pytest.mark.parametrize("name", [*LEARNERS, "greedy:fair=true"])
@pytest.mark.parametrize("world", ["OrangeBoostSmall", "DrunkDwarf"])
def test_it_reads_an_observation_by_the_legends_names_and_not_by_offsets(make, actions_of, name, world):
    plain, shuffled = (wrapper(make(world, marks=2)) for wrapper in (SpacesOnlyEnv, Shuffled))
    assert actions_of(make_agent(name, shuffled), shuffled, 300) == actions_of(make_agent(name, plain), plain, 300)


def test_an_estimator_that_does_not_say_what_changed_is_asked_again_about_every_kind(make, bite):
    class Gloomy(QAgent):
        mood = 1

        def estimate(self, kind, situation):
            return self.mood

        def update(self, kind, situation, advantage):
            self.mood = advantage

    env = make("BerrySmall")
    agent, legend = Gloomy(env, epsilon=0, curiosity=0), env.unwrapped.legend
    red = bite(legend, "red", 0).observation
    assert agent.act(red, body=0) == legend.actions.index("use")
    agent.learn(bite(legend, "blue", -2, body=1))
    assert agent.act(red, body=2) != legend.actions.index("use")


def test_an_estimator_whose_tables_would_not_be_saved_is_neither_saved_nor_loaded_empty(make, tmp_path):
    class Forgetful(QAgent):
        latest = 0

        def update(self, kind, situation, advantage):
            self.latest = advantage

    class Counting(QAgent):
        steps = 0

        def learn_steps(self, steps, transitions):
            self.steps += len(steps)

        def estimate(self, kind, situation):
            return self.steps

    class Careful(Forgetful):
        def state_dict(self):
            return super().state_dict() | {"latest": self.latest}

        def load_state_dict(self, stored):
            super().load_state_dict(stored)
            self.latest = stored["latest"]

    env = make("BerrySmall")
    (agent := Careful(env)).update("red", frozenset(), 3)
    agent.save(tmp_path / "Careful")
    with pytest.raises(ValueError, match="was not saved"):
        Forgetful.load(tmp_path / "Careful", env)
    for cls in (Forgetful, type("More", (Careful,), {"update": Forgetful.update}), Counting):
        with pytest.raises(ValueError, match="a save would leave out"):
            cls(env).save(tmp_path / "unsaved")
    assert not (tmp_path / "unsaved").exists()
    with pytest.warns(UserWarning, match="a save would leave out"):
        assert Runner(env, Forgetful(env)).run(steps=5, out=tmp_path / "run").status == "finished"
    assert not (tmp_path / "run" / "agent").exists()
    assert Careful.load(tmp_path / "Careful", env).latest == 3
