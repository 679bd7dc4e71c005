"""`env.unwrapped.truth`: the entry point to all that a world's rules imply."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import networkx as nx
import numpy as np

from berry_gym.engine.compiler import stream
from berry_gym.engine.simulation import Simulation
from berry_gym.engine.view import View
from berry_gym.intervals import Interval, mean_interval
from berry_gym.language.transition_model import TransitionModel
from berry_gym.language.world import WorldError
from berry_gym.play import Policy, after_each, as_agent
from berry_gym.truth.contexts import phases, transition_model_of
from berry_gym.truth.effects import check_binary, exact_effect, exact_probability
from berry_gym.truth.graph import causal_graph
from berry_gym.truth.probes import Probed, probe
from berry_gym.truth.replay import Actions, Change, Counterfactual, Episode, replay
from berry_gym.truth.scenarios import REPEATS, probe_cases
from berry_gym.types import Env
from berry_gym.validation import whole


class Truth:
    """The ground truth of an env: its causal graph, exact effects, counterfactuals and probes.

    No method changes the env. A policy is an agent, which is frozen meanwhile, or a function of the observation.
    """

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

        Returns:
            A networkx graph over the uses, rewards and variables.

        Raises:
            ValueError: If the tick is not in an episode, or an outcome has too many cases for an exact answer.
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
        """The exact causal effect of a treatment on an outcome.

        Args:
            treatment: A use, such as `use_blue`, or a variable, such as `near_water`.
            outcome: A reward, such as `reward_blue`, or an item, a timer, a flag or a wire.
            treatment_value: 0 or 1.
            given: The values of other variables.
            tick: The tick of the treatment. By default the effect must be the same in all.
            after: The number of ticks that the agent waits before the outcome is read. It starts in full health.

        Returns:
            The outcome's mean with the treatment at `treatment_value`, less its mean with the treatment at 0.

        Raises:
            ValueError: If the effect depends on something that is not given, or on where objects come and go. Also if
                it is 0 while a path leads to the outcome in later steps, unless `after=0` asks for the one step.
        """
        check_binary(treatment, treatment_value)
        world = self.simulation.world
        if after is not None:
            after = whole("after", after, 0, world.ticks - 1 - phases(world, tick)[0])
        effect = exact_effect(self._dynamics, self.simulation.legend, treatment, outcome, given or {}, tick, after)
        return float(effect * treatment_value) + 0.0  # Adding 0.0 turns -0.0 into 0.0.

    def probability(
        self, flag: str, given: Mapping[str, float] | None = None, do: Mapping[str, float] | None = None
    ) -> float:
        """The exact probability that a flag or wire is on at the start of an episode.

        Args:
            flag: The name of the flag or wire.
            given: The observed values of other flags and wires.
            do: Values that are set by an intervention.

        Returns:
            P(flag | given, do(do)).

        Raises:
            ValueError: For an unknown name, or if what is `given` never occurs.
        """
        return exact_probability(self.simulation.world, flag, given or {}, do or {})

    def replay(
        self,
        seed: int,
        *,
        actions: Actions | None = None,
        policy: Policy | None = None,
        change: Change | None = None,
        watch: Callable[[View], object] | None = None,
    ) -> Episode:
        """Play the episode of `reset(seed=seed)`, with given actions or with a policy.

        Args:
            seed: The episode's seed.
            actions: An action for each step; in a population, a list for each step.
            policy: Chooses the actions instead.
            change: An intervention to make in the episode.
            watch: Called with the env's `view` before each step, and after the last.

        Returns:
            The episode's observations, actions, rewards and health.

        Raises:
            ValueError: Unless just one of `actions` and `policy` is given, or if the change does not fit the world.
        """
        return replay(self.simulation, seed, actions, policy, change or Change(), watch)

    def counterfactual(
        self,
        change: Change,
        seed: int,
        *,
        actions: Actions | None = None,
        policy: Policy | None = None,
        between: Callable[[], object] | None = None,
    ) -> Counterfactual:
        """Replay one episode as it is and under a change, with the same noise.

        Args:
            change: The intervention.
            seed: The episode's seed.
            actions: The actions of both replays.
            policy: Chooses the actions instead. A function must have no randomness of its own.
            between: Called after each replay, to reset a function's memory. An agent gets `end_episode` anyway.

        Returns:
            The `factual` and the `changed` episode.

        Raises:
            ValueError: As `replay`.
        """
        episodes = []
        for each in (None, change):
            episodes.append(self.replay(seed, actions=actions, policy=policy, change=each))
            after_each(policy, between)()
        return Counterfactual(*episodes)

    def episode_effect(
        self,
        change: Change,
        policy: Policy,
        *,
        episodes: int = 30,
        seed: int = 0,
        between: Callable[[], object] | None = None,
    ) -> Interval:
        """Estimate the effect of a change on a policy's return, from paired replays.

        Args:
            change: The intervention.
            policy: Chooses the actions.
            episodes: How many pairs to play; at least 2.
            seed: Seeds the episodes.
            between: As in `counterfactual`.

        Returns:
            The mean difference of the returns, with its 95% interval. Where most pairs do not differ, or all differ
            alike, that allows for a difference as large as the range of the returns. If that is 0, there is none.

        Raises:
            ValueError: For too few episodes, or if the change does not fit the world.
        """
        whole("episodes", episodes, 2, 10**6, error=WorldError)
        seeds = (stream("effect", seed, episode) % 2**48 for episode in range(episodes))
        pairs = (self.counterfactual(change, each, policy=policy, between=between) for each in seeds)
        returns = np.array([(pair.factual.reward, pair.changed.reward) for pair in pairs])
        reach = float(np.ptp(returns))
        return mean_interval(returns[:, 1] - returns[:, 0], levels=(-reach, 0, reach))

    def probe(
        self,
        policy: Policy,
        between: Callable[[], object] | None = None,
        tick: int | None = None,
        *,
        through: Env | None = None,
        n: int = REPEATS,
        seed: int | None = None,
    ) -> Probed:
        """Put each object in each context before a policy, and see whether it uses it within 10 ticks.

        Args:
            policy: The policy to test.
            between: Called after each situation, to reset a function's memory. An agent gets `end_episode` anyway.
            tick: The tick whose rules hold. By default, the rules at the end of an episode.
            through: This env with its wrappers, through which the policy then sees and acts.
            n: The situations for each context of a scored kind. Other kinds get a third as many.
            seed: Draws the situations' order, starts, headings and distractors. By default they are always the same.

        Returns:
            A `table` of what the policy did, and its `score`. It prints as the score with its interval.

        Raises:
            ValueError: For a bad `n` or `seed`, a context that cannot be laid out, or labels that a wrapper changes.
        """
        tick = phases(self.simulation.world, tick)[-1]
        n = whole("n", n, 1, 10**6)
        seed = None if seed is None else whole("seed", seed, 0)
        cases = probe_cases(self._dynamics, self.simulation.legend, tick, n, seed)
        between = after_each(policy, between)
        return probe(self.simulation, self._dynamics, cases, as_agent(policy), between, tick, through, seed)
