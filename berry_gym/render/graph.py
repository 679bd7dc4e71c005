"""A causal graph as a drawing: causes on the left, rewards on the right, items and timers between."""

from __future__ import annotations

from typing import TYPE_CHECKING

import networkx as nx
import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.transforms import Bbox

USE, CONTEXT, STATE, REWARD = "#e4e6eb", "#cfe8f7", "#ffe2bf", "#d7f0d5"
PLAIN, LINK = "#9aa0ab", "#c2255c"
Point = tuple[float, float]
BENDS = [0.0, *(sign * size for size in (0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.75) for sign in (1, -1))]
"""The curvatures that an edge may have, straightest first."""
CLEARANCE = 8
"""The distance, in points, that an edge keeps from the label of another node."""


def draw_graph(graph: nx.DiGraph, ax: Axes | None = None) -> Axes:
    """Draw a causal graph, with causes on the left and rewards on the right.

    Uses are grey, rewards green, other variables without a parent blue, and the rest orange. A latent variable is white
    with a dashed border. Edges from or to a use are grey, and the others red. An edge marked `possible` is dashed. The
    edges in `graph.graph["mark_links"]` are drawn too. Nodes without an edge are left out.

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
    graph = graph.copy()
    graph.add_edges_from(link for link in graph.graph.get("mark_links", ()) if all(map(graph.has_node, link)))
    nodes = [node for node in graph if graph.degree(node)]
    if not nodes:
        ax.text(0.5, 0.5, "no links", ha="center", color=PLAIN)
    columns = _columns(graph.subgraph(nodes))
    positions = _positions(graph, columns)
    boxes = {}
    for node, (x, y) in positions.items():
        fill = _fill(node, is_cause=not graph.in_degree(node))
        box = {"boxstyle": "round,pad=0.3", "facecolor": fill, "edgecolor": "#6b7280", "linewidth": 0.6}
        if graph.nodes[node].get("hidden"):
            box |= {"facecolor": "white", "linestyle": "dashed", "linewidth": 1.2}
        boxes[node] = ax.text(x, y, node, ha="center", va="center", size=8.5, bbox=box, zorder=3, parse_math=False)
    areas = {node: box.get_window_extent().padded(CLEARANCE * ax.figure.dpi / 72) for node, box in boxes.items()}
    for parent, child, attributes in graph.edges(data=True):
        start, end = positions[parent], positions[child]
        ends = ax.transData.transform([start, end])
        others = [area for node, area in areas.items() if node not in (parent, child)]
        bends = BENDS[1:] if graph.has_edge(child, parent) else BENDS  # Two straight edges would look like one.
        bend = min(bends, key=lambda each: _collisions(_curve(ends, each), others, ax.bbox))
        arrow = {
            "arrowstyle": "-|>",
            "color": PLAIN if _is_use(parent) or _is_use(child) else LINK,
            "linestyle": "dashed" if attributes.get("possible") else "solid",
            "connectionstyle": f"arc3,rad={bend}",
            "patchA": boxes[parent].get_bbox_patch(),
            "patchB": boxes[child].get_bbox_patch(),
        }
        ax.annotate("", end, start, arrowprops=arrow, zorder=4)  # It is drawn after the boxes, whose edges it needs.
        if ticks := attributes.get("duration") or attributes.get("delay"):
            label = f"after {ticks:g} ticks" if "delay" in attributes else f"{ticks:g} ticks"
            x, y = ax.transData.inverted().transform(_curve(ends, bend, points=4)[1])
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


def _curve(ends: np.ndarray, bend: float, points: int = 100) -> np.ndarray:
    """Points on matplotlib's "arc3" connection, which is a quadratic Bézier curve in pixels."""
    start, end = ends
    dx, dy = end - start
    control = (start + end) / 2 + bend * np.array([dy, -dx])
    t = np.linspace(0, 1, points)[:, None]
    return (1 - t) ** 2 * start + 2 * t * (1 - t) * control + t**2 * end


def _collisions(curve: np.ndarray, nodes: list[Bbox], frame: Bbox) -> int:
    """How many of the curve's points lie on a node or outside the frame."""
    return sum(area.count_contains(curve) for area in nodes) + len(curve) - frame.count_contains(curve)


def _columns(graph: nx.DiGraph) -> list[list[str]]:
    """Causes first and outcomes last. Between them each node stands after its parents, and a cycle shares a column."""
    groups = nx.condensation(graph)
    outcomes = {child for parent, child in graph.edges if _is_use(parent) or child.startswith("reward")}
    ends = sorted(node for node in outcomes if not graph.out_degree(node))
    columns = []
    for generation in nx.topological_generations(groups):
        members = {node for group in generation for node in groups.nodes[group]["members"]}.difference(ends)
        columns.append(sorted(members, key=lambda node: (not _is_use(node), node)))
    return [column for column in (*columns, ends) if column]


def _is_use(node: str) -> bool:
    return node.startswith(("use_", "enter_"))
