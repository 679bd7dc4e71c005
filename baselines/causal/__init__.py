"""The causal model, and the agents and wrappers that use it. docs/causal-model.md gives its formulas."""
