"""Stores an agent or a causal model as JSON, and a network's weights as plain arrays.

A record holds the `class`, its `settings`, the observations and actions that it was made for (under the key `senses`),
and what it has `learned`: its `state_dict`. `berry_gym.migrations` upgrades older records as they are read.
"""

from __future__ import annotations

import os
import zlib
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, Self, TypeVar
from zipfile import BadZipFile

import numpy as np
from gymnasium.spaces import Discrete

from baselines.walking.observer import situation_names
from berry_gym import Legend, interface, migrations
from berry_gym.storage import damaged, plain, read_versioned, refuse_foreign_files, replacing, user_path, write_json
from berry_gym.types import Env, Json, Space

FORMAT = 2
Folder = str | os.PathLike[str]
T = TypeVar("T")


class SavedAsJson:
    """A mixin that gives `save` and `load` to an agent with `settings`, `made_for` and a state dict."""

    def save(self, folder: Folder) -> None:
        """Write the settings, and all that was learned, to `agent.json`.

        Args:
            folder: Where to write. It is made if need be, and an earlier save in it is replaced.

        Raises:
            FileExistsError: If the folder holds an `agent.json` that is not one of berry-gym's.
        """
        save(self, folder, "agent")

    @classmethod
    def load(cls, folder: Folder, env: Env) -> Self:
        """Read an agent that `save` wrote.

        Args:
            folder: The folder that was given to `save`.
            env: An env with the observations and actions that the agent was made for.

        Returns:
            The agent, which plays and learns on as the saved one would have.

        Raises:
            ValueError: If the save is damaged, is of another class, or was made for other observations or actions.
        """
        return load(cls, folder, "agent", env)


def save(owner: Any, folder: Folder, stem: str, arrays: Mapping[str, np.ndarray] | None = None, **more: object) -> None:
    """Write `<stem>.json`, and any `arrays` to `<stem>.npz`. `more` takes the place of the owner's `state_dict`."""
    record = {"class": type(owner).__name__, "settings": owner.settings, "senses": _describe(*owner.made_for)}
    record |= more or {"learned": owner.state_dict()}
    companions = [user_path(folder) / f"{stem}.npz"] if arrays else []
    refuse_foreign_files(user_path(folder) / f"{stem}.json", *companions)
    with replacing(folder) as scratch:
        if arrays:
            np.savez_compressed(scratch / f"{stem}.npz", allow_pickle=False, **arrays)
        write_json(scratch / f"{stem}.json", record, FORMAT, indent=None)


def load(cls: type[T], folder: Folder, stem: str, env: Env) -> T:
    """Make a `cls` with the stored settings, and give it the stored `state_dict`."""
    record = read_record(cls, folder, stem)
    try:
        if not is_made_for(record, env):
            raise ValueError(
                f"The {stem} in {folder} was made for other observations or actions than this env has. "
                "Give the env the same observation=, movement=, marks= and pad_to=."
            )
        owner: Any = cls(env, **record["settings"])  # type: ignore[call-arg]
        try:
            owner.load_state_dict(_read_state_dict(record, folder, stem, owner.made_for.legend))
        except ValueError as error:
            raise damaged(user_path(folder)) from error
    except (LookupError, TypeError, AttributeError) as error:
        raise damaged(user_path(folder)) from error
    return owner


def is_made_for(record: Json, env: Env) -> bool:
    """Whether a record was made for this env's observations and actions. An old record that does not say fits any."""
    return record["senses"] in (None, _describe(*interface(env)))


def read_record(cls: type, folder: Folder, stem: str) -> Json:
    """The JSON file of a save by `cls`, in today's format."""
    path = user_path(folder) / f"{stem}.json"
    version, record = read_versioned(path, FORMAT)
    if "class" not in record or not isinstance(record.get("settings"), dict):
        raise damaged(path)
    if record["class"] != cls.__name__:
        raise ValueError(f"{folder} holds a {record['class']}, not a {cls.__name__}. Load it with that class.")
    return migrations.upgrade_agent(version, record, [base.__name__ for base in cls.__mro__])


def read_arrays(folder: Folder, stem: str) -> dict[str, np.ndarray]:
    """The content of `<stem>.npz`. Pickled objects in it are refused."""
    path = user_path(folder) / f"{stem}.npz"
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
            return dict(stored)
    except (ValueError, TypeError, EOFError, BadZipFile, zlib.error):
        raise damaged(path) from None


def _describe(observations: Space, actions: Discrete[np.int64], legend: Legend | None) -> Json:
    """What must be the same in any env that a record is loaded for."""
    if legend is None:
        return {"shape": list(observations.shape or ()), "actions": int(actions.n)}
    # Empty fields are left out, so that a legend may gain a field without refusing older saves.
    return {name: value for name, value in plain(asdict(legend)).items() if value != []}


def _read_state_dict(record: Json, folder: Folder, stem: str, legend: Legend | None) -> Json:
    if "learned" in record:
        return migrations.upgrade_learned(record["learned"])
    variables = situation_names(legend) if legend else ()
    learned = migrations.learned_from_arrays(read_arrays(folder, stem), record["settings"], legend, variables)
    return migrations.upgrade_learned(learned)
