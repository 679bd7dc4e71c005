"""Grades an agent's causal model, through its public methods: its links, its effects and its counterfactuals."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from itertools import permutations, product
from typing import Any, NamedTuple

import networkx as nx
import numpy as np

from berry_gym.agents.protocol import Agent
from berry_gym.engine.legend import Legend
from berry_gym.engine.view import History
from berry_gym.language.rules import Near, Not, Rule, Spawn
from berry_gym.language.world import World
from berry_gym.study.metrics import encounters, variables
from berry_gym.truth.data import Data
from berry_gym.truth.graph import context_links, grade, possible_links
from berry_gym.types import Json
from berry_gym.validation import require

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


class Estimates(NamedTuple):
    """The effect of eating blue on its reward: by the difference of two means, `adjusted` by DoWhy, and `true`."""

    naive: float
    adjusted: float
    true: float


class DowhyResult(NamedTuple):
    """DoWhy's estimate of one link, from the agent's own graph and log.

    Attributes:
        answers: 1, or 0 if the log lacks the trials. NaN if the agent has no `analyse_effect`.
        error: The error of its estimate.
        analysis: What `analyse_effect` returned.
    """

    answers: float
    error: float = math.nan
    analysis: Any = None

    @property
    def placebo(self) -> float:
        """The size of the effect that DoWhy finds with the treatment shuffled."""
        return abs(self.analysis.refutations["placebo"]) if self.answers == 1 else math.nan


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


def ask(agent: Any, treatment: str, outcome: str, given: dict[str, int] | None = None) -> float:
    """The effect as the agent's model estimates it. A model that cannot say expects no effect."""
    return float(np.nan_to_num(agent.estimate_effect(treatment, outcome, 1, given=given)))


def from_the_start(world: World) -> World:
    """The world of a held-out episode: shorter, and with every rule on throughout."""
    starts = {name: 0 for name in world.constants if name.endswith("_since") or name == "flush"}
    return world.configure(ticks=REPLAY_TICKS, **starts)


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


def predictions(query: CounterfactualQuery, agent: Agent, history: History) -> list[float]:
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
