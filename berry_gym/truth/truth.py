"""`env.unwrapped.truth`: the one door to all that a world's rules imply."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import networkx as nx
import numpy as np

from berry_gym.engine.compiler import stream
from berry_gym.engine.simulation import Simulation
from berry_gym.engine.view import View
from berry_gym.intervals import Interval, bootstrap
from berry_gym.language.transition_model import TransitionModel
from berry_gym.language.world import WorldError
from berry_gym.play import Policy, after_each, as_agent
from berry_gym.truth.contexts import phases, transition_model_of
from berry_gym.truth.effects import exact_effect, exact_probability
from berry_gym.truth.graph import causal_graph
from berry_gym.truth.probes import Probed, probe
from berry_gym.truth.replay import Change, Counterfactual, Episode, replay
from berry_gym.validation import whole

Between = Callable[[], object] | None
"""Called after each episode or situation, to make a function forget it. An agent is told by its `end_episode`."""


class Truth:
    """Whatever is asked here leaves the env as it was."""

    def __init__(self, simulation: Simulation) -> None:
        self.simulation = simulation

    @property
    def _dynamics(self) -> TransitionModel:
        return transition_model_of(self.simulation.world, self.simulation.bodies > 1)

    def graph(self, tick: int | None = None, hidden: bool = False) -> nx.DiGraph:
        """The true causal graph.

        An edge means that the world produces two contexts which differ in the parent alone, and differ to the child.
        An edge with `possible=True` may never occur, and counts in no score. No real edge is left out.

        Args:
            tick: Only the edges of the rules that hold in this tick. By default, those of any tick.
            hidden: Also the variables that agents cannot see. Without them, a path through them is an edge.
        """
        return causal_graph(self._dynamics, self.simulation.legend, tick, hidden)

    def effect(
        self,
        treatment: str,
        outcome: str,
        treatment_value: float = 1,
        given: Mapping[str, float] | None = None,
        tick: int | None = None,
        after: int | None = None,
    ) -> float:
        """The outcome's exact mean with the treatment at this value, less its mean with the treatment at 0.

        Args:
            treatment: A use, such as `use_blue`, or a variable, such as `near_water`.
            outcome: A reward, such as `reward_blue`, or an item, a timer, a flag or a wire.
            treatment_value: 0 or 1.
            given: The values of other variables.
            tick: That of the treatment. By default the effect must be the same in all.
            after: The outcome is that of so many ticks later, in which the agent waits. It starts in full health.

        Raises:
            ValueError: If the effect depends on something that is not given, or on where objects come and go. Also if
                it is 0 while a path leads to the outcome in later steps, unless `after=0` asks for the one step.
        """
        if treatment_value not in (0, 1):
            raise ValueError(f"{treatment} is 0 or 1, not {treatment_value!r}.")
        world = self.simulation.world
        if after is not None:
            after = whole("after", after, 0, world.ticks - 1 - phases(world, tick)[0])
        effect = exact_effect(self._dynamics, self.simulation.legend, treatment, outcome, given or {}, tick, after)
        return float(effect * treatment_value) + 0.0

    def probability(
        self, flag: str, given: Mapping[str, float] | None = None, do: Mapping[str, float] | None = None
    ) -> float:
        """That a flag or wire is on at the start of an episode, where those `given` are seen and those in `do` held."""
        return exact_probability(self.simulation.world, flag, given or {}, do or {})

    def replay(
        self,
        seed: int,
        *,
        actions: Sequence[Any] | None = None,
        policy: Policy | None = None,
        change: Change | None = None,
        watch: Callable[[View], object] | None = None,
    ) -> Episode:
        """Play the episode of `reset(seed=seed)` with these actions or this policy. `watch` sees every tick."""
        return replay(self.simulation, seed, actions, policy, change or Change(), watch)

    def counterfactual(
        self,
        change: Change,
        seed: int,
        *,
        actions: Sequence[Any] | None = None,
        policy: Policy | None = None,
        between: Between = None,
    ) -> Counterfactual:
        """The episode as it is and under the change, with the same noise. A function must draw no noise of its own."""
        episodes = []
        for each in (None, change):
            episodes.append(self.replay(seed, actions=actions, policy=policy, change=each))
            after_each(policy, between)()
        return Counterfactual(*episodes)

    def episode_effect(
        self, change: Change, policy: Policy, *, episodes: int = 30, seed: int = 0, between: Between = None
    ) -> Interval:
        """What the change does to an episode's reward under a policy: paired replays, with a 95% bootstrap interval."""
        whole("episodes", episodes, 2, 10**6, error=WorldError)
        seeds = (stream("effect", seed, episode) % 2**48 for episode in range(episodes))
        pairs = (self.counterfactual(change, each, policy=policy, between=between) for each in seeds)
        return bootstrap([[pair.changed.reward - pair.factual.reward for pair in pairs]], np.mean, seed=seed)

    def probe(self, policy: Policy, between: Between = None, tick: int | None = None, *, through: Any = None) -> Probed:
        """Put each object in each context before a policy, and see whether it uses it within 10 ticks.

        Without a tick, under the rules that hold at the end of an episode. The policy sees the bare observations, or
        those that come `through` the wrappers of this env.
        """
        tick = phases(self.simulation.world, tick)[-1]
        return probe(self.simulation, self._dynamics, as_agent(policy), after_each(policy, between), tick, through)
