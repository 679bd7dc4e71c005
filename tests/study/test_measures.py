"""Each column of results.csv, on a scene whose value is worked out by hand."""

import math
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from pytest import approx

from berry_gym.study import experiments, models
from berry_gym.study.execution import PANELS
from berry_gym.study.measures import MEASURES, RECIPES, measure
from berry_gym.study.run import Group, Setting

STILL = {"red_rate": 0, "blue_rate": 0, "yellow_rate": 0, "berry_lasts": 5000, "hunger": 0, "rotten_chance": 0}
FORWARD, LEFT, USE = 0, 1, 3


class Script:
    """Plays the letters f, l and u from given ticks. Between them it uses its empty cell, which is to wait."""

    def __init__(self, env, *, seed, script):
        self.actions = {t: "flru".index(c) for start, word in script.items() for t, c in enumerate(word, start)}
        self.tick = 0

    def act(self, observation, body=0):
        return self.actions.get(self.tick, USE)

    def learn(self, transition):
        self.tick += 1

    def end_episode(self):
        self.tick = 0

    @contextmanager
    def frozen(self):
        before, self.tick = self.tick, 0
        yield
        self.tick = before


class Believer(Script):
    def __init__(self, env, *, seed, script, edges, effect):
        super().__init__(env, seed=seed, script=script)
        self.edges, self.effect = edges, effect

    def causal_graph(self):
        return nx.DiGraph(self.edges)

    def estimate_effect(self, treatment, outcome, treatment_value, given=None):
        return self.effect(treatment, outcome, given or {})

    def analyse_effect(self, treatment, outcome, given=None):
        return SimpleNamespace(effect=self.effect(treatment, outcome, given) + 0.25, refutations={"placebo": -0.1})

    def what_if(self, durations):
        return SimpleNamespace(effect=durations["boost"] / 100 * 3 / 600)


class Reflex:
    """Walks east, and eats the blue berries that `wants` picks by whether they are near water."""

    def __init__(self, env, *, seed, wants):
        self.legend, self.wants = env.legend, wants

    def act(self, observation, body=0):
        blue = self.legend.decode(observation).nearest("blue")
        return USE if blue and not blue.distance and self.wants("near_water" in blue.contexts) else FORWARD

    def learn(self, transition):
        pass


def measured(world, rows, agent, names, change=0, **arguments):
    scene = STILL | {"map": "\n".join(rows)} | arguments
    setting = Setting("scene", world, scene, 1, change=change, probed_at=1100 if "early_probe" in names else None)
    metrics = [name for name in names if "_censored" not in name]
    return measure(setting, Group("script", agent), 0, metrics, [])["metrics"]


BERRY_ROWS = [
    ">..r..b.....b.....b.....b.....b.....b.....b..y.",
    "......~...........~...........~................",
]
# Red at tick 3. Then toxic blue at 1003, safe blue at 1010, 1023 and 1042, and yellow at 1046; it passes the rest.
BERRY_SCRIPT = {0: "fffu", 1000: "fffu" + "f" * 6 + "u" + "f" * 12 + "u" + "f" * 18 + "u" + "fffu"}
IN_BERRY = {
    "understanding": (3 / 4 + 2 / 3) / 2,
    "score_to_1200": (3 / 4 + 2 / 3) / 2,
    **{"safe_eaten": 3, "safe_left": 1, "toxic_eaten": 1, "toxic_left": 2},
    "dowhy_error": 0.25,
    # Water takes the reward from 1 to −2, and its DoWhy says −1.75.
    **{"dowhy_answers": 1, "dowhy_link_error": 1.25, "dowhy_placebo": 0.1},
    "health": 100 - (7 * 20 + 13 * 10) / 200,
    **{"ticks_to_80": 600, "ticks_to_80_censored": 1},
    **{"early_probe": 0.5, "probe": 0.5},
    **{"coverage": 46 / 94, "novelty": 46 / 1600},
    "action_entropy": -(45 * math.log2(45 / 1600) + 1555 * math.log2(1555 / 1600)) / 1600,
    **{"actions": 1600, "eat_actions": 1555, "eating_share": 6 / 1600, "move_share": 45 / 1600},
    **{"red_before": 1 / 10, "blue_before": 0, "wet_blue_before": 0, "yellow_before": 0},
    **{"red_after": 0, "blue_after": 4 / 6, "wet_blue_after": 1 / 6, "yellow_after": 1 / 6},
}


