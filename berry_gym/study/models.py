"""Grades an agent's causal model, through its public methods: its links, its effects and its counterfactuals."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from itertools import permutations, product
from statistics import fmean
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from berry_gym.agents import optional
from berry_gym.agents.protocol import Agent
from berry_gym.engine.legend import Legend
from berry_gym.engine.view import History
from berry_gym.envs.population import Population, parallel_env
from berry_gym.language.rules import Near, Not, Rule, Spawn
from berry_gym.language.transition_model import TransitionModel
from berry_gym.language.world import World
from berry_gym.study import metrics
from berry_gym.study.metrics import encounters, play_frozen, variables
from berry_gym.truth.effects import exact_effect
from berry_gym.truth.graph import causal_graph, context_links, grade, possible_links
from berry_gym.types import Json
from berry_gym.validation import require

if TYPE_CHECKING:
    import networkx as nx

    from berry_gym.truth.data import Data

Facts = dict[str, np.ndarray]
"""By variable, whether it held of each of some berries."""

REPLAY_TICKS = 600
LONG_BOOST = 100
CENTRAL_LINKS: dict[str, Json] = {
    "Berry": {"treatment": "near_water", "outcome": "reward_blue"},
    "Crystal": {"treatment": "near_crystal", "outcome": "reward_blue", "given": {"near_water": 1}},
    "OrangeBoost": {"treatment": "boost", "outcome": "reward_red"},
}
"""By world. Each is the effect of a context on the reward of a berry that is eaten."""


class Links(NamedTuple):
    """The grades of a learned graph's context links, as `grade` counts them.

    Attributes:
        right: The share of the links in either graph that are in both.
        f1_over_chance: F1, less its mean for as many links placed at random.
    """

    right: float
    precision: float
    recall: float
    f1: float
    shd: int
    size: int
    size_error: int
    f1_over_chance: float


class Answer(NamedTuple):
    """A counterfactual's change in the population's reward a tick: as `predicted` by the model, and as `replayed`.

    `shuffled_error` is the model's mean error with its kinds and variables renamed in every way.
    """

    predicted: float
    replayed: float
    error: float
    shuffled_error: float


class Estimates(NamedTuple):
    """The effect of eating blue on its reward: by the difference of two means, `adjusted` by DoWhy, and `true`."""

    naive: float
    adjusted: float
    true: float


class Validation(NamedTuple):
    """What DoWhy makes of a world's central link, on the agent's own graph and log.

    Attributes:
        answers: 1, or 0 if the log lacks the trials.
        error: The error of its estimate.
        placebo: The size of the effect that it finds with the treatment shuffled.
    """

    answers: float
    error: float = math.nan
    placebo: float = math.nan


class Berries(NamedTuple):
    """The berries of one kind in an episode: the tick at which each was met or eaten, by which body, and its facts."""

    history: History
    kind: str
    ticks: np.ndarray
    bodies: np.ndarray
    facts: Facts


@dataclass(frozen=True)
class CounterfactualQuery:
    """A change to the world, in three forms.

    Attributes:
        change: Makes the changed world.
        imagine: From the agent and the factual episode's berries, the facts of those that the change would alter.
        what_if_arguments: The change as the agent's `what_if` takes it.
    """

    change: Callable[[World], World]
    imagine: Callable[[Agent, Berries], Facts]
    what_if_arguments: Mapping[str, object]


def links(learned: nx.DiGraph[str], true: nx.DiGraph[str], legend: Legend) -> Links:
    claimed = context_links(learned) - possible_links(true)
    real = context_links(true) - possible_links(true)
    graded = grade(learned, true)
    states = len(legend.items) + len(legend.timers)
    candidates = len(legend.variables) * (len(legend.things) + states) - states
    total = len(claimed) + len(real)
    chance_f1 = 2 * len(claimed) * len(real) / candidates / total if total else 1.0
    return Links(
        right=len(claimed & real) / len(claimed | real) if total else 1.0,
        **graded._asdict(),
        size=len(claimed),
        size_error=abs(len(claimed) - len(real)),
        f1_over_chance=graded.f1 - chance_f1,
    )


@lru_cache(maxsize=16)
def true_graph(world: World, legend: Legend) -> nx.DiGraph[str]:
    """The causal graph under the rules that hold at the end."""
    return causal_graph(TransitionModel(world), legend, int(world.ticks) - 1, False)


def effect_error(agent: Agent, world: World, legend: Legend) -> float:
    """The mean error of the effect of each use on its reward, over the contexts that it truly depends on."""
    effects = _true_effects(world, legend)
    return fmean(abs(ask(agent, use, reward, given) - true) for use, reward, given, true in effects)


def ask(agent: Any, treatment: str, outcome: str, given: dict[str, int] | None = None) -> float:
    """The effect as the agent's model estimates it. A model that cannot say expects no effect."""
    return float(np.nan_to_num(agent.estimate_effect(treatment, outcome, 1, given=given)))


