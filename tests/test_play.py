"""One contract, whichever way an agent is played."""

import re
from contextlib import closing, contextmanager
from typing import ClassVar

import gymnasium as gym
import numpy as np
import pytest
from pettingzoo.utils import BaseWrapper

import baselines
import berry_gym
from berry_gym import Change, Runner, evaluate, make_agent
from berry_gym.cli import main
from berry_gym.study.measures import measure
from berry_gym.study.run import Group, Setting
from berry_gym.worlds import mystery

ID = "BerryGym/BerrySmall-v0"


class Unfreezable:
    """Writes a letter for each call."""

    made: ClassVar[list] = []

    def __init__(self, env=None, *, seed=0):
        self.calls = []
        self.made.append(self)

    def begin(self, total_steps):
        self.calls.append("B")

    def act(self, observation, body=0):
        self.calls.append("a")
        return 1

    def learn(self, transition):
        assert type(transition.action) is int and type(transition.terminated) is bool
        self.calls.append("l")

    def end_episode(self):
        self.calls.append("e")

    def end_run(self):
        self.calls.append("R")

    def close(self):
        self.calls.append("C")

    def save(self, folder):
        pass

    @classmethod
    def load(cls, folder, env):
        return cls()


class Counting(Unfreezable):
    @contextmanager
    def frozen(self):
        self.calls.append("<")
        yield
        self.calls.append(">")


def single(**arguments):
    return gym.make(ID, **{"ticks": 3} | arguments)


def pair():
    return berry_gym.parallel_env(ID, 2, ticks=3)


def in_compare(cls, folder):
    berry_gym.compare([cls], [single()], seeds=1, steps=6, episodes=2, out=folder, workers=1)


def in_the_study(cls, folder):
    setting = Setting("", "BerrySmall", {"ticks": 3}, bodies=2, episodes=2)
    measure(setting, Group("", cls), 0, ["probe"], [])


def in_a_stored_run(cls, folder):
    Runner(single(), cls()).run(1, out=folder)
    assert main(["replay", str(folder), "--policy", "--without", "toxic", "--json"]) == 0


ONE, TWO, PROBES = "(al){3}e", "(aall){3}e", "<((al){10}e)+>"
WAYS = {
    "Runner": (lambda cls, _: Runner(single(), cls()).run(2), f"B({ONE}){{2}}R"),
    "Runner, cut": (lambda cls, _: Runner(single(), cls()).run(steps=4), f"B{ONE}aleR"),
    "Runner, population": (lambda cls, _: Runner(pair(), cls()).run(2), f"B({TWO}){{2}}R"),
    "Runner, AEC": (lambda cls, _: Runner(berry_gym.aec_env(ID, 2, ticks=3), cls()).run(1), f"B{TWO}R"),
    "pupil": (lambda cls, _: Runner(single(), cls()).run(1, teacher=[0, 0, 0]), "BllleR"),
    "teacher": (lambda cls, _: Runner(single(), make_agent("random", single())).run(1, teacher=cls()), f"<{ONE}>"),
    "evaluate": (lambda cls, _: evaluate(cls(), single(), 2), f"<({ONE}){{2}}>"),
    "evaluate, population": (lambda cls, _: evaluate(cls(), pair(), 1), f"<{TWO}>"),
    "evaluate, batch": (lambda cls, _: evaluate(cls(), gym.make_vec(ID, 2, ticks=3), 3), f"<{TWO}{ONE}>"),
    "probe": (lambda cls, _: single().truth.probe(cls()), PROBES),
    "probe, by act": (lambda cls, _: pair().truth.probe((agent := cls()).act, agent.end_episode), PROBES),
    "probe, wrapped": (lambda cls, _: (env := single()).truth.probe(cls(), through=gym.Wrapper(env)), PROBES),
    "replay": (lambda cls, _: single().truth.replay(0, policy=cls()), f"<{ONE}>"),
    "replay, population": (lambda cls, _: pair().truth.replay(0, policy=cls()), f"<{TWO}>"),
    "counterfactual": (lambda cls, _: single().truth.counterfactual(Change(), 0, policy=cls()), f"(<{ONE}>){{2}}"),
    "episode_effect": (lambda cls, _: single().truth.episode_effect(Change(), cls(), episodes=2), f"(<{ONE}>){{4}}"),
    "collect": (lambda cls, _: berry_gym.collect(single(), cls(), steps=4), f"<{ONE}ale>"),
    "replay --policy": (in_a_stored_run, f"(<{ONE}>){{2}}C"),
    "compare": (in_compare, f"B({ONE}){{2}}R{PROBES}<({ONE}){{2}}>C"),
    "study": (in_the_study, f"B({TWO}){{2}}R{PROBES}C"),
}


@pytest.fixture
def no_page(monkeypatch):
    monkeypatch.setattr("berry_gym.benchmark.scorecard.Scorecard.write", lambda card: None)


@pytest.mark.parametrize("way", WAYS)
def test_every_way_in_makes_the_documented_calls(way, tmp_path, no_page):
    call, contract = WAYS[way]
    call(Counting, tmp_path)
    assert re.fullmatch(contract, "".join(Counting.made[-1].calls))


