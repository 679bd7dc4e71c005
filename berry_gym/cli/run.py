"""`berry-gym run`."""

from __future__ import annotations

import sys
from contextlib import ExitStack, closing, redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from berry_gym.agents import optional
from berry_gym.agents.registry import make_agent, parse_settings
from berry_gym.cli.options import AGENT_HELP, WORLD_HELP, AsJson, Log, Settings, print_json
from berry_gym.run.folder import refuse_if_used
from berry_gym.run.runner import Runner
from berry_gym.run.trackers import tracker_called


def run(
    world: Annotated[str, typer.Argument(help=WORLD_HELP)],
    agent: Annotated[str, typer.Option(help=AGENT_HELP)] = "nars",
    episodes: Annotated[int | None, typer.Option(help="50 by default.")] = None,
    steps: Annotated[int | None, typer.Option(help="A budget of steps, in place of --episodes.")] = None,
    max_steps: Annotated[int | None, typer.Option(help="End each episode here, before the world's limit.")] = None,
    seed: Annotated[int, typer.Option(help="Of the maps and the agent.")] = 0,
    out: Annotated[Path | None, typer.Option(help="A new folder for the record and the saved agent.")] = None,
    settings: Settings = None,
    log: Log = None,
    decisions: Annotated[bool, typer.Option("--decisions", help="Keep the agent's reason for each action.")] = False,
    as_json: AsJson = False,
) -> None:
    """Let one agent learn one world.

    Example: berry-gym run berry-small --agent nars:view_radius=5 --episodes 20 --out out/first
    """
    from berry_gym.envs.catalogue import make_world

    loggers = [tracker_called(name) for name in dict.fromkeys(log or ())]
    if out is not None:
        refuse_if_used(out)
    with ExitStack() as stack:
        # What agents and trackers print must not get into the results.
        stack.enter_context(redirect_stdout(sys.stderr))
        env = stack.enter_context(closing(make_world(world, **parse_settings(settings or ()))))
        trackers = [logger() for logger in loggers]
        runner = Runner(env, make_agent(agent, env, seed=seed))
        stack.callback(optional.method(runner.agent, "close"))
        try:
            runner.run(
                episodes, steps=steps, max_steps=max_steps, seed=seed, out=out, callbacks=trackers, decisions=decisions
            )
        except KeyboardInterrupt:
            if runner.result.status != "interrupted":
                raise
        except OSError as error:
            if runner.save_error is None or error.__cause__ is not runner.save_error:
                raise
    result = runner.result
    privileged = optional.is_privileged(runner.agent)
    if as_json:
        print_json({"agent": agent, "privileged": privileged, **result.summary(), "out": out})
    else:
        print(f"{agent}{' (privileged)' if privileged else ''} {result}")
        if out is not None and runner.save_error is None:
            print(f"Stored in {out}")
    if runner.save_error is not None:
        raise OSError(f"The episodes are in {out}, but the agent's final state is not: {runner.save_error}")
    if result.status == "interrupted":
        raise typer.Exit(130)
