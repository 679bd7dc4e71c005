"""One run of the study: a `Group` in a `Setting`, with one seed."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple, SupportsIndex

import networkx as nx
import numpy as np
import pandas as pd

from berry_gym.adapters import AllBodies
from berry_gym.agents import optional
from berry_gym.agents.protocol import Agent, Transition
from berry_gym.agents.registry import Maker
from berry_gym.benchmark.trial import AgentSpec, Trial
from berry_gym.engine.view import History
from berry_gym.envs.population import Population, parallel_env
from berry_gym.play import play
from berry_gym.run.collect import collect
from berry_gym.run.result import episode_seed
from berry_gym.study import metrics, models
from berry_gym.truth.graph import Link, context_links
from berry_gym.truth.probes import Probed
from berry_gym.types import Json, Observation

TickHook = Callable[[int], object]
"""It is called before each step, with the tick. It must leave the simulation and the agent as they were."""
GRAPH_EVERY = 10
"""In a test of transfer, the ticks between readings of the agent's causal graph."""
LOG_STEPS = 3000


@dataclass(frozen=True, eq=False)
class Setting:
    """A world, and how it is played. A group's runs in it are made once, however many experiments use them.

    Attributes:
        name: As the report and the stored results call it.
        world: The name of a shipped world.
        arguments: That world's arguments.
        bodies: The size of the population.
        episodes: The episodes of training. The metrics are read from the last.
        change: The tick at which the rules under test start.
        probed_at: A tick at which to probe, besides the end.
        seeded: An argument of the world that takes the run's seed.
        past: For transfer, the setting in which the agent is trained first.
        tested_rules: The names of the rules under test. In the placebo world they never start.
    """

    name: str
    world: str
    arguments: Mapping[str, Any] = field(default_factory=dict)
    bodies: int = 20
    episodes: int = 1
    change: int = 0
    probed_at: int | None = None
    seeded: str | None = None
    past: Setting | None = None
    tested_rules: tuple[str, ...] = ()


@dataclass(frozen=True)
class Group:
    """An agent, as one group of an experiment.

    Attributes:
        label: As the report and the stored results call it.
        agent: Its name or its class. None where nothing learns, and the metrics collect their own data.
        arguments: World arguments, over those of the setting.
        alone: Whether each body has a learner of its own.
        slow: Whether it takes the smaller number of runs.
        placebo: Whether it is trained in a world where the tested rules never start, and scored as if they did.
    """

    label: str
    agent: str | Maker | None
    arguments: Mapping[str, Any] = field(default_factory=dict, compare=False)
    alone: bool = False
    slow: bool = False
    placebo: bool = False

    def definition(self) -> Json:
        """What its results depend on."""
        if self.agent is None:
            return {"name": "none", "settings": {}}
        return self.named(AgentSpec.of(self.agent).definition())

    def named(self, record: Json) -> Json:
        """A record of its agent, to be stored. A class of the study's own goes by the label, as its module may move."""
        return record if isinstance(self.agent, str) else record | {"name": self.label}


class Episodes(NamedTuple):
    """One agent's two episodes on the same map: first `frozen`, and then `learning`."""

    frozen: History
    learning: History


def make_env(setting: Setting, seed: int, **arguments: Any) -> Population:
    seeded = {setting.seeded: seed} if setting.seeded else {}
    return parallel_env(setting.world, setting.bodies, **{**setting.arguments, **seeded, **arguments})


def play_recorded(
    env: Population, agent: Agent, listeners: Sequence[Agent], seed: int, hook: TickHook = lambda tick: None
) -> History:
    """Play one episode straight on the simulation. `listeners` learn from each step."""
    simulation = env.truth.simulation
    simulation.seed(seed)
    simulation.reset()
    history = History(simulation)
    for tick, _ in enumerate(chain(["reset"], play(AllBodies(simulation), agent, listeners))):
        hook(tick)
        history.note()
    return history


def play_frozen(env: Population, agent: Agent, seed: int) -> History:
    with optional.frozen(agent) as listeners:
        return play_recorded(env, agent, listeners, seed)


