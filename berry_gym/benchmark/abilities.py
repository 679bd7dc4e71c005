"""The scorecard's abilities, the tasks that they are trained on, and the pure functions that score them.

A score is a metric on a scale from a task's floor, which is 0, to its ceiling, which is 1.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from berry_gym.benchmark.statistics import average, iqm_interval, one_sample_p, seed_means
from berry_gym.benchmark.store import JobResult
from berry_gym.benchmark.tables import Samples, Score
from berry_gym.intervals import Interval, clipped, half_width, mean_interval, piles_up
from berry_gym.truth.probes import ACCURACY_LEVELS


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
        "probe_recovery",
        "Adapts when blue berries near water turn poisonous half-way through training. An agent that already avoided "
        "them has no score.",
    ),
    Ability(
        "confounding",
        ("Confounded",),
        "probe_confounded",
        "Relies on the water, which causes the harm, and ignores the spots, which only correlate with it.",
    ),
    Ability("unseen-rules", ("Mystery",), "probe", "Learns rules that are drawn anew for each seed."),
)
OVERALL = "overall"
SHIFT_METRICS = {"choice": ("probe_train", "probe_test"), "reward": ("reward", "test_reward")}
"""For each measure of a shift, its metric in the training world and in the test world."""
PROBE_SCALE = (0.5, 1.0)
"""From chance to every choice right."""
LEVELS = {"probe": ACCURACY_LEVELS, "success_rate": (0.0, 1.0), "f1": (0.0, 1.0)}
"""For each metric that has bounds: the values of an all-or-nothing run, among them the bounds."""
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


def only_probed_tasks(tasks: Collection[str]) -> set[str]:
    """The tasks whose scores all come from probes."""
    return set(tasks).difference(*(ability.tasks for ability in abilities_of(tasks) if not ability.is_probed))


def score_agent(samples: Samples, agent: str, abilities: Sequence[Ability]) -> dict[str, Score]:
    """An agent's score on each ability and, if there are several, their mean as "overall".

    A score is the interquartile mean of the scaled runs. It is missing unless each of its tasks has a scale and a
    finished run.
    """
    scores = {}
    by_seed = []
    for ability in abilities:
        raw = pd.concat(_sample(samples, agent, ability, task) for task in ability.tasks)
        runs = sum(len(samples.of(agent, task, ability.metric)) for task in ability.tasks)
        finished = sum(len(samples.of(agent, task, "steps")) for task in ability.tasks)
        score = Score(raw=raw.mean(), runs=runs, missing=max(0, finished - runs))
        by_task = [_scaled(samples, agent, ability, task) for task in ability.tasks]
        if len(scaled := [each for each in by_task if each]) == len(by_task):
            of_mean = average([each.interval() for each in scaled], [each.noisy for each in scaled])
            found = iqm_interval(pd.concat(each.values for each in scaled), of_mean)
            value, low, high = clipped(found, [level for each in scaled for level in each.levels])
            score = replace(score, value=value, low=low, high=high)
            by_seed.append(seed_means([each.noisy for each in scaled]))
        scores[ability.name] = score
    if len(abilities) > 1:
        tasks = {task for ability in abilities for task in ability.tasks}
        finished = sum(len(samples.of(agent, task, "steps")) for task in tasks)
        parts = [Interval(score.value, score.low, score.high) for score in scores.values()]
        overall = average(parts, by_seed) if len(by_seed) == len(parts) else Interval(math.nan)
        scores[OVERALL] = Score(*overall, runs=finished)
    return scores


def compare_agents(
    samples: Samples, agents: tuple[str, str], ability: Ability, seeds: Collection[int]
) -> tuple[Interval, float, int]:
    """How far the first agent's mean score lies above the second's, the p of a paired t test, and the seeds of both.

    A seed's score is its mean over the ability's tasks. A task with no scale counts unscaled.
    """
    by_task = []
    for task in ability.tasks:
        first, second = (_sample(samples, agent, ability, task) for agent in agents)
        lead = (first - second).dropna()
        floor, ceiling = _scale(samples, ability, task, seeds) or (0, 1)
        floor_error, ceiling_error = _errors_of_ends(samples, ability, task, lead.index)
        lead /= ceiling - floor
        by_task.append(_Scaled(lead, lead.mean() * (ceiling_error - floor_error) / (ceiling - floor), levels=()))
    leads = seed_means([each.values for each in by_task]).round(12)
    errors = seed_means([each.errors for each in by_task])
    is_scaled = all(_scale(samples, ability, task, seeds) for task in ability.tasks)
    found = _Scaled(leads, errors, ()).interval((-1, 0, 1) if is_scaled else ())
    return found, one_sample_p(leads, 0) if len(leads) > 1 else math.nan, len(leads)


class Gap(NamedTuple):
    """An agent's mean scores on a shift, by one measure. The `gap` is `train` minus `test`, seed by seed."""

    train: Score
    test: Score
    gap: Score


