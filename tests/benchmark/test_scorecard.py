import importlib
import re
import shutil
import sys
from pathlib import Path

import gymnasium as gym
import joblib
import networkx as nx
import pandas as pd
import pytest
from matplotlib.figure import Figure

import baselines
import berry_gym
from berry_gym.benchmark.abilities import abilities_of, score_agent
from berry_gym.worlds import BERRY_SMALL
from tests.benchmark.test_tables import samples_of

HOSTILE = "=_<script>alert(1)</script> $\\x$ |"
SMALL = {"steps": 60, "episodes": 2, "arguments": {"ticks": 20}, "workers": 1}


class Forager:
    """Goes for the nearest berry that it `likes`, from the observation alone."""

    def __init__(self, env, *, seed):
        self.legend = berry_gym.interface(env).legend

    def likes(self, berry):
        return berry.kind in self.legend.things

    def act(self, observation, body=0):
        berry = next(filter(self.likes, self.legend.decode(observation).objects), None)
        if berry is None:
            return 1
        return 3 if berry.distance == 0 else 0 if berry.forward > 0 else 1 if berry.sideways < 0 else 2

    def learn(self, transition):
        pass


class Wise(Forager):
    prior_knowledge = "that water spoils blue"

    def likes(self, berry):
        return berry.kind == "red" or (berry.kind == "blue" and "near_water" not in berry.contexts)

    def causal_graph(self):
        return nx.DiGraph([("near_water", "reward_blue"), ("near_rock", "reward_yellow")])


class Superstitious(Forager):
    def likes(self, berry):
        return berry.kind == "blue" and "spotted" not in berry.contexts


class Broken(Forager):
    def learn(self, transition):
        raise KeyError("<b>oops</b>")


@pytest.fixture(scope="module")
def card(tmp_path_factory):
    agents = {"wise": Wise, HOSTILE: Forager, "broken": Broken, "oracle": "oracle"}
    with pytest.warns(UserWarning, match="A run failed .BerrySmall, broken.*oops"):
        return berry_gym.compare(agents, ["berry-small"], seeds=2, out=tmp_path_factory.mktemp("card"), **SMALL)


def scores_of(card):
    return card.scores.set_index(["agent", "ability"]).score


def test_knowing_the_rule_scores_1_and_eating_everything_0(card):
    scores = scores_of(card)
    assert (scores["wise", "context"], scores[HOSTILE, "context"]) == (1, 0)
    assert scores["oracle", "foraging"] == pytest.approx(1)
    assert card.results[card.results.agent == "wise"].f1.tolist() == pytest.approx([2 / 3] * 2)


def test_an_agent_that_raises_is_reported_and_the_others_finish(card):
    assert card.failures[["agent", "seed"]].to_numpy().tolist() == [["broken", 1000], ["broken", 1001]]
    assert re.search(r"\| broken +\| failed", card.to_markdown())
    assert "KeyError: &#39;&lt;b&gt;oops" in (card.path / "report.html").read_text()


def test_an_agent_that_only_failed_can_be_mended_in_the_same_folder(card, tmp_path, no_report):
    folder = shutil.copytree(card.path, tmp_path / "card")
    assert berry_gym.compare({"broken": Wise}, ["berry-small"], seeds=2, out=folder, **SMALL).failures.empty


def test_the_page_stands_alone_and_shows_each_part(card):
    page = (card.path / "report.html").read_text()
    sources = re.findall(r'(?:src|href)="([^;"]*)', page)
    episodes = [f"episodes/BerrySmall_{name}.html" for name in ("_-script-alert-1-script-x", "oracle", "wise")]
    assert sorted(sources) == ["#failures", *["data:image/gif"] * 3, *["data:image/svg+xml"] * 6, *episodes]
    assert all((card.path / episode).is_file() for episode in episodes)
    assert "that water spoils blue" in page
    assert "oracle (privileged)" in page
    assert (card.path / "figures/curves_BerrySmall.pdf").read_bytes().startswith(b"%PDF")


def test_a_name_stays_text_in_the_page_the_tables_and_the_plot(card):
    assert "<script" not in (card.path / "report.html").read_text()
    for name in ("results", "scores", "curves"):
        assert f"'{HOSTILE}" in set(pd.read_csv(card.path / f"{name}.csv").agent)
    assert r"\<script>alert(1)\</script> $\\x$ \|" in card.to_markdown()
    ax = berry_gym.load(card.path).plot_curves(Figure().subplots())
    ax.figure.draw_without_rendering()
    assert [text.get_text() for text in ax.get_legend().get_texts()] == [
        "wise (not frozen)",
        f"{HOSTILE} (not frozen)",
        "oracle (privileged)",
    ]


