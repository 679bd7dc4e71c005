"""The walker that the rivals share: it perceives, routes, and goes for what a learner says is worth most."""
