"""The causal model with its wide hypotheses, as its users see it."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from baselines.causal.answers import Given, parents
from baselines.causal.model import CausalAnswers, CausalModel
from baselines.causal.wide import answers
from baselines.causal.wide.knowledge import WideKnowledge
from baselines.walking.observer import Observer

if TYPE_CHECKING:
    import networkx as nx

    from baselines.causal.analysis import Analysis


class WideAnswers(CausalAnswers):
    causal_model: WideModel

    def causal_graph(self) -> nx.DiGraph:
        """The mechanisms as they are now. A context link has its `probability`, and a late reward its `delay`."""
        return answers.causal_graph(self.causal_model.knowledge)

    def _effect(self, treatment: str, outcome: str, given: Given) -> float:
        return answers.effect(self.causal_model.knowledge, treatment, outcome, given)

    def analyse_effect(self, treatment: str, outcome: str, given: Given | None = None) -> Analysis:
        """DoWhy identifies the effect in the learned graph, estimates it from the log, and tries to refute it."""
        from baselines.causal.analysis import analyse

        known = self.causal_model.knowledge
        kind, mechanism, _ = asked = answers.question(known, treatment, outcome, given or {})
        if kind is None and outcome in known.wires:
            raise ValueError(f"The log is of uses, and {outcome} follows whatever is used. Ask estimate_effect.")
        trials = answers.own_trials(known, kind, mechanism) if kind else []
        causes = answers.parents_beside(known, treatment, parents(known, kind, mechanism)) if kind else ()
        return analyse(known, treatment, outcome, asked, trials, causes)

    def explain(self) -> str:
        return answers.explanation(self.causal_model.knowledge)


class WideModel(WideAnswers, CausalModel):
    learning: WideKnowledge

    def __init__(self, env: Any, without: Collection[str] = ()) -> None:
        super().__init__(env, most_parents=0)
        self.observer = Observer(self.legend, is_wary=True)
        self.learning = WideKnowledge(self.observer, without)

    @property
    def knowledge(self) -> WideKnowledge:
        return self.learning.current()
