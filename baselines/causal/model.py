"""The causal model as its users see it. It learns from one agent's own transitions, and is told no rule."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from baselines import storage
from baselines.causal import queries
from baselines.causal.knowledge import Knowledge
from baselines.causal.parent_sets import MOST_PARENTS
from baselines.walking.observer import Observer, sees_objects
from berry_gym import Transition, interface
from berry_gym.validation import whole

if TYPE_CHECKING:
    import networkx as nx

    from baselines.causal.analysis import Analysis


class CausalAnswers:
    """The questions that an agent or a wrapper answers from its `causal_model`."""

    causal_model: CausalModel

    def causal_graph(self) -> nx.DiGraph:
        """The mechanisms as they are now. A context link has its `probability`, and a timer's start its `duration`."""
        return queries.causal_graph(self.causal_model.knowledge)

    def estimate_effect(
        self, treatment: str, outcome: str, treatment_value: float = 1, given: queries.Given | None = None
    ) -> float:
        """The outcome's mean with the treatment at this value, less its mean with the treatment at 0.

        It is averaged over the variables not `given`, as the agent has lately seen them. It is NaN where the agent
        has made no trial in situations like these. A timer's outcome is the chance that it starts.
        """
        if treatment_value not in (0, 1):
            raise ValueError(f"{treatment} is 0 or 1, not {treatment_value!r}.")
        return self._effect(treatment, outcome, given or {}) * treatment_value + 0.0

    def _effect(self, treatment: str, outcome: str, given: queries.Given) -> float:
        return queries.effect(self.causal_model.knowledge, treatment, outcome, given)

    def analyse_effect(self, treatment: str, outcome: str, given: queries.Given | None = None) -> Analysis:
        """DoWhy identifies the effect in the learned graph, estimates it from the log, and tries to refute it."""
        from baselines.causal.analysis import analyse

        known = self.causal_model.knowledge
        kind, mechanism, _ = asked = queries.question(known, treatment, outcome, given or {})
        queries.refuse_same_step_links(known, treatment, asked)
        trials = known.kinds[kind].since_change(mechanism) if kind else []
        causes = queries.parents(known, kind, mechanism) if kind else ()
        return analyse(known, treatment, outcome, asked, trials, causes)

    def explain(self) -> str:
        return queries.explanation(self.causal_model.knowledge)


class CausalModel(CausalAnswers):
    """For each kind, what decides the reward of using it, the items that come and go, and the timers that start.

    With `most_parents=0` it is blind to context: a control.
    """

    def __init__(self, env: Any, *, most_parents: int = MOST_PARENTS) -> None:
        self.made_for = interface(env, decodes=True)
        legend = self.made_for.legend
        if legend is None or not sees_objects(legend):
            raise ValueError(
                "A causal model learns about objects, and sees none here. It needs a berry-gym world with "
                "observation='objects' or 'grid', or 'polar' with movement='compass'."
            )
        self.legend = legend
        self.settings = {"most_parents": whole("most_parents", most_parents, 0, MOST_PARENTS)}
        self.observer = Observer(legend)
        self.learning = Knowledge(self.observer, self.settings["most_parents"])
        self.causal_model = self
        self.claim()

    def claim(self) -> None:
        """Says that this process has the model that is to learn, and not a copy of one that lives elsewhere."""
        self.process = os.getpid()

    @property
    def knowledge(self) -> Knowledge:
        """What questions are put to."""
        return self.learning

    def learn(self, transition: Transition) -> None:
        transitions = self.observer.one(transition)
        self.learning.learn_steps(self.observer.steps(self.observer.events(transitions)), transitions)

    def appraise(self, observation: Any) -> np.ndarray:
        """[kind, 4], for the nearest of each: what using it is worth, later gains included; how untested that is,
        from 0 to 1; and its cells ahead and to the right. All are 0 for a kind out of view."""
        known = self.knowledge
        scene = self.legend.decode(observation)
        status = {item.name for item in self.legend.table.of("item") if scene.holds(item.subject)}.union(
            scene.timers, scene.flags
        )
        appraisal = np.zeros((len(self.legend.kinds), 4))
        for k, kind in enumerate(self.legend.kinds):
            if seen := scene.nearest(kind):
                situation = seen.contexts | status
                reward, changed = known.forecast(kind, situation)
                worth = reward.mean + known.items_gain(situation, changed)
                worth += sum(
                    known.timers[name].worth(scene.timers.get(name, 0)) for name in changed & set(known.timers)
                )
                appraisal[k] = worth, min(reward.untested, 1), seen.forward, seen.sideways
        return appraisal

    def state_dict(self) -> dict[str, Any]:
        return self.observer.state_dict() | {"model": self.learning.state_dict()}

    def load_state_dict(self, stored: dict[str, Any]) -> None:
        self.observer.load_state_dict(stored)
        self.learning.load_state_dict(stored["model"])

    def save(self, folder: storage.Folder) -> None:
        storage.save(self, folder, "model")

    @classmethod
    def load(cls, folder: storage.Folder, env: Any) -> Self:
        return storage.load(cls, folder, "model", env)
