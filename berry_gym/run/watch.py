"""`berry_gym.watch`: an episode to step through."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

from berry_gym.adapters import EnvArena, begin_episode, playable
from berry_gym.agents import optional
from berry_gym.agents.optional import check_agent
from berry_gym.agents.protocol import interface
from berry_gym.play import play
from berry_gym.render.viewer import Viewer
from berry_gym.run.folder import StoredRun, opening, read_run
from berry_gym.run.recorder import Decisions, Reasons
from berry_gym.run.replay import moments
from berry_gym.run.result import Recording, describe_env
from berry_gym.validation import whole


def watch(agent: Any, env: Any = None, seed: int = 0, *, episode: int = -1, max_steps: int | None = None) -> Viewer:
    """The episode of `reset(seed=seed)`, played by the frozen agent. Given a run folder, its stored `episode`.

    The result shows itself in a notebook cell, and `.save("episode.html")` writes it as one file.
    """
    if isinstance(agent, StoredRun) or (env is None and isinstance(agent, str | os.PathLike)):
        return _stored(agent if isinstance(agent, StoredRun) else read_run(agent), episode)
    if env is None or hasattr(env, "num_envs"):
        raise TypeError("watch takes an agent and one env, as in watch(agent, gym.make(...)); or a run folder alone.")
    env = playable(env)
    check_agent(agent, env)
    decisions = Decisions(agent)
    with optional.frozen(agent) as listeners, optional.frozen_wrappers(env):
        adapter = begin_episode(env, [whole("seed", seed, 0)], max_steps and whole("max_steps", max_steps))
        arenas = (adapter for _ in chain(["reset"], play(adapter, agent, [decisions, *listeners])))
        try:
            return _viewer(f"{optional.description(agent)['name']}, seed {seed}", arenas, decisions.by_body[0])
        finally:
            adapter.is_over = True  # After Ctrl-C a notebook keeps the traceback, and with it the episode.


def reasons_in(agent: Any, env: Any, seed: int) -> tuple[Recording, list[Reasons]]:
    """An episode of the frozen agent, as it is stored for `watch_recording`."""
    decisions = Decisions(agent)
    with optional.frozen(agent) as listeners, optional.frozen_wrappers(env):
        adapter = begin_episode(env, [seed])
        for _ in play(adapter, agent, [decisions, *listeners]):
            pass
    return Recording(describe_env(env), seed, adapter.played()[0].actions), decisions.by_body[0]


def watch_recording(title: str, recording: Recording, reasons: Sequence[Reasons]) -> Viewer:
    render_mode = None if "world" in recording.env else "rgb_array"
    return _viewer(title, moments(recording, render_mode), reasons)


def _stored(run: StoredRun, episode: int) -> Viewer:
    with opening(run.path):
        recording = run.recording(episode)
        row = run.result.rows[episode]
        title = f"{run.record['agent']['name']}, episode {row.episode}, from step {row.total_steps - row.steps + 1:,}"
        viewer = watch_recording(title, recording, run.decisions(episode))
    run.check_replay(episode, viewer.reward)
    return viewer


def _viewer(title: str, arenas: Iterable[EnvArena], reasons: Sequence[Reasons]) -> Viewer:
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
