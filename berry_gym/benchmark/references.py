"""The references that `compare` plays beside the agents in MetaBerry. Those of MetaLamps and MetaBlickets are exact."""

from __future__ import annotations

from berry_gym.agents.envs import AnyEnv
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


PLAYED_REFERENCES = {"MetaBerry": {"eat_all": "greedy", "eat_none": f"{__name__}:{EatsNothing.__name__}"}}
"""By world and role, the agents that are played besides the ends of the scale."""
