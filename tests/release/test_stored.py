"""What the release stored opens, and gives what it gave then. Later releases may give more."""

import shutil

import pytest

import berry_gym
from tests.release import samples
from tests.release.reach import pinned


def differences(released, today, where=""):
    """What `today` lacks or has changed. It may have more keys, and its numbers may differ by rounding."""
    if isinstance(released, dict) and isinstance(today, dict):
        lost = [f"{where}/{key} is gone" for key in released if key not in today]
        kept = [key for key in released if key in today]
        return lost + [line for key in kept for line in differences(released[key], today[key], f"{where}/{key}")]
    if isinstance(released, list) and isinstance(today, list) and len(released) == len(today):
        pairs = enumerate(zip(released, today, strict=True))
        return [line for index, pair in pairs for line in differences(*pair, f"{where}/{index}")]
    same = today == (pytest.approx(released, abs=1e-6) if isinstance(released, float) else released)
    return [] if same else [f"{where} was {released!r}, and is {today!r}"]


@pytest.mark.parametrize("name", samples.SAVED)
def test_a_saved_agent_knows_what_it_knew_and_plays_as_it_played(name):
    assert differences(pinned("expected/agents.json")[name], samples.read_agent(name)) == []


@pytest.mark.parametrize("name", samples.RUNS)
def test_a_run_gives_its_episodes_replays_and_explanation(name):
    assert differences(pinned("expected/runs.json")[name], samples.read_run(name)) == []


def test_a_runs_agent_learns_on():
    env = samples.ENVS["BerrySmall"]()
    agent = berry_gym.load(samples.RUNS["run"]).load_agent(env)
    assert berry_gym.Runner(env, agent).run(steps=400, seed=1).mean_reward > 15
    assert agent.estimate_effect("near_water", "reward_blue", 1) == pytest.approx(-3, abs=0.3)


@pytest.mark.parametrize("name", samples.RESULTS)
def test_a_comparison_or_a_study_gives_its_tables(name):
    assert differences(pinned("expected/results.json")[name], samples.read_results(name)) == []


@pytest.mark.parametrize("name", samples.REPORTS)
def test_a_report_is_made_again_with_its_numbers(name, tmp_path):
    copy = shutil.copytree(samples.REPORTS[name], tmp_path / name)
    assert differences(pinned("expected/reports.json")[name], samples.read_report(copy)) == []
