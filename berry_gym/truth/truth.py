"""`Truth`, which is `env.unwrapped.truth`: the entry point to the ground truth."""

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
from berry_gym.truth.effects import Query, check_binary, exact_effect, exact_probability
from berry_gym.truth.graph import causal_graph
from berry_gym.truth.probes import Probed, probe
from berry_gym.truth.replay import Actions, Change, Counterfactual, Episode, EpisodeRecorder, borrowed, views
from berry_gym.truth.scenarios import REPEATS, probe_cases
from berry_gym.types import Env
from berry_gym.validation import whole


class Truth:
    """The ground truth of an env: its causal graph, exact effects, counterfactuals and probes.

    No method changes the env. Where a method takes a policy, that is an agent, an SB3 model, or a function of the
    observation (in a population, also of the agent's number). An agent is frozen while it plays.

    A world with choices draws its rules at each reset, and a draw counts as part of the rules, hidden values included.
    Answers are about the draw of the last reset, even after that episode has ended, or about the draw passed to
    `given`. The flags that show a visible choice are nodes with no edge, and cannot be a treatment. A query is refused
    before the first reset, and on a vector env whose copies have different draws. There, ask
    `envs.truth.given(envs.views[i].choices)`, or with SB3 `get_attr("truth", i)`.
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
        """Refuse a choice as a treatment or an outcome, or with another value than the draw's."""
        drawn = dict(self.world.chosen)
        for choice in self.simulation.world.choices:
            names = [name for name in (choice.name, *choice.flags) if name in asked]
            names += [choice.name] if choice.name in given else []
            for flag, value in choice.flags.items():
                if flag in given and given[flag] != (value == drawn[choice.name]):
                    names.append(flag)
            if names:
                raise NoExactAnswer(
                    f"{names[0]} belongs to the draw, which is part of the rules: here {choice.name} is "
                    f"{drawn[choice.name]!r}. Compare the answers of truth.given(draw) for some of truth.draws."
                )

    def graph(self, tick: int | None = None, hidden: bool = False) -> nx.DiGraph:
        """The true causal graph.

        The nodes are `use_<kind>`, `reward_<kind>` (the reward of a step at such an object), `near_<landmark>`, marks,
        `holds_<item>`, timers, flags and wires. Walking into a kind counts as its use, or is `enter_<kind>` if the kind
        can also be used. `reward_on_ticks` is the reward of a step at no object, and the edges of delayed rewards end
        there. Health is not a node, because its cap and hunger blur every effect on it.

        An edge means that the world produces two contexts that differ only in the parent, and that give the child
        different distributions. An edge may have these attributes:

        - `possible`: seeded play has not confirmed the edge, so it may never occur. It counts in no score.
        - `duration`: the ticks for which the child, a timer, is started.
        - `delay`: the ticks of the `After` by which the parent acts.
        - `through`: the object that a rule makes or removes, or the way that it opens or shuts. Such an edge ends at a
          use or a `near_` variable, and is always `possible`.

        Every real edge is in the graph, with these exceptions:

        - An edge from a visible variable into a visible mark, such as `near_water -> spotted`, is listed only in
          `graph.graph["mark_links"]`. That list has every edge into a mark.
        - Edges by which a policy decides to use an object are only in the graph of a log from `collect`.
        - Three dependencies would connect every node: the end of an episode, that a use may consume its own object, and
          that objects take up cells.

        Items are both causes and outcomes, so the graph of a crafting world has cycles.

        Args:
            tick: Only the edges of the rules that hold in this tick. By default, those of any tick.
            hidden: Whether to include the latent variables, which agents cannot see, as nodes with the attribute
                `hidden`. If not, a path through them is an edge, and `graph.graph["confounded"]` lists the pairs that
                may have a hidden common cause.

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
        """The exact causal effect of a treatment on an outcome, in one step or after a wait.

        An effect on `reward_blue` assumes that the agent eats a freshly spawned blue berry. Hidden marks, wires, and
        flags that no rule sets are averaged over, by their own probabilities. The effect on a timer is that on the
        probability that the timer starts.

        Args:
            treatment: A use, such as `use_blue`, or a variable, such as `near_water`.
            outcome: A reward, such as `reward_blue`, or an item, a timer, a flag or a wire.
            treatment_value: 0 or 1.
            given: The values of other variables. They are observed before the treatment, but a descendant of the
                treatment is held at its value. Without `tick`, an item, timer or flag that is given as 0 is taken to be
                unchanged since the reset, so it is no evidence of a hidden flag.
            tick: The tick of the treatment. By default the effect must be the same in all ticks.
            after: The number of ticks that the agent waits before the outcome is read. The agent is alone, starts in
                full health, and gets nothing once its episode is over. Objects' contexts stay as given, a timer that is
                given as running has just begun, and no earlier delayed effect is pending.

        Returns:
            The outcome's mean with the treatment at `treatment_value`, less its mean with the treatment at 0.

        Raises:
            ValueError: If the effect depends on something that is not given, or on where objects come and go. Also if
                it is 0 while a path leads to the outcome in later steps, unless `after=0` asks for the one step.
        """
        check_binary(treatment, treatment_value)
        self._check_is_within_draw([treatment, outcome], given or {})
        query = Query(self._dynamics, self.simulation.legend, treatment, outcome, given or {}, tick, after)
        return float(exact_effect(query) * treatment_value) + 0.0  # Adding 0.0 turns -0.0 into 0.0.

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
        with borrowed(self.simulation, self._draw) as simulation:
            recording = EpisodeRecorder(simulation)
            for view in views(simulation, seed, actions, policy, change or Change(), recording.note):
                if watch:
                    watch(view)
        return recording.episode()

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
            The mean difference of the returns, with Student's 95% confidence interval. If most pairs do not differ,
            or all differ by the same amount, the interval allows for one more difference as large as the range of the
            returns. If that range is 0, there is no interval.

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
        """Show a policy each kind of object in each context, and record whether it uses the object within 10 ticks.

        The agent is not shown the outcome of a use: that step pays 0, is truncated, and repeats the last observation.
        For a function that wraps a learner, call this inside `with agent.frozen():`.

        Args:
            policy: The policy to test.
            between: Called after each situation, to reset a function's memory. An agent gets `end_episode` anyway.
            tick: The tick whose rules hold. By default, the rules at the end of an episode.
            through: This env with its wrappers, through which the policy then sees and acts. The probe is refused if a
                wrapper changes the rules, the situation or the sign of a use's value, or drops the options of `reset`.
            n: The situations for each context of a scored kind. Other kinds get a third as many.
            seed: Draws the situations' order, starts, headings and irrelevant variables. By default they are the same
                in every call.

        Returns:
            A `table` of what the policy did, and its `score`. It prints as the score with its interval.

        Raises:
            ValueError: For a bad `n` or `seed`, a context that does not fit on a map, or a wrapper that is refused.
        """
        dynamics = self._dynamics
        tick = phases(dynamics.world, tick)[-1]
        n = whole("n", n, 1, 10**6)
        seed = None if seed is None else whole("seed", seed, 0)
        cases = probe_cases(dynamics, self.simulation.legend, tick, n, seed)
        between = after_each(policy, between)
        return probe(self.simulation, dynamics, cases, as_agent(policy), between, tick, through, seed)
