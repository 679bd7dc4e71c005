"""The files of a report that are slow to make: figures, GIFs and episodes' pages. None is made twice."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from hashlib import blake2b
from importlib.metadata import version
from pathlib import Path
from typing import ParamSpec

import matplotlib as mpl
from matplotlib.figure import Figure

import berry_gym
from berry_gym.benchmark.figures import FORMATS, data_uri, figure_files
from berry_gym.run.result import versions_of
from berry_gym.storage import read_json, subfolder, write_json, write_whole
from berry_gym.types import Json

P = ParamSpec("P")
FORMAT = 1
INDEX = ".pictures.json"
"""For each file, the hash of what it was made from, and that of its content."""
_LIBRARIES = ("matplotlib", "pillow", "networkx", "pandas", "scipy", "jinja2")


class Pictures:
    """Makes a file only if it is missing or changed, or if its data, the code or matplotlib's settings have changed.

    Each is made by a function of berry-gym's, whose arguments must be all the data that it depends on.
    As a context manager, it ends by removing the files of an earlier report that this one no longer has.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._index: Json = {}
        self._earlier: Json = {}
        with suppress(FileNotFoundError, ValueError):
            self._earlier = read_json(folder / INDEX, FORMAT)
        settings = {name: mpl.rcParams[name] for name in mpl.rcParams if name not in ("backend", "interactive")}
        self._setting = repr([_code(), settings])

    def __enter__(self) -> Pictures:
        return self

    def __exit__(self, error: type | None, *_: object) -> None:
        if error:
            return
        for path in self._folder.glob("*/*"):
            name = path.relative_to(self._folder).as_posix()
            is_dropped = name in self._earlier and name not in self._index and not path.parent.is_symlink()
            if is_dropped and self._unchanged(path):
                path.unlink()
        write_json(self._folder / INDEX, self._index, FORMAT)

    def figure(self, name: str, draw: Callable[P, Figure], *args: P.args, **kwargs: P.kwargs) -> str:
        """Have the figure as PDF and SVG under `figures/`, and return the SVG as a data URI."""
        names = [f"{name}.{kind}" for kind in FORMATS]
        _, svg = self.files("figures", names, partial(_drawn, partial(draw, *args, **kwargs)))
        return data_uri("image/svg+xml", svg)

    def files(self, folder: str, names: Sequence[str], make: Callable[[], Sequence[bytes]]) -> Sequence[bytes]:
        """Have these files in a subfolder, and return their contents.

        Args:
            folder: The subfolder's name.
            names: The files' names.
            make: A `partial` that returns their contents, or nothing if they cannot be made.
        """
        source = _hash(self._setting.encode() + pickle.dumps(make))  # The pickle is only hashed, and never stored.
        paths = [subfolder(self._folder, folder) / name for name in names]
        contents: Sequence[bytes] = [content for path in paths if (content := self._unchanged(path, source))]
        if len(contents) < len(paths):
            contents = make()
            for path, content in zip(paths, contents, strict=False):
                write_whole(path, content)
        for name, content in zip(names, contents, strict=False):
            self._index[f"{folder}/{name}"] = {"source": source, "content": _hash(content)}
        return contents

    def _unchanged(self, path: Path, source: str | None = None) -> bytes | None:
        """The file's content, if it is as the earlier report left it and, with a `source`, was made from that."""
        entry = self._earlier.get(path.relative_to(self._folder).as_posix())
        if entry is None or not path.is_file() or source not in (None, entry["source"]):
            return None
        content = path.read_bytes()
        return content if _hash(content) == entry["content"] else None


def _drawn(draw: Callable[[], Figure]) -> list[bytes]:
    return figure_files(draw())


@cache
def _code() -> list[object]:
    """The versions of all that draws, and a hash of berry-gym's own files, since an edit changes no version."""
    files = sorted(path for path in Path(berry_gym.__path__[0]).rglob("*") if path.suffix in (".py", ".html", ".js"))
    return [versions_of(), *map(version, _LIBRARIES), _hash(b"".join(map(Path.read_bytes, files)))]


def _hash(content: bytes) -> str:
    return blake2b(content, digest_size=16).hexdigest()
