"""Scores an agent, frozen, on episodes that no run trains on."""

from __future__ import annotations

from typing import Any

from berry_gym.adapters import begin_episode, copies_of, playable
from berry_gym.agents import optional
from berry_gym.agents.optional import check_agent
from berry_gym.agents.protocol import Agent
from berry_gym.play import play
from berry_gym.run.result import EpisodeLog, Recording, Result, describe_env, episode_seed
from berry_gym.validation import whole


def evaluate(agent: Agent, env: Any, episodes: int = 20, *, seed: int = 0, max_steps: int | None = None) -> Result:
    """Play `episodes` held-out episodes, and leave the agent's learning as it was."""
    env = playable(env)
    check_agent(agent, env)
    seed = whole("seed", seed, 0)
    seeds = [episode_seed(seed, episode, held_out=True) for episode in range(whole("episodes", episodes))]
    max_steps = max_steps if max_steps is None else whole("max_steps", max_steps)
    copies = copies_of(env)
    log = EpisodeLog()
    with optional.frozen(agent) as listeners, optional.frozen_wrappers(env):
        for first in range(0, len(seeds), copies):
            adapter = begin_episode(env, seeds[first : first + copies], max_steps)
            for _ in play(adapter, agent, listeners):
                pass
            for played in adapter.played():
                log.add(played)
        last = Recording(describe_env(env), played.seed, played.actions)
        return Result(log.rows, stats=optional.stats(agent), last=last)
