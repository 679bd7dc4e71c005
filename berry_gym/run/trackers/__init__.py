"""Callbacks that send a run to Neptune, MLflow or TensorBoard. All three get the same names and figures."""

from berry_gym.run.trackers.mlflow import MlflowLogger
from berry_gym.run.trackers.neptune import NeptuneLogger
from berry_gym.run.trackers.tensorboard import TensorBoardLogger
from berry_gym.run.trackers.tracker import Tracker
from berry_gym.validation import unknown

TRACKERS: dict[str, type[Tracker]] = {
    "neptune": NeptuneLogger,
    "mlflow": MlflowLogger,
    "tensorboard": TensorBoardLogger,
}


def tracker_called(name: str) -> type[Tracker]:
    if name not in TRACKERS:
        raise ValueError(unknown("tracker", name, TRACKERS))
    return TRACKERS[name]
