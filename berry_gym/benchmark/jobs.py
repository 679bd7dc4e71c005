"""Runs the jobs whose results a folder lacks, here or on a Ray cluster, and writes the report."""

from __future__ import annotations

import os
import socket
import sys
import tempfile
import threading
import time
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from pkgutil import resolve_name
from typing import Generic, TypeVar

import joblib
import psutil
from joblib.externals.loky import get_reusable_executor

from berry_gym import spares
from berry_gym.benchmark.audit import LEFT_BY_RUNS
from berry_gym.benchmark.fingerprint import hash_of_file, module_values, with_present_values
from berry_gym.benchmark.report import Report
from berry_gym.benchmark.store import FIRST_SEED, Job, JobResult, Store
from berry_gym.run.result import versions_of
from berry_gym.run.terminal import progress_bar
from berry_gym.storage import free_name, plain
from berry_gym.validation import require, whole

WORKER_BYTES = 5 * 2**29
"""A NARS agent that is being scored runs two ONA processes of 1 GiB each."""
Batch = list[Job]
"""Jobs that share their work, and so run as one."""
R = TypeVar("R", bound=Report)
_AFTER_RUNS: dict[tuple[Path, str], tuple[object, object]] = {}
"""By folder and name, a definition as the plan has it, and as this process's own runs have left it.

Runs may add to an agent's log or cache. A second call may continue from there, as one longer call would have done.
"""


@dataclass(frozen=True)
class JobPlan(Generic[R]):
    """All the runs of a comparison, an exam or a study.

    Attributes:
        report: The class that reads the folder.
        definitions: All that the results depend on, by name. A folder refuses other values for these.
        jobs: The runs.
    """

    report: type[R]
    definitions: Mapping[str, object]
    jobs: Sequence[Job]

    def run(
        self, out: str | os.PathLike[str] | None, workers: int | None, address: str | None, progress: bool | None = None
    ) -> R:
        """Make the runs that the folder `out` lacks, and write and return its report. See `run_jobs`.

        With no `out`, the report is held in memory alone.
        """
        workers = workers if workers is None else whole("workers", workers)
        if address is not None:
            _check_cluster(address)
        key = self.report.AGENT_KEY
        with (
            tempfile.TemporaryDirectory(prefix="berry-gym-") if out is None else nullcontext(out) as folder,
            Store.writing(Path(folder), self.report.KIND) as store,
        ):
            held = store.results(coming=self.jobs)
            _refuse_to_pool_tuning(store.path, {done.seed for done in held}, {job.seed for job in self.jobs})
            _refuse_changed_files(store.path, held, self.jobs)
            _refuse_other_options(store.path, held, self.jobs)
            # An agent that has only ever failed may be mended, and tried again in the same folder.
            scored = {f"{key} {done.condition.get(key)}" for done in held if done.error is None}
            unscored = {name for name in self.definitions if name.startswith(f"{key} ")} - scored
            definitions = {
                name: definition
                for name, definition in plain({"versions": versions_of(), **self.definitions}).items()
                if _AFTER_RUNS.get((store.path, name)) != (store.plan["fixed"].get(name), definition)
            }
            store.add_to_plan(definitions, unscored, self.jobs)
            values = module_values(dict(self.definitions))
            in_a_worker = partial(_with_module_values, values, dict(LEFT_BY_RUNS), os.getpid())
            jobs = [replace(job, work=partial(in_a_worker, job.work)) for job in self.jobs]
            try:
                run_jobs(store, jobs, workers, progress, address)
            finally:
                with suppress(ValueError):  # A module was edited meanwhile, which the next call will say.
                    for name, definition in plain(with_present_values(self.definitions)).items():
                        _AFTER_RUNS[store.path, name] = (store.plan["fixed"][name], definition)
            report = self.report(store.path)
            if out is None:
                report.forget_folder()
            else:
                report.write()
        return report


