"""`Scorecard`: how a stored comparison is shown, as Markdown, as LaTeX and as a page."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import pandas as pd

from berry_gym.benchmark.diagnoses import weakness_note
from berry_gym.benchmark.scores import ScoreTables
from berry_gym.benchmark.scoring import FROZEN_METRICS
from berry_gym.benchmark.tables import Score, decimal, file_names, latex
from berry_gym.storage import write_whole
from berry_gym.types import Json
from berry_gym.validation import unknown

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from berry_gym.benchmark.pictures import Pictures

METRIC_NAMES = {
    "reward": "reward",
    "success_rate": "success rate",
    "probe": "probe score",
    "probe_after_change": "probe score after the change",
    "probe_recovery": "probe score after the change, minus its lead over chance before the change",
    "probe_confounded": "the lower of the probe scores where spots and water agree, and where they disagree",
    "probe_misleading_spots": "probe score where spots and water disagree",
}
SCALE_KEY = (
    "A score of 0 is random play, and 1 is the oracle. In a probe, 0 is chance and 1 is every choice right. "
    "Brackets hold 95% confidence intervals."
)
GAPS_KEY = (
    "The gap is the train score minus the test score. The choice score is the share of good objects used minus the "
    "share of bad objects used. The reward score is the return, scaled so that random play is 0 and the oracle is 1. "
    "Cells are means over seeds, with 95% confidence intervals."
)
DIAGNOSES_KEY = (
    "An effect is the change in the probability of using the object when one variable is turned on. "
    "Cells are means over runs, with 95% confidence intervals. With few runs an interval is wide, even if all runs "
    "agree. Each run gets its own verdict. Non-causes that every run ignores are not listed."
)


class Scorecard(ScoreTables):
    """A comparison of agents, as `compare` and `load` return it. It prints as a Markdown table of the scores.

    `scores`, `gaps` and `diagnoses` end with the columns that qualify a row: `runs` (those that finished), `label`,
    `failed`, `error` (the first), `retried`, `picked_seeds`, `privileged`, `pretrained`, `scripted_navigation`,
    `scripted_inference` and `frozen`. `results`, `checkpoints` and the column `raw` are unscaled, so a probe is a
    balanced accuracy there. In a world with no bad object, that is the share of good objects used. An agent with
    `causal_graph()` also gets `f1`, which compares its context links with the true ones.

    `scoring` is the version of the metrics. In version 2, every seed had the same probe situations, and recovery is the
    column `probe_after_change`, with no probe before the change. Version 1 also has `misleading-spots` in place of
    `confounding`, probed only where spots and water disagree.

    Attributes:
        path: Its folder, or None.
        abilities: The abilities that its tasks measure.
        shifts: The names of the tasks that are shifts.
        references: For each row that is no agent, the reference's name, such as MetaLamps' "bayes".
    """

    def plot_curves(self, ax: Axes | None = None, task: str | None = None, metric: str | None = None) -> Axes:
        """Draw each agent's learning curve on one task.

        Args:
            ax: The matplotlib axes to draw on. By default, new ones.
            task: The task's name. By default, the first.
            metric: A column of `checkpoints`, or "training" for the reward in training. By default it is the frozen
                agent's reward if there are checkpoints, and "training" if not.

        Returns:
            The axes.

        Raises:
            ValueError: If there is no such task or metric, or the metric needs checkpoints and there are none.
        """
        from berry_gym.benchmark.curves import Y_LABELS, curves_of, draw_curves
        from berry_gym.benchmark.figures import style

        task = task or next(iter(self.tasks))
        metric = metric or ("training" if self.checkpoints.empty else "reward")
        if task not in self.tasks:
            raise ValueError(unknown("task", task, self.tasks))
        if metric not in Y_LABELS:
            raise ValueError(unknown("metric", metric, Y_LABELS))
        if metric != "training" and self.checkpoints.empty:
            raise ValueError(
                f"This comparison has no checkpoints, so no curve of {metric}. Compare with checkpoints=5."
            )
        with style():
            if ax is None:
                import matplotlib.pyplot as plt

                ax = plt.subplots(layout="constrained")[1]
            curves = draw_curves(curves_of(self, task, metric), ax)
            ax.legend(curves.values(), curves.keys())
        return ax

    def summary(self) -> tuple[str, dict[str, pd.DataFrame]]:
        text = f"{self.to_markdown()}\n\n{SCALE_KEY}" if self.abilities else self.to_markdown()
        return text, {name: getattr(self, name) for name in ("scores", *self._tables)}

    def page(self) -> Mapping[str, object]:
        from berry_gym.benchmark.pictures import Pictures
        from berry_gym.benchmark.sections import agent_section, task_section

        write_whole(self.path / "pairs.tex", latex(_pairs_table(self, self.pairs), self.notes()) + "\n")
        with Pictures(self.path) as pictures:
            return {
                **super().page(),
                **self._score_pictures(pictures),
                **self._curve_pictures(pictures),
                "pairs": _pairs_table(self, self.pairs[self.pairs["first"] == next(iter(self.agents))]),
                "tasks": [task_section(self, pictures, task) for task in self._worlds],
                "agents": [agent_section(self, agent, n) for n, agent in enumerate(self.agents)],
                "metric_names": METRIC_NAMES,
            }

    def _score_pictures(self, pictures: Pictures) -> Json:
        """The page's figures of each ability, shift and diagnosis."""
        from berry_gym.benchmark.figures import diagnosis_figure, gaps_figure, scores_figure
        from berry_gym.benchmark.sections import stem

        by_ability = []
        for ability, name in file_names(next(iter(self.grid.values()))).items():
            if self.scores[self.scores.ability == ability].score.count():
                scores = {self.label(agent): own[ability] for agent, own in self.grid.items()}
                by_ability.append(pictures.figure(f"scores_{name}", scores_figure, ability, scores))
        by_shift = []
        for row in self.gaps.dropna(subset="gap").drop_duplicates("shift").to_dict("records"):
            shift, by = row["shift"], row["by"]
            gaps = {agent: self._gaps[agent, shift].get(by) for agent in self.agents}
            sides = {self.label(agent): (gap.train, gap.test) for agent, gap in gaps.items() if gap}
            by_shift.append(pictures.figure(f"gaps_{stem(self, shift)}", gaps_figure, shift, by, sides))
        diagnosed = {
            f"{self.label(agent)}, {self._world_of(task)}": pictures.figure(
                f"diagnosis_{stem(self, task, agent)}",
                diagnosis_figure,
                [each.row for each in summaries],
                [each.effects for each in summaries],
            )
            for (agent, task), summaries in self._summaries.items()
        }
        return {"scores_pictures": by_ability, "gaps_pictures": by_shift, "diagnoses_pictures": diagnosed}

    def _curve_pictures(self, pictures: Pictures) -> Json:
        """The page's learning curves, in training and at the checkpoints."""
        from berry_gym.benchmark.curves import Y_LABELS, curves_figure, curves_of
        from berry_gym.benchmark.sections import stem

        def picture(prefix: str, task: str, metric: str) -> str:
            return pictures.figure(f"{prefix}_{stem(self, task)}", curves_figure, curves_of(self, task, metric))

        trained = [task for task in self._trainings if (self.curves.task == task).any()]
        at_checkpoints = {
            f"{task}: {Y_LABELS[metric]}": picture(metric, task, metric)
            for task in self._trainings
            for metric in FROZEN_METRICS
            if self.checkpoints[self.checkpoints.task == task][metric].count()
        }
        in_training = [picture("curves", task, "training") for task in trained]
        return {"curves_pictures": in_training, "checkpoints_pictures": at_checkpoints}

    @cached_property
    def _tables(self) -> dict[str, tuple[pd.DataFrame, list[str]]]:
        tables: dict[str, tuple[pd.DataFrame, list[str]]] = {"scores": (self.cells(), [])} if self.abilities else {}
        if self.shifts:
            gaps = [
                (shift, by, self.label(agent), *gap)
                for (agent, shift), by_measure in self._gaps.items()
                for by, gap in by_measure.items()
            ]
            gaps.sort(key=lambda row: (self.shifts.index(row[0]), row[1] != "choice"))
            tables["gaps"] = (
                pd.DataFrame(gaps, columns=["shift", "metric", "agent", "train", "test", "gap"]),
                [GAPS_KEY],
            )
        effects = [
            (
                *(self.label(agent), self._world_of(task), row.kind),
                row.variable + (row.context and f" where {row.context}"),
                replace(self.runs_of(agent, task), value=row.effect, low=row.low, high=row.high),
                summary.verdicts_text(),
            )
            for (agent, task), summaries in self._summaries.items()
            for summary in summaries
            if (row := summary.row).is_cause or list(summary.verdicts) != ["rightly ignores"]
        ]
        if self._summaries:
            columns = ["agent", "diagnosed in", "kind", "variable", "effect", "verdicts"]
            key = [DIAGNOSES_KEY]
            for (agent, task), diagnoses in self._diagnosed.items():
                key += weakness_note(f"In {self._world_of(task)}, {agent}", diagnoses)
            tables["diagnoses"] = pd.DataFrame(effects, columns=columns), key
        return tables

    def _grouped_by(self, table: str) -> list[str]:
        if table == "gaps":
            return ["shift", "agent" if len(self.agents) + len(self.references) == 1 else "metric"]
        return ["agent", "diagnosed in"] if table == "diagnoses" else []

    def _competing(self) -> list[tuple[object, str, Score]]:
        tests = [
            ((shift, by), agent, gap.test) for (agent, shift), gaps in self._gaps.items() for by, gap in gaps.items()
        ]
        return [*super()._competing(), *tests]

    def _world_of(self, task: str) -> str:
        """Where an agent is diagnosed. A shift's name alone would read as its test world."""
        return f"the train world of {task}" if task in self.shifts else task


def _pairs_table(card: Scorecard, pairs: pd.DataFrame) -> pd.DataFrame:
    """The rows of `Scorecard.pairs` that have a test, as text."""
    rows = [
        (
            f"{card.label(pair['first'])} − {card.label(pair['second'])}",
            pair["ability"],
            decimal(pair["difference"], sign="+"),
            Score(low=pair["low"], high=pair["high"]).interval_text(decimal),
            "< 0.001" if pair["p"] < 0.001 else decimal(pair["p"], 3),
            str(pair["seeds"]),
        )
        for pair in pairs[pairs.seeds > 1].to_dict("records")
    ]
    return pd.DataFrame(rows, columns=["agents", "ability", "difference", "95% interval", "p", "seeds"])
