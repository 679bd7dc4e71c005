"""Folders and saved agents of format 1 open, and give what they gave when they were written."""

import shutil

import pytest

import berry_gym
from tests.release import samples
from tests.release.samples import FORMAT_1, differences, expected


@pytest.mark.parametrize("name", samples.SAVED)
def test_a_saved_agent_knows_what_it_knew_and_plays_as_it_played(name):
    assert differences(expected(FORMAT_1, "agents")[name], samples.read_agent(FORMAT_1, name)) == []


@pytest.mark.parametrize("name", samples.RUNS)
def test_a_run_gives_its_episodes_replays_and_explanation(name):
    assert differences(expected(FORMAT_1, "runs")[name], samples.read_run(name)) == []


def test_a_runs_agent_learns_on():
    env = samples.ENVS["BerrySmall"]()
    agent = berry_gym.load(samples.RUNS["run"]).load_agent(env)
    assert berry_gym.Runner(env, agent).run(steps=400, seed=1).mean_reward > 15
    assert agent.estimate_effect("near_water", "reward_blue", 1) == pytest.approx(-3, abs=0.3)


@pytest.mark.parametrize("name", samples.RESULTS)
def test_a_comparison_or_a_study_gives_its_tables(name):
    assert differences(expected(FORMAT_1, "results")[name], samples.read_results(name)) == []


@pytest.mark.parametrize("name", samples.REPORTS)
def test_a_report_is_made_again_with_its_numbers(name, tmp_path):
    copy = shutil.copytree(samples.REPORTS[name], tmp_path / name)
    assert differences(expected(FORMAT_1, "reports")[name], samples.read_report(copy)) == []
