"""`env.unwrapped.truth`: the entry point to all that a world's rules imply."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping

import networkx as nx
import numpy as np

from berry_gym.engine.compiler import stream
from berry_gym.engine.simulation import Simulation
from berry_gym.engine.view import View
from berry_gym.intervals import Interval, mean_interval
from berry_gym.language.choices import plain_world
from berry_gym.language.network import NoExactAnswer
from berry_gym.language.splits import draws_of, named
from berry_gym.language.transition_model import TransitionModel
from berry_gym.language.world import World, WorldError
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

    In a world with choices, it is the truth of one draw: that of the last reset, or the one named in `given`.
    """

    def __init__(self, simulation: Simulation, draw: Mapping[str, str] | None = None) -> None:
        self.simulation = simulation
        self._draw = draw

    @property
    def world(self) -> World:
        """The rules that the answers are about: the env's world or, if that has choices, the plain world of a draw."""
        simulation = self.simulation
        if self._draw is not None:
            return plain_world(simulation.world, self._draw)
        world = View(simulation).plain_world
        others = (View(simulation, copy).choices for copy in range(1, simulation.copies) if simulation.choices)
        if any(other != dict(world.chosen) for other in others):
            raise NoExactAnswer(
                f"The copies of this batch of {world.name} have different draws. "
                "Ask about one, as in env.truth.given(env.views[0].choices)."
            )
        return world

    @property
    def _dynamics(self) -> TransitionModel:
        return transition_model_of(self.world, self.simulation.bodies > 1)

    @property
    def draws(self) -> list[dict[str, str]]:
        """Every draw of the env's split. All are equally likely, so a mean over them is exact for the whole split."""
        world = self.simulation.world
        return [named(world, row) | dict(world.chosen) for row in draws_of(world).tolist()]

    def given(self, draw: Mapping[str, str]) -> Truth:
        """The truth of another draw of the world's choices. Its replays have that draw too, whatever their seed.

        Args:
            draw: The value of each choice, such as a view's `choices` or `last_choices`, or one of `draws`.

        Returns:
            An object like this one.

        Raises:
            ValueError: If a choice or a value is unknown, or a choice is left out.
        """
        plain_world(self.simulation.world, draw)  # This refuses a bad draw.
        return Truth(self.simulation, dict(draw))

    def _check_is_within_draw(self, asked: Collection[str], given: Mapping[str, float]) -> None:
        """A draw counts as rules, so its own choices are no cause, no outcome, and cannot be otherwise."""
        drawn = dict(self.world.chosen)
        for choice in self.simulation.world.choices:
            names = [name for name in (choice.name, *choice.flags) if name in asked]
            names += [choice.name] if choice.name in given else []
            for flag, value in choice.flags.items():
                if flag in given and given[flag] != (value == drawn[choice.name]):
                    names.append(flag)
            if names:
                raise NoExactAnswer(
                    f"{names[0]} belongs to the draw, which counts as rules: here {choice.name} is "
                    f"{drawn[choice.name]!r}. Compare the answers of truth.given(draw) for some of truth.draws."
                )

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
        self._check_is_within_draw([treatment, outcome], given or {})
        world = self.world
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
        self._check_is_within_draw([flag, *(do or ())], given or {})
        return exact_probability(self.world, flag, given or {}, do or {})

    def replay(
        self,
        seed: int,
        *,
        actions: Actions | None = None,
        policy: Policy | None = None,
        change: Change | None = None,
        watch: Callable[[View], object] | None = None,
    ) -> Episode:
        """Play the episode of `reset(seed=seed)`, with given actions or with a policy. The seed gives its draw too.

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
        return replay(self.simulation, seed, actions, policy, change or Change(), watch, self._draw)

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
        """Estimate the effect of a change on a policy's return, from paired replays. All have this truth's draw.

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
        of_draw = self.given(dict(self.world.chosen)) if self.simulation.choices else self
        pairs = (of_draw.counterfactual(change, each, policy=policy, between=between) for each in seeds)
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
        dynamics = self._dynamics
        tick = phases(dynamics.world, tick)[-1]
        n = whole("n", n, 1, 10**6)
        seed = None if seed is None else whole("seed", seed, 0)
        cases = probe_cases(dynamics, self.simulation.legend, tick, n, seed)
        between = after_each(policy, between)
        return probe(self.simulation, dynamics, cases, as_agent(policy), between, tick, through, seed)
