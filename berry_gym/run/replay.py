"""A stored episode, played again and drawn."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, closing
from itertools import repeat
from typing import Any

from berry_gym.adapters import EnvArena, begin_episode
from berry_gym.agents import optional
from berry_gym.envs.catalogue import rebuild
from berry_gym.play import Script, play
from berry_gym.render.frames import frame, frames_side_by_side
from berry_gym.render.text import text, texts_side_by_side
from berry_gym.run.folder import StoredRun
from berry_gym.run.result import Recording, same_reward
from berry_gym.truth.replay import Change, Counterfactual, Episode, views

# A recorded episode, played again and drawn.

MOST_STEPS = 200


def moments(recording: Recording, render_mode: str | None) -> Iterator[EnvArena]:
    """After the reset, and after each step, on an env that is made from its description."""
    from berry_gym.envs.catalogue import rebuild

    with closing(rebuild(recording.env, render_mode)) as env:
        adapter = begin_episode(env, [recording.seed], len(recording.actions))
        yield adapter
        for _ in play(adapter, Script(recording.actions)):
            yield adapter


def film(recording: Recording, reward: float | None = None) -> bytes | None:
    """A GIF of the episode's first 200 steps.

    It is None for an env that cannot be made again or cannot draw itself, and if the replay does not earn the
    episode's `reward`: then a wrapper or a callback had a part in the episode.
    """
    from berry_gym.render.frames import gif_bytes

    start = recording._replace(actions=recording.actions[:MOST_STEPS])
    try:
        if reward is not None:
            *_, adapter = moments(recording, None)
            if not same_reward(adapter.reward, reward):
                return None
        return gif_bytes(adapter.env.render() for adapter in moments(start, "rgb_array"))
    except Exception:
        if "world" in recording.env:
            raise
        return None


# A stored episode played again, alone or beside its counterfactual.


def revisit(
    run: StoredRun, episode: int, change: Change | None, by_policy: bool, mode: str | None
) -> tuple[Iterator[Any], dict[str, Any]]:
    """The frames in a render mode, each drawn when it is asked for; and what each version of the episode came to."""
    description, seed, actions = run.recording(episode)
    if "world" not in description:
        if change or by_policy:
            raise ValueError(f"{description['name']} is not one of berry-gym's worlds, so it replays only as it was.")
        return _as_it_was(run, episode, mode)
    env = rebuild(description)
    changes = {"factual": Change()} | ({"changed": change} if change else {})
    with ExitStack() as stack:
        source: dict[str, Any] = {"actions": actions}
        if by_policy:
            source = {"policy": run.load_agent(env)}
            stack.callback(optional.method(source["policy"], "close"))
        episodes = {name: env.unwrapped.truth.replay(seed, **source, change=each) for name, each in changes.items()}
    if not by_policy:
        run.check_replay(episode, episodes["factual"].reward)
    summary: dict[str, Any] = {name: {"reward": e.reward, "steps": len(e.actions)} for name, e in episodes.items()}
    if change:
        summary["diverges_at"] = Counterfactual(**episodes).diverges_at

    def film(version: Episode, change: Change) -> Iterator[Any]:
        for view in views(rebuild(description).unwrapped.truth.simulation, seed, list(version.actions), None, change):
            yield (picture := frame(view) if mode == "rgb_array" else text(view))
        yield from repeat(picture)  # The shorter version rests on its last frame.

    films = {name: film(episodes[name], changes[name]) for name in changes}
    join: Any = frames_side_by_side if mode == "rgb_array" else texts_side_by_side
    ticks = 1 + max(len(version.actions) for version in episodes.values()) if mode else 0
    return (join({name: next(each) for name, each in films.items()}) for _ in range(ticks)), summary


def _as_it_was(run: StoredRun, episode: int, mode: str | None) -> tuple[Iterator[Any], dict[str, Any]]:
    recording = run.recording(episode)
    *_, adapter = moments(recording, None)
    (played,) = adapter.played()
    run.check_replay(episode, played.reward)
    can_draw = mode in adapter.env.metadata.get("render_modes", ())
    if mode == "rgb_array" and not can_draw:
        raise ValueError(f"{recording.env['name']} cannot draw itself, so there is no GIF; leave --gif out.")
    frames = (adapter.env.render() for adapter in (moments(recording, mode) if can_draw else ()))
    return frames, {"factual": {"reward": played.reward, "steps": adapter.steps}}
