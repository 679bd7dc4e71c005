import json

import gymnasium as gym
import pytest

import baselines
import berry_gym
from berry_gym.storage import read_json, write_json


def test_a_changed_file_is_refused_until_its_checksum_is_removed(tmp_path):
    write_json(path := tmp_path / "record.json", {"score": 1.0}, 2)
    record = json.loads(path.read_text()) | {"score": 5.0}
    path.write_text(json.dumps(record))
    with pytest.raises(ValueError, match=r"record\.json was changed"):
        read_json(path, 2)
    del record["checksum"]
    path.write_text(json.dumps(record))
    assert read_json(path, 2) == {"score": 5.0}


@pytest.mark.parametrize(
    ("agent", "name", "content"),
    [
        ("q", "agent.json", '{"format": "mine"}'),
        ("greedy", "agent.json", "notes"),
        ("model", "model.json", "[]"),
        ("dqn", "network.npz", "weights"),
        ("nars", "memory.nal", "<a --> b>."),
    ],
)
def test_a_save_replaces_an_earlier_save_and_no_other_file(tmp_path, shared_ona, agent, name, content):
    env = gym.make("BerryGym/BerrySmall-v0")
    owner = baselines.CausalModel(env) if agent == "model" else berry_gym.make_agent(agent, env)
    (tmp_path / name).write_text(content)
    with pytest.raises(FileExistsError, match=name):
        owner.save(tmp_path)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, content)]
    (tmp_path / name).unlink()
    owner.save(tmp_path)
    owner.save(tmp_path)
    assert type(owner).load(tmp_path, env).settings == owner.settings


@pytest.mark.parametrize("name", ["q", "dqn", "counting"])
def test_a_tilde_is_the_home_folder_in_a_save_and_a_load(name, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    env = gym.make("BerryGym/BerrySmall-v0", ticks=5)
    agent = berry_gym.make_agent(name, env)
    agent.save("~/agent")
    berry_gym.watch(type(agent).load("~/agent", env), env).save("~/episode.html")
    assert {path.name for path in tmp_path.glob("*/*")} == {"agent", "episode.html"}
    assert [path.name for path in tmp_path.iterdir()] == ["home"]