def run_jobs(
    store: Store, jobs: Iterable[Job], workers: int | None, progress: bool | None = None, address: str | None = None
) -> None:
    """Run the jobs that have no result in the store, on this machine's cores or on the Ray cluster at `address`.

    A job that raises, or whose worker dies, is stored as failed, and the others go on.
    `workers` is by default one for each core, as far as memory allows. With 1 and no cluster, jobs run in this process.
    """
    waiting = [job for job in jobs if not store.is_done(job)]
    if not waiting:
        return
    failed = 0

    results = _results_of(waiting, workers, address)
    with (
        spares.keeping(),
        progress_bar(len(waiting), "runs", progress) as show,
        closing(results),
        warnings.catch_warnings(),
    ):
        # joblib replaces a worker that has grown by 300 MB, as one does that imports torch. No job is lost by it.
        warnings.filterwarnings("ignore", "A worker stopped while some jobs were given")
        for done, result in enumerate(results, 1):
            store.put(result)
            if result.error is not None:
                if not failed and done < len(waiting):
                    # At once, so that nobody waits an hour to hear of a missing extra.
                    where = ", ".join(map(str, result.condition.values()))
                    warnings.warn(f"A run failed ({where}), and the others go on. {result.error}", stacklevel=2)
                failed += 1
            show(done, f"{failed} failed" if failed else "")


def _results_of(jobs: list[Job], workers: int | None, address: str | None) -> Generator[JobResult]:
    """Run the jobs in batches, and yield each result as soon as its batch has ended."""
    batches: dict[object, Batch] = {}
    for index, job in enumerate(jobs):
        batches.setdefault(index if job.batch is None else (job.batch, job.seed), []).append(job)
    if remote := [batch for batch in batches.values() if not batch[0].is_local]:
        yield from _on_ray(remote, workers, address) if address else _on_cores(remote, workers or _default_workers())
    for batch in batches.values():
        if batch[0].is_local:
            yield from _attempt(batch)


def _attempt(batch: Batch) -> list[JobResult]:
    first = batch[0]
    if first.batch is None:
        return [first.attempt()]
    result = replace(first, work=partial(first.work, [job.part for job in batch])).attempt()
    values = result.value or [None] * len(batch)
    return [replace(result, condition=job.condition, value=value) for job, value in zip(batch, values, strict=True)]


def _with_module_values(
    values: Mapping[str, Mapping[str, object]],
    left_by_runs: Mapping[tuple[str, str], str | None],
    parent: int,
    work: Callable[..., object],
    *parts: object,
) -> object:
    """Do the work. In a worker, first copy the values of the user's modules, and what earlier runs left in them."""
    if os.getpid() != parent:
        LEFT_BY_RUNS.update(left_by_runs)
        for owner, attributes in values.items():
            for name, value in attributes.items():
                setattr(resolve_name(owner), name, value)
    return work(*parts)


def _refuse_to_pool_tuning(path: Path, held: set[int], asked: set[int]) -> None:
    """Refuse to mix tuning seeds with publishing seeds, since a report pools all runs in the folder."""
    sorts_held, sorts_asked = ({seed < FIRST_SEED for seed in seeds} for seeds in (held, asked))
    if held and sorts_held.isdisjoint(sorts_asked):
        raise ValueError(
            f"{path} holds seeds from {min(held)}, and this call's are from {min(asked)}. Seeds below {FIRST_SEED} "
            f"are for tuning, and would be pooled with the others. Give a new folder, such as {free_name(path)}."
        )


def _refuse_changed_files(path: Path, held: Iterable[JobResult], jobs: Iterable[Job]) -> None:
    """Refuse to go on with an agent that was made from a file, such as a model's, that is no longer the same."""
    asked = {frozenset(job.condition.items()) for job in jobs}
    files = {each for done in held if frozenset(done.condition.items()) in asked for each in done.files.items()}
    for file, stored_hash in sorted(files, key=str):
        if hash_of_file(file) != stored_hash:
            raise ValueError(
                f"{path} holds results of an agent that read {file}, which has changed or is gone. They cannot be "
                f"mixed: restore the file, or give the agent another label or a new folder, such as {free_name(path)}."
            )


