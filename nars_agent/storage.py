"""A saved agent's files, and the guard against writing over a user's own."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn, TextIO

from berry_gym.migrations import upgrade_nars_agent
from berry_gym.storage import damaged, read_versioned, refuse_foreign_files, replacing, write_json
from nars_agent.narsese import Sentence, parse

# Keeps a transcript or a saved agent from replacing a file that the user wrote.

# The first lines that every ONA is sent: a greeting, the version check of an ONA_BINARY, and its configuration.
_TRANSCRIPT_START = re.compile(rb"//1\r?\n(\*stats\r?\n//2\r?\n)?(\*volume=0\r?\n\*motorbabbling=0\r?\n|\Z)")


def open_transcript(path: str | os.PathLike[str]) -> TextIO:
    """Open `path` for writing.

    Raises:
        FileExistsError: If it holds anything but an earlier transcript.
    """
    path = Path(path)
    if path.is_file():
        with path.open("rb") as file:
            start = file.read(100)
        if start and not _TRANSCRIPT_START.match(start):
            raise FileExistsError(
                f"{path} is not a NARS agent's transcript, and is not overwritten. Give transcript= another name."
            )
    return path.open("w", encoding="utf-8")


def check_save_folder(folder: str | os.PathLike[str]) -> None:
    """Raise `FileExistsError` if `folder` has an `agent.json` or a `memory.nal` that is no saved NARS agent's."""
    described = Path(folder, "agent.json")
    with suppress(OSError, ValueError, AttributeError):
        if {"format", "meanings"} <= json.loads(described.read_bytes()).keys():
            return
    for path in (described, Path(folder, "memory.nal")):
        if path.exists():
            raise FileExistsError(
                f"{path} is not part of a saved NARS agent, and is not overwritten. Save to another folder."
            )


# A saved agent: `agent.json` for its settings, and `memory.nal` for what ONA has learned.

FORMAT = 2
_KEYS = {
    "settings": dict,
    "seed": int,
    "own_goals": list,
    "meanings": dict,
    "tries": dict,
    "trials": list,
    "setbacks": dict,
    "rules": int,
}
# Not `transcript`, by which someone else's file could have any file overwritten.
_SETTINGS = {
    *("goals", "background", "preset", "beliefs", "view_radius", "think_ticks", "exploration", "errands"),
    *("shuffle_operations", "thrift", "perception", "operations"),
}


def write(folder: str | os.PathLike[str], record: Mapping[str, Any], rules: Iterable[Sentence]) -> None:
    lines = [f"{rule}\n" for rule in rules]
    refuse_foreign_files(Path(folder, "agent.json"), Path(folder, "memory.nal"))
    with replacing(folder) as scratch:
        (scratch / "memory.nal").write_text("".join(lines), encoding="utf-8")
        write_json(scratch / "agent.json", {**record, "rules": len(lines)}, FORMAT)


def read(folder: str | os.PathLike[str]) -> tuple[dict[str, Any], list[Sentence]]:
    path = Path(folder)
    described, memory = path / "agent.json", path / "memory.nal"
    if not (described.is_file() and memory.is_file()):
        hint = f" In a run folder it is {path / 'agent'}." if (path / "agent").is_dir() else ""
        raise FileNotFoundError(f"{path} holds no saved NARS agent: that is an agent.json and a memory.nal.{hint}")
    try:
        record = upgrade_nars_agent(*read_versioned(described, FORMAT))
    except (KeyError, TypeError):
        raise damaged(described) from None
    if not all(isinstance(record.get(key), kind) for key, kind in _KEYS.items()):
        raise damaged(described)
    if record["settings"].keys() != _SETTINGS:
        odd = ", ".join(sorted(record["settings"].keys() ^ _SETTINGS))
        raise ValueError(f"{described} is damaged: its settings differ from those that are saved, in {odd}.")
    lines = memory.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    rules = [parse(line, f"{memory}, line {number},") for number, line in enumerate(lines, 1) if line.strip()]
    if len(rules) != record["rules"]:
        raise ValueError(
            f"{memory} holds {len(rules)} rules, and {record['rules']} were saved. "
            'Restore it. If you edited it, correct "rules" in agent.json, and remove the "checksum" there.'
        )
    return record, rules


class Missing:
    """Stands for a user's code in a loaded agent, which can explain itself without it, but not play."""

    def __init__(self, setting: str) -> None:
        self.setting = setting

    def refuse(self, *_: Any) -> NoReturn:
        raise ValueError(f"Code is not saved. Pass your own again: NarsAgent.load(folder, env, {self.setting}=...).")

    decode = percepts = lessons = refuse
