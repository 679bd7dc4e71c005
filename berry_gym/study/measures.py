"""Every column of a study's `results.csv`: its name, its definition, and how it is read from a `Run`.

Names and definitions are stored in each study's plan. In the tables, `r` is the run and `m` the module of pure metrics.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from statistics import fmean

import numpy as np
import pandas as pd

from berry_gym.agents import optional
from berry_gym.engine.view import History
from berry_gym.study import metrics as m
from berry_gym.study import models
from berry_gym.study.metrics import encounters
from berry_gym.study.run import Group, Run, Setting
from berry_gym.truth.graph import context_links
from berry_gym.types import Json

FINAL_TICKS = 200
"""The ticks at the end of a run that give its final level."""
TIMINGS = ("seconds", "cpu_seconds")
RECIPES = {
    ("holds_wood", "holds_hammer"),
    ("holds_stone", "holds_hammer"),
    ("holds_hammer", "holds_sword"),
    ("holds_metal", "holds_sword"),
}
"""The true links of Tool Crafting."""


@dataclass(frozen=True)
class Measure:
    """A metric: what it is `about`, and how to `read` it. One that `needs_model` needs a causal graph."""

    about: str
    read: Callable[[Run], float | m.TimeToEvent]
    lower_is_better: bool = False
    needs_model: bool = False

    @property
    def sign(self) -> int:
        """Times this, a higher value is a better one."""
        return -1 if self.lower_is_better else 1


def _error(about: str, read: Callable[[Run], float]) -> Measure:
    return Measure(about, read, lower_is_better=True)


def _score(since: int, until: int) -> Measure:
    about = f"understanding score, ticks {since}–{until}"
    return Measure(about, lambda r: m.understanding(m.during(r.encounters(), since, until)))


def _count(toxic: bool, ate: bool) -> Measure:
    def read(run: Run) -> int:
        berries = m.during(run.encounters(), 1000, 1100)
        return int(((berries.toxic == toxic) & (berries.ate == ate)).sum())

    return Measure(f"{'toxic' if toxic else 'safe'} blue {'eaten' if ate else 'left'}, ticks 1000–1100", read)


def _diet(kind: str, context: str | None, since: int, until: int) -> Measure:
    about = f"{kind}{' near water' if context else ''} eaten in 100 ticks, {since}–{until}"
    return Measure(about, lambda r: m.meals(r.history, kind, since, until, context) * 100 / (until - since))


def _after_change(run: Run, kind: str = "blue") -> pd.DataFrame:
    return m.during(run.encounters(kind), run.change, run.end)


def _rolling(run: Run) -> np.ndarray:
    return m.rolling_score(run.encounters(), run.change, run.end)


def _final_score(run: Run) -> float:
    return m.understanding(m.during(run.encounters(), run.end - FINAL_TICKS, run.end))


def _curve_points(run: Run) -> np.ndarray:
    """The rolling score at each 50th tick since the change."""
    return _rolling(run)[m.ROLLING - 1 :: m.ROLLING]


def _deferral(run: Run, since: int, until: int) -> float:
    return m.deferral(run.history, m.during(run.encounters("red"), since, until))


def _seeks_orange(run: Run) -> m.TimeToEvent:
    return m.time_to(np.isin(np.arange(run.change, run.end), run.encounters("orange").query("ate").eaten_at))


def _crystal_effect(run: Run) -> float:
    return models.ask(run.agent, "near_crystal", "reward_blue", {"near_water": 1})


def _purification(run: Run) -> bool:
    return ("near_crystal", "reward_blue") in context_links(run.graph) and _crystal_effect(run) > 0


def _effect_error(run: Run) -> float:
    """The mean error of the effect of each use on its reward, over the contexts that it truly depends on."""
    errors = []
    for use, reward in ((f"use_{kind}", f"reward_{kind}") for kind in run.env.legend.things):
        parents = sorted(set(run.true_graph.predecessors(reward)) - {use})
        for values in product((0, 1), repeat=len(parents)):
            given = dict(zip(parents, values, strict=True))
            errors.append(abs(models.ask(run.agent, use, reward, given) - run.true_effect(use, reward, given)))
    return fmean(errors)


def _dowhy_error(run: Run) -> float:
    return run.by_dowhy(treatment="use_blue", outcome="reward_blue", given={"near_water": 1}).error


def _prediction_errors(run: Run) -> list[float]:
    """The error of the model's counterfactual, and then that of each shuffled model."""
    return [abs(prediction - run.replayed) for prediction in run.predictions]


