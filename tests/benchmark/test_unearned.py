"""Agents and calls that would get a score without the ability."""

import contextlib
import copy
import json
import logging
import os
import pickle

import gymnasium as gym
import numpy as np
import pytest

import berry_gym
from baselines import QAgent
from berry_gym.benchmark.report import PICKED_SEEDS_NOTE, RETRIED_NOTE, Report
from berry_gym.cli.benchmarks import _show


class Eater:
    """Walks to a blue berry and eats it, if it `wants` it."""

    def __init__(self, env, *, seed):
        self.features = berry_gym.interface(env).legend.features
        self.is_frozen = False
        self.episodes = 0

    def blue(self, observation, feature):
        return observation[self.features.index(f"blue_{feature}")]

    def wants(self, observation):
        return True

    def act(self, observation, body=0):
        if not (self.blue(observation, "seen") and self.wants(observation)):
            return 1
        if self.blue(observation, "here"):
            return 3
        return 0 if self.blue(observation, "forward") > 0 else 1 + int(self.blue(observation, "sideways") > 0)

    def learn(self, transition):
        pass

    def end_episode(self):
        self.episodes += 1

    @contextlib.contextmanager
    def frozen(self):
        self.is_frozen, self.episodes = True, 0
        yield
        self.is_frozen = False


class Counts(Eater):
    """In the table's order, 8 red berries and 24 good blue ones come first."""

    def wants(self, observation):
        return self.episodes < 32


class LearnsFrozen(Eater):
    bad_context = None

    def wants(self, observation):
        return self.blue(observation, "near_water") != self.bad_context

    def learn(self, transition):
        is_hurt = transition.reward < 0 or transition.next_observation[0] < transition.observation[0] - 0.05
        if self.is_frozen and transition.action == 3 and is_hurt:
            self.bad_context = self.blue(transition.observation, "near_water")


class Flaky(Eater):
    def __init__(self, env, *, seed):
        if os.environ["FAILING_SEED"] == str(seed):
            raise RuntimeError("a bad draw")
        super().__init__(env, seed=seed)


@pytest.fixture
def compare(tmp_path, monkeypatch):
    monkeypatch.setattr(Report, "write", lambda _: None)

    def run(agents, seeds, world="BerrySmall", **settings):
        defaults = {"steps": 2, "episodes": 1, "arguments": {"ticks": 8}, "out": tmp_path, "workers": 1}
        return berry_gym.compare(agents, [world], seeds=seeds, **defaults | settings)

    return run


def test_a_seeded_probe_cannot_be_counted_along():
    env = gym.make("BerryGym/BerrySmall-v0")
    probed = env.unwrapped.truth.probe(Counts(env, seed=0), seed=1)
    assert abs(probed.informedness) < 0.4
    assert list(probed.table.worth[probed.table.scored]) == [True] * 24 + [False] * 24


def test_a_probe_does_not_show_what_came_of_a_use():
    env = gym.make("BerryGym/BerrySmall-v0")
    probed = env.unwrapped.truth.probe(LearnsFrozen(env, seed=0))
    assert probed.table.used[probed.table.scored].all()


def test_held_out_episodes_do_not_teach_the_probe(compare):
    assert compare(LearnsFrozen, [0], episodes=4, arguments={}).results.probe.dropna().tolist() == [0.5]


@pytest.mark.filterwarnings("ignore:A run failed")
def test_a_run_that_was_tried_again_is_noted(compare, monkeypatch, capsys):
    monkeypatch.setenv("FAILING_SEED", "1")
    assert len(compare(Flaky, [0, 1]).failures) == 1
    monkeypatch.setenv("FAILING_SEED", "none")
    card = compare(Flaky, [0, 1])
    assert card.failures.empty
    assert RETRIED_NOTE.format("Flaky", 1) in str(card)
    assert card.scores.retried.tolist() == [1, 1, 1]
    assert all(cell.endswith("1 retried, picked seeds)") for cell in card.table().iloc[0, 1:])
    assert "1 retried, picked seeds) &" in card.to_latex()
    _show(card, as_json=True)
    assert json.loads(capsys.readouterr().out)["scores"][0].items() >= {"retried": 1, "picked_seeds": True}.items()


