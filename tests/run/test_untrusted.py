"""A folder from someone else, or one that was edited, runs no code of its own and is never misread in silence."""

import json
import os
import shutil
import signal
import sys
import tempfile
import warnings
from pathlib import Path

import gymnasium as gym
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import berry_gym
from berry_gym import Runner, make_agent
from berry_gym.cli import main
from berry_gym.run.replay import replay_episode

TESTS = Path(__file__).parent.parent
PAYLOAD = "import pathlib\npathlib.Path(__file__).with_name('ran').touch()\n"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original") / "run"
    levels = [gym.make("BerryGym/BerrySmall-v0", red_gain=gain, red_rate=1, ticks=60) for gain in (3, 7)]
    Runner(levels, make_agent("counting", levels[0])).run(episodes=3, out=folder)
    return folder


@pytest.fixture
def received(original, tmp_path, monkeypatch):
    """A copy with a module in it, which is the working folder."""
    folder = shutil.copytree(original, tmp_path / "received")
    (folder / "payload.py").write_text(PAYLOAD)
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path), str(folder)])
    yield folder
    assert not (folder / "ran").exists()


def edit(path, change):
    record = json.loads(path.read_text())
    record.pop("checksum", None)
    change(record)
    path.write_text(json.dumps(record))


FOREIGN = {"name": "x", "module": None, "arguments": {}, "max_episode_steps": None}


@pytest.mark.parametrize("command", ["replay", "explain"])
@pytest.mark.parametrize(
    ("level", "cause"),
    [
        (lambda own: own | {"pad_to": ["payload:WORLD"]}, "where a world should be"),
        (lambda own: own | {"world": "payload:WORLD", "agents": 2}, "where a world should be"),
        (lambda own: FOREIGN | {"id": "payload:Env-v0"}, "cannot be made again"),
        (lambda own: FOREIGN | {"id": "Env-v0", "module": "payload"}, "code inside the stored folder"),
        (lambda own: FOREIGN | {"id": "Env-v0", "module": "this"}, "cannot be made again"),
        (lambda own: FOREIGN | {"id": own["id"], "arguments": {"pad_to": "payload:WORLD"}}, "cannot be made again"),
    ],
)
def test_a_level_that_names_a_module_does_not_run_it(received, capsys, command, level, cause):
    edit(received / "run.json", lambda record: record.update(levels=[level(one) for one in record["levels"]]))
    assert main([command, "."]) == 1
    printed = capsys.readouterr()
    assert cause in printed.err
    assert not printed.out


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("payload:Agent", "code inside the stored folder"),
        ("received.payload:Agent", "code inside the stored folder"),
        ("venv.__main__:Agent", "not the class of an agent"),
        ("pip.__main__:Agent", "not the class of an agent"),
        ("numpy:lib", "not the class of an agent"),
    ],
)
def test_a_record_that_names_other_code_as_its_agent_does_not_run_it(received, name, cause):
    edit(received / "run.json", lambda record: record["agent"].update(name=name))
    with pytest.raises((ImportError, ValueError), match=cause):
        berry_gym.load(received).load_agent(gym.make("BerryGym/BerrySmall-v0"))


def test_code_that_was_moved_out_of_the_folder_is_used(received):
    (received.parent / "colleague.py").write_text("from nars_agent import CountingAgent as Theirs")
    edit(received / "run.json", lambda record: record["agent"].update(name="colleague:Theirs"))
    assert main(["explain", "."]) == 0


def test_a_saved_agent_cannot_name_a_file_to_overwrite(received, tmp_path, capsys):
    (tmp_path / "thesis.tex").write_text("mine")
    edit(received / "agent/agent.json", lambda record: record["settings"].update(transcript="../thesis.tex"))
    assert main(["explain", "."]) == 1
    assert "in transcript" in capsys.readouterr().err
    assert (tmp_path / "thesis.tex").read_text() == "mine"


def test_a_report_writes_through_no_link(tmp_path, capsys):
    card = shutil.copytree(TESTS / "study/sample_comparison", tmp_path / "card")
    elsewhere = tmp_path / "elsewhere"
    elsewhere.mkdir()
    (elsewhere / "thesis.tex").write_text("mine")
    for name in ("scores.csv", ".results.csv.partial"):
        (card / name).symlink_to(elsewhere / "thesis.tex")
    (card / "figures").symlink_to(elsewhere)
    assert main(["report", str(card)]) == 1
    assert "figures is a link" in capsys.readouterr().err
    assert {path.name: path.read_text() for path in elsewhere.iterdir()} == {"thesis.tex": "mine"}


