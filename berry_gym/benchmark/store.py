"""A folder of results, one for each condition and seed, that can be resumed and extended but never mixed."""

from __future__ import annotations

import json
import sys
import traceback
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import asdict, dataclass, field, replace
from hashlib import blake2b
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from berry_gym.benchmark.fingerprint import files_read
from berry_gym.migrations import upgrade_plan, upgrade_result
from berry_gym.storage import PARTIAL, DamagedError, damaged, free_name, plain, read_json, subfolder, write_json
from berry_gym.types import Json

FORMAT = 2
FIRST_SEED = 1000
"""The first seed whose results are published. Lower ones are for tuning."""


@dataclass(frozen=True)
class JobResult:
    """What one run stored: either its `value`, or its `error` with the `trace`.

    `files` has the hash of each file that its agent read while it was made, by its path.
    `earlier_failures` counts the attempts at this run that failed before this one.
    `options` are those of its job.
    """

    condition: Mapping[str, str]
    seed: int
    value: Any = None
    error: str | None = None
    trace: str | None = None
    files: Mapping[str, str | None] = field(default_factory=dict)
    earlier_failures: int = 0
    options: Mapping[str, object] = field(default_factory=dict)


@dataclass(frozen=True)
class Job:
    """One run that is to be made.

    Attributes:
        condition: What distinguishes it from the other runs with its seed, such as its task and its agent.
        seed: Its seed.
        work: Returns JSON values. It reaches a worker by value, and only the parent process touches the store.
        batch: Jobs with the same seed and the same `batch` share their work, such as one training. The first one's
            `work` is then given a list of all their `part`s, and returns a list of their values.
        part: See `batch`.
        options: What it does besides scoring, by argument name. A stored run without these cannot replace it.
        is_local: Whether it runs in the calling process, however many workers there are.
    """

    condition: Mapping[str, str]
    seed: int
    work: Callable[..., object]
    batch: Hashable = None
    part: object = None
    options: Mapping[str, object] = field(default_factory=dict)
    is_local: bool = False

    def attempt(self) -> JobResult:
        try:
            # What a job prints must not get among the results that the parent prints.
            with redirect_stdout(sys.stderr), files_read() as files:
                value = plain(self.work())
            return JobResult(self.condition, self.seed, value, files=files, options=self.options)
        except (Exception, SystemExit) as error:
            return self.failed(" ".join(f"{type(error).__name__}: {error}".split()), traceback.format_exc())

    def failed(self, error: str, trace: str | None = None) -> JobResult:
        return JobResult(self.condition, self.seed, error=error, trace=trace)


