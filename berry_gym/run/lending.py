"""Lends envs to an agent that has a training loop of its own, on the Runner's seeds and budget."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import count
from typing import Any

import gymnasium as gym

from berry_gym.agents import optional
from berry_gym.agents.protocol import Transition, interface
from berry_gym.arenas.envs import OneBody
from berry_gym.run.relay import Relay
from berry_gym.run.result import Result
from berry_gym.run.seeds import episode_seed


class BudgetSpent(Exception):
    """Raised from the first step that is too many. It ends the agent's loop."""


class Loan:
    """`levels` has, for each level in turn, the same number of envs. Each level lasts `steps`, of all envs together."""

    def __init__(self, levels: Sequence[Sequence[Any]], steps: int, seed: int, callbacks: Iterable[Any]) -> None:
        self.levels = levels
        self.relay = Relay(callbacks)
        self.listeners: list[Any] = []
        """Each hears of every step, by `learn`."""
        self._seed = seed
        self._seeds = (episode_seed(seed, episode) for episode in count())
        self._steps_a_level = steps
        self._budget = steps * len(levels)
        self.steps = 0

    def train(self, agent: Any) -> Result:
        self.relay.start(self.levels[0][0], agent, seed=self._seed, steps=self._budget)
        envs = [_Lent(self, body) for body in range(len(self.levels[0]))]
        try:
            with suppress(BudgetSpent):
                optional.method(agent, "train_on")(envs, self._budget)
        except BaseException as error:
            self.relay.end(error)
            raise
        finally:
            for env in envs:
                env.close()
        return self.relay.end()

    @property
    def level(self) -> int:
        return min(self.steps // self._steps_a_level, len(self.levels) - 1)

    def begin_episode(self, body: int) -> OneBody:
        return OneBody(self.levels[self.level][body], next(self._seeds), None)

    def step(self, arena: OneBody, action: Any, body: int) -> Transition:
        if self.steps == self._budget or self.relay.stopped:
            raise BudgetSpent
        transition = arena.step(action)._replace(body=body)
        self.steps += 1
        if arena.env is not self.levels[self.level][body]:  # The next level has begun.
            transition = transition._replace(truncated=True)
        for listener in self.listeners:
            listener.learn(transition)
        self.relay.step(transition, arena.infos()[0])
        return transition


class _Lent(gym.Env[Any, Any]):
    """It gives what any learner gets: the spaces, the legend, and each step with no `info`."""

    def __init__(self, loan: Loan, body: int) -> None:
        self.observation_space, self.action_space, self.legend = interface(loan.levels[0][0])
        self._loan = loan
        self._body = body
        self._arena: Any = None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self.close()
        self._arena = self._loan.begin_episode(self._body)
        return self._arena.observation, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        transition = self._loan.step(self._arena, action, self._body)
        return transition.next_observation, transition.reward, transition.terminated, transition.truncated, {}

    def close(self) -> None:
        if self._arena is not None:
            self._arena.is_over = True
