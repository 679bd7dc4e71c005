"""A recorded episode, played again and drawn."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing

from berry_gym.agents.scripted import Script
from berry_gym.arenas.begin import begin_episode
from berry_gym.arenas.envs import EnvArena
from berry_gym.play import play
from berry_gym.run.result import Recording, same_reward

MOST_STEPS = 200


def moments(recording: Recording, render_mode: str | None) -> Iterator[EnvArena]:
    """After the reset, and after each step, on an env that is made from its description."""
    from berry_gym.envs.catalogue import rebuild

    with closing(rebuild(recording.env, render_mode)) as env:
        arena = begin_episode(env, [recording.seed], len(recording.actions))
        yield arena
        for _ in play(arena, Script(recording.actions)):
            yield arena


def film(recording: Recording, reward: float | None = None) -> bytes | None:
    """A GIF of the episode's first 200 steps.

    It is None for an env that cannot be made again or cannot draw itself, and if the replay does not earn the
    episode's `reward`: then a wrapper or a callback had a part in the episode.
    """
    from berry_gym.render.gif import gif_bytes

    start = recording._replace(actions=recording.actions[:MOST_STEPS])
    try:
        if reward is not None:
            *_, arena = moments(recording, None)
            if not same_reward(arena.reward, reward):
                return None
        return gif_bytes(arena.env.render() for arena in moments(start, "rgb_array"))
    except Exception:
        if "world" in recording.env:
            raise
        return None
