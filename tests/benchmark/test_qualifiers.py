"""A score carries what qualifies it, wherever it shows."""

import json
import re
import shutil
import warnings

import pandas as pd
import pytest

import berry_gym
from berry_gym.cli.benchmarks import _show
from tests.benchmark.test_scorecard import SMALL, Forager, Wise
from tests.release.samples import FORMAT_1, FORMAT_2


class Flaky(Wise):
    """It has no frozen(), and finishes only its first run."""

    scripted_navigation = True
    runs = 0

    def __init__(self, env, *, seed):
        super().__init__(env, seed=seed)
        self.run = None

    def learn(self, transition):
        if self.run is None:
            Flaky.runs = self.run = Flaky.runs + 1
        if self.run > 1:
            raise KeyError("oops")

    def act(self, observation, body=0):
        return 1


def comparison(out):
    return berry_gym.compare([Flaky], ["berry-small"], seeds=8, out=out, **SMALL)


def exam(out):
    return berry_gym.exam([Flaky], ["recombination"], seeds=8, out=out, workers=1)


@pytest.mark.slow
@pytest.mark.parametrize("make", [comparison, exam])
def test_an_agent_that_raises_in_7_runs_of_8_and_is_not_frozen_is_shown_so_everywhere(make, tmp_path, capsys):
    Flaky.runs = 0
    with warnings.catch_warnings(action="ignore"):
        report = make(tmp_path)
    label = "Flaky (scripted navigation, not frozen)"
    files = [(tmp_path / name).read_text(encoding="utf-8") for name in ("scores.tex", "report.html")]
    for text in (repr(report), report._repr_markdown_(), report.to_markdown(), *files):
        assert label in text and "7 of 8 runs failed" in text
        assert "Flaky failed in 7 of 8 runs. The first error: KeyError" in text
    figure = min(tmp_path.glob("figures/scores*.svg")).read_text(encoding="utf-8")
    assert "7 of 8 runs failed" in " ".join(re.findall("<!-- (.*) -->", figure))  # A comment for each line of text.
    _show(report, as_json=True)
    printed = json.loads(capsys.readouterr().out)
    assert "7 of 8 runs" in printed["notes"][0]
    for row in (printed["scores"][0], pd.read_csv(tmp_path / "scores.csv").iloc[0]):
        qualifiers = [row[key] for key in ("label", "runs", "failed", "error", "frozen", "scripted_navigation")]
        assert qualifiers == [label, 1, 7, "KeyError: 'oops'", False, True]


def test_a_printed_exam_counts_the_failed_runs(tmp_path, no_report):
    Flaky.runs = 0
    with pytest.warns(UserWarning, match="A run failed"):
        assert "7 of 8 runs failed" in repr(exam(tmp_path))


class Squinting(Wise):
    """A fixed policy that knows the rule, and overlooks a berry behind it."""

    def likes(self, berry):
        return super().likes(berry) and berry.forward >= 0

    def act(self, observation, body=0):
        return super().act(observation) if any(map(self.likes, self.legend.decode(observation).objects)) else 0


def test_each_seed_probes_a_fixed_policy_in_other_situations(tmp_path, no_report):
    card = berry_gym.compare([Squinting], abilities="context", seeds=5, out=tmp_path, **SMALL)
    assert card.results.probe.nunique() > 1
    score = card.grid["Squinting"]["context"]
    assert score.low < score.value < score.high


class Adapting(Forager):
    is_wary = False

    def likes(self, berry):
        return berry.kind == "blue" and not (self.is_wary and "near_water" in berry.contexts)

    def learn(self, transition):
        self.steps = getattr(self, "steps", 0) + 1
        self.is_wary = self.steps > SMALL["steps"] // 2


class HalfWise(Forager):
    def likes(self, berry):
        return berry.kind == "blue" and not ({"near_water", "near_rock"} <= berry.contexts and berry.distance == 2)


@pytest.mark.parametrize("copies", [1, pytest.param(4, marks=pytest.mark.slow)])
def test_recovery_is_only_what_was_gained_after_the_change(tmp_path, no_report, copies):
    card = berry_gym.compare(
        [Wise, HalfWise, Adapting], abilities="recovery", seeds=1, copies=copies, out=tmp_path, **SMALL
    )
    runs = card.results.set_index("agent")
    assert runs.probe_after_change["Wise"] == 1 and 0.5 < runs.probe_after_change["HalfWise"] < 0.75
    assert card.scores.score.tolist() == pytest.approx([float("nan"), 0, 1], nan_ok=True)
    assert "Wise followed the new rule before it held" in repr(card)


@pytest.mark.parametrize(
    ("folder", "scoring"), [(FORMAT_1 / "folders/comparison", 1), (FORMAT_2 / "slips-comparison", 2)]
)
def test_an_old_comparison_says_which_definitions_it_has_and_takes_no_new_run(folder, scoring, tmp_path):
    card = berry_gym.load(shutil.copytree(folder, tmp_path / "card"))
    for text in (repr(card), card.to_latex()):
        assert f"definitions of scoring {scoring}" in text and "did not record whether" in text
    assert set(card.scores.scoring) == {scoring} and card.scores.frozen.isna().all()
    with pytest.raises(ValueError, match="cannot be mixed"):
        berry_gym.compare(["random"], ["BerrySmall"], steps=card.plan["steps"], out=card.path)
