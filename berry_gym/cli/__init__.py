"""The `berry-gym` command. It parses and prints, and is the one place where an error becomes a line of text."""

from __future__ import annotations

import os
import sys
import warnings
from pathlib import Path
from typing import Annotated

import typer

from berry_gym import __version__
from berry_gym.cli.benchmarks import compare, exam, report, study
from berry_gym.cli.runs import diagnose, explain, listing, play, replay, run

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command("list")(listing)
for command in (play, run, replay, explain, diagnose, compare, exam, study, report):
    app.command()(command)


@app.callback(invoke_without_command=True)
def _top(
    context: typer.Context, version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False
) -> None:
    """Grid worlds with known causal rules, a NARS agent to play them, and baselines to compare it with.

    Results go to stdout. Progress, warnings and errors go to stderr. The exit status is 1 after an error, 2 for a wrong
    option, and 130 after Ctrl-C. Set BERRY_GYM_TRACEBACK=1 to see an error's traceback.

    To use your own world or agent, write module:NAME. The module may be on Python's path or in the working folder.
    """
    if version or context.invoked_subcommand is None:
        print(__version__ if version else context.get_help())
        raise typer.Exit


def main(arguments: list[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    # `module:NAME` finds a file in the working folder. It comes last, so that no file there hides a library.
    sys.path.append(str(Path.cwd()))
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            return app(arguments, prog_name="berry-gym", standalone_mode=False) or 0
    except (KeyboardInterrupt, typer.Abort):
        return 130
    except Exception as error:
        if os.environ.get("BERRY_GYM_TRACEBACK"):
            raise
        print(f"error: {_explained(error)}", file=sys.stderr)
        return getattr(error, "exit_code", 1)


def _explained(error: Exception) -> str:
    if hasattr(error, "format_message"):
        return f"{' '.join(error.format_message().split())} See --help."
    if isinstance(error, ValueError | TypeError | OSError | ImportError | RuntimeError) and str(error):
        return str(error)
    return f"{type(error).__name__}: {error} (BERRY_GYM_TRACEBACK=1 shows where)"


def _show_warning(message: object, *_: object, **__: object) -> None:
    print(f"warning: {message}", file=sys.stderr)
