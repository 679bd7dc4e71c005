"""Where release 0.1 had the list of agents."""

from berry_gym.agents.registry import agent_names

__all__ = ["agent_names"]
