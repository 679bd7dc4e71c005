"""The Runner on a vector env."""

from types import SimpleNamespace

import gymnasium as gym
import pytest

import berry_gym
from berry_gym import Runner, make_agent
from berry_gym.run.replay import replay_steps

DWARF = "BerryGym/DrunkDwarf-v0"


class Reflex:
    """Its action depends on the observation alone, so an episode goes the same way wherever it is played."""

    def __init__(self):
        self.learned = 0

    def act(self, observation, body=0):
        return (0, 0, 1, 3, 2, 0, 3)[int(abs(observation).sum() * 997) % 7]

    def learn(self, transition):
        self.learned += 1


class Diary:
    def __init__(self):
        self.events = {}

    def on_step(self, record):
        self.events.setdefault(record.episode, []).append((record.transition.reward, record.info["events"]))


@pytest.mark.parametrize(
    "mode",
    [{}, {"autoreset_mode": "SameStep"}, {"autoreset_mode": "Disabled"}, {"vectorization_mode": "sync"}],
    ids=str,
)
def test_a_batch_plays_the_episodes_of_one_env_and_callbacks_get_the_same(mode):
    def run(env):
        result = Runner(env, Reflex()).run(episodes=7, seed=2, callbacks=[diary := Diary()])
        return result.episodes.drop(columns="seconds").to_csv(), diary.events

    world = {"id": "BerryGym/BerrySmall-v0", "ticks": 40}
    assert run(gym.make_vec(num_envs=3, **world, **mode)) == run(gym.make(**world))


@pytest.mark.parametrize("steps", [2, 100, 301])
def test_the_budget_counts_the_steps_of_all_copies_exactly(steps):
    result = Runner(gym.make_vec(DWARF, 8, ticks=20), agent := Reflex()).run(steps=steps)
    assert agent.learned == result.steps == result.episodes.steps.sum() == steps


def test_q_learns_on_a_batch_whose_episodes_end_at_different_times_and_each_replays(tmp_path):
    envs = gym.make_vec(DWARF, 16)
    result = Runner(envs, agent := make_agent("q", envs)).run(episodes=48, out=tmp_path, decisions=True)
    assert result.episodes.steps.nunique() > 10
    assert berry_gym.evaluate(agent, gym.make(DWARF), 5).success_rate == 1
    stored = berry_gym.load(tmp_path)
    for row in result.rows[::5]:
        *_, last = replay_steps(stored.recording(row.episode), None)
        assert (last.reward, len(stored.decisions(row.episode))) == (row.reward, row.steps)


def test_a_privileged_agent_is_refused():
    with pytest.raises(ValueError, match="cannot play a batch"):
        Runner(gym.make_vec(DWARF, 2), make_agent("oracle", gym.make(DWARF)))


def test_on_tick_is_called_once_for_all_copies_with_the_steps_so_far():
    ticks = []
    envs = gym.make_vec("BerryGym/BerrySmall-v0", 4)
    Runner(envs, make_agent("random", envs)).run(steps=10, callbacks=[SimpleNamespace(on_tick=ticks.append)])
    assert ticks == [4, 8, 10]