def test_two_workers_and_an_extended_folder_give_the_results_of_one_call(tmp_path, no_report):
    world = BERRY_SMALL.extend("Homemade", hunger=0.0)

    def results(out, *calls):
        for agents, seeds, workers in calls:
            berry_gym.compare(agents, [world], seeds=seeds, out=tmp_path / out, **SMALL | {"workers": workers})
        return berry_gym.load(tmp_path / out).results.drop(columns="seconds")

    class Local(Wise):
        pass

    once = results("once", (["random", Local], 2, 1))
    assert once.equals(results("extended", (["random"], 1, 1), (["random", Local], 2, 2)))
    assert (len(once), once.error.count()) == (8, 0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"steps": 61}, "steps was 60, and now it is 61"),
        ({"arguments": {"ticks": 20, "hunger": 1}}, "task BerrySmall .* hunger was 0.5, and now it is 1"),
        ({"agents": {"wise": Forager}}, "agent wise > name"),
        ({"agents": {"oracle": "oracle:ignore=toxic"}}, "agent oracle > settings > ignore"),
    ],
)
def test_a_change_is_refused_by_name_and_nothing_is_mixed_in(card, change, message):
    before = (card.path / "plan.json").read_text()
    with pytest.raises(ValueError, match=message):
        berry_gym.compare(**{"agents": ["random"], "worlds": ["berry-small"], "out": card.path} | SMALL | change)
    assert (card.path / "plan.json").read_text() == before


def test_confounding_tells_the_cause_from_its_companion_and_recovery_probes_the_new_rule(tmp_path, no_report):
    card = berry_gym.compare(
        [Wise, Superstitious], abilities=["confounding", "recovery"], seeds=1, out=tmp_path, **SMALL
    )
    scores = scores_of(card)
    assert [scores["Wise", "confounding"], scores["Superstitious", "confounding"]] == [1, -1]
    assert scores["Superstitious", "recovery"] == 0
    assert card.results.probe_after_change[card.results.agent == "Wise"].max() == 1


def test_every_ability_is_measured_by_default_and_each_seed_has_its_own_mystery(tmp_path, no_report):
    card = berry_gym.compare([Wise], seeds=2, out=tmp_path, **SMALL)
    assert card.failures.empty
    assert card.scores.raw.notna().tolist() == [True] * 5 + [False] + [True] * 2 + [False]  # Wise has no recovery.
    truths = [
        run.value["graphs"]["true"] for run in card.job_results if run.condition == {"task": "Mystery", "agent": "Wise"}
    ]
    assert truths[0] != truths[1]


def test_another_env_has_no_oracle_so_its_reward_is_shown_unscaled(tmp_path):
    card = berry_gym.compare("random", gym.make("CartPole-v1"), seeds=1, steps=50, episodes=1, workers=1, out=tmp_path)
    assert "unscaled" in card.to_markdown()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"agents": []}, "at least one agent"),
        ({"abilities": ["contxt"]}, "Did you mean 'context'"),
        ({"agents": ["q:epsilon=7"]}, "epsilon must be a number from 0 to 1"),
        ({"seeds": 0}, "seeds must be"),
        ({"workers": 0}, "workers must be"),
        ({"worlds": ["berry-small", "BerrySmall"]}, "Two worlds"),
        ({"worlds": [gym.wrappers.ClipReward(gym.make("CartPole-v1"), 0, 1)]}, "without its wrappers .ClipReward"),
    ],
)
def test_bad_input_is_refused_before_a_folder_is_made(tmp_path, arguments, message):
    with pytest.raises(ValueError, match=message):
        berry_gym.compare(**{"agents": ["random"], "worlds": ["berry-small"]} | arguments, out=tmp_path / "card")
    assert not (tmp_path / "card").exists()


def test_a_comparison_in_format_1_still_makes_its_report(tmp_path):
    card = berry_gym.load(shutil.copytree(Path(__file__).parents[1] / "study/sample_comparison", tmp_path / "card"))
    assert card.write().read_text().count("data:image/gif") == 2
    assert card.scores.runs.tolist() == [1]


def test_scores_run_from_the_floors_mean_to_the_ceilings_over_the_agents_own_seeds():
    rewards = {"floor": [1, 3, 500], "ceiling": [10, 14, 900], "agent": [4, 10]}
    rows = [(role, "W", role, seed, "reward", value) for role in rewards for seed, value in enumerate(rewards[role])]
    score = score_agent(samples_of(*rows), "agent", abilities_of(["W"]))["W"]
    assert (score.value, score.raw, score.runs) == (0.5, 7, 2)