class Store:
    """`plan.json` says what the results mean, and `results/` holds a file for each, written whole or not at all."""

    def __init__(self, path: Path, kind: str) -> None:
        """Open a folder for reading. `kind` is the sort of folder that the caller understands, such as `comparison`."""
        self.path = path.absolute()
        self.plan: Json = {"kind": kind, "fixed": {}, "planned": []}
        if (path / "plan.json").exists():
            plan = read_json(path / "plan.json", FORMAT)
            if plan.get("kind") != kind:
                held, wanted = (f"an {name}" if name == "exam" else f"a {name}" for name in (plan.get("kind"), kind))
                raise ValueError(f"{path} holds {held}, not {wanted}. Give another, such as {free_name(path)}.")
            self.plan = upgrade_plan(plan)

    @classmethod
    @contextmanager
    def writing(cls, path: Path, kind: str) -> Iterator[Store]:
        """Open a folder for writing, by one process at a time. A killed process leaves no lock behind."""
        has_no_plan = path.is_dir() and not (path / "plan.json").exists()
        if path.is_file() or (has_no_plan and not all(map(_is_leftover, path.iterdir()))):
            raise FileExistsError(
                f"{path} is not empty, and holds no {kind}. Give a new one, such as {free_name(path)}."
            )
        path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(path / ".lock", blocking=False)
        try:
            lock.acquire()
        except Timeout:
            raise BlockingIOError(f"Another process is writing {path}. Wait for it, or give another folder.") from None
        try:
            yield cls(path, kind)
        finally:
            lock.release()

    def add_to_plan(
        self, definitions: Mapping[str, object], unused: Container[str] = (), jobs: Iterable[Job] = ()
    ) -> None:
        """Add definitions, which are what results depend on, and the jobs that are to make those results.

        A changed definition is refused, unless it is among the `unused`, on which no result depends yet.
        """
        new = plain(definitions)
        held = self.plan["fixed"]
        for name in (name for name in new if name in held and name not in unused):
            for where, old, now in _differences(held[name], new[name]):
                raise ValueError(
                    f"{self.path} holds results for which {name}{where} was {_shortened(old)}, and now it is "
                    f"{_shortened(now)}. They cannot be mixed: go back to the old value, or give a new folder, "
                    f"such as {free_name(self.path)}."
                )
        self.plan["fixed"] = held | new
        self.plan["planned"] = sorted({*self.plan["planned"], *map(_file_name, jobs)})
        write_json(self.path / "plan.json", self.plan, FORMAT)

    def definitions(self, kind: str) -> Json:
        """The plan's definitions of one kind, such as "agent", by name."""
        prefix = f"{kind} "
        fixed = self.plan["fixed"]
        return {name.removeprefix(prefix): value for name, value in fixed.items() if name.startswith(prefix)}

    def is_done(self, job: Job) -> bool:
        """Whether the job has a result. A run that failed, or whose file is damaged, is made again."""
        try:
            return self._read(self._results_folder / _file_name(job)).error is None
        except (FileNotFoundError, DamagedError):
            return False

    def put(self, result: JobResult) -> None:
        """Store a result. If it takes the place of a failure, it keeps count of that."""
        path = self._results_folder / _file_name(result)
        with suppress(FileNotFoundError, DamagedError):
            if (earlier := self._read(path)).error is not None:
                result = replace(result, earlier_failures=earlier.earlier_failures + 1)
        write_json(path, asdict(result), FORMAT, indent=None)

    def copy_to(self, path: Path, results: Iterable[JobResult]) -> None:
        """Write this plan and these results into a new folder."""
        with Store.writing(path, self.plan["kind"]) as store:
            if store.plan["fixed"]:
                raise FileExistsError(f"{path} holds results already. Give a new folder, such as {free_name(path)}.")
            write_json(path / "plan.json", self.plan, FORMAT)
            for result in results:
                store.put(result)

    def results(self, coming: Iterable[Job] = ()) -> list[JobResult]:
        """All results, in an order that does not depend on when each was made.

        A damaged file is refused, unless one of the `coming` jobs will make it again.
        """
        to_be_made = set(map(_file_name, coming))
        found = []
        for path in self._results_folder.glob("[!.]*.json"):
            try:
                found.append(self._read(path))
            except DamagedError:
                if path.name not in to_be_made:
                    raise DamagedError(
                        f"{path} was damaged or changed after berry-gym wrote it, so it is not scored. Restore it, "
                        "delete it, or repeat the command that made it, which makes that run again."
                    ) from None
        return sorted(found, key=lambda result: (sorted(result.condition.items()), result.seed))

    def missing(self) -> int:
        """How many planned jobs have no result."""
        return len(set(self.plan["planned"]) - {path.name for path in self._results_folder.glob("*.json")})

    @property
    def _results_folder(self) -> Path:
        return subfolder(self.path, "results")

    def _read(self, path: Path) -> JobResult:
        try:
            result = JobResult(**upgrade_result(self.plan, read_json(path, FORMAT)))
            name = _file_name(result)
        except (KeyError, TypeError, AttributeError, ValueError):  # A newer format too: the plan would have it.
            raise damaged(path) from None
        if name != path.name:
            raise ValueError(f"{path} holds the result that belongs in {name}. Rename it or, if a copy, delete it.")
        return result


def _file_name(run: Job | JobResult) -> str:
    # A hash, because a user's name for an agent or a world need not be a file's name.
    digest = blake2b(json.dumps(sorted(run.condition.items())).encode(), digest_size=8).hexdigest()
    return f"{digest}-{run.seed}.json"


def _is_leftover(path: Path) -> bool:
    return path.name == ".lock" or path.name.startswith(PARTIAL)


def _differences(old: object, new: object, where: str = "") -> Iterator[tuple[str, object, object]]:
    """Each place at which two JSON values differ, with what each has there."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _differences(old.get(key), new.get(key), f"{where} > {key}")
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, (one, other) in enumerate(zip(old, new, strict=True)):
            name = one.get("name", index) if isinstance(one, dict) else index
            yield from _differences(one, other, f"{where} > {name}")
    elif old != new:
        yield where, old, new


def _shortened(value: object) -> str:
    text = json.dumps(value)
    return text if len(text) <= 60 else f"{text[:57]}..."
