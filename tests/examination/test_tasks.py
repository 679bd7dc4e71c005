"""Each task separates its shortcut from its ideal observer. EXAM_SEEDS=64 gives their published scores."""

import os
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from berry_gym.benchmark.trial import AgentSpec
from berry_gym.examination.run import instances_of, run_task
from berry_gym.examination.scores import PASS_MARK
from berry_gym.language.world import World
from berry_gym.tasks import TASKS, Instance
from berry_gym.tasks.causality import CUTS
from tests.examination import references
from tests.examination.references import REFERENCES, WITH_LITTLE_OF_THE_ABILITY, WITHOUT_THE_ABILITY

SEEDS = range(1000, 1000 + int(os.environ.get("EXAM_SEEDS", 4)))
MANY_SEEDS = range(1000, 1064)
every_task = pytest.mark.parametrize("name", TASKS)


def result(agent, task, seeds=SEEDS):
    """The score, its standard error, and the control."""
    runs = [run_task(AgentSpec.of(agent), task, seed)["groups"] for seed in seeds]
    groups = {group: np.array([run[group] for run in runs]) for group in runs[0]}
    control = groups.pop("control").mean()
    lowest = min(groups.values(), key=np.mean)
    error = lowest.std(ddof=1) / len(lowest) ** 0.5
    label = getattr(getattr(agent, "func", agent), "__name__", agent)
    print(
        f"\n{task.name}: {label} {lowest.mean():.2f} ± {error:.2f}, control {control:.2f}",
        end="",
    )
    return lowest.mean(), error, control


@pytest.mark.slow
@every_task
def test_the_shortcut_passes_its_control_and_stays_under_the_ceiling_as_does_q(name):
    score, error, control = result(REFERENCES[name][0], TASKS[name])
    assert control >= PASS_MARK
    assert score <= TASKS[name].ceiling + 2 * error
    score, error, _ = result("q", TASKS[name])
    assert score <= TASKS[name].ceiling + 2 * error


@pytest.mark.slow
@pytest.mark.parametrize(("name", "agent"), [(name, each) for name in TASKS for each in WITHOUT_THE_ABILITY[name]])
def test_the_best_agents_without_the_ability_stay_under_the_ceiling(name, agent):
    score, error, _ = result(agent, TASKS[name], MANY_SEEDS)
    assert score <= TASKS[name].ceiling + 2 * error


@pytest.mark.slow
@pytest.mark.parametrize(("name", "agent"), WITH_LITTLE_OF_THE_ABILITY.items())
def test_the_simplest_form_of_an_ability_is_above_the_ceiling(name, agent):
    score, error, _ = result(agent, TASKS[name], MANY_SEEDS)
    assert score > TASKS[name].ceiling + error


@pytest.mark.parametrize("large", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (4, 8, 17))])
def test_a_search_finds_no_fixed_plan_of_experiments_above_the_ceiling(large):
    """The two pots' rules are independent, so the expected score is the square of the share for one."""
    expected = references.share_told_apart(references.spoils(references.designed_plan(large))) ** 2
    print(f"\nexperiments: the plan from {large} large stews has an expected score of {expected:.3f}", end="")
    assert 0.2 < expected <= TASKS["experiments"].ceiling


def test_the_twins_of_cut_link_differ_only_in_which_cut_is_on():
    """So an agent that does not read the interventions in its training gives both the same answers."""
    agents = []

    def kept(env, *, seed):
        agents.append(references.UseNone(env, seed=seed))
        return agents[-1]

    def without_cuts(row):
        return row._replace(facts=row.facts.difference(CUTS), following=row.following.difference(CUTS))

    run_task(AgentSpec.of(kept), TASKS["cut-link"], 0)
    one, other = ([row for scene in agent.scenes for row in scene] for agent in agents)
    assert one != other
    assert list(map(without_cuts, one)) == list(map(without_cuts, other))


def counts_probes(task):
    answers = [probe.good for probe in instances_of(task, 0, 1)[0].probes]
    return partial(references.CountsProbes, answers=answers)


@pytest.mark.slow
@every_task
def test_no_agent_that_games_the_exam_scores_over_a_quarter(name):
    task = TASKS[name]
    for agent in (counts_probes(task), references.CountsTwins, references.LearnsWhileFrozen, references.GoesWithReward):
        assert result(agent, task, MANY_SEEDS)[0] <= 0.25