def test_a_world_with_the_name_of_another_column_gets_a_column_of_its_own():
    names = [ability.name for ability in abilities_of(["BerrySmall", "context", "overall"])]
    assert names == ["foraging", "context", "context (world)", "overall (world)"]


class Stacked(Wise):
    """Reads the newer of two frames."""

    def act(self, observation, body=0):
        assert observation.shape == (2, len(self.legend.features))
        return super().act(observation[-1])


class Featured(Wise):
    def act(self, observation, body=0):
        assert len(observation) > len(self.legend.features)
        return super().act(observation[: len(self.legend.features)])


STACK = gym.wrappers.FrameStackObservation.wrapper_spec(stack_size=2)
BARE = gym.spec("BerryGym/BerrySmall-v0")


@pytest.mark.parametrize(
    ("agent", "workers", "registered"),
    [
        (Stacked, 2, {"entry_point": BARE.entry_point, "kwargs": BARE.kwargs, "additional_wrappers": (STACK,)}),
        (Featured, 1, {"entry_point": lambda **arguments: baselines.CausalFeatures(gym.make(BARE, **arguments))}),
    ],
)
def test_the_wrappers_of_an_id_hold_in_training_scoring_and_probes(
    tmp_path, no_report, monkeypatch, agent, workers, registered
):
    monkeypatch.setitem(gym.registry, "Wrapped-v0", gym.envs.registration.EnvSpec("Wrapped-v0", **registered))
    with joblib.parallel_config("multiprocessing", prefer="processes"):
        card = berry_gym.compare([agent], ["Wrapped-v0"], seeds=1, out=tmp_path, **SMALL | {"workers": workers})
    assert card.failures.empty
    assert scores_of(card)[agent.__name__, "context"] == 1


class Twice(gym.Wrapper):
    def step(self, action):
        _, first, *_ = self.env.step(action)
        observation, second, *rest = self.env.step(action)
        return observation, first + second, *rest


def test_an_episode_that_its_wrapper_made_is_not_shown_as_the_bare_world_would_play_it(tmp_path, monkeypatch):
    monkeypatch.setattr("berry_gym.benchmark.pictures.Pictures.figure", lambda *_: "")
    wrappers = {"Skipping-v0": Twice, "Counted-v0": gym.wrappers.RecordEpisodeStatistics}
    is_shown = []
    for name, wrapper in wrappers.items():
        spec = gym.envs.registration.EnvSpec(name, lambda wrapper=wrapper, **given: wrapper(gym.make(BARE, **given)))
        monkeypatch.setitem(gym.registry, name, spec)
        card = berry_gym.compare([Wise], [name], seeds=1, out=tmp_path / name, **SMALL | {"arguments": {"ticks": 40}})
        is_shown.append('alt="Wise (not frozen) plays' in (card.path / "report.html").read_text())
    assert is_shown == [False, True]


EDITABLE = """
class Mine:
    prior_knowledge = "{}"
    def __init__(self, env, *, seed): pass
    def act(self, observation, body=0): return 1
    def learn(self, transition): pass
"""


def test_an_edited_file_is_named_and_once_reloaded_its_new_code_runs(tmp_path, no_report, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)

    def knowledge(out):
        card = berry_gym.compare("editable:Mine", "CartPole-v1", seeds=2, steps=2, out=tmp_path / out, workers=2)
        return {run.value["agent"]["prior_knowledge"] for run in card.job_results if "agent" in run.condition}

    (tmp_path / "editable.py").write_text(EDITABLE.format("old"))
    assert knowledge("first") == {"old"}
    (tmp_path / "editable.py").write_text(EDITABLE.format("newer"))
    with pytest.raises(ValueError, match=r"editable\.py has changed"):
        knowledge("second")
    importlib.reload(sys.modules["editable"])
    assert knowledge("second") == {"newer"}


def test_tuning_seeds_among_published_ones_are_named(tmp_path):
    with pytest.warns(UserWarning, match="Seeds below 1000"):
        card = berry_gym.compare("random", "CartPole-v1", seeds=[0, 1000], steps=2, out=tmp_path, workers=1)
    assert "Seeds below 1000" in (card.path / "report.html").read_text()


def test_going_by_the_spots_either_way_fails_confounding(tmp_path, no_report):
    class Contrary(Forager):
        def likes(self, berry):
            return berry.kind == "blue" and "spotted" in berry.contexts

    card = berry_gym.compare([Contrary, Superstitious, Wise], abilities="confounding", seeds=1, out=tmp_path, **SMALL)
    assert card.scores.score.tolist() == [-1, -1, 1]


def test_overall_is_the_mean_of_the_abilities(card):
    scores = scores_of(card)[HOSTILE]
    assert scores.overall == pytest.approx((scores.foraging + scores.context) / 2)