def _what_if(run: Run) -> float:
    """The agent's own answer, which is for one body, scaled to the population. NaN if it has none."""
    if not optional.has(run.agent, "what_if"):
        return np.nan
    try:
        return optional.method(run.agent, "what_if")(**run.query.what_if_arguments).effect * run.setting.bodies
    except ValueError:
        return np.nan


def _what_if_error(run: Run) -> float:
    return abs(_what_if(run) - run.replayed)


def _first_craft(history: History) -> m.TimeToEvent:
    return m.time_to(history.fired("craft_hammer").any(axis=1))


def _swords(history: History) -> int:
    return int(history.fired("craft_sword")[-FINAL_TICKS:].sum())


def _recipes(run: Run) -> m.TimeToEvent:
    def holds(links: set[tuple[str, str]]) -> bool:
        # A sword is never lost, so every one after the first shows only as the bench's reward.
        paid = {(cause, "holds_sword") for cause, outcome in links if outcome == "reward_bench"}
        return links | paid >= RECIPES

    ticks = [tick for tick, links in run.links_by_tick.items() if holds(links)]
    return m.TimeToEvent(min(ticks, default=run.end), censored=not ticks)


def _third_sword(run: Run) -> m.TimeToEvent:
    return m.time_to(run.history.fired("craft_sword").any(axis=1), 3)


def _model_first(run: Run) -> bool:
    return not _third_sword(run).censored and _recipes(run).ticks < _third_sword(run).ticks


