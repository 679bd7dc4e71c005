"""Q-learning with a causal model."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from baselines.causal_answers import CausalAnswers
from baselines.causal_model import CausalModel
from baselines.causal_what_if import WhatIf, what_if
from baselines.compiled import player
from baselines.compiled.model import Model
from baselines.q_learning import QAgent


class CausalQAgent(CausalAnswers, QAgent):
    """`q`, with a learned causal model to say what a use will do, and which trial would settle an open question."""

    _METHOD = player.CAUSAL
    _TUNED: ClassVar[dict[str, float]] = {}

    def what_if(
        self,
        contexts: Mapping[str, Mapping[str, float]] | None = None,
        durations: Mapping[str, float] | None = None,
    ) -> WhatIf:
        """Its reward for each tick as things are, and as its model says that it would be.

        `contexts` holds variables of a kind at 0 or 1: `{"blue": {"near_water": 0}}`. `durations` gives timers
        other lengths in ticks: `{"boost": 100}`.
        """
        return what_if(self.causal_model, contexts or {}, durations or {}, float(self._player.learner["busy"][0]))

    def _model_arrays(self, env: Any) -> Model:
        self.causal_model = CausalModel(env)
        return self.causal_model.state

    def _arrays(self) -> dict[str, np.ndarray]:
        return self.causal_model.arrays() | super()._arrays()

    def _restore_model(self, stored: dict[str, np.ndarray]) -> None:
        self.causal_model.restore(stored)
