"""Folders and saved agents of format 1 open, and give what they gave when they were written."""

import json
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


@pytest.mark.slow
@pytest.mark.parametrize("name", samples.REPORTS)
def test_a_report_is_made_again_with_its_numbers(name, tmp_path):
    copy = shutil.copytree(samples.REPORTS[name], tmp_path / name)
    released, today = expected(FORMAT_1, "reports")[name], samples.read_report(copy)
    for file, columns in released["headers"].items():  # A table may have gained columns, after those that it had.
        del today["headers"][file][len(columns) :]
    assert differences(released, today) == []


@pytest.mark.parametrize("version", [1, 2])  # The first comparisons of format 2 were probed in the same way.
def test_the_probe_of_misleading_spots_keeps_its_values_under_its_own_name(tmp_path, version):
    folder = shutil.copytree(FORMAT_1 / "folders/confounded", tmp_path / "card")
    for path in folder.rglob("*.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"format": version}))
    card = berry_gym.load(folder)
    runs = card.results[card.results.role == "agent"]
    assert (runs.probe.tolist(), runs.probe_misleading_spots.tolist()) == ([0.75, 0.75], [0.5, 0.5])
    assert runs.probe_confounded.isna().all()
    assert card.scores[["ability", "score", "raw"]].to_numpy().tolist() == [["misleading-spots", 0, 0.5]]
    assert "Raw: probe score where spots and water disagree" in card.write().read_text(encoding="utf-8")


def test_a_study_is_judged_by_the_marks_that_it_planned_and_by_no_later_control():
    study = berry_gym.load(samples.REPORTS["study"])
    assert study.further_claims == []
    assert not any("other pass criteria" in caution for caution in study.cautions())
