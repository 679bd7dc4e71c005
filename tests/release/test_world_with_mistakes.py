"""Slips has each mistake that format 2 could store, and its spawns are dropped where a cell is taken."""

import json
import shutil

import berry_gym
from tests.release import samples
from tests.release.samples import FORMAT_2, columns, differences, expected


def test_each_episode_replays_as_it_was_played():
    assert differences(expected(FORMAT_2, "replays")["slips"], samples.read_replays("slips")) == []


def test_the_run_and_the_comparison_give_all_their_data(tmp_path):
    run = berry_gym.load(FORMAT_2 / "slips")
    card = berry_gym.load(shutil.copytree(FORMAT_2 / "slips-comparison", tmp_path / "card"))
    found = {
        "collected": columns(berry_gym.collect(run.path).table),
        "explanation": json.loads(samples.command("explain", run.path, "--json"))["explanation"].splitlines(),
        "results": columns(card.results),
        "scores": columns(card.scores),
    }
    assert differences(expected(FORMAT_2, "slips"), found) == []
    assert berry_gym.watch(run).reward == run.episodes.reward.iloc[-1]
    assert card.write().is_file()
