"""A saved agent: `agent.json` for its settings, and `memory.nal` for what ONA has learned."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NoReturn

from nars_agent.parser import parse
from nars_agent.terms import Sentence

FORMAT = 2
_KEYS = {"settings": dict, "meanings": dict, "tries": dict, "setbacks": dict, "rules": int}


def write(folder: str | os.PathLike[str], record: Mapping[str, Any], rules: Iterable[Sentence]) -> None:
    """Both files are complete before either replaces an older one."""
    path, lines = Path(folder), [f"{rule}\n" for rule in rules]
    path.mkdir(parents=True, exist_ok=True)
    texts = {
        "memory.nal": "".join(lines),
        "agent.json": json.dumps({"format": FORMAT, **record, "rules": len(lines)}, indent=1) + "\n",
    }
    try:
        for name, text in texts.items():
            (path / f".{name}.partial").write_text(text, encoding="utf-8")
        for name in texts:
            (path / f".{name}.partial").replace(path / name)
    finally:
        for name in texts:
            (path / f".{name}.partial").unlink(missing_ok=True)


def read(folder: str | os.PathLike[str]) -> tuple[dict[str, Any], list[Sentence]]:
    path = Path(folder)
    described, memory = path / "agent.json", path / "memory.nal"
    if not (described.is_file() and memory.is_file()):
        hint = f" In a run folder it is {path / 'agent'}." if (path / "agent").is_dir() else ""
        raise FileNotFoundError(f"{path} holds no saved NARS agent: that is an agent.json and a memory.nal.{hint}")
    damaged = f"{described} is damaged, or NarsAgent.save did not write it. Restore it, or save the agent again."
    try:
        record = json.loads(described.read_bytes())
        newer = record["format"] > FORMAT
    except (ValueError, KeyError, TypeError):
        raise ValueError(damaged) from None
    if newer:
        raise ValueError(
            f"{described} has format {record['format']}, and this berry-gym reads up to {FORMAT}. Upgrade it."
        )
    if record["format"] == 1 and isinstance(record.get("settings"), dict):
        record["settings"]["thrift"] = False
        record["setbacks"] = {}
    if not all(isinstance(record.get(key), kind) for key, kind in _KEYS.items()):
        raise ValueError(damaged)
    lines = memory.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    rules = [parse(line, f"{memory}, line {number},") for number, line in enumerate(lines, 1) if line.strip()]
    if len(rules) != record["rules"]:
        raise ValueError(
            f"{memory} holds {len(rules)} rules, and {record['rules']} were saved. "
            'Restore it, or if you edited it, correct "rules" in agent.json.'
        )
    return record, rules


class Missing:
    """Stands for a user's code in a loaded agent, which can explain itself without it, but not play."""

    def __init__(self, setting: str) -> None:
        self.setting = setting

    def refuse(self, *_: Any) -> NoReturn:
        raise ValueError(f"Code is not saved. Pass your own again: NarsAgent.load(folder, env, {self.setting}=...).")

    decode = percepts = lessons = refuse
