"""The exam: it runs agents on the tasks of causal reasoning in `berry_gym.tasks`."""
