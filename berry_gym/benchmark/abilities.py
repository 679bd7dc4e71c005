"""The scorecard's abilities, the tasks that they are trained on, and the pure functions that score them.

A score is a metric on a scale from a task's floor, which is 0, to its ceiling, which is 1.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from berry_gym.benchmark.statistics import iqm_interval, one_sample_p
from berry_gym.benchmark.store import JobResult
from berry_gym.benchmark.tables import Samples, Score


@dataclass(frozen=True)
class TrainingTask:
    """What each agent is trained on, once for each seed.

    Attributes:
        world: The name of a shipped world.
        first_half: World arguments that hold only for the first half of training.
        seeded: A world argument that takes the run's seed.
        floor: The agent whose reward counts as 0.
    """

    world: str
    first_half: Mapping[str, object] = field(default_factory=dict)
    seeded: str | None = None
    floor: str = "random"


@dataclass(frozen=True)
class Ability:
    """A column of the scorecard: one `metric` of `results.csv`, read from one or more training `tasks`."""

    name: str
    tasks: tuple[str, ...]
    metric: str
    about: str

    @property
    def is_probed(self) -> bool:
        """Whether the metric is a probe score, whose scale needs no oracle."""
        return self.metric.startswith("probe")


NEVER = 1_000_000
TRAINING_TASKS = {
    "BerrySmall": TrainingTask("BerrySmall"),
    "CrystalSmall": TrainingTask("CrystalSmall"),
    "OrangeBoostSmall": TrainingTask("OrangeBoostSmall", floor="oracle:ignore=boosted"),
    "ToolCrafting": TrainingTask("ToolCrafting"),
    "DrunkDwarf": TrainingTask("DrunkDwarf"),
    "BerrySmall-late": TrainingTask("BerrySmall", first_half={"toxic_since": NEVER}),
    "Confounded": TrainingTask("Confounded"),
    "Mystery": TrainingTask("Mystery", seeded="rules_seed"),
}

ABILITIES = (
    Ability("foraging", ("BerrySmall",), "reward", "Finds and eats food."),
    Ability("context", ("BerrySmall",), "probe", "Leaves blue berries near water, and eats them elsewhere."),
    Ability("exception", ("CrystalSmall",), "probe", "Eats blue berries near water where a crystal makes them safe."),
    Ability(
        "delay",
        ("OrangeBoostSmall",),
        "reward",
        "Eats orange berries, which pay only later. Here 0 is the oracle that ignores the boost, so a poor forager "
        "is far below 0.",
    ),
    Ability(
        "sequence",
        ("ToolCrafting", "DrunkDwarf"),
        "success_rate",
        "Completes a chain of prerequisites. Trying each object in turn does that too, so this shows walking and "
        "exploring, and not that the order is understood.",
    ),
    Ability(
        "recovery",
        ("BerrySmall-late",),
        "probe_after_change",
        "Adapts when blue berries near water turn poisonous half-way through training.",
    ),
    Ability(
        "confounding",
        ("Confounded",),
        "probe_confounded",
        "Goes by the water, which causes harm, and not by the spots that mostly go with it.",
    ),
    Ability("unseen-rules", ("Mystery",), "probe", "Learns rules that are drawn anew for each seed."),
)
OVERALL = "overall"
PROBE_SCALE = (0.5, 1.0)
"""From chance to every choice right."""
BEATEN_ALPHA = 0.001
"""Two-sided. An agent that is level with the oracle is taken to lead it in about one comparison of 2,000."""


def abilities_of(tasks: Collection[str]) -> list[Ability]:
    """The abilities that can be read from `tasks`. Any other world is scored by its reward, under its own name."""
    known = [replace(each, tasks=tuple(task for task in each.tasks if task in tasks)) for each in ABILITIES]
    abilities = [ability for ability in known if ability.tasks]
    taken = {OVERALL, *(ability.name for ability in abilities)}
    for task in tasks:
        if task not in TRAINING_TASKS:
            name = f"{task} (world)" if task in taken and len(tasks) > 1 else task
            abilities.append(Ability(name, (task,), "reward", "Earns reward in this world."))
    return abilities


def score_agent(samples: Samples, agent: str, abilities: Sequence[Ability]) -> dict[str, Score]:
    """An agent's score on each ability and, if there are several, their mean as "overall".

    A score is the interquartile mean of the scaled runs. It is missing unless each of its tasks has a scale and a run.
    """
    scores = {}
    scaled = []
    for ability in abilities:
        by_task = {task: samples.of(agent, task, ability.metric) for task in ability.tasks}
        scaled.append(
            [_scaled(sample, _scale(samples, ability, task, sample.index)) for task, sample in by_task.items()]
        )
        raw = pd.concat(by_task.values())
        scores[ability.name] = Score(*iqm_interval(scaled[-1]), raw=raw.mean(), runs=len(raw))
    if len(abilities) > 1:
        tasks = {task for ability in abilities for task in ability.tasks}
        finished = sum(len(samples.of(agent, task, "steps")) for task in tasks)
        scores[OVERALL] = Score(*iqm_interval(*scaled), runs=finished)
    return scores


def scores_by_seed(samples: Samples, agent: str, ability: Ability, seeds: Collection[int]) -> pd.Series:
    """An agent's score for each seed, as a mean over the ability's tasks. A task with no scale counts unscaled."""
    by_task = []
    for task in ability.tasks:
        floor, ceiling = _scale(samples, ability, task, seeds) or (0, 1)
        by_task.append((samples.of(agent, task, ability.metric) - floor) / (ceiling - floor))
    return pd.concat(by_task, axis=1).mean(axis=1, skipna=False)


def why_unscaled(runs: Sequence[JobResult], task: str, metric: str) -> str | None:
    """Why the oracle is no ceiling for a metric of a task, as a sentence. None if it is one, or was not run.

    An agent and the oracle play the same held-out episodes, so a t test pairs them episode by episode. No trained
    agent should lead a ceiling, whatever its seed, so the episodes of all seeds are pooled.

    Args:
        runs: The task's finished runs.
        task: The task's name.
        metric: "reward" or "success_rate".
    """
    not_scaled = f"so {metric.replace('_', ' ')}s there are not scaled"
    for run in runs:
        if "cannot_plan" in run.value:
            return f"The oracle cannot plan in {task}, {not_scaled}: {run.value['cannot_plan']}."
    oracle = _by_episode(runs, metric, anchor="ceiling")
    if oracle.empty:
        return None
    for agent in dict.fromkeys(run.condition["agent"] for run in runs if "agent" in run.condition):
        own, oracles = _by_episode(runs, metric, agent=agent).align(oracle, join="inner")
        is_ahead = len(own) > 1 and own.mean() > oracles.mean()
        if is_ahead and (p := one_sample_p(own - oracles, 0)) < BEATEN_ALPHA:
            return (
                f"The oracle is beaten in {task}, {not_scaled}: on the same episodes {agent} gets {own.mean():.3g}, "
                f"and the oracle {oracles.mean():.3g} (p = {p:.1g})."
            )
    floor = _by_episode(runs, metric, anchor="floor").mean()
    if floor >= oracle.mean():
        return (
            f"The oracle does not lead the scale's 0 in {task}, {not_scaled}: "
            f"it gets {oracle.mean():.3g}, and the agent that sets the 0 gets {floor:.3g}."
        )
    return None


def _scale(samples: Samples, ability: Ability, task: str, seeds: Collection[int]) -> tuple[float, float] | None:
    """The values that count as 0 and 1 over these seeds. None where there is no ceiling above the floor."""
    if ability.is_probed:
        return PROBE_SCALE
    ends = [samples.of_role(role, task, ability.metric) for role in ("floor", "ceiling")]
    floor, ceiling = (float(end[end.index.isin(seeds)].mean()) for end in ends)
    return (floor, ceiling) if ceiling > floor else None


def _scaled(sample: pd.Series, scale: tuple[float, float] | None) -> np.ndarray:
    """Empty if there is no scale."""
    if scale is None:
        return np.empty(0)
    floor, ceiling = scale
    return (sample.to_numpy() - floor) / (ceiling - floor)


def _by_episode(runs: Sequence[JobResult], metric: str, **condition: str) -> pd.Series:
    """The known values of the runs with this condition, indexed by seed and episode."""
    values = {
        f"{run.seed}/{episode}": value
        for run in runs
        if condition.items() <= run.condition.items()
        for episode, value in enumerate(run.value["samples"][metric])
    }
    return pd.Series(values, dtype=float).dropna()
