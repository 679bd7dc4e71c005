"""The queries that a causal model answers, in either hypothesis space: its graph, effects, what-ifs and explanation."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from itertools import compress, product
from typing import TYPE_CHECKING, NamedTuple

from baselines.causal.log import CONTROL_EVERY, LATE, MAX_CONTROLS, REWARD, ever_changed
from baselines.causal.space import HypothesisSpace
from baselines.tabular.learner import MIN_VALUE
from baselines.walking.observer import Situation
from berry_gym.validation import number, unknown

if TYPE_CHECKING:
    import networkx as nx

Given = Mapping[str, float]
"""Variables by name, each with its value."""
Distribution = Mapping[Situation, float]
"""Situations, each with its share."""

POSSIBLE = 0.05
"""The posterior probability from which a variable is not ruled out as a parent."""
MAX_UNTRIED = 0.1
"""The share of an answer that may rest on situations unlike any trial."""
NEGLIGIBLE_SHARE = 0.01
"""A smaller change in the share of a kind's objects that pay counts as none."""
_USE_REPLAY = "truth.episode_effect measures a change by replay."


class EffectQuery(NamedTuple):
    """A query for an effect, checked and traced to one kind's mechanism."""

    treatment: str
    kind: str | None
    """None if no kind is known to bear on the outcome."""
    outcome: str
    """The mechanism's own name for it, so `REWARD` for `reward_blue`."""
    held: dict[str, float]
    """The variables that are given, without the uses and the treatment."""


class WhatIf(NamedTuple):
    """An agent's reward per tick, for one body.

    Attributes:
        factual: In the world as it is.
        changed: In the changed world, as the model estimates it.
    """

    factual: float
    changed: float

    @property
    def effect(self) -> float:
        """`changed` minus `factual`."""
        return self.changed - self.factual


def causal_graph(space: HypothesisSpace) -> nx.DiGraph:
    """The links of the mechanisms as they are now, and of the wires."""
    import networkx as nx

    graph = nx.DiGraph()
    graph.add_nodes_from(f"{role}_{kind}" for kind in space.kinds for role in ("use", "reward"))
    graph.add_nodes_from(space.legend.variables)
    for kind, outcome, child in _active_mechanisms(space):
        delay = {"delay": space.kinds[kind].lag} if outcome == LATE else {}
        duration = {"duration": ticks} if (ticks := _duration(space, outcome)) else {}
        graph.add_edge(f"use_{kind}", child, **delay, **duration)
        for parent, probability in space.kinds[kind].sure_parents(outcome).items():
            if parent != child:
                graph.add_edge(parent, child, probability=probability, **delay)
    for flag, wire in space.wires.items():
        for parent in sorted(wire.best_parents):
            graph.add_edge(parent, flag, probability=wire.parents[parent])
    return graph


def explanation(space: HypothesisSpace) -> str:
    """A heading for each mechanism that does something, and a line for each of its cells."""
    lines = []
    for name, outcome, child in sorted(_active_mechanisms(space), key=lambda each: space.legend.kinds.index(each[0])):
        kind = space.kinds[name]
        mechanism = kind.mechanisms[outcome]
        trials = kind.since_change(outcome)
        timing = f" after {kind.lag} ticks" if outcome == LATE else ""
        if ticks := _duration(space, outcome):
            timing = f" for {ticks} ticks"
        notes = f"{len(trials)} trials kept"
        if mechanism.start:
            notes += f", since a change at step {trials[0].step:,}"
        if mechanism.hazard:
            notes += f"; it expects one in {1 / mechanism.hazard:,.0f} trials"
        lines += [f"use_{name} -> {child}{timing} ({notes})", *kind.describe(outcome)]
    return "\n".join(lines + space.describe()) or "It has not yet seen anything have an effect."


