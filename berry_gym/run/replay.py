"""Episodes to look at: `watch`, GIFs, and a stored episode played again, alone or beside its counterfactual."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from itertools import chain, repeat
from typing import TYPE_CHECKING, Any

from berry_gym.adapters import GymAdapter, begin_episode
from berry_gym.agents import optional
from berry_gym.agents.envs import AnyEnv, adapt
from berry_gym.agents.optional import check_agent
from berry_gym.agents.policies import agent_and_env
from berry_gym.agents.protocol import Agent, interface
from berry_gym.envs.catalogue import rebuild
from berry_gym.play import Script, play
from berry_gym.render.frames import frame, frames_side_by_side, gif_bytes
from berry_gym.render.text import text, texts_side_by_side
from berry_gym.run.folder import StoredRun, opening, read_run
from berry_gym.run.recorder import Decisions, Reasons
from berry_gym.run.result import Recording, describe_env, same_reward
from berry_gym.truth.replay import Change, Counterfactual, Episode, views
from berry_gym.types import Json
from berry_gym.validation import whole

if TYPE_CHECKING:
    from berry_gym.render.viewer import Viewer

Frame = Any
"""An image, or a text, by the render mode."""
MAX_GIF_STEPS = 200


def watch(
    agent: Agent | StoredRun | str | os.PathLike[str],
    env: AnyEnv = None,
    seed: int = 0,
    *,
    episode: int = -1,
    max_steps: int | None = None,
) -> Viewer:
    """Show one episode step by step, with the agent's reasons for each action.

    Args:
        agent: An agent, which plays without learning or exploring; or a run folder, whose stored episode is shown.
        env: For an agent, one Gymnasium or PettingZoo env.
        seed: For an agent, what `reset` is given.
        episode: For a run folder, the episode's number. Negative numbers count from the end.
        max_steps: For an agent, ends the episode early.

    Returns:
        A viewer, which shows itself in a notebook cell. Its `save("episode.html")` writes it as one file.

    Raises:
        TypeError: If an agent comes with no env, or with a vector env.
        ValueError: If the stored episode cannot be replayed.
    """
    if isinstance(agent, StoredRun):
        return _watch_stored(agent, episode)
    if env is None and isinstance(agent, str | os.PathLike):
        return _watch_stored(read_run(agent), episode)
    if env is None or adapt(env).is_batch:
        raise TypeError("watch takes an agent and one env, as in watch(agent, gym.make(...)); or a run folder alone.")
    return _watch_agent(agent, adapt(env).playable().env, seed, max_steps)


def record_reasons(agent: Agent, env: AnyEnv, seed: int) -> tuple[Recording, list[Reasons]]:
    """Play an episode of the frozen agent, and return what `watch_recording` needs."""
    decisions = Decisions(agent)
    with optional.frozen(agent) as learners, optional.frozen_wrappers(env):
        adapter = begin_episode(env, [seed])
        for _ in play(adapter, agent, [decisions, *learners]):
            pass
    return Recording(describe_env(env), seed, adapter.played()[0].actions), decisions.by_body[0]


def watch_recording(title: str, recording: Recording, reasons: Sequence[Reasons]) -> Viewer:
    render_mode = None if "world" in recording.env else "rgb_array"
    return _viewer(title, replay_steps(recording, render_mode), reasons)


def replay_steps(recording: Recording, render_mode: str | None) -> Iterator[GymAdapter]:
    """Play a recording on an env made from its description. Yields the adapter after the reset and after each step."""
    with closing(rebuild(recording.env, render_mode)) as env:
        adapter = begin_episode(env, [recording.seed], len(recording.actions))
        yield adapter
        for _ in play(adapter, Script(recording.actions)):
            yield adapter


def episode_gif(recording: Recording, reward: float | None = None) -> bytes | None:
    """A GIF of the episode's first 200 steps.

    It is None for an env that cannot be made again or cannot draw itself, and if the replay does not earn the
    episode's `reward`: then a wrapper or a callback changed the episode.
    """
    start = recording._replace(actions=recording.actions[:MAX_GIF_STEPS])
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


def replay_episode(
    run: StoredRun, episode: int, change: Change | None, by_policy: bool, mode: str | None
) -> tuple[Iterator[Frame], Json]:
    """Play a stored episode again and, with a `change`, its counterfactual too.

    With `by_policy` the saved agent plays, in place of the stored actions. Returns the frames in the render `mode`,
    each drawn when it is asked for, and the reward and the length of each version.
    """
    description, seed, actions = run.recording(episode)
    if "world" not in description:
        if change or by_policy:
            raise ValueError(f"{description['name']} is not one of berry-gym's worlds, so it replays only as it was.")
        return _replay_foreign_env(run, episode, mode)
    env = rebuild(description)
    changes = {"factual": Change()}
    if change:
        changes["changed"] = change
    with ExitStack() as stack:
        source: Json = {"actions": actions}
        if by_policy:
            source = {"policy": run.load_agent(env)}
            stack.callback(optional.method(source["policy"], "close"))
        episodes = {name: env.unwrapped.truth.replay(seed, **source, change=each) for name, each in changes.items()}
    if not by_policy:
        run.check_replay(episode, episodes["factual"].reward)
    summary: Json = {name: {"reward": each.reward, "steps": len(each.actions)} for name, each in episodes.items()}
    if change:
        summary["diverges_at"] = Counterfactual(**episodes).diverges_at
    if mode is None:
        return iter(()), summary

    def draw(version: Episode, change: Change) -> Iterator[Frame]:
        for view in views(rebuild(description).unwrapped.truth.simulation, seed, list(version.actions), None, change):
            picture = frame(view) if mode == "rgb_array" else text(view)
            yield picture
        yield from repeat(picture)  # The shorter version rests on its last frame.

    frames = {name: draw(episodes[name], changes[name]) for name in changes}
    join: Callable[..., Frame] = frames_side_by_side if mode == "rgb_array" else texts_side_by_side
    ticks = 1 + max(len(version.actions) for version in episodes.values())
    return (join({name: next(each) for name, each in frames.items()}) for _ in range(ticks)), summary


def _replay_foreign_env(run: StoredRun, episode: int, mode: str | None) -> tuple[Iterator[Frame], Json]:
    recording = run.recording(episode)
    *_, adapter = replay_steps(recording, None)
    run.check_replay(episode, adapter.reward)
    can_draw = mode in adapter.env.metadata.get("render_modes", ())
    if mode == "rgb_array" and not can_draw:
        raise ValueError(f"{recording.env['name']} cannot draw itself, so there is no GIF; leave --gif out.")
    steps = replay_steps(recording, mode) if can_draw else ()
    return (step.env.render() for step in steps), {"factual": {"reward": adapter.reward, "steps": adapter.steps}}


def _watch_agent(agent: Any, env: AnyEnv, seed: int, max_steps: int | None) -> Viewer:
    agent, env = agent_and_env(agent, env)
    check_agent(agent, env)
    decisions = Decisions(agent)
    with optional.frozen(agent) as learners, optional.frozen_wrappers(env):
        adapter = begin_episode(env, [whole("seed", seed, 0)], max_steps and whole("max_steps", max_steps))
        steps = (adapter for _ in chain(["reset"], play(adapter, agent, [decisions, *learners])))
        try:
            return _viewer(f"{optional.description(agent)['name']}, seed {seed}", steps, decisions.by_body[0])
        finally:
            adapter.is_over = True  # After Ctrl-C a notebook keeps the traceback, and with it the episode.


def _watch_stored(run: StoredRun, episode: int) -> Viewer:
    with opening(run.path):
        recording = run.recording(episode)
        row = run.result.rows[episode]
        title = f"{run.record['agent']['name']}, episode {row.episode}, from step {row.total_steps - row.steps + 1:,}"
        viewer = watch_recording(title, recording, run.decisions(episode))
    run.check_replay(episode, viewer.reward)
    return viewer


def _viewer(title: str, steps: Iterable[GymAdapter], reasons: Sequence[Reasons]) -> Viewer:
    """`steps` yields the adapter after the reset and after each step."""
    from berry_gym.render.viewer import Viewer

    viewer = Viewer(title)
    totals = []
    for adapter in steps:
        viewer.add_frame(adapter.env)
        totals.append(adapter.reward)
    (played,) = adapter.played()
    legend = interface(adapter.env).legend
    for tick, actions in enumerate(played.actions):
        action = actions[0] if isinstance(actions, list) else actions  # A population shows its first body's.
        name = "none" if action is None else str(action)
        if legend and action is not None:
            name = legend.actions[action]
        viewer.add_step(name, totals[tick + 1] - totals[tick], reasons[tick] if tick < len(reasons) else {})
    return viewer
