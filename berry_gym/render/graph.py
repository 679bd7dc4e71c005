"""A causal graph as a drawing: causes on the left, rewards on the right, items and timers between."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import networkx as nx

if TYPE_CHECKING:
    from matplotlib.axes import Axes

USE, CONTEXT, STATE, REWARD = "#e4e6eb", "#cfe8f7", "#ffe2bf", "#d7f0d5"
PLAIN, LINK = "#9aa0ab", "#c2255c"
Point = tuple[float, float]


def draw_graph(graph: nx.DiGraph, ax: Axes | None = None) -> Axes:
    """Draw a causal graph, with causes on the left and rewards on the right.

    Edges from or to a use are grey, and the others red. An edge marked `possible` is dashed. Nodes without an edge are
    left out.

    Args:
        graph: A graph such as `env.unwrapped.truth.graph()`.
        ax: The matplotlib axes to draw on. The default is a new figure.

    Returns:
        The axes.
    """
    if ax is None:
        import matplotlib.pyplot as plt

        _, ax = plt.subplots(figsize=(6.5, 4))
    ax.set(xlim=(-0.2, 1.2), ylim=(0, 1))
    ax.set_axis_off()
    nodes = [node for node in graph if graph.degree(node)]
    if not nodes:
        ax.text(0.5, 0.5, "no links", ha="center", color=PLAIN)
    columns = _columns(graph.subgraph(nodes))
    positions = _positions(graph, columns)
    boxes = {}
    for node, (x, y) in positions.items():
        fill = _fill(node, is_cause=node in columns[0])
        box = {"boxstyle": "round,pad=0.3", "facecolor": fill, "edgecolor": "#6b7280", "linewidth": 0.6}
        boxes[node] = ax.text(x, y, node, ha="center", va="center", size=8.5, bbox=box, zorder=3, parse_math=False)
    inner = [positions[node] for column in columns[1:-1] for node in column]
    for parent, child, attributes in graph.edges(data=True):
        start, end = positions[parent], positions[child]
        arrow = {
            "arrowstyle": "-|>",
            "color": PLAIN if _is_use(parent) or _is_use(child) else LINK,
            "linestyle": "dashed" if attributes.get("possible") else "solid",
            "connectionstyle": f"arc3,rad={_bend(start, end, inner)}",
            "patchA": boxes[parent].get_bbox_patch(),
            "patchB": boxes[child].get_bbox_patch(),
        }
        ax.annotate("", end, start, arrowprops=arrow, zorder=4)  # It is drawn after the boxes, whose edges it needs.
        if ticks := attributes.get("duration") or attributes.get("delay"):
            label = f"after {ticks:g} ticks" if "delay" in attributes else f"{ticks:g} ticks"
            x, y = (start[0] + end[0]) / 2, (start[1] + end[1]) / 2
            ground = {"facecolor": "white", "edgecolor": "none", "pad": 1}
            ax.text(x, y, label, size=7.5, ha="center", va="center", bbox=ground, zorder=5)
    return ax


def _positions(graph: nx.DiGraph, columns: list[list[str]]) -> dict[str, Point]:
    """Each node stands level with its parents, so that few edges cross."""
    positions: dict[str, Point] = {}

    def height_of_parents(node: str) -> float:
        heights = [positions[parent][1] for parent in graph.predecessors(node) if parent in positions]
        return sum(heights) / len(heights) if heights else 0.5

    for depth, column in enumerate(columns):
        x = depth / max(1, len(columns) - 1)
        for row, node in enumerate(sorted(column, key=height_of_parents, reverse=True)):
            positions[node] = x, 1 - (row + 0.5) / len(column)
    return positions


def _fill(node: str, is_cause: bool) -> str:
    if _is_use(node):
        return USE
    if node.startswith("reward"):
        return REWARD
    return CONTEXT if is_cause else STATE


def _bend(start: Point, end: Point, others: list[Point]) -> float:
    """An edge is straight, unless it stays in one column or would cross another node."""
    (x0, y0), (x1, y1) = start, end
    if x0 == x1:
        return 0.75
    passed = [(x, y) for x, y in others if min(x0, x1) < x < max(x0, x1)]
    if any(abs(y - y0 - (y1 - y0) * (x - x0) / (x1 - x0)) < 0.08 for x, y in passed):
        return math.copysign(0.2, y0 + y1 - 0.7)
    return 0.0


def _columns(graph: nx.DiGraph) -> list[list[str]]:
    """Causes first and ends last. Between them each node stands after its parents, and a cycle shares a column."""
    groups = nx.condensation(graph)
    ends = sorted(node for node in graph if not graph.out_degree(node))
    columns = []
    for generation in nx.topological_generations(groups):
        members = {node for group in generation for node in groups.nodes[group]["members"]}.difference(ends)
        columns.append(sorted(members, key=lambda node: (not _is_use(node), node)))
    return [column for column in (*columns, ends) if column]


def _is_use(node: str) -> bool:
    return node.startswith(("use_", "enter_"))