def effect_query(space: HypothesisSpace, treatment: str, outcome: str, given: Given) -> EffectQuery:
    """Check a query, and find the kind whose mechanism answers it.

    That is the kind whose reward or use is named, or else one whose mechanism for the outcome reads the treatment.

    Raises:
        ValueError: If a name or a value is unknown, or the effect runs through links that one use does not show.
    """
    uses = {f"use_{kind}": kind for kind in space.kinds}
    rewards = {f"reward_{kind}": kind for kind in space.kinds}
    outcomes = [*rewards, *space.legend.table.names("item", "timer", "flag")]
    if space.MODELS_LATE_REWARDS:
        outcomes.append(LATE)
    if outcome not in outcomes:
        raise ValueError(unknown("outcome", outcome, outcomes))
    _check_given(space, treatment, given)
    held = {name: value for name, value in given.items() if name not in uses and name != treatment}

    kind: str | None
    if outcome in rewards:
        kind, outcome = rewards[outcome], REWARD
    elif outcome == LATE:
        named = [kind for use, kind in uses.items() if use == treatment or given.get(use)]
        causes = [name for name, model in space.kinds.items() if model.lag]
        causes.sort(key=lambda name: treatment not in space.kinds[name].mechanisms[LATE].best_parents)
        kind = next(iter(named + causes), None)
    else:
        named = [uses[name] for name in (treatment, *given) if name in uses and given.get(name, 1)]
        causes = [name for name, each, _ in _active_mechanisms(space) if each == outcome]
        causes.sort(key=lambda name: treatment not in space.kinds[name].sure_parents(outcome))
        kind = next(iter(named + causes), None)

    query = EffectQuery(treatment=treatment, kind=kind, outcome=outcome, held=held)
    if outcome in (REWARD, LATE) and treatment in uses and uses[treatment] != kind:
        _refuse_later_steps(space, query)
    if not space.MODELS_SAME_STEP:
        _refuse_same_step_links(space, query)
    return query


def effect(space: HypothesisSpace, treatment: str, outcome: str, given: Given) -> float:
    """The treatment's average effect, or NaN if the trials do not cover the situations that it averages over.

    The treatment, and a wire that is given, are held through the step. The other wires follow.
    """
    _, kind, outcome, held = effect_query(space, treatment, outcome, given)
    needs_no_use = outcome in space.wires and not any(name.startswith("use_") for name in (treatment, *given))
    if needs_no_use:
        kind = max(space.kinds, key=lambda name: space.kinds[name].fitted)  # For the situations in which it was seen.
    if kind is None or not space.kinds[kind].fitted:
        return math.nan
    model = space.kinds[kind]
    is_used = given.get(f"use_{kind}", not needs_no_use)
    fixed = {treatment, *held.keys() & space.wires} - {outcome}
    situations = _situations_seen(space, kind, held)
    if is_used and outcome not in space.wires:
        both_arms: dict[Situation, float] = defaultdict(float)
        for situation, share in situations.items():
            both_arms[space.settle(situation | {treatment}, fixed)] += share / 2
            both_arms[space.settle(situation - {treatment}, fixed)] += share / 2
        if not _is_covered(space, kind, outcome, both_arms):
            return math.nan

    def mean(situation: Situation, used: float) -> float:
        situation = space.settle(situation, fixed)
        value = used * model.mean(outcome, situation, fixed)
        # For an item or a flag, that is the probability of a change, and the answer is that of its holding after.
        return 1 - value if outcome in space.items_and_flags and outcome in situation else value

    def contrast(situation: Situation) -> float:
        if treatment == f"use_{kind}":
            return mean(situation, 1) - mean(situation, 0)
        return mean(situation | {treatment}, is_used) - mean(situation - {treatment}, is_used)

    return sum(share * contrast(situation) for situation, share in situations.items())


def what_if(space: HypothesisSpace, contexts: Mapping[str, Given], durations: Given, walking_share: float) -> WhatIf:
    """The reward per tick in a changed world, for an agent that uses every rewarding object.

    `walking_share` is the share of ticks that the agent spends walking to a chosen object. It searches in the rest.

    Each kind's rate of use grows with the share of its objects that pay. With n times the food, the search for a meal
    takes 1/n of the time, and the walk to it, across a plane, 1/sqrt(n).
    """
    _check_change(space, contexts, durations)
    since = _first_recent_step(space)
    _refuse_what_is_not_modelled(space, contexts, since)
    uses = [use for use in space.log.recent if use.step >= since]
    paid = Counter(use.kind for use in uses if space.forecast(use.kind, use.situation).reward.mean > MIN_VALUE)
    factual = changed = total_rate = new_total_rate = 0.0
    for kind in dict.fromkeys([*(use.kind for use in uses), *contexts]):
        share, mean = _paying_objects(space, kind, {}, {})
        new_share, new_mean = _paying_objects(space, kind, contexts.get(kind, {}), durations)
        rate = paid[kind] / (space.log.steps - since + 1)
        if new_share > share + NEGLIGIBLE_SHARE and not rate:
            raise ValueError(
                f"No {kind} has paid the agent lately, so it cannot tell how often it would get one that does. "
                f"{_USE_REPLAY}"
            )
        if abs(new_share - share) > NEGLIGIBLE_SHARE and space.log.last_shared >= since:
            raise ValueError(
                f"This changes how many {kind} pay, and the agent has several bodies. Where they compete, what one "
                "sees is what the others left, which says little of how many there are. If each has its own world, "
                f"make the agent with the vector env. {_USE_REPLAY}"
            )
        new_rate = rate * new_share / share if share else 0.0
        factual += rate * mean
        changed += new_rate * new_mean
        total_rate += rate
        new_total_rate += new_rate
    if new_total_rate:
        changed /= 1 - walking_share + walking_share * (new_total_rate / total_rate) ** 0.5
    return WhatIf(factual, changed)


