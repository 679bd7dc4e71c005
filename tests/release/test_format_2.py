"""Folders and saved agents of format 2 open, and give what they gave when they were written."""

import json
import shutil

import gymnasium as gym
import pytest

import berry_gym
from tests.release import samples
from tests.release.samples import FORMAT_2, differences, expected

EXPECTED = json.loads((FORMAT_2 / "expected.json").read_text())
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.mark.parametrize("name", ["causal-planner", "causal-q", "q", "dyna-q", "regression", "moves", "dqn"])
def test_a_run_replays_and_its_agent_plays_as_it_played(name):
    env = gym.make("BerryGym/BerrySmall-v0", ticks=50)
    run = berry_gym.load(FORMAT_2 / name)
    trained, scored = EXPECTED[name]
    assert run.episodes.reward.tolist() == trained
    assert berry_gym.watch(run).reward == trained[-1]
    assert berry_gym.evaluate(run.load_agent(env), env, 2).episodes.reward.tolist() == scored


@pytest.mark.parametrize("name", samples.SAVED_IN_FORMAT_2)
def test_a_saved_agent_knows_what_it_knew_and_plays_as_it_played(name):
    assert differences(expected(FORMAT_2, "agents")[name], samples.read_agent(FORMAT_2, name)) == []


def test_a_causal_model_knows_what_it_knew():
    assert differences(expected(FORMAT_2, "agents")["causal-model"], samples.read_causal_model()) == []


@pytest.mark.parametrize("name", ["population", "levels", "batch"])
def test_each_episode_of_a_run_replays_as_it_was_played(name):
    assert differences(expected(FORMAT_2, "replays")[name], samples.read_replays(name)) == []


def test_a_run_gives_its_decisions():
    named = EXPECTED["why"] | {"Action": "forward"}  # It gave the number.
    assert berry_gym.load(FORMAT_2 / "decisions").why(3) == named


def test_a_comparison_gives_its_tables_and_its_page(tmp_path):
    card = berry_gym.load(shutil.copytree(FORMAT_2 / "comparison", tmp_path / "card"))
    assert card.scores.score.tolist() == pytest.approx(EXPECTED["scores"])
    assert card.checkpoints.probe.tolist() == EXPECTED["probes"]
    assert card.write().is_file()


def test_an_exam_gives_its_scores_and_its_page(tmp_path):
    exam = berry_gym.load(shutil.copytree(FORMAT_2 / "exam", tmp_path / "exam"))
    assert exam.scores[["score", "control"]].to_numpy().tolist() == EXPECTED["exam"]
    assert exam.write().is_file()


def test_a_study_gives_its_runs():
    sums = berry_gym.load(FORMAT_2 / "study").results[list(EXPECTED["study"])].sum()
    assert sums.to_dict() == pytest.approx(EXPECTED["study"], abs=1e-5)


@pytest.mark.slow
def test_a_study_in_blocks_gives_each_block_and_names_its_fool(tmp_path):
    study = berry_gym.load(shutil.copytree(FORMAT_2 / "study-in-blocks", tmp_path / "study"))
    (experiment,) = study.experiments
    (panel,) = experiment.panels
    seeking = [block.sample(panel, "B", "orange_seeking").mean() for block in study.blocks]
    assert seeking == pytest.approx([0.677016, 0.648990], abs=1e-6)
    assert study.sample(panel, "B, placebo", "frozen_orange_eating").tolist() == [0] * 6
    assert "As good without understanding: B, placebo (0.696)" in study.write().read_text(encoding="utf-8")
