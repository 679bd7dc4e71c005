"""Groups that understand nothing, to show which metrics can be won without understanding."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from berry_gym.agents.protocol import Transition, interface
from berry_gym.study.experiments.design import Group, Panel
from berry_gym.study.experiments.measures import MEASURES


class EatNone:
    """Walks at random, and uses nothing."""

    prior_knowledge = "none"

    def __init__(self, env: Any, *, seed: int) -> None:
        legend = interface(env).legend
        assert legend is not None
        self._moves = [number for number, name in enumerate(legend.actions) if name != "use"]
        self._rng = np.random.default_rng(seed)

    def act(self, observation: Any, body: int = 0) -> int:
        return self._moves[int(self._rng.random() * len(self._moves))]

    def learn(self, transition: Transition) -> None:
        """It learns nothing."""


EAT_ALL = Group("eat-all", "greedy:fair=true")
EAT_NONE = Group("eat-none", EatNone)
GREEDY = Group("greedy", "greedy")


def placebo_of(group: Group) -> Group:
    return replace(group, label=f"{group.label}, placebo", placebo=True)


def fools_of(panel: Panel) -> tuple[Group, ...]:
    """The three that do not learn have no model, so they stay out where only models are scored."""
    learner = panel.groups[0]
    if learner.agent is None:
        return ()
    if all(MEASURES[metric].needs_model for metric in panel.primary):
        return (placebo_of(learner),)
    return EAT_ALL, EAT_NONE, GREEDY, placebo_of(learner)
