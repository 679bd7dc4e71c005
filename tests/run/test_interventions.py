"""A replay is the stored episode, or a refusal."""

import json
from pathlib import Path

import gymnasium as gym
import pytest

import berry_gym
from berry_gym import Runner, make_agent
from berry_gym.callbacks import TensorBoardLogger
from berry_gym.cli import main
from berry_gym.run.replay import episode_gif, replay_steps
from berry_gym.truth.replay import Change

ID = "BerryGym/BerrySmall-v0"
ARGUMENTS = {"red_rate": 1, "ticks": 40}
RICHER = Change(constants={"red_gain": 50})
ENVS = {
    "one": lambda: gym.make(ID, **ARGUMENTS),
    "population": lambda: berry_gym.parallel_env(ID, agents=2, **ARGUMENTS),
    "batch": lambda: gym.make_vec(ID, 2, **ARGUMENTS),
    "copies": lambda: gym.make_vec(ID, 2, vectorization_mode="sync", **ARGUMENTS),
}


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def once(hook, env, change):
    """A callback that intervenes at its first call."""
    waiting = [copy.unwrapped for copy in getattr(env.unwrapped, "envs", [env])]

    def intervene(self, record):
        while waiting:
            waiting.pop().intervene(change)

    return type("Once", (), {hook: intervene})()


def replayed_reward(recording):
    *_, adapter = replay_steps(recording, None)
    return adapter.reward


@pytest.mark.parametrize("sort", ENVS)
@pytest.mark.parametrize("hook", ["on_step", "on_episode_end"])
def test_after_a_change_of_the_rules_each_episode_replays_to_its_reward_or_is_refused(sort, hook):
    env = ENVS[sort]()
    result = Runner(env, make_agent("random", env)).run(6, out="run", callbacks=[once(hook, env, RICHER)])
    stored = berry_gym.load("run")
    changed_during = getattr(env, "num_envs", 1) if hook == "on_step" else 0
    for episode in range(changed_during):
        with pytest.raises(ValueError, match=f"Episode {episode} .* intervene"):
            stored.recording(episode)
    rewards = result.episodes.reward.tolist()[changed_during:]
    assert [replayed_reward(stored.recording(n)) for n in range(changed_during, 6)] == pytest.approx(rewards)
    assert max(rewards) > 2
    assert replayed_reward(result.last) == pytest.approx(rewards[-1])


def test_a_change_holds_for_its_own_level_alone():
    levels = [ENVS["one"](), ENVS["one"]()]
    callbacks = [once("on_episode_end", levels[0], RICHER)]
    result = Runner(levels, make_agent("random", levels[0])).run(2, out="run", callbacks=callbacks)
    rewards = [berry_gym.watch("run", episode=episode).reward for episode in range(4)]
    assert rewards == pytest.approx(result.episodes.reward.tolist())
    stored = berry_gym.load("run")
    assert [stored.env_of(episode) == stored.record["levels"][0] for episode in range(4)] == [True, False, True, True]


def test_a_change_of_one_copy_alone_leaves_no_false_replay():
    env = ENVS["copies"]()
    Runner(env, make_agent("random", env)).run(4, out="run", callbacks=[once("on_episode_end", env.envs[1], RICHER)])
    with pytest.raises(ValueError, match="intervene"):
        berry_gym.load("run").recording(3)


class SkipFrames(gym.Wrapper):
    def step(self, action):
        _, reward, *_ = self.env.step(0)
        observation, more, *rest = self.env.step(action)
        return observation, reward + more, *rest


class Rewind:
    def on_run_start(self, record):
        self.env = record.env.unwrapped

    def on_step(self, step):
        if step.total_steps == 1:
            self.snapshot = self.env.snapshot()
        if step.total_steps == 5:
            self.env.restore(self.snapshot)


@pytest.mark.parametrize("way", ["intervene", "restore", "skip frames", "change rewards"])
def test_nothing_shows_an_episode_that_did_not_happen(way, capsys):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    bare = ENVS["one"]()
    env, callbacks = {
        # This change leaves the reward as it is, so that comparing rewards would not show it.
        "intervene": (bare, [once("on_step", bare, Change(variables={"health": 99}))]),
        "restore": (bare, [Rewind()]),
        "skip frames": (SkipFrames(bare), []),
        "change rewards": (gym.wrappers.TransformReward(bare, lambda reward: reward + 1), []),
    }[way]
    Runner(env, make_agent("q", env)).run(1, out="run", decisions=True, callbacks=[*callbacks, TensorBoardLogger()])
    for show in (berry_gym.watch, berry_gym.collect):
        with pytest.raises(ValueError, match=r"Episode 0 .* cannot be replayed"):
            show("run")
    for options in (["--json"], ["--gif", "a.gif"], ["--html", "a.html"], ["--without", "toxic"]):
        assert main(["replay", "run", *options]) == 1
        printed = capsys.readouterr()
        assert (printed.out, "cannot be replayed" in printed.err) == ("", True)
    assert [path.name for path in Path().iterdir()] == ["run"]
    assert EventAccumulator("run/tensorboard").Reload().Tags()["images"] == []
    assert berry_gym.load("run").why(2)["Step in the episode"] == 2


def test_a_gif_is_made_only_of_a_replay_that_earns_the_episodes_reward():
    env = gym.make(ID, ticks=3)
    result = Runner(env, make_agent("random", env)).run(1)
    assert episode_gif(result.last, result.mean_reward).startswith(b"GIF8")
    assert episode_gif(result.last, result.mean_reward + 1) is None


def test_explain_grades_against_the_rules_that_held_at_the_end(capsys):
    env = ENVS["one"]()
    callbacks = [once("on_episode_end", env, Change(rules={"toxic": None}))]
    Runner(env, make_agent("counting", env)).run(2, out="run", callbacks=callbacks)
    assert main(["explain", "run", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["true"] == sorted(map(list, env.unwrapped.truth.graph().edges))
    assert not env.unwrapped.truth.graph().has_edge("near_water", "reward_blue")


def test_replay_writes_over_a_gif_and_over_nothing_else(capsys):
    env = gym.make(ID, ticks=3)
    Runner(env, make_agent("random", env)).run(1, out="run")
    record = Path("run/run.json").read_bytes()
    assert main(["replay", "run", "--gif", "run/run.json"]) == 1
    assert "is not a GIF" in capsys.readouterr().err
    assert Path("run/run.json").read_bytes() == record
    assert [main(["replay", "run", "--gif", "new/a.gif"]) for _ in range(2)] == [0, 0]
