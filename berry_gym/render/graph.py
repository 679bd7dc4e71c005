"""A causal graph as a drawing: causes on the left, rewards on the right, items and timers between."""

from __future__ import annotations

import math
from typing import Any

import networkx as nx

USE, CONTEXT, STATE, REWARD = "#e4e6eb", "#cfe8f7", "#ffe2bf", "#d7f0d5"
PLAIN, LINK = "#9aa0ab", "#c2255c"


def draw_graph(graph: nx.DiGraph, ax: Any = None) -> Any:
    """Draw on matplotlib axes, and return them. Context links are red, and `possible` edges are dashed."""
    if ax is None:
        import matplotlib.pyplot as plt

        _, ax = plt.subplots(figsize=(6.5, 4))
    ax.set(xlim=(-0.2, 1.2), ylim=(0, 1))
    ax.set_axis_off()
    nodes = [node for node in graph if graph.degree(node)]
    if not nodes:
        ax.text(0.5, 0.5, "no links", ha="center", color=PLAIN)
    columns = _columns(graph.subgraph(nodes))
    causes = columns[0] if columns else []
    between = [node for column in columns[1:-1] for node in column]
    place: dict[str, tuple[float, float]] = {}
    for depth, column in enumerate(columns):  # each opposite its parents, so that few edges cross
        column.sort(key=lambda n: -_mean([place[p][1] for p in graph.predecessors(n) if p in place]))
        x = depth / max(1, len(columns) - 1)
        place |= {node: (x, 1 - (row + 0.5) / len(column)) for row, node in enumerate(column)}
    boxes = {}
    for node, (x, y) in place.items():
        fill = USE if _is_use(node) else REWARD if node.startswith("reward") else CONTEXT if node in causes else STATE
        box = {"boxstyle": "round,pad=0.3", "facecolor": fill, "edgecolor": "#6b7280", "linewidth": 0.6}
        boxes[node] = ax.text(x, y, node, ha="center", va="center", size=8.5, bbox=box, zorder=3, parse_math=False)
    for parent, child, attributes in graph.edges(data=True):
        duration = attributes.get("duration") or attributes.get("delay")
        (x0, y0), (x1, y1) = place[parent], place[child]
        passed = [place[node] for node in between if min(x0, x1) < place[node][0] < max(x0, x1)]
        in_the_way = any(abs(y - y0 - (y1 - y0) * (x - x0) / (x1 - x0)) < 0.08 for x, y in passed)
        bend = 0.75 if x0 == x1 else math.copysign(0.2, y0 + y1 - 0.7) * in_the_way
        arrow = {
            "arrowstyle": "-|>",
            "color": PLAIN if _is_use(parent) or _is_use(child) else LINK,
            "linestyle": "dashed" if attributes.get("possible") else "solid",
            "connectionstyle": f"arc3,rad={bend}",
        }
        arrow |= {"patchA": boxes[parent].get_bbox_patch(), "patchB": boxes[child].get_bbox_patch()}
        ax.annotate(
            "", place[child], place[parent], arrowprops=arrow, zorder=4
        )  # after the boxes, whose edges it needs
        if duration:
            x, y = (x0 + x1) / 2, (y0 + y1) / 2
            label = {"facecolor": "white", "edgecolor": "none", "pad": 1}
            ax.text(
                x,
                y,
                f"{'after ' * ('delay' in attributes)}{duration:g} ticks",
                size=7.5,
                ha="center",
                va="center",
                bbox=label,
                zorder=5,
            )
    return ax


def _columns(graph: nx.DiGraph) -> list[list[str]]:
    """Causes first and ends last. Between them each node stands after its parents, and a cycle shares a column."""
    groups = nx.condensation(graph)
    ends = sorted(node for node in graph if not graph.out_degree(node))
    columns = [
        sorted(
            {node for group in generation for node in groups.nodes[group]["members"]}.difference(ends),
            key=lambda n: (not _is_use(n), n),
        )
        for generation in nx.topological_generations(groups)
    ]
    return [column for column in (*columns, ends) if column]


def _is_use(node: str) -> bool:
    return node.startswith(("use_", "enter_"))


def _mean(values: list[float]) -> float:
    return sum(values) / len(values) if values else 0.5
