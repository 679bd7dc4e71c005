"""Wrappers that work alike on one env and on a batch: scripted navigation, and memory within an episode."""
