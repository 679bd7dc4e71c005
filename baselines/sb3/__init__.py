"""Stable-Baselines3 as agents.

`dqn` and `ppo` are ours, on `learner`: they learn from any step that they are given. `model` is the agent around a
trained model, and `stock` trains any SB3 class as it comes. `replay` feeds given steps to `dqn` and to a stock class.
"""
