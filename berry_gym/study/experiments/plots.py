"""A panel's figure: every run's value of each primary metric, and the curves."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from berry_gym.study.experiments.design import Panel
from berry_gym.study.experiments.findings import Findings
from berry_gym.study.figures import COLOURS, GREY
from berry_gym.study.statistics import mean_interval

_ENDS = {"random": ("#9ca3af", ":"), "oracle": ("#111111", ":")}
"""The floor and the ceiling."""
_FIRST = ("B", "C", "dyna-q", "regression", "A", "A-fair", "D")
"""These keep their colours from figure to figure."""
_SPARE = (*COLOURS[len(_FIRST) :], "#7f8c00", "#00a5a5")


def panel_figure(study: Findings, panel: Panel) -> Figure:
    groups = study.groups(panel)
    height = 0.8 + 0.22 * len(groups)
    figure = Figure(figsize=(10.5, height + 3.2 * bool(panel.curves)), layout="constrained")
    rows: Any = figure.subfigures(2, height_ratios=(height, 3.2)) if panel.curves else [figure]
    top, *bottom = rows
    looks = _looks(groups)
    for ax, metric in zip(
        top.subplots(1, len(panel.primary), sharey=True, squeeze=False)[0], panel.primary, strict=True
    ):
        for place, group in enumerate(groups):
            values = study.sample(panel, group, metric).dropna()
            scatter = np.random.default_rng(0).uniform(-0.25, 0.25, len(values))
            ax.plot(values, place + scatter, "o", color=looks[group][0], markersize=4, alpha=0.5, markeredgewidth=0)
            mean, low, high = mean_interval(values)
            ax.plot([low, high], [place, place], color="black", linewidth=1.3)
            ax.plot(mean, place, "|", color="black", markersize=10, markeredgewidth=1.5)
        ax.set(title=metric, ylim=(len(groups) - 0.4, -0.6))
        ax.set_yticks(range(len(groups)), [study.label(group) for group in groups])
        ax.tick_params(axis="y", length=0)
    for row in bottom:
        lines: dict[str, Any] = {}
        for ax, curve in zip(row.subplots(1, len(panel.curves), squeeze=False)[0], panel.curves, strict=True):
            lines |= _draw_curve(study, panel, ax, curve, looks)
        row.legend(lines.values(), lines.keys(), loc="outside lower center", ncols=max(1, min(len(lines), 6)))
    return figure


def _looks(groups: list[str]) -> dict[str, tuple[str, str]]:
    looks = {group: (COLOURS[n], "-") for n, group in enumerate(_FIRST)} | _ENDS
    spare = [*_SPARE, *(COLOURS[n] for n, group in enumerate(_FIRST) if group not in groups)]
    for n, group in enumerate(group for group in groups if group not in looks):
        kin = group.partition(" ")[0]
        looks[group] = (looks[kin][0], "--") if kin in _FIRST else (spare[n % len(spare)], "-")
    return {group: looks[group] for group in groups}


def _draw_curve(
    study: Findings, panel: Panel, ax: Any, curve: str, looks: dict[str, tuple[str, str]]
) -> dict[str, Any]:
    points, lines = study.curves[(study.curves.world == panel.setting.name) & (study.curves.curve == curve)], {}
    for group, (colour, dashes) in looks.items():
        by_tick = points[points.group == group].groupby("tick").value
        mean, error = by_tick.mean(), 1.96 * by_tick.sem().where(by_tick.count() >= 5)
        (lines[study.label(group)],) = ax.plot(mean.index, mean, color=colour, linestyle=dashes, linewidth=1.4)
        ax.fill_between(mean.index, mean - error, mean + error, color=colour, alpha=0.15, linewidth=0)
    if panel.setting.change:
        ax.axvline(panel.setting.change, color=GREY, linewidth=0.8)
    ax.set(title=curve, xlabel="tick")
    return lines
