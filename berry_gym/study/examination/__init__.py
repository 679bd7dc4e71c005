"""The exam: a plan that has agents sit tasks of causal reasoning."""
