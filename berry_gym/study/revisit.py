"""A stored episode played again, alone or beside its counterfactual."""

from __future__ import annotations

from contextlib import ExitStack, closing
from typing import Any

from berry_gym.envs.catalogue import rebuild
from berry_gym.render.frames import frame, frames_side_by_side
from berry_gym.render.text import text, texts_side_by_side
from berry_gym.run.folder import StoredRun
from berry_gym.truth.changes import Change
from berry_gym.truth.replay import Counterfactual


def revisit(
    run: StoredRun, episode: int, change: Change | None, by_policy: bool, mode: str | None
) -> tuple[list[Any], dict[str, Any]]:
    """The frames in a render mode, and what each version of the episode came to."""
    description, seed, actions = run.recording(episode)
    if "world" not in description:
        if change or by_policy:
            raise ValueError(f"{description['name']} is not one of berry-gym's worlds, so it replays only as it was.")
        with closing(rebuild(description)) as plain:
            modes = plain.metadata.get("render_modes", ())
        if mode == "rgb_array" and mode not in modes:
            raise ValueError(f"{description['name']} cannot draw itself, so there is no GIF; leave --gif out.")
        frames, came_to = _as_it_was(rebuild(description, mode if mode in modes else None), seed, actions)
        run.check_replay(episode, came_to["factual"]["reward"])
        return frames, came_to
    env, draw = rebuild(description), {"rgb_array": frame, "ansi": text, None: lambda view: None}[mode]
    films: dict[str, list[Any]] = {}
    episodes = {}
    for name, each in ({"factual": None, "changed": change} if change else {"factual": None}).items():
        with ExitStack() as stack:
            source = {"policy": _frozen_policy(run, env, stack)} if by_policy else {"actions": actions}
            film = films[name] = []
            episodes[name] = env.unwrapped.truth.replay(
                seed, **source, change=each, watch=lambda view, film=film: film.append(draw(view))
            )
    if not by_policy:
        run.check_replay(episode, episodes["factual"].reward)
    summary: dict[str, Any] = {name: {"reward": e.reward, "steps": len(e.actions)} for name, e in episodes.items()}
    if change:
        summary["diverges_at"] = Counterfactual(**episodes).diverges_at
    join = frames_side_by_side if mode == "rgb_array" else texts_side_by_side
    ticks = range(max(map(len, films.values())) if mode else 0)  # the shorter rests on its last frame
    return [join({name: film[min(tick, len(film) - 1)] for name, film in films.items()}) for tick in ticks], summary


def _frozen_policy(run: StoredRun, env: Any, stack: ExitStack) -> Any:
    """Loaded anew for each version, so that both start from the same agent and the same noise of its own."""
    agent = run.load_agent(env)
    if hasattr(agent, "close"):
        stack.callback(agent.close)
    if hasattr(agent, "frozen"):
        stack.enter_context(agent.frozen())
    return agent.act


def _as_it_was(env: Any, seed: int, actions: list[Any]) -> tuple[list[Any], dict[str, Any]]:
    with closing(env):
        env.reset(seed=seed)
        frames, total = [env.render()] if env.render_mode else [], 0.0
        for action in actions:
            total += float(env.step(action)[1])
            frames += [env.render()] if env.render_mode else []
    return frames, {"factual": {"reward": total, "steps": len(actions)}}
