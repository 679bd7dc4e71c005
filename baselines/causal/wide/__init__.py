"""The causal model's wide hypotheses: rules over situations, lags, a teacher's intent and the same step."""
