"""`berry-gym replay`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

from berry_gym.agents.registry import parse_settings
from berry_gym.cli.options import AsJson, opens_a_folder, print_json
from berry_gym.files import write_whole
from berry_gym.run.folder import read_run


@opens_a_folder
def replay(
    folder: Annotated[Path, typer.Argument(help="A run folder.")],
    episode: Annotated[int, typer.Option(help="From 0; the last by default.")] = -1,
    constants: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a constant.")
    ] = None,
    without: Annotated[list[str] | None, typer.Option(metavar="RULE", help="Switch a rule off.")] = None,
    do: Annotated[list[str] | None, typer.Option(metavar="VARIABLE=VALUE", help="Set a variable.")] = None,
    at: Annotated[int, typer.Option(help="The tick at which the changes take hold.")] = 0,
    policy: Annotated[bool, typer.Option("--policy", help="Let the saved agent play both, frozen.")] = False,
    gif: Annotated[Path | None, typer.Option(help="Write a GIF here, and print no maps.")] = None,
    html: Annotated[Path | None, typer.Option(help="Write a page to step through here, and print no maps.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show a stored episode again; with a change, beside what would have happened with the same noise and actions.

    Example: berry-gym replay out/first --without toxic --gif out/both.gif
    """
    from berry_gym.render.gif import gif_bytes
    from berry_gym.run.watch import watch
    from berry_gym.study.revisit import revisit
    from berry_gym.truth.changes import Change

    change = Change(
        constants=parse_settings(constants or ()),
        rules=dict.fromkeys(without or ()),
        variables=parse_settings(do or ()),
        at=at,
    )
    changed = change if constants or without or do else None
    if html and (changed or policy):
        raise ValueError("--html shows the episode as it was. For a change or --policy, use --gif.")
    if gif:
        _refuse_unless_gif(gif)
    if html:
        watch(folder, episode=episode).save(html)
    mode = "rgb_array" if gif else None if as_json or html else "ansi"
    frames, summary = revisit(read_run(folder), episode, changed, policy, mode)
    if gif:
        write_whole(gif, gif_bytes(frames))
    else:
        for frame in frames:
            print(frame)
    if as_json:
        print_json(summary)
    else:
        print("\n".join(f"{name.replace('_', ' ')}: {_shown(value)}" for name, value in summary.items()))


def _refuse_unless_gif(path: Path) -> None:
    if not path.exists():
        return
    if path.is_file():
        with path.open("rb") as file:
            if file.read(4) in (b"", b"GIF8"):
                return
    raise FileExistsError(f"{path} is not a GIF, and is not overwritten. Give --gif another name.")


def _shown(value: Any) -> str:
    if isinstance(value, dict):
        return f"reward {value['reward']:g} in {value['steps']} steps"
    return "never" if value is None else f"tick {value}"
