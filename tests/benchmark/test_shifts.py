"""Train here, test there."""

import json

import gymnasium as gym
import pandas as pd
import pytest
from pytest import approx

import berry_gym
from baselines import OracleAgent
from berry_gym import Shift
from berry_gym.cli import main
from berry_gym.worlds import BERRY_SMALL
from tests.benchmark.test_scorecard import HOSTILE, Forager, Superstitious, Wise

SHORT = {"steps": 2, "episodes": 1, "arguments": {"ticks": 12}, "workers": 1}
SHIFTS = ["confounder-broken", "confounder-reversed", "confounder-perfect", "larger-map"]
CUE_GAPS = {"confounder-broken": 0.8, "confounder-reversed": 1.8, "confounder-perfect": 2}


@pytest.mark.parametrize(
    "settings", [SHORT | {"seeds": 1}, pytest.param({"seeds": 5, "steps": 2, "episodes": 2}, marks=pytest.mark.slow)]
)
def test_a_policy_that_follows_the_cause_has_no_gap_and_one_that_follows_the_cue_has(settings):
    card = berry_gym.compare({"cause": Wise, "cue": Superstitious}, shifts=SHIFTS, **settings | {"workers": 1})
    print(card)
    cause, cue = (card.gaps.set_index(["agent", "shift"]).loc[agent] for agent in ("cause", "cue"))
    assert list(card.gaps)[:7] == ["agent", "shift", "train", "test", "gap", "low", "high"]
    assert list(cause.index) == list(SHIFTS) and (cause.by == "choice").all()
    assert cause.gap.abs().max() <= 0.05 and cause.train.min() > 0.95
    assert cue.gap[list(CUE_GAPS)].to_dict() == approx(CUE_GAPS, abs=0.1)
    assert "inductive bias" in cue.caution["confounder-perfect"] and "inductive bias" in repr(card)
    assert (
        "In confounder-reversed, train is the score in Confounded(agreement=0.9, confounded_until=1000000), "
        "and test is the score in Confounded(agreement=0.0, confounded_until=1000000)."
    ) in repr(card).replace("ticks=12, ", "").replace(", ticks=12", "")
    assert r"\multicolumn{4}{l}{\textit{larger-map, choice}}" in card.to_latex("gaps")


def test_the_worlds_of_a_shift_are_named_with_their_arguments_even_if_they_come_as_envs():
    envs = (gym.make("BerryGym/Confounded-v0", ticks=12, agreement=agreement) for agreement in (0.95, 0.5))
    card = berry_gym.compare(["random"], shifts=[Shift("mine", *envs)], seeds=1, steps=2, episodes=1, workers=1)
    assert card.notes()[0] == (
        "In mine, train is the score in Confounded(ticks=12, agreement=0.95), "
        "and test is the score in Confounded(ticks=12, agreement=0.5)."
    )
    assert "pretrained" not in repr(card)


def test_shifts_share_a_training_and_the_oracle_and_a_folder_takes_more_of_them(tmp_path, no_report, monkeypatch):
    trainings, oracle_runs = [], []

    class Counted(Wise):
        def begin(self, steps):
            trainings.append(steps)

    def run(*shifts):
        return berry_gym.compare([Counted], shifts=shifts, seeds=1, out=tmp_path, **SHORT)

    frozen = OracleAgent.frozen
    monkeypatch.setattr(OracleAgent, "frozen", lambda agent: oracle_runs.append(1) or frozen(agent))
    run("confounder-broken", "confounder-reversed")
    assert (len(trainings), len(oracle_runs)) == (1, 1)
    card = run("confounder-reversed", "confounder-perfect")
    assert len(trainings) == 2 and list(card.gaps["shift"]) == list(CUE_GAPS)
    assert card.scores.empty and card.gaps.gap.notna().all()


def test_spots_do_not_change_what_the_oracle_earns():
    def reward(**arguments):
        env = gym.make("BerryGym/Confounded-v0", ticks=30, **arguments)
        return berry_gym.evaluate(OracleAgent(env), env, 2).mean_reward

    assert reward(agreement=0.9) == reward(agreement=0.0) > 0


class Fragile(Superstitious):
    def __init__(self, env, *, seed):
        super().__init__(env, seed=seed)
        self.seed = seed

    def learn(self, transition):
        assert self.seed != 1001, "a bad seed"


