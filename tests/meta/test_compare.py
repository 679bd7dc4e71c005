"""In `compare`, the references are rows and the splits are shifts."""

import gymnasium as gym
import pytest
from pytest import approx

import berry_gym
from berry_gym.benchmark.shifts import SHIFTS

SHORT = {"seeds": 2, "steps": 24, "episodes": 5, "workers": 1}


def references(task, split):
    return dict(gym.make(f"BerryGym/{task}-v0", split=split).references)


@pytest.fixture(scope="module")
def card(tmp_path_factory):
    out = tmp_path_factory.mktemp("card")
    berry_gym.compare(["q"], ["MetaLamps", "CartPole-v1"], shifts=["meta-blickets-ood"], copies=2, out=out, **SHORT)
    return berry_gym.load(out)


def test_a_score_is_the_mean_return_beside_the_references(card):
    scores = card.scores[card.scores.ability == "MetaLamps"].set_index("agent")
    own = card.results.query("task == 'MetaLamps'").reward.mean()
    assert scores.score.to_dict() == approx({"q": own} | references("MetaLamps", "train"), abs=1e-6)
    assert scores.low["q"] < own < scores.high["q"]
    assert card.scores.query("ability == 'CartPole-v1'").score.isna().all()


def test_a_split_is_a_shift_beside_the_references(card):
    gaps = card.gaps.set_index("agent")
    own = card.results.query("task == 'meta-blickets-ood'")
    assert gaps.train.to_dict() == approx({"q": own.reward.mean()} | references("MetaBlickets", "train"), abs=1e-6)
    assert gaps.test.to_dict() == approx({"q": own.test_reward.mean()} | references("MetaBlickets", "ood"), abs=1e-6)
    assert gaps.gap.to_numpy() == approx(gaps.train - gaps.test)


def test_each_table_labels_the_references_and_none_of_them_is_the_best(card):
    for text in (repr(card), card.to_latex(), (card.path / "report.html").read_text(encoding="utf-8")):
        assert text.count("bayes (reference)") >= 2
        assert "0 for a constant answer" in text
    bold = [line for line in card.to_latex(bold_best=True).splitlines() if "textbf" in line]
    assert len(bold) == 2
    assert not any("reference" in line for line in bold)


def test_each_held_out_split_is_a_shipped_shift():
    shifts = [SHIFTS[f"meta-{task}-{split}"] for task in ("lamps", "blickets") for split in ("test", "ood")]
    found = [f"{each.test} {each.train_arguments['split']} {each.test_arguments['split']}" for each in shifts]
    assert found == [f"Meta{task} train {split}" for task in ("Lamps", "Blickets") for split in ("test", "ood")]


def test_an_agent_may_have_the_name_of_a_reference():
    scores = berry_gym.compare({"bayes": "random"}, ["MetaLamps"], **SHORT).scores.set_index("agent")
    assert scores.runs["bayes"] == 2
    assert scores.score["exact bayes"] == approx(references("MetaLamps", "train")["bayes"], abs=1e-6)


def test_under_a_wrapper_that_changes_the_pay_there_is_no_reference(monkeypatch):
    def scaled():
        return gym.wrappers.TransformReward(gym.make("BerryGym/MetaLamps-v0"), lambda reward: 10 * reward)

    monkeypatch.setitem(gym.registry, "Scaled-v0", gym.envs.registration.EnvSpec("Scaled-v0", scaled))
    card = berry_gym.compare(["random"], ["Scaled-v0"], **SHORT)
    assert card.failures.empty
    assert list(card.scores.agent) == ["random"]
