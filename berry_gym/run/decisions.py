"""Notes an agent's reasons for each action, for the viewer and the run folder."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from berry_gym.agents import optional
from berry_gym.agents.protocol import Transition
from berry_gym.files import plain

Reasons = dict[str, Any]
"""Under each heading, a line of text or a list of lines."""


class Decisions:
    """A listener. It comes first, so that it asks before the agent has learned from the step."""

    def __init__(self, agent: object, bodies: int = 1) -> None:
        """It notes the first `bodies` of them."""
        self.by_body: dict[int, list[Reasons]] = defaultdict(list)
        self._reasons = optional.method(agent, "reasons")
        self._bodies = bodies

    def act(self, observation: Any, body: int = 0) -> int:
        raise NotImplementedError("It only listens.")

    def learn(self, transition: Transition) -> None:
        if transition.body < self._bodies:
            self.by_body[transition.body].append(plain(self._reasons(transition.body) or {}))
