"""`Trial`: one agent on one env with one seed. Also reads the agents and seeds that a user gives."""

from __future__ import annotations

import pkgutil
import re
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from functools import cached_property, partial
from numbers import Integral
from typing import TYPE_CHECKING, NamedTuple, TypeVar, cast

import gymnasium as gym

from berry_gym.agents import optional
from berry_gym.agents.envs import AnyEnv, wrappers_of
from berry_gym.agents.optional import check_agent
from berry_gym.agents.protocol import Agent
from berry_gym.agents.registry import Maker, build, name_of, resolve
from berry_gym.benchmark.audit import SharedState, watched
from berry_gym.benchmark.fingerprint import fingerprint
from berry_gym.benchmark.store import FIRST_SEED
from berry_gym.envs.meta import MetaEnv
from berry_gym.envs.simulation_env import SimulationEnv
from berry_gym.run.result import hidden_seed
from berry_gym.truth.probes import Probed
from berry_gym.types import Json
from berry_gym.validation import whole

if TYPE_CHECKING:
    import networkx as nx

T = TypeVar("T")


class AgentSpec(NamedTuple):
    """How to make an agent."""

    maker: Maker
    settings: Mapping[str, object]

    @classmethod
    def of(cls, agent: str | Maker) -> AgentSpec:
        return cls(*resolve(agent))

    def definition(self) -> Json:
        """What its results depend on."""
        named = _named_objects(self.settings)
        source = fingerprint([self.maker, *named] if named else self.maker)
        return {"name": name_of(self.maker), "settings": self.settings, "source": source}

    def check(self, envs: Iterable[AnyEnv]) -> None:
        """Refuse settings that suit none of the envs. Any other error is for its trials to report."""
        if not self.settings and not isinstance(self.maker, partial):
            return
        errors = []
        for env in envs:
            try:
                with Trial(self, env, 0) as trial:
                    trial.new_agent()
                return
            except ValueError as error:
                errors.append(error)
            except Exception:
                return
        if errors:
            raise ValueError(f"{name_of(self.maker)} cannot be made with these settings. {errors[0]}")


class Trial(ExitStack):
    """One agent on one env with one seed. As a context manager, it closes each agent that it has made.

    Args:
        agent_spec: How to make the agent. None if it needs none, or is given one.
        env: The env that the agent is made for.
        seed: The run's seed.
        seeds_the_rules: Whether the world's rules are drawn from `seed`. The agent then gets a hash of it.
    """

    def __init__(self, agent_spec: AgentSpec | None, env: AnyEnv, seed: int, seeds_the_rules: bool = False) -> None:
        super().__init__()
        self.agent_spec = agent_spec
        self.env = env
        self.seed = seed
        self.agent_seed = hidden_seed(seed) if seeds_the_rules else seed
        self._seeds_the_rules = seeds_the_rules
        self._reads: list[str] = []
        self._carried_over: list[str] = []
        for wrapper in wrappers_of(env):  # A wrapper that learns starts empty, as the agent does.
            optional.method(wrapper, "begin")(0)

    def new_agent(self, seed: int | None = None) -> Agent:
        assert self.agent_spec is not None
        is_ours = isinstance(self.env, gym.Env) and isinstance(self.env.unwrapped, SimulationEnv | MetaEnv)
        env = watched(self.env, self._reads, self._seeds_the_rules) if is_ours else self.env
        agent = build(*self.agent_spec, env, self.agent_seed if seed is None else seed)
        self.callback(optional.method(agent, "close"))
        check_agent(agent, self.env)
        return agent

    @cached_property
    def agent(self) -> Agent:
        maker = self.agent_spec and self.agent_spec.maker
        before = SharedState(maker)
        agent = self.new_agent()
        at_start = SharedState(maker)
        self._carried_over = before.carried_over(at_start)
        self.callback(lambda: SharedState(maker).note_changes(at_start))
        return agent

    def description(self) -> Json:
        """The agent's description, with each label that it has earned so far. `undeclared` says why it has those."""
        declared = optional.description(self.agent, self.env)
        earned = {
            "privileged": self._reads and f"it used the env's {', '.join(self._reads)}",
            "pretrained": self._carried_over and f"an earlier run changed {', '.join(self._carried_over)}",
        }
        undeclared = {flag: why for flag, why in earned.items() if why and not declared[flag]}
        return declared | dict.fromkeys(undeclared, True) | {"undeclared": undeclared}

    @cached_property
    def graph(self) -> nx.DiGraph[str] | None:
        """The agent's causal graph, once it is trained."""
        return optional.causal_graph(self.agent)

    def probe(self, seed: int | None = None) -> Probed:
        return self.env.unwrapped.truth.probe(self.agent, through=self.env, seed=seed)


def _named_objects(settings: Mapping[str, object]) -> list[object]:
    """What the settings name as `module:NAME`, such as a goal of NARS. The name stays the same when that is edited."""
    named = []
    for name in re.findall(r"(?<=[\s'+,])[\w.]+:\w+(?=[\s'+,])", repr(list(settings.values()))):
        with suppress(ImportError, AttributeError, ValueError):
            named.append(pkgutil.resolve_name(name))
    return named


def agent_specs_of(agents: Iterable[str | Maker] | Mapping[str, str | Maker]) -> dict[str, AgentSpec]:
    """By label, the agents of a list or a mapping."""
    if not isinstance(agents, Mapping):
        named: dict[str, str | Maker] = {}
        for agent in as_list(agents):
            label = agent if isinstance(agent, str) else name_of(agent).rpartition(":")[2]
            if named.setdefault(label, agent) != agent:
                raise ValueError(f"Two agents are called {label}. Label them, as in {{'a': ..., 'b': ...}}.")
        agents = named
    if not agents:
        raise ValueError("Name at least one agent.")
    return {str(label): AgentSpec.of(agent) for label, agent in agents.items()}


def seeds_of(seeds: int | Iterable[int]) -> list[int]:
    """The seeds themselves, or for a count, that number of seeds from 1000 up."""
    if isinstance(seeds, Integral) or not isinstance(seeds, Iterable):
        return list(range(FIRST_SEED, FIRST_SEED + whole("seeds", seeds)))
    numbers = sorted({whole("a seed", seed, 0) for seed in seeds})
    if not numbers:
        raise ValueError("seeds is empty. Give a count, or the seeds themselves.")
    return numbers


def as_list(things: Iterable[T]) -> list[T]:
    """A list of the things, or of the one thing, such as a name, that a user gave without a list."""
    if isinstance(things, Iterable) and not isinstance(things, str):
        return list(things)
    return [cast(T, things)]
