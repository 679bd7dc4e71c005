"""The exam's score and its interval."""

from contextlib import contextmanager
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import berry_gym
from berry_gym.benchmark.tables import Samples
from berry_gym.examination.scores import score_task
from berry_gym.intervals import half_width
from tests.examination.references import Recombination
from tests.test_intervals import ENOUGH, SEEDS


class OneCell(dict):
    """Stands for `Samples`, without the cost of a data frame."""

    def of(self, agent, task, group, chance=None):
        return self[group]

    counting_failures = of

    def metrics(self, agent, task):
        return list(self)


def score_of(failed=0, needs_all_right=False, **groups):
    rows = [("a", "T", "agent", seed, group, value) for group, own in groups.items() for seed, value in enumerate(own)]
    measurements = pd.DataFrame(rows, columns=["agent", "task", "role", "seed", "metric", "value"])
    failures = pd.DataFrame({"agent": "a", "task": "T", "seed": range(100, 100 + failed)})
    return score_task(Samples(measurements, failures), "a", "T", needs_all_right)


def test_eight_passes_do_not_print_as_certain():
    assert score_of(control=[1] * 8, test=[1] * 8, needs_all_right=True).text() == "1.00 (0.63 to 1.00, control 1.00)"


def test_the_interval_allows_for_any_group_to_be_the_worst():
    steady, erratic = [0.49, 0.5, 0.51] * 10, [-0.4, 1, 1] * 10
    score = score_of(control=[1] * 30, steady=steady, erratic=erratic)
    assert score.value == approx(0.5)
    assert score.high == approx(0.5 + half_width(steady, alpha=0.025))
    assert score.low < score_of(control=[1] * 30, erratic=erratic).low


@pytest.mark.parametrize(("finished", "counted"), [([1, 0.5], 0), ([1, -0.5], -0.5)])
def test_a_failed_run_counts_as_the_lower_of_0_and_the_worst_finished_run(finished, counted):
    score = score_of(failed=3, control=[1, 1], test=finished)
    whole = score_of(control=[1, 1, 0, 0, 0], test=finished + [counted] * 3)
    assert (score.text(), score.is_valid, score.runs) == (whole.text(), False, 2)


def test_one_run_has_no_interval_and_no_finished_run_has_no_score():
    assert score_of(control=[1], test=[1]).text() == "1.00 (control 1.00)"
    assert np.isnan(score_of(failed=3).value)


class GivesUp(Recombination):
    """It crashes on most seeds, once it has seen the training."""

    @contextmanager
    def frozen(self):
        if self.rng.random() < 0.7:
            raise RuntimeError("too hard")
        with super().frozen():
            yield


def test_crashing_on_most_runs_earns_no_score(tmp_path, no_report):
    with pytest.warns(UserWarning, match="A run failed"):
        exam = berry_gym.exam([GivesUp], "recombination", seeds=6, out=tmp_path, workers=1)
    row = exam.scores.iloc[0]
    assert 0 < row.runs == 6 - row.failed < 3
    assert (row.score, row.control, row.tells) == (approx(row.runs / 6), approx(row.runs / 6), False)
    assert f"{row.failed} of 6 runs failed" in repr(exam)


class Hoarder(Recombination):
    """It keeps its training in its class, where the run of another label finds it."""

    hoard: ClassVar = []

    def __init__(self, env, *, seed):
        super().__init__(env, seed=seed)
        self.scenes = [*self.hoard, []]

    def end_run(self):
        self.hoard.extend(self.scenes)


def test_training_that_is_carried_over_from_another_label_is_labelled(tmp_path, no_report):
    agents = {"first": Hoarder, "second": Hoarder, "fair": Recombination}
    scores = berry_gym.exam(agents, "recombination", seeds=1, out=tmp_path, workers=1).scores
    assert dict(zip(scores.agent, scores.pretrained, strict=True)) == {"first": False, "second": True, "fair": False}


@pytest.mark.parametrize("seeds", SEEDS)
def test_normal_scores_are_covered_by_an_interval_no_wider_than_students(seeds):
    samples = np.random.default_rng(seeds).normal(0.5, 0.1, (500, seeds))
    scores = [score_task(OneCell(control=np.ones(seeds), test=each), "a", "T") for each in samples]
    assert np.mean([score.low <= 0.5 <= score.high for score in scores]) >= ENOUGH
    for score, sample in zip(scores, samples, strict=True):
        assert score.high - score.low <= 2 * half_width(sample) + 1e-9
