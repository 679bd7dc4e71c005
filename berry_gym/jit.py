"""How the kernel and the compiled agents are compiled and cached."""

from __future__ import annotations

import hashlib
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from pickle import UnpicklingError
from typing import Any, TypeVar

from numba import njit, typeof, types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import CompileResult, Flags, compile_extra
from numba.core.event import Listener, install_listener
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, Signature, infer_global
from numba.extending import lower_builtin

from berry_gym.garbage import no_garbage_collection

F = TypeVar("F", bound=Callable[..., object])
Record = Any
"""One element of a structured array. Compiled code reads and writes its fields in place."""
# No compiled code allocates, so it does without numba's reference counts, which would cost more than its work.
_OPTIONS = {"_nrt": False, "error_model": "numpy"}


def compiled(function: F) -> F:
    """Decorator for a function that only compiled code calls."""
    return _helper(function, forceinline=False)


def inlined(function: F) -> F:
    """As `compiled`, for a small or hot function, whose call would cost more than its work."""
    return _helper(function, forceinline=True)


def _helper(function: F, forceinline: bool) -> F:
    """Let compiled code call a plain function, with positional arguments.

    numba's `register_jitable` would make machine code of it for each sort of caller and each constant argument, and
    then again within each caller. Here it is translated once, and only an entry is optimised and made machine code.
    """

    @cache
    def translated(arguments: tuple[types.Type, ...]) -> CompileResult:
        flags = Flags()
        cpu_target.options.parse_as_flags(flags, {"nopython": True, "forceinline": forceinline, **_OPTIONS})
        flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
        typing, target = cpu_target.typing_context, cpu_target.target_context
        library = _LinkOnlyLibrary(target.codegen(), function.__qualname__)
        return compile_extra(typing, target, function, arguments, None, flags, {}, library)

    class Typing(AbstractTemplate):
        key = function

        def generic(self, arguments: tuple[types.Type, ...], keywords: dict[str, types.Type]) -> Signature | None:
            plain = map(types.unliteral, arguments)
            widened = tuple(types.int64 if each in types.signed_domain else each for each in plain)
            return None if keywords else translated(widened).signature

    @lower_builtin(function, types.VarArg(types.Any))
    def call(context: Any, builder: Any, signature: Signature, arguments: tuple[object, ...]) -> object:
        callee = translated(signature.args)
        context.add_linking_libs([callee.library])
        return context.call_internal(builder, callee.fndesc, signature, arguments)

    infer_global(function, types.Function(Typing))
    return function


class _LinkOnlyLibrary(JITCodeLibrary):
    """LLVM code that is only ever linked into its callers."""

    def _optimize_final_module(self) -> None:
        """The entry optimises it."""

    def _finalize_final_module(self) -> None:
        self._finalized = True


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
            self._dispatcher = njit(cache=True, nogil=True, no_cfunc_wrapper=True, **_OPTIONS)(function)
        except RuntimeError:  # no folder can be written: compile in each process
            self._dispatcher = njit(nogil=True, no_cfunc_wrapper=True, **_OPTIONS)(function)

    def __call__(self, *arguments: object) -> Any:
        return (self._machine_code or self.compiled_for(*arguments))(*arguments)

    def compiled_for(self, *arguments: object) -> Callable[..., Any]:
        """The machine code for arguments of these types, from the cache or newly compiled."""
        if not hasattr(self._dispatcher, "compile"):
            raise RuntimeError("berry-gym runs only compiled, and NUMBA_DISABLE_JIT is set. Unset it.")
        signature = tuple(map(typeof, arguments))
        with install_listener("numba:compile", _Notice(self._folder)), no_garbage_collection():
            try:
                machine_code = self._dispatcher.compile(signature)
            except (UnpicklingError, EOFError):  # A file of the cache was cut off.
                self._dispatcher.recompile()  # That empties the cache.
                machine_code = self._dispatcher.compile(signature)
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
