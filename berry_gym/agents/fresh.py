"""`fresh`: a new learning agent for each episode, which shows how much an algorithm learns within one."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np

from berry_gym.agents import optional
from berry_gym.agents.envs import DEFAULT_STEP_LIMIT, AnyEnv, adapt
from berry_gym.agents.protocol import Transition, interface
from berry_gym.agents.registry import Maker, build, name_of, resolve
from berry_gym.display import brief
from berry_gym.types import Json, Observation

_SHARED = ("made_for", "view", "prior_knowledge", "versions", "takes_masks", *optional.LABELS.keys() - {"frozen"})
"""The optional members that a `FreshAgent` copies from the agents that it makes."""


def fresh(agent: str | Maker, **settings: object) -> Maker:
    """Make an agent that is new in each episode, and learns and explores within it, also while it is scored.

    Nothing passes from one episode to the next, so `compare` gives it no training. Each copy of a batch and each body
    of a population has its own.

    Args:
        agent: The agent's name, class or maker, as for `make_agent`.
        **settings: Keyword arguments of the agent's class.

    Returns:
        A function that makes the agent, for `make_agent` and for the `agents` of `compare`. `evaluate` and
        `after_episode` take it as it is.

    Raises:
        ValueError: If the name or a setting is unknown.
        TypeError: If `agent` is an agent already, or one that learns only in a loop of its own.
    """
    inner, own_settings = resolve(agent, settings)
    if why := getattr(inner, "needs_own_loop", None):
        raise TypeError(f"A fresh agent learns from the steps that it is given. {why}")
    maker: Any = partial(FreshAgent, maker=inner, settings=own_settings)
    maker.__module__ = __name__
    maker.__qualname__ = f"fresh-{name_of(inner).rpartition(':')[2]}"  # Its label in a scorecard.
    return maker


def is_fresh_maker(policy: object) -> bool:
    return isinstance(policy, partial) and policy.func is FreshAgent


class FreshAgent:
    """Hands each body's episode to a new agent.

    Attributes:
        inner_class: The class of those agents.
    """

    needs_training = False
    __repr__ = brief

    def __init__(self, env: AnyEnv, *, seed: int, maker: Maker, settings: Json) -> None:
        adapted = adapt(env)
        self._env = interface(env).as_env() if adapted.is_batch else env
        self._make = partial(build, maker, settings)
        self._seed = seed
        self._made = 0
        self._agents: dict[int, Any] = {}
        self._kept: Any = None
        """The agent that plays every episode, frozen, after `keep_memory`."""
        self._frozen_stack = ExitStack()
        sample = self._make(self._env, seed)
        optional.method(sample, "close")()
        vars(self).update({name: getattr(sample, name) for name in _SHARED if hasattr(sample, name)})
        self.inner_class = type(sample)
        self.settings = {"agent": name_of(maker), **getattr(sample, "settings", {})}
        # `step_limit` reads the world, for which `compare` would label the agent privileged.
        stated = getattr(getattr(env, "spec", None), "max_episode_steps", None)
        self._steps = adapted.step_limit if adapted.is_batch else stated or DEFAULT_STEP_LIMIT

    def act(self, observation: Observation, body: int = 0, **masks: Any) -> int:
        if self._kept is None:
            return self._agent_of(body).act(observation, **masks)
        return self._kept.act(observation, body, **masks) if body else self._kept.act(observation, **masks)

    def learn(self, transition: Transition) -> None:
        if self._kept is None:
            self._agent_of(transition.body).learn(transition._replace(body=0))
        elif optional.has(self._kept, "frozen"):
            self._kept.learn(transition)

    def end_episode(self) -> None:
        optional.method(self._kept, "end_episode")()
        self.close()

    def close(self) -> None:
        while self._agents:
            optional.method(self._agents.popitem()[1], "close")()

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """Restore the state on exit. Each episode's agent still learns within that episode."""
        before = self._made, self._agents, self._kept, self._frozen_stack
        self._agents = {}
        try:
            with ExitStack() as self._frozen_stack:
                self._frozen_stack.callback(self.close)
                yield
        finally:
            self._made, self._agents, self._kept, self._frozen_stack = before

    def keep_memory(self) -> None:
        """Let this episode's agent play all later ones, frozen, until the present `frozen()` ends."""
        if self._kept is None:
            self._kept = self._agents.pop(0)
            self._frozen_stack.callback(optional.method(self._kept, "close"))
            optional.method(self._kept, "end_episode")()
            self._frozen_stack.enter_context(optional.frozen(self._kept))

    def _agent_of(self, body: int) -> Any:
        if body not in self._agents:
            seed = int(np.random.default_rng([self._seed, self._made]).integers(2**31))
            self._made += 1
            self._agents[body] = self._make(self._env, seed)
            optional.method(self._agents[body], "begin")(self._steps)
        return self._agents[body]