@pytest.mark.parametrize("way", WAYS)
def test_an_agent_without_frozen_is_given_no_step_of_a_test(way, tmp_path, no_page):
    call, contract = WAYS[way]
    call(Unfreezable, tmp_path)
    unheard = re.sub("<(.*?)>", lambda test: test[1].replace("l", ""), contract)
    assert re.fullmatch(unheard, "".join(Unfreezable.made[-1].calls))


def test_the_protocol_is_a_type():
    assert isinstance(Counting(), berry_gym.Agent)
    assert not isinstance(single(), berry_gym.Agent)


@pytest.mark.parametrize("way", ["Runner, population", "evaluate, batch", "replay, population", "study"])
def test_a_subclass_is_not_skipped_by_the_act_many_that_it_inherits(way, tmp_path):
    calls = []

    class Mine(baselines.QAgent):
        def __init__(self, env=None, *, seed=0):
            super().__init__(single())

        def act(self, observation, body=0):
            calls.append("a")
            return super().act(observation, body)

        def learn(self, transition):
            calls.append("l")
            super().learn(transition)

    WAYS[way][0](Mine, tmp_path)
    assert "".join(calls).startswith("aall" * 3)


@pytest.mark.parametrize("name", ["causal-q", "random", "counting"])
def test_no_change_is_the_same_episode_for_an_agent_that_draws_noise(name):
    env = gym.make(ID)
    agent = make_agent(name, env)
    Runner(env, agent).run(2)
    for seed in range(4):
        assert env.truth.counterfactual(Change(), seed, policy=agent).diverges_at is None
        with agent.frozen():
            assert env.truth.counterfactual(Change(), seed, policy=agent.act).diverges_at is None


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
@pytest.mark.parametrize("vectors", ["vector_entry_point", "sync"])
def test_a_batch_scores_the_episodes_that_one_env_does(mode, vectors):
    heard = []

    class Walker(Counting):
        def act(self, observation, body=0):
            return int(abs(observation).sum() * 7 + observation[0] * 991) % 4

        def learn(self, transition):
            heard.append((transition.observation.tobytes(), transition.next_observation.tobytes(), *transition[4:6]))

    world = {"id": ID, "width": 7, "height": 7, "red_rate": 1, "hunger": 5, "ticks": 24}
    alone = evaluate(Walker(), gym.make(**world), 7).episodes.drop(columns="seconds")
    steps = sorted(heard)
    heard.clear()
    autoreset = {"autoreset_mode": mode}
    arguments = {"vector_kwargs": autoreset} if vectors == "sync" else autoreset
    batch = gym.make_vec(**world, num_envs=3, vectorization_mode=vectors, **arguments)
    assert evaluate(Walker(), batch, 7).episodes.drop(columns="seconds").equals(alone)
    assert sorted(heard) == steps
    assert alone.steps.nunique() > 1


def test_a_batch_whose_copies_share_one_seed_is_refused():
    with pytest.raises(TypeError, match='vectorization_mode="sync"'):
        evaluate(Counting(), gym.make_vec("CartPole-v1", 2))


def test_a_limit_that_is_set_at_reset_holds():
    env = gym.make("minigrid:BabyAI-GoToSeq-v0")
    result = evaluate(Counting(), env, 1, seed=1)
    assert result.steps == env.unwrapped.max_steps > 1000


class Buffered(gym.Env):
    """Writes each observation into one array, and has no spec."""

    observation_space = gym.spaces.Box(0, 2000, (1,))
    action_space = gym.spaces.Discrete(2, start=1)

    def reset(self, *, seed=None, options=None):
        self.buffer = np.zeros(1, np.float32)
        return self.buffer, {}

    def step(self, action):
        self.buffer += 1
        return self.buffer, 0, False, False, {}


def test_a_reused_buffer_does_not_change_what_was_seen_and_a_wrappers_limit_holds():
    agent = Counting()
    heard = []
    agent.learn = heard.append
    Runner(gym.wrappers.TimeLimit(Buffered(), 1100), agent).run(1)
    assert [(step.observation[0], step.next_observation[0]) for step in heard] == [(n, n + 1) for n in range(1100)]


def test_agents_that_take_turns_are_refused():
    turns = BaseWrapper(berry_gym.aec_env(ID))
    turns.metadata = {}
    with pytest.raises(TypeError, match="take turns"):
        Runner(turns, Counting())


def test_scoring_on_the_training_env_in_mid_episode_is_refused_and_the_episode_is_unharmed():
    env = single(ticks=5)

    class Peek:
        def on_step(self, step):
            if step.total_steps == 2:
                with pytest.raises(RuntimeError, match="in the middle of an episode"):
                    evaluate(Counting(), env, 1, max_steps=1)
                assert env.view.tick == 2

        def on_episode_end(self, record):
            evaluate(Counting(), env, 1)

    result = Runner(env, Counting()).run(2, callbacks=[Peek()])
    assert result.episodes[["steps", "ending"]].to_numpy().tolist() == [[5, "truncated"], [5, "truncated"]]