def from_the_start(world: World) -> World:
    """The world of a held-out episode: shorter, and with every rule on throughout."""
    starts = {name: 0 for name in world.constants if name.endswith("_since") or name == "flush"}
    return world.configure(ticks=REPLAY_TICKS, **starts)


def counterfactual(query: CounterfactualQuery, agent: Agent, factual: History, seed: int) -> Answer:
    """Ask the model, and have the frozen agent play the `factual` episode, of this seed, again in the changed world."""
    bodies = factual.actions.shape[1]
    changed = play_frozen(parallel_env(query.change(factual.world), bodies), agent, seed)
    replayed = metrics.reward(changed) - metrics.reward(factual)
    predictions = _predictions(query, agent, factual)
    errors = [abs(prediction - replayed) for prediction in predictions]
    return Answer(predicted=predictions[0], replayed=replayed, error=errors[0], shuffled_error=fmean(errors))


def estimates(data: Data) -> Estimates:
    """The effect of eating blue on its reward, from a collected log."""
    treatment, outcome = "use_blue", "reward_blue"
    means = data.table.groupby(treatment)[outcome].mean()
    model = require("dowhy", "study").CausalModel(
        data.table[list(data.graph)].copy(), treatment, outcome, graph=data.graph
    )
    # DoWhy's own propensity model has a penalty, which leaves some of the confounding in.
    unbiased = {"propensity_score_model": require("sklearn.linear_model", "study").LogisticRegression(C=1e6)}
    method = "backdoor.propensity_score_weighting"
    adjusted = model.estimate_effect(model.identify_effect(), method, method_params=unbiased).value
    return Estimates(naive=float(means[1] - means[0]), adjusted=float(adjusted), true=data.effect(treatment, outcome))


def validate_by_dowhy(agent: Agent, env: Population) -> Validation:
    if not optional.has(agent, "analyse_effect"):
        return Validation(answers=math.nan)
    link = CENTRAL_LINKS[env.world.name]
    try:
        found = optional.method(agent, "analyse_effect")(**link)
    except ValueError:
        return Validation(answers=0)
    eaten = {link["outcome"].replace("reward_", "use_"): 1} | link.get("given", {})
    true = env.truth.effect(link["treatment"], link["outcome"], given=eaten, tick=int(env.world.ticks) - 1)
    return Validation(answers=1, error=abs(found.effect - true), placebo=abs(found.refutations["placebo"]))


@lru_cache(maxsize=16)
def _true_effects(world: World, legend: Legend) -> list[tuple[str, str, dict[str, int], float]]:
    dynamics = TransitionModel(world)
    last = int(world.ticks) - 1
    found = []
    for use, reward in ((f"use_{kind}", f"reward_{kind}") for kind in legend.things):
        parents = sorted(set(true_graph(world, legend).predecessors(reward)) - {use})
        for values in product((0, 1), repeat=len(parents)):
            given = dict(zip(parents, values, strict=True))
            found.append((use, reward, given, exact_effect(dynamics, legend, use, reward, given, last)))
    return found