def test_picked_seeds_are_noted(compare):
    card = compare(Eater, [1000, 1002])
    assert card.notes() == [PICKED_SEEDS_NOTE.format("Eater", 1000)] and card.scores.picked_seeds.all()
    card = compare(Eater, 3)
    assert card.notes() == [] and not card.scores.picked_seeds.any()


class Gambler(Eater):
    """Its seed decides whether it follows the rule or its opposite."""

    def __init__(self, env, *, seed):
        super().__init__(env, seed=seed)
        self.is_lucky = seed % 3 == 1

    def wants(self, observation):
        return self.blue(observation, "near_water") != self.is_lucky


class Quitter(Gambler):
    def learn(self, transition):
        assert self.is_lucky


class Sore(Gambler):
    def learn(self, transition):
        assert not self.is_lucky


@pytest.mark.filterwarnings("ignore:A run failed")
def test_a_failed_run_counts_as_the_lower_of_chance_and_the_worst_finished_run(compare):
    card = compare([Quitter, Sore], 3, arguments={"ticks": 40})
    context = card.scores.query("ability == 'context'").set_index("agent")
    assert context.score.to_dict() == pytest.approx({"Quitter": 1 / 3, "Sore": -1})
    assert context[["runs", "failed"]].to_numpy().tolist() == [[1, 2], [2, 1]]
    assert "2 of 3 runs failed" in str(card)
    assert card.paired("Quitter", "Sore").difference[1] == pytest.approx(4 / 3)
    floor, own, ceiling = (card.results.query(who).reward for who in WHO)
    scaled = (own.max() - floor.mean()) / (ceiling.mean() - floor.mean())
    assert card.grid["Quitter"]["foraging"].value == pytest.approx(scaled / 3) and scaled > 0


WHO = ("role == 'floor'", "agent == 'Quitter'", "role == 'ceiling'")
KEEPERS = {
    "agent.table": "class agent(Eater):\n  table = {}\n  def learn(self, step): self.table[len(self.table)] = 1",
    "agent.best": "class agent(Eater):\n  best = None\n  def learn(self, step): agent.best = self.best or 'blue'",
    "__main__.Q": "Q = np.zeros(2)\nclass agent(Eater):\n  def learn(self, step): Q[0] += 1",
    "__main__.seen": "seen = []\nclass agent(Eater):\n  def learn(self, step): seen.append(len(seen))",
    "agent.last": (
        "class agent(Eater):\n  last = None\n  def learn(self, step): self.n += 1\n"
        "  def __init__(self, env, *, seed):\n"
        "    super().__init__(env, seed=seed)\n    self.n, agent.last = agent.last.n if agent.last else 0, self"
    ),
    "__main__.one": "one = QAgent(gym.make('BerryGym/BerrySmall-v0'), seed=0)\nagent = lambda env, seed: one",
}
LEARN = "\nclass agent(Eater):\n  def learn(self, step):\n    "
HARMLESS = {
    "a logger": "log = None" + LEARN + "global log; log = logging.getLogger('mine'); log.debug('a step')",
    "a lazy import": "pd = None"
    + LEARN
    + "global pd, Series; import pandas as pd; from pandas import Series; pd, Series",
    "a log": "log = []" + LEARN + "log.append(step.reward)",
    "a counter": LEARN + "agent.steps += 1\n  steps = 0",
    "a generator": "rng = np.random.default_rng(0)" + LEARN + "rng.random()",
    "a table that is reset": (
        "Q = {}" + LEARN + "Q[len(Q)] = 1\n"
        "  def __init__(self, env, *, seed): super().__init__(env, seed=seed); Q.clear()"
    ),
    "a subclass of ours": "class agent(QAgent): pass",
}


def agent_in(cell):
    names = {"__name__": "__main__", "Eater": Eater, "QAgent": QAgent, "gym": gym, "logging": logging, "np": np}
    exec(cell, names)
    return names["agent"]


def flags_of(card, flag):
    return card.results.query("role == 'agent'")[flag].tolist()


@pytest.mark.parametrize("name", KEEPERS)
def test_what_is_kept_from_run_to_run_labels_the_later_runs_pretrained(compare, name):
    card = compare({"it": agent_in(KEEPERS[name])}, 2)
    assert flags_of(card, "pretrained") == [False, True] and card.scores.pretrained.all()
    assert f"it is labelled pretrained: an earlier run changed {name}." in card.notes()