@settings(max_examples=40)
@given(
    separator=st.sampled_from(",;\t"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig"]),
    line_end=st.sampled_from(["\n", "\r\n"]),
    final_line_end=st.booleans(),
    sorted_by=st.sampled_from(["episode", "reward", "seed"]),
    seed_digits=st.sampled_from([3, 6, 15]),
    quoting=st.sampled_from([0, 1]),
)
def test_a_table_saved_by_a_spreadsheet_reads_the_same(
    original, separator, encoding, line_end, final_line_end, sorted_by, seed_digits, quoting
):
    table = pd.read_csv(original / "episodes.csv").sort_values(sorted_by)
    table["seed"] = [float(f"{seed:.{seed_digits}G}") for seed in table.seed]
    decimal = "," if separator == ";" else "."
    text = table.to_csv(
        index=False, sep=separator, decimal=decimal, float_format="%.15G", lineterminator=line_end, quoting=quoting
    )
    with tempfile.TemporaryDirectory() as scratch:
        folder = shutil.copytree(original, Path(scratch, "run"))
        (folder / "episodes.csv").write_bytes((text if final_line_end else text.rstrip()).encode(encoding))
        saved, clean = berry_gym.load(folder), berry_gym.load(original)
        pd.testing.assert_frame_equal(saved.episodes, clean.episodes, rtol=1e-12)
        assert saved.recording(1) == clean.recording(1)


def test_rewards_that_were_rounded_are_named(received):
    pd.read_csv(received / "episodes.csv").round({"reward": 0}).to_csv(received / "episodes.csv", index=False)
    with pytest.raises(ValueError, match=r"it gives mean_reward .*, and run.json says"):
        berry_gym.load(received)


def test_a_true_replay_of_a_population_gets_no_warning(tmp_path):
    env = berry_gym.parallel_env("BerryGym/BerrySmall-v0", agents=4, hunger=1, red_rate=0.5)
    Runner(env, make_agent("random", env)).run(2, out=tmp_path)
    with warnings.catch_warnings(action="error"):
        assert len(berry_gym.collect(tmp_path).table) > 0
        assert replay_episode(berry_gym.load(tmp_path), 0, None, False, None)[1]["factual"]["reward"] != 0


@pytest.mark.parametrize("name", ["counting", "causal-q", "causal-dqn"])
def test_a_save_on_a_full_disk_fails_and_keeps_the_earlier_one(tmp_path, monkeypatch, name):
    env = gym.make("BerryGym/BerrySmall-v0")
    agent = make_agent(name, env)
    agent.save(tmp_path)
    earlier = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    Runner(env, agent).run(steps=250)
    files = []

    def full_at_the_last_file(descriptor):
        files.append(descriptor)
        if len(files) > len(earlier):
            raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", full_at_the_last_file)
    with pytest.raises(OSError, match="No space"):
        agent.save(tmp_path)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == earlier


def test_a_run_whose_agent_was_not_saved_fails(tmp_path, monkeypatch, capsys):
    def full(self, folder):
        raise OSError("No space left on device")

    monkeypatch.setattr("nars_agent.CountingAgent.save", full)
    assert main(["run", "berry-small", "--agent", "counting", "--steps", "5", "--out", str(tmp_path)]) == 1
    printed = capsys.readouterr()
    assert "Stored" not in printed.out
    assert "but the agent's final state is not: No space left" in printed.err


def test_sigterm_saves_the_agent_as_ctrl_c_does(tmp_path):
    class Scheduler:
        def on_step(self, step):
            if step.total_steps == 250:
                assert signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL  # That would end the tests.
                signal.raise_signal(signal.SIGTERM)

    env = gym.make("BerryGym/BerrySmall-v0")
    with pytest.raises(KeyboardInterrupt):
        Runner(env, make_agent("counting", env)).run(out=tmp_path, callbacks=[Scheduler()])
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    stored = berry_gym.load(tmp_path)
    assert (stored.result.status, len(stored.episodes)) == ("interrupted", 1)
    assert len(stored.load_agent(gym.make("BerryGym/BerrySmall-v0")).rules()) > 0


def test_a_snapshot_of_another_world_is_refused():
    small, large = (gym.make(f"BerryGym/{name}-v0").unwrapped for name in ("BerrySmall", "Berry"))
    large.reset(seed=0)
    with pytest.raises(ValueError, match="snapshot is of Berry, and this env is BerrySmall"):
        small.restore(large.snapshot())
    assert small.world.name == "BerrySmall"
