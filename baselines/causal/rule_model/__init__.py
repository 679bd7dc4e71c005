"""The causal model whose hypotheses are rules, with lags, a teacher's intent and links within one step."""
