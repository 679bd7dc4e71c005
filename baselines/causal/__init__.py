"""The causal model, and the agents and wrappers that use it. docs/reference/causal-model.md describes the method.

A `CausalModel` records its transitions in a `Log`. A `HypothesisSpace` fits mechanisms to the log, and the queries read
those mechanisms. There are two spaces: `ParentSetSpace` by default, and `RuleSpace` for the planner.

    log.py             the trials, the controls and the timers
    space.py           `HypothesisSpace`, and the priors and formulas that both spaces share
    parent_sets.py     the parent-set model
    rules.py           the rule model's rules, and their prior
    rule_search.py     the posterior over rules, for one outcome
    rule_mechanisms.py predictions from that posterior, and how each type of outcome is encoded for the search
    rule_fitting.py    the fit of all outcomes of all kinds
    rule_model.py      `RuleSpace`, which decides when to fit, and counts the objects that are left
    queries.py         the graph, effects, `what_if` and the explanation
    analysis.py        DoWhy's analysis
    model.py           `CausalModel` and the two wrappers
    planning.py        the planner's lookahead, experiments and routes
    agents.py          `causal-q` and `causal-planner`
"""
