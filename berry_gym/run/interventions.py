"""Notices what callbacks and wrappers do to a run's env, which a seed and a list of actions cannot replay."""

from __future__ import annotations

from typing import Any

from gymnasium.vector import SyncVectorEnv

from berry_gym.arenas.envs import world_of
from berry_gym.run.record import describe_env


class InterventionMonitor:
    """Follows one env, or the copies of one vector env, from episode to episode."""

    def __init__(self, env: Any, description: dict[str, Any]) -> None:
        core = getattr(env, "unwrapped", env)
        self._env = env
        self._copies = [copy.unwrapped for copy in core.envs] if isinstance(core, SyncVectorEnv) else [core]
        self._world = world_of(env)
        self._view = core.view if self._world is not None and not hasattr(core, "num_envs") else None
        self._count = 0
        self.description = description
        """Of the env, as it was when the latest episode began."""

    def begin_episode(self) -> bool:
        """Call it before the reset. Returns whether the world has changed since the last call."""
        self._count = self._interventions()
        if (world := world_of(self._env)) is self._world:
            return False
        self._world = world
        earlier = self.description
        self.description = describe_env(self._env)
        return self.description != earlier

    def has_intervened(self, steps: int) -> bool:
        """Whether something besides its `steps` actions has had a part in the episode under way."""
        if self._view is not None and self._view.tick != steps:  # It was rewound, or a wrapper took steps of its own.
            return True
        count = self._interventions()
        # Separate copies can be changed one by one, and the description is of the first.
        copies_differ = count > 0 and any(world_of(copy) != self._world for copy in self._copies[1:])
        return count != self._count or copies_differ

    def _interventions(self) -> int:
        return sum(getattr(copy, "interventions", 0) for copy in self._copies)
