"""The envs: the engine behind the Gymnasium, vector, PettingZoo and Stable-Baselines3 APIs."""
