"""`berry-gym report`, and what `compare` and `study` share with it."""

from __future__ import annotations

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from berry_gym.cli.options import AsJson, opens_a_folder, print_json
from berry_gym.spelling import unknown

if TYPE_CHECKING:
    from berry_gym.study.report import Report

BACKENDS = ("joblib", "ray")
Out = Annotated[Path, typer.Option(help="A new folder, or one to resume or extend.")]
FirstSeed = Annotated[int, typer.Option(help="Tune below 1000, and publish from 1000 up.")]
Workers = Annotated[int | None, typer.Option(help="By default, one a core if memory allows.")]
Backend = Annotated[str, typer.Option(help="joblib for this machine's cores, or ray for a cluster.")]
Address = Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Of Ray's head node.")]


@opens_a_folder
def report(
    folder: Annotated[Path, typer.Argument(help="Of a comparison, an exam or a study.")], as_json: AsJson = False
) -> None:
    """Make a folder's page, figures and tables again from its stored results.

    Example: berry-gym report out/card
    """
    from berry_gym.study.stored import load

    stored = load(folder)
    if not hasattr(stored, "write"):
        raise ValueError(f"{folder} holds one run, which has no report. Try `berry-gym explain` or `berry-gym replay`.")
    stored.write()
    _show(stored, as_json)


def carry_out(work: Callable[[], Report], out: Path, backend: str, address: str | None, as_json: bool) -> None:
    if backend not in BACKENDS:
        raise ValueError(unknown("backend", backend, BACKENDS))
    if (backend == "ray") != (address is not None):
        raise ValueError("--backend ray and --address HOST:PORT go together. Give both, or neither.")
    try:
        done = work()
    except KeyboardInterrupt:
        print(f"Interrupted. Finished runs are kept in {out}, and the same command goes on from them.", file=sys.stderr)
        raise
    _show(done, as_json)
    if len(done.failures):
        raise typer.Exit(1)


def _show(done: Report, as_json: bool) -> None:
    page = done.path / "report.html"
    text, tables = done.summary()
    if as_json:
        tables["failures"] = done.failures
        print_json(
            {name: table.rename(columns=_key).to_dict("records") for name, table in tables.items()} | {"page": page}
        )
    else:
        print(f"{text}\nOpen {page}")
    for caution in done.cautions():
        print(f"warning: {caution}", file=sys.stderr)
    for (who, error), runs in done.failures.groupby([done.WHO, "error"]):
        print(f"error: {who} failed in {len(runs)} of its runs: {error}", file=sys.stderr)


def _key(heading: str) -> str:
    return heading.lower().replace(" ", "_")
