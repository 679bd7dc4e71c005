"""An agent's files: `agent.json` for its settings, `memory.nal` for what ONA has learned, and the transcript.

None of them ever replaces a file that the user wrote.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn, TextIO

from berry_gym.migrations import upgrade_nars_agent
from berry_gym.storage import damaged, read_versioned, replacing, user_path, write_json
from berry_gym.types import Json
from nars_agent.goals import SHIPPED, Goal
from nars_agent.narsese import Atom, Sentence, atoms, parse, parse_term
from nars_agent.player import Player

FORMAT = 3
_KEYS = {
    "settings": dict,
    "seed": int,
    "own_goals": list,
    "meanings": dict,
    "tries": dict,
    "trials": list,
    "setbacks": dict,
    "deaths": dict,
    "veto": dict,
    "rules": int,
}
# `transcript` is left out: it is a path to write to, so an untrusted save could overwrite any file with it.
_SETTINGS = {
    *("goals", "background", "preset", "beliefs", "view_radius", "think_ticks", "exploration", "errands"),
    *("shuffle_operations", "cache", "veto", "perception", "operations"),
}
# The first lines that every ONA is sent: a greeting, the version check of an ONA_BINARY, and its configuration.
_TRANSCRIPT_START = re.compile(rb"//1\r?\n(\*stats\r?\n//2\r?\n)?(\*volume=0\r?\n\*motorbabbling=0\r?\n|\Z)")


class Missing:
    """A placeholder for user code, which is not saved. A loaded agent can `explain` without that code, but not play."""

    def __init__(self, setting: str) -> None:
        self.setting = setting

    def refuse(self, *_: object) -> NoReturn:
        raise ValueError(f"Code is not saved. Pass your own again: NarsAgent.load(folder, env, {self.setting}=...).")

    decode = percepts = lessons = refuse


class SavedBackground(list[str]):
    """The `background` of a saved agent, which opens even with a rule that would now be refused."""


def write(folder: str | os.PathLike[str], header: Json, learner: Player, rules: Sequence[Sentence]) -> None:
    """Save the rules, and the adapter's counts after the `header`, which has the settings, the seed and the actions."""
    _check_save_folder(folder)
    config = learner.config
    terms = [rule.term for rule in rules]
    for (condition, _), results in learner.trials.items():
        terms += [condition, *results]
    used = {word for term in terms for word in atoms(term)}
    record = header | {
        "own_goals": [goal.name for goal in config.goals if goal != SHIPPED.get(goal.name)],
        "meanings": {word: names for word, names in config.encoder.words.meanings.items() if word in used},
        "tries": learner.explorer.tries,
        "trials": sorted([*contact, sorted(results)] for contact, results in learner.trials.items()),
        "veto": config.veto_record.to_json(),
        "deaths": config.encoder.deaths,
        "setbacks": {subject: count for subject, count in config.encoder.failures.items() if count},
        "rules": len(rules),
    }
    with replacing(folder) as scratch:
        (scratch / "memory.nal").write_text("".join(f"{rule}\n" for rule in rules), encoding="utf-8")
        write_json(scratch / "agent.json", record, FORMAT)


def read(folder: str | os.PathLike[str]) -> tuple[Json, list[Sentence]]:
    path = user_path(folder)
    record_path = path / "agent.json"
    memory = path / "memory.nal"
    if not (record_path.is_file() and memory.is_file()):
        hint = f" In a run folder it is {path / 'agent'}." if (path / "agent").is_dir() else ""
        raise FileNotFoundError(f"{path} holds no saved NARS agent: that is an agent.json and a memory.nal.{hint}")
    try:
        record = upgrade_nars_agent(*read_versioned(record_path, FORMAT))
    except (KeyError, TypeError):
        raise damaged(record_path) from None
    if not all(isinstance(record.get(key), kind) for key, kind in _KEYS.items()):
        raise damaged(record_path)
    if record["settings"].keys() != _SETTINGS:
        differing = ", ".join(sorted(record["settings"].keys() ^ _SETTINGS))
        raise ValueError(f"{record_path} is damaged: its settings differ from those that are saved, in {differing}.")
    lines = memory.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    rules = [parse(line, f"{memory}, line {number},") for number, line in enumerate(lines, 1) if line.strip()]
    if len(rules) != record["rules"]:
        raise ValueError(
            f"{memory} holds {len(rules)} rules, and {record['rules']} were saved. "
            'Restore it. If you edited it, correct "rules" in agent.json, and remove the "checksum" there.'
        )
    return record, rules


def arguments(record: Json, changes: Json) -> Json:
    """The arguments that make the saved agent again, with the user's `changes` to its settings."""
    saved = {"seed": record["seed"], **record["settings"]}
    shipped = SHIPPED.keys() - set(record["own_goals"])  # No other name is looked up: it might name a module.
    saved["goals"] = [name if name in shipped else Goal(name, Missing("goals").refuse) for name in saved["goals"]]
    saved["perception"] = Missing("perception") if saved["perception"] else None
    if changes.get("preset", saved["preset"]) != saved["preset"]:
        saved["beliefs"] = None  # They name another preset's families.
    saved["background"] = SavedBackground(saved["background"])
    return saved | changes


def restore(learner: Player, record: Json, rules: Sequence[Sentence]) -> None:
    """Give a new agent's learner the saved rules and counts."""
    # The saved rules hold the earlier knowledge, as experience has revised it.
    learner.reasoner.forget()
    learner.reasoner.believe(learner.knowledge.load(rules))
    encoder = learner.config.encoder
    for word, names in record["meanings"].items():
        encoder.words.define(Atom(word), tuple(names))
    learner.explorer.tries.update(record["tries"])
    for condition, operation, results in record["trials"]:
        learner.trials[parse_term(condition), parse_term(operation)].update(map(parse_term, results))
    encoder.failures.update(record["setbacks"])
    encoder.deaths.update(record["deaths"])
    learner.config.veto_record.load(record["veto"])


def open_transcript(path: str | os.PathLike[str]) -> TextIO:
    """Open `path` for writing.

    Raises:
        FileExistsError: If it holds anything but an earlier transcript.
    """
    path = user_path(path)
    if path.is_file():
        with path.open("rb") as file:
            start = file.read(100)
        if start and not _TRANSCRIPT_START.match(start):
            raise FileExistsError(
                f"{path} is not a NARS agent's transcript, and is not overwritten. Give transcript= another name."
            )
    return path.open("w", encoding="utf-8")


def _check_save_folder(folder: str | os.PathLike[str]) -> None:
    """Raise `FileExistsError` if `folder` has an `agent.json` or a `memory.nal` that is not from a saved NARS agent."""
    record_path = user_path(folder) / "agent.json"
    with suppress(OSError, ValueError, AttributeError):
        if {"format", "settings", "meanings"} <= json.loads(record_path.read_bytes()).keys():
            return
    for path in (record_path, user_path(folder) / "memory.nal"):
        if path.exists():
            raise FileExistsError(
                f"{path} is not part of a saved NARS agent, and is not overwritten. Save to another folder."
            )
