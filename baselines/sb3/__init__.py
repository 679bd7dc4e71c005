"""Stable-Baselines3's algorithms as agents, and ways in for a user's own SB3 model."""
