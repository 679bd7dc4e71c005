"""DoWhy's analysis of an effect, from a causal model's graph and log. It imports pandas, so it is loaded late."""

from __future__ import annotations

import warnings
from collections.abc import Collection
from types import ModuleType
from typing import NamedTuple

import networkx as nx
import numpy as np
import pandas as pd

from baselines.causal.log import LATE, REWARD, Trial
from baselines.causal.queries import Given, effect_query
from baselines.causal.space import HypothesisSpace, downstream
from berry_gym.validation import require

_SIMULATIONS = 20
_REFUTERS: dict[str, tuple[str, dict[str, str]]] = {
    "placebo": ("placebo_treatment_refuter", {"placebo_type": "permute"}),
    "random_common_cause": ("random_common_cause", {}),
    "subset": ("data_subset_refuter", {}),
}


class Analysis(NamedTuple):
    """An effect as DoWhy identified it, estimated it and tried to refute it.

    Attributes:
        effect: The average effect over the rows of `table`.
        naive: The difference of the two groups' means, adjusted for nothing.
        adjusted_for: The backdoor variables.
        refutations: The effect with a `placebo` treatment, which should be near 0; and with a `random_common_cause`
            added, and on a `subset` of the rows, which should both be near `effect`.
        table: The rows that DoWhy was given: trials, and a sample of the steps that left the object alone.
        graph: The graph that DoWhy was given.
    """

    effect: float
    naive: float
    adjusted_for: tuple[str, ...]
    refutations: dict[str, float]
    table: pd.DataFrame
    graph: nx.DiGraph

    def __repr__(self) -> str:
        refutations = ", ".join(f"{name} {effect:.3g}" for name, effect in self.refutations.items())
        return (
            f"effect {self.effect:.3g} (naive {self.naive:.3g}) over {len(self.table):,} rows, "
            f"adjusted for {', '.join(self.adjusted_for) or 'nothing'}; refutations: {refutations}"
        )


def analyse(space: HypothesisSpace, treatment: str, outcome: str, given: Given) -> Analysis:
    """The work of `CausalAnswers.analyse_effect`."""
    _, kind, mechanism, held = effect_query(space, treatment, outcome, given)
    if kind is None and outcome in space.wires:
        raise ValueError(f"The log is of uses, and {outcome} follows whatever is used. Ask estimate_effect.")
    trials = space.own_trials(kind, mechanism) if kind else []
    dowhy = require("dowhy", "causal")
    if kind is None or not trials:
        raise ValueError(f"The agent has made no trial that bears on {outcome}. Run it for longer.")
    use = f"use_{kind}"
    if treatment != use and treatment not in space.legend.variables:
        raise ValueError(f"The log of {outcome} is of {use}, and says nothing of {treatment}.")
    result = outcome if mechanism in (REWARD, LATE) else f"next_{outcome}"
    table = _table(space, kind, mechanism, trials).rename(columns={"use": use, "outcome": result})
    conditions = held if treatment == use else held | {use: 1}
    for name, value in conditions.items():
        table = table[table[name] == value]
    table = table.reset_index(drop=True)

    parents = _without_mediators(space, treatment, space.kinds[kind].sure_parents(mechanism))
    if outcome in space.items_and_flags:
        parents.add(outcome)
    # What the agent sees steers what it uses, and contexts go together, so each may be a cause of the treatment.
    others = [name for name in space.legend.variables if name != treatment and name not in held]
    graph = nx.DiGraph([(treatment, result), *((name, treatment) for name in others)])
    graph.add_edges_from((name, result) for name in others if name in parents)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # They are about DoWhy's own use of pandas and scikit-learn.
        model = dowhy.CausalModel(table[list(graph)].copy(), treatment, result, graph=graph)
        adjusted = sorted(model.identify_effect(method_name="minimal-adjustment").get_backdoor_variables())
        _check_overlap(table, treatment, adjusted)
        effect, refutations = _estimate(dowhy, table, treatment, result, adjusted)
    means = table.groupby(treatment)[result].mean()
    naive = float(means[1] - means[0])
    return Analysis(effect, naive, adjusted_for=tuple(adjusted), refutations=refutations, table=table, graph=graph)


def _without_mediators(space: HypothesisSpace, treatment: str, parents: Collection[str]) -> set[str]:
    """Replace each wire downstream of the treatment by its own parents, so that no mediator is adjusted for."""
    mediators = downstream(treatment, space.wires).intersection(parents) - {treatment}
    beyond = (_without_mediators(space, treatment, space.wires[wire].best_parents) for wire in mediators)
    return set(parents).difference(mediators).union(*beyond)


def _table(space: HypothesisSpace, kind: str, outcome: str, trials: list[Trial]) -> pd.DataFrame:
    """A row for each trial and each control."""
    rows = [*trials, *space.log.controls[kind]]
    table = pd.DataFrame({name: [int(name in row.situation) for row in rows] for name in space.legend.variables})
    table["use"] = (np.arange(len(rows)) < len(trials)).astype(int)
    table["outcome"] = [row.value_of(outcome) + 0 for row in rows]  # The sum makes a bool a whole number.
    if outcome in space.items_and_flags:
        table["outcome"] ^= table[outcome]  # From whether it changed to whether it is held.
    return table


def _check_overlap(table: pd.DataFrame, treatment: str, adjusted: list[str]) -> None:
    """Check that each stratum has treated and untreated rows. Otherwise DoWhy returns a huge number and no error."""
    strata = table.groupby(adjusted) if adjusted and len(table) else [((), table)]
    for values, rows in strata:
        if missing := {0, 1} - set(rows[treatment]):
            where = "".join(f" and {name}={value}" for name, value in zip(adjusted, values, strict=False))
            raise ValueError(
                f"The log has no row with {treatment}={min(missing)}{where}, so the data alone cannot give this "
                "effect. Run the agent for longer, fix a context with given=, or ask the model with estimate_effect."
            )


def _estimate(
    dowhy: ModuleType, table: pd.DataFrame, treatment: str, outcome: str, adjusted: list[str]
) -> tuple[float, dict[str, float]]:
    """The effect and its refutations. Each stratum has a propensity of its own, which is exact for exceptions too."""
    from sklearn.linear_model import LogisticRegression

    strata = table.groupby(adjusted).ngroup() if adjusted else pd.Series(0, table.index)
    cells = pd.get_dummies(strata, prefix="cell", dtype=int)
    data = cells.join(table[[treatment, outcome]])
    # Each model gets a copy: the estimator leaves its scores in the table, and would reuse them.
    model = dowhy.CausalModel(data.copy(), treatment, outcome, common_causes=list(cells))
    estimand = model.identify_effect(method_name="maximal-adjustment")
    settings = {"propensity_score_model": LogisticRegression(C=1e6, tol=1e-8), "min_ps_score": 0, "max_ps_score": 1}
    estimate = model.estimate_effect(estimand, "backdoor.propensity_score_weighting", method_params=settings)
    refutations = {}
    for name, (method, options) in _REFUTERS.items():
        model = dowhy.CausalModel(data.copy(), treatment, outcome, common_causes=list(cells))
        rng = np.random.RandomState(0)
        refuted = model.refute_estimate(
            estimand, estimate, method, num_simulations=_SIMULATIONS, random_state=rng, **options
        )
        refutations[name] = float(refuted.new_effect)
    return float(estimate.value), refutations
