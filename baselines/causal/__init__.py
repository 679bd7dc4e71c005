"""The causal model, and the agents and wrappers that use it. docs/reference/causal-model.md has its formulas."""