class Run(Trial):
    """One run, as the metrics read it. The parts that cost time are worked out when a metric first asks.

    Attributes:
        change: The tick at which the rules under test start.
        end: The ticks of an episode.
        history: The last episode of training.
        frozen_history: In a setting with a past, the episode of the frozen agent as it arrives.
        links_by_tick: In such a setting, the context links of the agent's causal graph, every 10 ticks.
        early_probe: The probe score at the setting's `probed_at`.
    """

    def __init__(self, setting: Setting, group: Group, seed: int) -> None:
        agent_spec = None if group.agent is None else AgentSpec.of(group.agent)
        super().__init__(agent_spec, make_env(setting, seed, **group.arguments), seed, bool(setting.seeded))
        self.setting = setting
        self.group = group
        self.change = setting.change
        self.end = int(self.env.world.ticks)
        self.links_by_tick: dict[int, set[Link]] = {}
        self.early_probe = np.nan
        self._encounters: dict[str, pd.DataFrame] = {}
        self._held_out_seed = episode_seed(seed, 0, held_out=True)

    def train(self) -> Json:
        """Train the agent, and return its description."""
        setting = self.setting
        if setting.past:
            if not optional.is_privileged(self.agent):  # Such an agent is tied to one env, so it skips the past.
                self._learn(self.agent, make_env(setting.past, self.seed, **self.group.arguments), setting.past)
            self.frozen_history = self._frozen(self.agent)
        self.history = self._learn(self.agent, self.env, setting, self._look_at_agent)
        learner = self.agent.agents[0] if isinstance(self.agent, _IndependentLearners) else self.agent
        return self.group.named(optional.description(learner))

    def new_agent(self, seed: int | None = None) -> Agent:
        if not self.group.alone:
            return super().new_agent()
        first_seed = self.seed * self.setting.bodies
        return _IndependentLearners(list(map(super().new_agent, range(first_seed, first_seed + self.setting.bodies))))

    def encounters(self, kind: str = "blue") -> pd.DataFrame:
        if kind not in self._encounters:
            self._encounters[kind] = metrics.encounters(self.history, kind)
        return self._encounters[kind]

    @cached_property
    def last_probe(self) -> Probed:
        return self.probe()

    @cached_property
    def links(self) -> models.Links:
        assert self.graph is not None
        return models.links(self.graph, self.true_graph, self.env.legend)

    @cached_property
    def true_graph(self) -> nx.DiGraph[str]:
        """The causal graph under the rules that hold at the end."""
        return self.env.truth.graph(self.end - 1)

    def true_effect(self, treatment: str, outcome: str, given: Mapping[str, int] | None = None) -> float:
        return self.env.truth.effect(treatment, outcome, given=given, tick=self.end - 1)

    @cached_property
    def replayed(self) -> float:
        """The true answer to `query`: the change in reward a tick, if `held_out` is replayed in the changed world."""
        env = parallel_env(self.query.change(self.held_out.world), self.setting.bodies)
        return metrics.reward(play_frozen(env, self.agent, self._held_out_seed)) - metrics.reward(self.held_out)

    @cached_property
    def predictions(self) -> list[float]:
        """The model's answer to `query`, and then that of each shuffled model."""
        return models.predictions(self.query, self.agent, self.held_out)

    @property
    def query(self) -> models.CounterfactualQuery:
        return models.QUERIES[self.env.world.name]

    @cached_property
    def held_out(self) -> History:
        """An episode of the frozen agent, on a new map and with every rule on."""
        world = models.from_the_start(self.env.world)
        return play_frozen(parallel_env(world, self.setting.bodies), self.agent, self._held_out_seed)

    @cached_property
    def central_link(self) -> models.DowhyResult:
        return self.by_dowhy(**models.CENTRAL_LINKS[self.env.world.name])

    def by_dowhy(self, **link: Any) -> models.DowhyResult:
        """What the agent's `analyse_effect` finds for a link, from its own graph and log."""
        if not optional.has(self.agent, "analyse_effect"):
            return models.DowhyResult(answers=np.nan)
        try:
            found = optional.method(self.agent, "analyse_effect")(**link)
        except ValueError:
            return models.DowhyResult(answers=0)
        return models.DowhyResult(answers=1, error=abs(found.effect - self.true_effect(**link)), analysis=found)

    @cached_property
    def novice(self) -> Episodes:
        """The same agent with no past, on the same map."""
        agent = self.new_agent()
        return Episodes(frozen=self._frozen(agent), learning=self._learn(agent, self.env, self.setting))

    @cached_property
    def estimates(self) -> models.Estimates:
        with warnings.catch_warnings(action="ignore"):  # DoWhy's use of pandas and scikit-learn, once for each run
            return models.estimates(collect(self.env, "forager", LOG_STEPS, self.seed, "blue"))

    def _learn(self, agent: Agent, env: Population, setting: Setting, hook: TickHook = lambda tick: None) -> History:
        """Train an agent in a setting, and return the last episode."""
        trained_in = _placebo_env(env, setting) if self.group.placebo else env
        optional.method(agent, "begin")(setting.episodes * int(env.world.ticks) * setting.bodies)
        for episode in range(setting.episodes):
            history = play_recorded(trained_in, agent, [agent], episode_seed(self.seed, episode), hook)
        optional.method(agent, "end_run")()
        history.world = env.world  # A placebo's berry counts as toxic where the real one would be.
        return history

    def _frozen(self, agent: Agent) -> History:
        return play_frozen(self.env, agent, episode_seed(self.seed, 0))

    def _look_at_agent(self, tick: int) -> None:
        if tick == self.setting.probed_at:
            self.early_probe = self.probe().score
        if self.setting.past and tick % GRAPH_EVERY == 0 and tick < self.end:
            self.links_by_tick[tick] = context_links(optional.causal_graph(self.agent) or ())


def _placebo_env(env: Population, setting: Setting) -> Population:
    """The same env, in which the rules under test start only after the end."""
    world = env.world
    rules = [replace(rule, since=world.ticks) if rule.name in setting.tested_rules else rule for rule in world.rules]
    return parallel_env(
        replace(world, rules=rules),
        setting.bodies,
        observation=env.legend.observation,
        movement=env.legend.movement,
        pad_to=setting.arguments.get("pad_to", ()),
    )


class _IndependentLearners:
    """A population in which each body has an agent of its own. It is trained, and never probed."""

    def __init__(self, agents: list[Agent]) -> None:
        self.agents = agents

    def act(self, observation: Observation, body: int = 0) -> SupportsIndex:
        return self.agents[body].act(observation)

    def learn(self, transition: Transition) -> None:
        self.agents[transition.body].learn(transition._replace(body=0))

    def end_episode(self) -> None:
        for agent in self.agents:
            optional.method(agent, "end_episode")()
