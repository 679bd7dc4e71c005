"""Stores an agent or a causal model as JSON and plain arrays."""

from __future__ import annotations

import json
import os
import zlib
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from berry_gym import interface
from berry_gym.files import damaged, read_json, replacing, write_json

FORMAT = 2
Folder = str | os.PathLike[str]


def senses_of(env: Any) -> Any:
    """What must be the same in any env that the stored thing is loaded for, as JSON."""
    observations, actions, legend = interface(env)
    if legend is None:
        return {"shape": list(observations.shape or ()), "actions": int(actions.n)}
    return json.loads(json.dumps({field.name: getattr(legend, field.name) for field in fields(legend)}))


def write(folder: Folder, stem: str, owner: type, record: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
    with replacing(folder) as scratch:
        np.savez_compressed(scratch / f"{stem}.npz", allow_pickle=False, **arrays)
        write_json(scratch / f"{stem}.json", {"class": owner.__name__, **record}, FORMAT)


def read_files(folder: Folder, stem: str, owner: type) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """What `write` wrote: the record, which has `settings`, and the arrays."""
    path = Path(folder)
    record = read_json(path / f"{stem}.json", FORMAT)
    if "class" not in record or not isinstance(record.get("settings"), dict):
        raise damaged(path / f"{stem}.json")
    if record["class"] != owner.__name__:
        raise ValueError(f"{path} holds a {record['class']}, not a {owner.__name__}. Load it with that class.")
    try:
        with (path / f"{stem}.npz").open("rb") as file, np.load(file, allow_pickle=False) as stored:
            return record, dict(stored)
    except (ValueError, TypeError, EOFError, BadZipFile, zlib.error):
        raise damaged(path / f"{stem}.npz") from None


def read(folder: Folder, stem: str, owner: type, env: Any) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """As `read_files`, for a record with the `senses` of the env."""
    record, arrays = read_files(folder, stem, owner)
    if record.get("senses") != senses_of(env):
        raise ValueError(
            f"The {stem} in {folder} was made for other observations or actions than this env has. "
            "Give the env the same observation=, movement=, marks= and pad_to=."
        )
    return record, arrays


def fill(arrays: Mapping[str, np.ndarray], stored: Mapping[str, np.ndarray]) -> None:
    """Copy `stored` into `arrays`, which have the right shapes and types."""
    for name, array in arrays.items():
        if name not in stored or (stored[name].shape, stored[name].dtype) != (array.shape, array.dtype):
            raise ValueError(f"The stored array {name!r} is missing or damaged.")
        array[...] = stored[name]
