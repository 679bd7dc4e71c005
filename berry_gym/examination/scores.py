"""`Exam`: a stored exam, and the pure function that scores it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import cached_property, partial

import numpy as np
import pandas as pd

from berry_gym.benchmark.report import Leaderboard
from berry_gym.benchmark.tables import Samples, Score
from berry_gym.intervals import ALPHA, clipped, mean_interval
from berry_gym.tasks import TASKS
from berry_gym.tasks.parts import CONTROL, PROTOCOL
from berry_gym.types import Json

PASS_MARK = 0.5
"""The score at which a control passes: half-way from chance to every answer right."""
MIN_SEEDS = 8
FEW_SEEDS_WARNING = f"With fewer than {MIN_SEEDS} seeds a score says little: each run answers only a few probes."
OLD_PROTOCOL_WARNING = "These scores used exam protocol {}, which leaked answers through the probes' order and rewards."
OLD_TASK_WARNING = "{} is version {} of the task, which a shortcut could pass. It is not comparable with version {}."


def score_task(samples: Samples, agent: str, task: str, needs_all_right: bool = False) -> Score:
    """An agent's score on a task: the mean of its worst group of test probes, beside that of its control.

    Any group may be the truly worst one, so each bound is the lowest of the groups' Bonferroni-corrected bounds.
    In each group, a failed run counts as the lower of 0 and the worst finished run.
    """
    runs = len(samples.of(agent, task, CONTROL))
    if not runs:
        return Score(is_valid=False)

    def scores_of(group: str) -> np.ndarray:
        return np.asarray(samples.counting_failures(agent, task, group, chance=0))

    tests = [scores_of(group) for group in samples.metrics(agent, task) if group != CONTROL]
    levels = (0, 1) if needs_all_right else (-1, 0, 1)
    groups = [clipped(mean_interval(test, levels, ALPHA / len(tests)), levels) for test in tests]
    value, low, high = map(min, zip(*groups, strict=True))
    control = float(scores_of(CONTROL).mean())
    return Score(value, low, high, control=control, is_valid=control >= PASS_MARK, runs=runs)


class Exam(Leaderboard):
    """The results of an exam, as `exam` and `load` return them. It prints as a Markdown table of the scores.

    Attributes:
        path: Its folder, or None.
    """

    KIND = "exam"
    TABLES = ("scores", "results")

    @cached_property
    def results(self) -> pd.DataFrame:
        """A row for each run and `group` of probes, with its `score`."""
        table = self.measurements.drop(columns="role").reset_index(drop=True)
        return table.rename(columns={"metric": "group", "value": "score"})

    @cached_property
    def scores(self) -> pd.DataFrame:
        """A row for each agent and task. `tells` is False where the control failed, so that the score says nothing."""
        rows = [
            {"agent": agent, "task": task, "score": each.value, "low": each.low, "high": each.high}
            | {"control": each.control, "ceiling": self.ceilings[task], "tells": each.is_valid, "runs": each.runs}
            | self.qualifiers(agent, each)
            for agent, scores in self.grid.items()
            for task, each in scores.items()
        ]
        return pd.DataFrame(rows)

    @property
    def failures(self) -> pd.DataFrame:
        return super().failures.reset_index(drop=True)

    @cached_property
    def ceilings(self) -> dict[str, float]:
        """The best score that each task's shortcut can reach.

        A ceiling above 0 depends on the amount of training. It holds only for a budget of 1, and is otherwise NaN.
        """
        stated = {task: about["ceiling"] for task, about in self.tasks.items()}
        return {task: math.nan if ceiling and self.plan["budget"] > 1 else ceiling for task, ceiling in stated.items()}

    @cached_property
    def grid(self) -> dict[str, dict[str, Score]]:
        samples = Samples(self.measurements, self.failures)

        def score(agent: str, task: str) -> Score:
            found = score_task(samples, agent, task, self.tasks[task]["needs_all_right"])
            return self.with_failures(found, agent, [task])

        return {agent: {task: score(agent, task) for task in self.tasks} for agent in self.agents}

    def cells(self) -> pd.DataFrame:
        rows = [(self.label(agent), *each) for agent, scores in self.grid.items() for each in scores.items()]
        return pd.DataFrame(rows, columns=["agent", "task", "score"])

    def metrics_of(self, value: Json) -> dict[str, float]:
        return value["groups"]

    def cautions(self) -> list[str]:
        return self._old_definitions() + ([FEW_SEEDS_WARNING] if 0 < len(self.seeds) < MIN_SEEDS else [])

    def _old_definitions(self) -> list[str]:
        cautions = [OLD_PROTOCOL_WARNING.format(self.plan["protocol"])] if self.plan["protocol"] < PROTOCOL else []
        for name, about in self.tasks.items():
            if name in TASKS and about["version"] < TASKS[name].version:
                cautions.append(OLD_TASK_WARNING.format(name, about["version"], TASKS[name].version))
        return cautions

    def summary(self) -> tuple[str, dict[str, pd.DataFrame]]:
        key = "A score of 1 is every answer right, 0 is chance, and -1 is every answer wrong."
        key += "\nThe control is the same score on questions about what was trained."
        if (self.scores.control < PASS_MARK).any():
            key += "\nWhere the control failed, the score tells nothing. A larger budget gives more training."
        return f"{self.to_markdown()}\n\n{key}", {"scores": self.scores}

    def _repr_markdown_(self) -> str:
        text, _ = self.summary()
        return "\n".join([text, *self.cautions()])

    def page(self) -> Mapping[str, object]:
        from berry_gym.benchmark.figures import heatmap_figure
        from berry_gym.benchmark.pictures import Pictures

        scenes = {}
        with Pictures(self.path) as pictures:
            for number, (name, about) in enumerate(self.tasks.items(), 1):
                if about.get("example", {}).get("scenes"):
                    pictures.files("scenes", [f"task{number}.html"], partial(_scenes_file, name, about["example"]))
                    scenes[name] = f"scenes/task{number}.html"
            by_label = {self.label(agent): scores for agent, scores in self.grid.items()}
            picture = pictures.figure("scores", heatmap_figure, by_label, self.ceilings)
        return {**super().page(), "picture": picture, "scenes": scenes, "pass_mark": PASS_MARK}


def _scenes_file(task: str, example: Json) -> list[bytes]:
    from berry_gym.examination.scenes import viewer_of

    return [viewer_of(task, example).html().encode()]
