"""A few scenes of a task, stored with the plan, so that the page shows them without the task's code."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from berry_gym.envs.catalogue import stored_world
from berry_gym.play import play
from berry_gym.render.viewer import Viewer
from berry_gym.study.examination.stage import Stage
from berry_gym.tasks.parts import Instance, Scene
from berry_gym.truth.changes import Change

SCENES = 8
TICKS = 180
"""No further scene is shown once so many have passed."""


def example_of(instance: Instance) -> dict[str, Any]:
    scripted = [scene for scene in instance.training if scene.who != "free" and not scene.change.rules]
    scenes = [
        vars(scene) | {"change": {"constants": scene.change.constants, "variables": scene.change.variables}}
        for scene in scripted[:SCENES]
    ]
    return {"world": instance.world.to_json(), "scenes": scenes}


def viewer_of(name: str, example: Mapping[str, Any]) -> Viewer:
    stage = Stage(stored_world(example["world"]), 0)
    viewer = Viewer(f"{name}: the first scenes of training")
    ticks = 0
    for number, fields in enumerate(example["scenes"], 1):
        scene = Scene(**fields | {"change": Change(**fields["change"])})
        arena = stage.begin(scene)
        viewer.add_frame(arena.env)
        for step in play(arena, arena.actor(None)):
            viewer.add_step(arena.env.legend.actions[step.action], step.reward, {"Scene": f"{number}, {scene.who}"})
            if not arena.is_over:
                viewer.add_frame(arena.env)
        ticks += arena.steps
        if ticks > TICKS:
            break
    viewer.add_frame(arena.env)
    return viewer