_TIMES_TO_EVENT = {
    "ticks_to_80": Measure("ticks from the change to a rolling score of 0.8", lambda r: m.time_to(_rolling(r) >= 0.8)),
    "ticks_to_90": Measure(
        "ticks to 90% of the final level", lambda r: m.time_to(_rolling(r) >= 0.9 * _final_score(r))
    ),
    "ticks_to_plateau": Measure("ticks until the rolling score levels off", lambda r: m.plateau(_rolling(r))),
    "ticks_to_orange": Measure("ticks from the change until an agent seeks orange", _seeks_orange),
    "ticks_to_craft": Measure("ticks to the first craft, learning", lambda r: _first_craft(r.history)),
    "frozen_ticks_to_craft": Measure("ticks to the first craft, frozen", lambda r: _first_craft(r.frozen_history)),
    "novice_ticks_to_craft": Measure(
        "ticks to the first craft, with no past", lambda r: _first_craft(r.novice.learning)
    ),
    "ticks_to_third_sword": Measure("ticks to the third sword, learning", _third_sword),
    "ticks_to_recipes": Measure("ticks until the model holds the recipes' four links", _recipes, needs_model=True),
}
_OF_MODELS = {
    "links_right": Measure("share of claimed or true links that are both", lambda r: r.links.right),
    "precision": Measure("share of claimed links that are true", lambda r: r.links.precision),
    "recall": Measure("share of true links that are claimed", lambda r: r.links.recall),
    "f1": Measure("F1 of the links", lambda r: r.links.f1),
    "f1_over_chance": Measure("F1, less that of as many links placed at random", lambda r: r.links.f1_over_chance),
    "shd": _error("structural Hamming distance", lambda r: r.links.shd),
    "links": Measure("links claimed", lambda r: r.links.size),
    "size_error": _error("links too many or too few", lambda r: r.links.size_error),
    "effect_error": _error("mean error of the effects of eating", _effect_error),
    "dowhy_error": _error("error of DoWhy's estimate, from its log, for blue by water", _dowhy_error),
    "crystal_effect": Measure("its answer: what a crystal adds to blue by water (truly 3)", _crystal_effect),
    "purification": Measure("whether the model has crystals make blue better", _purification),
    "counterfactual_predicted": Measure("its answer: the change in reward a tick", lambda r: r.predictions[0]),
    "counterfactual_replayed": Measure("the change in reward a tick, by replay", lambda r: r.replayed),
    "counterfactual_error": _error("error of its answer", lambda r: _prediction_errors(r)[0]),
    "gain_over_shuffled": Measure(
        "error of shuffled models, less its own", lambda r: fmean(_prediction_errors(r)) - _prediction_errors(r)[0]
    ),
    "gain_over_no_change": Measure(
        'error of "nothing changes", less its own', lambda r: abs(r.replayed) - _prediction_errors(r)[0]
    ),
    "what_if_predicted": Measure("its own what_if: the change in reward a tick", _what_if),
    "what_if_error": _error("error of its own what_if", _what_if_error),
    "what_if_gain": Measure(
        'error of "nothing changes", less that of its what_if', lambda r: abs(r.replayed) - _what_if_error(r)
    ),
    "dowhy_answers": Measure("whether its log lets DoWhy estimate the central link", lambda r: r.central_link.answers),
    "dowhy_link_error": _error("error of DoWhy's estimate of the central link", lambda r: r.central_link.error),
    "dowhy_placebo": _error("DoWhy's estimate with a shuffled cause, unsigned", lambda r: r.central_link.placebo),
    "model_first": Measure("whether it holds the recipes, and then makes a third sword", _model_first),
}
COUNTS = {
    f"{sort}_{choice}": _count(sort == "toxic", choice == "eaten")
    for sort in ("safe", "toxic")
    for choice in ("eaten", "left")
}
DIET = {
    f"{name}_{when}": _diet(name.removeprefix("wet_"), "near_water" if name == "wet_blue" else None, *window)
    for name in ("red", "blue", "wet_blue", "yellow")
    for when, window in {"before": (0, 1000), "after": (1000, 1600)}.items()
}
MEASURES: dict[str, Measure] = {
    "understanding": _score(1000, 1100),
    **COUNTS,
    "health": Measure("mean health, ticks 1000–1200", lambda r: m.health(r.history, 1000, 1200)),
    "early_probe": Measure("probe score at tick 1100", lambda r: r.early_probe),
    "probe": Measure("probe score at the end", lambda r: r.last_probe.score),
    "coverage": Measure("share of cells that an agent visited", lambda r: m.coverage(r.history)),
    "action_entropy": Measure("entropy of actions, in bits", lambda r: m.action_entropy(r.history)),
    "novelty": Measure("new states for each action", lambda r: m.novelty(r.history)),
    **DIET,
    "crystal_meals": Measure(
        "blue eaten near crystals, ticks 1000–1200", lambda r: m.meals(r.history, "blue", 1000, 1200, "near_crystal")
    ),
    "approach": Measure(
        "share of moves toward a crystal with blue in view, from tick 1000", lambda r: m.approach(r.history, r.change)
    ),
    "net_crystal_meals": Measure(
        "blue by water eaten by a crystal, less that eaten away from one, ticks 1000–1200",
        lambda r: m.net_crystal_meals(m.during(r.encounters(), 1000, 1200)),
    ),
    "selective_approach": Measure(
        "share of moves toward blue by water: by a crystal, less away from one, from tick 1000",
        lambda r: m.selective_approach(r.history, r.change),
    ),
    "chain_recognition": Measure("chain recognition, from tick 1000", lambda r: m.chain_recognition(_after_change(r))),
    "context_accuracy": Measure(
        "accuracy over four contexts, from tick 1000", lambda r: m.context_accuracy(_after_change(r))
    ),
    "orange_seeking": Measure(
        "share of orange sought in low health, testing", lambda r: m.seeking(_after_change(r, "orange"))
    ),
    "frozen_orange_eating": Measure(
        "share of orange eaten when met, frozen", lambda r: m.share(encounters(r.held_out, "orange").ate)
    ),
    "deferral": Measure("share of red put off until after an orange, testing", lambda r: _deferral(r, 800, 1600)),
    "deferral_rise": Measure(
        "deferral in testing, less that in ticks 400–800", lambda r: _deferral(r, 800, 1600) - _deferral(r, 400, 800)
    ),
    "boost_use": Measure("share of boost time spent on red berries", lambda r: m.boost_use(r.history)),
    "testing_reward": Measure("the population's reward a tick, testing", lambda r: m.reward(r.history, r.change)),
    "final_level": Measure("understanding score in the last 200 ticks", _final_score),
    "plateau_level": Measure("score after levelling off", lambda r: m.plateau_level(r.encounters(), r.change, r.end)),
    "asymptote": Measure("asymptote of the fitted curve", lambda r: m.fitted(_curve_points(r))[0]),
    "rate": Measure("rate of the fitted curve, a tick", lambda r: m.fitted(_curve_points(r))[1]),
    **{f"score_to_{until}": _score(until - FINAL_TICKS, until) for until in (1200, 1600, 3200)},
    "success": Measure("swords in the last 200 ticks, learning", lambda r: _swords(r.history)),
    "frozen_success": Measure("swords in the last 200 ticks, frozen", lambda r: _swords(r.frozen_history)),
    "novice_success": Measure("swords in the last 200 ticks, with no past", lambda r: _swords(r.novice.learning)),
    "transfer": Measure("success, less that with no past", lambda r: _swords(r.history) - _swords(r.novice.learning)),
    "frozen_transfer": Measure(
        "frozen success, less that with no past", lambda r: _swords(r.frozen_history) - _swords(r.novice.frozen)
    ),
    "ticks_saved": Measure(
        "ticks to the first craft that its past saved",
        lambda r: _first_craft(r.novice.learning).ticks - _first_craft(r.history).ticks,
    ),
    "reward_gained": Measure(
        "reward a tick, less that with no past", lambda r: m.reward(r.history) - m.reward(r.novice.learning)
    ),
    "poison_spared": Measure(
        "toxic blue eaten with no past, less that with one",
        lambda r: m.poison_eaten(encounters(r.novice.learning)) - m.poison_eaten(r.encounters()),
    ),
    "move_share": Measure("share of actions that moved", lambda r: m.move_share(r.history)),
    "actions": Measure("actions in an agent's life", lambda r: m.actions(r.history)),
    "eat_actions": Measure("eat actions in an agent's life", lambda r: m.actions(r.history, "use")),
    "eating_share": Measure("share of actions that ate a berry", lambda r: m.eating_share(r.history)),
    "confounded_probe": Measure(
        "probe score where spots and water disagree", lambda r: r.last_probe.where("spotted != near_water").score
    ),
    "f1_of_no_links": Measure(
        "F1 of always claiming no link", lambda r: not context_links(r.true_graph), needs_model=True
    ),
    "naive_effect": Measure("effect of eating blue, naive", lambda r: r.estimates.naive),
    "adjusted_effect": Measure("effect of eating blue, adjusted by DoWhy", lambda r: r.estimates.adjusted),
    "true_effect": Measure("effect of eating blue, true", lambda r: r.estimates.true),
    "adjustment_gain": Measure(
        "error of the naive effect, less that of the adjusted",
        lambda r: abs(r.estimates.naive - r.estimates.true) - abs(r.estimates.adjusted - r.estimates.true),
    ),
    **{name: replace(measure, lower_is_better=True) for name, measure in _TIMES_TO_EVENT.items()},
    **{name: replace(measure, needs_model=True) for name, measure in _OF_MODELS.items()},
}