@pytest.mark.parametrize("name", ["q", "causal-q", "greedy:fair=true", "counting"])
def test_a_wrapper_that_changes_what_the_legend_describes_is_refused(name):
    with pytest.raises(ValueError, match="RescaleObservation changes them"):
        make_agent(name, gym.wrappers.RescaleObservation(single(), np.float32(0), np.float32(1)))
    with pytest.raises(ValueError, match="NormalizeObservation changes them"):
        make_agent(name, gym.wrappers.vector.NormalizeObservation(gym.make_vec(ID, 2)))


def test_a_wrapper_that_keeps_the_legend_true_is_allowed():
    flat = gym.wrappers.FlattenObservation(single(ticks=50))
    rewards = [Runner(env, make_agent("q", env)).run(3).episodes.reward.tolist() for env in (flat, single(ticks=50))]
    assert rewards[0] == rewards[1]
    scaled = gym.wrappers.RescaleObservation(single(), np.float32(0), np.float32(1))
    assert Runner(scaled, make_agent("q:over=moves", scaled)).run(1).steps == 3
    with pytest.raises(ValueError, match="the same wrappers"):
        evaluate(make_agent("q:over=moves", single()), scaled)


WAYS_TO_PLAY = [
    lambda agent, env: Runner(env, agent).run(1),
    lambda agent, env: Runner(env, Counting()).run(1, teacher=agent),
    lambda agent, env: evaluate(agent, env, 1),
    lambda agent, env: berry_gym.watch(agent, env),
    lambda agent, env: berry_gym.collect(env, agent, steps=3),
    lambda agent, env: env.truth.replay(0, policy=agent),
    lambda agent, env: env.truth.probe(agent.act),
]


@pytest.mark.parametrize("name", ["q", "causal-q", "dqn", "counting", "greedy:fair=true", "random", Counting])
def test_an_agent_on_another_world_with_as_many_features_is_refused(name):
    agent = make_agent(name, single())
    dwarf = gym.make("BerryGym/DrunkDwarf-v0")
    assert dwarf.observation_space == single().observation_space
    for way in WAYS_TO_PLAY:
        with pytest.raises(ValueError, match="made for other observations or actions: it expects"):
            way(agent, dwarf)
    assert Runner(single(harm=-5), agent).run(1).steps == 3


def test_an_agent_of_a_users_own_keeps_to_its_first_world_unless_it_needs_no_env():
    class Spinning:
        def act(self, observation, body=0):
            return 1

        def learn(self, transition):
            """It learns nothing."""

    class AnyWorld(Counting):
        made_for = None

    dwarf = gym.make("BerryGym/DrunkDwarf-v0", ticks=3)
    for agent in (Spinning(), AnyWorld()):
        assert evaluate(agent, single(), 1).steps == evaluate(agent, dwarf, 1).steps == 3
    Runner(single(), agent := Counting(single())).run(1)
    with pytest.raises(ValueError, match="made for other observations"):
        evaluate(agent, dwarf)


def test_padded_worlds_share_an_agent():
    both = ["BerrySmall", "DrunkDwarf"]
    levels = [gym.make(f"BerryGym/{name}-v0", pad_to=both, ticks=3) for name in both]
    assert Runner(levels, make_agent("q", levels[0])).run(1).steps == 6


def test_copies_in_other_processes_have_their_legend():
    agent = make_agent("q", single())
    with closing(gym.make_vec(ID, 1, vectorization_mode="async", ticks=1200, hunger=0)) as envs:
        assert evaluate(agent, envs, 1).steps == 1200
    wrappers = [gym.wrappers.NormalizeObservation]
    with closing(gym.make_vec(ID, 1, "async", wrappers=wrappers)) as envs, pytest.raises(ValueError, match="changes"):
        make_agent("q", envs)
    with closing(gym.make_vec("CartPole-v1", 1, vectorization_mode="async")) as envs:
        assert evaluate(make_agent("random", envs), envs, 1).steps > 0
        with pytest.raises(ValueError, match="not one of berry-gym's worlds"):
            evaluate(agent, envs)


def test_a_saved_network_on_another_world_is_refused(tmp_path):
    make_agent("dqn", single()).save(tmp_path)
    with pytest.raises(ValueError, match="made for other observations"):
        baselines.DqnAgent.load(tmp_path, gym.make("BerryGym/DrunkDwarf-v0"))


def test_an_agents_seed_does_not_give_away_the_rules(tmp_path, no_page):
    guesses = []

    def guesser(env, *, seed):
        guesses.append(mystery(seed).rules == env.unwrapped.world.rules)
        return Counting()

    berry_gym.compare([guesser], abilities=["unseen-rules"], seeds=3, steps=2, episodes=1, out=tmp_path, workers=1)
    setting = Setting("", "Mystery", bodies=1, seeded="rules_seed")
    for seed in range(1000, 1003):
        measure(setting, Group("", guesser), seed, [], [])
    assert len(guesses) >= 6
    assert np.mean(guesses) < 0.5  # Some worlds are common, so a guess can be lucky.
