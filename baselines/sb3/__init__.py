"""Stable-Baselines3 as agents, in two ways.

`learner`, `dqn` and `ppo` are agents that learn from any step that they are given. `model` is the agent around an SB3
model that its own `learn` trains, before a comparison or in it.
"""
