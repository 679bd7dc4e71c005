"""`Trial`: one agent on one env with one seed. Also parses the agents, seeds and names that a user gives."""

from __future__ import annotations

import pkgutil
import re
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from functools import cached_property, partial
from importlib import import_module
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, cast

import gymnasium as gym

from berry_gym.agents import optional
from berry_gym.agents.envs import AnyEnv, wrappers_of
from berry_gym.agents.optional import check_agent
from berry_gym.agents.policies import agent_and_env, as_agent, is_model
from berry_gym.agents.protocol import Agent
from berry_gym.agents.registry import Maker, build, name_of, resolve
from berry_gym.benchmark.audit import SharedState, watched
from berry_gym.benchmark.fingerprint import fingerprint
from berry_gym.benchmark.store import FIRST_SEED
from berry_gym.envs.meta import MetaEnv
from berry_gym.envs.simulation_env import SimulationEnv
from berry_gym.run.result import hidden_seed
from berry_gym.truth.probes import Probed
from berry_gym.types import Env, Json
from berry_gym.validation import unknown, whole

if TYPE_CHECKING:
    import networkx as nx

T = TypeVar("T")
AgentLike = str | Maker | object
"""An agent's name, class or maker, or a trained SB3 model."""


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


class TrainedModel:
    """A maker that returns the same trained model for every run."""

    def __init__(self, model: object) -> None:
        self._agent = as_agent(model)
        named = type(getattr(self._agent, "model", self._agent))
        self.__module__, self.__qualname__ = named.__module__, named.__name__  # Its label in a list of agents.

    def __call__(self, env: Env, *, seed: int) -> object:
        return self._agent

    def check(self, label: str, envs: Mapping[str, Env]) -> None:
        for name, env in envs.items():
            try:
                check_agent(*agent_and_env(self._agent, env))
            except ValueError as error:
                raise ValueError(f"{label} cannot play {name}. {error}") from None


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
        """The agent's description, with the labels that were detected so far. `undeclared` has the reason for each."""
        declared = optional.description(self.agent, self.env)
        detected = {
            "privileged": self._reads and f"it used the env's {', '.join(self._reads)}",
            "pretrained": self._carried_over and f"an earlier run changed {', '.join(self._carried_over)}",
        }
        undeclared = {flag: why for flag, why in detected.items() if why and not declared[flag]}
        return declared | dict.fromkeys(undeclared, True) | {"undeclared": undeclared}

    @cached_property
    def graph(self) -> nx.DiGraph[str] | None:
        """The agent's causal graph, once it is trained."""
        return optional.causal_graph(self.agent)

    def probe(self, seed: int | None = None) -> Probed:
        return self.env.unwrapped.truth.probe(self.agent, through=self.env, seed=seed)


def _named_objects(settings: Mapping[str, object]) -> list[object]:
    """The objects that the settings name as `module:NAME`, such as a NARS goal. An edit does not change the name."""
    named = []
    for name in re.findall(r"(?<=[\s'+,])[\w.]+:\w+(?=[\s'+,])", repr(list(settings.values()))):
        with suppress(ImportError, AttributeError, ValueError):
            named.append(pkgutil.resolve_name(name))
    return named


def needs_training(agent: object) -> bool:
    """False for a trained model that learns nothing more."""
    return getattr(agent, "needs_training", True)


def agent_specs_of(agents: Iterable[AgentLike] | Mapping[str, AgentLike]) -> dict[str, AgentSpec]:
    """By label, the agents of a list or a mapping."""
    if isinstance(agents, Mapping):
        makers = {str(label): _name_or_maker(agent) for label, agent in agents.items()}
    else:
        makers = {}
        for maker in map(_name_or_maker, as_list(agents)):
            label = maker if isinstance(maker, str) else name_of(maker).rpartition(":")[2]
            if makers.setdefault(label, maker) != maker:
                raise ValueError(f"Two agents are called {label}. Label them, as in {{'a': ..., 'b': ...}}.")
    if not makers:
        raise ValueError("Name at least one agent.")
    return {label: AgentSpec.of(maker) for label, maker in makers.items()}


def _name_or_maker(agent: Any) -> str | Maker:
    is_trained = is_model(agent) or not (callable(agent) or needs_training(agent))
    return TrainedModel(agent) if is_trained else agent


def find_named(name: str, cls: type[T], shipped: Mapping[str, T]) -> T:
    """The shipped object with this name, or a user's instance of `cls` that is named as `module:NAME`."""
    module, _, key = name.rpartition(":")
    members = vars(import_module(module)) if module else shipped
    choices = {each: member for each, member in members.items() if isinstance(member, cls)}
    if key not in choices:
        hint = f"Give your own as a {cls.__name__}, or as module:NAME."
        raise ValueError(f"{unknown(cls.__name__.lower(), key, choices)} {hint}")
    return choices[key]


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
