"""The causal-reasoning study. `experiments.py` declares it, and the other modules run, judge and report it."""
