"""The truth's answers, and one stored run of each exam task, of the scorecard and of the study."""

import gymnasium as gym
import pytest

import berry_gym
from berry_gym.cli import main
from berry_gym.tasks import TASKS
from tests.examination.references import REFERENCES
from tests.golden.digests import Witness, digest, table_digest

SEED = 1000


def records(table, columns):
    return [
        " | ".join(f"{cell:.6g}" if isinstance(cell, float) else str(cell) for cell in row)
        for row in table[columns].to_numpy()
    ]


@pytest.mark.parametrize(
    "name", ["CrystalSmall", "OrangeBoostSmall", "Confounded", "DrunkDwarf", "Switches", "HiddenCause", "SlowPoison"]
)
def test_truth(name, golden):
    env = gym.make(f"BerryGym/{name}-v0")
    truth, witness = env.unwrapped.truth, Witness()
    graph = truth.graph(hidden=True)
    table = truth.probe(witness).table
    golden(
        {
            "graph": [
                f"{parent} -> {child} {dict(sorted(more.items()))}"
                for parent, child, more in sorted(graph.edges.data())
            ],
            "probe": table_digest(table),
            "shown in the probe": digest(*witness.shown),
            "log": table_digest(berry_gym.collect(env, steps=300, seed=SEED).table),
        }
    )


@pytest.mark.parametrize("task", TASKS)
def test_exam(task, golden, tmp_path, no_report):
    witnesses = []

    class Kept(Witness):
        def __init__(self, env, *, seed):
            super().__init__(seed=seed)
            witnesses.append(self)

    shortcut, ideal = REFERENCES[task]
    agents = {"shortcut": shortcut, "ideal": ideal, "planner": "causal-planner", "witness": Kept}
    exam = berry_gym.exam(agents, [task], seeds=[SEED], out=tmp_path, workers=1)
    assert exam.failures.empty
    golden(
        {
            "scores": records(exam.scores, ["agent", "score", "control"]),
            "shown": [digest(*witness.shown) for witness in witnesses if witness.shown],
        }
    )


def test_scorecard(golden, tmp_path, no_report):
    arguments = {"seeds": [SEED, SEED + 1, SEED + 2], "steps": 600, "episodes": 2, "checkpoints": 2, "workers": 1}
    card = berry_gym.compare(
        ["q", "causal-q"], abilities=["foraging", "context", "confounding"], out=tmp_path, **arguments
    )
    golden(
        {
            "scores": records(card.scores, ["agent", "ability", "score", "low", "high"]),
            "pairs": table_digest(card.pairs),
            "checkpoints": table_digest(card.checkpoints),
            "latex": card.to_latex().splitlines(),
        }
    )


def study_results(folder, *options):
    assert main(["study", *options, "--runs", "1", "--workers", "1", "--out", str(folder)]) == 0
    results = berry_gym.load(folder).results.drop(columns=["seconds", "cpu_seconds", "agent"])  # Timings, and a name.
    return {column: table_digest(results[[column]]) for column in sorted(results)}


def test_one_experiment(golden, tmp_path, no_report):
    golden(study_results(tmp_path, "--experiment", "2"))


@pytest.mark.slow
def test_whole_study(golden, tmp_path, no_report):
    golden(study_results(tmp_path))