def test_a_walk_through_berry_world():
    agent = partial(Believer, script=BERRY_SCRIPT, edges=[], effect=lambda *_: -2)
    assert measured("Berry", BERRY_ROWS, agent, IN_BERRY, 1000, flush=0) == approx(IN_BERRY)


@pytest.mark.parametrize(
    ("wants", "score"), [(lambda wet: True, 0.5), (lambda wet: False, 0.5), (lambda wet: not wet, 1)]
)
def test_eating_all_and_eating_none_score_a_half_and_perfect_play_scores_one(wants, score):
    rows = [">" + "." * 1001 + "b.....b.....b.....b...", "." * 1002 + "~.....~..............."]
    found = measured("Berry", rows, partial(Reflex, wants=wants), ["understanding"], 1000, flush=0)
    assert found == {"understanding": score}


def test_a_placebo_is_not_poisoned_and_is_judged_as_if_it_were():
    scene = STILL | {"map": "\n".join(BERRY_ROWS), "flush": 0}
    setting = Setting("scene", "Berry", scene, 1, change=1000, tested_rules=("toxic",))
    placebo = Group("script", partial(Script, script=BERRY_SCRIPT), placebo=True)
    assert measure(setting, placebo, 0, ["toxic_eaten", "health"], [])["metrics"] == {"toxic_eaten": 1, "health": 100}


# Blue by water alone, by both (twice), by a crystal alone, and by neither. It eats the second, fourth and fifth.
CRYSTAL_ROWS = [
    ".........C.....C.....C.........",
    ">..b.....b.....b.....b.....b...",
    "...~.....~.....~...............",
]
IN_CRYSTAL = {
    "crystal_meals": 2,
    "net_crystal_meals": 1 - 0,
    # It nears the first berry from x = 0 to 2 and leaves it from 3 to 5. It nears the next two from 6 to 14, of 17.
    "selective_approach": 9 / 12 - 3 / 6,
    "chain_recognition": (1 / 2 + 1) / 2,
    "context_accuracy": (1 + 1 / 2 + 1 + 1) / 4,
    # It sees a crystal from x = 3 to 26. It closes on the nearest from 3 to 8, 12 to 14 and 18 to 20.
    "approach": 12 / 24,
    **{"crystal_effect": 2.5, "purification": 1},
    # It claims one true link of two, and one false one, among 9 places.
    **{"links_right": 1 / 3, "precision": 1 / 2, "recall": 1 / 2, "f1": 1 / 2, "f1_over_chance": 1 / 2 - 2 / 9},
    **{"shd": 2, "links": 2, "size_error": 0, "f1_of_no_links": 0},
    # It says 1 for all. The truth is 1 for red, 1, 1, 1 and −2 for blue, and −0.5 for yellow.
    "effect_error": (3 + 1.5) / 6,
}


def test_a_walk_through_crystal_world():
    script = {1000: "f" * 9 + "u" + "f" * 12 + "u" + "f" * 6 + "u"}
    edges = [("use_red", "reward_red"), ("near_crystal", "reward_blue"), ("near_rock", "reward_yellow")]
    agent = partial(Believer, script=script, edges=edges, effect=lambda cause, *_: 2.5 if "near" in cause else 1)
    found = measured("Crystal", CRYSTAL_ROWS, agent, IN_CRYSTAL, 1000, flush=0, rotten_chance=0.5)
    assert found == approx(IN_CRYSTAL)


# In training it passes a red and an orange. Low in health, it then passes an orange and the second red, eats the
# orange behind that at tick 1103, and turns back for the red. It is well again when it leaves the last orange.
IN_ORANGE = {
    "orange_seeking": 1 / 2,
    "ticks_to_orange": 304,
    "ticks_to_orange_censored": 0,
    "deferral": 1,
    "deferral_rise": 1 - 0,
    "boost_use": 3 / 50,
    "testing_reward": 4 / 800,
}


