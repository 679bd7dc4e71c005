"""Checkpoints, copies, and what a paper takes from a scorecard."""

import random
import re

import gymnasium as gym
import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy.stats import ttest_rel

import baselines
import berry_gym
from berry_gym.worlds import BERRY_SMALL

SMALL = {"seeds": 1, "steps": 130, "episodes": 1, "arguments": {"ticks": 50}, "workers": 1}


class Unfreezable:
    """It has no frozen(), and draws from its own generator and from the global ones."""

    def __init__(self, env, *, seed):
        self.rng = np.random.default_rng(seed)
        random.seed(seed)
        np.random.seed(seed)

    def act(self, observation, body=0):
        return (self.rng.integers(4) + random.randrange(4) + np.random.randint(4)) % 4

    def learn(self, transition):
        pass


class StepLog:
    def __init__(self):
        self.steps = []

    def on_step(self, record):
        self.steps.append((record.transition.action, record.transition.observation.tobytes()))


def training(agent, world, folder, **arguments):
    step_log = StepLog()
    card = berry_gym.compare([agent], world, out=folder, log=[lambda name: step_log], **SMALL | arguments)
    assert card.failures.empty, card.failures.error.iloc[0]
    return step_log.steps, card.results.drop(columns="seconds").to_csv()


@pytest.fixture
def wrapped_id():
    def make(ticks):
        return gym.wrappers.NormalizeObservation(
            baselines.CausalFeatures(gym.make("BerryGym/BerrySmall-v0", ticks=ticks))
        )

    gym.register("Learning-v0", make)
    yield "Learning-v0"
    del gym.registry["Learning-v0"]


@pytest.mark.usefixtures("no_report", "shared_ona")
@pytest.mark.parametrize(
    ("agent", "copies"),
    [
        ("nars", 1),
        ("causal-q", 1),
        ("dyna-q", 3),
        ("greedy-explore", 3),
        ("causal-dqn:learning_starts=20,batch_size=8,exploration_fraction=0.1", 1),
        ("recurrent-ppo:n_steps=16,batch_size=32,n_epochs=1,lstm_hidden_size=8", 2),
        (Unfreezable, 1),
    ],
)
def test_checkpoints_leave_the_training_as_it_would_have_been(agent, copies, tmp_path):
    plain = training(agent, "BerrySmall", tmp_path / "plain", copies=copies)
    assert len(plain[0]) == 130
    assert training(agent, "BerrySmall", tmp_path / "scored", copies=copies, checkpoints=2) == plain


@pytest.mark.usefixtures("no_report")
def test_checkpoints_leave_wrappers_that_learn_as_they_were(wrapped_id, tmp_path):
    plain = training(Unfreezable, wrapped_id, tmp_path / "plain", copies=2)
    assert training(Unfreezable, wrapped_id, tmp_path / "scored", copies=2, checkpoints=2) == plain


@pytest.fixture(scope="module")
def card(tmp_path_factory):
    agents = {"causal_q & co": "causal-q", "random": "random"}
    arguments = SMALL | {"seeds": 3, "steps": 1000, "checkpoints": 2}
    return berry_gym.compare(agents, [BERRY_SMALL], out=tmp_path_factory.mktemp("card"), **arguments)


def test_the_curves_begin_at_chance_end_at_the_score_and_lead_the_page(card):
    means = card.checkpoints[card.checkpoints.agent != "random"].groupby("step")[["reward", "probe", "f1"]].mean()
    assert means.index.tolist() == [0, 500, 1000]
    assert (means.probe[0], means.f1[0], means.probe[1000], means.f1[1000]) == (0.5, 0, 1, 1)
    assert means.reward[1000] == card.results[card.results.agent == "causal_q & co"].reward.mean()
    assert re.search("<h2>(.*)</h2>", (card.path / "report.html").read_text())[1] == "What each agent has learned"
    assert card.plot_curves(Figure().subplots(), metric="probe").lines[0].get_ydata()[0] == 0.5


def test_every_figure_fits_a_column_and_its_lines_differ_in_grey(card):
    widths = [re.search(r'width="([\d.]+)pt"', svg.read_text())[1] for svg in (card.path / "figures").glob("*.svg")]
    assert len(widths) > 5
    assert max(map(float, widths)) / 72 <= 3.3
    first, second = card.plot_curves(Figure().subplots()).lines[:2]
    assert first.get_marker() != second.get_marker()
    assert first.get_linestyle() != second.get_linestyle()


def test_the_paired_test_is_scipys_and_the_tables_come_as_latex(card):
    rewards = card.results.pivot(index="seed", columns=["role", "agent"], values="reward")
    span = rewards["ceiling", "oracle"].mean() - rewards["floor", "random"].mean()
    expected = ttest_rel(rewards["agent", "causal_q & co"] / span, rewards["agent", "random"] / span)
    row = card.paired("causal_q & co", "random").iloc[0]
    assert (row.ability, row.seeds) == ("foraging", 3)
    assert row.p == pytest.approx(expected.pvalue)
    leads = (rewards["agent", "causal_q & co"] - rewards["agent", "random"]) / span
    by_the_scale = leads.mean() * ((rewards["ceiling", "oracle"] - rewards["floor", "random"]) / span - 1)
    assert [row.low, row.high] == pytest.approx(list(ttest_rel(leads, by_the_scale).confidence_interval()))
    for name in ("scores.tex", "pairs.tex"):
        assert r"causal\_q \& co" in (card.path / name).read_text()
    with pytest.raises(ValueError, match="Did you mean 'random'"):
        card.paired("randon", "random")


def test_the_linked_episode_has_the_agents_reasons(card):
    assert "Value" in (card.path / "episodes/BerrySmall_causal_q-co.html").read_text()


@pytest.mark.parametrize("bad", [{"checkpoints": -1}, {"checkpoints": 131}, {"copies": 0}, {"copies": 1.5}])
def test_a_bad_count_is_refused_by_name(bad, tmp_path):
    with pytest.raises(ValueError, match=next(iter(bad))):
        berry_gym.compare(["q"], "BerrySmall", out=tmp_path, **SMALL | bad)
