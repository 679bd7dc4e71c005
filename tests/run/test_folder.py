import json
import os
import resource
import shutil
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import pytest

import berry_gym
from berry_gym import Runner, make_agent
from berry_gym.callbacks import STOP, Callback
from berry_gym.cli import main
from berry_gym.envs.catalogue import rebuild
from berry_gym.run import folder, writer
from berry_gym.run.folder import read_run

SAMPLE = Path(__file__).parent / "sample_run"


def replayed_reward(recording):
    env = rebuild(recording.env)
    env.reset(seed=recording.seed)
    return sum(env.step(action)[1] for action in recording.actions)


def test_every_stored_episode_replays_to_its_stored_reward(tmp_path):
    levels = [gym.make("BerryGym/BerrySmall-v0", red_gain=gain, red_rate=1) for gain in (10, 30)]
    result = Runner(levels, make_agent("random", levels[0])).run(episodes=2, out=tmp_path)
    stored = read_run(tmp_path)
    assert stored.episodes.equals(result.episodes)
    assert [replayed_reward(stored.recording(n)) for n in range(4)] == pytest.approx(result.episodes.reward.tolist())
    assert stored.episodes.reward.abs().sum() > 0


def test_a_folder_in_format_1_is_still_read():
    stored = read_run(SAMPLE)
    assert (stored.record["agent"]["name"], len(stored.episodes)) == ("random", 2)
    assert replayed_reward(stored.recording()) == stored.episodes.reward.iloc[-1]


def test_the_record_holds_settings_seed_versions_and_the_agents_figures(corridor, spy, tmp_path):
    Runner(corridor(), spy()).run(episodes=2, seed=7, out=tmp_path)
    record = json.loads((tmp_path / "run.json").read_text())
    assert (record["format"], record["seed"], record["status"], record["stats"]) == (2, 7, "finished", {"learned": 6})
    assert record["agent"]["settings"] == {"action": 1}
    assert "berry-gym" in record["versions"]
    assert (tmp_path / "agent/learned.txt").read_text() == "6"


def test_each_episode_is_on_disk_as_it_ends(corridor, spy, tmp_path):
    seen = []

    class Peek(Callback):
        def on_episode_end(self, record):
            seen.append((len(read_run(tmp_path).episodes), read_run(tmp_path).result.status))

    Runner(corridor(), spy()).run(episodes=2, out=tmp_path, callbacks=[Peek()])
    assert seen == [(1, "running"), (2, "running")]


def test_a_run_with_no_episode_writes_strict_json(corridor, spy, tmp_path):
    class Never(Callback):
        def on_run_start(self, record):
            return STOP

    agent = spy()
    agent.stats = lambda: {"share": float("nan")}
    Runner(corridor(), agent).run(out=tmp_path, callbacks=[Never()])
    record = json.loads((tmp_path / "run.json").read_text(), parse_constant=pytest.fail)
    assert (record["mean_reward"], record["stats"]) == (None, {"share": None})
    with pytest.raises(ValueError, match="no finished episode"):
        read_run(tmp_path).recording()


def test_an_agent_that_raises_leaves_the_finished_episodes(corridor, spy, tmp_path):
    class Frail(spy):
        def act(self, observation, body=0):
            return 1 // (len(self.learned) < 7)

    with pytest.raises(ZeroDivisionError):
        Runner(corridor(), Frail()).run(out=tmp_path)
    assert (read_run(tmp_path).result.status, len(read_run(tmp_path).episodes)) == ("failed", 2)


def test_a_save_that_fails_half_way_keeps_the_one_before(corridor, spy, tmp_path, monkeypatch):
    class Clumsy(spy):
        def save(self, path):
            super().save(path)
            if self.episodes > 1:
                raise OSError("No space left")

    monkeypatch.setattr(writer, "SAVE_EVERY", 0)
    runner = Runner(corridor(), Clumsy())
    with pytest.raises(OSError, match="final state is not: No space left"), pytest.warns(match="No space left"):
        runner.run(episodes=2, out=tmp_path)
    assert runner.result.episodes.equals(read_run(tmp_path).episodes)
    assert (tmp_path / "agent/learned.txt").read_text() == "3"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["actions.jsonl", "agent", "episodes.csv", "run.json"]


