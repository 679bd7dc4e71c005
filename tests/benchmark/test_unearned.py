"""Agents and calls that would get a score without the ability."""

import contextlib
import os

import gymnasium as gym
import pytest

import berry_gym
from berry_gym.benchmark.report import PICKED_SEEDS_NOTE, RETRIED_NOTE, Report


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

    def run(agent, seeds, episodes=1):
        return berry_gym.compare(
            [agent], ["BerrySmall"], seeds=seeds, steps=2, episodes=episodes, out=tmp_path, workers=1
        )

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
    assert compare(LearnsFrozen, [0], episodes=4).results.probe.dropna().tolist() == [0.5]


@pytest.mark.filterwarnings("ignore:A run failed")
def test_a_run_that_was_tried_again_is_noted(compare, monkeypatch):
    monkeypatch.setenv("FAILING_SEED", "1")
    assert len(compare(Flaky, [0, 1]).failures) == 1
    monkeypatch.setenv("FAILING_SEED", "none")
    card = compare(Flaky, [0, 1])
    assert card.failures.empty
    assert RETRIED_NOTE.format("Flaky", 1) in str(card)


def test_picked_seeds_are_noted(compare):
    assert compare(Eater, [1000, 1002]).notes() == [PICKED_SEEDS_NOTE.format("Eater", 1000)]
    assert compare(Eater, 3).notes() == []
