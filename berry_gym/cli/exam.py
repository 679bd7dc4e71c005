"""`berry-gym exam`."""

from __future__ import annotations

from functools import partial
from typing import Annotated

import typer

from berry_gym.bounds import whole
from berry_gym.cli.options import AGENT_HELP, AsJson
from berry_gym.cli.report import Address, Backend, FirstSeed, Out, Workers, carry_out

TASK_HELP = "A name from `berry-gym list`, or module:NAME of your own. Repeatable. By default, all eight."


def exam(
    agent: Annotated[list[str], typer.Option(metavar="NAME", help=f"{AGENT_HELP} Repeatable.")],
    out: Out,
    task: Annotated[list[str] | None, typer.Option(metavar="NAME", help=TASK_HELP)] = None,
    seeds: Annotated[int, typer.Option(help="Runs of each agent on each task.")] = 32,
    first_seed: FirstSeed = 1000,
    budget: Annotated[int, typer.Option(help="Multiplies the training.")] = 1,
    observation: Annotated[str, typer.Option(help="What agents get: objects, grid, pixels or text.")] = "objects",
    workers: Workers = None,
    backend: Backend = "joblib",
    address: Address = None,
    as_json: AsJson = False,
) -> None:
    """Have agents sit tasks of causal reasoning that shortcuts fail. The status is 1 if any run failed.

    Example: berry-gym exam --agent q --agent my_agent:Mine --out out/exam
    """
    from berry_gym.study.examination.plan import exam as run_exam

    numbers = range(first_seed, first_seed + whole("seeds", seeds))
    work = partial(
        run_exam,
        agent,
        task,
        seeds=numbers,
        budget=budget,
        observation=observation,
        out=out,
        workers=workers,
        address=address,
    )
    carry_out(work, out, backend, address, as_json)
