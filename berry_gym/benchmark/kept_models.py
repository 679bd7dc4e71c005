"""`compare(keep_models=...)`: where each trained agent is saved, and the saving itself."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from berry_gym.agents import optional
from berry_gym.benchmark.store import Job, Store
from berry_gym.benchmark.tables import file_names
from berry_gym.storage import CannotSave, replacing, subfolder, user_path
from berry_gym.types import Json


class ModelFolders:
    """Names the folder AGENT/TASK/seedN for each run's agent.

    Attributes:
        option: What a run stores about `keep_models`: False, True, or the folder's path.
    """

    def __init__(self, keep_models: object, store: Store | None, agents: Iterable[str], tasks: Iterable[str]) -> None:
        if not isinstance(keep_models, bool | str | os.PathLike):
            raise TypeError(f"keep_models is True, False or a folder, not {keep_models!r}.")
        self._store = store
        self._root = None
        if keep_models is True:
            if store is None:
                raise ValueError("keep_models=True keeps them inside out. Give out=, or a folder as keep_models=.")
            self._root = subfolder(store.path, "models")
        elif keep_models is not False:
            self._root = user_path(keep_models).absolute()
        self.option = keep_models if isinstance(keep_models, bool) else str(self._root)
        # The names that the store has come first, so that they keep their folders.
        self._agents = file_names([*(store.definitions("agent") if store else ()), *agents])
        self._tasks = file_names([*(store.definitions("task") if store else ()), *tasks])

    def folder(self, agent: str, task: str, seed: int) -> Path | None:
        return self._root and self._root / self._agents[agent] / self._tasks[task] / f"seed{seed}"

    def refuse_to_overwrite(self, job: Job, folder: Path | None) -> None:
        """Inside `out`, a model without a result was left by a killed run. Elsewhere it may be another comparison's."""
        if not (folder and folder.exists()) or self.option is True:
            return
        if not (self._store and self._store.is_done(job)):
            raise FileExistsError(f"{folder} holds a model already. Move it, or keep these models in another folder.")


def save_model(agent: object, folder: Path) -> Json:
    """Save the agent atomically. Returns its folder as `model`, or the reason why it was not saved."""
    if not optional.has(agent, "save"):
        return {"model_refusal": f"A {type(agent).__name__} has no save(), so it was not kept."}
    try:
        with replacing(folder.parent) as scratch:
            (scratch / folder.name).mkdir()
            optional.method(agent, "save")(scratch / folder.name)
    except CannotSave as refusal:
        return {"model_refusal": str(refusal)}
    return {"model": folder}
