"""Where the oracle is no ceiling, rewards are not scaled by it."""

import shutil
from importlib import import_module

import numpy as np
import pytest

import berry_gym
from berry_gym.benchmark.abilities import why_unscaled
from berry_gym.benchmark.store import JobResult
from berry_gym.benchmark.trial import AgentSpec
from tests.benchmark.test_scorecard import Wise
from tests.release.samples import FORMAT_2


def runs_of(**rewards):
    """Each argument is an array [seed, episode]."""
    return [
        JobResult(
            {"task": "W", "anchor" if name in ("floor", "ceiling") else "agent": name},
            seed,
            {"samples": {"reward": list(episodes)}},
        )
        for name, table in rewards.items()
        for seed, episodes in enumerate(table)
    ]


def test_an_agent_that_beats_a_weak_oracle_leaves_rewards_unscaled_and_every_view_says_why(tmp_path, monkeypatch):
    monkeypatch.setattr("berry_gym.benchmark.pictures.Pictures.figure", lambda *_: "")
    monkeypatch.setattr("berry_gym.benchmark.sections.episode_gif", lambda _: None)
    of = AgentSpec.of
    monkeypatch.setattr(AgentSpec, "of", lambda agent: of("oracle:ignore=toxic" if agent == "oracle" else agent))
    card = berry_gym.compare([Wise, "random"], "BerrySmall", seeds=2, steps=2, episodes=25, out=tmp_path, workers=1)
    scores = card.scores.set_index(["agent", "ability"])
    assert scores.score[:, "foraging"].isna().all() and scores.score[:, "overall"].isna().all()
    assert scores.score["Wise", "context"] == 1
    lead = scores.raw["Wise", "foraging"] - scores.raw["random", "foraging"]
    assert card.paired("Wise", "random").difference[0] == pytest.approx(lead)
    assert card.results[card.results.role == "ceiling"].reward.notna().all()
    (why,) = berry_gym.load(tmp_path).cautions()
    assert why.startswith("The oracle is beaten in BerrySmall, so rewards there are not scaled") and "Wise" in why
    assert why in repr(card) and why in (tmp_path / "report.html").read_text()


@pytest.mark.slow
def test_an_agent_that_is_level_with_the_oracle_is_hardly_ever_taken_to_beat_it():
    rng = np.random.default_rng(0)
    alarms = 0
    for _ in range(200):
        maps = rng.normal(30, 10, (5, 20))
        oracle, agent = maps + rng.exponential(3, (2, 5, 20))
        alarms += why_unscaled(runs_of(ceiling=oracle, a=agent, twin=oracle), "W", "reward") is not None
    assert alarms <= 1


def test_a_lead_within_the_noise_is_not_taken_to_beat_the_oracle():
    assert why_unscaled(runs_of(ceiling=[[1, 2, 3, 4]], a=[[2, 1, 4, 4]]), "W", "reward") is None


def test_a_small_lead_is_found_among_maps_that_differ_much():
    rng = np.random.default_rng(0)
    oracle = rng.normal(30, 10, (5, 20))
    agent = oracle + rng.normal(0.5, 1, (5, 20))
    assert "beaten" in why_unscaled(runs_of(ceiling=oracle, a=agent[:4]), "W", "reward")
    assert "beaten" in why_unscaled(runs_of(ceiling=[[1] * 20], a=[[2] * 20]), "W", "reward")
    assert why_unscaled(runs_of(ceiling=agent, a=oracle), "W", "reward") is None


def test_an_oracle_that_is_no_better_than_the_floor_is_named():
    assert "does not lead" in why_unscaled(runs_of(ceiling=[[0, 1]], floor=[[1, 0]]), "W", "reward")


def test_a_folder_that_was_scaled_by_another_oracle_takes_no_new_world(tmp_path, monkeypatch):
    folder = shutil.copytree(FORMAT_2 / "slips-comparison", tmp_path / "card")
    monkeypatch.setattr("berry_gym.benchmark.jobs.versions_of", lambda: berry_gym.load(folder).plan["versions"])
    monkeypatch.setattr(import_module("berry_gym.benchmark.compare"), "SCORING", 2)
    monkeypatch.setattr("berry_gym.benchmark.trial.fingerprint", lambda maker: "other code")
    with pytest.raises(ValueError, match="for which oracle > source was"):
        berry_gym.compare("random", "DrunkDwarf", seeds=2, steps=300, episodes=3, out=folder, workers=1)
