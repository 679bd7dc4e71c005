"""A folder of results, one for each condition and seed, that can be resumed and extended but never mixed."""

from __future__ import annotations

import json
from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from hashlib import blake2b
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from berry_gym.files import PARTIAL, damaged, plain, read_json, subfolder, write_json

FORMAT = 1


@dataclass(frozen=True)
class Outcome:
    """Of one run: either a `value` or an `error`."""

    condition: Mapping[str, str]
    seed: int
    value: Any = None
    error: str | None = None
    trace: str | None = None


class Store:
    """`plan.json` says what the results mean, and `results/` holds a file for each, written whole or not at all."""

    def __init__(self, path: Path, kind: str) -> None:
        """For reading. `kind` is the sort of folder that the caller understands, such as `comparison`."""
        self.path = path
        self.plan: dict[str, Any] = {"kind": kind, "fixed": {}}
        if (path / "plan.json").exists():
            self.plan = read_json(path / "plan.json", FORMAT)
        if self.plan.get("kind") != kind:
            raise ValueError(f"{path} holds a {self.plan.get('kind')}, not a {kind}. Give another folder.")

    @classmethod
    @contextmanager
    def writing(cls, path: Path, kind: str) -> Iterator[Store]:
        """For one process at a time. The lock goes with the process, so a kill leaves none behind."""
        fresh = not (path / "plan.json").exists()
        if path.is_file() or (fresh and path.exists() and any(not _is_leftover(entry) for entry in path.iterdir())):
            raise FileExistsError(f"{path} is neither an empty folder nor a {kind}. Give a new folder.")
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

    def fix(self, definitions: Mapping[str, Any], unused: Container[str] = ()) -> None:
        """Add what results depend on to the plan, by name.

        What it holds with another value is refused, unless it is among the `unused`, on which no result depends yet.
        """
        new, held = plain(definitions), self.plan["fixed"]
        for name in (name for name in new if name in held and name not in unused):
            for where, old, now in _differences(held[name], new[name]):
                raise ValueError(
                    f"{self.path} holds results for which {name}{where} was {_brief(old)}, and now it is "
                    f"{_brief(now)}. They cannot be mixed: give a new folder, or go back to the old value."
                )
        self.plan["fixed"] = held | new
        write_json(self.path / "plan.json", self.plan, FORMAT)

    def is_done(self, condition: Mapping[str, str], seed: int) -> bool:
        """A run that failed is not done, so it is tried again."""
        path = self._file(condition, seed)
        return path.exists() and _read(path).error is None

    def put(self, outcome: Outcome) -> None:
        write_json(self._file(outcome.condition, outcome.seed), asdict(outcome), FORMAT, indent=None)

    def outcomes(self) -> list[Outcome]:
        """In an order that does not depend on when each was made."""
        found = map(_read, (self.path / "results").glob("[!.]*.json"))
        return sorted(found, key=lambda outcome: (sorted(outcome.condition.items()), outcome.seed))

    def _file(self, condition: Mapping[str, str], seed: int) -> Path:
        # A hash, because a user's name for an agent or a world need not be a file's name.
        digest = blake2b(json.dumps(sorted(condition.items())).encode(), digest_size=8).hexdigest()
        return subfolder(self.path, "results") / f"{digest}-{seed}.json"


def _read(path: Path) -> Outcome:
    try:
        return Outcome(**read_json(path, FORMAT))
    except TypeError:
        raise damaged(path) from None


def _is_leftover(path: Path) -> bool:
    return path.name in (".lock", ".plan.json.partial") or path.name.startswith(PARTIAL)


def _differences(old: Any, new: Any, where: str = "") -> Iterator[tuple[str, Any, Any]]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _differences(old.get(key), new.get(key), f"{where} > {key}")
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, (one, other) in enumerate(zip(old, new, strict=True)):
            name = one.get("name", index) if isinstance(one, dict) else index
            yield from _differences(one, other, f"{where} > {name}")
    elif old != new:
        yield where, old, new


def _brief(value: Any) -> str:
    text = json.dumps(value)
    return text if len(text) <= 60 else f"{text[:57]}..."
