"""Scores an agent in the course of its training, and leaves that training as it would have been."""

from __future__ import annotations

import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

from berry_gym.agents import optional
from berry_gym.randomness import global_generators_restored
from berry_gym.run.hooks import Callback
from berry_gym.run.result import EpisodeEnd
from berry_gym.study.scorecard.frozen_scores import frozen_scores, probed
from berry_gym.study.trial import Trial

SCORES = ["reward", "success_rate", "probe", "f1"]
PROBES_AFTER_CHANGE = 5


class Checkpoints:
    """Before the first step, and after each of `count` equal stretches. It listens to the steps, and never acts."""

    def __init__(self, trial: Trial, steps: int, count: int, episodes: int, log: Callable[..., None]) -> None:
        self.rows: list[dict[str, Any]] = []
        self.listeners = [self] if count else []
        self.seconds = 0.0
        """Spent on scoring since the training began."""
        self._trial = trial
        self._episodes = episodes
        self._log = log
        self._budget = steps
        self._steps = 0
        self._due = [steps * n // count for n in range(count)]
        self._logged = 0
        self._score_if_due()
        self.seconds = 0.0

    def learn(self, transition: Any) -> None:
        self._steps += 1
        self._score_if_due()

    def learn_many(self, many: Any) -> None:
        self._steps += len(many.body)
        self._score_if_due()

    def finish(self, scores: Mapping[str, Any], steps: int) -> None:
        """The last checkpoint is the final score."""
        final = {name: scores.get(name) for name in SCORES}
        if self.listeners:
            self.rows.append({"step": self._budget, **final})
        self._log(final, steps)

    def _score_if_due(self) -> None:
        while self._due and self._due[0] <= self._steps:
            began = time.perf_counter()
            with _set_apart(self._trial) as trial:
                scores = frozen_scores(trial, self._episodes)
            self.rows.append({"step": self._due.pop(0), **{name: scores.get(name) for name in SCORES}})
            self.seconds += time.perf_counter() - began
        while self._steps and self._logged < len(self.rows):  # Trackers open only when the training begins.
            row = self.rows[self._logged]
            self._log({name: row[name] for name in SCORES}, row["step"])
            self._logged += 1


class ProbesAfterChange(Callback):
    """Probes at even steps through the second half of training, each at the next end of an episode."""

    def __init__(self, trial: Trial, steps: int) -> None:
        self.trial = trial
        half = steps // 2
        self.due = [half + half * n // PROBES_AFTER_CHANGE for n in range(1, PROBES_AFTER_CHANGE + 1)]
        self.scores: list[float] = []
        self.seconds = 0.0

    def on_episode_end(self, record: EpisodeEnd) -> None:
        began = time.perf_counter()
        passed = sum(step <= record.total_steps for step in self.due) - len(self.scores)
        if passed and "probe" in (found := probed(self.trial)):
            self.scores += [found["probe"]] * passed
        self.seconds += time.perf_counter() - began


@contextmanager
def _set_apart(trial: Trial) -> Iterator[Trial]:
    """With a copy of the env, which is in mid-episode. An agent's `frozen()` promises to leave no trace."""
    agent = trial.agent
    apart = Trial(None, None, trial.seed)
    if optional.has(agent, "frozen") and not optional.is_privileged(agent):
        apart.env = deepcopy(trial.env)
        apart.agent = agent
    else:
        try:
            apart.env, apart.agent = deepcopy((trial.env, agent))
        except TypeError as error:
            raise TypeError(f"For checkpoints an agent needs a frozen(), or must allow a deepcopy: {error}") from error
    with global_generators_restored(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "This wrapper's causal model is empty")
        yield apart
