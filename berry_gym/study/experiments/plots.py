"""A panel's figures: every run's value of each primary metric, and the curves."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from berry_gym.study.experiments.design import Panel
from berry_gym.study.experiments.findings import Findings
from berry_gym.study.figures import GREY, add_legend, column_figure, look
from berry_gym.study.statistics import mean_interval

Looks = dict[str, dict[str, Any]]
_ENDS: Looks = {"random": {"color": "#9ca3af", "linestyle": ":"}, "oracle": {"color": "#111111", "linestyle": ":"}}
"""The floor and the ceiling."""
_FIRST = ("B", "C", "dyna-q", "regression", "A", "A-fair", "D")
"""These keep their looks from figure to figure."""


def panel_figures(study: Findings, panel: Panel) -> list[Figure]:
    groups = study.groups(panel)
    order = [*_FIRST, *(group for group in groups if group not in _FIRST and group not in _ENDS)]
    looks = {group: _ENDS.get(group) or look(order.index(group)) for group in groups}
    return [
        *(_runs_figure(study, panel, metric, looks) for metric in panel.primary),
        *(_curve_figure(study, panel, curve, looks) for curve in panel.curves),
    ]


def _runs_figure(study: Findings, panel: Panel, metric: str, looks: Looks) -> Figure:
    figure, ax = column_figure(0.6 + 0.2 * len(looks))
    for place, group in enumerate(looks):
        values = study.sample(panel, group, metric).dropna()
        scatter = np.random.default_rng(0).uniform(-0.25, 0.25, len(values))
        ax.plot(values, place + scatter, "o", color=looks[group]["color"], markersize=3, alpha=0.5, markeredgewidth=0)
        mean, low, high = mean_interval(values)
        ax.plot([low, high], [place, place], color="black", linewidth=1.3)
        ax.plot(mean, place, "|", color="black", markersize=10, markeredgewidth=1.5)
    ax.set(title=metric, ylim=(len(looks) - 0.4, -0.6))
    ax.set_yticks(range(len(looks)), [study.label(group) for group in looks])
    ax.tick_params(axis="y", length=0)
    return figure


def _curve_figure(study: Findings, panel: Panel, curve: str, looks: Looks) -> Figure:
    figure, ax = column_figure(2.3)
    points = study.curves[(study.curves.world == panel.setting.name) & (study.curves.curve == curve)]
    lines = {}
    for group, own in looks.items():
        by_tick = points[points.group == group].groupby("tick").value
        mean = by_tick.mean()
        error = 1.96 * by_tick.sem().where(by_tick.count() >= 5)
        (lines[study.label(group)],) = ax.plot(mean.index, mean, markevery=1 + len(mean) // 8, **own)
        ax.fill_between(mean.index, mean - error, mean + error, color=own["color"], alpha=0.15, linewidth=0)
    if panel.setting.change:
        ax.axvline(panel.setting.change, color=GREY, linewidth=0.8)
    ax.set(title=curve, xlabel="tick")
    add_legend(figure, lines)
    return figure
