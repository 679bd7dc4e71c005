"""Stores an agent or a causal model as JSON, and a network's weights as plain arrays."""

from __future__ import annotations

import os
import zlib
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar
from zipfile import BadZipFile

import numpy as np

from baselines.walking.observer import situation_names
from berry_gym import interface, migrations
from berry_gym.storage import damaged, plain, read_versioned, refuse_foreign_files, replacing, write_json

FORMAT = 2
Folder = str | os.PathLike[str]
T = TypeVar("T")


def senses_of(made_for: Any) -> Any:
    """What must be the same in any env that the stored thing is loaded for, as JSON."""
    observations, actions, legend = made_for
    if legend is None:
        return {"shape": list(observations.shape or ()), "actions": int(actions.n)}
    # A field with nothing in it says nothing, so a legend may gain one without refusing older saves.
    return {name: value for name, value in plain(asdict(legend)).items() if value != []}


def is_made_for(record: Mapping[str, Any], env: Any) -> bool:
    """True also if the record does not say what it was made for."""
    return record["senses"] in (None, senses_of(interface(env)))


def save(owner: Any, folder: Folder, stem: str, arrays: Mapping[str, np.ndarray] | None = None, **more: Any) -> None:
    """Its `settings`, what it was `made_for`, and its `state_dict`."""
    record = {"class": type(owner).__name__, "settings": owner.settings, "senses": senses_of(owner.made_for)}
    refuse_foreign_files(Path(folder, f"{stem}.json"), *([Path(folder, f"{stem}.npz")] if arrays else []))
    with replacing(folder) as scratch:
        if arrays:
            np.savez_compressed(scratch / f"{stem}.npz", allow_pickle=False, **arrays)
        write_json(scratch / f"{stem}.json", record | (more or {"learned": owner.state_dict()}), FORMAT, indent=None)


def load(cls: type[T], folder: Folder, stem: str, env: Any) -> T:
    record = read_record(cls, folder, stem)
    try:
        if not is_made_for(record, env):
            raise ValueError(
                f"The {stem} in {folder} was made for other observations or actions than this env has. "
                "Give the env the same observation=, movement=, marks= and pad_to=."
            )
        owner: Any = cls(env, **record["settings"])  # type: ignore[call-arg]
        try:
            owner.load_state_dict(_learned(record, folder, stem, owner.made_for.legend))
        except ValueError as error:
            raise damaged(Path(folder)) from error
    except (LookupError, TypeError, AttributeError) as error:
        raise damaged(Path(folder)) from error
    return owner


def _learned(record: Mapping[str, Any], folder: Folder, stem: str, legend: Any) -> dict[str, Any]:
    if "learned" in record:
        return migrations.upgrade_learned(record["learned"])
    variables = situation_names(legend) if legend else ()
    learned = migrations.learned_from_arrays(read_arrays(folder, stem), record["settings"], legend, variables)
    return migrations.upgrade_learned(learned)


def read_record(cls: type, folder: Folder, stem: str) -> dict[str, Any]:
    """The JSON file of a save by `cls`, in today's format."""
    path = Path(folder, f"{stem}.json")
    version, record = read_versioned(path, FORMAT)
    if "class" not in record or not isinstance(record.get("settings"), dict):
        raise damaged(path)
    if record["class"] != cls.__name__:
        raise ValueError(f"{folder} holds a {record['class']}, not a {cls.__name__}. Load it with that class.")
    return migrations.upgrade_agent(version, record, [base.__name__ for base in cls.__mro__])


def read_arrays(folder: Folder, stem: str) -> dict[str, np.ndarray]:
    path = Path(folder, f"{stem}.npz")
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
            return dict(stored)
    except (ValueError, TypeError, EOFError, BadZipFile, zlib.error):
        raise damaged(path) from None
