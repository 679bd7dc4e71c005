"""Folders and saved agents of format 2 open, and give what they gave when they were written."""

import json
import shutil
from pathlib import Path

import gymnasium as gym
import pytest

import berry_gym

SAMPLES = Path(__file__).parent / "format-2"
EXPECTED = json.loads((SAMPLES / "expected.json").read_text())
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.mark.parametrize("name", ["causal-planner", "causal-q", "q", "dyna-q", "regression", "moves", "dqn"])
def test_a_run_replays_and_its_agent_plays_as_it_played(name):
    env = gym.make("BerryGym/BerrySmall-v0", ticks=50)
    run = berry_gym.load(SAMPLES / name)
    trained, scored = EXPECTED[name]
    assert run.episodes.reward.tolist() == trained
    assert berry_gym.watch(run).reward == trained[-1]
    assert berry_gym.evaluate(run.load_agent(env), env, 2).episodes.reward.tolist() == scored


def test_a_run_gives_its_decisions():
    assert berry_gym.load(SAMPLES / "decisions").why(3) == EXPECTED["why"]


def test_a_comparison_gives_its_tables_and_its_page(tmp_path):
    card = berry_gym.load(shutil.copytree(SAMPLES / "comparison", tmp_path / "card"))
    assert card.scores.score.tolist() == pytest.approx(EXPECTED["scores"])
    assert card.checkpoints.probe.tolist() == EXPECTED["probes"]
    assert card.write().is_file()


def test_an_exam_gives_its_scores_and_its_page(tmp_path):
    exam = berry_gym.load(shutil.copytree(SAMPLES / "exam", tmp_path / "exam"))
    assert exam.scores[["score", "control"]].to_numpy().tolist() == EXPECTED["exam"]
    assert exam.write().is_file()


def test_a_study_gives_its_runs():
    sums = berry_gym.load(SAMPLES / "study").results[list(EXPECTED["study"])].sum()
    assert sums.to_dict() == pytest.approx(EXPECTED["study"], abs=1e-5)


def test_a_study_in_blocks_gives_each_block_and_names_its_fool(tmp_path):
    study = berry_gym.load(shutil.copytree(SAMPLES / "study-in-blocks", tmp_path / "study"))
    (experiment,) = study.experiments
    (panel,) = experiment.panels
    seeking = [block.sample(panel, "B", "orange_seeking").mean() for block in study.blocks]
    assert seeking == pytest.approx([0.677016, 0.648990], abs=1e-6)
    assert study.sample(panel, "B, placebo", "frozen_orange_eating").tolist() == [0] * 6
    assert "As good without understanding: B, placebo (0.696)" in study.write().read_text(encoding="utf-8")
