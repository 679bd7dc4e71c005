"""An episode as one HTML page that needs no network. The browser draws our worlds, from what each tick changed."""

from __future__ import annotations

import html
import io
import os
from base64 import b64encode
from collections.abc import Mapping
from pathlib import Path

import jinja2
import numpy as np
from PIL import Image

from berry_gym.engine.view import View
from berry_gym.render.frames import AGENTS, FLOOR, GLOW, LINE, lit_kinds, looks, tile
from berry_gym.render.text import status_words
from berry_gym.storage import plain, user_path, write_whole
from berry_gym.types import Env, Json

TILE = 48
MAX_PIXELS = 400
"""The longest side of a picture from another library's env."""
_MARKER = b'<script id="episode" type="application/json">'
"""Every page that viewer.html makes holds this."""


class Viewer:
    """One episode as a page that steps through it, which `watch` returns. A notebook shows it in the cell."""

    def __init__(self, title: str) -> None:
        self.title = title
        self.reward = 0.0
        self._frames: list[Json] = []
        self._steps: list[Json] = []
        self._world: Json | None = None
        self._objects: set[tuple[int, int, str, tuple[str, ...]]] = set()

    def add_frame(self, env: Env) -> None:
        """Record how the env looks now."""
        view = getattr(env.unwrapped, "view", None)
        if isinstance(view, View):
            self._world = self._world or _world(view)
            self._frames.append(self._changes(view))
        elif getattr(env, "render_mode", None) == "rgb_array":
            picture = Image.fromarray(np.asarray(env.render()))
            picture.thumbnail((MAX_PIXELS, MAX_PIXELS))
            self._frames.append({"picture": _data_uri(picture.quantize(128, Image.Quantize.FASTOCTREE))})
        else:
            self._frames.append({"status": 'For a picture, make the env with render_mode="rgb_array".'})

    def add_step(self, action: str, reward: float, reasons: Mapping[str, object]) -> None:
        """Record the step that followed the frame of the same number."""
        self.reward += reward
        self._steps.append({"action": action, "reward": reward, "total": self.reward, "reasons": list(reasons.items())})

    def html(self) -> str:
        """The whole page."""
        pages = jinja2.Environment(loader=jinja2.PackageLoader(__package__, ""), autoescape=True)
        pages.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
        episode = plain({"world": self._world, "frames": self._frames, "steps": self._steps})
        return pages.get_template("viewer.html").render(title=self.title, episode=episode)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the page to a file.

        Args:
            path: The file. It may be an earlier episode's page, which is replaced.

        Returns:
            The path.

        Raises:
            FileExistsError: If the file exists and is no episode's page.
        """
        path = user_path(path)
        if path.is_file() and path.stat().st_size and _MARKER not in path.read_bytes():
            raise FileExistsError(f"{path} is not an episode's page, and is not overwritten. Give another name.")
        write_whole(path, self.html())
        return path

    def _repr_html_(self) -> str:
        """The page in an iframe of its own, so that several can share a notebook."""
        look = "width: 100%; height: 560px; border: 0; resize: vertical"
        page = html.escape(self.html())
        return f'<iframe title="An episode" sandbox="allow-scripts" style="{look}" srcdoc="{page}"></iframe>'

    def __repr__(self) -> str:
        return f'{self.title}: {len(self._steps):,} steps, reward {self.reward:g}. Write it with .save("episode.html").'

    def _changes(self, view: View) -> Json:
        """A frame, as what has changed since the last one."""
        shown = view.legend.marks
        objects = {(o.x, o.y, o.kind, tuple(mark for mark in shown if mark in o.marks)) for o in view.objects()}
        bodies = view.bodies()
        changes = {
            "gone": sorted(each[:2] for each in self._objects - objects),
            "new": sorted(objects - self._objects),
            "bodies": [(body.x, body.y, body.heading if body.health else None) for body in bodies],
            "status": "; ".join([f"health {bodies[0].health:.0f}", *status_words(view, bodies[0])]),
            "size": view.world.size,
            "lit": sorted(lit_kinds(view.world, view.flags)),
        }
        self._objects = objects
        return changes


def _world(view: View) -> Json:
    colours = AGENTS[: len(view.bodies())]
    return {
        "name": view.world.name,
        "vision": view.legend.vision,
        "marks": view.legend.marks,
        "floor": FLOOR,
        "line": LINE,
        "glow": GLOW,
        "kinds": [(kind, _data_uri(tile(*look, TILE))) for kind, look in looks(view.world).items()],
        "living": [_data_uri(tile("agent", colour, TILE)) for colour in colours],
        "dead": _data_uri(tile("dead", AGENTS[0], TILE)),
    }


def _data_uri(image: Image.Image) -> str:
    image.save(png := io.BytesIO(), "PNG")
    return f"data:image/png;base64,{b64encode(png.getvalue()).decode()}"
