"""Callbacks that periodically evaluate the agent, save a checkpoint, or stop the run early."""

from __future__ import annotations

import math
import os
import warnings
from abc import ABC, abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING

from berry_gym.agents import optional
from berry_gym.agents.envs import AnyEnv
from berry_gym.agents.policies import agent_and_env
from berry_gym.randomness import global_generators_restored
from berry_gym.run.evaluation import evaluate
from berry_gym.run.hooks import STOP, Callback, EpisodeStart, LevelEnd, RunStart, Signal
from berry_gym.run.result import EpisodeEnd, hidden_seed
from berry_gym.run.writer import refuse_if_used, write_checkpoint
from berry_gym.storage import user_path
from berry_gym.types import Json
from berry_gym.validation import number, whole

if TYPE_CHECKING:
    import pandas as pd

Folder = str | os.PathLike[str]


class _Periodic(Callback, ABC):
    """Acts at the first end of an episode after each `every` steps, and at the end of each level."""

    def __init__(self, every: int) -> None:
        self._every = whole("every", every)

    def on_run_start(self, record: RunStart) -> None:
        self._run = record
        self._steps = record.steps_before
        self._acted_at = record.steps_before

    def on_tick(self, total_steps: int) -> None:
        self._steps = total_steps  # In a batch, an episode's own count is behind: the whole round has been played.

    def on_episode_end(self, record: EpisodeEnd) -> Signal | None:
        is_due = self._steps // self._every > self._acted_at // self._every
        return self._act_once(record.level) if is_due else None

    def on_level_end(self, record: LevelEnd) -> Signal | None:
        return self._act_once(record.level) if self._steps > self._acted_at else None

    def _act_once(self, level: int) -> Signal | None:
        self._acted_at = self._steps
        return self._act(level)

    @abstractmethod
    def _act(self, level: int) -> Signal | None:
        """Do the callback's job."""

    def _new_folder(self, folder: Folder) -> Path:
        """Check that checkpoints can be written to `folder`, and return its absolute path."""
        if not optional.has(self._run.agent, "save"):
            raise TypeError(
                f"A checkpoint needs an agent with save(), and this {type(self._run.agent).__name__} has none. "
                "Inside SB3's learn, use SB3's CheckpointCallback."
            )
        if self._run.env is None or self._run.settings["seed"] is None:
            raise ValueError("A checkpoint records the run's env and seed. Give both to Relay.start.")
        refuse_if_used(path := user_path(folder).absolute())
        return path

    def _save(self, path: Path, level: int) -> None:
        settings = self._run.settings
        try:
            write_checkpoint(path, settings | {"levels": [settings["levels"][level]]}, self._run.agent, self._steps)
        except OSError as error:
            warnings.warn(f"The checkpoint {path} could not be saved, and the run goes on: {error}", stacklevel=2)


class Checkpoints(_Periodic):
    """A callback that saves the agent as it learns. `berry_gym.load(path).load_agent(env)` opens a checkpoint.

    Args:
        every: The steps between checkpoints. Each waits for the end of an episode. The run's end has one too.
        out: A new or empty folder, which gets a folder `step-N` for each. By default, `checkpoints/` in the run folder.

    Attributes:
        paths: The checkpoints of the latest run, in order.
    """

    def __init__(self, every: int, out: Folder | None = None) -> None:
        super().__init__(every)
        self._out = out
        self.paths: list[Path] = []

    def on_run_start(self, record: RunStart) -> None:
        super().on_run_start(record)
        out = self._out or (record.out and record.out / "checkpoints")
        if out is None:
            raise ValueError("Checkpoints needs a folder. Give it out=, or give that to the run.")
        self._folder = self._new_folder(out)
        self.paths = []

    def _act(self, level: int) -> None:
        self._save(path := self._folder / f"step-{self._steps}", level)
        if path.exists():
            self.paths.append(path)