def _active_mechanisms(space: HypothesisSpace) -> Iterator[tuple[str, str, str]]:
    """The kind, the outcome and its node, of each mechanism that has done something since it last changed."""
    for name, kind in space.kinds.items():
        for outcome in (REWARD, *space.legend.table.names("item", "timer", "flag")):
            if outcome in kind.mechanisms and any(trial.value_of(outcome) for trial in kind.since_change(outcome)):
                yield name, outcome, f"reward_{name}" if outcome == REWARD else outcome
    yield from ((name, LATE, LATE) for name, kind in space.kinds.items() if kind.lag)


def _duration(space: HypothesisSpace, outcome: str) -> int | None:
    return space.timers[outcome].duration if outcome in space.timers else None


def _likely_parents(space: HypothesisSpace, kind: str, outcome: str, above: float = 0.5) -> set[str]:
    """The variables whose posterior probability of being a parent is above this."""
    mechanism = space.kinds[kind].mechanisms.get(outcome)
    probabilities = mechanism.parents if mechanism else {}
    return {name for name in space.legend.variables if probabilities.get(name, 0) > above}


def _situations_seen(space: HypothesisSpace, kind: str, held: Given) -> Distribution:
    """The situations in which the kind was lately seen, with the `held` variables set."""
    seen = space.log.controls[kind] or space.log.trials[kind]
    counts = Counter(each.situation.difference(held).union(compress(held, held.values())) for each in seen)
    return {situation: count / len(seen) for situation, count in counts.items()}


def _is_covered(space: HypothesisSpace, kind: str, outcome: str, situations: Distribution) -> bool:
    """Whether the trials cover these situations. Elsewhere a forecast is the prior's.

    A trial covers a situation that agrees with it in the outcome's likely parents, in the items and flags that are not
    ruled out as parents, and, for an item or a flag, in whether it holds already.
    """
    not_ruled_out = {outcome, *_likely_parents(space, kind, outcome, POSSIBLE)}
    relevant = _likely_parents(space, kind, outcome) | not_ruled_out.intersection(space.items_and_flags)
    tried = {trial.situation & relevant for trial in space.kinds[kind].since_change(outcome)}
    untried = sum(share for situation, share in situations.items() if situation & relevant not in tried)
    return bool(tried) and untried <= MAX_UNTRIED


def _check_given(space: HypothesisSpace, treatment: str, given: Given) -> None:
    names = [*(f"use_{kind}" for kind in space.kinds), *space.legend.variables]
    for name, value in {treatment: 1, **given}.items():
        if name not in names:
            raise ValueError(unknown("treatment" if name == treatment else "variable", name, names))
        if value not in (0, 1):
            raise ValueError(f"{name} is 0 or 1, not {value!r}.")


def _refuse_later_steps(space: HypothesisSpace, query: EffectQuery) -> None:
    """Refuse the effect of one kind's use on another kind's reward, if a path through later steps links them."""
    import networkx as nx

    reward = f"reward_{query.kind}"
    graph = nx.restricted_view(causal_graph(space), query.held, [])
    if path := nx.single_source_shortest_path(graph, query.treatment).get(reward):
        raise ValueError(
            f"{query.treatment} acts on {reward} in later steps, through {', then '.join(path[1:-1])}. "
            "Ask for each link, or use what_if."
        )


