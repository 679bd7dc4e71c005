"""A stored episode, played again and drawn."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from itertools import chain, repeat
from typing import Any

from berry_gym.adapters import GymAdapter, begin_episode
from berry_gym.agents import optional
from berry_gym.agents.envs import adapt
from berry_gym.agents.optional import check_agent
from berry_gym.agents.protocol import interface
from berry_gym.envs.catalogue import rebuild
from berry_gym.play import Script, play
from berry_gym.render.frames import frame, frames_side_by_side
from berry_gym.render.text import text, texts_side_by_side
from berry_gym.render.viewer import Viewer
from berry_gym.run.folder import StoredRun, opening, read_run
from berry_gym.run.recorder import Decisions, Reasons
from berry_gym.run.result import Recording, describe_env, same_reward
from berry_gym.truth.replay import Change, Counterfactual, Episode, views
from berry_gym.validation import whole

# A recorded episode, played again and drawn.

MOST_STEPS = 200


def replay_steps(recording: Recording, render_mode: str | None) -> Iterator[GymAdapter]:
    """After the reset, and after each step, on an env that is made from its description."""
    from berry_gym.envs.catalogue import rebuild

    with closing(rebuild(recording.env, render_mode)) as env:
        adapter = begin_episode(env, [recording.seed], len(recording.actions))
        yield adapter
        for _ in play(adapter, Script(recording.actions)):
            yield adapter


def episode_gif(recording: Recording, reward: float | None = None) -> bytes | None:
    """A GIF of the episode's first 200 steps.

    It is None for an env that cannot be made again or cannot draw itself, and if the replay does not earn the
    episode's `reward`: then a wrapper or a callback had a part in the episode.
    """
    from berry_gym.render.frames import gif_bytes

    start = recording._replace(actions=recording.actions[:MOST_STEPS])
    try:
        if reward is not None:
            *_, adapter = replay_steps(recording, None)
            if not same_reward(adapter.reward, reward):
                return None
        return gif_bytes(adapter.env.render() for adapter in replay_steps(start, "rgb_array"))
    except Exception:
        if "world" in recording.env:
            raise
        return None


# A stored episode played again, alone or beside its counterfactual.


def replay_episode(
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

    def episode_gif(version: Episode, change: Change) -> Iterator[Any]:
        for view in views(rebuild(description).unwrapped.truth.simulation, seed, list(version.actions), None, change):
            yield (picture := frame(view) if mode == "rgb_array" else text(view))
        yield from repeat(picture)  # The shorter version rests on its last frame.

    films = {name: episode_gif(episodes[name], changes[name]) for name in changes}
    join: Any = frames_side_by_side if mode == "rgb_array" else texts_side_by_side
    ticks = 1 + max(len(version.actions) for version in episodes.values()) if mode else 0
    return (join({name: next(each) for name, each in films.items()}) for _ in range(ticks)), summary


def _as_it_was(run: StoredRun, episode: int, mode: str | None) -> tuple[Iterator[Any], dict[str, Any]]:
    recording = run.recording(episode)
    *_, adapter = replay_steps(recording, None)
    (played,) = adapter.played()
    run.check_replay(episode, played.reward)
    can_draw = mode in adapter.env.metadata.get("render_modes", ())
    if mode == "rgb_array" and not can_draw:
        raise ValueError(f"{recording.env['name']} cannot draw itself, so there is no GIF; leave --gif out.")
    frames = (adapter.env.render() for adapter in (replay_steps(recording, mode) if can_draw else ()))
    return frames, {"factual": {"reward": played.reward, "steps": adapter.steps}}


def watch(agent: Any, env: Any = None, seed: int = 0, *, episode: int = -1, max_steps: int | None = None) -> Viewer:
    """The episode of `reset(seed=seed)`, played by the frozen agent. Given a run folder, its stored `episode`.

    The result shows itself in a notebook cell, and `.save("episode.html")` writes it as one file.
    """
    if isinstance(agent, StoredRun) or (env is None and isinstance(agent, str | os.PathLike)):
        return _stored(agent if isinstance(agent, StoredRun) else read_run(agent), episode)
    if env is None or hasattr(env, "num_envs"):
        raise TypeError("watch takes an agent and one env, as in watch(agent, gym.make(...)); or a run folder alone.")
    env = adapt(env).playable().env
    check_agent(agent, env)
    decisions = Decisions(agent)
    with optional.frozen(agent) as listeners, optional.frozen_wrappers(env):
        adapter = begin_episode(env, [whole("seed", seed, 0)], max_steps and whole("max_steps", max_steps))
        arenas = (adapter for _ in chain(["reset"], play(adapter, agent, [decisions, *listeners])))
        try:
            return _viewer(f"{optional.description(agent)['name']}, seed {seed}", arenas, decisions.by_body[0])
        finally:
            adapter.is_over = True  # After Ctrl-C a notebook keeps the traceback, and with it the episode.


def record_reasons(agent: Any, env: Any, seed: int) -> tuple[Recording, list[Reasons]]:
    """An episode of the frozen agent, as it is stored for `watch_recording`."""
    decisions = Decisions(agent)
    with optional.frozen(agent) as listeners, optional.frozen_wrappers(env):
        adapter = begin_episode(env, [seed])
        for _ in play(adapter, agent, [decisions, *listeners]):
            pass
    return Recording(describe_env(env), seed, adapter.played()[0].actions), decisions.by_body[0]


def watch_recording(title: str, recording: Recording, reasons: Sequence[Reasons]) -> Viewer:
    render_mode = None if "world" in recording.env else "rgb_array"
    return _viewer(title, replay_steps(recording, render_mode), reasons)


def _stored(run: StoredRun, episode: int) -> Viewer:
    with opening(run.path):
        recording = run.recording(episode)
        row = run.result.rows[episode]
        title = f"{run.record['agent']['name']}, episode {row.episode}, from step {row.total_steps - row.steps + 1:,}"
        viewer = watch_recording(title, recording, run.decisions(episode))
    run.check_replay(episode, viewer.reward)
    return viewer


def _viewer(title: str, arenas: Iterable[GymAdapter], reasons: Sequence[Reasons]) -> Viewer:
    viewer = Viewer(title)
    rewards = []
    for adapter in arenas:
        viewer.add_frame(adapter.env)
        rewards.append(adapter.reward)
    (played,) = adapter.played()
    legend = interface(adapter.env).legend
    for tick, action in enumerate(played.actions):
        first = action[0] if isinstance(action, list) else action
        name = "none" if first is None else legend.actions[first] if legend else str(first)
        viewer.add_step(name, rewards[tick + 1] - rewards[tick], reasons[tick] if tick < len(reasons) else {})
    return viewer
