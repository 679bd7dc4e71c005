"""Q-learners with no causal model: tables, a regression and a random forest."""
