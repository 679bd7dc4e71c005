"""Reads a run folder: the record, episodes, actions, decisions and interventions, and the saved agent."""

from __future__ import annotations

import csv
import io
import json
import math
import os
import sys
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from importlib.machinery import PathFinder
from itertools import islice
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from berry_gym.agents.envs import AnyEnv, adapt
from berry_gym.agents.protocol import check_legend
from berry_gym.agents.registry import stored_class
from berry_gym.engine.legend import ACTIONS
from berry_gym.play import Action
from berry_gym.run.recorder import Reasons
from berry_gym.run.result import COLUMNS, EpisodeEnd, Recording, Result, episode_seed, same_reward
from berry_gym.storage import damaged, plain, read_json, user_path
from berry_gym.types import Json
from berry_gym.validation import whole

if TYPE_CHECKING:
    import pandas as pd

FORMAT = 2
INTERVENTIONS = "interventions.jsonl"
_RECORD_TYPES = {"levels": list, "agent": dict, "seed": int, "status": str, "stats": dict}
_ENDINGS = ("terminated", "truncated", "cut")


def read_run(folder: str | os.PathLike[str]) -> StoredRun:
    """Open a run folder, and check that its parts agree."""
    path = user_path(folder)
    if not (path / "run.json").is_file():
        raise FileNotFoundError(f"{path} is not a run folder: it has no run.json. `berry-gym run --out` makes one.")
    record = read_json(path / "run.json", FORMAT)
    if not all(isinstance(record.get(key), kind) for key, kind in _RECORD_TYPES.items()) or not record["levels"]:
        raise damaged(path / "run.json")
    rows = _read_episodes(path / "episodes.csv", record)
    return StoredRun(path.absolute(), record, Result(rows, record["status"], record["stats"]))