def score_shift(samples: Samples, agent: str, shift: str) -> dict[str, Gap]:
    """The agent's gaps by "choice" and by "reward". The second is "unscaled reward" if a world has no scale."""
    gaps = {}
    for measure, metrics in SHIFT_METRICS.items():
        sides = [Ability(shift, (shift,), metric, "") for metric in metrics]
        raw = [_sample(samples, agent, side, shift) for side in sides]
        if any(each.empty for each in raw):
            continue
        train, test = (_scaled(samples, agent, side, shift) for side in sides)
        is_scaled = bool(train and test)
        if not (train and test):
            train, test = (_Scaled(each, 0 * each, ()) for each in raw)
        levels = (-2, 0, 2) if train.levels else ()
        gap = _Scaled((train.values - test.values).dropna(), (train.errors - test.errors).dropna(), levels)
        runs = len(samples.of(agent, shift, metrics[1]))
        usual_levels = ((0, 1), (0, 1), (-1, 0, 1)) if is_scaled else ((), (), ())
        scores = (
            Score(*clipped(each.interval(usual), each.levels), runs=runs)
            for each, usual in zip((train, test, gap), usual_levels, strict=True)
        )
        gaps[measure if is_scaled else f"unscaled {measure}"] = Gap(*scores)
    return gaps


def why_unscaled(runs: Sequence[JobResult], task: str, metric: str) -> str | None:
    """Why the oracle is not an upper bound for a task's metric, as a sentence. None if it is one, or was not run.

    An agent and the oracle play the same held-out episodes, so a t test pairs them episode by episode. No trained
    agent should lead a ceiling, whatever its seed, so the episodes of all seeds are pooled. With few episodes, a
    real lead can pass as noise, and gives a score above 1.

    Args:
        runs: The task's finished runs.
        task: The task's name.
        metric: "reward", "test_reward" or "success_rate".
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


def _sample(samples: Samples, agent: str, ability: Ability, task: str) -> pd.Series:
    """The agent's unscaled values, with a penalty value for each failed run."""
    if ability.is_probed:
        return samples.counting_failures(agent, task, ability.metric, PROBE_SCALE[0])
    seeds = samples.counting_failures(agent, task, ability.metric, math.nan).index
    floor = samples.of_role("floor", task, ability.metric).reindex(seeds).mean()
    return samples.counting_failures(agent, task, ability.metric, floor)


def _scale(samples: Samples, ability: Ability, task: str, seeds: Collection[int]) -> tuple[float, float] | None:
    """The values that count as 0 and 1 over these seeds. None where there is no ceiling above the floor."""
    if ability.is_probed:
        return PROBE_SCALE
    ends = [samples.of_role(role, task, ability.metric) for role in ("floor", "ceiling")]
    floor, ceiling = (float(end[end.index.isin(seeds)].mean()) for end in ends)
    return (floor, ceiling) if ceiling > floor else None


class _Scaled(NamedTuple):
    """An agent's runs on one task, on the task's scale.

    Attributes:
        values: Each seed's score.
        errors: How far the noise in that seed's floor and ceiling lowers the mean score, to first order.
        levels: As in `LEVELS`, on this scale. Empty for a reward.
    """

    values: pd.Series
    errors: pd.Series
    levels: Sequence[float]

    @property
    def noisy(self) -> pd.Series:
        """Values with the same mean, whose spread holds the noise of the scale too: the delta method."""
        return self.values - self.errors

    def interval(self, usual_levels: Sequence[float] = (0, 1)) -> Interval:
        """The mean score. The `usual_levels` stand in for those of a metric that has no bounds."""
        levels = self.levels or usual_levels
        mean, low, high = found = mean_interval(self.values, levels)
        if math.isnan(low):
            return found
        if piles_up(self.values.to_numpy(), levels):
            below, above = np.hypot([mean - low, high - mean], half_width(self.errors)).tolist()
        else:
            below = above = half_width(self.noisy)
        return Interval(mean, mean - below, mean + above)


def _scaled(samples: Samples, agent: str, ability: Ability, task: str) -> _Scaled | None:
    """None if the agent has no run, or the task no scale."""
    sample = _sample(samples, agent, ability, task)
    if sample.empty or not (scale := _scale(samples, ability, task, sample.index)):
        return None
    floor, ceiling = scale
    values = (sample - floor) / (ceiling - floor)
    floor_error, ceiling_error = _errors_of_ends(samples, ability, task, sample.index)
    errors = ((1 - values.mean()) * floor_error + values.mean() * ceiling_error) / (ceiling - floor)
    levels = LEVELS.get("probe" if ability.is_probed else ability.metric, ())
    return _Scaled(values, errors, [(level - floor) / (ceiling - floor) for level in levels])


def _errors_of_ends(samples: Samples, ability: Ability, task: str, seeds: pd.Index) -> list[pd.Series]:
    """For the floor and the ceiling, how far each seed's value lies from their mean. 0 where an end is not measured."""
    if ability.is_probed or not _scale(samples, ability, task, seeds):
        return [pd.Series(0.0, seeds)] * 2
    ends = (samples.of_role(role, task, ability.metric).reindex(seeds) for role in ("floor", "ceiling"))
    return [(end - end.mean()).fillna(0) for end in ends]


def _by_episode(runs: Sequence[JobResult], metric: str, **condition: str) -> pd.Series:
    """The known values of the runs with this condition, indexed by seed and episode."""
    values = {
        f"{run.seed}/{episode}": value
        for run in runs
        if condition.items() <= run.condition.items()
        for episode, value in enumerate(run.value["samples"][metric])
    }
    return pd.Series(values, dtype=float).dropna()
