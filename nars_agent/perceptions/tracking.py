"""Follows objects from one scene to the next by the agent's own motion."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace

from berry_gym import Scene, Sighting
from nars_agent.perceptions.body import Cell, Motion


@dataclass(frozen=True, slots=True)
class TrackedScene(Scene):
    """A scene, with what has changed since the last step."""

    changes: Mapping[Cell, str] = field(default_factory=dict)
    """`new`, `closer` or `further`, by where the object is now."""
    gone: tuple[str, ...] = ()
    walked_into: str | None = None


def within(scene: Scene, radius: int | None) -> Scene:
    if radius is None:
        return scene
    return replace(scene, objects=tuple(seen for seen in scene.objects if seen.distance <= radius))


def cell_of(seen: Sighting) -> Cell:
    return seen.forward, seen.sideways


def track(before: Scene | None, motion: Motion | None, scene: Scene) -> TrackedScene:
    values = [getattr(scene, part.name) for part in fields(Scene)]
    if before is None or motion is None:
        return TrackedScene(*values)
    now = {(seen.kind, cell_of(seen)): seen for seen in scene.objects}
    changes, gone, walked_into = {}, [], None
    for old in before.objects:
        if motion.walks and cell_of(old) == motion.target:
            walked_into = old.kind
        same = now.pop((old.kind, motion.shift(cell_of(old), before.blocked)), None)
        if same is None:
            gone.append(old.kind)
        elif same.distance != old.distance:
            changes[cell_of(same)] = "closer" if same.distance < old.distance else "further"
    changes |= {cell: "new" for _, cell in now}
    return TrackedScene(*values, changes, tuple(gone), walked_into)  # type: ignore[call-arg]
