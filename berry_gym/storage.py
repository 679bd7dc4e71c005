"""Files that are written whole or not at all, and JSON that carries its format's version."""

from __future__ import annotations

import json
import math
import os
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from berry_gym.types import Json

PARTIAL = ".partial-"
"""The prefix of a scratch folder, which a killed process may leave behind."""


class DamagedError(ValueError):
    """A stored file is not as berry-gym wrote it."""


class CannotSave(ValueError):
    """An agent's `save` would leave out some of what it has learned. A run then goes on with no saved agent."""


def user_path(path: str | os.PathLike[str]) -> Path:
    """A path that a user gave, with a leading `~` expanded as a shell would."""
    expanded = Path(os.path.expanduser(path))  # noqa: PTH111 (Path.expanduser raises for a name such as `~old`.)
    # Path drops the dot of "./~", and a second call would then take it for the home folder.
    return expanded.absolute() if str(expanded).startswith("~") else expanded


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
    if value is None or isinstance(value, str | int):
        return value
    return re.sub(r" at 0x[0-9a-fA-F]+", "", str(value))  # An address differs in each process.


@contextmanager
def replacing(folder: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch folder. Once all in it is on disk, each entry replaces the one of the same name in `folder`.

    A link of that name is replaced too, and not followed. An earlier folder is `.NAME.old` for a moment.
    """
    folder = user_path(folder).absolute()  # The caller's code may change the working folder.
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=PARTIAL, dir=folder) as scratch:
        yield Path(scratch)
        for path in filter(Path.is_file, Path(scratch).rglob("*")):
            with path.open("ab") as file:
                os.fsync(file.fileno())
        for path in sorted(Path(scratch).iterdir()):
            target = Path(folder, path.name)
            earlier = Path(folder, f".{path.name}.old")
            if path.is_dir() and target.exists():
                target.rename(earlier)
            path.replace(target)
            shutil.rmtree(earlier, ignore_errors=True)


def write_whole(path: Path, content: str | bytes) -> None:
    """Write a file atomically: a crash leaves the earlier file or the new one."""
    with replacing(path.parent) as scratch:
        (scratch / path.name).write_bytes(content.encode() if isinstance(content, str) else content)


def write_json(path: Path, value: Mapping[str, object], version: int, indent: int | None = 1) -> None:
    """Write a JSON object atomically, with its format's `version` and a checksum."""
    content = {"format": version, **plain(value)}
    write_whole(path, json.dumps(content | {"checksum": _checksum(content)}, indent=indent) + "\n")


def read_json(path: Path, version: int) -> Json:
    """Read what `write_json` wrote, in a format up to `version`. A file that was changed since is refused."""
    return read_versioned(path, version)[1]


def read_versioned(path: Path, version: int) -> tuple[int, Json]:
    """As `read_json`, but return the version of the file's format and then its content."""
    try:
        value = json.loads(path.read_bytes())
        checksum = value.pop("checksum", None)
        is_intact = checksum in (None, _checksum(value))
        stored_version = value.pop("format")
        is_newer = stored_version > version
    except (ValueError, KeyError, TypeError, AttributeError):
        raise damaged(path) from None
    if is_newer:
        raise ValueError(f"{path} has format {stored_version}, and this berry-gym reads up to {version}. Upgrade it.")
    if not is_intact:
        raise DamagedError(
            f"{path} was changed after berry-gym wrote it. Restore it or, if you edited it on purpose, "
            'remove its "checksum".'
        )
    return stored_version, value


def damaged(path: Path) -> DamagedError:
    """The error to raise for a file that cannot be read."""
    return DamagedError(f"{path} is damaged, or berry-gym did not write it. Restore it or delete it.")


def refuse_foreign_files(record: Path, *companions: Path) -> None:
    """Check that a save would write over nothing but an earlier save.

    Args:
        record: The JSON file that is to be written.
        companions: The files that are written with it.

    Raises:
        FileExistsError: If one of them exists, and `record` is not a file of berry-gym's.
    """
    taken = [path for path in (record, *companions) if path.exists()]
    if not taken:
        return
    try:
        is_ours = {"format", "settings"} <= json.loads(record.read_bytes()).keys()
    except (FileNotFoundError, ValueError, AttributeError):
        is_ours = False
    if not is_ours:
        raise FileExistsError(f"{taken[0]} is not part of a save by berry-gym. Move it, or save to another folder.")


def subfolder(folder: Path, name: str) -> Path:
    """The path of a subfolder to write into. A link is refused: in someone else's folder it may lead anywhere."""
    if (folder / name).is_symlink():
        raise ValueError(f"{folder / name} is a link, and nothing is written outside {folder}. Remove the link.")
    return folder / name


def free_name(taken: Path) -> Path:
    """A folder beside this one that does not exist: `out-2`, or else `out-3`, and so on."""
    stem = re.sub(r"-\d{1,3}$", "", taken.name or taken.resolve().name)
    parent = taken.parent if taken.name else taken.resolve().parent
    return next(path for n in count(2) if not (path := parent / f"{stem}-{n}").exists())


def _checksum(content: Mapping[str, object]) -> int:
    return zlib.crc32(json.dumps(content, sort_keys=True).encode())
