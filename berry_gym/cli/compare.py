"""`berry-gym compare` and `berry-gym report`."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from berry_gym.cli.options import AGENT_HELP, WORLD_HELP, AsJson, Settings, opens_a_folder, print_json
from berry_gym.cli.study import show as show_study
from berry_gym.run.registry import parse_settings
from berry_gym.run.seeds import whole
from berry_gym.study.stored import load


def compare(
    agent: Annotated[list[str], typer.Option(metavar="NAME", help=f"{AGENT_HELP} Repeatable.")],
    out: Annotated[Path, typer.Option(help="A new folder, or one to resume or extend.")],
    world: Annotated[list[str] | None, typer.Option(metavar="NAME", help=f"{WORLD_HELP} Repeatable.")] = None,
    ability: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Repeatable. By default all, if no --world.")
    ] = None,
    seeds: Annotated[int, typer.Option(help="Runs of each agent on each world.")] = 5,
    first_seed: Annotated[int, typer.Option(help="Tune below 1000, and publish from 1000 up.")] = 1000,
    steps: Annotated[int, typer.Option(help="Of training, in each run.")] = 20_000,
    episodes: Annotated[int, typer.Option(help="Held-out episodes that score each run.")] = 20,
    settings: Settings = None,
    workers: Annotated[int | None, typer.Option(help="By default, one a core if memory allows.")] = None,
    as_json: AsJson = False,
) -> None:
    """Train agents alike and write their scorecard. The status is 1 if any run failed.

    Example: berry-gym compare --agent nars --agent dqn --world berry-small --seeds 5 --steps 20000 --out out/card
    """
    from berry_gym.study.compare import compare as run_comparison

    try:
        card = run_comparison(
            agent,
            world or (),
            abilities=ability or (),
            seeds=range(first_seed, first_seed + whole("seeds", seeds)),
            steps=steps,
            episodes=episodes,
            arguments=parse_settings(settings or ()),
            out=out,
            workers=workers,
        )
    except KeyboardInterrupt:
        print(f"Interrupted. Finished runs are kept in {out}, and the same command goes on from them.", file=sys.stderr)
        raise
    _show(card, as_json)
    if len(card.failures):
        raise typer.Exit(1)


@opens_a_folder
def report(
    folder: Annotated[Path, typer.Argument(help="Of a comparison or a study.")], as_json: AsJson = False
) -> None:
    """Make a folder's page, figures and tables again from its stored results.

    Example: berry-gym report out/card
    """
    card = load(folder)
    if not hasattr(card, "write"):
        raise ValueError(f"{folder} holds one run, which has no report. Try `berry-gym explain` or `berry-gym replay`.")
    card.write()
    (show_study if hasattr(card, "experiments") else _show)(card, as_json)


def _show(card: Any, as_json: bool) -> None:
    page = card.path / "report.html"
    if as_json:
        print_json({name: getattr(card, name).to_dict("records") for name in ("scores", "failures")} | {"page": page})
    else:
        print(f"{card.to_markdown()}\n\n0 is random and 1 is the oracle; 95% intervals in brackets. Open {page}")
    for (agent, error), runs in card.failures.groupby(["agent", "error"]):
        print(f"error: {agent} failed in {len(runs)} of its runs: {error}", file=sys.stderr)
