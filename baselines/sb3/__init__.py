"""Stable-Baselines3's algorithms as agents, and ways in for a user's own SB3 model."""

from baselines.sb3.bridge import from_sb3
from baselines.sb3.callback import sb3_callback
from baselines.sb3.dqn import DqnAgent
from baselines.sb3.ppo import PpoAgent, RecurrentPpoAgent

__all__ = ["DqnAgent", "PpoAgent", "RecurrentPpoAgent", "from_sb3", "sb3_callback"]