def _refuse_same_step_links(space: HypothesisSpace, query: EffectQuery) -> None:
    """Refuse a query in which a fixed flag may cause a free one within a step. The model cannot tell if it does."""
    treatment, kind, outcome, held = query
    flags = set(space.legend.table.names("flag"))
    fixed = flags & {treatment, *held}
    causes = _likely_parents(space, kind, outcome, POSSIBLE) if kind else set()
    free = flags & ((causes - fixed) | {outcome})
    for changed in sorted({trial.changed for trials in space.log.trials.values() for trial in trials}, key=sorted):
        for one, other in product(sorted(fixed & changed), sorted(free & changed)):
            if one != other and (one == treatment or other not in held):
                raise ValueError(
                    f"{one} and {other} have changed in the same step, and this model cannot tell whether one follows "
                    "the other. Ask causal-planner, which can."
                )


def _check_change(space: HypothesisSpace, contexts: Mapping[str, Given], durations: Given) -> None:
    for kind, held in contexts.items():
        if kind not in space.kinds:
            raise ValueError(unknown("kind", kind, space.kinds))
        if not isinstance(held, Mapping):
            raise ValueError(f"Give {kind} a mapping from its contexts to 0 or 1, not {held!r}.")
        for name in held:
            if name not in space.legend.variables:
                raise ValueError(unknown("variable", name, space.legend.variables))
        _check_given(space, f"use_{kind}", held)
    for timer, ticks in durations.items():
        if timer not in space.timers:
            raise ValueError(unknown("timer", timer, space.timers))
        number(timer, ticks, 0)
        if not space.timers[timer].duration:
            raise ValueError(f"The agent has never seen {timer} run, so it cannot tell what that does. Run it longer.")


def _refuse_what_is_not_modelled(space: HypothesisSpace, contexts: Mapping[str, Given], since: int) -> None:
    """Refuse a change unless its effect is a sum of single uses' rewards, in situations that the agent has tried."""
    if space.has_unexplained_rewards(since):
        raise ValueError(
            "Rewards have come in steps that used nothing, and the agent's model does not explain them. They may "
            f"depend on the change. causal-planner models a reward that comes a fixed time after a use. {_USE_REPLAY}"
        )
    set_by_uses = ever_changed(space.log.trials.values()).difference(space.timers)
    for kind, model in space.kinds.items():
        held = contexts.get(kind, {})
        for outcome in model.mechanisms:
            causes = _likely_parents(space, kind, outcome)
            if outcome in (REWARD, LATE) and causes & set_by_uses:
                raise ValueError(
                    f"What {kind} pays depends on {min(causes & set_by_uses)}, which other uses bring about, and "
                    f"what_if does not follow such chains. Ask estimate_effect for each link. {_USE_REPLAY}"
                )
            if outcome in space.timers and causes & held.keys():
                raise ValueError(
                    f"{min(causes & held.keys())} decides whether {kind} starts {outcome}, and what_if does not follow "
                    f"such chains. Ask estimate_effect for each link. {_USE_REPLAY}"
                )
        if held and not _is_covered(space, kind, REWARD, _situations_seen(space, kind, held)):
            raise ValueError(f"The agent has not tried {kind} in the situations that {held} makes. Run it longer.")


def _first_recent_step(space: HypothesisSpace) -> int:
    """The first step that the recent uses and the controls both cover, since any reward's mechanism last changed."""
    log = space.log
    if not log.recent:
        raise ValueError("The agent has used nothing yet, so its model can answer nothing. Run it first.")
    changes = [kind.since_change(REWARD)[0].step for kind in space.kinds.values() if kind.start_of(REWARD)]
    return min(log.recent[-1].step, max(log.recent[0].step, log.steps - MAX_CONTROLS * CONTROL_EVERY, *changes))


def _paying_objects(space: HypothesisSpace, kind: str, held: Given, durations: Given) -> tuple[float, float]:
    """The share of the kind's objects with a positive reward, and their mean reward."""
    seen = list(_situations_seen(space, kind, held).items())
    for timer, ticks in durations.items():
        duration = space.timers[timer].duration
        if duration and timer not in held:
            # If starts come at random, the probability of none in a stretch falls exponentially with its length.
            off = sum(share for situation, share in seen if timer not in situation) ** (ticks / duration)
            seen = [
                *((situation - {timer}, share * off) for situation, share in seen),
                *((situation | {timer}, share * (1 - off)) for situation, share in seen),
            ]
    rewards = [(space.forecast(kind, situation).reward.mean, share) for situation, share in seen]
    paying = sum(share for reward, share in rewards if reward > MIN_VALUE)
    total = sum(reward * share for reward, share in rewards if reward > MIN_VALUE)
    return paying, total / paying if paying else 0.0
