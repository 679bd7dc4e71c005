"""Reads `episodes.csv`, also as a spreadsheet saves it, and holds it against `run.json`."""

from __future__ import annotations

import csv
import io
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from berry_gym.files import plain
from berry_gym.run.result import COLUMNS, EpisodeEnd, Result
from berry_gym.run.seeds import episode_seed

_ENDINGS = ("terminated", "truncated", "cut")


def read_episodes(path: Path, record: Mapping[str, Any]) -> list[EpisodeEnd]:
    """In the order in which they were played. `record` is the content of `run.json`."""
    import pandas as pd

    try:
        text = path.read_text(encoding="utf-8-sig")
        if record["status"] == "running":
            text = text[: text.rfind("\n") + 1]  # What follows is a row that a kill cut off.
        table = pd.read_csv(io.StringIO(text), sep=None, engine="python", dtype=str, na_filter=False)
        if missing := [name for name in COLUMNS if name not in table]:
            raise ValueError(f"its first line lacks the column {missing[0]}")
        lines = [line for line in table[COLUMNS].fillna("").to_dict("records") if any(line.values())]
        rows = sorted((_episode(line, record["seed"]) for line in lines), key=lambda row: row.episode)
        _check_order(rows, len(record["levels"]))
        if record["status"] in ("finished", "stopped"):
            _check_summary(Result(rows), record)
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path} is damaged, or was changed: {error}. Restore it.") from None
    return rows


def _episode(line: Mapping[Any, str], run_seed: int) -> EpisodeEnd:
    def number(column: str) -> float:
        try:
            return float(line[column].replace(",", "."))  # The decimal comma of many spreadsheets.
        except ValueError:
            raise ValueError(f"episode {line['episode']} has {line[column]!r} as its {column}") from None

    def count(column: str) -> int:
        if not number(column).is_integer():
            raise ValueError(f"episode {line['episode']} has {line[column]!r} as its {column}")
        return int(number(column))

    # A spreadsheet rounds a seed to as few as three digits. The run's own seed gives it back.
    seed = episode_seed(run_seed, count("episode"))
    if not math.isclose(number("seed"), seed, rel_tol=0.01):
        raise ValueError(f"episode {line['episode']} has the seed {line['seed']}, and was played with {seed}")
    if line["ending"] not in _ENDINGS:
        raise ValueError(f"episode {line['episode']} has {line['ending']!r} as its ending")
    return EpisodeEnd(
        episode=count("episode"),
        level=count("level"),
        seed=seed,
        reward=number("reward"),
        steps=count("steps"),
        is_success=number("is_success") if line["is_success"] else None,
        ending=line["ending"],
        total_steps=count("total_steps"),
        seconds=number("seconds"),
    )


def _check_order(rows: list[EpisodeEnd], levels: int) -> None:
    total_steps = 0
    level = 0
    for episode, row in enumerate(rows):
        total_steps += row.steps
        if row.episode != episode:
            raise ValueError(f"episode {min(episode, row.episode)} is missing, or there twice")
        if row.total_steps != total_steps:
            raise ValueError(f"the steps up to episode {episode} add up to {total_steps}, not {row.total_steps}")
        if not level <= row.level < levels:
            raise ValueError(f"episode {episode} cannot have been on level {row.level}")
        level = row.level


def _check_summary(result: Result, record: Mapping[str, Any]) -> None:
    summary = result.summary()
    for name in ("episodes", "steps", "mean_reward", "success_rate"):
        found = summary[name]
        if found is None or record[name] is None:
            agrees = plain(found) == record[name]  # JSON holds NaN as null.
        else:
            agrees = math.isclose(found, record[name], rel_tol=1e-6, abs_tol=1e-9)
        if not agrees:
            raise ValueError(f"it gives {name} {found}, and run.json says {record[name]}")
