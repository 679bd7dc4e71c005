"""The commands that make a folder of many runs: compare, exam, study and report."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import berry_gym
from berry_gym.agents.registry import parse_settings
from berry_gym.cli.runs import AGENT_HELP, WORLD_HELP, AsJson, Log, Settings, opens_a_folder, print_json
from berry_gym.storage import user_path
from berry_gym.validation import unknown, whole

if TYPE_CHECKING:
    from berry_gym.benchmark.report import Report

BACKENDS = ("joblib", "ray")
Out = Annotated[Path, typer.Option(help="A new folder, or one to resume or extend.")]
OptionalOut = Annotated[Path | None, typer.Option(help="A new folder, or one to resume or extend. By default, none.")]
FirstSeed = Annotated[int, typer.Option(help="Tune below 1000, and publish from 1000 up.")]
Workers = Annotated[int | None, typer.Option(help="Processes. By default one per core, if memory allows.")]
Backend = Annotated[str, typer.Option(help="joblib for this machine's cores, or ray for a cluster.")]
Address = Annotated[str | None, typer.Option(metavar="HOST:PORT", help="The address of Ray's head node.")]
SHIFT_HELP = (
    "Train in one world and test in another: confounder-broken, confounder-reversed, confounder-perfect, larger-map, "
    "meta-berry-test, meta-berry-ood, the same of meta-lamps and meta-blickets, or module:NAME of a Shift. Repeatable."
)
TASK_HELP = "A name from `berry-gym list`, or module:NAME of your own. Repeatable. By default, all of them."


def compare(
    agent: Annotated[list[str], typer.Option(metavar="NAME", help=f"{AGENT_HELP} Repeatable.")],
    out: OptionalOut = None,
    world: Annotated[list[str] | None, typer.Option(metavar="NAME", help=f"{WORLD_HELP} Repeatable.")] = None,
    ability: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Repeatable. By default all, if no --world or --shift.")
    ] = None,
    shift: Annotated[list[str] | None, typer.Option(metavar="NAME", help=SHIFT_HELP)] = None,
    seeds: Annotated[int, typer.Option(help="Runs of each agent on each world.")] = 5,
    first_seed: FirstSeed = 1000,
    steps: Annotated[int, typer.Option(help="Training steps in each run.")] = 20_000,
    episodes: Annotated[int, typer.Option(help="Held-out episodes that score each run.")] = 20,
    checkpoints: Annotated[
        int, typer.Option(help="Also score each run at its start and at this many even intervals.")
    ] = 0,
    copies: Annotated[int, typer.Option(help="Train on a vector env of this many copies.")] = 1,
    diagnose: Annotated[
        bool, typer.Option("--diagnose", help="Find which variables move each agent's choice.")
    ] = False,
    keep_models: Annotated[bool, typer.Option("--keep-models", help="Save each trained agent in OUT/models.")] = False,
    log: Log = None,
    settings: Settings = None,
    workers: Workers = None,
    backend: Backend = "joblib",
    address: Address = None,
    as_json: AsJson = False,
) -> None:
    """Train agents with the same budget and score them.

    The exit status is 1 if any run failed.

    Example: berry-gym compare --agent nars --agent dqn --world berry-small --seeds 5 --steps 20000 --out out/card
    """
    work = partial(
        berry_gym.compare,
        agent,
        world or (),
        abilities=ability or (),
        shifts=shift or (),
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
        diagnose=diagnose,
        keep_models=keep_models,
    )
    _run_and_show(work, out, backend, address, as_json)


def exam(
    agent: Annotated[list[str], typer.Option(metavar="NAME", help=f"{AGENT_HELP} Repeatable.")],
    out: OptionalOut = None,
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
    """Test agents on causal reasoning and generalisation.

    The exit status is 1 if any run failed.

    Example: berry-gym exam --agent q --agent my_agent:Mine --out out/exam
    """
    work = partial(
        berry_gym.exam,
        agent,
        task,
        seeds=range(first_seed, first_seed + whole("seeds", seeds)),
        budget=budget,
        observation=observation,
        out=out,
        workers=workers,
        address=address,
    )
    _run_and_show(work, out, backend, address, as_json)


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
    """Run the causal-reasoning study and write its report.

    The exit status is 1 if any run failed.

    Example: berry-gym study --quick --out out/study
    """
    from berry_gym.study.execution import plan_study

    if runs is None:
        runs = 3 if quick else 64
    if slow_runs is None:
        slow_runs = 0 if quick else 3
    out = user_path(out).absolute()  # An agent may change the working folder.
    plan = plan_study(experiment or (), agent or (), runs, slow_runs, first_seed, blocks)
    _run_and_show(partial(plan.run, out, workers, address), out, backend, address, as_json)


@opens_a_folder
def report(
    folder: Annotated[Path, typer.Argument(help="The folder of a comparison, an exam or a study.")],
    as_json: AsJson = False,
) -> None:
    """Rebuild a folder's report from its stored results.

    Example: berry-gym report out/card
    """
    stored = berry_gym.load(folder)
    if not hasattr(stored, "write"):
        raise ValueError(f"{folder} holds one run, which has no report. Try `berry-gym explain` or `berry-gym replay`.")
    stored.write()
    _show(stored, as_json)


def _run_and_show(
    work: Callable[[], Report], out: Path | None, backend: str, address: str | None, as_json: bool
) -> None:
    if backend not in BACKENDS:
        raise ValueError(unknown("backend", backend, BACKENDS))
    if (backend == "ray") != (address is not None):
        raise ValueError("--backend ray and --address HOST:PORT go together. Give both, or neither.")
    try:
        done = work()
    except KeyboardInterrupt:
        kept = f"Finished runs are kept in {out}, and the same command goes on from them."
        print(f"Interrupted. {kept if out else 'Without --out, no run is kept.'}", file=sys.stderr)
        raise
    _show(done, as_json)
    if len(done.failures):
        raise typer.Exit(1)


def _show(done: Report, as_json: bool) -> None:
    from berry_gym.benchmark.tables import for_terminal

    page = done.path and done.path / "report.html"
    text, tables = done.summary()
    if as_json:
        tables["failures"] = done.failures
        records = {name: table.rename(columns=_json_key).to_dict("records") for name, table in tables.items()}
        notes = [*done.notes(), *done.folder_warnings, *done.cautions()]
        print_json({**records, "notes": notes, "page": page})
    else:
        print(for_terminal(text) + (f"\nOpen {page}" if page else ""))
    for caution in done.cautions():
        print(f"warning: {caution}", file=sys.stderr)
    for (who, error), runs in done.failures.groupby([done.AGENT_KEY, "error"]):
        print(f"error: {who} failed in {len(runs)} of its runs: {error}", file=sys.stderr)


def _json_key(heading: str) -> str:
    return heading.lower().replace(" ", "_")
