"""Callbacks for `Runner.run`: the hooks and their records, evaluation, checkpoints and experiment trackers."""

from berry_gym.run.hooks import STOP, Callback, EpisodeStart, LevelEnd, RunEnd, RunStart, Step
from berry_gym.run.periodic import Checkpoints, EarlyStopping, Evaluation
from berry_gym.run.recorder import Relay
from berry_gym.run.result import EpisodeEnd
from berry_gym.run.trackers import MlflowLogger, NeptuneLogger, TensorBoardLogger

__all__ = [
    "STOP",
    "Callback",
    "Checkpoints",
    "EarlyStopping",
    "EpisodeEnd",
    "EpisodeStart",
    "Evaluation",
    "LevelEnd",
    "MlflowLogger",
    "NeptuneLogger",
    "Relay",
    "RunEnd",
    "RunStart",
    "Step",
    "TensorBoardLogger",
]