@pytest.mark.filterwarnings("ignore:A run failed")
def test_a_failed_run_counts_against_both_scores():
    card = berry_gym.compare([Fragile], shifts="confounder-perfect", seeds=2, **SHORT)
    row = card.gaps.iloc[0]
    assert [row.train, row.test, row.gap, row.runs, row.failed] == [0.5, -1, 1.5, 1, 1]
    assert row.low < row.gap < row.high
    assert "1 of 2 runs failed" in repr(card) and "a bad seed" in card.to_latex("gaps")


def test_a_users_own_pair_is_two_worlds_ids_or_envs():
    harmless = BERRY_SMALL.extend("Harmless", without=["toxic", "spoilt"], ticks=12)
    shifts = [
        Shift("no poison", "BerryGym/BerrySmall-v0", harmless),
        Shift("limit", gym.make("CartPole-v1"), gym.make("CartPole-v1", max_episode_steps=3)),
    ]
    card = berry_gym.compare(["random"], shifts=shifts, seeds=2, **SHORT)
    poison, limit = card.gaps.to_dict("records")
    assert "reward" in poison["by"] and "Harmless does not show both good and bad" in repr(card)
    assert (limit["by"], limit["test"], limit["reward_is_scaled"]) == ("unscaled reward", 3, False)
    assert "test is the score in CartPole-v1(max_episode_steps=3)" in repr(card)
    assert limit["gap"] == limit["reward_gap"] == approx(limit["train"] - 3) and limit["gap"] > 0


@pytest.mark.parametrize("name", ["MetaLamps", "Sign"])
def test_the_splits_of_an_env_are_a_shift_by_reward(name):
    shift = Shift("splits", name, name, train_arguments={"split": "train"}, test_arguments={"split": "ood"})
    card = berry_gym.compare(["random"], shifts=[shift], seeds=1, steps=2, episodes=1, workers=1)
    assert card.failures.empty and card.gaps.by[0].endswith("reward") and card.gaps.gap.notna().all()


def test_the_oracle_plays_each_world_as_its_own():
    card = berry_gym.compare(["oracle"], shifts="larger-map", seeds=1, **SHORT)
    assert card.gaps[["train", "test", "reward_train", "reward_test"]].iloc[0].tolist() == approx([1] * 4, abs=0.05)


@pytest.mark.parametrize(
    ("shift", "arguments", "message"),
    [
        (Shift("mine", "BerrySmall", "CrystalSmall"), {}, "shift mine differ in their observation space"),
        ("confounder-reverse", {}, "Did you mean 'confounder-reversed'"),
        ("confounder-broken", {"agreement": 1}, "sets agreement itself"),
        (Shift("BerrySmall", "BerrySmall", "BerrySmall"), {}, "another name"),
        (("BerrySmall", "Berry"), {}, r"Shift\(name, train, test\)"),
    ],
)
def test_a_bad_shift_is_refused_before_a_folder_is_made(tmp_path, shift, arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        berry_gym.compare(["random"], shifts=[shift], arguments=arguments, out=tmp_path / "card")
    assert not (tmp_path / "card").exists()


MINE = Shift(HOSTILE, "Confounded", "Confounded", test_arguments={"agreement": 0})


@pytest.mark.slow
def test_the_command_shows_gaps_and_diagnoses_in_every_format(tmp_path, capsys):
    agents = [f"--agent={each.__module__}:{each.__name__}" for each in (Superstitious, Forager)]
    options = ["--seeds=2", "--steps=40", "--episodes=1", "--set=ticks=20", "--workers=1", f"--out={tmp_path}"]
    assert main(["compare", *agents, f"--shift={__name__}:MINE", "--diagnose", "--json", *options]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert printed["gaps"][0]["gap"] == approx(pd.read_csv(tmp_path / "gaps.csv").gap[0]) == approx(1.9, abs=0.1)
    assert "relies on a non-cause" in {row["verdict"] for row in printed["diagnoses"]}
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "Trained here, tested there" in page and "relies on a non-cause in 2 of 2" in page and "<script" not in page
    assert "choice" in (tmp_path / "gaps.tex").read_text() and "spotted" in (tmp_path / "diagnoses.tex").read_text()
    names = {path.stem for path in tmp_path.glob("figures/*.pdf")}
    task = "script-alert-1-script-x"
    assert {f"gaps_{task}", f"diagnosis_{task}_tests-benchmark-test_scorecard-Forager"} < names
