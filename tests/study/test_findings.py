"""Pass criteria, verdict and page, on results that are made up so that the right judgement is known."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import berry_gym
from berry_gym.benchmark.store import JobResult, Store
from berry_gym.study import controls, experiments, report
from berry_gym.study.claims import Beats
from berry_gym.study.findings import CLAIMS, FURTHER_CLAIMS, at_least, further_protocol, protocol
from berry_gym.study.report import Study

SAMPLE = Path(__file__).parent / "experiments/sample_study"


def made_up(folder, experiment, world, runs=64, starts=(), **groups):
    """Each group maps metrics to their means, or to every run's value."""
    with Store.writing(folder, "study") as store:
        agents = {f"group {group}": {"name": group, "settings": {}} for group in groups}
        blocks = {f"block {number}": start for number, start in enumerate(starts, 1)}
        protocols = {"protocol": protocol(), "further controls": further_protocol()}
        store.add_to_plan({f"experiment {experiment}": "", "versions": {}, **protocols, **agents, **blocks})
    study, rng = Study(folder), np.random.default_rng(0)
    for group, metrics in groups.items():
        columns = {name: mean if np.ndim(mean) else rng.normal(mean, 0.01, runs) for name, mean in metrics.items()}
        for seed in range(runs):
            value = {"agent": None, "metrics": {name: column[seed] for name, column in columns.items()}}
            study.job_results.append(JobResult({"world": world, "group": group}, seed, value | {"seconds": 1}))
    return study


def status_of(study, claim):
    return report.claims_table(study, [claim]).Result.item()


def delay(folder, lead, runs=64):
    causal = {"orange_seeking": 0.5 + lead, "deferral_rise": 0.1}
    return made_up(folder, 3, "Orange Boost", runs, B=causal, C={"orange_seeking": 0.5})


@pytest.mark.parametrize(
    ("lead", "status", "passed"),
    [(0.1, "met", True), (0, "not met", False), (-0.1, "not met: the reverse holds", False)],
)
def test_an_experiment_passes_or_fails_by_its_numbers(tmp_path, lead, status, passed):
    study = delay(tmp_path, lead)
    assert (status_of(study, experiments.SEEKS_ORANGE), study.passed(experiments.DELAY)) == (status, [passed])
    assert not study.cautions()


def test_a_lead_that_is_significant_only_before_correction_is_not_met(tmp_path):
    found = delay(tmp_path, 0.004).pooled.findings[experiments.SEEKS_ORANGE]
    assert found.evidence.supports and found.evidence.p < 0.05 < found.corrected and not found.met


def test_a_small_study_says_that_it_is_under_powered_and_fails_no_hypothesis(tmp_path):
    study = delay(tmp_path, 0, runs=4)
    assert study.passed(experiments.DELAY) == [None] and "under-powered" in study.cautions()[0]
    assert set(report.verdict_table(study).Result) == {"undecided"}


@pytest.mark.parametrize(
    ("leads", "result", "blocks"),
    [
        ((0.1, 0.1, 0.1), "passed", "3 of 3"),
        ((0.1, 0, 0.1), "not replicated", "2 of 3"),
        ((0, 0, 0), "failed", "0 of 3"),
    ],
)
def test_only_what_holds_in_every_block_has_passed(tmp_path, leads, result, blocks):
    seeking = np.random.default_rng(2).normal(0.5 + np.repeat(leads, 64), 0.01)
    groups = {"B": {"orange_seeking": seeking, "deferral_rise": 0.1}, "C": {"orange_seeking": 0.5}}
    study = made_up(tmp_path, 3, "Orange Boost", 192, (0, 64, 128), **groups)
    assert study.table()[["Result", "Blocks"]].to_numpy().tolist() == [[result, blocks]]
    assert report.claims_table(study, experiments.DELAY.criteria).Blocks.tolist() == [blocks, "3 of 3"]
    assert study.pooled.findings[experiments.SEEKS_ORANGE].met is any(leads)


def test_power_is_that_of_one_block(tmp_path):
    groups = {group: {"orange_seeking": 0.5} for group in "BC"}
    study = made_up(tmp_path, 3, "Orange Boost", 66, (0, 22, 44), **groups)
    assert study.fewest_runs(experiments.DELAY) == 22 and "under-powered" in study.cautions()[0]


def test_the_paired_test_finds_a_small_lead_on_maps_that_differ_much(tmp_path):
    maps, noise = np.random.default_rng(3).normal(0, [[0.1], [0.001]], (2, 64))
    study = made_up(tmp_path, 3, "Orange Boost", B={"orange_seeking": maps + noise + 0.01}, C={"orange_seeking": maps})
    (row,) = report.claims_table(study, [experiments.SEEKS_ORANGE]).to_dict("records")
    assert row["Result"] == "not met" and float(row["p"]) > 0.3 and row["Paired p"] == "< 0.0001"


def test_a_trivial_baseline_that_does_as_well_is_named_beside_the_number(tmp_path):
    means = {"B": 0.8, "C": 0.5, "eat-all": 1, "eat-none": 0, "greedy": 0.7, "B, placebo": 0.799}
    study = made_up(tmp_path, 3, "Orange Boost", **{group: {"orange_seeking": mean} for group, mean in means.items()})
    (row,) = report.claims_table(study, [experiments.SEEKS_ORANGE]).to_dict("records")
    assert row["Result"] == "met" and "As good without understanding: eat-all (" in row["Evidence"]
    assert report.trivial_baselines_table(study, experiments.BOOST)["As good"].tolist() == [
        "eat-all; B, placebo",
        "none",
    ]


