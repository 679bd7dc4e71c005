import re
import subprocess
import sys
import time
from collections import Counter
from contextlib import contextmanager
from dataclasses import replace

import pandas as pd
import pytest

import berry_gym
from berry_gym.cli import main
from berry_gym.tasks import GUIDED, PASSED, TASKS
from tests.examination.references import Recombination, UseAll

HOSTILE = "=<script>alert(1)</script>"


class Spy:
    """It has no frozen()."""

    def __init__(self, env, *, seed):
        self.env, self.seed, self.calls, self.flags = env, seed, Counter(), []
        SPIES.append(self)

    def act(self, observation, body=0):
        self.calls["act"] += 1
        self.flags.append(self.env.legend.decode(observation).flags)
        return 1

    def learn(self, transition):
        self.calls["learn"] += 1
        self.calls["guided"] += GUIDED in self.env.legend.decode(transition.observation).flags


class FrozenSpy(Spy):
    @contextmanager
    def frozen(self):
        self.calls["frozen"] += 1
        yield


SPIES = []


def run_exam(agents, tasks, out, seeds=1, **more):
    SPIES.clear()
    return berry_gym.exam(agents, tasks, seeds=seeds, out=out, workers=1, **more)


def test_an_agent_gets_only_the_spaces_and_learns_nothing_from_the_test(tmp_path, no_report):
    run_exam([Spy, FrozenSpy], "counterfactual", tmp_path)
    plain, frozen = SPIES
    held = {name for name, value in vars(plain.env).items() if value is not None}
    assert held == {"observation_space", "action_space", "legend"}
    assert plain.seed != 1000
    assert "scented" not in repr(plain.env.legend)
    probes = 12
    assert (frozen.calls["frozen"], plain.calls["act"]) == (probes, 4 * probes)
    assert frozen.calls["learn"] - plain.calls["learn"] == 4 * probes + 3 * 8  # The teacher takes 3 steps in 8 of them.
    assert plain.calls["guided"] == 48 * 3 + 48 * 4
    assert (plain.flags[0], plain.flags[-1]) == ({PASSED}, set())


def test_each_twin_is_run_with_a_fresh_agent_and_the_budget_multiplies_the_training(tmp_path, no_report):
    run_exam([Spy], "seeing-doing", tmp_path / "1")
    guided = [spy.calls["guided"] for spy in SPIES]
    run_exam([Spy], "seeing-doing", tmp_path / "3", budget=3)
    assert [spy.calls["guided"] for spy in SPIES] == [3 * guided[0]] * 2


@pytest.fixture(scope="module")
def exam(tmp_path_factory):
    class Wild(Spy):
        def act(self, observation, body=0):
            return 9

    def one_sided(*arguments):
        instance = TASKS["recombination"].draw(*arguments)
        return instance._replace(probes=[probe for probe in instance.probes if probe.good or probe.group == "control"])

    tasks = ["Recombination", replace(TASKS["recombination"], name="mine", story=HOSTILE, draw=one_sided)]
    with pytest.warns(UserWarning, match="A run failed"):
        return run_exam(
            {"ideal": Recombination, HOSTILE: UseAll, "wild": Wild}, tasks, tmp_path_factory.mktemp("exam"), 3
        )


def test_scores_come_with_controls_and_one_whose_control_fails_tells_nothing(exam):
    table = pd.read_csv(exam.path / "scores.csv").query("task == 'recombination'")
    assert list(table)[:7] == ["agent", "task", "score", "low", "high", "control", "ceiling"]
    assert table[["agent", "score", "control", "tells"]][:2].to_numpy().tolist() == [
        ["ideal", 1, 1, True],
        [f"'{HOSTILE}", 0, 0, False],
    ]
    assert "(0.00)" in repr(berry_gym.load(exam.path))


def test_a_printed_exam_of_few_seeds_says_that_they_are_few(exam):
    assert "fewer than 8 seeds" in repr(exam)


def test_what_goes_wrong_is_named_and_the_other_runs_finish(exam):
    errors = exam.failures.groupby(["task", "agent"]).error.first()
    assert "no bad probe in the group 'test'" in errors["mine", "ideal"]
    assert "The agent chose 9" in errors["recombination", "wild"]
    with pytest.raises(ValueError, match="Did you mean 'cut-link'"):
        berry_gym.exam(["q"], ["cutlink"], out=exam.path)


def test_the_page_leads_with_its_picture_and_links_a_scene(exam):
    page = (exam.path / "report.html").read_text()
    assert re.search(r"</h1>\s*<img", page)
    assert "tells nothing" in page
    assert "<script" not in page
    assert "1, drilled" in (exam.path / re.search('href="(scenes/.*?)"', page)[1]).read_text()


def test_a_killed_exam_resumes_to_the_same_results(tmp_path, no_report):
    command = ["exam", "--agent", "q", "--task", "cut-link", "--seeds", "12", "--workers", "1", "--out"]
    code = "import sys; from berry_gym.cli import main; main(sys.argv[1:])"
    with subprocess.Popen([sys.executable, "-c", code, *command, tmp_path / "killed"]) as process:
        while process.poll() is None and not list(tmp_path.glob("killed/results/*.json")):
            time.sleep(0.02)
        process.kill()
    assert [main([*command, str(tmp_path / name)]) for name in ("killed", "whole")] == [0, 0]
    assert berry_gym.load(tmp_path / "killed").results.equals(berry_gym.load(tmp_path / "whole").results)
