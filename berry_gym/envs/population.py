"""Many agents in one world, as PettingZoo envs."""

from __future__ import annotations

import secrets
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.error import ResetNeeded
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils import OrderEnforcingWrapper
from pettingzoo.utils.conversions import parallel_to_aec_wrapper

from berry_gym.engine.simulation import Snapshot
from berry_gym.envs.arguments import WorldSource
from berry_gym.envs.simulation_env import METADATA, SimulationEnv, check_options, unshared
from berry_gym.types import Json, Space
from berry_gym.validation import whole


def parallel_env(
    world: WorldSource,
    agents: int = 2,
    *,
    observation: str = "objects",
    movement: str = "turn",
    pad_to: Sequence[WorldSource] = (),
    render_mode: str | None = None,
    info: str = "names",
    marks: int = 0,
    map: str | None = None,
    **constants: Any,
) -> Population:
    """Make a PettingZoo Parallel env, in which several agents share one world and act at once.

    Args:
        world: A `World`, an id such as "BerryGym/Berry-v0", or a short name such as "Berry".
        agents: The number of agents.
        observation: "objects", "grid", "polar", "blind", "pixels" or "text".
        movement: "turn" (forward, left, right, use) or "compass" (north, east, south, west, use).
        pad_to: Other worlds with which this one shares its observation, so that an agent can move between them.
        render_mode: "rgb_array", "ansi" or "human".
        info: "names", or "arrays" for an `info` with the same keys and shapes in every step.
        marks: How many visible marks without any effect to add to every thing.
        map: A map as text, in place of the world's layout. `berry_gym.worlds.Drawn` has the notation.
        **constants: The world's own arguments, such as `ticks` or `harm`; and `split`, if it has choices.

    Returns:
        The env. Its agents are named "agent_0", "agent_1" and so on.

    Raises:
        WorldError: If the world or an argument is unknown or out of range.
    """
    return Population(
        world,
        agents,
        observation=observation,
        movement=movement,
        pad_to=pad_to,
        render_mode=render_mode,
        info=info,
        marks=marks,
        map=map,
        **constants,
    )


def aec_env(
    world: WorldSource,
    agents: int = 2,
    *,
    observation: str = "objects",
    movement: str = "turn",
    pad_to: Sequence[WorldSource] = (),
    render_mode: str | None = None,
    info: str = "names",
    marks: int = 0,
    map: str | None = None,
    **constants: Any,
) -> AECEnv:
    """Make a PettingZoo AEC env, in which agents are asked in turn. The world steps once all have answered.

    Args:
        world: A `World`, an id such as "BerryGym/Berry-v0", or a short name such as "Berry".
        agents: The number of agents.
        observation: "objects", "grid", "polar", "blind", "pixels" or "text".
        movement: "turn" (forward, left, right, use) or "compass" (north, east, south, west, use).
        pad_to: Other worlds with which this one shares its observation, so that an agent can move between them.
        render_mode: "rgb_array", "ansi" or "human".
        info: "names", or "arrays" for an `info` with the same keys and shapes in every step.
        marks: How many visible marks without any effect to add to every thing.
        map: A map as text, in place of the world's layout. `berry_gym.worlds.Drawn` has the notation.
        **constants: The world's own arguments, such as `ticks` or `harm`; and `split`, if it has choices.

    Returns:
        The env. No agent gains by its place in the order.

    Raises:
        WorldError: If the world or an argument is unknown or out of range.
    """
    population = Population(
        world,
        agents,
        observation=observation,
        movement=movement,
        pad_to=pad_to,
        render_mode=render_mode,
        info=info,
        marks=marks,
        map=map,
        **constants,
    )
    return OrderEnforcingWrapper(_InTurn(population))