@dataclass(frozen=True, repr=False)
class StoredRun:
    """A run folder, as `berry_gym.load` gives it. A checkpoint is a run folder with a saved agent and no episodes.

    A spreadsheet may have saved `episodes.csv`: sorted, with another separator, decimal commas, a byte-order mark or
    rounded seeds. The table is checked against `run.json`, except for `seconds` and the rewards of an unfinished run.
    To edit a JSON file on purpose, remove its `checksum`.

    Attributes:
        path: The folder.
        record: The content of `run.json`.
        result: The run's episodes, status and figures.
    """

    path: Path
    record: Json
    result: Result

    @property
    def episodes(self) -> pd.DataFrame:
        """A table with a row for each episode, as in `episodes.csv`."""
        return self.result.episodes

    @property
    def step(self) -> int | None:
        """For a checkpoint, the run's steps when it was saved. None for a run."""
        return self.record.get("step")

    def recording(self, episode: int = -1) -> Recording:
        """The data from which an episode can be replayed.

        Args:
            episode: Its number. Negative numbers count from the end.

        Returns:
            A named tuple of `env` (its description), `seed` and `actions`.

        Raises:
            ValueError: If a callback or a wrapper changed the env during the episode.
        """
        row = self._row(episode)
        if (row.episode, None) in self._interventions:
            raise ValueError(
                f"Episode {row.episode} of {self.path} cannot be replayed: intervene(), restore() or a wrapper's own "
                "steps changed the env during it. Replay another episode, or intervene between episodes."
            )
        assert row.seed is not None
        return Recording(self.env_of(episode), row.seed, self._actions(row))

    def env_of(self, episode: int = -1) -> Json:
        """The description of the env as it was at the start of an episode."""
        if self.step is not None:
            return self.record["levels"][0]
        row = self._row(episode)
        for since, env in reversed(self._interventions):
            if env is not None and since <= row.episode and self.result.rows[since].level == row.level:
                return env
        return self.record["levels"][row.level]

    def decisions(self, episode: int = -1) -> list[Reasons]:
        """The agent's reasons in each step of an episode. It is empty if the run kept none."""
        return self._line("decisions", self._row(episode)) if (self.path / "decisions.jsonl").exists() else []

    def why(self, step: int) -> Reasons:
        """The agent's reasons for its action at one step of the run.

        Args:
            step: The step's number in the whole run, from 1, as `on_step` counts it.

        Returns:
            The episode, the step in it, the action and the agent's reasons, each under a heading. The action has its
            name from the legend, such as "forward". In an env with no legend it is a number.

        Raises:
            ValueError: If the run has no such step, or was made without `decisions=True`.
        """
        step = whole("step", step, 1, self.result.steps)
        row, tick = self._place_of(step)
        decisions = self.decisions(row.episode)
        if not decisions:
            raise ValueError(f"{self.path} kept no decisions. Run with decisions=True, or with --decisions.")
        names = dict(enumerate(ACTIONS.get(self.record["levels"][row.level].get("movement"), ())))
        action = self._actions(row)[tick]
        named = [names.get(one, one) for one in action] if isinstance(action, list) else names.get(action, action)
        place = {"Episode": row.episode, "Step in the episode": tick + 1, "Action": named}
        return place | (decisions[tick] if tick < len(decisions) else {})

    @property
    def logs(self) -> dict[str, Path | str]:
        """Where each tracker logged the run: a folder, or an id on its server."""
        places = self.record.get("logs", {})
        return {name: (self.path / at).resolve() if (self.path / at).exists() else at for name, at in places.items()}

    def _place_of(self, step: int) -> tuple[EpisodeEnd, int]:
        """A step's episode, and its tick there. The copies of a batch play in rounds, and take each tick in turn."""
        rows = self.result.rows
        row = next(row for row in rows if step <= row.total_steps)
        copies = whole("copies", self.record["copies"][row.level]) if "copies" in self.record else 1
        level = [other for other in rows if other.level == row.level]
        first = level.index(row) // copies * copies
        together = level[first : first + copies]
        if len(together) < copies and together[-1] is rows[-1] and self.result.status not in ("finished", "stopped"):
            raise ValueError(f"The run broke off in the round of step {step}, and some of its episodes are not stored.")
        turns = ((one, tick) for tick in range(max(one.steps for one in together)) for one in together)
        steps_before = together[0].total_steps - together[0].steps
        return next(islice(((one, tick) for one, tick in turns if tick < one.steps), step - steps_before - 1, None))

    def _row(self, episode: int) -> EpisodeEnd:
        rows = self.result.rows
        if not -len(rows) <= episode < len(rows):
            held = f"episodes 0 to {len(rows) - 1}" if rows else "no finished episode"
            raise ValueError(f"There is no episode {episode}: {self.path} holds {held}.")
        return rows[episode]

    @cached_property
    def _interventions(self) -> list[tuple[int, Json | None]]:
        path = self.path / INTERVENTIONS
        # What follows the last newline is empty, or a partial line from a killed process.
        lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
        try:
            return [(int(entry["episode"]), entry["env"]) for entry in map(json.loads, lines)]
        except (ValueError, LookupError, TypeError):
            raise damaged(path) from None

    def _actions(self, row: EpisodeEnd) -> list[Action]:
        actions = self._line("actions", row)
        if len(actions) != row.steps:
            raise ValueError(f"{self.path} is damaged: it lacks the {row.steps} actions of episode {row.episode}.")
        return actions

    def _line(self, name: str, row: EpisodeEnd) -> list[Action]:
        with (self.path / f"{name}.jsonl").open("rb") as file, suppress(ValueError):
            if isinstance(steps := json.loads(next(islice(file, row.episode, None), b"")), list):
                return steps
        raise ValueError(f"{self.path} is damaged: it lacks the {row.steps} {name} of episode {row.episode}.")

    def check_replay(self, episode: int, reward: float) -> None:
        """Raise `ValueError` if the stored actions, played again, earned another `reward` than they did in the run."""
        row = self.result.rows[episode]
        if not same_reward(reward, row.reward):
            raise ValueError(
                f"Episode {row.episode} of {self.path} cannot be replayed: it earned {row.reward:g}, and its actions "
                f"earn {reward:g} on the bare env. A run does not store wrappers, nor what a callback did to the env. "
                "Run without whatever changes its rewards or its steps."
            )

    def load_agent(self, env: AnyEnv, **settings: object) -> Any:
        """Load the agent as it was last saved. This imports the class that `run.json` names.

        A `baselines.sb3_agent` is refused, because its files are pickles. Open `agent/model.zip` with SB3.

        Args:
            env: The env that the agent is to play.
            **settings: Passed on to the agent's `load`.

        Returns:
            The agent.

        Raises:
            ValueError: If the folder holds no saved agent, or `env` has other observations or actions than its run's.
        """
        name = self.record["agent"].get("name")
        # A process that is killed between the two renames of a save leaves only the earlier save.
        for folder in (self.path / "agent", self.path / ".agent.old"):
            if folder.is_dir():
                with opening(self.path):
                    agent = stored_class(name).load(folder, env, **settings)
                    if not hasattr(agent, "made_for"):  # `check_agent` checks an agent that has `made_for`.
                        self._check_legend(name, env)
                    return agent
        raise ValueError(f"{self.path} holds no saved agent: {name} cannot save itself, or the run was killed early.")

    def _check_legend(self, agent_name: str, env: AnyEnv) -> None:
        from berry_gym.envs.catalogue import rebuild

        if "world" in (level := self.record["levels"][0]):
            check_legend(agent_name, adapt(rebuild(level).unwrapped).legend, adapt(env.unwrapped).legend)

    def __repr__(self) -> str:
        worlds = ", ".join(dict.fromkeys(str(level["name"]) for level in self.record["levels"]))
        state = self.result if self.step is None else f"a checkpoint at step {self.step:,}"
        return f"{self.path.name}, {self.record['agent']['name']} on {worlds}, {state}"