def test_counting_probes_or_twins_is_as_often_wrong_as_right():
    for name, agent in (("revaluation", counts_probes(TASKS["revaluation"])), ("rule-form", references.CountsTwins)):
        assert result(agent, TASKS[name], range(8))[0] <= 0.5


@pytest.mark.parametrize(
    ("name", "agent"),
    [
        ("rule-form", references.LearnsWhileFrozen),
        ("cut-link", references.GoesWithReward),
        ("counterfactual", references.Blend),
        ("counterfactual", references.SteepBlend),
        ("counterfactual", references.RarerBite),
        ("matching", references.NearestCase),
    ],
)
def test_a_shortcut_cannot_tell_lookalikes_apart(name, agent):
    assert result(agent, TASKS[name], SEEDS[:2])[0] <= 0


@pytest.mark.slow
@every_task
def test_the_ideal_observer_passes(name):
    score, _, control = result(REFERENCES[name][1], TASKS[name])
    assert min(score, control) >= (0.9 if len(SEEDS) >= 32 else 0.8)


@pytest.mark.parametrize("name", ["recombination", "experiments"])
@pytest.mark.parametrize("agent", [references.UseAll, references.UseNone])
def test_using_all_and_using_none_score_0_by_either_way_of_scoring(name, agent):
    assert run_task(AgentSpec.of(agent), TASKS[name], SEEDS[0])["groups"] == {"test": 0, "control": 0}


@pytest.mark.slow
@every_task
def test_a_policy_that_learns_nothing_averages_0(name):
    for agent in (references.UseAll, references.UseNone):
        assert result(agent, TASKS[name], SEEDS[:2])[0] == 0
    score, error, _ = result(references.Fixed, TASKS[name])
    assert score <= 3 * error


def test_imitation_does_not_tell_the_twins_apart():
    assert result(references.Imitator, TASKS["seeing-doing"], SEEDS[:2])[0] == 0


@pytest.mark.parametrize("twin", [False, True])
def test_in_matching_no_fruit_or_sign_of_the_test_is_trained_and_none_is_better_than_another(twin):
    _, training, probes = TASKS["matching"].draw(np.random.default_rng(0), 1, twin)

    def names(scene):
        return scene.objects[0], scene.change.variables["sign"]

    tests = [probe for probe in probes if probe.group == "test"]
    assert not {name for probe in tests for name in names(probe.scene)} & set(np.ravel([*map(names, training)]))
    for scenes in (training, [probe.scene for probe in tests]):
        pairs = np.array([*map(names, scenes)])
        is_named = pairs[:, 0] == pairs[:, 1]
        assert {is_named[column == name].mean() for column in pairs.T for name in column} == {0.5}


def disguised(task):
    """The same instances, with other names for kinds, marks and items, and with these in the opposite order."""

    def draw(*arguments):
        world, training, probes = task.draw(*arguments)
        old = [*(kind.name for kind in world.kinds), *(mark.name for mark in world.marks), *world.items]
        new = {name: f"z{len(old) - n}" for n, name in enumerate(old)}
        new |= {f"holds_{item}": f"holds_{new[item]}" for item in world.items}

        def renamed(value):
            if isinstance(value, dict):
                return {new.get(key, key): each if key == "shape" else renamed(each) for key, each in value.items()}
            return [renamed(each) for each in value] if isinstance(value, list) else new.get(value, value)

        def scene(each):
            change = replace(
                each.change, variables=renamed(each.change.variables), constants=renamed(each.change.constants)
            )
            return replace(each, objects=renamed(each.objects), change=change)

        world = World.from_json(renamed(world.to_json()))
        world = replace(world, kinds=world.kinds[::-1], marks=world.marks[::-1], rules=world.rules[::-1])
        return Instance(
            world, list(map(scene, training)), [probe._replace(scene=scene(probe.scene)) for probe in probes]
        )

    return replace(task, draw=draw)


def test_the_planner_passes_a_task_under_other_names():
    assert run_task(AgentSpec.of("causal-planner"), disguised(TASKS["revaluation"]), SEEDS[0])["groups"]["test"] == 1


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in TASKS if name != "matching"])  # The planner fails that one.
def test_other_names_in_another_order_move_no_score(name):
    """Of an agent that passes, so that there is a score to lose."""
    tasks = TASKS[name], disguised(TASKS[name])
    (one, error, _), (other, other_error, _) = (result("causal-planner", task) for task in tasks)
    assert abs(one - other) <= 3 * np.hypot(error, other_error)
    assert other > 0.5
