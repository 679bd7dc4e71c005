"""Files that are written whole or not at all, and JSON that carries its format's version."""

from __future__ import annotations

import json
import math
import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

PARTIAL = ".partial-"
"""Begins the name of a scratch folder, which a kill may leave behind."""


def plain(value: Any) -> Any:
    """`value` as strict JSON values: NaN and infinity become None, and an unknown object its text."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(plain, value), key=str)
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, str | int) else str(value)


@contextmanager
def replacing(folder: str | os.PathLike[str]) -> Iterator[Path]:
    """Yields a scratch folder. Once all its files are on disk, they replace those of the same name in `folder`.

    A link of that name is replaced too, and not followed.
    """
    Path(folder).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=PARTIAL, dir=folder) as scratch:
        yield Path(scratch)
        written = sorted(Path(scratch).iterdir())
        for path in written:
            with path.open("ab") as file:
                os.fsync(file.fileno())
        for path in written:
            path.replace(Path(folder, path.name))


def write_whole(path: Path, content: str | bytes) -> None:
    with replacing(path.parent) as scratch:
        (scratch / path.name).write_bytes(content.encode() if isinstance(content, str) else content)


def write_json(path: Path, value: Mapping[str, Any], version: int, indent: int | None = 1) -> None:
    write_whole(path, json.dumps({"format": version, **plain(value)}, indent=indent) + "\n")


def read_json(path: Path, version: int) -> dict[str, Any]:
    """Read what `write_json` wrote, in a format up to `version`."""
    return read_versioned(path, version)[1]


def read_versioned(path: Path, version: int) -> tuple[int, dict[str, Any]]:
    """As `read_json`, with the file's own format first."""
    try:
        value = json.loads(path.read_bytes())
        stored = value.pop("format")
        newer = stored > version
    except (ValueError, KeyError, TypeError, AttributeError):
        raise damaged(path) from None
    if newer:
        raise ValueError(f"{path} has format {stored}, and this berry-gym reads up to {version}. Upgrade it.")
    return stored, value


def damaged(path: Path) -> ValueError:
    return ValueError(f"{path} is damaged, or berry-gym did not write it. Restore it or delete it.")


def subfolder(folder: Path, name: str) -> Path:
    """One to write into. A folder from someone else might hold a link of that name, to any place."""
    if (folder / name).is_symlink():
        raise ValueError(f"{folder / name} is a link, and nothing is written outside {folder}. Remove the link.")
    return folder / name
