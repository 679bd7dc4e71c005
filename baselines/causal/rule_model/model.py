"""The rule model, as its users see it."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

import numpy as np

from baselines.causal import queries
from baselines.causal.log import LATE, REWARD, Trial
from baselines.causal.model import CausalAnswers, CausalModel
from baselines.causal.queries import Given, Question, parents
from baselines.causal.rule_model.fitting import WideKind, lag_of
from baselines.causal.rule_model.knowledge import Episode, WideKnowledge
from baselines.causal.rule_model.outcomes import RuleMechanism, downstream, settled
from baselines.walking.observer import TEACHER_FLAGS, Observer, Situation

if TYPE_CHECKING:
    import networkx as nx

    from baselines.causal.analysis import Analysis


# Reads a causal graph, effects and an explanation from the wide model. `causal/answers.py` does what both share.


def causal_graph(known: WideKnowledge) -> nx.DiGraph:
    graph = queries.causal_graph(known)
    for name, (late, lag) in _late_rewards(known).items():
        graph.add_edge(f"use_{name}", LATE, delay=lag)
        graph.add_edges_from((each, LATE, {"probability": p, "delay": lag}) for each, p in late.sure_parents().items())
    for flag, wire in known.wires.items():
        graph.add_edges_from((each, flag, {"probability": wire.parents[each]}) for each in sorted(wire.best_parents))
    return graph


def question(known: WideKnowledge, treatment: str, outcome: str, given: Given) -> Question:
    """A late reward is that of the kind whose use is named, or else of the one whose rule reads the treatment."""
    if outcome != LATE:
        asked = queries.question(known, treatment, outcome, given)
        if asked.outcome == REWARD and treatment.startswith("use_") and treatment != f"use_{asked.kind}":
            queries.refuse_later_steps(causal_graph(known), treatment, outcome, asked.held)
        return asked
    named = [kind for kind in known.kinds if f"use_{kind}" == treatment or given.get(f"use_{kind}")]
    late = _late_rewards(known)
    kind = next(iter(named or sorted(late, key=lambda kind: treatment not in late[kind][0].best_parents)), None)
    held = queries.question(known, treatment, f"reward_{kind or known.legend.kinds[0]}", given).held
    return Question(kind, LATE, held)


def effect(known: WideKnowledge, treatment: str, outcome: str, given: Given) -> float:
    """The treatment, and a wire that is given, are held through the step. The other wires follow."""
    name, outcome, held = question(known, treatment, outcome, given)
    is_idle = outcome in known.wires and not any(each.startswith("use_") for each in (treatment, *given))
    if is_idle:
        name = max(known.kinds, key=lambda kind: known.kinds[kind].fitted)  # For the situations in which it was seen.
    if name is None or not known.kinds[name].fitted:
        return math.nan
    kind = known.kinds[name]
    fixed = {treatment, *held.keys() & known.wires} - {outcome}
    seen = queries.sightings(known, name, held)
    if outcome not in known.wires and given.get(f"use_{name}", 1):
        arms: dict[Situation, float] = defaultdict(float)
        for situation, share in queries.both_arms(seen, treatment).items():
            arms[settled(situation - TEACHER_FLAGS, known.wires, fixed)] += share
        if not queries.has_tried(known, name, outcome, arms):
            return math.nan

    def mean(situation: Situation, used: float) -> float:
        situation = settled(situation - TEACHER_FLAGS, known.wires, fixed)
        if outcome in (REWARD, LATE):
            mechanism = kind.mechanisms.get(outcome)
            return used * mechanism.mean(situation, kind.wanted(situation)) if mechanism else 0.0
        turns = used * sum(chance for way, chance in kind.ways(situation, fixed).items() if outcome in way)
        return 1 - turns if outcome in situation and outcome not in known.timers else turns

    def contrast(situation: Situation) -> float:
        if treatment == f"use_{name}":
            return mean(situation, 1) - mean(situation, 0)
        used = given.get(f"use_{name}", not is_idle)
        return mean(situation | {treatment}, used) - mean(situation - {treatment}, used)

    return sum(share * contrast(situation) for situation, share in seen.items())


def own_trials(known: WideKnowledge, kind: str, outcome: str) -> list[Trial]:
    """Since the mechanism last changed. A teacher's are left out, as it may have gone by what is hidden."""
    trials = [trial for trial in known.kinds[kind].since_change(outcome) if not trial.situation & TEACHER_FLAGS]
    if outcome != LATE:
        return trials
    if kind not in _late_rewards(known) or not trials:
        raise ValueError(f"The agent knows of no lag after which use_{kind} brings a reward. Run it for longer.")
    later, _ = known.ticks.after(trial.step for trial in trials)
    rewards = later[_late_rewards(known)[kind][1] - 1].tolist()
    return [trial._replace(reward=r) for trial, r in zip(trials, rewards, strict=True) if not math.isnan(r)]


def parents_beside(known: WideKnowledge, treatment: str, parents: Collection[str]) -> set[str]:
    """In place of a wire that the treatment leads to, that wire's other parents: a mediator is not adjusted for."""
    mediators = downstream(treatment, known.wires).intersection(parents) - {treatment}
    beyond = (parents_beside(known, treatment, known.wires[wire].best_parents) for wire in mediators)
    return set(parents).difference(mediators).union(*beyond)