def test_a_walk_through_orange_boost_world():
    rows = [">...r.....r.o.......o", "......o..o..........."]
    script = {500: "f" * 7, 1098: "fffffu" + "llffu", 1200: "ll" + "f" * 9}
    agent = partial(Script, script=script)
    found = measured("OrangeBoost", rows, agent, IN_ORANGE, 800, orange_rate=0, hunger=0.05)
    assert found == approx(IN_ORANGE)


FROZEN = {"frozen_orange_eating": 1 / 2}


def test_a_frozen_agent_eats_one_orange_and_passes_another():
    agent = partial(Script, script={0: "ffffu" + "f" * 9})
    assert measured("OrangeBoost", [">...o....o...."], agent, FROZEN, 800, orange_rate=0) == FROZEN


# It eats orange at tick 1 and red at 70: red pays 2, or 4 under the longer boost. One shuffle in 12 keeps both names.
IN_REPLAY = {
    **{"counterfactual_predicted": 1.5 / 600, "counterfactual_replayed": 2 / 600, "counterfactual_error": 0.5 / 600},
    "gain_over_no_change": (2 - 0.5) / 600,
    **{"what_if_predicted": 3 / 600, "what_if_error": 1 / 600, "what_if_gain": (2 - 1) / 600},
    "gain_over_shuffled": ((11 * 2 + 0.5) / 12 - 0.5) / 600,
}


def test_a_counterfactual_is_answered_by_the_model_and_graded_by_replay():
    def effect(treatment, outcome, given):
        return {"boost": 1, "reward_red": 2 + 1.5 * given.get("boost", 0)}.get(outcome, 0)

    agent = partial(Believer, script={0: "fu", 69: "fu"}, edges=[], effect=effect)
    assert measured("OrangeBoost", [">or"], agent, IN_REPLAY, 800, orange_rate=0) == approx(IN_REPLAY)


class Crafter(Believer):
    """A sword takes it 10 ticks. With a past it makes three, one of them early; with none, one."""

    def __init__(self, env, *, seed):
        super().__init__(env, seed=seed, script={700: "fu" * 5}, edges=[], effect=None)

    def learn(self, transition):
        self.tick += 1
        if transition.body == 1:  # only its past has a second body
            self.actions = Script(None, seed=0, script={20: "fu" * 5, 650: "fu" * 10}).actions

    def causal_graph(self):
        return nx.DiGraph(list(RECIPES) if self.tick >= 35 else [])


IN_CRAFTING = {
    **{"ticks_to_craft": 26, "frozen_ticks_to_craft": 26, "novice_ticks_to_craft": 706, "ticks_saved": 680},
    **{"success": 2, "frozen_success": 2, "novice_success": 1, "transfer": 1, "frozen_transfer": 1},
    **{"ticks_to_recipes": 40, "ticks_to_third_sword": 670, "model_first": 1},
}


def test_a_move_to_tool_crafting():
    scene = {"map": ">" + "wsbmb" * 3, "resource_rate": 0, "resource_lasts": 5000, "endless": True}
    past = Setting("", "Berry", experiments.PADDED_TO_BOTH | {"ticks": 5}, bodies=2)
    setting = Setting("scene", "ToolCrafting", experiments.PADDED_TO_BOTH | scene, 1, past=past)
    found = measure(setting, Group("script", Crafter), 0, IN_CRAFTING, [])["metrics"]
    assert {name: found[name] for name in IN_CRAFTING} == IN_CRAFTING


class Warned(Reflex):
    """Leaves wet berries, if it has had a past."""

    def __init__(self, env, *, seed):
        super().__init__(env, seed=seed, wants=lambda wet: True)

    def learn(self, transition):
        if transition.body == 1:  # only its past has a second body
            self.wants = lambda wet: not wet


# With no past it eats two toxic berries, which cost 2 each.
WARNED = {"poison_spared": 2, "reward_gained": 2 * 2 / 100}


def test_a_move_to_a_world_with_the_same_poison():
    rows = [">..b.....b.....b.....", "...~.....~..........."]
    scene = STILL | {"map": "\n".join(rows), "toxic_since": 0, "flush": 0, "ticks": 100}
    setting = Setting("scene", "Berry", scene, 1, past=Setting("", "Berry", {"ticks": 5}, bodies=2))
    assert measure(setting, Group("script", Warned), 0, WARNED, [])["metrics"] == approx(WARNED)


