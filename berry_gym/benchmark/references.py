"""The references that `compare` plays beside the agents in MetaBerry. Those of MetaLamps and MetaBlickets are exact."""

from __future__ import annotations

from berry_gym.agents.envs import AnyEnv, adapt
from berry_gym.agents.protocol import Transition
from berry_gym.play import STEP_ASIDE
from berry_gym.types import Observation

ROLES = {"eat_all": "eat_all", "eat_none": "eat_none", "oracle": "ceiling"}
"""For each reference that is played, the role under which its runs are stored."""


class EatsNothing:
    """Moves, and never uses anything."""

    def __init__(self, env: AnyEnv, *, seed: int) -> None:
        pass

    def act(self, observation: Observation, body: int = 0) -> int:
        return STEP_ASIDE

    def learn(self, transition: Transition) -> None:
        """It learns nothing."""


def reference_agents(env: AnyEnv) -> dict[str, str]:
    """By role, the agents that are played in this env besides the ends of the scale."""
    world = adapt(env).world
    if world is None or world.name != "MetaBerry":
        return {}
    return {"eat_all": "greedy", "eat_none": f"{__name__}:{EatsNothing.__name__}"}
