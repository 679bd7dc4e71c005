"""`berry-gym explain`."""

from __future__ import annotations

from contextlib import ExitStack, closing
from pathlib import Path
from typing import Annotated, Any

import typer

from berry_gym.agents import optional
from berry_gym.cli.options import AsJson, opens_a_folder, print_json
from berry_gym.run.folder import read_run


@opens_a_folder
def explain(
    folder: Annotated[Path, typer.Argument(help="Of a run.")],
    step: Annotated[
        int | None, typer.Option(help="Say why it acted so at this step of a run with --decisions.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show what a stored agent learned, and its causal graph beside the true one.

    Example: berry-gym explain out/first
    """
    from berry_gym.envs.catalogue import rebuild

    stored = read_run(folder)
    if step is not None:
        (print_json if as_json else _print_reasons)(stored.why(step))
        return
    name, rows = stored.record["agent"]["name"], stored.result.rows
    with ExitStack() as stack:
        env = stack.enter_context(closing(rebuild(stored.record["levels"][rows[-1].level if rows else 0])))
        agent = stored.load_agent(env)
        stack.callback(optional.method(agent, "close"))
        learned = optional.causal_graph(agent)
        if learned is None and not optional.has(agent, "explain"):
            raise ValueError(f"{name} has neither explain() nor causal_graph(). `berry-gym replay` shows what it did.")
        text = optional.method(agent, "explain")()
        if rows and stored.env_of(-1) != stored.record["levels"][rows[-1].level]:  # A callback changed the rules.
            env = stack.enter_context(closing(rebuild(stored.env_of(-1))))
        graphs = {} if learned is None else _graphs(learned, env)
    if as_json:
        print_json({"agent": name, "explanation": text, **graphs})
    else:
        print("\n\n".join(filter(None, [f"{name}, after {stored.result.steps:,} steps", text, _side_by_side(graphs)])))


def _print_reasons(reasons: dict[str, Any]) -> None:
    for heading, value in reasons.items():
        print(f"{heading}:" + ("".join(f"\n  {line}" for line in value) if isinstance(value, list) else f" {value}"))


def _graphs(learned: Any, env: Any) -> dict[str, Any]:
    if not hasattr(env.unwrapped, "truth"):
        return {"learned": sorted(learned.edges)}
    from berry_gym.truth.grading import grade, possible_links

    true = env.unwrapped.truth.graph()
    marks = {name: getattr(grade(learned, true), name) for name in ("precision", "recall", "f1", "shd")}
    possible = sorted(possible_links(true))
    return {"learned": sorted(learned.edges), "true": sorted(true.edges), "possible": possible, "grade": marks}


def _side_by_side(graphs: dict[str, Any]) -> str:
    columns = [name for name in ("learned", "true") if name in graphs]
    if not columns:
        return ""
    links = {f"{edge[0]} -> {edge[1]}": edge for name in columns for edge in graphs[name]}
    table = [["Causal link", *columns]]
    table += [[link, *(_verdict(graphs, name, edge) for name in columns)] for link, edge in sorted(links.items())]
    width = max(len(row[0]) for row in table)
    lines = ["  ".join([row[0].ljust(width), *(cell.ljust(7) for cell in row[1:])]).rstrip() for row in table]
    if "grade" in graphs:
        lines.append("Context links: " + ", ".join(f"{name} {mark:.3g}" for name, mark in graphs["grade"].items()))
    return "\n".join(lines)


def _verdict(graphs: dict[str, Any], column: str, edge: tuple[str, str]) -> str:
    if column == "true" and edge in graphs["possible"]:
        return "possible"
    return "yes" if edge in graphs[column] else "no"
