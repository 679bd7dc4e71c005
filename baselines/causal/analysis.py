"""An effect, identified, estimated and put to refutation by DoWhy, from a causal model's graph and log."""

from __future__ import annotations

import warnings
from collections.abc import Collection
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
import pandas as pd

from baselines.causal.knowledge import Knowledge
from baselines.causal.log import LATE, REWARD, Trial
from baselines.causal.queries import Question
from berry_gym.validation import require

_SIMULATIONS = 20
_REFUTERS: dict[str, tuple[str, dict[str, str]]] = {
    "placebo": ("placebo_treatment_refuter", {"placebo_type": "permute"}),
    "random_common_cause": ("random_common_cause", {}),
    "subset": ("data_subset_refuter", {}),
}


class Analysis(NamedTuple):
    effect: float
    """The mean over the rows of `table`."""
    naive: float
    """The difference of the two groups' means, adjusted for nothing."""
    adjusted_for: tuple[str, ...]
    refutations: dict[str, float]
    """The effect with a `placebo` treatment, which should be near 0; and with a `random_common_cause` added, and on a
    `subset` of the rows, which should both be near `effect`."""
    table: pd.DataFrame
    graph: nx.DiGraph


def analyse(
    known: Knowledge, treatment: str, outcome: str, asked: Question, trials: list[Trial], causes: Collection[str]
) -> Analysis:
    """`trials` are those of the mechanism that is asked about, and `causes` its parents in the model's graph."""
    dowhy = require("dowhy", "causal")
    kind, mechanism, held = asked
    if kind is None or not trials:
        raise ValueError(f"The agent has made no trial that bears on {outcome}. Run it for longer.")
    use = f"use_{kind}"
    result = outcome if mechanism in (REWARD, LATE) else f"next_{outcome}"
    if treatment != use and treatment not in known.legend.variables:
        raise ValueError(f"The log of {outcome} is of {use}, and says nothing of {treatment}.")
    table = _table(known, kind, mechanism, trials).rename(columns={"use": use, "outcome": result})
    for name, value in (held | ({} if treatment == use else {use: 1})).items():
        table = table[table[name] == value]
    table = table.reset_index(drop=True)

    # What the agent sees steers what it uses, and contexts go together, so each may be a cause of the treatment.
    parents = [
        *causes,
        *{outcome}.intersection(known.legend.table.names("item", "flag")),
    ]
    others = [name for name in known.legend.variables if name != treatment and name not in held]
    graph = nx.DiGraph([(treatment, result), *((name, treatment) for name in others)])
    graph.add_edges_from((name, result) for name in others if name in parents)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of DoWhy's own use of pandas and scikit-learn
        named = dowhy.CausalModel(table[list(graph)].copy(), treatment, result, graph=graph)
        adjusted = sorted(named.identify_effect(method_name="minimal-adjustment").get_backdoor_variables())
        _check_overlap(table, treatment, adjusted)
        effect, refutations = _estimate(dowhy, table, treatment, result, adjusted)
    means = table.groupby(treatment)[result].mean()
    return Analysis(effect, float(means[1] - means[0]), tuple(adjusted), refutations, table, graph)


def _table(known: Knowledge, kind: str, outcome: str, trials: list[Trial]) -> pd.DataFrame:
    """A row for each trial, and for a sample of the steps that left the kind alone."""
    rows = [*trials, *known.kinds[kind].passes]
    table = pd.DataFrame({name: [int(name in row.situation) for row in rows] for name in known.legend.variables})
    table["use"] = (np.arange(len(rows)) < len(trials)).astype(int)
    table["outcome"] = [row.value_of(outcome) + 0 for row in rows]
    if outcome in known.legend.table.names("item", "flag"):
        table["outcome"] ^= table[outcome]  # From whether it changed to whether it is held.
    return table


def _check_overlap(table: pd.DataFrame, treatment: str, adjusted: list[str]) -> None:
    """Without it, DoWhy returns a huge number and no error."""
    for values, group in table.groupby(adjusted) if adjusted and len(table) else [((), table)]:
        for missing in sorted({0, 1} - set(group[treatment])):
            where = "".join(f" and {name}={value}" for name, value in zip(adjusted, values, strict=True))
            raise ValueError(
                f"The log has no row with {treatment}={missing}{where}, so the data alone cannot give this effect. "
                "Run the agent for longer, fix a context with given=, or ask the model with estimate_effect."
            )


def _estimate(
    dowhy: Any, table: pd.DataFrame, treatment: str, outcome: str, adjusted: list[str]
) -> tuple[float, dict[str, float]]:
    """Weighting by a propensity for each mix of the adjusted variables, which is exact for exceptions too."""
    from sklearn.linear_model import LogisticRegression

    mixes = table.groupby(adjusted).ngroup() if adjusted else pd.Series(0, table.index)
    cells = pd.get_dummies(mixes, prefix="cell", dtype=int)
    fitted = dowhy.CausalModel(cells.join(table[[treatment, outcome]]), treatment, outcome, common_causes=list(cells))
    estimand = fitted.identify_effect(method_name="maximal-adjustment")
    settings = {"propensity_score_model": LogisticRegression(C=1e6, tol=1e-8), "min_ps_score": 0, "max_ps_score": 1}
    estimate = fitted.estimate_effect(estimand, "backdoor.propensity_score_weighting", method_params=settings)
    refutations = {}
    for name, (method, options) in _REFUTERS.items():
        # A copy: the estimator leaves its scores in the table, and would reuse them.
        again = dowhy.CausalModel(
            cells.join(table[[treatment, outcome]]), treatment, outcome, common_causes=list(cells)
        )
        rng = np.random.RandomState(0)
        found = again.refute_estimate(
            estimand, estimate, method, num_simulations=_SIMULATIONS, random_state=rng, **options
        )
        refutations[name] = float(found.new_effect)
    return float(estimate.value), refutations
