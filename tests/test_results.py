"""The published tables are those that `scripts/results build` makes from the committed rows."""

import importlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import berry_gym
from berry_gym.benchmark.abilities import score_agent
from berry_gym.examination.scores import score_task

SCRIPTS = Path(__file__).parent.parent / "scripts"


@pytest.fixture
def script(monkeypatch):
    """Imports a module of `scripts/results`."""
    monkeypatch.syspath_prepend(SCRIPTS)
    return lambda name: importlib.import_module(f"results_{name}")


def test_the_pages_equal_what_build_gives(script):
    for path, text in script("pages").texts().items():
        assert path.read_text(encoding="utf-8") == text, f"{path.name} is stale. Run scripts/results build."


def test_rows_give_the_scores_of_the_call_that_made_them(script, tmp_path, monkeypatch, no_report):
    rows = script("rows")
    monkeypatch.setattr(rows, "FOLDER", tmp_path)
    card = berry_gym.compare(["q"], ["BerrySmall"], seeds=3, steps=200, episodes=1, workers=1)
    exam = berry_gym.exam(["regression"], ["recombination"], seeds=2, out=tmp_path / "exam", workers=1)
    rows.write("card", card)
    rows.write("exam", exam)

    scores = score_agent(rows.samples_of(rows.read("card")), "q", card.abilities)
    scores["recombination"] = score_task(rows.samples_of(rows.read("exam")), "regression", "recombination")
    published = pd.concat([card.scores, exam.scores])[["score", "low", "high"]].to_numpy()
    assert published == pytest.approx(
        np.array([(each.value, each.low, each.high) for each in scores.values()]), abs=1e-4
    )
