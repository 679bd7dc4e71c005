"""Carries out a plan: stores what it depends on, makes the trials that the folder lacks, and writes the report."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from berry_gym.bounds import whole
from berry_gym.files import free_name
from berry_gym.run.record import versions_of
from berry_gym.study.cluster import check_cluster
from berry_gym.study.jobs import run_jobs
from berry_gym.study.report import FIRST_SEED, Report
from berry_gym.study.store import Job, Store

R = TypeVar("R", bound=Report)


@dataclass(frozen=True)
class Plan(Generic[R]):
    report: type[R]
    definitions: Mapping[str, Any]
    """All that the results depend on, by name. A folder refuses other values for these."""
    jobs: Sequence[Job]

    def carry_out(
        self, out: str | os.PathLike[str], workers: int | None, address: str | None, progress: bool | None = None
    ) -> R:
        """On this machine's cores, or on the Ray cluster at `address`."""
        workers = workers if workers is None else whole("workers", workers)
        if address is not None:
            check_cluster(address)
        who = self.report.WHO
        with Store.writing(Path(out), self.report.KIND) as store:
            held = store.outcomes(coming=self.jobs)
            _refuse_to_pool_tuning(store.path, {done.seed for done in held}, {job.seed for job in self.jobs})
            # An agent that has only ever failed may be mended, and tried again in the same folder.
            scored = {f"{who} {done.condition.get(who)}" for done in held if done.error is None}
            unscored = {name for name in self.definitions if name.startswith(f"{who} ")} - scored
            store.fix({"versions": versions_of(), **self.definitions}, unscored, self.jobs)
            run_jobs(store, self.jobs, workers, progress, address)
            report = self.report(store.path)
            report.write()
        return report


def _refuse_to_pool_tuning(path: Path, held: set[int], asked: set[int]) -> None:
    """A report is of the whole folder, so it would pool the seeds of earlier tuning with those to be published."""
    is_tuning_held = {seed < FIRST_SEED for seed in held}
    if is_tuning_held and is_tuning_held.isdisjoint(seed < FIRST_SEED for seed in asked):
        raise ValueError(
            f"{path} holds seeds from {min(held)}, and this call's are from {min(asked)}. Seeds below {FIRST_SEED} "
            f"are for tuning, and would be pooled with the others. Give a new folder, such as {free_name(path)}."
        )
