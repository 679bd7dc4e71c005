"""Picks the planner that suits a world, and says so where neither does."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from baselines.oracle.rollouts import MAX_CELLS, Rollouts, beyond_rollouts
from baselines.oracle.scope import suits_tours
from baselines.oracle.tours import Tours
from berry_gym import Transition, View
from berry_gym.display import brief


class OracleAgent:
    """An agent that knows the rules and sees the whole map, but sees no hidden state and no coin that is to come.

    Of what is hidden it knows the odds, and what follows from all that it has seen and done in the episode.

    Args:
        env: One of berry-gym's envs. The oracle reads this env, and not the observations that it is given.
        seed: Not used. The same episode always gets the same play.
        ignore: Rules that it does not know of. The gap to the full oracle is what the world pays for knowing them.

    Raises:
        TypeError: If `env` is not one of berry-gym's.
        WorldError: If `ignore` names no rule of the world.
    """

    privileged = True
    prior_knowledge = "the whole map and the rules"
    __repr__ = brief
    _world: Any
    _planner: Tours | Rollouts
    _obstacle: str | None

    def __init__(self, env: Any, *, seed: int | None = None, ignore: str | Sequence[str] = ()) -> None:
        self.view: Any = getattr(env.unwrapped, "view", None)
        if not isinstance(self.view, View):
            raise TypeError("The oracle reads a world's rules, so it plays only berry-gym's own envs.")
        self._ignore = (ignore,) if isinstance(ignore, str) else tuple(ignore)
        self.settings = {"ignore": list(self._ignore)}
        self._world = None
        if self.cannot_plan:
            warnings.warn(f"The oracle cannot plan in {self._world.name}: {self.cannot_plan}.", stacklevel=2)

    @property
    def cannot_plan(self) -> str | None:
        """Why its play is no ceiling in the env's world, or None. It still plays as well as it can."""
        self._follow_world()
        return self._obstacle

    def act(self, observation: Any, body: int = 0) -> int:
        self._follow_world()
        return self._planner.act(body)

    def learn(self, transition: Transition) -> None:
        """It knows all already."""

    def end_episode(self) -> None:
        self._planner.plans.clear()

    @contextmanager
    def frozen(self) -> Iterator[None]:
        before = self._world, self._obstacle, self._planner, self._planner.plans
        self._planner.plans = {}
        try:
            yield
        finally:
            self._world, self._obstacle, self._planner, self._planner.plans = before

    def _follow_world(self) -> None:
        """Choose the planner anew if the world has changed, as by an intervention."""
        world = self.view.world
        if world is self._world:
            return
        self.view.reading(self._ignore)  # It names an unknown rule.
        is_simple = suits_tours(world)
        is_wide = world.size[0] * world.size[1] > MAX_CELLS
        self._obstacle = None if is_simple else beyond_rollouts(world, self._ignore)
        self._planner = (Tours if is_simple or is_wide else Rollouts)(self.view, self._ignore)
        self._world = world
