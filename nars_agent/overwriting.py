"""Keeps a transcript or a saved agent from replacing a file that the user wrote."""

from __future__ import annotations

import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import TextIO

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
