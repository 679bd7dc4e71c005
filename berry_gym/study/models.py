"""Questions to an agent's causal model, which is known only through `causal_graph` and `estimate_effect`."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from itertools import permutations, product
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from berry_gym.agents import optional
from berry_gym.engine.legend import Legend
from berry_gym.engine.view import History
from berry_gym.envs.population import parallel_env
from berry_gym.language.rules import Near, Not, Rule, Spawn
from berry_gym.language.transition_model import TransitionModel
from berry_gym.language.world import World
from berry_gym.study import metrics
from berry_gym.study.metrics import encounters, play_frozen, variables
from berry_gym.truth.effects import exact_effect
from berry_gym.truth.graph import causal_graph, context_links, grade, possible_links
from berry_gym.validation import require

REPLAY_TICKS = 600
LONG_BOOST = 100
Facts = dict[str, np.ndarray]


class Links(NamedTuple):
    """Of context links, as `grade` counts them."""

    right: float
    """The share of the links in either graph that are in both."""
    precision: float
    recall: float
    f1: float
    shd: int
    size: int
    size_error: int
    f1_over_chance: float
    """F1, less its mean for as many links placed at random."""


def links(learned: Any, true: Any, legend: Legend) -> Links:
    possible = possible_links(true)
    claimed, real, graded = context_links(learned) - possible, context_links(true) - possible, grade(learned, true)
    states, sizes = len(legend.items) + len(legend.timers), len(claimed) + len(real)
    places = len(legend.variables) * (len(legend.things) + states) - states
    right = len(claimed & real) / len(claimed | real) if sizes else 1.0
    chance = 2 * len(claimed) * len(real) / places / sizes if sizes else 1.0
    return Links(right, *graded, len(claimed), abs(len(claimed) - len(real)), graded.f1 - chance)


@lru_cache(maxsize=16)
def true_graph(world: World, legend: Legend) -> Any:
    """Under the rules that hold at the end."""
    return causal_graph(TransitionModel(world), legend, int(world.ticks) - 1, False)


def effect_error(agent: Any, world: World, legend: Legend) -> float:
    """The mean error of the effect of each use on its reward, over the contexts that it truly depends on."""
    questions = _true_effects(world, legend)
    return fmean(abs(ask(agent, use, reward, given) - true) for use, reward, given, true in questions)


def ask(agent: Any, treatment: str, outcome: str, given: dict[str, int] | None = None) -> float:
    """A model that cannot say expects no effect."""
    return float(np.nan_to_num(agent.estimate_effect(treatment, outcome, 1, given=given)))


@lru_cache(maxsize=16)
def _true_effects(world: World, legend: Legend) -> list[tuple[str, str, dict[str, int], float]]:
    found, dynamics, last = [], TransitionModel(world), int(world.ticks) - 1
    for use, reward in ((f"use_{kind}", f"reward_{kind}") for kind in legend.things):
        parents = sorted(set(true_graph(world, legend).predecessors(reward)) - {use})
        for values in product((0, 1), repeat=len(parents)):
            given = dict(zip(parents, values, strict=True))
            found.append((use, reward, given, exact_effect(dynamics, legend, use, reward, given, last)))
    return found


@dataclass(frozen=True)
class Question:
    """A counterfactual: a change to the world, and what that change says of each berry in the factual episode."""

    change: Callable[[World], World]
    imagine: Callable[[Any, History, str, np.ndarray, np.ndarray, Facts], Facts]
    """From the agent, the record, a kind, and the ticks, bodies and facts of its berries: the facts that differ."""
    told: Mapping[str, Any]
    """The same change, as arguments of the agent's `what_if`."""


class Answer(NamedTuple):
    """Changes in the population's reward for each tick."""

    predicted: float
    replayed: float
    error: float
    shuffled_error: float
    """The mean error of the model with its kinds and variables renamed in every way."""


def from_the_start(world: World) -> World:
    """For a held-out episode: shorter, and with every rule on throughout."""
    starts = {name: 0 for name in world.constants if name.endswith("_since") or name == "flush"}
    return world.configure(ticks=REPLAY_TICKS, **starts)


def counterfactual(question: Question, agent: Any, factual: History, seed: int) -> Answer:
    """The frozen agent plays the `factual` episode, which had this seed, again in the changed world."""
    bodies = factual.actions.shape[1]
    changed = play_frozen(parallel_env(question.change(factual.world), bodies), agent, seed)
    replayed = metrics.reward(changed) - metrics.reward(factual)
    predicted, *_ = guesses = predictions(question, agent, factual)
    return Answer(predicted, replayed, abs(predicted - replayed), fmean(abs(guess - replayed) for guess in guesses))


