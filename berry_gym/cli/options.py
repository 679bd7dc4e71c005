"""Options that several commands share."""

from __future__ import annotations

import json
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated

import typer

from berry_gym.run.folder import opening
from berry_gym.run.trackers import TRACKERS
from berry_gym.storage import plain, user_path

WORLD_HELP = "A short name in any letter case, any Gymnasium id, or module:NAME of your own world."
AGENT_HELP = "A name from `berry-gym list`, or module:Class. Settings follow a colon: dqn:gamma=0.95,batch_size=64."
Settings = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="A world argument; repeatable.")]
Log = Annotated[list[str] | None, typer.Option(metavar="NAME", help=f"{', '.join(TRACKERS)}; repeatable.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def print_json(value: object) -> None:
    print(json.dumps(plain(value), indent=1))


def opens_a_folder(command: Callable[..., None]) -> Callable[..., None]:
    """Decorate a command that reads a `folder`, so that it imports nothing from there, even as the working folder."""

    @wraps(command)
    def guarded(folder: Path, **options: object) -> None:
        folder = user_path(folder)
        with opening(folder):
            command(folder, **options)

    return guarded
