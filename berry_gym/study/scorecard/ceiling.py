"""Whether the oracle marks the top of a task's scale."""

from __future__ import annotations

from collections.abc import Sequence

import pandas as pd

from berry_gym.study.statistics import against
from berry_gym.study.store import Outcome

ALPHA = 0.001
"""Two-sided. An agent that is level with the oracle is taken to lead it in about one comparison of 2,000."""
_PLURALS = {"reward": "rewards", "success_rate": "success rates"}


def why_unscaled(outcomes: Sequence[Outcome], task: str, metric: str) -> str | None:
    """Why the oracle is no ceiling for a metric of a task, as a sentence. None if it is one, or was not run.

    An agent and the oracle play the same held-out episodes, so a t test pairs them episode by episode. No trained
    agent should lead a ceiling, whatever its seed, so the episodes of all seeds are pooled.

    Args:
        outcomes: All runs of a comparison.
        task: The task's name.
        metric: "reward" or "success_rate".
    """
    runs = [run for run in outcomes if run.condition["task"] == task and run.error is None]
    not_scaled = f"so {_PLURALS[metric]} there are not scaled"
    for run in runs:
        if "cannot_plan" in run.value:
            return f"The oracle cannot plan in {task}, {not_scaled}: {run.value['cannot_plan']}."
    oracle = _samples(runs, metric, anchor="ceiling")
    if oracle.empty:
        return None
    for agent in dict.fromkeys(run.condition["agent"] for run in runs if "agent" in run.condition):
        own, oracles = _samples(runs, metric, agent=agent).align(oracle, join="inner")
        if len(own) > 1 and own.mean() > oracles.mean() and (p := against(own - oracles, 0)) < ALPHA:
            return (
                f"The oracle is beaten in {task}, {not_scaled}: on the same episodes {agent} gets {own.mean():.3g}, "
                f"and the oracle {oracles.mean():.3g} (p = {p:.1g})."
            )
    floor = _samples(runs, metric, anchor="floor").mean()
    if floor >= oracle.mean():
        return (
            f"The oracle does not lead the scale's 0 in {task}, {not_scaled}: "
            f"it gets {oracle.mean():.3g}, and the agent that marks the 0 gets {floor:.3g}."
        )
    return None


def _samples(runs: Sequence[Outcome], metric: str, **condition: str) -> pd.Series:
    """The known values of the runs with this condition, indexed by seed and episode."""
    values = {
        f"{run.seed}/{episode}": value
        for run in runs
        if condition.items() <= run.condition.items()
        for episode, value in enumerate(run.value["samples"][metric])
    }
    return pd.Series(values, dtype=float).dropna()
