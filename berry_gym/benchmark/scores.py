"""`ScoreTables`: the runs of a stored comparison, scored."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import chain, combinations, product
from operator import itemgetter
from pathlib import Path

import pandas as pd

from berry_gym.benchmark.abilities import (
    SHIFT_METRICS,
    Gap,
    abilities_of,
    compare_agents,
    score_agent,
    score_shift,
    why_unscaled,
)
from berry_gym.benchmark.diagnoses import Summary, summarise
from berry_gym.benchmark.references import ROLES
from berry_gym.benchmark.report import Leaderboard
from berry_gym.benchmark.scoring import FROZEN_METRICS
from berry_gym.benchmark.shifts import world_names
from berry_gym.benchmark.store import JobResult
from berry_gym.benchmark.tables import Samples, Score
from berry_gym.diagnosis.report import Diagnosis
from berry_gym.diagnosis.verdicts import FAULTS
from berry_gym.migrations import EARLIER_SCORINGS
from berry_gym.types import Json
from berry_gym.validation import unknown

METRICS = ("reward", "success_rate", "probe", "probe_after_change", "probe_confounded", "f1")
REFERENCES_NOTE = (
    "In {}, a score is the mean return itself: 0 for a constant answer, and 1 for the true answer. Each reference is "
    "the exact score of an ideal observer that knows the distribution of rules in the scored split."
)
PLAYED_REFERENCES_NOTE = (
    "In {}, the references play the same episodes as the agents. eat_all eats the nearest berry, eat_none eats "
    "nothing, and the oracle knows each episode's rules."
)
ONE_MODEL_NOTE = (
    "{} is one trained model. Its intervals cover {} evaluation seeds, and not the variation between training runs."
)
SHIFT_NOTE = "In {}, train is the score in {}, and test is the score in {}."
PRETRAINED_SHIFT_NOTE = "A pretrained agent may have been trained in neither of these worlds."
NO_RECOVERY_NOTE = "{} followed the new rule before it held. Those runs have no recovery score."
_GAP_COLUMNS = ["train", "test", "gap", "low", "high"]
_DIAGNOSIS_COLUMNS = ["kind", "variable", "effect", "low", "high", "is_cause", "verdict", "context"]
_PAIR_COLUMNS = ["first", "second", "ability", "difference", "low", "high", "p", "seeds"]


class ScoreTables(Leaderboard):
    """A stored comparison as data frames. `Scorecard` shows them."""

    KIND = "comparison"
    IF_ABSENT = "-"
    TABLES = ("results", "scores", "curves", "checkpoints", "pairs", "gaps", "diagnoses")

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        redefined = self.definitions("ability")
        self.shifts = [name for name, task in self.tasks.items() if "test" in task]
        self._worlds = [name for name in self.tasks if name not in self.shifts]
        self.abilities = [replace(each, **redefined.get(each.name, {})) for each in abilities_of(self._worlds)]
        self._exact = {name: task for name, task in self.tasks.items() if "references" in task}
        names = [name for task in self._exact.values() for name in task["references"]]
        self.references = {f"exact {name}" if name in self.agents else name: name for name in names}
        self._played = [name for name, task in self.tasks.items() if "eat_all" in task]
        """The tasks whose references are played, and not exact."""
        for name in ROLES if self._played else ():
            self.references[f"played {name}" if name in self.agents else name] = name
        metrics = [*METRICS, *(each.metric for each in self.abilities)]
        metrics += chain(*SHIFT_METRICS.values()) if self.shifts else ()
        self._metrics = list(dict.fromkeys([*metrics, "steps", "seconds"]))

    @cached_property
    def results(self) -> pd.DataFrame:
        """A row for each run, with its unscaled metrics. Its `role` is "agent", "floor", "ceiling" or a reference."""
        metrics = self.metric_columns(self._metrics).astype({"steps": "Int64"})
        last = ["error", "scripted_navigation", "frozen", "scripted_inference"]
        return pd.concat([self.runs.drop(columns=last), metrics, self.runs[last]], axis=1)

    @cached_property
    def scores(self) -> pd.DataFrame:
        """A row for each agent and ability: the scaled `score`, its interval, the `raw` mean, and what qualifies it."""
        rows = [
            {"agent": agent, "ability": ability, "score": score.value, "low": score.low, "high": score.high}
            | {"raw": score.raw, "runs": score.runs, **self.qualifiers(agent, score), "scoring": self.plan["scoring"]}
            for agent, scores in self.grid.items()
            for ability, score in scores.items()
        ]
        return pd.DataFrame(rows, columns=None if rows else ["agent", "ability", "score", "low", "high"])

    @cached_property
    def gaps(self) -> pd.DataFrame:
        """A row for each agent and shift: its mean score in the `train` world and the `test` world, and their `gap`.

        `low` and `high` are the gap's interval. These are `by` choice or, where there is no probe, by reward. The same
        by reward follow as `reward_train` and so on. Then come what qualifies them, as in `scores`.
        """

        def columns(gap: Gap) -> Json:
            train, test, difference = gap
            means = {"train": train.value, "test": test.value, "gap": difference.value}
            ends = {"train_low": train.low, "train_high": train.high, "test_low": test.low, "test_high": test.high}
            return means | {"low": difference.low, "high": difference.high} | ends

        rows = []
        for (agent, shift), gaps in self._gaps.items():
            (by, first), (reward_is, by_reward) = next(iter(gaps.items())), next(reversed(gaps.items()))
            row = {"agent": agent, "shift": shift, **columns(first), "by": by}
            row |= {f"reward_{name}": value for name, value in columns(by_reward).items()}
            row |= {"reward_is_scaled": reward_is == "reward", "runs": first.gap.runs}
            rows.append(row | self.qualifiers(agent, first.gap) | {"caution": self.tasks[shift]["caution"]})
        return pd.DataFrame(rows, columns=None if rows else ["agent", "shift", *_GAP_COLUMNS])

    @cached_property
    def diagnoses(self) -> pd.DataFrame:
        """A row for each agent, task, kind and variable, as in a diagnosis's `table`, over the `runs` that have one.

        `effect` is their mean, with its interval over seeds. `verdict` is the most common one, `verdicts` counts each,
        and `faults` counts those that are the agent's fault. Tasks with the same training are listed as the first.
        """
        rows = [
            {"agent": agent, "task": task, **{name: getattr(each.row, name) for name in _DIAGNOSIS_COLUMNS}}
            | {"verdicts": each.verdicts_text(), "faults": sum(each.verdicts.get(fault, 0) for fault in FAULTS)}
            | {"runs": sum(each.verdicts.values()), **self.qualifiers(agent, self.runs_of(agent, task))}
            for (agent, task), summaries in self._summaries.items()
            for each in summaries
        ]
        return pd.DataFrame(rows, columns=None if rows else ["agent", "task", *_DIAGNOSIS_COLUMNS])

    @property
    def models(self) -> pd.DataFrame:
        """A row for each run whose agent was kept, with its `folder`."""
        table = self.stored_rows(lambda value: [[Path(value["model"])]] if value.get("model") else [], ["folder"])
        # Those inside the comparison's own folder move with it.
        inside = [run.options["keep_models"] is True for run in self.finished() if run.value.get("model")]
        folders = zip(table.folder, inside, strict=True)
        return table.assign(
            folder=[self.path.joinpath(*each.parts[-4:]) if is_inside else each for each, is_inside in folders]
        )

    def diagnosis(self, agent: str, task: str | None = None, seed: int | None = None) -> Diagnosis:
        """The diagnosis of one run, which prints in sentences and has a figure.

        Args:
            agent: The agent's label.
            task: The name of a world or a shift. By default, the first that has one.
            seed: The run's seed. By default, the lowest.

        Returns:
            What `berry_gym.diagnose` returned.

        Raises:
            ValueError: If there is no such diagnosis.
        """
        for each in [task] if task else self.tasks:
            for run in self.finished(agent=agent, task=each):
                if "diagnosis" in run.value and seed in (None, run.seed):
                    return Diagnosis.from_json(run.value["diagnosis"])
        raise ValueError(f"No such run of {agent!r} has a diagnosis. Compare with diagnose=True, and see `diagnoses`.")

    @cached_property
    def curves(self) -> pd.DataFrame:
        """A row for each run and stretch of training: the mean `reward` of the episodes that ended up to `step`."""
        return self.stored_rows(lambda value: value.get("curve", ()), ["step", "reward"])

    @cached_property
    def checkpoints(self) -> pd.DataFrame:
        """A row for each run and checkpoint, with the frozen agent's unscaled scores at that `step`."""
        columns = ["step", *FROZEN_METRICS]
        table = self.stored_rows(lambda value: map(itemgetter(*columns), value.get("checkpoints", ())), columns)
        return table.astype(dict.fromkeys(FROZEN_METRICS, float))

    @cached_property
    def logs(self) -> pd.DataFrame:
        """A row for each run and `tracker`. The `place` where it logged is a folder, or an id on its server."""
        return self.stored_rows(lambda value: value.get("logs", {}).items(), ["tracker", "place"])

    @cached_property
    def pairs(self) -> pd.DataFrame:
        """The rows of `paired` for every two agents."""
        tables = [self.paired(*pair) for pair in combinations(self.agents, 2)]
        return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=_PAIR_COLUMNS)

    def paired(self, first: str, second: str) -> pd.DataFrame:
        """Compare two agents on each ability, by a t test that pairs their seeds. No p is corrected for the others.

        If every seed gives the same difference, a sign test takes its place.

        Args:
            first: An agent's label.
            second: The label of the agent whose mean score is subtracted.

        Returns:
            A row for each ability: the `difference`, its 95% interval as `low` and `high`, `p`, and how many `seeds`.

        Raises:
            ValueError: If the comparison has no such agent.
        """
        for agent in (first, second):
            if agent not in self.agents:
                raise ValueError(unknown("agent of this comparison", agent, self.agents))
        rows = []
        for ability in self.abilities:
            difference, p, seeds = compare_agents(self._samples, (first, second), ability, self.seeds)
            rows.append((first, second, ability.name, *difference, p, seeds))
        return pd.DataFrame(rows, columns=_PAIR_COLUMNS)

    def cautions(self) -> list[str]:
        """How to read a shift, and why rewards are not scaled, or a probe or a diagnosis is missing."""
        refusals = {why for run in self.finished() for name, why in run.value.items() if name.endswith("_refusal")}
        undiagnosed = [run for run in self.finished() if "agent" in run.condition and "diagnose" not in run.options]
        if self._summaries and undiagnosed:
            refusals.add(f"{len(undiagnosed)} of the runs were made without diagnose=True, and have no diagnosis.")
        of_shifts = [f"{shift}: {caution}" for shift in self.shifts if (caution := self.tasks[shift]["caution"])]
        knew = dict.fromkeys(run.condition["agent"] for run in self.finished() if run.value.get("knew_the_change"))
        no_recovery = [NO_RECOVERY_NOTE.format(agent) for agent in knew]
        return [*of_shifts, *dict.fromkeys(self._unscaled.values()), *sorted(refusals), *no_recovery]

    def notes(self) -> list[str]:
        earlier = EARLIER_SCORINGS.get(self.plan.get("scoring"))
        of_references = REFERENCES_NOTE.format(", ".join(self._exact)) if self._exact else None
        of_played = PLAYED_REFERENCES_NOTE.format(", ".join(self._played)) if self._played else None
        of_scoring = filter(None, (of_references, of_played, earlier))
        return [*self._shift_notes(), *super().notes(), *self._one_model_notes(), *of_scoring]

    def _shift_notes(self) -> Iterator[str]:
        for shift in self.shifts:
            yield SHIFT_NOTE.format(shift, *world_names(self.tasks[shift]))
        if self.shifts and any(self.flags(agent)["pretrained"] for agent in self.agents):
            yield PRETRAINED_SHIFT_NOTE

    def _one_model_notes(self) -> Iterator[str]:
        """A function may load another model for each seed. Then the runs' settings, which name the weights, differ."""
        for agent in (agent for agent in self.agents if self.flags(agent)["pretrained"]):
            runs = self.finished(agent=agent)
            seeds = {run.seed for run in runs}
            is_one_model = len({repr(run.value["agent"].get("settings")) for run in runs}) == 1
            if is_one_model and len(seeds) > 1 and not any(run.value["steps"] for run in runs):
                yield ONE_MODEL_NOTE.format(agent, len(seeds))

    def label(self, agent: str) -> str:
        return f"{agent} (reference)" if agent in self.references else super().label(agent)

    def flags(self, agent: str) -> dict[str, bool | None]:
        return super().flags(agent) | ({"privileged": True} if agent in self.references else {})

    @cached_property
    def grid(self) -> dict[str, dict[str, Score]]:
        tasks_of = {ability.name: ability.tasks for ability in self.abilities}
        grid = {
            agent: {
                name: self.with_failures(score, agent, tasks_of.get(name, self._worlds))
                for name, score in score_agent(self._samples, agent, self.abilities).items()
            }
            for agent in self.agents
        }
        exact = {name: self._exact[task]["references"] for name, (task, *_) in tasks_of.items() if task in self._exact}
        for row, reference in self.references.items():
            own = {name: Score(scores[reference]) for name, scores in exact.items() if reference in scores}
            if own or (reference in ROLES and set(self._played) & set(self._worlds)):
                grid[row] = score_agent(self._samples, row, self.abilities) | own
        return grid

    def cells(self) -> pd.DataFrame:
        rows = [[self.label(agent), *own.values()] for agent, own in self.grid.items()]
        return pd.DataFrame(rows, columns=["agent", *next(iter(self.grid.values()))])

    def describe_run(self, result: JobResult) -> Json:
        row = super().describe_run(result)
        if role := result.condition.get("anchor"):
            row |= {"role": role, "agent": role if role in ROLES else self.tasks[row["task"]][role]["name"]}
        if row["privileged"] is None:  # A run that failed, and an end of the scale, store no description.
            row["privileged"] = row["agent"].partition(":")[0] in ROLES
        return row | {"pretrained": bool(row["pretrained"])}

    def metrics_of(self, value: Json) -> dict[str, float | None]:
        return {metric: value.get(metric) for metric in self._metrics}

    def runs_of(self, agent: str, task: str) -> Score:
        """A `Score` with no value, which only counts this agent's finished and failed runs on this task."""
        return self.with_failures(Score(runs=len(self.finished(task=task, agent=agent))), agent, [task])

    @cached_property
    def _gaps(self) -> dict[tuple[str, str], dict[str, Gap]]:
        """By agent and shift, and then by measure."""
        found = {}
        for shift in self.shifts:
            for agent in self.agents:
                gaps = score_shift(self._samples, agent, shift) or {"-": Gap(Score(), Score(), Score())}
                found[agent, shift] = {
                    by: Gap(*(self.with_failures(score, agent, [shift]) for score in gap)) for by, gap in gaps.items()
                }
            task = self.tasks[shift]
            for row, reference in self.references.items():
                if reference in task.get("references", ()):
                    train, test = (each["references"][reference] for each in (task, task["test"]))
                    found[row, shift] = {"reward": Gap(Score(train), Score(test), Score(train - test))}
                elif gaps := score_shift(self._samples, row, shift):
                    found[row, shift] = gaps
        return found

    @cached_property
    def _trainings(self) -> list[str]:
        """The tasks, without those whose runs only repeat the training of an earlier one."""
        first = {}
        for name, task in reversed(self.tasks.items()):
            runs = [(run.condition, run.seed, "diagnose" in run.options) for run in self.finished(task=name)]
            made = [(condition["agent"], *rest) for condition, *rest in runs if "agent" in condition]
            first[repr([task["phases"], task.get("wrappers"), task.get("source"), made])] = name
        return [name for name in self.tasks if name in first.values() or name in self._worlds]

    @cached_property
    def _summaries(self) -> dict[tuple[str, str], list[Summary]]:
        return {key: summarise(diagnoses) for key, diagnoses in self._diagnosed.items()}

    @cached_property
    def _diagnosed(self) -> dict[tuple[str, str], list[Diagnosis]]:
        """Each run's diagnosis, by agent and task."""
        found = {}
        for task in self._trainings:
            for agent in self.agents:
                runs = [run for run in self.finished(task=task, agent=agent) if "diagnosis" in run.value]
                if runs:
                    found[agent, task] = [Diagnosis.from_json(run.value["diagnosis"]) for run in runs]
        return found

    @cached_property
    def _unscaled(self) -> dict[tuple[str, str], str]:
        """By task and metric, why the oracle is not an upper bound, so that the metric is left unscaled."""
        scaled_by_oracle = [(task, each.metric) for each in self.abilities if not each.is_probed for task in each.tasks]
        scaled_by_oracle += [(shift, metric) for shift in self.shifts for metric in SHIFT_METRICS["reward"]]
        reasons = {key: why_unscaled(self.finished(task=key[0]), *key) for key in scaled_by_oracle}
        return {key: why for key, why in reasons.items() if why}

    @cached_property
    def _samples(self) -> Samples:
        """The measurements, without the oracle's where it is no ceiling. A task with references has exact ends."""
        ends = [
            {"agent": role, "task": task, "role": role, "seed": seed, "metric": metric, "value": value}
            for task, seed, metric in product(self._exact, self.seeds, SHIFT_METRICS["reward"])
            for role, value in (("floor", 0.0), ("ceiling", 1.0))
        ]
        table = pd.concat([self.measurements, pd.DataFrame(ends)]) if ends else self.measurements
        of_played = table[table.task.isin(self._played)]
        as_agents = [
            of_played[of_played.role == ROLES[reference]].assign(agent=row, role="agent")
            for row, reference in self.references.items()
            if reference in ROLES
        ]
        table = pd.concat([table, *as_agents])
        is_unscaled = table.set_index(["task", "metric"]).index.isin(list(self._unscaled))
        return Samples(
            table[~((table.role == "ceiling") & is_unscaled)],
            self.failures[self.runs.role[self.failures.index] == "agent"],
        )
