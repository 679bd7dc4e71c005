"""Runs, in parallel, the jobs whose results a store lacks."""

from __future__ import annotations

import os
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from concurrent.futures import BrokenExecutor
from contextlib import closing, redirect_stdout
from dataclasses import dataclass
from functools import cache
from multiprocessing import parent_process
from typing import Any

import joblib
import psutil

from berry_gym.files import plain
from berry_gym.run.progress import progress_bar
from berry_gym.run.seeds import whole
from berry_gym.study.store import Outcome, Store

WORKER_BYTES = 5 * 2**29
"""A NARS agent that is being scored runs two ONA processes of 1 GiB each."""


@dataclass(frozen=True)
class Job:
    condition: Mapping[str, str]
    seed: int
    work: Callable[[], Any]
    """Returns JSON values. It reaches a worker by value, and only the parent process touches the store."""


def run_jobs(
    store: Store,
    jobs: Iterable[Job],
    workers: int | None = None,
    progress: bool | None = None,
    pool: Callable[[dict[int, Job]], Generator[Outcome]] | None = None,
) -> None:
    """A job that raises, or whose worker dies, is stored as failed, and the others go on.

    `workers` is by default one for each core, as far as memory allows. With 1, jobs run in this process.
    A `pool` runs the jobs somewhere else, and yields their outcomes in any order.
    """
    workers = _room_for_workers() if workers is None else whole("workers", workers)
    planned = list(jobs)
    waiting = {index: job for index, job in enumerate(planned) if not store.is_done(job.condition, job.seed)}
    if not waiting:
        return
    failed = 0
    outcomes = pool(waiting) if pool else _outcomes(waiting, workers)
    with progress_bar(len(waiting), "runs", progress) as show, closing(outcomes), warnings.catch_warnings():
        # joblib replaces a worker that has grown by 300 MB, as one does that imports torch. No job is lost by it.
        warnings.filterwarnings("ignore", "A worker stopped while some jobs were given")
        for done, outcome in enumerate(outcomes, 1):
            store.put(outcome)
            if outcome.error is not None:
                if not failed and done < len(waiting):
                    # At once, so that nobody waits an hour to hear of a missing extra.
                    where = ", ".join(map(str, outcome.condition.values()))
                    warnings.warn(f"A run failed ({where}), and the others go on. {outcome.error}", stacklevel=2)
                failed += 1
            show(done, f"{failed} failed" if failed else "")


def _room_for_workers() -> int:
    return max(1, min(joblib.cpu_count(), psutil.virtual_memory().available // WORKER_BYTES))


def _outcomes(waiting: dict[int, Job], workers: int) -> Generator[Outcome]:
    while waiting:
        try:
            yield from _pooled(waiting, list(waiting), workers)
        except BrokenExecutor:
            # One death takes the whole pool with it. Each job that may have been running runs alone, to find whose.
            for index in list(waiting)[:workers]:
                try:
                    yield from _pooled(waiting, [index], workers)
                except BrokenExecutor:
                    job = waiting.pop(index)
                    yield Outcome(job.condition, job.seed, error="Its process died: it crashed, or ran out of memory.")


def _pooled(waiting: dict[int, Job], indices: list[int], workers: int) -> Iterator[Outcome]:
    pool = joblib.Parallel(workers, return_as="generator_unordered", batch_size=1)
    for index, outcome in pool(joblib.delayed(_attempt)(i, waiting[i], os.getpid()) for i in indices):
        del waiting[index]
        yield outcome


def _attempt(index: int, job: Job, parent: int) -> tuple[int, Outcome]:
    if (started_by := parent_process()) is not None and started_by.pid == parent:
        _die_with(parent)
    return index, attempt(job)


def attempt(job: Job) -> Outcome:
    try:
        # What a job prints must not get among the results that the parent prints.
        with redirect_stdout(sys.stderr):
            return Outcome(job.condition, job.seed, plain(job.work()))
    except (Exception, SystemExit) as error:
        summary = " ".join(f"{type(error).__name__}: {error}".split())
        return Outcome(job.condition, job.seed, error=summary, trace=traceback.format_exc())


@cache
def _die_with(parent: int) -> None:
    """A worker whose parent was killed would go on computing for nobody."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    if sys.platform != "win32":
        threading.Thread(target=watch, daemon=True).start()
