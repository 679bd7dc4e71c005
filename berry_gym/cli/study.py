"""`berry-gym study`."""

from __future__ import annotations

from functools import partial
from typing import Annotated

import typer

from berry_gym.cli.options import AGENT_HELP, AsJson
from berry_gym.cli.report import Address, Backend, FirstSeed, Out, Workers, carry_out


def study(
    out: Out,
    experiment: Annotated[list[int] | None, typer.Option(help="0 to 7; repeatable. By default, all.")] = None,
    runs: Annotated[int | None, typer.Option(help="For each group.  [default: 64]")] = None,
    slow_runs: Annotated[int | None, typer.Option(help="For oracle, neural and NARS groups.  [default: 3]")] = None,
    quick: Annotated[bool, typer.Option("--quick", help="Short for --runs 3 --slow-runs 0: under-powered.")] = False,
    agent: Annotated[list[str] | None, typer.Option(help=f"A group to add; repeatable. {AGENT_HELP}")] = None,
    first_seed: FirstSeed = 1000,
    blocks: Annotated[int, typer.Option(help="Repeats the study, each time on seeds that are 1000 higher.")] = 1,
    workers: Workers = None,
    backend: Backend = "joblib",
    address: Address = None,
    as_json: AsJson = False,
) -> None:
    """Run the causal-reasoning study and write its report. The status is 1 if any run failed.

    Example: berry-gym study --quick --out out/study
    """
    from berry_gym.study.experiments.execution import plan_study

    if runs is None:
        runs = 3 if quick else 64
    if slow_runs is None:
        slow_runs = 0 if quick else 3
    out = out.absolute()  # An agent may change the working folder.
    plan = plan_study(experiment or (), agent or (), runs, slow_runs, first_seed, blocks)
    carry_out(partial(plan.carry_out, out, workers, address), out, backend, address, as_json)
