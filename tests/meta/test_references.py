"""The references, against a plain recursion and against play."""

from itertools import product

import gymnasium as gym
import numpy as np
import pytest

from berry_gym.meta.families import SPLITS, blickets, lamps
from berry_gym.meta.references import NAMES, Solver

TASKS = {"MetaLamps": lamps(4), "MetaBlickets": blickets(5)}


@pytest.mark.parametrize(
    ("task", "scores"), [("MetaLamps", [0.354, 0.643, 0.758, 0.789]), ("MetaBlickets", [0, 0.503, 0.657, 0.892])]
)
def test_the_references_are_those_of_the_page(task, scores):
    references = gym.make(f"BerryGym/{task}-v0", split="all").unwrapped.references
    assert dict(references) == pytest.approx(dict(zip(NAMES, scores, strict=True)), abs=0.0006)
    with pytest.raises(KeyError, match="Did you mean 'bayes'"):
        references["Bayes"]


@pytest.mark.parametrize("split", ["train", "all"])
@pytest.mark.parametrize(
    ("family", "trials", "watched"),
    [(lamps(3), 3, 1), (lamps(3), 2, 2), (lamps(2), 3, 0), (blickets(3), 3, 0), (blickets(4), 1, 0)],
)
def test_the_solver_agrees_with_a_recursion_over_every_history(family, trials, watched, split):
    tables, stakes = family.probabilities[family.members(split)], family.stakes(split)
    actions = range(tables.shape[1])

    def value(choose, options, likelihood=1.0):
        if not options:
            return np.abs(likelihood @ stakes).sum() / stakes.size
        after = ([likelihood * row for row in tables[:, action].T if row.any()] for action in options[0])
        return choose([sum(value(choose, options[1:], each) for each in outcomes) for outcomes in after])

    options = [[0]] * watched + [actions] * (trials - watched)
    solver = Solver(family, split, trials, watched)
    assert solver.bayes == pytest.approx(value(max, options))
    assert solver.random_trials == pytest.approx(value(np.mean, options))
    assert solver.best_fixed_plan == pytest.approx(max(value(max, [[a] for a in plan]) for plan in product(*options)))


def returns_of(name, task, split, copies=10_000):
    """The solver picks the trials. The answers come from the observations alone, by Bayes' rule."""
    family = TASKS[task]
    envs = gym.make_vec(f"BerryGym/{task}-v0", copies, split=split)
    trials, watched = envs.arguments["trials"], envs.arguments["watched"]
    solver = Solver(family, split, trials, watched)
    tables = family.probabilities[family.members(split)]
    envs.reset(seed=0)
    rng = np.random.default_rng(0)
    likelihoods = np.ones((copies, len(tables)))
    beliefs = np.zeros(copies, int)
    first = trials + family.question_features.shape[1]
    for trial in range(trials):
        if name == "bayes":
            actions = solver.action_values[trial][beliefs].argmax(axis=1)
        elif name == "best_fixed_plan":
            actions = np.full(copies, solver.best_plan[1][trial])
        else:
            actions = rng.integers(envs.single_action_space.n, size=copies)
        observations = envs.step(actions)[0]
        inputs, outputs = np.split(
            observations[:, first:].reshape(copies, trials, -1)[:, trial], [len(family.inputs)], 1
        )
        actions *= trial >= watched
        assert np.array_equal(inputs, family.action_features[actions])
        outcomes = (outputs > 0) @ 2 ** np.arange(len(family.outputs))
        likelihoods *= tables[:, actions, outcomes].T
        if name == "bayes" and trial < trials - 1:
            beliefs = solver.tree[0][trial][beliefs, actions, outcomes]
    if name == "endless_watching":
        numbers = {tuple(draw.values()): number for number, draw in enumerate(family.draws)}
        drawn = [numbers[tuple(view.choices.values())] for view in envs.views]
        likelihoods = np.isclose(family.probabilities[:, None, 0], tables[:, 0]).all(axis=2)[drawn]
    says_yes = likelihoods @ family.stakes(split) > 0
    returns = 0
    for _ in range(envs.arguments["questions"]):
        questions = (observations[:, trials:first] @ family.question_features.T).argmax(axis=1)
        observations, rewards, *_ = envs.step(says_yes[np.arange(copies), questions].astype(int))
        returns += rewards
    return returns, envs.references[name]


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("name", NAMES)
def test_an_observer_earns_its_reference_in_play(name, task, split):
    returns, reference = returns_of(name, task, split)
    assert returns.mean() == pytest.approx(reference, abs=0.02)


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize("task", TASKS)
def test_a_constant_answer_earns_0_and_the_truth_1(task, split):
    stakes = TASKS[task].stakes(split)
    assert (stakes.mean(), np.abs(stakes).mean()) == pytest.approx((0, 1))