def explanation(known: WideKnowledge) -> str:
    late = _late_rewards(known)
    active = [*queries.active_mechanisms(known), *((kind, LATE, LATE) for kind in late)]
    lines = []
    for name, outcome, child in sorted(active, key=lambda each: known.legend.kinds.index(each[0])):
        kind = known.kinds[name]
        mechanism = kind.mechanisms[outcome]
        trials = kind.since_change(outcome)
        when = f" after {late[name][1]} ticks" if outcome == LATE else ""
        if outcome in known.timers and (ticks := known.timers[outcome].duration):
            when = f" for {ticks} ticks"
        since = ""
        if mechanism.start:
            since = f", since a change at step {trials[0].step:,}; it expects one in {1 / mechanism.hazard:,.0f} trials"
        lines.append(f"use_{name} -> {child}{when} ({len(trials)} trials kept{since})")
        lines += _cells_in_words(mechanism, [trial.situation for trial in trials], outcome in (REWARD, LATE))
    stock = dict(known.supply.stock(Episode()))
    for name in filter(known.removals.__contains__, known.kinds):
        lines.append(f"use_{name} removes the object" + (f"; an episode has {stock[name]}" if name in stock else ""))
        situations = [situation for situation, _ in known.supply.uses[name]]
        lines += _cells_in_words(known.removals[name], situations, is_reward=False, verb="goes")
    for flag, wire in known.wires.items():
        lines += [f"{flag}, whatever is used", *_cells_in_words(wire, list(known.statuses), is_reward=False)]
    return "\n".join(lines) or "It has not yet seen anything have an effect."


def reason(kind: WideKind, situation: Situation) -> str:
    """The cell of each of its best rules for a reward into which this situation falls."""
    parts = []
    for outcome in (REWARD, LATE):
        mechanism = kind.mechanisms.get(outcome)
        if mechanism and (outcome == REWARD or lag_of(mechanism)):
            when = "now" if outcome == REWARD else f"after {lag_of(mechanism)} ticks"
            words = mechanism.hypotheses.rules.words(0, mechanism.names)
            where = words[mechanism.cells([situation])[0]]
            why = f" (not: {'; '.join(words[1:])})" if where == "otherwise" else f" ({where})"
            parts.append(f"{mechanism.mean(situation, kind.wanted(situation)):+z.2f} {when}{why}")
    return ", ".join(parts) or "never tried"


def _cells_in_words(
    mechanism: RuleMechanism, situations: list[Situation], is_reward: bool, verb: str = "on"
) -> list[str]:
    """By the most probable rule. A cell that no trial fell into is left out, unless the same step decides."""
    words = mechanism.hypotheses.rules.words(0, mechanism.names)
    means = mechanism.hypotheses.odds[0] @ mechanism.levels
    lines = []
    for cell in reversed(range(len(words))):
        if words[cell] and (len(words) == 2 or cell in mechanism.cells(situations)):
            unwanted, wanted = (f"{mean:+z.2f}" if is_reward else f"{verb} in {mean:.0%}" for mean in means[cell])
            is_same = np.ptp(means[cell]) < 0.01
            lines.append(f"  {words[cell]}: {wanted}" + ("" if is_same else f" if a teacher wants it, else {unwanted}"))
    return lines


def _late_rewards(known: WideKnowledge) -> dict[str, tuple[RuleMechanism, int]]:
    late = {name: kind.mechanisms[LATE] for name, kind in known.kinds.items() if LATE in kind.mechanisms}
    return {name: (mechanism, lag) for name, mechanism in late.items() if (lag := lag_of(mechanism))}


# The causal model with its wide hypotheses, as its users see it.


class WideAnswers(CausalAnswers):
    causal_model: WideModel

    def causal_graph(self) -> nx.DiGraph:
        """The mechanisms as they are now. A context link has its `probability`, and a late reward its `delay`."""
        return causal_graph(self.causal_model.knowledge)

    def _effect(self, treatment: str, outcome: str, given: Given) -> float:
        return effect(self.causal_model.knowledge, treatment, outcome, given)

    def analyse_effect(self, treatment: str, outcome: str, given: Given | None = None) -> Analysis:
        """DoWhy identifies the effect in the learned graph, estimates it from the log, and tries to refute it."""
        from baselines.causal.analysis import analyse

        known = self.causal_model.knowledge
        kind, mechanism, _ = asked = question(known, treatment, outcome, given or {})
        if kind is None and outcome in known.wires:
            raise ValueError(f"The log is of uses, and {outcome} follows whatever is used. Ask estimate_effect.")
        trials = own_trials(known, kind, mechanism) if kind else []
        causes = parents_beside(known, treatment, parents(known, kind, mechanism)) if kind else ()
        return analyse(known, treatment, outcome, asked, trials, causes)

    def explain(self) -> str:
        return explanation(self.causal_model.knowledge)


class WideModel(WideAnswers, CausalModel):
    learning: WideKnowledge

    def __init__(self, env: Any, without: Collection[str] = ()) -> None:
        super().__init__(env, most_parents=0)
        self.observer = Observer(self.legend, expects_noise=True)
        self.learning = WideKnowledge(self.observer, without)

    @property
    def knowledge(self) -> WideKnowledge:
        return self.learning.current()
