"""Saved NARS agents of format 3, and folders with drawn rules, shifts and diagnoses, give what they gave."""

import shutil

import pytest

import berry_gym
from tests.release import samples
from tests.release.samples import FORMAT_3, columns, differences, expected

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.mark.parametrize("name", samples.SAVED_IN_FORMAT_3)
def test_a_saved_agent_knows_what_it_knew_and_plays_as_it_played(name):
    assert differences(expected(FORMAT_3, "agents")[name], samples.read_agent(FORMAT_3, name)) == []


def test_a_run_with_drawn_rules_replays_each_episode_under_its_draw():
    run = berry_gym.load(FORMAT_3 / "drawn")
    replayed = [berry_gym.watch(run, episode=episode).reward for episode in range(len(run.episodes))]
    assert replayed == run.episodes.reward.tolist() == expected(FORMAT_3, "folders")["drawn"]


def test_a_comparison_gives_its_gaps_its_diagnoses_and_its_page(tmp_path):
    card = berry_gym.load(shutil.copytree(FORMAT_3 / "shift", tmp_path / "card"))
    tables = {"gaps": columns(card.gaps), "diagnoses": columns(card.diagnoses)}
    assert differences(expected(FORMAT_3, "folders")["shift"], tables) == []
    assert card.write().is_file()
