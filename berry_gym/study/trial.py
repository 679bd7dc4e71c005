"""A trial: one agent, on one world, with one seed."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack
from functools import cached_property, partial
from typing import Any, NamedTuple

from berry_gym.agents import optional
from berry_gym.agents.checks import check_agent
from berry_gym.agents.protocol import Agent, wrappers_of
from berry_gym.agents.registry import Maker, build, name_of, resolve
from berry_gym.run.seeds import hidden_seed
from berry_gym.study.source import fingerprint
from berry_gym.truth.probes import Probed


class Entrant(NamedTuple):
    """How to make an agent."""

    maker: Maker
    settings: Mapping[str, Any]

    @classmethod
    def of(cls, agent: str | Maker) -> Entrant:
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

    def __init__(self, entrant: Entrant | None, env: Any, seed: int, seeds_the_rules: bool = False) -> None:
        super().__init__()
        self.entrant = entrant
        self.env = env
        self.seed = seed
        self.agent_seed = hidden_seed(seed) if seeds_the_rules else seed
        for wrapper in wrappers_of(env):  # One that learns starts empty here, as the agent does.
            optional.method(wrapper, "begin")(0)

    def new_agent(self, seed: int | None = None) -> Agent:
        assert self.entrant is not None
        agent = build(*self.entrant, self.env, self.agent_seed if seed is None else seed)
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