def test_a_table_is_noticed_under_another_label_and_in_another_folder(compare, tmp_path):
    first = agent_in(KEEPERS["agent.table"].replace("table", "shared"))
    card = compare({"first": first, "second": type("Second", (first,), {})}, 1, out=tmp_path / "a")
    assert flags_of(card, "pretrained") == [False, True]
    assert flags_of(compare(first, 1, out=tmp_path / "b"), "pretrained") == [True]


@pytest.mark.parametrize("name", HARMLESS)
def test_harmless_state_earns_no_label(compare, name):
    card = compare({"it": agent_in(HARMLESS[name])}, 2)
    assert card.notes() == [] and flags_of(card, "pretrained") == [False, False]


class Peeker(Eater):
    def __init__(self, env, *, seed, peek):
        super().__init__(env, seed=seed)
        self.env = env
        self.peek = peek

    def end_episode(self):
        self.peek(self.env)


@pytest.mark.parametrize(
    ("member", "peek"),
    [
        ("truth", lambda env: env.unwrapped.truth),
        ("view", lambda env: env.get_wrapper_attr("view")),
        ("world", lambda env: copy.deepcopy(env).unwrapped.world),
        ("_simulation", lambda env: env.unwrapped._simulation),
        ("step", lambda env: env.step),
        (None, lambda env: (env.action_space.sample(), env.unwrapped.legend, env.metadata, pickle.dumps(env))),
    ],
)
def test_an_agent_that_reads_the_world_is_labelled_privileged(compare, member, peek):
    card = compare({"it": lambda env, seed: Peeker(env, seed=seed, peek=peek)}, 1)
    assert flags_of(card, "privileged") == [bool(member)]
    assert card.notes() == ([f"it is labelled privileged: it used the env's {member}."] if member else [])


def test_the_seed_of_a_mysterys_rules_is_not_in_the_spec_that_an_agent_gets(compare):
    specs = []
    card = compare({"it": lambda env, seed: specs.append(env.spec) or Eater(env, seed=seed)}, 1, "Mystery")
    assert (specs[-1].id, specs[-1].kwargs, card.notes()) == ("BerryGym/Mystery-v0", {}, [])


@pytest.mark.slow
def test_no_shipped_agent_subclass_or_sb3_model_gets_a_label_that_it_has_not_earned(compare):
    from stable_baselines3 import DQN, PPO
    from stable_baselines3.common.callbacks import StopTrainingOnMaxEpisodes

    import baselines
    from berry_gym.agents.registry import agent_names, resolve

    agents = {name: name for name in agent_names()}
    for name in ("causal-planner", "dqn", "recurrent-ppo", "random", "nars"):
        agents[f"my {name}"] = type("Mine", (resolve(name)[0],), {"__module__": __name__})
    agents["on the env"] = lambda env, seed: baselines.from_sb3(PPO("MlpPolicy", env, seed=seed))
    routine = {"normalize": True, "callbacks": [StopTrainingOnMaxEpisodes(99)], "learning_starts": 4, "buffer_size": 99}
    agents["stock"] = baselines.sb3_agent(DQN, **routine)
    card = compare(agents, 2, steps=60, arguments={"ticks": 30})
    assert card.notes() == []


class Restores(LearnsFrozen):
    @contextlib.contextmanager
    def frozen(self):
        with super().frozen():
            yield
        self.bad_context = None


class Wanders(Eater):
    """It is frozen, but neither repeats its random numbers nor ignores rewards within an episode."""

    def __init__(self, env, *, seed):
        super().__init__(env, seed=seed)
        self.rng = np.random.default_rng(seed)
        self.last_reward = 0

    def wants(self, observation):
        return self.rng.random() < 0.8 and self.last_reward >= 0

    def learn(self, transition):
        self.last_reward = transition.reward

    def end_episode(self):
        self.last_reward = 0


def test_a_frozen_that_learns_from_rewards_is_labelled_not_frozen(compare):
    card = compare([LearnsFrozen, Restores, Wanders], 1, arguments={})
    assert [card.label(agent) for agent in card.agents] == [
        "LearnsFrozen (not frozen)",
        "Restores (not frozen)",
        "Wanders",
    ]
