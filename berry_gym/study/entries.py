"""The agents and the seeds of a plan, from the ways in which users give them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any

from berry_gym.agents.registry import name_of
from berry_gym.bounds import whole
from berry_gym.study.report import FIRST_SEED
from berry_gym.study.trial import Entrant


def entrants_of(agents: Any) -> dict[str, Entrant]:
    if not isinstance(agents, Mapping):
        named: dict[str, Any] = {}
        for agent in listed(agents):
            label = agent if isinstance(agent, str) else name_of(agent).rpartition(":")[2]
            if named.setdefault(label, agent) != agent:
                raise ValueError(f"Two agents are called {label}. Label them, as in {{'a': ..., 'b': ...}}.")
        agents = named
    if not agents:
        raise ValueError("Name at least one agent.")
    return {str(label): Entrant.of(agent) for label, agent in agents.items()}


def seeds_of(seeds: Any) -> list[int]:
    if isinstance(seeds, Integral) or not isinstance(seeds, Iterable):
        return list(range(FIRST_SEED, FIRST_SEED + whole("seeds", seeds)))
    numbers = sorted({whole("a seed", seed, 0) for seed in seeds})
    if not numbers:
        raise ValueError("seeds is empty. Give a count, or the seeds themselves.")
    return numbers


def listed(things: Any) -> list[Any]:
    return list(things) if isinstance(things, Iterable) and not isinstance(things, str) else [things]
