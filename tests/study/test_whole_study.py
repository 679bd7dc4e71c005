"""One seed of the whole study, with the trivial baselines in every panel."""

import pytest

from berry_gym.study import controls, experiments, report
from berry_gym.study.execution import plan_study
from berry_gym.study.measures import MEASURES
from berry_gym.study.report import Study

pytestmark = pytest.mark.slow
PANELS = [panel for each in (*experiments.EXPERIMENTS, *controls.FURTHER.values()) for panel in each.panels]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Study, "write", lambda self: None)
        return plan_study((), (), runs=1, slow_runs=0, first_seed=0).run(tmp_path_factory.mktemp("all"), 1, None)


def as_good(study, panel, metric):
    return study.as_good_as(panel.groups[0], panel, metric)


def test_every_experiment_runs_and_fills_its_columns(study):
    assert study.failures.empty
    for panel in PANELS:
        for metric in (*panel.primary, *panel.secondary):
            is_filled = any(study.sample(panel, group.label, metric).count() for group in panel.groups)
            # In Crystal World the bodies compete for what the change adds, so the agent refuses to say.
            is_refused = panel.setting.world == "Crystal" and metric.startswith("what_if")
            assert is_filled != is_refused, metric
    assert set(study.results.group[study.results.privileged.eq(True)]) == {"A", "D", "greedy"}


def test_every_trivial_baseline_is_read_on_every_primary_metric_and_has_a_cell_in_the_report(study):
    read = {(run.condition["world"], run.condition["group"]): run.value["metrics"] for run in study.job_results}
    for panel in (panel for panel in PANELS if panel is not experiments.LOG):
        placebo = f"{panel.groups[0].label}, placebo"
        table = report.trivial_baselines_table(study, panel).set_index("Metric")
        for metric in panel.primary:
            for baseline in [placebo] if MEASURES[metric].needs_model else ["eat-all", "eat-none", "greedy", placebo]:
                assert metric in read[panel.setting.name, baseline]
                assert table.loc[metric, study.label(baseline)]


@pytest.mark.parametrize(
    ("panel", "metric"),
    [
        (experiments.EXCEPTION, "approach"),
        (experiments.BOOST, "orange_seeking"),
        (experiments.OBSERVATIONS, "eating_share"),
    ],
)
def test_eating_everything_wins_these_metrics_and_the_report_says_so(study, panel, metric):
    assert "eat-all" in as_good(study, panel, metric)
    assert "eat-all" in report.trivial_baselines_table(study, panel).set_index("Metric").loc[metric, "As good"]


@pytest.mark.parametrize(
    ("panel", "metric"),
    [
        (experiments.WATER, "understanding"),
        (experiments.SPOTS, "confounded_probe"),
        (controls.EXCEPTION, "chain_recognition"),
        (controls.SELECTIVE, "net_crystal_meals"),
        (controls.SELECTIVE, "selective_approach"),
        *((panel, "links_right") for panel in experiments.MODELS),
        *((panel, "dowhy_link_error") for panel in controls.MODELS_BY_DOWHY),
    ],
)
def test_no_trivial_baseline_wins_these(study, panel, metric):
    assert not as_good(study, panel, metric)


def test_in_the_placebo_world_the_learner_finds_no_poison_and_is_judged_as_if_there_were_some(study):
    assert study.sample(experiments.WATER, "B, placebo", "understanding").item() == pytest.approx(0.5, abs=0.05)
    # DoWhy finds no effect of water, where the real world has one of 3.
    assert study.sample(controls.WATER_BY_DOWHY, "B, placebo", "dowhy_link_error").item() == pytest.approx(3)