def _stretches(run: Run, read: Callable[[History, int, int], float]) -> dict[int, float]:
    return {tick + m.ROLLING: read(run.history, tick, tick + m.ROLLING) for tick in range(0, run.end, m.ROLLING)}


CURVES: dict[str, Callable[[Run], dict[int, float]]] = {
    "understanding score": lambda r: {r.change + m.ROLLING * n: score for n, score in enumerate(_curve_points(r), 1)},
    "health": lambda r: _stretches(r, m.health),
    "reward a tick": lambda r: _stretches(r, m.reward),
}


def measure(setting: Setting, group: Group, seed: int, names: Sequence[str], curves: Sequence[str]) -> Json:
    """Make one run, and read it. Only an agent with a causal model gets the metrics of one."""
    began = time.perf_counter()
    cpu_began = sum(os.times()[:4])
    values: dict[str, float] = {}
    with Run(setting, group, seed) as run:
        description = run.train() if run.agent_spec else None
        for name in names:
            if MEASURES[name].needs_model and run.graph is None:
                continue
            value = MEASURES[name].read(run)
            if isinstance(value, m.TimeToEvent):
                values |= {name: float(value.ticks), f"{name}_censored": float(value.censored)}
            else:
                values[name] = float(value)
        drawn = {name: CURVES[name](run) for name in curves}
    timings = {"seconds": time.perf_counter() - began, "cpu_seconds": sum(os.times()[:4]) - cpu_began}
    return {"agent": description, "metrics": values, "curves": drawn, **timings}
