"""A run's result, its settings, and the seeds of its episodes."""

from __future__ import annotations

import math
import platform
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, field, fields
from functools import cached_property
from hashlib import blake2b
from statistics import fmean
from typing import TYPE_CHECKING, Any, NamedTuple

import gymnasium
import numpy as np

from berry_gym import __version__
from berry_gym.agents import optional
from berry_gym.agents.envs import AnyEnv, adapt
from berry_gym.play import Action
from berry_gym.storage import plain
from berry_gym.types import Json

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, slots=True)
class EpisodeEnd:
    """The record for `on_episode_end`, and one row of `episodes.csv`.

    Attributes:
        episode: The episode's number in the run, from 0.
        level: Its env's place in the curriculum, from 0.
        seed: What `reset` was given. None in a training loop that is not the Runner's.
        reward: Its total reward. For a population, the mean over its bodies.
        steps: Its length.
        is_success: 1 or 0, from the last step's `info`. None if the env has no goal. For a population, the mean over
            its bodies.
        ending: `terminated`, `truncated`, or `cut` by the end of the run. A result's means leave out cut episodes,
            unless all of its episodes were cut.
        total_steps: The steps since the run began.
        seconds: The time since the run began.
    """

    episode: int
    level: int
    seed: int | None
    reward: float
    steps: int
    is_success: float | None
    ending: str
    total_steps: int
    seconds: float


COLUMNS = [column.name for column in fields(EpisodeEnd)]


class Recording(NamedTuple):
    """The data from which an episode can be replayed.

    Attributes:
        env: The env's description.
        seed: What `reset` was given.
        actions: One for each step. For a population each is a list over the bodies, with None for a finished one.
    """

    env: Json
    seed: int
    actions: list[Action]


@dataclass(frozen=True, repr=False)
class Result:
    """The episodes of a run or of an evaluation.

    Attributes:
        rows: An `EpisodeEnd` for each episode. `episodes` has the same as a DataFrame.
        status: `finished`, `stopped` by a callback, `interrupted`, `failed`, `running`, or `checkpoint`.
        stats: The agent's own figures, by name.
        last: The last episode that was played to its end. None if a callback or a wrapper changed the env during it.
    """

    rows: Sequence[EpisodeEnd]
    status: str = "finished"
    stats: Mapping[str, Any] = field(default_factory=dict)
    last: Recording | None = None

    @cached_property
    def episodes(self) -> pd.DataFrame:
        """A table with a row for each episode, and the fields of `EpisodeEnd` as its columns."""
        import pandas as pd

        return pd.DataFrame(map(astuple, self.rows), columns=COLUMNS).astype({"reward": float, "is_success": float})

    @property
    def steps(self) -> int:
        """The number of steps in all episodes."""
        return self.rows[-1].total_steps if self.rows else 0

    @property
    def mean_reward(self) -> float | None:
        """The mean over the episodes that were not cut short, if there are any. None if there are no episodes."""
        return fmean(row.reward for row in self._complete) if self.rows else None

    @property
    def success_rate(self) -> float | None:
        """The share of the same episodes that reached the goal. None where the env has no goal."""
        successes = [row.is_success for row in self._complete]
        if all(success is None for success in successes):
            return None
        return fmean(success or 0.0 for success in successes)

    def summary(self) -> Json:
        """The figures that `run.json` holds."""
        return {
            "status": self.status,
            "episodes": len(self.rows),
            "steps": self.steps,
            "mean_reward": self.mean_reward,
            "success_rate": self.success_rate,
            "stats": dict(self.stats),
        }

    def __repr__(self) -> str:
        parts = [_counted(len(self.rows), "episode"), _counted(self.steps, "step")]
        for name, value in {"mean_reward": self.mean_reward, "success_rate": self.success_rate, **self.stats}.items():
            if value is not None:
                parts.append(f"{name} {round(value, 3) if isinstance(value, float) else value}")
        return f"{self.status}: {', '.join(parts)}"

    @property
    def _complete(self) -> Sequence[EpisodeEnd]:
        return [row for row in self.rows if row.ending != "cut"] or self.rows


def episode_seed(run_seed: int, episode: int, *, held_out: bool = False) -> int:
    """An episode's seed: a hash, so that neighbouring runs share no maps. Held-out seeds are odd, training seeds even.

    It has 48 bits, which a spreadsheet and a JSON reader both keep exactly.
    """
    digest = blake2b(f"{run_seed} {held_out} {episode}".encode(), digest_size=6).digest()
    return int.from_bytes(digest, "big") & ~1 | held_out


def hidden_seed(run_seed: int) -> int:
    """A seed for an agent, which does not reveal rules drawn from the run's seed. 31 bits suit any library."""
    return episode_seed(run_seed, -1) >> 17


def describe_run(
    levels: Sequence[AnyEnv], agent: object, seed: int | None, budget: Json, teacher: object = None
) -> Json:
    """A run's settings, as `run.json` holds them."""
    wrappers = dict.fromkeys(name for env in levels for name in adapt(env).wrapper_names)
    return {
        "levels": [describe_env(env) for env in levels],
        **({"wrappers": list(wrappers)} if wrappers else {}),
        "agent": optional.description(agent),
        "teacher": None if teacher is None else optional.description(teacher),
        "seed": seed,
        "budget": budget,
        "versions": versions_of(agent),
    }


def describe_env(env: AnyEnv) -> Json:
    """JSON from which the env, or one copy of a batch, can be made again without its wrappers."""
    from berry_gym.envs.catalogue import describe

    return plain(describe(adapt(env).first_copy))


def versions_of(agent: object = None) -> Json:
    """The versions of berry-gym, of what it runs on, and of the agent's libraries."""
    return {
        "berry-gym": __version__,
        "gymnasium": gymnasium.__version__,
        "numpy": np.__version__,
        "python": platform.python_version(),
        **plain(getattr(agent, "versions", {})),
    }


def same_reward(one: float, other: float) -> bool:
    """Whether two sums of an episode's rewards differ by rounding alone."""
    return math.isclose(one, other, rel_tol=1e-5, abs_tol=1e-5)


def _counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"
