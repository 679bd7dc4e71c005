"""One run: a group in a setting, with one seed."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from berry_gym.agents import optional
from berry_gym.agents.protocol import Agent, Transition
from berry_gym.agents.registry import Maker
from berry_gym.benchmark.trial import AgentSpec, Trial
from berry_gym.engine.view import History
from berry_gym.envs.population import parallel_env
from berry_gym.run.collect import collect
from berry_gym.run.result import episode_seed
from berry_gym.study import models
from berry_gym.study import models as validation
from berry_gym.study.metrics import encounters, play_frozen, play_recorded
from berry_gym.truth.probes import Probed

GRAPH_EVERY = 10
"""Ticks between looks at the model of an agent that has come to a new world."""
LOG_STEPS = 3000


@dataclass(frozen=True, eq=False)
class Setting:
    """A world, and how it is played. A group's runs in it are made once, however many experiments use them."""

    name: str
    world: str
    arguments: Mapping[str, Any] = field(default_factory=dict)
    bodies: int = 20
    episodes: int = 1
    change: int = 0
    """The tick at which the rule under test starts."""
    probed_at: int | None = None
    """A tick at which to probe, besides the end."""
    seeded: str | None = None
    """An argument of the world that takes the run's seed."""
    past: Setting | None = None
    """Where the agent lives first."""
    tests: tuple[str, ...] = ()
    """The rules under test. In the placebo world they never start."""


@dataclass(frozen=True)
class Group:
    label: str
    agent: str | Maker | None
    """None where nothing learns, and the metrics play for themselves."""
    arguments: Mapping[str, Any] = field(default_factory=dict, compare=False)
    """For the world, over those of the setting."""
    alone: bool = False
    """Each body has a learner of its own."""
    slow: bool = False
    """It takes the smaller number of runs."""
    placebo: bool = False
    """It lives in the placebo world, and is judged as if it lived in the real one."""


def make_env(setting: Setting, group: Group, seed: int) -> Any:
    seeded = {setting.seeded: seed} if setting.seeded else {}
    return parallel_env(setting.world, setting.bodies, **{**setting.arguments, **seeded, **group.arguments})


def placebo_env(env: Any, setting: Setting) -> Any:
    """The same env, in which the rules under test start only after the end."""
    world = env.world
    rules = [replace(rule, since=world.ticks) if rule.name in setting.tests else rule for rule in world.rules]
    senses = {"observation": env.legend.observation, "movement": env.legend.movement}
    return parallel_env(
        replace(world, rules=rules), setting.bodies, pad_to=setting.arguments.get("pad_to", ()), **senses
    )


class Run(Trial):
    """What the metrics read. The parts that cost time are worked out when a metric first asks."""

    def __init__(self, setting: Setting, group: Group, seed: int) -> None:
        agent_spec = None if group.agent is None else AgentSpec.of(group.agent)
        super().__init__(agent_spec, make_env(setting, group, seed), seed, bool(setting.seeded))
        self.setting = setting
        self.group = group
        self.change = setting.change
        self.end = int(self.env.world.ticks)
        self.graphs: dict[int, Any] = {}
        self.early_probe = np.nan
        self._met: dict[str, pd.DataFrame] = {}

    def train(self) -> dict[str, Any]:
        """Returns the agent's description."""
        setting = self.setting
        stops: dict[int, Callable[[], object]] = {}
        if setting.probed_at:
            stops[setting.probed_at] = lambda: setattr(self, "early_probe", self.probe().score)
        if setting.past:
            if not optional.is_privileged(self.agent):  # Such an agent reads its one env, so it can have no past.
                self._learn(self.agent, make_env(setting.past, self.group, self.seed), setting.past)
            self.frozen_record = self._frozen(self.agent)
            stops |= {tick: partial(self._look, tick) for tick in range(0, self.end, GRAPH_EVERY)}
        self.record = self._learn(self.agent, self.env, setting, stops)
        return optional.description(self.agent.agents[0] if isinstance(self.agent, _Apart) else self.agent)

    def new_agent(self, seed: int | None = None) -> Agent:
        if not self.group.alone:
            return super().new_agent()
        first_seed = self.seed * self.setting.bodies
        return _Apart(list(map(super().new_agent, range(first_seed, first_seed + self.setting.bodies))))

    def met(self, kind: str = "blue") -> pd.DataFrame:
        if kind not in self._met:
            self._met[kind] = encounters(self.record, kind)
        return self._met[kind]

    @cached_property
    def last_probe(self) -> Probed:
        return self.probe()

    @cached_property
    def links(self) -> models.Links:
        return models.links(self.graph, models.true_graph(self.env.world, self.env.legend), self.env.legend)

    @cached_property
    def answer(self) -> models.Answer:
        return models.counterfactual(self.question, self.agent, self.held_out, self._held_out_seed)

    @property
    def question(self) -> models.Question:
        return models.QUESTIONS[self.env.world.name]

    @cached_property
    def held_out(self) -> History:
        """An episode of the frozen agent, on a new map and with every rule on."""
        world = models.from_the_start(self.env.world)
        return play_frozen(parallel_env(world, self.setting.bodies), self.agent, self._held_out_seed)

    @property
    def _held_out_seed(self) -> int:
        return episode_seed(self.seed, 0, held_out=True)

    @cached_property
    def validation(self) -> validation.Validation:
        return validation.by_dowhy(self.agent, self.env)

    @cached_property
    def novice(self) -> tuple[History, History]:
        """The same agent with no past, on the same map: frozen, and then learning."""
        agent = self.new_agent()
        return self._frozen(agent), self._learn(agent, self.env, self.setting)

    @cached_property
    def estimates(self) -> tuple[float, float, float]:
        with warnings.catch_warnings(action="ignore"):  # DoWhy's use of pandas and scikit-learn, once for each run
            return models.estimates(collect(self.env, "forager", LOG_STEPS, self.seed, "blue"))

    def _learn(self, agent: Agent, env: Any, setting: Setting, stops: Any = None) -> History:
        """Returns the last episode."""
        home = placebo_env(env, setting) if self.group.placebo else env
        optional.method(agent, "begin")(setting.episodes * int(env.world.ticks) * setting.bodies)
        for episode in range(setting.episodes):
            record = play_recorded(home, agent, [agent], episode_seed(self.seed, episode), stops)
        optional.method(agent, "end_run")()
        record.world = env.world  # A placebo's berry counts as toxic where the real one would be.
        return record

    def _frozen(self, agent: Agent) -> History:
        return play_frozen(self.env, agent, episode_seed(self.seed, 0))

    def _look(self, tick: int) -> None:
        self.graphs[tick] = optional.causal_graph(self.agent)


class _Apart:
    """A population in which each body has an agent of its own. A probe meets the first."""

    def __init__(self, agents: list[Any]) -> None:
        self.agents = agents

    def act(self, observation: Any, body: int = 0) -> int:
        return self.agents[body].act(observation)

    def learn(self, transition: Transition) -> None:
        self.agents[transition.body].learn(transition._replace(body=0))

    def end_episode(self) -> None:
        for agent in self.agents:
            agent.end_episode()

    @contextmanager
    def frozen(self) -> Iterator[None]:
        with ExitStack() as stack:
            for agent in self.agents:
                stack.enter_context(optional.frozen(agent))
            yield
