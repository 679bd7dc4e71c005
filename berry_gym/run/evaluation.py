"""Plays a frozen policy: `evaluate` scores it, and `after_episode` keeps what it has learned within one episode."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import gymnasium as gym

from berry_gym.adapters import begin_episode
from berry_gym.agents import optional
from berry_gym.agents.envs import AnyEnv, adapt, wrappers_of
from berry_gym.agents.policies import agent_and_env
from berry_gym.agents.protocol import Agent
from berry_gym.play import Policy, play
from berry_gym.run.hooks import Hooks
from berry_gym.run.recorder import Recorder
from berry_gym.run.result import Recording, Result, describe_env, episode_seed
from berry_gym.validation import whole, whole_or_none


def evaluate(agent: Policy, env: AnyEnv, episodes: int = 20, *, seed: int = 0, max_steps: int | None = None) -> Result:
    """Score an agent on held-out episodes, with learning and exploration turned off.

    Wrappers that learn are paused too: Gymnasium's and SB3's normalisers, and any wrapper with a `frozen()`. The copies
    of a vector env play the same episodes as one env would.

    Args:
        agent: An agent, an SB3 model, or a function of the observation. An agent without `frozen()` gets no `learn`,
            and keeps exploring.
        env: Any env that the Runner takes. Its rewards are summed as its wrappers give them, but for an SB3 model
            they are taken from under `VecNormalize`.
        episodes: The number of episodes.
        seed: Fixes the episodes' seeds. No run trains on these seeds.
        max_steps: Truncates each episode. By default it is the env's own limit, or 1,000 if the env states none.

    Returns:
        The episodes and their means, as `Runner.run` gives them.

    Raises:
        ValueError: If the agent was made for other observations or actions.
        RuntimeError: If `env` is in the middle of a run's episode, as it is in a callback's `on_step`.
    """
    agent, env = agent_and_env(agent, adapt(env).playable().env)
    adapted = adapt(env)
    optional.check_agent(agent, env)
    seed = whole("seed", seed, 0)
    seeds = [episode_seed(seed, episode, held_out=True) for episode in range(whole("episodes", episodes))]
    max_steps = whole_or_none("max_steps", max_steps)
    recorder = Recorder(Hooks(()))
    with optional.frozen(agent) as learners, optional.frozen_wrappers(env, max_steps):
        for first in range(0, len(seeds), adapted.copies):
            adapter = begin_episode(env, seeds[first : first + adapted.copies], max_steps)
            for _ in play(adapter, agent, learners):
                pass
            for episode, played in enumerate(adapter.played(), first):
                recorder.add_episode(played, episode)
        last = Recording(describe_env(env), seeds[-1], played.actions)
        return Result(recorder.rows, stats=optional.stats(agent), last=last)


@contextmanager
def after_episode(policy: Policy, env: AnyEnv, *, seed: int = 0, max_steps: int | None = None) -> Iterator[Agent]:
    """Play one episode, and give the policy with the memory that it has at the end.

    Inside the `with`, each episode begins with that memory, so each scene of `truth.probe` and `diagnose` does too, and
    `env.unwrapped.truth` is that of the episode's draw. Afterwards the policy and the wrappers are as they were.

    Args:
        policy: An SB3 model, an agent, or what `fresh` returns. The memory is that of an LSTM, a `BiteTally`, a fresh
            agent, or any agent or wrapper with a `keep_memory()`.
        env: One Gymnasium env, with its wrappers.
        seed: The episode is the first that `evaluate` plays with this seed.
        max_steps: Ends the episode early.

    Yields:
        The agent to probe. Use it in place of `policy`, since an LSTM's state is not in the model.

    Raises:
        TypeError: If `env` is a batch or a population.
        ValueError: If the policy does not fit the env, or neither it nor a wrapper can keep a memory.
    """
    if not isinstance(env, gym.Env):
        raise TypeError(f"after_episode plays one Gymnasium env, and not a {type(env).__name__}.")
    agent, env = agent_and_env(policy, env)
    optional.check_agent(agent, env)
    holders = memory_holders(agent, env)
    if not holders:
        raise ValueError(
            "This policy would take nothing from the episode: neither it nor a wrapper has a keep_memory(). For an "
            "agent that learns, give fresh(name). One without a memory can be probed right after env.reset(seed=...)."
        )
    first_seed = episode_seed(whole("seed", seed, 0), 0, held_out=True)
    max_steps = whole_or_none("max_steps", max_steps)
    with optional.frozen(agent) as learners, optional.frozen_wrappers(env, max_steps):
        adapter = begin_episode(env, [first_seed], max_steps)
        for _ in play(adapter, agent, learners):
            for holder in holders if adapter.is_over else ():  # Before `play` calls `end_episode`.
                optional.method(holder, "keep_memory")()
        yield agent


def memory_holders(agent: object, env: AnyEnv) -> list[object]:
    """Those of the agent and the env's wrappers that can keep what they have learned within an episode."""
    return [each for each in (agent, *wrappers_of(env)) if optional.has(each, "keep_memory")]
