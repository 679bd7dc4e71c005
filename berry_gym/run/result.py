"""What a run leaves in memory: its seeds, its settings and its episodes."""

from __future__ import annotations

import math
import platform
import time
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, field, fields
from functools import cached_property
from hashlib import blake2b
from statistics import fmean
from typing import TYPE_CHECKING, Any, NamedTuple

import gymnasium
import numpy as np

from berry_gym import __version__
from berry_gym.adapters import Played
from berry_gym.agents import optional
from berry_gym.agents.envs import adapt
from berry_gym.storage import plain

if TYPE_CHECKING:
    import pandas as pd


# The seed of each episode.


def episode_seed(run_seed: int, episode: int, *, held_out: bool = False) -> int:
    """A hash, so that neighbouring runs share no maps. Held-out seeds are odd and training seeds even.

    It has 48 bits, which a spreadsheet and a JSON reader both keep exactly.
    """
    digest = blake2b(f"{run_seed} {held_out} {episode}".encode(), digest_size=6).digest()
    return int.from_bytes(digest, "big") & ~1 | held_out


def hidden_seed(run_seed: int) -> int:
    """For an agent whose world's rules are drawn from the run's seed. It has 31 bits, as every library takes those."""
    return episode_seed(run_seed, -1) >> 17


# What is written down about a run's env and its software.


def describe_env(env: Any) -> dict[str, Any]:
    from berry_gym.envs.catalogue import describe

    return plain(describe(adapt(env).first_copy))


def versions_of(agent: object = None) -> dict[str, Any]:
    return {
        "berry-gym": __version__,
        "gymnasium": gymnasium.__version__,
        "numpy": np.__version__,
        "python": platform.python_version(),
        **optional.versions(agent),
    }


# What a run leaves in memory.


@dataclass(frozen=True, slots=True)
class EpisodeEnd:
    """One row of `episodes.csv`. For a population, `reward` and `is_success` are means over its bodies."""

    episode: int
    level: int
    seed: int | None
    reward: float
    steps: int
    is_success: float | None
    """1 or 0, and None where the env has no goal."""
    ending: str
    """`terminated`, `truncated`, or `cut` by the end of the run."""
    total_steps: int
    seconds: float
    """Since the run began."""


COLUMNS = [column.name for column in fields(EpisodeEnd)]


class EpisodeLog:
    """Numbers and times the episodes of a run."""

    def __init__(self) -> None:
        self.rows: list[EpisodeEnd] = []
        self._began = time.perf_counter()

    def add(self, played: Played, level: int = 0, **known: int) -> EpisodeEnd:
        """Where episodes overlap, their `episode` and `total_steps` do not follow from the rows, and are `known`."""
        row = EpisodeEnd(
            episode=known.get("episode", len(self.rows)),
            level=level,
            seed=played.seed,
            reward=played.reward,
            steps=len(played.actions),
            is_success=played.is_success,
            ending=played.ending,
            total_steps=known.get("total_steps", Result(self.rows).steps + len(played.actions)),
            seconds=round(time.perf_counter() - self._began, 3),
        )
        self.rows.append(row)
        return row


class Recording(NamedTuple):
    """All that it takes to play an episode again."""

    env: dict[str, Any]
    """The env's description."""
    seed: int
    actions: list[Any]
    """One for each step. For a population each is a list over the bodies, with None for one that has finished."""


@dataclass(frozen=True, repr=False)
class Result:
    rows: Sequence[EpisodeEnd]
    status: str = "finished"
    """`finished`, `stopped` by a callback, `interrupted`, `failed`, or `running`."""
    stats: Mapping[str, Any] = field(default_factory=dict)
    """The agent's own figures."""
    last: Recording | None = None
    """The last episode that was played to its end. None if a callback or a wrapper changed the env during it."""

    @cached_property
    def episodes(self) -> pd.DataFrame:
        """One row an episode."""
        import pandas as pd

        return pd.DataFrame(map(astuple, self.rows), columns=COLUMNS).astype({"reward": float, "is_success": float})

    @property
    def steps(self) -> int:
        return self.rows[-1].total_steps if self.rows else 0

    @property
    def mean_reward(self) -> float | None:
        """Over the episodes that were not cut short, if there are any. None of no episodes."""
        return _mean([row.reward for row in self._whole])

    @property
    def success_rate(self) -> float | None:
        """None where the env has no goal."""
        outcomes = [row.is_success for row in self._whole]
        return None if all(outcome is None for outcome in outcomes) else _mean([x or 0.0 for x in outcomes])

    def summary(self) -> dict[str, Any]:
        names = ("steps", "mean_reward", "success_rate")
        figures = {name: getattr(self, name) for name in names}
        return {"status": self.status, "episodes": len(self.rows), **figures, "stats": dict(self.stats)}

    def __repr__(self) -> str:
        figures = {"mean_reward": self.mean_reward, "success_rate": self.success_rate, **self.stats}
        shown = [f"{name} {_short(value)}" for name, value in figures.items() if value is not None]
        counts = [f"{n:,} {noun}{'s' * (n != 1)}" for n, noun in ((len(self.rows), "episode"), (self.steps, "step"))]
        return f"{self.status}: {', '.join(counts + shown)}"

    @property
    def _whole(self) -> Sequence[EpisodeEnd]:
        return [row for row in self.rows if row.ending != "cut"] or self.rows


def same_reward(one: float, other: float) -> bool:
    """Whether two sums of an episode's rewards differ by rounding alone."""
    return math.isclose(one, other, rel_tol=1e-5, abs_tol=1e-5)


def _mean(values: Sequence[float]) -> float | None:
    return fmean(values) if values else None


def _short(value: object) -> str:
    return str(round(value, 3) if isinstance(value, float) else value)
