"""How the kernel and the compiled agents are compiled and cached."""

from __future__ import annotations

import hashlib
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from pickle import UnpicklingError
from typing import Any, TypeVar

from numba import njit, typeof
from numba.core.event import Listener, install_listener
from numba.extending import register_jitable

F = TypeVar("F", bound=Callable[..., object])
Record = Any
"""One element of a structured array. Compiled code reads and writes its fields in place."""
# No compiled code allocates, so it does without numba's reference counts, which would cost more than its work.
_OPTIONS = {"_nrt": False, "error_model": "numpy"}


def compiled(function: F) -> F:
    """Decorator for a function that only compiled code calls."""
    return register_jitable(**_OPTIONS)(function)


def inlined(function: F) -> F:
    """As `compiled`, for a small or hot function, to which passing a tuple of arrays would cost more than its work."""
    return register_jitable(forceinline=True, **_OPTIONS)(function)


class Entry:
    """Decorator (`@entry`) for a compiled function that Python calls.

    The machine code is cached beside the function's file or, if that folder is read-only, in the user's cache folder.
    Calls skip numba's dispatch, which costs more than the work. So every call must have the types of the first.
    """

    def __init__(self, function: Callable[..., object]) -> None:
        self._folder = Path(function.__code__.co_filename).parent
        self._machine_code: Callable[..., Any] | None = None
        # numba notices changes to the entry's own file only, but names its cache after the function.
        function.__qualname__ += f"_{_digest(self._folder)}"
        try:
            self._dispatcher = njit(cache=True, nogil=True, **_OPTIONS)(function)
        except RuntimeError:  # no folder can be written: compile in each process
            self._dispatcher = njit(nogil=True, **_OPTIONS)(function)

    def __call__(self, *arguments: object) -> Any:
        return (self._machine_code or self.compiled_for(*arguments))(*arguments)

    def compiled_for(self, *arguments: object) -> Callable[..., Any]:
        """The machine code for arguments of these types, from the cache or newly compiled."""
        if not hasattr(self._dispatcher, "compile"):
            raise RuntimeError("berry-gym runs only compiled, and NUMBA_DISABLE_JIT is set. Unset it.")
        types = tuple(map(typeof, arguments))
        with install_listener("numba:compile", _Notice(self._folder)):
            try:
                machine_code = self._dispatcher.compile(types)
            except (UnpicklingError, EOFError):  # A file of the cache was cut off.
                self._dispatcher.recompile()  # That empties the cache.
                machine_code = self._dispatcher.compile(types)
        self._machine_code = machine_code
        return machine_code


entry = Entry


class _Notice(Listener):
    """Tells the user that compiling has begun. numba does not call it when it loads from the cache."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def on_start(self, event: object) -> None:
        _say_once(f"Compiling {self._folder.parent.name}.{self._folder.name}. That takes some seconds, and is cached.")

    def on_end(self, event: object) -> None:
        """Nothing more is printed."""


@cache
def _say_once(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


@cache
def _digest(folder: Path) -> str:
    """A hash of all the source that an entry in this folder can call."""
    sources = b"".join(path.read_bytes() for path in (Path(__file__), *sorted(folder.glob("*.py"))))
    return hashlib.blake2b(sources, digest_size=6).hexdigest()
