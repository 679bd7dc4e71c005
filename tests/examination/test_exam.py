import re
import shutil
import subprocess
import sys
import time
from collections import Counter
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import berry_gym
from berry_gym.benchmark.trial import AgentSpec
from berry_gym.cli import main
from berry_gym.examination.run import run_task
from berry_gym.tasks import GUIDED, PASSED, TASKS
from tests.examination.references import FORWARD, USE, Recombination, Reference, UseAll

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
    probes = 16
    assert (frozen.calls["frozen"], plain.calls["act"]) == (1, 4 * probes)
    assert frozen.calls["learn"] - plain.calls["learn"] == 4 * probes + 3 * 8  # The teacher takes 3 steps in 8 of them.
    assert plain.calls["guided"] == 48 * 3 + 48 * 4
    assert Counter(plain.flags) == {frozenset({PASSED}): 4 * 8, frozenset(): 4 * 8}


class Witness:
    """It takes its `ACTIONS` in each episode, and keeps all that it is told apart from the training's steps."""

    ACTIONS = (FORWARD, USE)

    def __init__(self, env, *, seed):
        self.legend, self.told, self.probed, self.tick = env.legend, [seed, repr(vars(env))], None, 0
        SPIES.append(self)

    def begin(self, steps):
        self.told.append(steps)

    def act(self, observation, body=0):
        self.tick += 1
        return self.ACTIONS[(self.tick - 1) % len(self.ACTIONS)]

    def learn(self, step):
        if self.probed is not None:
            self.probed.append(step)

    def end_episode(self):
        self.tick = 0
        self.told.append("end")

    @contextmanager
    def frozen(self):
        self.probed = []
        yield


def witnesses(task, agent=Witness, observation="objects"):
    SPIES.clear()
    run_task(AgentSpec.of(agent), task, 0, observation=observation)
    return SPIES


@pytest.mark.parametrize("name", [name for name, task in TASKS.items() if task.has_twins])
def test_twins_differ_in_nothing_but_the_steps_of_training(name):
    one, other = witnesses(TASKS[name])
    assert one.told == other.told
    np.testing.assert_equal(one.probed, other.probed)


@pytest.mark.parametrize("name", TASKS)
def test_a_probe_pays_nothing_and_the_legend_is_in_the_order_of_the_alphabet(name):
    witness = witnesses(TASKS[name])[0]
    assert {(step.reward, step.terminated) for step in witness.probed} == {(0, False)}
    legend = witness.legend
    drawn = [
        [kind for kind in legend.kinds if kind not in ("mill", "stall", "cauldron", "pot", "switch", "door")],
        *([item for item in legend.items if item.endswith("_flour") == is_flour] for is_flour in (True, False)),
        *([flag for flag in legend.flags if part in flag] for part in ("_lit", "cut_")),
        list(legend.marks),
    ]
    assert drawn == list(map(sorted, drawn))


@pytest.mark.parametrize("actions", [(FORWARD, USE), (FORWARD, FORWARD, USE)])
@pytest.mark.parametrize("observation", ["objects", "text"])
def test_a_probe_ends_on_the_use_of_any_object_and_does_not_show_what_came_of_it(actions, observation):
    witness = witnesses(TASKS["cut-link"], type("Walker", (Witness,), {"ACTIONS": actions}), observation)[0]
    uses = [step for step in witness.probed if step.action == USE]
    assert sum(step.truncated for step in uses) == 7 + (len(actions) == 2)  # One control has no second object.
    for step in uses:
        np.testing.assert_equal(step.next_observation, step.observation)


def test_a_text_tells_no_reward_in_a_probe():
    (witness,) = witnesses(TASKS["long-delay"], type("Idle", (Witness,), {"ACTIONS": (USE,)}), "text")
    assert not any("3" in step.next_observation for step in witness.probed)


def test_a_scene_in_two_groups_is_asked_once():
    (witness,) = witnesses(TASKS["revaluation"])
    assert sum(step.truncated for step in witness.probed) == 4


def test_over_the_tests_of_recombination_an_antidote_is_as_common_as_an_idle_mark():
    probes = TASKS["recombination"].draw(np.random.default_rng(0), 1, False).probes
    marks = Counter(mark for probe in probes if probe.group != "control" for mark in probe.scene.change.variables)
    assert sorted(marks.values()) == [10] * 6 + [15] * 2


def test_each_probe_gets_fresh_draws_from_an_agent_whose_frozen_puts_its_random_state_back():
    task = TASKS["experiments"]
    instance = task.draw(np.random.default_rng(0), 1, False)._replace(training=[])
    answers = {(*probe.scene.objects, frozenset(probe.scene.change.variables)): probe.good for probe in instance.probes}

    class Sloppy(Reference):
        """It knows the answers, and errs in one of five. So it next to never gets all 96 right."""

        def act(self, observation, body=0):
            kind, facts, _ = self.read(observation)
            held = frozenset(f"holds_{fact}" for fact in facts)
            return USE if kind and answers[kind, held] != (self.rng.random() < 0.2) else FORWARD

        @contextmanager
        def frozen(self):
            before = self.rng.bit_generator.state
            yield
            self.rng.bit_generator.state = before

    runs = [
        run_task(AgentSpec.of(Sloppy), replace(task, draw=lambda *_: instance), seed)["groups"] for seed in range(10)
    ]
    assert sum(run["test"] for run in runs) == 0
    assert sum(run["control"] for run in runs) >= 4


def test_an_old_exam_says_which_definitions_it_has_and_takes_no_new_run(tmp_path, monkeypatch):
    old = berry_gym.load(shutil.copytree(Path(__file__).parents[1] / "release/format-2/exam", tmp_path / "old"))
    assert "exam protocol 1" in repr(old)
    assert "exam protocol 1" in old.write().read_text()
    monkeypatch.setattr("berry_gym.benchmark.jobs.versions_of", lambda: old.plan["versions"])
    with pytest.raises(ValueError, match="protocol was 1, and now it is 2"):
        run_exam([Spy], "revaluation", old.path)


@pytest.mark.parametrize(
    ("name", "version"), [("counterfactual", 1), ("experiments", 1), ("long-delay", 1), ("cut-link", 2)]
)
def test_runs_of_two_versions_of_a_task_are_not_pooled(tmp_path, no_report, name, version):
    old = run_exam([Spy], replace(TASKS[name], version=version), tmp_path)
    assert f"{name} is version {version}" in repr(old)
    assert "protocol" not in repr(old)
    with pytest.raises(ValueError, match=f"version was {version}, and now it is {version + 1}"):
        run_exam([Spy], name, tmp_path, seeds=2)


def test_a_secret_seed_may_be_too_long_to_search_for(tmp_path, no_report):
    assert run_exam([Recombination], "recombination", tmp_path, seeds=[2**62 + 1]).scores.score.item() == 1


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
    assert "control failed: 0.00" in repr(berry_gym.load(exam.path))


def test_with_no_folder_nothing_is_left_on_disk_and_the_exam_can_be_written_later(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exam = run_exam([Recombination], "recombination", None)
    assert (exam.path, list(tmp_path.iterdir()), exam.scores.score.item()) == (None, [], 1)
    assert berry_gym.load(exam.write("later").parent).scores.equals(exam.scores)
    assert main(["exam", "--agent", "random", "--task", "revaluation", "--seeds", "1", "--workers", "1"]) == 0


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
