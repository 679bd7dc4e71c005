import importlib
import os
import signal
import subprocess
import sys
import time
from functools import partial

import psutil
import pytest

from berry_gym.benchmark.fingerprint import fingerprint
from berry_gym.benchmark.jobs import run_jobs
from berry_gym.benchmark.store import Job, Store

pytestmark = pytest.mark.filterwarnings("ignore:A run failed")
SLOW_STUDY = """
import os, sys, time
from pathlib import Path
from berry_gym.benchmark.jobs import run_jobs
from berry_gym.benchmark.store import Job, Store

with Store.writing(Path(sys.argv[1]), "test") as store:
    store.add_to_plan({})
    run_jobs(store, [Job({"n": "a"}, n, lambda n=n: time.sleep(600 * (n > 1)) or os.getpid()) for n in range(4)], 2)
"""


def run(path, works, workers=1):
    with Store.writing(path, "test") as store:
        store.add_to_plan({})
        run_jobs(store, [Job({"n": "a"}, seed, work) for seed, work in enumerate(works)], workers)
    return Store(path, "test").results()


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_only_what_is_missing_or_failed_runs_again(tmp_path):
    first = run(tmp_path, [lambda: "kept", lambda: 1 / 0, partial(sys.exit, 3)])
    assert [result.error for result in first] == [None, "ZeroDivisionError: division by zero", "SystemExit: 3"]
    assert [result.value for result in run(tmp_path, [lambda: "new"] * 4)] == ["kept", "new", "new", "new"]


def test_a_worker_that_dies_fails_its_own_job_and_no_other(tmp_path):
    works = [partial(abs, -1), partial(abs, -2), partial(os._exit, 1), partial(abs, -4), partial(abs, -5)]
    results = run(tmp_path, works, workers=2)
    assert [result.value for result in results] == [1, 2, None, 4, 5]
    assert "died" in results[2].error


def test_after_a_kill_the_folder_is_free_the_workers_are_gone_and_the_run_resumes(tmp_path):
    with subprocess.Popen([sys.executable, "-c", SLOW_STUDY, tmp_path], stderr=subprocess.DEVNULL) as study:
        try:
            wait_for(lambda: len(Store(tmp_path, "test").results()) == 2)
            with pytest.raises(BlockingIOError, match="Another process"):
                run(tmp_path, [])
        finally:
            study.send_signal(signal.SIGKILL)
    workers = [result.value for result in Store(tmp_path, "test").results()]

    def is_gone(pid):
        try:
            return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_for(lambda: all(map(is_gone, workers)))
    assert [result.value for result in run(tmp_path, [lambda: "new"] * 4)] == [*workers, "new", "new"]


def test_a_full_disk_leaves_no_half_result(tmp_path, monkeypatch):
    run(tmp_path, [lambda: 1])

    def full(_):
        raise OSError("No space left on device")

    with Store.writing(tmp_path, "test") as store, pytest.raises(OSError, match="No space"):
        monkeypatch.setattr(os, "fsync", full)
        run_jobs(store, [Job({"n": "a"}, 1, lambda: 2)], 1)
    assert len(list((tmp_path / "results").iterdir())) == 1


@pytest.mark.slow
def test_whichever_bit_of_a_result_is_changed_its_run_is_made_again(tmp_path):
    run(tmp_path, [lambda: {"reward": 1.0}])
    (path,) = (tmp_path / "results").iterdir()
    store, job, whole = Store(tmp_path, "test"), Job({"n": "a"}, 0, dict), path.read_bytes()
    assert store.is_done(job)
    for bit in range(8 * len(whole)):
        path.write_bytes((int.from_bytes(whole) ^ 1 << bit).to_bytes(len(whole)))
        assert not store.is_done(job), path.read_bytes()


def test_a_changed_definition_is_refused_by_name_and_the_plan_is_kept(tmp_path):
    with Store.writing(tmp_path, "test") as store:
        store.add_to_plan({"world": {"rules": [{"name": "toxic", "since": 0}]}})
        store.add_to_plan({"steps": 5})
        with pytest.raises(ValueError, match="world > rules > toxic > since was 0, and now it is 9"):
            store.add_to_plan({"more": 1, "world": {"rules": [{"name": "toxic", "since": 9}]}})
    assert list(Store(tmp_path, "test").plan["fixed"]) == ["world", "steps"]
    with pytest.raises(ValueError, match="holds a test, not an exam"):
        Store(tmp_path, "exam")


def test_a_folder_of_other_files_is_refused_and_left_alone(tmp_path):
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(FileExistsError):
        run(tmp_path, [])
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


def test_a_fingerprint_follows_an_agents_imports_and_not_its_neighbours(tmp_path, monkeypatch):
    for name, text in {"printed": "from rates import RATE\nclass A: ...", "rates": "RATE = 1", "other": ""}.items():
        (tmp_path / f"{name}.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    from printed import A

    before = fingerprint(A)
    (tmp_path / "other.py").write_text("RATE = 2")
    assert fingerprint(A) == before
    (tmp_path / "rates.py").write_text("RATE = 20")
    with pytest.raises(ValueError, match=r"rates\.py has changed since this process imported it"):
        fingerprint(A)
    importlib.reload(sys.modules["rates"])
    assert fingerprint(A) != before


def test_a_notebook_class_keeps_its_fingerprint_until_its_code_changes():
    def cell(source):
        names = {"__name__": "__main__"}
        exec(source, names)
        return fingerprint(names["A"])["values"]["all"]

    source = "class A:\n    def __call__(self, rate=0.1): return [1 for _ in rate]"
    assert cell(source) == cell(f"\n\n{source}")
    assert len({cell(source), cell(source.replace("0.1", "0.2")), cell(source.replace("[1", "[2"))}) == 3


@pytest.mark.parametrize(
    "maker",
    [
        "lambda env, seed: NarsAgent(env, goals=goals)",
        "partial(NarsAgent, goals=goals)",
        "(lambda own: lambda env, seed: NarsAgent(env, goals=own))(goals)",
    ],
)
def test_a_fingerprint_covers_a_goals_lambda_and_the_data_that_it_reads(maker):
    def cell(least, bonus):
        names = {"__name__": "__main__", "bonus": bonus}
        exec("from functools import partial\nfrom nars_agent import Goal, NarsAgent", names)
        exec(f"goals = [Goal('RICH', lambda before, action, reward, after: reward + bonus[0] > {least})]", names)
        return fingerprint(eval(maker, names))

    assert cell(0, [1]) != cell(0, [0]) == cell(0, [0]) != cell(1, [0])