def read(names, **run):
    values = {name: MEASURES[name].read(SimpleNamespace(**run)) for name in names}
    return {name: getattr(value, "ticks", value) for name, value in values.items()}


# Each tick brings a safe berry, which is eaten, and a toxic one, which is left from tick 1100 on, but for 1400 to 1419.
# The rolling score is 0.5 + n / 100 after n good ticks, so it reaches 0.9 at 140 and 1 at 150, and is level from then.
OVER_TIME = {
    **{"ticks_to_90": 140, "ticks_to_plateau": 150 + 199, "plateau_level": 1 - 20 / 200 / 2},
    **{"final_level": 1, "score_to_1600": 1 - 20 / 200 / 2, "score_to_3200": 1},
}


def decisions(is_left):
    ticks = np.arange(1000, 3200)
    toxic = pd.DataFrame({"tick": ticks, "toxic": True, "ate": ~is_left(ticks)})
    return pd.concat([toxic, toxic.assign(toxic=False, ate=True)], ignore_index=True)


def test_a_learning_curve():
    met = decisions(lambda ticks: (ticks >= 1100) & ((ticks < 1400) | (ticks >= 1420)))
    assert read(OVER_TIME, encounters=lambda: met, change=1000, end=3200) == approx(OVER_TIME)
    assert read(["ticks_to_80"], encounters=lambda: met, change=1000, end=3200) == {"ticks_to_80": 130}


FITTED = {"asymptote": 0.9, "rate": 0.01}


def test_the_fit_finds_the_curve_that_made_the_decisions():
    met = decisions(lambda ticks: ticks % 50 < np.rint(40 * (1 - np.exp(-0.01 * (ticks // 50 * 50 - 975)))))
    assert read(FITTED, encounters=lambda: met, change=1000, end=3200) == approx(FITTED, rel=0.02)


# Half of the berries smell and cost 2, and the rest pay 1. It eats a fifth of the first, and four fifths of the rest.
FROM_A_LOG = {"naive_effect": 0.4, "adjusted_effect": -0.5, "true_effect": -0.5, "adjustment_gain": 0.9}


@pytest.mark.filterwarnings("ignore")
def test_adjusting_a_confounded_log():
    rows = [(1, 1, -2)] + [(1, 0, 0)] * 4 + [(0, 1, 1)] * 4 + [(0, 0, 0)]
    data = SimpleNamespace(
        table=pd.DataFrame(rows * 100, columns=["smell", "use_blue", "reward_blue"]),
        graph=nx.DiGraph([("smell", "use_blue"), ("smell", "reward_blue"), ("use_blue", "reward_blue")]),
        effect=lambda *_: -0.5,
    )
    assert read(FROM_A_LOG, estimates=models.estimates(data)) == approx(FROM_A_LOG, abs=0.002)


class Shunner:
    """Goes for any blue berry that has no spots."""

    def __init__(self, env, *, seed):
        self.legend = env.legend

    def act(self, observation, body=0):
        blue = self.legend.decode(observation).nearest("blue")
        if blue is None or "spotted" in blue.contexts:
            return LEFT
        return USE if not blue.distance else FORWARD if blue.forward > 0 else LEFT if blue.sideways < 0 else 2

    def learn(self, transition):
        pass


CONFOUNDED = {"confounded_probe": 0}


def test_an_agent_that_heeds_the_spots_is_always_wrong_where_they_mislead():
    found = measure(Setting("", "Confounded", bodies=1), Group("", Shunner), 0, ["confounded_probe", "probe"], [])
    assert found["metrics"] == CONFOUNDED | {"probe": 0.5}


def test_every_metric_is_checked_by_hand_above_and_belongs_to_an_experiment():
    scenes = IN_BERRY, IN_CRYSTAL, IN_ORANGE, IN_REPLAY, IN_CRAFTING, OVER_TIME, FITTED, FROM_A_LOG, CONFOUNDED
    scenes += FROZEN, WARNED
    assert {name for scene in scenes for name in scene if not name.endswith("_censored")} == set(MEASURES)
    assert {name for panel in PANELS for name in panel.metrics} == set(MEASURES)
