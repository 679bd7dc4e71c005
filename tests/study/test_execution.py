"""The command, with real agents, on Experiment 3. For speed, it has no further controls or trivial baselines."""

import errno
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from collections import Counter

import pandas as pd
import pytest

import berry_gym
from berry_gym.benchmark import store
from berry_gym.cli import main
from berry_gym.storage import plain
from berry_gym.study import execution
from berry_gym.study.execution import plan_study
from berry_gym.study.experiments import BOOST
from berry_gym.study.measures import TIMINGS
from berry_gym.study.report import Study
from tests.release.samples import FORMAT_2

ALL_PANELS_OF = execution.panels_of
SMALL = ["study", "--experiment", "3", "--runs", "2", "--slow-runs", "0", "--first-seed", "0"]
COMMAND = """
import sys
from berry_gym.cli import main
from berry_gym.study import execution

execution.panels_of = lambda experiment: experiment.panels
main(sys.argv[1:])
"""
AGENTS = """
import os

class Idle:
    def __init__(self, env, *, seed, name=None):
        self.prior_knowledge = name
    def act(self, observation, body=0):
        return 1
    def learn(self, transition):
        pass

def broken(env, *, seed):
    raise RuntimeError("=1+1 <i>no</i>")

def deadly(env, *, seed):
    return Idle(env, seed=seed) if seed else os._exit(9)
"""


def study(out, *more):
    return main([*SMALL, "--out", str(out), *more])


def results(folder):
    return Study(folder).results.drop(columns=list(TIMINGS)).to_csv()


@pytest.fixture(scope="module", autouse=True)
def own_panels_only():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(execution, "panels_of", lambda experiment: experiment.panels)
        yield


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    assert study(folder, "--workers", "1") == 0
    return folder


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr("berry_gym.benchmark.figures.save_all", lambda *_: [])


@pytest.fixture
def own_agents(tmp_path, monkeypatch):
    (tmp_path / "study_guests.py").write_text(AGENTS)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")])))


def test_a_folder_holds_the_plan_the_results_and_a_page_that_needs_no_other_file(done):
    page = (done / "report.html").read_text()
    assert "under-powered" in page and "Delayed effects" in page and 'src="data:image/svg' in page
    assert "<script" not in page and "http" not in page.replace("http-equiv", "")
    assert len(pd.read_csv(done / "results.csv")) == 10 and len(pd.read_csv(done / "curves.csv")) == 10 * 2 * 32
    for name in ("figures/experiment3a.pdf", "figures/experiment3a.svg", "tables/claims.md", "tables/claims.tex"):
        assert (done / name).stat().st_size
    assert "B beats C in orange_seeking (Orange Boost)" in Study(done).plan["protocol"]["comparisons"]