@contextmanager
def opening(folder: str | os.PathLike[str]) -> Iterator[None]:
    """A context for reading an untrusted folder. It may name installed classes, but no code inside it is run.

    In this context no module is imported from inside `folder`, whether a stored record or a library asks for it.
    A record that lacks a part, or has one of the wrong type, gives an error that names the folder.
    """
    guard = _ImportGuard(user_path(folder).resolve())
    sys.meta_path.insert(0, guard)
    try:
        yield
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"{folder} may be damaged: reading it gave {type(error).__name__}: {error}") from error
    finally:
        sys.meta_path.remove(guard)


class _ImportGuard:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None) -> None:
        spec = PathFinder.find_spec(name, path)
        if spec is None or spec.origin is None:
            return
        origin = Path(spec.origin).absolute()
        if any(place.resolve() == self._folder for place in (*origin.parents, *origin.resolve().parents)):
            raise ImportError(
                f"{origin} is code inside the stored folder {self._folder}, and is not run. "
                "If you trust it, move it out of that folder.",
                name=name,
            )


def _read_episodes(path: Path, record: Json) -> list[EpisodeEnd]:
    """Read `episodes.csv`, also as a spreadsheet saves it, and check it against the `record` of `run.json`."""
    import pandas as pd

    try:
        text = path.read_text(encoding="utf-8-sig")
        if record["status"] == "running":
            text = text[: text.rfind("\n") + 1]  # What follows is a partial row from a killed process.
        table = pd.read_csv(io.StringIO(text), sep=None, engine="python", dtype=str, na_filter=False)
        if missing := [name for name in COLUMNS if name not in table]:
            raise ValueError(f"its first line lacks the column {missing[0]}")
        lines = [line for line in table[COLUMNS].fillna("").to_dict("records") if any(line.values())]
        rows = sorted((_parse_row(line, record["seed"]) for line in lines), key=lambda row: row.episode)
        _check_order(rows, len(record["levels"]))
        if record["status"] in ("finished", "stopped"):
            _check_summary(Result(rows), record)
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path} is damaged, or was changed: {error}. Restore it.") from None
    return rows


def _parse_row(line: Mapping[Hashable, str], run_seed: int) -> EpisodeEnd:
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


def _check_summary(result: Result, record: Json) -> None:
    summary = result.summary()
    for name in ("episodes", "steps", "mean_reward", "success_rate"):
        found = summary[name]
        if found is None or record[name] is None:
            agrees = plain(found) == record[name]  # JSON holds NaN as null.
        else:
            agrees = math.isclose(found, record[name], rel_tol=1e-6, abs_tol=1e-9)
        if not agrees:
            raise ValueError(f"it gives {name} {found}, and run.json says {record[name]}")
