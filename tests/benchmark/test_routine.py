"""No folder, kept models, trained models, diagnoses, and tables for a paper."""

import shutil
import tempfile

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import baselines
import berry_gym
from berry_gym.benchmark.tables import Score, file_names, for_terminal, markdown
from tests.benchmark.test_scorecard import Forager, Superstitious, Wise

SHORT = {"seeds": 2, "steps": 24, "episodes": 1, "arguments": {"ticks": 12}, "workers": 1}


@pytest.fixture(scope="module")
def card():
    return berry_gym.compare([Wise, Forager, "oracle"], ["BerrySmall"], **SHORT)


def test_with_no_folder_nothing_is_left_on_disk_and_the_scorecard_works(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    card = berry_gym.compare([Wise], ["BerrySmall"], **SHORT)
    assert list(tmp_path.iterdir()) == [] and card.path is None
    assert "Wise" in repr(card) and "Wise" in card.to_latex()
    assert card.plot_curves(Figure().subplots()).get_legend().get_texts()[0].get_text() == "Wise (not frozen)"
    with pytest.raises(ValueError, match="has no folder"):
        card.write()


@pytest.mark.slow
def test_a_scorecard_that_is_written_later_opens_and_resumes(tmp_path):
    card = berry_gym.compare([Wise], ["BerrySmall"], **SHORT)
    assert card.write(tmp_path).is_file()
    assert berry_gym.load(tmp_path).results.equals(card.results)
    assert berry_gym.compare([Wise], ["BerrySmall"], out=tmp_path, **SHORT).results.equals(card.results)
    with pytest.raises(FileExistsError, match="holds results already"):
        berry_gym.compare([Forager], ["BerrySmall"], **SHORT).write(tmp_path)


def test_latex_bolds_the_best_agent_that_is_not_privileged_and_writes_plus_minus(card):
    rows = {line.split()[0]: line.split(" & ") for line in card.to_latex(bold_best=True, plus_minus=True).splitlines()}
    margin = 1 - card.grid["Wise"]["context"].low
    assert rows["Wise"][2] == rf"\textbf{{1.00$^{{+0.00}}_{{-{margin:.2f}}}$}}"
    assert "textbf" not in rows["Forager"][2] + "".join(rows["oracle"])
    assert "textbf" not in card.to_latex() and r"\pm" not in card.to_latex()


def test_latex_explains_only_the_signs_that_it_has_and_can_leave_its_notes_out(card):
    table = card.to_latex(bold_best=True, plus_minus=True, notes=False)
    with_notes = card.to_latex(bold_best=True, plus_minus=True)
    assert table.endswith(r"\end{tabular}") and with_notes.startswith(table)
    assert "asymmetric" in with_notes and "Bold marks" in with_notes
    assert "asymmetric" not in card.to_latex()


def test_only_a_lopsided_interval_is_written_with_both_sides():
    assert Score(0.5, 0.4, 0.62).plus_minus().text() == "0.50 ± 0.12"
    assert Score(0.5, 0.1, 0.62).plus_minus().text() == "0.50 +0.12/−0.40"


def test_a_terminal_shows_no_escapes_and_its_columns_stay_aligned():
    table = markdown(pd.DataFrame({"agent": ["__init__", "a|b"], "x": ["1", "2"]}), aligned=True)
    assert for_terminal(table).splitlines()[2:] == ["| __init__     | 1 |", "| a|b          | 2 |"]
    card = berry_gym.compare({"_mine_": "random"}, ["CartPole-v1"], seeds=1, steps=10, episodes=1, workers=1)
    assert " _mine_ " in str(card) and r"\_mine\_" in card._repr_markdown_()


def test_a_trained_models_report_says_what_its_figures_are_of(tmp_path):
    from stable_baselines3 import DQN

    small = {"ticks": 12}
    model = DQN("MlpPolicy", gym.make("BerryGym/BerrySmall-v0", **small), buffer_size=9, seed=0)
    shift = berry_gym.Shift("bitter", "BerrySmall", "BerrySmall", train_arguments=small, test_arguments=small)
    card = berry_gym.compare({"mine": model}, shifts=[shift], seeds=2, episodes=1, diagnose=True, workers=1)
    page = card.write(tmp_path).read_text(encoding="utf-8")
    for text in (str(card), card.to_latex("diagnoses"), page):
        assert "mine is one trained model. Its intervals cover 2 evaluation seeds, and not the variation" in text
        assert "In the train world of bitter, mine may be undertrained in 2 of 2 runs" in text
        assert "an interval is wide, even if all runs agree" in text
        assert "In bitter, train is the score in BerrySmall(ticks=12)" in text and "trained in neither" in text
    assert "No agent trained here" in page and "to learn each task" not in page and "Its own figures" not in page
    assert "<!-- one run -->" in (tmp_path / "figures/diagnosis_bitter_mine.svg").read_text(encoding="utf-8")


def test_file_names_are_safe_and_differ_whatever_the_case():
    names = file_names(["dqn", "DQN", "../q:epsilon=0.1", "?", "ppo_n"])
    assert list(names.values()) == ["dqn", "DQN-2", "q-epsilon-0-1", "unnamed", "ppo_n"]


def test_models_are_kept_in_the_folder_and_move_with_it(tmp_path, no_report):
    berry_gym.compare(["q", Wise], ["BerrySmall"], out=tmp_path / "a", keep_models=True, **SHORT)
    card = berry_gym.load(shutil.move(tmp_path / "a", tmp_path / "b"))
    assert card.models.folder.tolist() == [tmp_path / f"b/models/q/BerrySmall/seed{seed}" for seed in (1000, 1001)]
    env = gym.make("BerryGym/BerrySmall-v0", ticks=12)
    reward = berry_gym.evaluate(baselines.QAgent.load(card.models.folder[0], env), env, 1, seed=1000).mean_reward
    assert reward == card.results.query("agent == 'q'").reward.iloc[0]
    assert "A Wise has no save(), so it was not kept." in card.cautions()


def test_a_model_is_never_saved_over_another_comparisons(tmp_path):
    berry_gym.compare(["q"], ["BerrySmall"], keep_models=tmp_path, **SHORT)
    with pytest.raises(FileExistsError, match="holds a model already"):
        berry_gym.compare(["q"], ["BerrySmall"], keep_models=tmp_path, **SHORT)
    with pytest.raises(ValueError, match="Give out="):
        berry_gym.compare(["q"], ["BerrySmall"], keep_models=True, **SHORT)


@pytest.mark.parametrize("option", ["diagnose", "keep_models"])
def test_what_needs_the_trained_agent_is_refused_for_runs_that_have_ended(tmp_path, no_report, option):
    berry_gym.compare(["random"], ["BerrySmall"], out=tmp_path, **SHORT)
    with pytest.raises(ValueError, match=f"made without {option}=True"):
        berry_gym.compare(["random"], ["BerrySmall"], out=tmp_path, **SHORT, **{option: True})


@pytest.mark.slow
def test_diagnoses_are_summed_up_over_seeds_and_a_world_with_none_says_why():
    worlds = ["Confounded", gym.make("CartPole-v1")]
    card = berry_gym.compare([Superstitious, Wise], worlds[:1], diagnose=True, **SHORT)
    rows = card.diagnoses.query("kind == 'blue'").set_index(["agent", "variable"])
    spots = rows.loc["Superstitious", "spotted"]
    assert (spots.effect, spots.verdicts, spots.faults) == (-1, "relies on a non-cause in 2 of 2", 2)
    assert rows.faults["Wise"].sum() == 0 and rows.verdict["Wise", "near_water"] == "relies on a cause"
    assert "relies on a non-cause in 2 of 2" in repr(card)
    assert card.diagnosis("Superstitious", seed=1001).seed == 1001
    card = berry_gym.compare(["random"], worlds, diagnose=True, **SHORT | {"seeds": 1})
    assert "CartPole" in card.cautions()[-1] and set(card.diagnoses.task) == {"Confounded"}


def test_nothing_to_diagnose_is_refused_at_once():
    with pytest.raises(ValueError, match="needs the true causes"):
        berry_gym.compare(["random"], ["CartPole-v1"], diagnose=True)


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_kept_sb3_model_enters_again_with_no_steps_and_gets_the_same_score(tmp_path, workers):
    from stable_baselines3 import DQN
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    stock = baselines.sb3_agent(DQN, normalize=True, learning_starts=4, buffer_size=99)
    settings = {"seeds": 1, "episodes": 3, "workers": workers}
    trained = berry_gym.compare([stock], ["CartPole-v1"], steps=40, keep_models=tmp_path, **settings | {"workers": 1})
    folder = trained.models.folder[0]
    env = VecNormalize.load(folder / "vecnormalize.pkl", DummyVecEnv([lambda: gym.make("CartPole-v1")]))
    model = DQN.load(folder / "model.zip", env=env, verbose=1)
    agents = {"bare": model, "agent": baselines.from_sb3(model)}
    if workers == 1:
        agents["made"] = lambda env, seed: baselines.from_sb3(model)
    card = berry_gym.compare(agents, ["CartPole-v1"], checkpoints=2, **settings)
    runs = card.results.query("role == 'agent'")
    assert np.all(runs.reward == trained.results.query("role == 'agent'").reward.item())
    assert runs.steps.tolist() == [0] * len(agents) and runs.pretrained.all()
    assert card.curves.empty and card.checkpoints.empty
    assert list(berry_gym.compare(model, ["CartPole-v1"], steps=0, **settings).agents) == ["DQN"]
    with pytest.raises(ValueError, match="DQN cannot play BerrySmall"):
        berry_gym.compare([model], ["CartPole-v1", "BerrySmall"])
    with pytest.raises(ValueError, match="q is not a trained model"):
        berry_gym.compare([model, "q"], ["CartPole-v1"], steps=0)


def test_an_exams_latex_writes_plus_minus_and_bolds_no_score_whose_control_failed(tmp_path, no_report):
    exam = berry_gym.exam(["random"], ["experiments"], seeds=2, out=tmp_path, workers=1)
    assert not exam.scores.tells.any()
    table = exam.to_latex(bold_best=True, plus_minus=True)
    assert "0.00$^{+" in table.splitlines()[4] and "control failed" in table and "textbf" not in table
