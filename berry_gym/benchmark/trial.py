"""A trial: one agent, on one world, with one seed."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from functools import cached_property, partial
from numbers import Integral
from typing import Any, NamedTuple

from berry_gym.agents import optional
from berry_gym.agents.envs import wrappers_of
from berry_gym.agents.optional import check_agent
from berry_gym.agents.protocol import Agent
from berry_gym.agents.registry import Maker, build, name_of, resolve
from berry_gym.benchmark.fingerprint import fingerprint
from berry_gym.benchmark.report import FIRST_SEED
from berry_gym.run.result import hidden_seed
from berry_gym.truth.probes import Probed
from berry_gym.validation import whole


class AgentSpec(NamedTuple):
    """How to make an agent."""

    maker: Maker
    settings: Mapping[str, Any]

    @classmethod
    def of(cls, agent: str | Maker) -> AgentSpec:
        return cls(*resolve(agent))

    def definition(self) -> dict[str, Any]:
        """What its results depend on."""
        return {"name": name_of(self.maker), "settings": self.settings, "source": fingerprint(self.maker)}

    def check(self, envs: list[Any]) -> None:
        """Refuse settings that suit none of the envs. Any other error is for its trials to report."""
        errors = []
        for env in envs if self.settings or isinstance(self.maker, partial) else ():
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
    """As a context, it closes its agents."""

    def __init__(self, agent_spec: AgentSpec | None, env: Any, seed: int, seeds_the_rules: bool = False) -> None:
        super().__init__()
        self.agent_spec = agent_spec
        self.env = env
        self.seed = seed
        self.agent_seed = hidden_seed(seed) if seeds_the_rules else seed
        for wrapper in wrappers_of(env):  # One that learns starts empty here, as the agent does.
            optional.method(wrapper, "begin")(0)

    def new_agent(self, seed: int | None = None) -> Agent:
        assert self.agent_spec is not None
        agent = build(*self.agent_spec, self.env, self.agent_seed if seed is None else seed)
        self.callback(optional.method(agent, "close"))
        check_agent(agent, self.env)
        return agent

    @cached_property
    def agent(self) -> Agent:
        return self.new_agent()

    @cached_property
    def graph(self) -> Any | None:
        """The agent's causal graph, once it is trained."""
        return optional.causal_graph(self.agent)

    def probe(self) -> Probed:
        return self.env.unwrapped.truth.probe(self.agent, through=self.env)


# The agents and the seeds of a plan, from the ways in which users give them.


def agent_specs_of(agents: Any) -> dict[str, AgentSpec]:
    if not isinstance(agents, Mapping):
        named: dict[str, Any] = {}
        for agent in as_list(agents):
            label = agent if isinstance(agent, str) else name_of(agent).rpartition(":")[2]
            if named.setdefault(label, agent) != agent:
                raise ValueError(f"Two agents are called {label}. Label them, as in {{'a': ..., 'b': ...}}.")
        agents = named
    if not agents:
        raise ValueError("Name at least one agent.")
    return {str(label): AgentSpec.of(agent) for label, agent in agents.items()}


def seeds_of(seeds: Any) -> list[int]:
    if isinstance(seeds, Integral) or not isinstance(seeds, Iterable):
        return list(range(FIRST_SEED, FIRST_SEED + whole("seeds", seeds)))
    numbers = sorted({whole("a seed", seed, 0) for seed in seeds})
    if not numbers:
        raise ValueError("seeds is empty. Give a count, or the seeds themselves.")
    return numbers


def as_list(things: Any) -> list[Any]:
    return list(things) if isinstance(things, Iterable) and not isinstance(things, str) else [things]
