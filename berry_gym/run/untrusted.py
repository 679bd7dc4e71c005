"""A stored folder may come from anyone. It can name installed code, and none of its own is run."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType


@contextmanager
def opening(folder: str | os.PathLike[str]) -> Iterator[None]:
    """In here no module is imported from inside `folder`, whatever names it: a stored record, or a library.

    A record that lacks a part, or has one of the wrong type, gives an error that names the folder.
    """
    guard = _Guard(Path(folder).resolve())
    sys.meta_path.insert(0, guard)
    try:
        yield
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"{folder} may be damaged: reading it gave {type(error).__name__}: {error}") from error
    finally:
        sys.meta_path.remove(guard)


class _Guard:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None) -> None:
        spec = PathFinder.find_spec(name, path)
        if spec is None or spec.origin is None:
            return
        origin = Path(spec.origin).absolute()
        if any(place.resolve() == self._folder for place in (*origin.parents, *origin.resolve().parents)):
            raise ImportError(
                f"{origin} is code inside the stored folder {self._folder}, and is not run. "
                "If you trust it, move it out of that folder.",
                name=name,
            )