def test_a_trivial_baseline_that_waits_longer_is_not_as_good(tmp_path):
    waits = {"B": 40, "eat-all": 30, "eat-none": 800}
    study = made_up(tmp_path, 6, "Tool Crafting", **{group: {"ticks_to_craft": wait} for group, wait in waits.items()})
    assert study.as_good_as(experiments.B, experiments.CRAFTING, "ticks_to_craft") == ["eat-all"]


def test_a_further_control_that_fails_changes_no_pass_and_no_correction(tmp_path):
    groups = {"B": {"orange_seeking": 0.51, "deferral_rise": 0.1}, "C": {"orange_seeking": 0.5}}
    alone = made_up(tmp_path / "alone", 3, "Orange Boost", **groups)
    beside = made_up(tmp_path / "beside", 3, "Orange Boost", **groups, **{"B, placebo": {"orange_seeking": 0.9}})
    assert beside.met(Beats(controls.PLACEBO, "orange_seeking", experiments.B, controls.B_PLACEBO)) == [False]
    assert beside.passed(experiments.DELAY) == [True]
    assert (
        beside.pooled.findings[experiments.SEEKS_ORANGE].corrected
        == alone.pooled.findings[experiments.SEEKS_ORANGE].corrected
    )


def test_a_shorter_wait_is_the_better_one(tmp_path):
    study = made_up(tmp_path, 6, "Tool Crafting", B={"ticks_to_craft": 40}, C={"ticks_to_craft": 50})
    assert study.met(Beats(experiments.CRAFTING, "ticks_to_craft", experiments.B, experiments.C)) == [True]


def test_a_rank_test_does_not_speak_for_a_better_mean_that_is_mostly_behind(tmp_path):
    lucky, steady = np.r_[np.full(60, 0.1), np.full(4, 99)], np.linspace(0.2, 0.3, 64)
    found = made_up(tmp_path, 3, "Orange Boost", B={"orange_seeking": lucky}, C={"orange_seeking": steady})
    assert status_of(found, experiments.SEEKS_ORANGE) == "not met: the reverse holds"


@pytest.mark.parametrize("explained", [True, False])
def test_the_verdict_names_a_confound_that_explains_the_lead(tmp_path, explained):
    noise, groups = np.random.default_rng(1).normal(0, 0.05, (4, 2, 64)), {}
    for (spread, error), (group, lead) in zip(noise, {"B": 0.2, "C": 0, "A": 0, "D": 0}.items(), strict=True):
        groups[group] = {"understanding": 0.7 + lead + spread + error / 5, "coverage": spread + lead * explained}
    study = made_up(tmp_path, 1, "Berry", **groups)
    (line,) = [line for line in experiments.VERDICT["Against"] if "confound" in line.text]
    assert study.met(experiments.LEAD) == [True] and study.holds(line) == [explained]


def test_a_line_is_undecided_only_while_untested_claims_could_turn_it():
    assert [at_least(2, each) for each in ([True, True, None], [True, False, None], [False, False, None])] == [
        True,
        None,
        False,
    ]


def test_tables_show_missing_and_censored_values(tmp_path):
    metrics = {"ticks_to_orange": [800, 10, 20, 30], "ticks_to_orange_censored": [1, 0, 0, 0]}
    study = made_up(tmp_path, 3, "Orange Boost", 4, B=metrics | {"deferral": [0.5, None, 0.5, 0.5]})
    cells = report.means_table(study, experiments.BOOST).set_index("Metric").B
    assert (cells.ticks_to_orange, cells.deferral) == ("215.0 ± 390.1 (1 censored)", "0.500 ± 0.000 (1 missing)")


def test_a_name_cannot_become_a_formula(tmp_path):
    made_up(tmp_path, 9, "@world", 1, **{"=cmd()": {"health": 1}}).write()
    assert "'@world,'=cmd(),'=cmd()," in (tmp_path / "results.csv").read_text()


def test_each_claim_has_its_own_words_and_rests_on_groups_and_metrics_that_are_run():
    for family in (CLAIMS, FURTHER_CLAIMS):
        assert len(set(map(str, family))) == len(family)
    for claim, panel in [(each, panel) for each in CLAIMS + FURTHER_CLAIMS for panel in each.panels]:
        groups = {getattr(claim, role) for role in ("group", "baseline") if hasattr(claim, role)}
        assert claim.metric in panel.metrics and groups <= set(panel.all_groups)


def test_a_stored_study_is_read_and_a_newer_format_is_refused(tmp_path):
    study = berry_gym.load(SAMPLE)
    assert list(study.results.group) == ["B", "C"] and study.results.orange_seeking.between(0, 1).all()
    assert "other pass criteria or metrics" in study.cautions()[-1]
    shutil.copytree(SAMPLE, tmp_path / "newer")
    (tmp_path / "newer/plan.json").write_text(json.dumps({"format": 3}))
    with pytest.raises(ValueError, match="has format 3"):
        berry_gym.load(tmp_path / "newer")
