"""Many agents in one world, as PettingZoo envs."""

from __future__ import annotations

import secrets
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces
from gymnasium.error import ResetNeeded
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils import OrderEnforcingWrapper
from pettingzoo.utils.conversions import parallel_to_aec_wrapper

from berry_gym.envs.game import METADATA, Game
from berry_gym.validation import whole

if TYPE_CHECKING:
    from berry_gym.truth.replay import Change


def parallel_env(world: Any, agents: int = 2, **arguments: Any) -> Population:
    """A world as a PettingZoo Parallel env. It takes a world's id and the arguments of `gym.make`."""
    return Population(world, agents, **arguments)


def aec_env(world: Any, agents: int = 2, **arguments: Any) -> AECEnv:
    """As `parallel_env`, with agents asked in turn. The world moves once all have answered, so none gains by order."""
    return OrderEnforcingWrapper(_InTurn(Population(world, agents, **arguments)))


class _InTurn(parallel_to_aec_wrapper):
    """Refuses an action in its own turn. PettingZoo would keep it, and fail in the last agent's turn from then on."""

    def step(self, action: Any) -> None:
        self.env._need_reset("step")
        if not (self.terminations[self.agent_selection] or self.truncations[self.agent_selection]):
            self.env._checked(action)
        super().step(action)


class Population(Game, ParallelEnv):
    def __init__(self, world: Any, agents: int, **arguments: Any) -> None:
        self._set_up(world, 1, agents, **arguments)
        self.metadata = METADATA | {"name": f"{self.world.name}_v0", "is_parallelizable": True}
        self._bodies = {f"agent_{body}": body for body in range(int(agents))}
        self.possible_agents, self.agents = list(self._bodies), list[str]()
        each = {agent: self._spaces() for agent in self._bodies}
        self.observation_spaces = {agent: pair[0] for agent, pair in each.items()}
        self.action_spaces = {agent: pair[1] for agent, pair in each.items()}
        self.state_space = spaces.Box(-1, 1, (self._simulation.observations.size,), np.float32)

    def state(self) -> np.ndarray:
        """For a central critic: every agent's vector, end to end, and zeros for one that has finished."""
        self._need_reset("state")
        return (self._simulation.observations[0] * (self._simulation.alive[0, :, None] > 0)).ravel()

    def observation_space(self, agent: str) -> spaces.Space[Any]:
        return self.observation_spaces[self._known(agent)]

    def action_space(self, agent: str) -> spaces.Space[Any]:
        return self.action_spaces[self._known(agent)]

    def _known(self, agent: str) -> str:
        if agent not in self._bodies:
            raise ValueError(f"There is no agent {agent!r}; they are agent_0 to {self.possible_agents[-1]}.")
        return agent

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[dict, dict]:
        self._check_options(options)
        if seed is not None or not self._simulation.started:
            self._simulation.seed(secrets.randbits(63) if seed is None else whole("A seed", seed, 0))
        self.agents = []
        self._simulation.reset()
        self.agents = list(self.possible_agents)
        if self.render_mode == "human":
            self.render()
        return self._observations(), {agent: self._info() for agent in self.agents}

    def step(self, actions: dict[str, Any]) -> tuple[dict, dict, dict, dict, dict]:
        """Each of `agents` needs an action. Those of agents that have finished are ignored."""
        if not isinstance(actions, Mapping):
            raise TypeError(f"step takes a dict of actions by agent, as in {{'agent_0': 0}}; not {actions!r}.")
        if not self.agents:
            self._need_reset("step")
            if not actions:  # SuperSuit asks once more.
                return {}, {}, {}, {}, {}
            raise ResetNeeded("The episode is over. Call reset() before the next step().")
        for stranger in actions.keys() - self._bodies.keys():
            self._known(stranger)
        if idle := [agent for agent in self.agents if agent not in actions]:
            raise ValueError(f"{idle[0]} has no action; give one for each of env.agents.")
        simulation, acting = self._simulation, self.agents
        bodies = [self._bodies[agent] for agent in acting]
        simulation.actions[0, bodies] = [self._checked(actions[agent]) for agent in acting]
        simulation.step()
        rewards, terminated, truncated = (
            dict(zip(acting, array[0, bodies].tolist(), strict=True))
            for array in (simulation.rewards, simulation.terminated, simulation.truncated)
        )
        has_events = simulation.events[0].any(axis=1).tolist()
        used = simulation.used[0].tolist()
        succeeded = simulation.succeeded[0].tolist()
        infos = {
            agent: self._info(simulation.fired(body) if has_events[body] else (), used[body], succeeded[body])
            for agent, body in zip(acting, bodies, strict=True)
        }
        observations = self._observations()
        self.agents = [agent for agent in acting if not (terminated[agent] or truncated[agent])]
        if self.render_mode == "human":
            self.render()
        return observations, rewards, terminated, truncated, infos

    def _observations(self) -> dict[str, np.ndarray]:
        observations = self._simulation.seen()[0]
        return {agent: observations[self._bodies[agent]] for agent in self.agents}

    def intervene(self, change: Change) -> dict[str, np.ndarray]:
        """Make a change now, and get the observations after it. Changed rules and constants outlast `reset`."""
        self._intervene(change)
        return self._observations()

    def restore(self, snapshot: Any) -> None:
        super().restore(snapshot)
        living = [agent for agent, body in zip(self._bodies, self.view.bodies(), strict=True) if body.alive]
        self.agents = [] if self._simulation.reset_failed else living

    def render(self) -> Any:
        return self._draw(self.view)

    def close(self) -> None:
        self._close_window()
