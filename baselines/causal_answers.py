"""The questions that a causal agent or wrapper answers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from baselines.causal_model import CausalModel

if TYPE_CHECKING:
    import networkx as nx

    from baselines.causal_dowhy import Analysis


class CausalAnswers:
    """Lets an agent or wrapper that has a `causal_model` answer for it."""

    causal_model: CausalModel

    def causal_graph(self) -> nx.DiGraph:
        return self.causal_model.causal_graph()

    def estimate_effect(
        self, treatment: str, outcome: str, treatment_value: float = 1, given: Mapping[str, float] | None = None
    ) -> float:
        return self.causal_model.estimate_effect(treatment, outcome, treatment_value, given)

    def analyse_effect(self, treatment: str, outcome: str, given: Mapping[str, float] | None = None) -> Analysis:
        return self.causal_model.analyse_effect(treatment, outcome, given)

    def explain(self) -> str:
        return self.causal_model.explain()