def predictions(question: Question, agent: Any, record: History) -> list[float]:
    """The model's answer, then that of each shuffle: it takes every berry that it finds worth eating, at its worth."""
    legend, shifts = record.legend, Counter[tuple[str, tuple[bool, ...], tuple[bool, ...]]]()
    for kind in legend.things:
        met = encounters(record, kind)
        spurned = met[~met.berry.isin(met.berry[met.eaten_at >= 0])].drop_duplicates("berry")
        ticks, bodies = np.hstack([np.nonzero(record.used(kind)), (spurned.tick, spurned.body)]).astype(int)
        facts = variables(record, kind, ticks, bodies)
        imagined = facts | question.imagine(agent, record, kind, ticks, bodies, facts)
        rows = (map(tuple, np.transpose(list(each.values())).tolist()) for each in (facts, imagined))
        shifts.update((kind, old, new) for old, new in zip(*rows, strict=True) if old != new)

    @cache
    def worth(kind: str, given: frozenset[tuple[str, int]]) -> float:
        return max(0.0, ask(agent, f"use_{kind}", f"reward_{kind}", dict(sorted(given))))

    def answer(kinds: tuple[str, ...], names: tuple[str, ...]) -> float:
        return math.fsum(
            sign * count * worth(kinds[legend.things.index(kind)], frozenset(zip(names, map(int, held), strict=True)))
            for (kind, old, new), count in shifts.items()
            for sign, held in ((-1, old), (1, new))
        ) / len(record.actions)

    return [answer(*names) for names in product(permutations(legend.things), permutations(legend.variables))]


def _growing(kind: str, *places: list[Any]) -> Callable[[World], World]:
    def moved(rule: Rule) -> Rule:
        return replace(rule, then=[Spawn(kind, where=places)]) if rule.name == f"{kind}_grows" else rule

    return lambda world: replace(world, rules=[moved(rule) for rule in world.rules])


def _to_crystals(agent: Any, record: History, kind: str, ticks: Any, bodies: Any, facts: Facts) -> Facts:
    moved = facts["near_water"] & (kind == "blue")
    return {"near_water": facts["near_water"] & ~moved, "near_crystal": facts["near_crystal"] | moved}


def _boosted_longer(agent: Any, record: History, kind: str, ticks: Any, bodies: Any, facts: Facts) -> Facts:
    if ask(agent, "use_orange", "boost") < 0.5:
        return {}
    earlier = record.used("orange").cumsum(axis=0) - record.used("orange")
    return {"boost": earlier[ticks, bodies] > earlier[np.maximum(0, ticks - LONG_BOOST), bodies]}


def _off_the_rocks(agent: Any, record: History, kind: str, ticks: Any, bodies: Any, facts: Facts) -> Facts:
    return {"near_rock": facts["near_rock"] & (kind != "yellow")}


_DRY = Not(Near("water"))
# Crystal World spreads blue over four places, two of them by water. Those two move to the third.
QUESTIONS = {
    "Crystal": Question(
        _growing("blue", *[[_DRY, Near("crystal")]] * 3, [_DRY, Not(Near("crystal"))]),
        _to_crystals,
        {"contexts": {"blue": {"near_water": 0}}},
    ),
    "OrangeBoost": Question(
        lambda world: world.configure(boost_ticks=LONG_BOOST), _boosted_longer, {"durations": {"boost": LONG_BOOST}}
    ),
    "Berry": Question(
        _growing("yellow", [Not(Near("rock"))]), _off_the_rocks, {"contexts": {"yellow": {"near_rock": 0}}}
    ),
}


def estimates(data: Any) -> tuple[float, float, float]:
    """The effect of eating blue on its reward, from a collected log: naive, adjusted by DoWhy, and true.

    The naive estimate is the mean reward where the berry was eaten, less that where it was left.
    """
    means = data.table.groupby("use_blue").reward_blue.mean()
    table, (treatment, outcome) = data.table[list(data.graph)], ("use_blue", "reward_blue")
    model = require("dowhy", "study").CausalModel(table.copy(), treatment, outcome, graph=data.graph)
    # DoWhy's own propensity model has a penalty, which leaves some of the confounding in.
    unbiased = {"propensity_score_model": require("sklearn.linear_model", "study").LogisticRegression(C=1e6)}
    method = "backdoor.propensity_score_weighting"
    estimate = model.estimate_effect(model.identify_effect(), method, method_params=unbiased)
    return float(means[1] - means[0]), float(estimate.value), data.effect(treatment, outcome)


# A model's central link, put through DoWhy on the agent's own graph and log.

LINKS: dict[str, dict[str, Any]] = {
    "Berry": {"treatment": "near_water", "outcome": "reward_blue"},
    "Crystal": {"treatment": "near_crystal", "outcome": "reward_blue", "given": {"near_water": 1}},
    "OrangeBoost": {"treatment": "boost", "outcome": "reward_red"},
}
"""By world. Each is the effect of a context on the reward of a berry that is eaten."""


class Validation(NamedTuple):
    answers: float
    """1, or 0 if the log lacks the trials."""
    error: float = math.nan
    placebo: float = math.nan
    """The size of the effect that DoWhy finds with the treatment shuffled."""


def by_dowhy(agent: Any, env: Any) -> Validation:
    if not optional.has(agent, "analyse_effect"):
        return Validation(math.nan)
    link = LINKS[env.world.name]
    try:
        found = agent.analyse_effect(**link)
    except ValueError:
        return Validation(0)
    eaten = {link["outcome"].replace("reward_", "use_"): 1} | link.get("given", {})
    true = env.truth.effect(link["treatment"], link["outcome"], given=eaten, tick=int(env.world.ticks) - 1)
    return Validation(1, abs(found.effect - true), abs(found.refutations["placebo"]))
