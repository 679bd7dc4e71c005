"""The rows in docs/results/rows: written from what a call returns, and read for the tables."""

from pathlib import Path

import pandas as pd

from berry_gym.benchmark.tables import Samples

FOLDER = Path(__file__).resolve().parent.parent / "docs/results/rows"
RUN = ["agent", "labels", "task", "role", "seed"]
"""The columns that name a run. Each other column is one of its metrics."""
NOT_KEPT = ["seconds", "cpu_seconds", "probe_after_change"]


def write(name, result):
    """Write a call's result: a data frame as it is, and a scorecard, an exam or a study with a row for each run."""
    tables = {name: result} if isinstance(result, pd.DataFrame) else tables_of(name, result)
    for stem, table in tables.items():
        table.to_csv(FOLDER / f"{stem}.csv", index=False, float_format="{:z.6g}".format)


def tables_of(name, report):
    if not report.failures.empty:
        raise RuntimeError(f"Some runs of {name} failed, so its rows are not written.\n{report.failures}")
    for caution in report.cautions():
        print(f"{name}: {caution}")
    metrics = report.measurements.pivot(columns="metric", values="value")
    metrics = metrics.dropna(axis="columns", how="all").drop(columns=NOT_KEPT, errors="ignore")
    labels = report.runs.agent.map(lambda agent: report.label(agent).removeprefix(agent).strip(" ()"))
    runs = report.runs.assign(labels=labels)[RUN].join(metrics)
    tables = {name: runs.sort_values(["role", "agent", "task", "seed"])}
    if report.KIND == "comparison" and not report.diagnoses.empty:
        tables[f"{name}-diagnoses"] = diagnoses_of(report)
    return tables


def diagnoses_of(card):
    """A row for each run, kind and variable."""
    trainings = card.diagnoses[["agent", "task"]].drop_duplicates().to_numpy()
    return pd.DataFrame(
        {"agent": agent, "task": task, "seed": seed, **row._asdict()}
        for agent, task in trainings
        for seed in card.seeds
        for row in card.diagnosis(agent, task, seed).rows
    )


def read(*names):
    return pd.concat((pd.read_csv(FOLDER / f"{name}.csv") for name in names), ignore_index=True)


def samples_of(runs):
    """The runs in the form that berry-gym's own scoring takes."""
    return Samples(runs.melt(RUN, var_name="metric"))
