"""Stable-Baselines3 as agents.

- `dqn` and `ppo` are the built-in agents. They share `learner`, and learn from any step that they are given.
- `model` wraps a trained model as an agent (`from_sb3`). `stock` trains any SB3 class unchanged (`sb3_agent`).
- `preprocessing` and `vec_wrappers` apply Gymnasium's and SB3's wrappers inside an agent.
- `replay` feeds given steps to an off-policy model, and `callback` runs our callbacks inside SB3's `learn`.
"""
