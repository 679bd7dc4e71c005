"""The causal model, and the agents and wrappers that use it. docs/reference/causal-model.md describes the method.

A `CausalModel` keeps one `Log` of its own transitions, and answers the queries of `queries.py`. Between the two stands
a `HypothesisSpace`, which fits mechanisms to the log: `ParentSetSpace` by default, and `RuleSpace` for the planner.
"""
