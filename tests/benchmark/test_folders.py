"""What holds for the folder of a comparison, of an exam and of a study alike."""

import errno
import json
import os
import shutil
import warnings
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest

import berry_gym
from berry_gym.study.execution import plan_study

pytestmark = pytest.mark.usefixtures("no_report")


class Idle:
    def __init__(self, env, *, seed):
        pass

    def act(self, observation, body=0):
        return 1

    def learn(self, transition):
        pass


class Wanderer(Idle):
    def __init__(self, env, *, seed):
        os.chdir(os.environ["ELSEWHERE"])


class Pretrained(Idle):
    pretrained = True


class Broken(Idle):
    def learn(self, transition):
        raise KeyError("oops")


def comparison(out, agent=Idle, seed=1000):
    return berry_gym.compare([agent], "CartPole-v1", seeds=[seed], steps=2, episodes=1, out=out, workers=1)


def exam(out, agent=Idle, seed=1000):
    return berry_gym.exam([agent], ["experiments"], seeds=[seed], out=out, workers=1)


def study(out, agent=Idle, seed=1000):
    """One run of it."""
    plan = planned_study()
    job = next(job for job in plan.jobs if job.condition["group"].endswith(agent.__name__))
    return replace(plan, jobs=[replace(job, seed=seed)]).run(out, 1, None)


@cache
def planned_study():
    agents = [f"{__name__}:{agent.__name__}" for agent in (Idle, Wanderer, Pretrained, Broken)]
    return plan_study([7], agents, runs=1, slow_runs=0, first_seed=1000)


@pytest.fixture(params=[comparison, exam, study])
def make(request):
    return request.param


def test_each_report_has_the_tidy_table_and_labels_a_pretrained_agent(make, tmp_path):
    report = make(tmp_path, Pretrained)
    table = report.measurements[report.measurements.role == "agent"]
    assert list(table) == ["agent", "task", "role", "seed", "metric", "value"]
    assert set(table.seed) == {1000} and table.value.count() > 1
    (agent,) = set(table.agent)
    assert report.label(agent) == f"{agent} (pretrained, not frozen)"


def test_a_report_whose_only_agent_failed_lists_the_failure_and_prints(make, tmp_path):
    with warnings.catch_warnings(action="ignore"):
        report = make(tmp_path, Broken)
    assert report.failures.error.tolist() == ["KeyError: 'oops'"]
    assert "failed in 1 of 1 runs. The first error: KeyError: 'oops'" in repr(report)
    assert report.to_markdown() in repr(report) and r"\toprule" in report.to_latex()


def test_a_folder_that_has_no_result_yet_opens_and_says_so(make, tmp_path):
    make(tmp_path)
    shutil.rmtree(tmp_path / "results")
    with pytest.warns(UserWarning, match="planned runs have no result"):
        report = berry_gym.load(tmp_path)
    assert report.results.empty and report.failures.empty and report.to_markdown() in report.summary()[0]


def test_after_a_full_disk_at_the_start_the_same_call_runs(make, tmp_path, monkeypatch):
    def full(path, content):
        path.touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(Path, "write_bytes", full)
        make(tmp_path)
    report = make(tmp_path)
    assert report.job_results and report.failures.empty


def test_an_agent_that_changes_the_working_folder_loses_no_result(make, tmp_path, monkeypatch):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    monkeypatch.setenv("ELSEWHERE", str(elsewhere))
    monkeypatch.chdir(tmp_path)
    report = make("out", Wanderer)
    assert report.path == tmp_path / "out" and not list(elsewhere.iterdir())
    assert report.job_results == berry_gym.load(tmp_path / "out").job_results != []
    assert report.failures.empty


def test_a_changed_result_is_never_scored_and_the_same_call_makes_it_again(make, tmp_path):
    def scores(report):
        return report.results.drop(columns=["seconds", "cpu_seconds"], errors="ignore")

    before = scores(make(tmp_path))
    path = min((tmp_path / "results").iterdir())
    record = json.loads(path.read_text())
    record["value"] |= {"reward": 5.0, "groups": {"test": 5.0}, "metrics": {"testing_reward": 5.0}}
    for content in (json.dumps(record), ""):
        path.write_text(content)
        with pytest.raises(ValueError, match=f"{path.name} was damaged or changed"):
            berry_gym.load(tmp_path)
        with pytest.raises(ValueError, match=f"{path.name} was damaged or changed"):
            make(tmp_path, seed=1001)
        assert scores(make(tmp_path)).equals(before)


@pytest.mark.parametrize("seeds", [(0, 1000), (1000, 0)])
def test_seeds_for_tuning_and_for_publishing_are_not_pooled_by_two_calls(tmp_path, seeds):
    comparison(tmp_path, seed=seeds[0])
    with pytest.raises(ValueError, match="Seeds below 1000 are for tuning"):
        comparison(tmp_path, seed=seeds[1])
    assert berry_gym.load(tmp_path).seeds == [seeds[0]]
