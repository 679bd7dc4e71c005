"""A model's central link, put through DoWhy on the agent's own graph and log."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from berry_gym.agents import optional

LINKS: dict[str, dict[str, Any]] = {
    "Berry": {"treatment": "near_water", "outcome": "reward_blue"},
    "Crystal": {"treatment": "near_crystal", "outcome": "reward_blue", "given": {"near_water": 1}},
    "OrangeBoost": {"treatment": "boost", "outcome": "reward_red"},
}
"""By world. Each is the effect of a context on the reward of a berry that is eaten."""


class Validation(NamedTuple):
    answers: float
    """1, or 0 if the log lacks the trials."""
    error: float = math.nan
    placebo: float = math.nan
    """The size of the effect that DoWhy finds with the treatment shuffled."""


def by_dowhy(agent: Any, env: Any) -> Validation:
    if not optional.has(agent, "analyse_effect"):
        return Validation(math.nan)
    link = LINKS[env.world.name]
    try:
        found = agent.analyse_effect(**link)
    except ValueError:
        return Validation(0)
    eaten = {link["outcome"].replace("reward_", "use_"): 1} | link.get("given", {})
    true = env.truth.effect(link["treatment"], link["outcome"], given=eaten, tick=int(env.world.ticks) - 1)
    return Validation(1, abs(found.effect - true), abs(found.refutations["placebo"]))
