"""Picks the planner that suits a world, and says so where neither does."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from baselines.oracle.lookahead import Lookahead, beyond_lookahead
from baselines.oracle.tours import Tours, suits_tours
from berry_gym import Transition, View
from berry_gym.display import brief


class OracleAgent:
    """Plans a few uses ahead by the true rules: by short tours where uses show their worth, or by playing ahead.

    `ignore` names rules that it does not know of: the gap to the full oracle is what a world pays for them.
    """

    privileged = True
    prior_knowledge = "the whole map and the rules"
    __repr__ = brief
    _world: Any
    _planner: Tours | Lookahead
    _obstacle: str | None

    def __init__(self, env: Any, *, seed: int | None = None, ignore: str | Sequence[str] = ()) -> None:
        self.view: Any = getattr(env.unwrapped, "view", None)
        if not isinstance(self.view, View):
            raise TypeError("The oracle reads a world's rules, so it plays only berry-gym's own envs.")
        self._ignore = (ignore,) if isinstance(ignore, str) else tuple(ignore)
        self.settings = {"ignore": list(self._ignore)}
        self._truth = env.unwrapped.truth
        self._choose_planner()
        self.cannot_plan = self._obstacle
        """Why its play is no ceiling in this world, or None. It still plays as well as it can."""
        if self.cannot_plan:
            warnings.warn(f"The oracle cannot plan in {self._world.name}: {self.cannot_plan}.", stacklevel=2)

    def act(self, observation: Any, body: int = 0) -> int:
        if self.view.world is not self._world:
            self._choose_planner()
        return self._planner.act(body)

    def learn(self, transition: Transition) -> None:
        """It knows all already."""

    def end_episode(self) -> None:
        self._planner.plans.clear()

    @contextmanager
    def frozen(self) -> Iterator[None]:
        before = self._world, self._planner, self._planner.plans
        self._planner.plans = {}
        try:
            yield
        finally:
            self._world, self._planner, self._planner.plans = before

    def _choose_planner(self) -> None:
        self._world = self.view.world
        self.view.reading(self._ignore)  # It names an unknown rule.
        self._obstacle = None
        if suits_tours(self._world):
            self._planner = Tours(self.view, self._ignore)
            return
        try:
            graph = self._truth.graph(hidden=True)
            self._obstacle = beyond_lookahead(self.view, graph)
        except ValueError as error:
            self._obstacle = str(error).rstrip(".")
        self._planner = Tours(self.view, self._ignore) if self._obstacle else Lookahead(self.view, self._ignore, graph)