def _predictions(query: CounterfactualQuery, agent: Agent, history: History) -> list[float]:
    """The model's answer, then that of each shuffle. The agent is taken to eat every berry that it values above 0."""
    legend = history.legend
    # How many berries of each kind would go from one row of facts to another.
    shifts = Counter[tuple[str, tuple[bool, ...], tuple[bool, ...]]]()
    for kind in legend.things:
        met = encounters(history, kind)
        left = met[~met.berry.isin(met.berry[met.eaten_at >= 0])].drop_duplicates("berry")
        ticks, bodies = np.hstack([np.nonzero(history.used(kind)), (left.tick, left.body)]).astype(int)
        facts = variables(history, kind, ticks, bodies)
        imagined = facts | query.imagine(agent, Berries(history, kind, ticks, bodies, facts))
        rows = (map(tuple, np.transpose(list(each.values())).tolist()) for each in (facts, imagined))
        shifts.update((kind, old, new) for old, new in zip(*rows, strict=True) if old != new)

    @cache
    def value(kind: str, given: frozenset[tuple[str, int]]) -> float:
        return max(0.0, ask(agent, f"use_{kind}", f"reward_{kind}", dict(sorted(given))))

    def predict(kinds: tuple[str, ...], names: tuple[str, ...]) -> float:
        """The change in reward a tick, with the legend's kinds and variables renamed to these."""
        return math.fsum(
            sign * count * value(kinds[legend.things.index(kind)], frozenset(zip(names, map(int, held), strict=True)))
            for (kind, old, new), count in shifts.items()
            for sign, held in ((-1, old), (1, new))
        ) / len(history.actions)

    return [predict(*names) for names in product(permutations(legend.things), permutations(legend.variables))]


def _growing(kind: str, *places: list[Near | Not]) -> Callable[[World], World]:
    """The change by which a kind grows in these places."""

    def moved(rule: Rule) -> Rule:
        return replace(rule, then=[Spawn(kind, where=places)]) if rule.name == f"{kind}_grows" else rule

    return lambda world: replace(world, rules=[moved(rule) for rule in world.rules])


def _to_crystals(agent: Agent, berries: Berries) -> Facts:
    facts = berries.facts
    moved = facts["near_water"] & (berries.kind == "blue")
    return {"near_water": facts["near_water"] & ~moved, "near_crystal": facts["near_crystal"] | moved}


def _boosted_longer(agent: Agent, berries: Berries) -> Facts:
    if ask(agent, "use_orange", "boost") < 0.5:
        return {}
    history, _, ticks, bodies, _ = berries
    eaten_before = history.used("orange").cumsum(axis=0) - history.used("orange")
    return {"boost": eaten_before[ticks, bodies] > eaten_before[np.maximum(0, ticks - LONG_BOOST), bodies]}


def _off_the_rocks(agent: Agent, berries: Berries) -> Facts:
    return {"near_rock": berries.facts["near_rock"] & (berries.kind != "yellow")}


_DRY = Not(Near("water"))
_BY_CRYSTAL: list[Near | Not] = [_DRY, Near("crystal")]
QUERIES = {
    # Crystal World spreads blue over four places, two of them by water. Those two move to the third.
    "Crystal": CounterfactualQuery(
        change=_growing("blue", _BY_CRYSTAL, _BY_CRYSTAL, _BY_CRYSTAL, [_DRY, Not(Near("crystal"))]),
        imagine=_to_crystals,
        what_if_arguments={"contexts": {"blue": {"near_water": 0}}},
    ),
    "OrangeBoost": CounterfactualQuery(
        change=lambda world: world.configure(boost_ticks=LONG_BOOST),
        imagine=_boosted_longer,
        what_if_arguments={"durations": {"boost": LONG_BOOST}},
    ),
    "Berry": CounterfactualQuery(
        change=_growing("yellow", [Not(Near("rock"))]),
        imagine=_off_the_rocks,
        what_if_arguments={"contexts": {"yellow": {"near_rock": 0}}},
    ),
}
"""By world."""