def test_a_folder_that_is_not_empty_is_refused_and_left_alone(corridor, spy, tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(FileExistsError, match="not an empty folder"):
        Runner(corridor(), spy()).run(out=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


def test_a_row_that_a_kill_cut_off_is_dropped(tmp_path):
    killed = shutil.copytree(SAMPLE, tmp_path / "run")
    (killed / "run.json").write_text((killed / "run.json").read_text().replace('"finished"', '"running"'))
    (killed / "episodes.csv").write_text((killed / "episodes.csv").read_text()[:-3])
    assert len(read_run(killed).episodes) == 1


@pytest.mark.parametrize(("text", "message"), [('{"format": 3}', "has format 3"), ('{"form', "is damaged")])
def test_a_newer_or_damaged_record_is_refused_by_name(tmp_path, text, message):
    (tmp_path / "run.json").write_text(text)
    with pytest.raises(ValueError, match=rf"run\.json {message}"):
        read_run(tmp_path)


@contextmanager
def disk_full_at(size):
    """No file can grow past this many bytes."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("size", [0, 20, 200])
def test_after_a_full_disk_at_the_start_the_same_call_runs(corridor, spy, tmp_path, size):
    runner = Runner(corridor(), spy())
    with pytest.raises(OSError, match="too large"), disk_full_at(size):
        runner.run(episodes=2, out=tmp_path)
    assert runner.run(episodes=2, out=tmp_path).episodes.equals(read_run(tmp_path).episodes)


@pytest.mark.filterwarnings("ignore:The agent could not be saved")
def test_after_a_disk_that_fills_in_the_first_episode_the_same_call_runs(corridor, spy, tmp_path):
    class Fill:
        def on_episode_start(self, record):
            stack.enter_context(disk_full_at(0))

    runner = Runner(corridor(), spy())
    with pytest.raises(OSError, match="too large"), ExitStack() as stack:
        runner.run(episodes=2, out=tmp_path, callbacks=[Fill()])
    assert runner.run(episodes=2, out=tmp_path).status == "finished"


def test_a_disk_that_fills_in_mid_row_leaves_the_earlier_episodes_and_the_agent(corridor, spy, tmp_path):
    with pytest.raises(OSError, match="too large"), disk_full_at(2000):
        Runner(corridor(), spy()).run(episodes=100, out=tmp_path)
    stored = read_run(tmp_path)
    assert stored.result.status == "failed"
    assert (tmp_path / "episodes.csv").read_text().endswith("\n")
    assert int((tmp_path / "agent/learned.txt").read_text()) == stored.result.steps + 3 > 30


def test_a_run_goes_on_in_its_folder_after_a_change_of_the_working_folder(corridor, spy, tmp_path, monkeypatch):
    class Wander:
        def on_step(self, step):
            os.chdir(tmp_path / "elsewhere")

    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path)
    Runner(corridor(), spy()).run(episodes=2, out="run", callbacks=[Wander()])
    assert (tmp_path / "run/agent/learned.txt").read_text() == "6"
    assert not any(Path().iterdir())
    stored = read_run("../run")
    os.chdir(tmp_path / "run/agent")
    assert stored.recording(1).actions == [1, 1, 1]


def test_an_agent_of_the_users_loads_only_for_the_legend_of_its_run(spy, tmp_path, monkeypatch):
    class Mine(spy):
        @classmethod
        def load(cls, path, env):
            return cls(env)

    monkeypatch.setattr(folder, "stored_class", lambda name: Mine)
    Runner(gym.make("BerryGym/BerrySmall-v0"), Mine()).run(steps=2, out=tmp_path)
    assert isinstance(read_run(tmp_path).load_agent(gym.make("BerryGym/BerrySmall-v0", red_gain=3)), Mine)
    with pytest.raises(ValueError, match="made for other observations"):
        read_run(tmp_path).load_agent(gym.make("BerryGym/DrunkDwarf-v0"))


def test_an_error_in_the_agents_stats_loses_neither_the_agent_nor_the_episodes(tmp_path, corridor, spy):
    agent = spy()
    agent.stats = lambda: 1 / 0
    runner = Runner(corridor(), agent)
    with pytest.raises(ZeroDivisionError):
        runner.run(episodes=2, out=tmp_path)
    assert (tmp_path / "agent" / "learned.txt").read_text() == "6"
    assert (read_run(tmp_path).result.status, len(runner.result.rows)) == ("finished", 2)


@pytest.mark.parametrize(("hook", "stored"), [("on_episode_start", 0), ("on_episode_end", 1), ("on_level_end", 2)])
def test_a_folder_that_is_renamed_in_mid_run_is_named_as_the_cause(corridor, spy, tmp_path, hook, stored):
    def rename(record):
        (tmp_path / "run").rename(tmp_path / "moved")

    runner = Runner(corridor(), spy())
    with pytest.raises(FileNotFoundError, match="was renamed, moved or deleted during the run") as raised:
        runner.run(episodes=2, out=tmp_path / "run", callbacks=[SimpleNamespace(**{hook: rename})])
    assert raised.value.__context__ is None
    assert len(read_run(tmp_path / "moved").episodes) == stored
    assert [path.name for path in (tmp_path / "run").iterdir()] == ["agent"]
    assert (tmp_path / "run/agent/learned.txt").read_text() == str(runner.result.steps)


@pytest.mark.parametrize("way", ["Runner", "command", "compare", "exam"])
def test_a_tilde_is_the_home_folder(way, tmp_path, monkeypatch, no_report):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    env = gym.make("CartPole-v1")
    if way == "Runner":
        Runner(env, make_agent("random", env)).run(episodes=1, out="~/run")
    elif way == "command":
        assert main(["run", "CartPole-v1", "--agent", "random", "--episodes", "1", "--out=~/run"]) == 0
    elif way == "compare":
        berry_gym.compare(["random"], "CartPole-v1", seeds=1, steps=9, episodes=1, workers=1, out="~/run")
    else:
        berry_gym.exam(["random"], ["revaluation"], seeds=1, workers=1, out="~/run")
    assert [path.name for path in tmp_path.iterdir()] == ["home"]
    assert berry_gym.load("~/run").path == tmp_path / "home/run"


def test_a_folder_named_tilde_opens_by_its_relative_path(tmp_path, monkeypatch):
    shutil.copytree(SAMPLE, tmp_path / "~/run")
    monkeypatch.chdir(tmp_path)
    assert len(berry_gym.load("./~/run").episodes) == 2
