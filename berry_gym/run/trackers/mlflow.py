"""Logs to MLflow."""

from __future__ import annotations

import os
import tempfile
import time
from collections.abc import Mapping
from itertools import chain, count
from pathlib import Path
from typing import TYPE_CHECKING

from berry_gym.run.hooks import RunStart
from berry_gym.run.trackers.tracker import Tracker, safe_name
from berry_gym.types import Json
from berry_gym.validation import require

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Experiment, RunInfo


class MlflowLogger(Tracker):
    """A callback that logs a run to MLflow. It needs the `mlflow` extra.

    The run's settings become MLflow parameters. If an existing run has another value for one, the settings also go
    under `parameters-2/`. A logged figure is the artifact `<name>/<step>.png`. In `compare`, each run is a child of
    your active run. The logger sets `MLFLOW_DISABLE_TELEMETRY`, unless you have set it.

    Args:
        run_id: A run of yours to log to, which is left open. By default it is the active run or `MLFLOW_RUN_ID`; if
            there is neither, the logger opens a run, and ends it as finished, failed or killed.
        experiment: The experiment of a run that it opens. By default, the one set by `mlflow.set_experiment` or in the
            environment, or else `berry-gym`. If `berry-gym` was deleted, `berry-gym-2` is used.
        tracking_uri: The store. By default, `MLFLOW_TRACKING_URI`, or else `mlflow.db` in the working folder.
        name: The run's name. By default it is made of the agent, the world and the seed. With a name, the logger always
            opens a run, as a child of yours if there is one.

    Attributes:
        run_id: The id of the run that it logs to.

    Raises:
        ModuleNotFoundError: If MLflow is not installed.
    """

    KEY = "mlflow"

    def __init__(
        self,
        run_id: str | None = None,
        *,
        experiment: str | None = None,
        tracking_uri: str | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        # MLflow reports its use to its makers unless it is told not to, and a local store should stay local.
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        self._mlflow = require("mlflow", "mlflow")
        self.run_id = run_id
        self._given_id = run_id
        self._experiment = experiment
        self._uri = tracking_uri

    def for_workers(self) -> Json:
        """The arguments with which another process logs where this one would. Two must not make one store at once."""
        client = self._mlflow.MlflowClient(self._uri)
        experiment = client.get_experiment(self._experiment_id(client)).name
        return {"run_id": self._users_run(), "experiment": experiment, "tracking_uri": client.tracking_uri}

    def _users_run(self) -> str | None:
        if self._given_id or self._uri:
            return self._given_id
        active = self._mlflow.active_run()
        return active.info.run_id if active else os.environ.get("MLFLOW_RUN_ID") or None

    def _experiment_id(self, client: MlflowClient) -> str:
        # `mlflow.set_experiment` sets this variable too. An id holds only in MLflow's own store.
        if not (self._experiment or self._uri) and os.environ.get("MLFLOW_EXPERIMENT_ID"):
            found = client.get_experiment(os.environ["MLFLOW_EXPERIMENT_ID"])
        else:
            name = self._experiment or os.environ.get("MLFLOW_EXPERIMENT_NAME") or _default_experiment(client)
            found = client.get_experiment_by_name(name)
            if found is None:
                return client.create_experiment(name)
        if _is_deleted(found):
            raise ValueError(
                f"The MLflow experiment {found.name!r} was deleted. Restore it, or name another with experiment=."
            )
        return found.experiment_id

    def _open(self, record: RunStart, settings: Json) -> str | None:
        self._is_ours = False
        self._client = client = self._mlflow.MlflowClient(self._uri)
        self.run_id = self._users_run()
        try:
            if self.run_id is None or self._name:
                tags = {"mlflow.parentRunId": self.run_id} if self.run_id else {}
                run = client.create_run(self._experiment_id(client), tags=tags, run_name=self._run_name(record))
                self.run_id = run.info.run_id
                self._is_ours = True
            run = client.get_run(self.run_id)
        except self._mlflow.MlflowException as error:
            if error.error_code in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"):
                raise ValueError(f"{error.message}. Check run_id=, experiment= and the MLFLOW_ variables.") from None
            raise
        if _is_deleted(run.info):
            raise ValueError(f"The MLflow run {self.run_id} was deleted. Restore it, or give another run_id=.")
        new = _new_parameters({safe_name(name): str(value) for name, value in settings.items()}, run.data.params)
        client.log_batch(self.run_id, params=[self._mlflow.entities.Param(*pair) for pair in new.items()])
        return self.run_id

    def _log(self, figures: Mapping[str, float], step: int) -> None:
        now = int(time.time() * 1000)
        metrics = [self._mlflow.entities.Metric(name, value, now, step) for name, value in figures.items()]
        self._client.log_batch(self.run_id, metrics=metrics)

    def _attach(self, name: str, extension: str, picture: bytes, step: int) -> None:
        *groups, stem = (name if extension == "gif" else f"{name}/{step}").split("/")
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, f"{stem}.{extension}")
            path.write_bytes(picture)
            self._client.log_artifact(self.run_id, str(path), "/".join(filter(None, groups)))

    def _close(self, status: str) -> None:
        if self._is_ours:
            self._client.set_terminated(self.run_id, {"failed": "FAILED", "interrupted": "KILLED"}.get(status))


def _is_deleted(entity: Experiment | RunInfo | None) -> bool:
    return entity is not None and entity.lifecycle_stage == "deleted"


def _default_experiment(client: MlflowClient) -> str:
    """`berry-gym`, or else `berry-gym-2` and so on: a deleted experiment keeps its name, and takes no runs."""
    names = chain(["berry-gym"], (f"berry-gym-{n}" for n in count(2)))
    return next(name for name in names if not _is_deleted(client.get_experiment_by_name(name)))


def _new_parameters(settings: Mapping[str, str], known: Mapping[str, str]) -> dict[str, str]:
    """MLflow refuses to change a parameter. If one differs, all the settings also go under `parameters-2/` or later."""
    for prefix in chain([""], (f"parameters-{n}/" for n in count(2))):
        prefixed = {prefix + name: value for name, value in settings.items()}
        if all(known.get(name, value) == value for name, value in prefixed.items()):
            break
    return {name: value for name, value in {**settings, **prefixed}.items() if name not in known}
