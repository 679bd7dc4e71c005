"""The oracle: it reads the whole map and the rules, and its reward is the 1 of every scale."""

from baselines.oracle.agent import OracleAgent

__all__ = ["OracleAgent"]