def _refuse_other_options(path: Path, held: Iterable[JobResult], jobs: Iterable[Job]) -> None:
    """Refuse an option that needs the trained agent of a finished run. Training again would replace a stored score."""
    finished = {(frozenset(done.condition.items()), done.seed): done for done in held if done.error is None}
    for job in jobs:
        done = finished.get((frozenset(job.condition.items()), job.seed))
        for name, value in job.options.items():
            if done and done.options.get(name) != value:
                raise ValueError(
                    f"{path} holds runs that were made without {name}={value!r}, which needs the agent as it was "
                    f"trained. Give a new folder, such as {free_name(path)}."
                )


def _default_workers() -> int:
    return max(1, min(joblib.cpu_count(), psutil.virtual_memory().available // WORKER_BYTES))


def _on_cores(batches: list[Batch], workers: int) -> Generator[JobResult]:
    waiting = dict(enumerate(batches))
    # joblib keeps its workers while their arguments stay the same, and old workers would run an agent's old code.
    unique = {"initializer": _start_worker, "initargs": (os.getpid(), time.time_ns())}

    def run_in_pool(indices: list[int]) -> Iterator[JobResult]:
        with joblib.parallel_config("loky", prefer=None, require=None):  # Whatever the caller has set.
            pool = joblib.Parallel(workers, return_as="generator_unordered", batch_size=1, **unique)
        for index, results in pool(joblib.delayed(_numbered_attempt)(index, waiting[index]) for index in indices):
            del waiting[index]
            yield from results

    try:
        while waiting:
            try:
                yield from run_in_pool(list(waiting))
            except BrokenExecutor:
                # One dead worker breaks the pool. To find the cause, each batch that may have been running runs alone.
                for index in list(waiting)[:workers]:
                    try:
                        yield from run_in_pool([index])
                    except BrokenExecutor:
                        for job in waiting.pop(index):
                            yield job.failed("Its process died: it crashed, or ran out of memory.")
    finally:
        if workers > 1:  # Idle workers would hold their memory and their spares for minutes.
            get_reusable_executor(reuse=True).shutdown(kill_workers=bool(waiting))


def _numbered_attempt(index: int, batch: Batch) -> tuple[int, list[JobResult]]:
    return index, _attempt(batch)


def _start_worker(parent: int, _: int) -> None:
    """Let the worker keep idle subprocesses for reuse, and make it exit when its parent is killed."""
    spares.keep_until_exit()

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    if sys.platform != "win32":
        threading.Thread(target=watch, daemon=True).start()


def _check_cluster(address: str) -> None:
    """Refuse a wrong address at once. Ray itself would try it for minutes."""
    require("ray", "ray")
    host, _, port = address.removeprefix("ray://").rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 2**16):
        raise ValueError(f"{address!r} is not an address. Give the head node's HOST:PORT, which `ray start` prints.")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
    except OSError as error:
        raise ConnectionError(f"No Ray cluster answers at {address} ({error}). Start one with `ray start`.") from None


def _on_ray(batches: list[Batch], workers: int | None, address: str) -> Generator[JobResult]:
    """Run jobs on a cluster, where a job whose worker dies is tried once more.

    Every node needs the same berry-gym and the same agents. A connection that the caller has made is used and
    left open.
    """
    ray = require("ray", "ray")
    connects = not ray.is_initialized()
    if connects:
        ray.init(address, log_to_driver=False, logging_level="error")
    try:
        # Ray starts a run only where there is memory for it, and would wait for ever for more than any node has.
        memory = min(WORKER_BYTES, max(node["Resources"].get("memory", 0) for node in ray.nodes()))
        task = ray.remote(num_cpus=1, memory=memory, max_retries=1)(_attempt)
        waiting = iter(batches)
        running: dict[object, Batch] = {}
        while True:
            slots = workers or 2 * int(ray.cluster_resources().get("CPU", 1))
            running |= {task.remote(batch): batch for batch in islice(waiting, max(0, slots - len(running)))}
            if not running:
                return
            (finished,), _ = ray.wait(list(running))
            batch = running.pop(finished)
            try:
                yield from ray.get(finished)
            except ray.exceptions.RayError as error:
                yield from (job.failed(f"Ray lost it: {type(error).__name__}.", str(error)) for job in batch)
    finally:
        if connects:
            ray.shutdown()
