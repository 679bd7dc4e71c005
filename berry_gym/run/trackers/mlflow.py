"""Logs to MLflow."""

from __future__ import annotations

import os
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from berry_gym.extras import require
from berry_gym.run.hooks import RunStart
from berry_gym.run.trackers.tracker import Tracker, safe


class MlflowLogger(Tracker):
    """Logs to the run `run_id`, the active run or `MLFLOW_RUN_ID`, which it leaves open; or else opens one.

    With a `name` it always opens one, as a child of yours if there is one.
    The store is `tracking_uri`, or MLflow's own choice: `MLFLOW_TRACKING_URI`, or `mlflow.db` in the working folder.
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
        self.run_id = self._given_id = run_id
        self._experiment = experiment
        self._uri = tracking_uri

    def for_workers(self) -> dict[str, Any]:
        """The arguments with which another process logs where this one would. Two must not make one store at once."""
        client = self._mlflow.MlflowClient(self._uri)
        experiment = client.get_experiment(self._experiment_id(client)).name
        return {"run_id": self._users_run(), "experiment": experiment, "tracking_uri": client.tracking_uri}

    def _users_run(self) -> str | None:
        if self._given_id or self._uri:
            return self._given_id
        active = self._mlflow.active_run()
        return active.info.run_id if active else os.environ.get("MLFLOW_RUN_ID") or None

    def _experiment_id(self, client: Any) -> str:
        # `mlflow.set_experiment` sets this variable too. An id holds only in MLflow's own store.
        if not (self._experiment or self._uri) and os.environ.get("MLFLOW_EXPERIMENT_ID"):
            return os.environ["MLFLOW_EXPERIMENT_ID"]
        name = self._experiment or os.environ.get("MLFLOW_EXPERIMENT_NAME") or "berry-gym"
        found = client.get_experiment_by_name(name)
        return found.experiment_id if found else client.create_experiment(name)

    def _open(self, record: RunStart, settings: Mapping[str, Any]) -> str | None:
        self._is_ours = False
        self._client = client = self._mlflow.MlflowClient(self._uri)
        self.run_id = self._users_run()
        if self.run_id is None or self._name:
            tags = {"mlflow.parentRunId": self.run_id} if self.run_id else {}
            run = client.create_run(self._experiment_id(client), tags=tags, run_name=self._run_name(record))
            self.run_id = run.info.run_id
            self._is_ours = True
        # MLflow refuses to change a parameter that the user's run already has.
        known = client.get_run(self.run_id).data.params
        new = {safe(name): str(value) for name, value in settings.items() if safe(name) not in known}
        client.log_batch(self.run_id, params=[self._mlflow.entities.Param(*pair) for pair in new.items()])
        return self.run_id

    def _log(self, figures: Mapping[str, float], step: int) -> None:
        now = int(time.time() * 1000)
        metrics = [self._mlflow.entities.Metric(name, value, now, step) for name, value in figures.items()]
        self._client.log_batch(self.run_id, metrics=metrics)

    def _attach(self, gif: bytes, step: int) -> None:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "last_episode.gif")
            path.write_bytes(gif)
            self._client.log_artifact(self.run_id, str(path), "train")

    def _close(self, status: str) -> None:
        if self._is_ours:
            self._client.set_terminated(self.run_id, {"failed": "FAILED", "interrupted": "KILLED"}.get(status))