class Population(SimulationEnv, ParallelEnv):
    """Several agents in one world: the env that `parallel_env` returns."""

    def __init__(self, world: WorldSource, agents: int, **arguments: Any) -> None:
        self._set_up(world, 1, agents, **arguments)
        self.metadata = METADATA | {"name": f"{self.world.name}_v0", "is_parallelizable": True}
        self._bodies = {f"agent_{body}": body for body in range(int(agents))}
        self.possible_agents = list(self._bodies)
        self.agents: list[str] = []
        each = {agent: self._spaces() for agent in self._bodies}
        self.observation_spaces = {agent: pair[0] for agent, pair in each.items()}
        self.action_spaces = {agent: pair[1] for agent, pair in each.items()}
        self.state_space = spaces.Box(-1, 1, (self._simulation.observations.size,), np.float32)

    def state(self) -> np.ndarray:
        """Get the global state, for a centralised critic.

        Returns:
            Every agent's vector observation, end to end, with zeros for an agent that has finished.
        """
        self._require_reset("state")
        return (self._simulation.observations[0] * (self._simulation.alive[0, :, None] > 0)).ravel()

    def observation_space(self, agent: str) -> Space:
        return self.observation_spaces[self._known(agent)]

    def action_space(self, agent: str) -> Space:
        return self.action_spaces[self._known(agent)]

    def _known(self, agent: str) -> str:
        if agent not in self._bodies:
            raise ValueError(f"There is no agent {agent!r}; they are agent_0 to {self.possible_agents[-1]}.")
        return agent

    def reset(self, seed: int | None = None, options: Json | None = None) -> tuple[dict, dict]:
        check_options(options)
        if seed is not None or not self._simulation.started:
            self._simulation.seed(secrets.randbits(63) if seed is None else whole("A seed", seed, 0))
        self.agents = []
        self._simulation.reset()
        self.agents = list(self.possible_agents)
        if self.render_mode == "human":
            self.render()
        return self._observe(), {agent: self._info() for agent in self.agents}

    def step(self, actions: Mapping[str, int]) -> tuple[dict, dict, dict, dict, dict]:
        """Step with an action for each of `agents`. The actions of agents that have finished are ignored."""
        if not isinstance(actions, Mapping):
            raise TypeError(f"step takes a dict of actions by agent, as in {{'agent_0': 0}}; not {actions!r}.")
        if not self.agents:
            self._require_reset("step")
            if not actions:  # SuperSuit asks once more.
                return {}, {}, {}, {}, {}
            raise ResetNeeded("The episode is over. Call reset() before the next step().")
        for stranger in actions.keys() - self._bodies.keys():
            self._known(stranger)
        if idle := [agent for agent in self.agents if agent not in actions]:
            raise ValueError(f"{idle[0]} has no action; give one for each of env.agents.")
        simulation = self._simulation
        chosen = simulation.actions[0].tolist()
        for agent in self.agents:
            chosen[self._bodies[agent]] = self._action_number(actions[agent])
        simulation.actions[0] = chosen
        simulation.step()
        outcomes = list(simulation.each_outcome())
        rewards, terminated, truncated, infos = {}, {}, {}, {}
        for agent in self.agents:
            body = self._bodies[agent]
            rewards[agent], key, _ = outcomes[body]
            terminated[agent], truncated[agent], info = simulation.by_outcome.get(key) or self._outcome(key, body)
            infos[agent] = unshared(info) if self._info_is_arrays else info.copy()
        observations = self._observe()
        self.agents = [agent for agent in self.agents if not (terminated[agent] or truncated[agent])]
        if self.render_mode == "human":
            self.render()
        return observations, rewards, terminated, truncated, infos

    def _observe(self) -> dict[str, np.ndarray]:
        observations = self._simulation.seen()[0]
        return {agent: observations[self._bodies[agent]] for agent in self.agents}

    def restore(self, snapshot: Snapshot) -> None:
        super().restore(snapshot)
        living = [agent for agent, body in zip(self._bodies, self.view.bodies(), strict=True) if body.alive]
        self.agents = [] if self._simulation.reset_failed else living

    def render(self) -> np.ndarray | str | None:
        return self._render(self.view)

    def close(self) -> None:
        self._close_window()


class _InTurn(parallel_to_aec_wrapper):
    """Refuses a bad action in its own turn. PettingZoo would keep it, and fail in the last agent's turn ever after."""

    def step(self, action: int | None) -> None:
        if not self.env.agents:
            self.env._require_reset("step")
        if not (self.terminations[self.agent_selection] or self.truncations[self.agent_selection]):
            self.env._action_number(action)
        super().step(action)
