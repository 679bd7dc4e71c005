"""Every column of results.csv: its name, its definition, and how it is read from a run."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from berry_gym.agents import optional
from berry_gym.engine.view import History
from berry_gym.study import metrics as m
from berry_gym.study import models
from berry_gym.study.metrics import encounters
from berry_gym.study.run import Group, Run, Setting
from berry_gym.truth.graph import context_links

LAST = 200
"""The ticks at the end of a run that give its final level."""
RECIPES = {"holds_wood": "holds_hammer", "holds_stone": "holds_hammer"}
RECIPES |= {"holds_hammer": "holds_sword", "holds_metal": "holds_sword"}


@dataclass(frozen=True)
class Measure:
    about: str
    read: Callable[[Run], float | m.Wait]
    lower_is_better: bool = False
    needs_model: bool = False


def _score(since: int, until: int) -> Measure:
    about = f"understanding score, ticks {since}–{until}"
    return Measure(about, lambda r: m.understanding(m.during(r.met(), since, until)))


def _count(toxic: bool, ate: bool) -> Measure:
    def read(run: Run) -> int:
        met = m.during(run.met(), 1000, 1100)
        return int(((met.toxic == toxic) & (met.ate == ate)).sum())

    return Measure(f"{'toxic' if toxic else 'safe'} blue {'eaten' if ate else 'left'}, ticks 1000–1100", read)


def _diet(kind: str, context: str | None, since: int, until: int) -> Measure:
    about = f"{kind}{' near water' if context else ''} eaten in 100 ticks, {since}–{until}"
    return Measure(about, lambda r: m.meals(r.record, kind, since, until, context) * 100 / (until - since))


def _after(run: Run, kind: str = "blue") -> Any:
    return m.during(run.met(kind), run.change, run.end)


def _rolling(run: Run) -> np.ndarray:
    return m.rolling_score(run.met(), run.change, run.end)


def _final(run: Run) -> float:
    return m.understanding(m.during(run.met(), run.end - LAST, run.end))


def _scores(run: Run) -> np.ndarray:
    """One for each 50 ticks since the change."""
    return _rolling(run)[m.ROLLING - 1 :: m.ROLLING]


def _deferral(run: Run, since: int, until: int) -> float:
    return m.deferral(run.record, m.during(run.met("red"), since, until))


def _seeks_orange(run: Run) -> m.Wait:
    return m.wait(np.isin(np.arange(run.change, run.end), run.met("orange").query("ate").eaten_at))


def _crystal_effect(run: Run) -> float:
    return models.ask(run.agent, "near_crystal", "reward_blue", {"near_water": 1})


def _purification(run: Run) -> bool:
    return ("near_crystal", "reward_blue") in context_links(run.graph) and _crystal_effect(run) > 0


def _dowhy_error(run: Run) -> float:
    """For an agent that can put its own log and graph through DoWhy, and has the trials for it."""
    question = {"treatment": "use_blue", "outcome": "reward_blue", "given": {"near_water": 1}}
    if not optional.has(run.agent, "analyse_effect"):
        return np.nan
    try:
        found = optional.method(run.agent, "analyse_effect")(**question).effect
    except ValueError:
        return np.nan
    return abs(found - run.env.truth.effect(**question, tick=run.end - 1))


def _what_if(run: Run) -> float:
    """An agent answers for one body. It is NaN if the agent cannot say."""
    if not optional.has(run.agent, "what_if"):
        return np.nan
    try:
        return optional.method(run.agent, "what_if")(**run.question.told).effect * run.setting.bodies
    except ValueError:
        return np.nan


def _what_if_error(run: Run) -> float:
    return abs(_what_if(run) - run.answer.replayed)


def _first_craft(record: History) -> m.Wait:
    return m.wait(record.fired("craft_hammer").any(axis=1))


def _swords(record: History) -> int:
    return int(record.fired("craft_sword")[-LAST:].sum())


def _recipes(run: Run) -> m.Wait:
    def holds(links: set[tuple[str, str]]) -> bool:
        # A sword is never lost, so every one after the first shows only as the bench's reward.
        paid = {(cause, "holds_sword") for cause, outcome in links if outcome == "reward_bench"}
        return links | paid >= RECIPES.items()

    ticks = [tick for tick, graph in run.graphs.items() if holds(context_links(graph))]
    return m.Wait(min(ticks, default=run.end), not ticks)


def _third_sword(run: Run) -> m.Wait:
    return m.wait(run.record.fired("craft_sword").any(axis=1), 3)


def _model_first(run: Run) -> bool:
    return not _third_sword(run).censored and _recipes(run).ticks < _third_sword(run).ticks


_WAITS = {
    "ticks_to_80": Measure("ticks from the change to a rolling score of 0.8", lambda r: m.wait(_rolling(r) >= 0.8)),
    "ticks_to_90": Measure("ticks to 90% of the final level", lambda r: m.wait(_rolling(r) >= 0.9 * _final(r))),
    "ticks_to_plateau": Measure("ticks until the rolling score levels off", lambda r: m.plateau(_rolling(r))),
    "ticks_to_orange": Measure("ticks from the change until an agent seeks orange", _seeks_orange),
    "ticks_to_craft": Measure("ticks to the first craft, learning", lambda r: _first_craft(r.record)),
    "frozen_ticks_to_craft": Measure("ticks to the first craft, frozen", lambda r: _first_craft(r.frozen_record)),
    "novice_ticks_to_craft": Measure("ticks to the first craft, with no past", lambda r: _first_craft(r.novice[1])),
    "ticks_to_third_sword": Measure("ticks to the third sword, learning", _third_sword),
    "ticks_to_recipes": Measure("ticks until the model holds the recipes' four links", _recipes, needs_model=True),
}
_OF_MODELS = {
    "links_right": Measure("share of claimed or true links that are both", lambda r: r.links.right),
    "precision": Measure("share of claimed links that are true", lambda r: r.links.precision),
    "recall": Measure("share of true links that are claimed", lambda r: r.links.recall),
    "f1": Measure("F1 of the links", lambda r: r.links.f1),
    "f1_over_chance": Measure("F1, less that of as many links placed at random", lambda r: r.links.f1_over_chance),
    "shd": Measure("structural Hamming distance", lambda r: r.links.shd, True),
    "links": Measure("links claimed", lambda r: r.links.size),
    "size_error": Measure("links too many or too few", lambda r: r.links.size_error, True),
    "effect_error": Measure(
        "mean error of the effects of eating", lambda r: models.effect_error(r.agent, r.env.world, r.env.legend), True
    ),
    "dowhy_error": Measure("error of DoWhy's estimate, from its log, for blue by water", _dowhy_error, True),
    "crystal_effect": Measure("its answer: what a crystal adds to blue by water (truly 3)", _crystal_effect),
    "purification": Measure("whether the model has crystals make blue better", _purification),
    "counterfactual_predicted": Measure("its answer: the change in reward a tick", lambda r: r.answer.predicted),
    "counterfactual_replayed": Measure("the change in reward a tick, by replay", lambda r: r.answer.replayed),
    "counterfactual_error": Measure("error of its answer", lambda r: r.answer.error, True),
    "gain_over_shuffled": Measure(
        "error of shuffled models, less its own", lambda r: r.answer.shuffled_error - r.answer.error
    ),
    "gain_over_no_change": Measure(
        'error of "nothing changes", less its own', lambda r: abs(r.answer.replayed) - r.answer.error
    ),
    "what_if_predicted": Measure("its own what_if: the change in reward a tick", _what_if),
    "what_if_error": Measure("error of its own what_if", _what_if_error, True),
    "what_if_gain": Measure(
        'error of "nothing changes", less that of its what_if', lambda r: abs(r.answer.replayed) - _what_if_error(r)
    ),
    "dowhy_answers": Measure("whether its log lets DoWhy estimate the central link", lambda r: r.validation.answers),
    "dowhy_link_error": Measure("error of DoWhy's estimate of the central link", lambda r: r.validation.error, True),
    "dowhy_placebo": Measure("DoWhy's estimate with a shuffled cause, unsigned", lambda r: r.validation.placebo, True),
    "model_first": Measure("whether it holds the recipes, and then makes a third sword", _model_first),
}
COUNTS = {
    f"{sort}_{deed}": _count(sort == "toxic", deed == "eaten")
    for sort in ("safe", "toxic")
    for deed in ("eaten", "left")
}
DIET = {
    f"{name}_{when}": _diet(name.removeprefix("wet_"), "near_water" if name == "wet_blue" else None, *window)
    for name in ("red", "blue", "wet_blue", "yellow")
    for when, window in {"before": (0, 1000), "after": (1000, 1600)}.items()
}
MEASURES: dict[str, Measure] = {
    "understanding": _score(1000, 1100),
    **COUNTS,
    "health": Measure("mean health, ticks 1000–1200", lambda r: m.health(r.record, 1000, 1200)),
    "early_probe": Measure("probe score at tick 1100", lambda r: r.early_probe),
    "probe": Measure("probe score at the end", lambda r: r.last_probe.score),
    "coverage": Measure("share of cells that an agent visited", lambda r: m.coverage(r.record)),
    "action_entropy": Measure("entropy of actions, in bits", lambda r: m.action_entropy(r.record)),
    "novelty": Measure("new states for each action", lambda r: m.novelty(r.record)),
    **DIET,
    "crystal_meals": Measure(
        "blue eaten near crystals, ticks 1000–1200", lambda r: m.meals(r.record, "blue", 1000, 1200, "near_crystal")
    ),
    "approach": Measure(
        "share of moves toward a crystal with blue in view, from tick 1000",
        lambda r: m.approach(r.record, "crystal", "blue", r.change, r.end),
    ),
    "net_crystal_meals": Measure(
        "blue by water eaten by a crystal, less that eaten away from one, ticks 1000–1200",
        lambda r: m.net_crystal_meals(m.during(r.met(), 1000, 1200)),
    ),
    "selective_approach": Measure(
        "share of moves toward blue by water: by a crystal, less away from one, from tick 1000",
        lambda r: m.selective_approach(r.record, r.change),
    ),
    "chain_recognition": Measure("chain recognition, from tick 1000", lambda r: m.chain_recognition(_after(r))),
    "context_accuracy": Measure("accuracy over four contexts, from tick 1000", lambda r: m.context_accuracy(_after(r))),
    "orange_seeking": Measure(
        "share of orange sought in low health, testing", lambda r: m.seeking(_after(r, "orange"))
    ),
    "frozen_orange_eating": Measure(
        "share of orange eaten when met, frozen", lambda r: m.share(encounters(r.held_out, "orange").ate)
    ),
    "deferral": Measure("share of red put off until after an orange, testing", lambda r: _deferral(r, 800, 1600)),
    "deferral_rise": Measure(
        "deferral in testing, less that in ticks 400–800", lambda r: _deferral(r, 800, 1600) - _deferral(r, 400, 800)
    ),
    "boost_use": Measure("share of boost time spent on red berries", lambda r: m.boost_use(r.record, "red")),
    "testing_reward": Measure("the population's reward a tick, testing", lambda r: m.reward(r.record, r.change)),
    "final_level": Measure("understanding score in the last 200 ticks", _final),
    "plateau_level": Measure("score after levelling off", lambda r: m.plateau_level(r.met(), r.change, r.end)),
    "asymptote": Measure("asymptote of the fitted curve", lambda r: m.fitted(_scores(r))[0]),
    "rate": Measure("rate of the fitted curve, a tick", lambda r: m.fitted(_scores(r))[1]),
    **{f"score_to_{until}": _score(until - LAST, until) for until in (1200, 1600, 3200)},
    "success": Measure("swords in the last 200 ticks, learning", lambda r: _swords(r.record)),
    "frozen_success": Measure("swords in the last 200 ticks, frozen", lambda r: _swords(r.frozen_record)),
    "novice_success": Measure("swords in the last 200 ticks, with no past", lambda r: _swords(r.novice[1])),
    "transfer": Measure("success, less that with no past", lambda r: _swords(r.record) - _swords(r.novice[1])),
    "frozen_transfer": Measure(
        "frozen success, less that with no past", lambda r: _swords(r.frozen_record) - _swords(r.novice[0])
    ),
    "ticks_saved": Measure(
        "ticks to the first craft that its past saved",
        lambda r: _first_craft(r.novice[1]).ticks - _first_craft(r.record).ticks,
    ),
    "reward_gained": Measure(
        "reward a tick, less that with no past", lambda r: m.reward(r.record) - m.reward(r.novice[1])
    ),
    "poison_spared": Measure(
        "toxic blue eaten with no past, less that with one",
        lambda r: m.poison_eaten(encounters(r.novice[1])) - m.poison_eaten(r.met()),
    ),
    "move_share": Measure("share of actions that moved", lambda r: m.move_share(r.record)),
    "actions": Measure("actions in an agent's life", lambda r: m.actions(r.record)),
    "eat_actions": Measure("eat actions in an agent's life", lambda r: m.actions(r.record, "use")),
    "eating_share": Measure("share of actions that ate a berry", lambda r: m.eating_share(r.record)),
    "confounded_probe": Measure(
        "probe score where spots and water disagree", lambda r: r.last_probe.where("spotted != near_water").score
    ),
    "f1_of_no_links": Measure(
        "F1 of always claiming no link",
        lambda r: not context_links(models.true_graph(r.env.world, r.env.legend)),
        needs_model=True,
    ),
    "naive_effect": Measure("effect of eating blue, naive", lambda r: r.estimates[0]),
    "adjusted_effect": Measure("effect of eating blue, adjusted by DoWhy", lambda r: r.estimates[1]),
    "true_effect": Measure("effect of eating blue, true", lambda r: r.estimates[2]),
    "adjustment_gain": Measure(
        "error of the naive effect, less that of the adjusted",
        lambda r: abs(r.estimates[0] - r.estimates[2]) - abs(r.estimates[1] - r.estimates[2]),
    ),
    **{name: replace(measure, lower_is_better=True) for name, measure in _WAITS.items()},
    **{name: replace(measure, needs_model=True) for name, measure in _OF_MODELS.items()},
}


def _stretches(run: Run, read: Callable[[History, int, int], float]) -> dict[int, float]:
    return {tick + m.ROLLING: read(run.record, tick, tick + m.ROLLING) for tick in range(0, run.end, m.ROLLING)}


CURVES: dict[str, Callable[[Run], dict[int, float]]] = {
    "understanding score": lambda r: {r.change + m.ROLLING * n: score for n, score in enumerate(_scores(r), 1)},
    "health": lambda r: _stretches(r, m.health),
    "reward a tick": lambda r: _stretches(r, m.reward),
}


def measure(setting: Setting, group: Group, seed: int, names: Sequence[str], curves: Sequence[str]) -> dict[str, Any]:
    """Make one run, and read it. Only an agent with a causal model gets the metrics of one."""
    began = time.perf_counter()
    spent = sum(os.times()[:4])
    values: dict[str, float] = {}
    with Run(setting, group, seed) as run:
        about = run.agent_spec and run.train()
        for name in (name for name in names if not MEASURES[name].needs_model or run.graph is not None):
            value = MEASURES[name].read(run)
            if isinstance(value, m.Wait):
                values |= {name: float(value.ticks), f"{name}_censored": float(value.censored)}
            else:
                values[name] = float(value)
        drawn = {name: CURVES[name](run) for name in curves}
    timings = {"seconds": time.perf_counter() - began, "cpu_seconds": sum(os.times()[:4]) - spent}
    return {"agent": about, "metrics": values, "curves": drawn, **timings}