class Evaluation(_Periodic):
    """A callback that scores the agent as it learns, frozen, and logs `eval/reward` and `eval/success_rate`.

    Each evaluation has the same held-out episodes. They differ from those of `evaluate` with the run's seed, so
    choosing an agent by them does not inflate its score in `evaluate`.

    Args:
        every: The steps between evaluations. Each waits for the end of an episode. The run's end has one too.
        env: The env to score on. By default the run's own, under its wrappers as they are then. A curriculum needs
            one, and so does a training loop that is not the Runner's.
        episodes: The number of episodes in each evaluation.
        best: A new or empty folder for a checkpoint of the agent with the highest reward so far.

    Attributes:
        best_reward: The highest mean reward in the latest run.
    """

    def __init__(self, every: int, env: AnyEnv = None, *, episodes: int = 20, best: Folder | None = None) -> None:
        super().__init__(every)
        self._env = env
        self._episodes = whole("episodes", episodes)
        self._best = best
        self._rows: list[Json] = []
        self.best_reward = -math.inf

    @property
    def scores(self) -> pd.DataFrame:
        """A row for each evaluation of the latest run: `step`, `reward` and `success_rate`."""
        import pandas as pd

        return pd.DataFrame(self._rows, columns=["step", "reward", "success_rate"])

    def on_run_start(self, record: RunStart) -> None:
        super().on_run_start(record)
        self._rows = []
        self.best_reward = -math.inf
        if self._env is not None:
            optional.check_agent(*agent_and_env(record.agent, self._env))
        elif len(record.settings["levels"]) > 1:
            raise ValueError(f"A curriculum has several envs. Give {type(self).__name__} the one to score on, as env=.")
        self._best_path = None if self._best is None else self._new_folder(self._best)

    def on_episode_start(self, record: EpisodeStart) -> None:
        if record.seed is None and (self._env is None or self._env is self._run.env):
            raise ValueError(f"This loop's env is always in mid-episode. Give {type(self).__name__} another, as env=.")

    def _act(self, level: int) -> Signal | None:
        env = self._run.env if self._env is None else self._env
        with global_generators_restored():
            result = evaluate(self._run.agent, env, self._episodes, seed=hidden_seed(self._run.settings["seed"] or 0))
        reward = result.mean_reward
        assert reward is not None
        self._rows.append({"step": self._steps, "reward": reward, "success_rate": result.success_rate})
        self._run.log({"eval/reward": reward, "eval/success_rate": result.success_rate}, self._steps)
        if reward > self.best_reward:
            self.best_reward = reward
            if self._best_path:
                self._save(self._best_path, level)
        return None


class EarlyStopping(Evaluation):
    """An `Evaluation` that ends the run once the reward has reached a target, or has stopped rising.

    Args:
        every: The steps between evaluations. Each waits for the end of an episode.
        env: The env to score on, as for `Evaluation`.
        patience: Ends the run after this number of evaluations in a row with no new highest reward.
        target: Ends the run once the mean reward is at least this.
        episodes: The number of episodes in each evaluation.
        best: A new or empty folder for a checkpoint of the agent with the highest reward so far.

    Raises:
        ValueError: If neither `patience` nor `target` is given.
    """

    def __init__(
        self,
        every: int,
        env: AnyEnv = None,
        *,
        patience: int | None = None,
        target: float | None = None,
        episodes: int = 20,
        best: Folder | None = None,
    ) -> None:
        super().__init__(every, env, episodes=episodes, best=best)
        if patience is None and target is None:
            raise ValueError("EarlyStopping needs patience=, target= or both. To score and never stop, use Evaluation.")
        self._patience = math.inf if patience is None else whole("patience", patience)
        self._target = math.inf if target is None else number("target", target, -math.inf, math.inf)

    def _act(self, level: int) -> Signal | None:
        super()._act(level)
        rewards = [row["reward"] for row in self._rows]
        since_best = len(rewards) - 1 - rewards.index(max(rewards))
        return STOP if since_best >= self._patience or rewards[-1] >= self._target else None
