"""Runs, in parallel, the jobs whose results a store lacks."""

from __future__ import annotations

import os
import sys
import threading
import time
import warnings
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import BrokenExecutor
from contextlib import closing

import joblib
import psutil

from berry_gym.run.progress import progress_bar
from berry_gym.study.cluster import WORKER_BYTES, on_ray
from berry_gym.study.store import Job, Outcome, Store


def run_jobs(
    store: Store, jobs: Iterable[Job], workers: int | None, progress: bool | None = None, address: str | None = None
) -> None:
    """A job that raises, or whose worker dies, is stored as failed, and the others go on.

    `workers` is by default one for each core, as far as memory allows. With 1 and no cluster, jobs run in this process.
    """
    waiting = [job for job in jobs if not store.is_done(job)]
    if not waiting:
        return
    failed = 0
    outcomes = on_ray(waiting, workers, address) if address else _on_cores(waiting, workers or _room_for_workers())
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


def _on_cores(jobs: list[Job], workers: int) -> Generator[Outcome]:
    waiting = dict(enumerate(jobs))
    # joblib keeps its workers while their arguments stay the same, and old workers would run an agent's old code.
    fresh = {"initializer": _die_with, "initargs": (os.getpid(), time.time_ns())}

    def pooled(indices: list[int]) -> Iterator[Outcome]:
        with joblib.parallel_config("loky", prefer=None, require=None):  # Whatever the caller has set.
            pool = joblib.Parallel(workers, return_as="generator_unordered", batch_size=1, **fresh)
        for index, outcome in pool(joblib.delayed(_attempt)(index, waiting[index]) for index in indices):
            del waiting[index]
            yield outcome

    while waiting:
        try:
            yield from pooled(list(waiting))
        except BrokenExecutor:
            # One death takes the whole pool with it. Each job that may have been running runs alone, to find whose.
            for index in list(waiting)[:workers]:
                try:
                    yield from pooled([index])
                except BrokenExecutor:
                    yield waiting.pop(index).failed("Its process died: it crashed, or ran out of memory.")


def _attempt(index: int, job: Job) -> tuple[int, Outcome]:
    return index, job.attempt()


def _die_with(parent: int, _: int) -> None:
    """A worker whose parent was killed would go on computing for nobody."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    if sys.platform != "win32":
        threading.Thread(target=watch, daemon=True).start()
