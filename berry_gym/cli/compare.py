"""`berry-gym compare`."""

from __future__ import annotations

from functools import partial
from typing import Annotated

import typer

from berry_gym.agents.registry import parse_settings
from berry_gym.bounds import whole
from berry_gym.cli.options import AGENT_HELP, WORLD_HELP, AsJson, Log, Settings
from berry_gym.cli.report import Address, Backend, FirstSeed, Out, Workers, carry_out


def compare(
    agent: Annotated[list[str], typer.Option(metavar="NAME", help=f"{AGENT_HELP} Repeatable.")],
    out: Out,
    world: Annotated[list[str] | None, typer.Option(metavar="NAME", help=f"{WORLD_HELP} Repeatable.")] = None,
    ability: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Repeatable. By default all, if no --world.")
    ] = None,
    seeds: Annotated[int, typer.Option(help="Runs of each agent on each world.")] = 5,
    first_seed: FirstSeed = 1000,
    steps: Annotated[int, typer.Option(help="Of training, in each run.")] = 20_000,
    episodes: Annotated[int, typer.Option(help="Held-out episodes that score each run.")] = 20,
    checkpoints: Annotated[int, typer.Option(help="Also score each run at its start and after so many stretches.")] = 0,
    copies: Annotated[int, typer.Option(help="Of the world, among which a run's steps are shared.")] = 1,
    log: Log = None,
    settings: Settings = None,
    workers: Workers = None,
    backend: Backend = "joblib",
    address: Address = None,
    as_json: AsJson = False,
) -> None:
    """Train agents alike and write their scorecard. The status is 1 if any run failed.

    Example: berry-gym compare --agent nars --agent dqn --world berry-small --seeds 5 --steps 20000 --out out/card
    """
    from berry_gym.study.scorecard.compare import compare as run_comparison

    work = partial(
        run_comparison,
        agent,
        world or (),
        abilities=ability or (),
        seeds=range(first_seed, first_seed + whole("seeds", seeds)),
        steps=steps,
        episodes=episodes,
        arguments=parse_settings(settings or ()),
        out=out,
        workers=workers,
        address=address,
        checkpoints=checkpoints,
        copies=copies,
        log=log or (),
    )
    carry_out(work, out, backend, address, as_json)