def test_report_makes_the_same_page_again(done, capsys):
    page = (done / "report.html").read_bytes()
    (done / "report.html").unlink()
    assert main(["report", str(done), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["experiments"][0]["result"] == "undecided"
    assert (done / "report.html").read_bytes() == page


def test_blocks_start_a_thousand_seeds_apart_and_hold_the_same_runs():
    planned = plan_study([3], ["dyna-q"], runs=2, slow_runs=0, first_seed=2000, blocks=3)
    assert Counter(job.seed for job in planned.jobs) == dict.fromkeys([2000, 2001, 3000, 3001, 4000, 4001], 5 + 1)
    assert [planned.definitions[f"block {number}"] for number in (1, 2, 3)] == [2000, 3000, 4000]


@pytest.mark.filterwarnings("ignore:.*are pooled with")
def test_a_further_block_extends_a_folder_and_is_judged_on_its_own(done, tmp_path, no_figures):
    folder = shutil.copytree(done, tmp_path / "more")
    assert study(folder, "--blocks", "2", "--runs", "1", "--workers", "1") == 0
    blocks = Study(folder).blocks
    assert [list(block.sample(BOOST, "B", "orange_seeking").index) for block in blocks] == [[0, 1], [1000]]
    assert "on blocks of seeds from 0, 1000" in (folder / "report.html").read_text()


@pytest.mark.filterwarnings("ignore:.*planned runs have no result")
@pytest.mark.slow
def test_a_study_that_is_killed_resumes_with_two_workers_to_the_same_results(done, tmp_path, no_report, capsys):
    with subprocess.Popen([sys.executable, "-c", COMMAND, *SMALL, "--workers", "1", "--out", tmp_path]) as process:
        try:
            while not (kept := list(tmp_path.glob("results/[!.]*.json"))) and process.poll() is None:
                time.sleep(0.01)
            with pytest.raises(BlockingIOError, match="Another process"), store.Store.writing(tmp_path, "study"):
                pass
        finally:
            process.kill()
    stamp = kept[0].stat().st_mtime_ns
    assert len(Study(tmp_path).job_results) < 10
    assert study(tmp_path, "--workers", "2") == 0
    assert results(tmp_path) == results(done) and kept[0].stat().st_mtime_ns == stamp


@pytest.mark.filterwarnings("ignore:.*planned runs have no result")
def test_a_full_disk_loses_only_the_run_in_flight(done, tmp_path, no_report, monkeypatch, capsys):
    def fsync(_):
        if len(list(tmp_path.glob("results/*.json"))) == 7:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        assert study(tmp_path, "--workers", "1") == 1
    assert "No space left" in capsys.readouterr().err and len(Study(tmp_path).job_results) == 7
    assert study(tmp_path, "--workers", "1") == 0 and results(tmp_path) == results(done)


def test_added_agents_join_as_text_and_their_failures_are_listed(tmp_path, own_agents, no_figures):
    guest = "study_guests:Idle:name=<script>$\\x$"
    added = ["--agent", guest, "--agent", "study_guests:broken", "--agent", "dyna-q"]
    assert study(tmp_path / "out", "--runs", "1", "--workers", "1", *added) == 1
    page, table = (tmp_path / "out/report.html").read_text(), pd.read_csv(tmp_path / "out/results.csv")
    assert "<script>" not in page and "&lt;script&gt;" in page and "=1+1 &lt;i&gt;no" in page
    assert {guest, "dyna-q", "dyna-q, added"} <= set(table.group) and table.error.count() == 1


@pytest.fixture
def cluster(monkeypatch, own_agents):
    """Two nodes that keep to loopback."""
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # or Ray finds its address by aiming at a public one
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    from ray._private import node, ray_constants
    from ray.cluster_utils import Cluster

    monkeypatch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", False)
    # With the dashboard and usage statistics both off, this process would still ask for cloud metadata and report home.
    monkeypatch.setattr(node.Node, "start_api_server", lambda *_, **__: None)
    nodes = Cluster(enable_token_auth=False)
    try:
        for _ in range(2):
            nodes.add_node(node_ip_address="127.0.0.1", include_dashboard=False, no_monitor=True, memory=2**31)
        yield nodes.address
    finally:
        nodes.shutdown()


@pytest.mark.slow
def test_a_ray_cluster_gives_the_same_results_and_outlives_a_dead_worker(done, tmp_path, cluster, no_report):
    on_ray = ["--backend", "ray", "--address", cluster]
    assert study(tmp_path / "out", *on_ray) == 0 and results(tmp_path / "out") == results(done)
    assert study(tmp_path / "out", *on_ray, "--agent", "study_guests:deadly") == 1
    assert Study(tmp_path / "out").failures[["seed", "error"]].to_numpy().tolist() == [
        [0, "Ray lost it: WorkerCrashedError."]
    ]


@pytest.mark.slow
def test_a_comparison_runs_on_the_cluster_that_the_caller_has_joined(tmp_path, cluster):
    import ray

    def results(out, **where):
        card = berry_gym.compare("random", "CartPole-v1", seeds=2, steps=50, episodes=2, out=tmp_path / out, **where)
        return card.results.drop(columns="seconds")

    ray.init(cluster, logging_level="error")
    try:
        assert results("there", address=f"ray://{cluster}").equals(results("here", workers=1))
        assert ray.is_initialized()
    finally:
        ray.shutdown()


def test_no_plan_and_no_result_names_a_module_of_the_package(monkeypatch):
    monkeypatch.setattr(execution, "panels_of", ALL_PANELS_OF)
    plan = plan_study((), (), runs=1, slow_runs=0, first_seed=0)
    job = next(job for job in plan.jobs if job.condition == {"world": "Confounded", "group": "eat-none"})
    assert plan.definitions["group eat-none"]["name"] == "eat-none"
    assert not re.search(
        r"(berry_gym|baselines|nars_agent)\.", json.dumps([plain(plan.definitions), job.attempt().value])
    )


def test_a_stored_plan_that_names_a_module_opens_under_the_groups_label():
    study = berry_gym.load(FORMAT_2 / "study-in-blocks")
    assert study.agents["eat-none"]["name"] == "eat-none" and len(study.results) == 18
    assert not any("other pass criteria" in caution for caution in study.cautions())


def test_an_agent_that_no_chosen_experiment_takes_is_refused():
    with pytest.raises(ValueError, match="Experiment 0 takes no added agent, so dyna-q would not be run"):
        plan_study([0], ["dyna-q"], runs=1, slow_runs=0, first_seed=0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--experiment", "8"], "no experiment 8. They go from 0 to 7"),
        (["--runs", "0"], "runs must be a whole number, 1 or more"),
        (["--first-seed", "-1"], "first_seed must be"),
        (["--blocks", "0"], "blocks must be a whole number"),
        (["--blocks", "2", "--runs", "1001"], "they would share seeds"),
        (["--agent", "q:epsilon=7"], "epsilon must be a number from 0 to 1"),
        (["--agent", "nar"], "nars"),
        (["--backend", "dask"], "dask"),
        (["--backend", "ray"], "go together"),
        (["--backend", "ray", "--address", "head"], "HOST:PORT"),
    ],
)
def test_bad_arguments_are_refused_before_anything_is_written(tmp_path, capsys, arguments, message):
    assert study(tmp_path / "out", *arguments) == 1
    assert message in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_an_address_where_no_cluster_listens_is_refused_at_once(tmp_path, capsys):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert study(tmp_path, "--backend", "ray", "--address", f"127.0.0.1:{closed.getsockname()[1]}") == 1
    assert "No Ray cluster answers" in capsys.readouterr().err


def test_results_made_under_another_plan_are_not_mixed_in(done, tmp_path, capsys):
    plan = json.loads((done / "plan.json").read_text())
    plan["fixed"]["protocol"]["alpha"] = 0.1
    del plan["checksum"]
    (tmp_path / "plan.json").write_text(json.dumps(plan))
    assert study(tmp_path) == 1 and "protocol > alpha was 0.1, and now it is 0.05" in capsys.readouterr().err
