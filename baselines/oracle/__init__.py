"""The oracle: it reads the whole map and the rules, and so marks the top of every scale."""

from baselines.oracle.agent import OracleAgent

__all__ = ["OracleAgent"]
