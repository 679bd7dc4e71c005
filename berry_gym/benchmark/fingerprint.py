"""Fingerprints of agents, envs and tasks, so that the results of two versions of one are never mixed.

Stored runs are reused only while all of these stay the same:

- Files: the subject's module, and each of the user's modules that it imports. A module that was edited since its import
  is refused until it is reloaded. A script or a notebook counts by its values alone.
- Libraries: the version of each installed library that those modules import.
- Values: code, defaults, closures, arguments, attributes and the globals that the code reads, including arrays and a
  network's weights. A value that cannot be pickled (other than a lock or an open stream), or that differs in each
  process (the time, an unseeded generator), never matches. Such a value belongs inside the agent.
- Data: each file that an agent opens from Python while it is made.

Not checked are environment variables, files that are opened later, and attributes that the user sets on a library or on
one of berry-gym's classes. `compare` also checks the `settings` of an agent that a function makes.

Pickles cannot serve as fingerprints: `joblib.hash` takes a function by its name alone, and cloudpickle's bytes differ
between processes.
"""

from __future__ import annotations

import ast
import copyreg
import dis
import io
import math
import os
import random
import sys
import threading
import traceback
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import EnumType
from functools import cache
from hashlib import blake2b, file_digest
from importlib.metadata import PackageNotFoundError, distribution
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import CellType, CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any
from uuid import uuid4

import numpy as np
import psutil

from berry_gym.agents.registry import build
from berry_gym.types import Json

_GLOBAL_GENERATORS = (random.random.__self__, np.random.random.__self__)  # type: ignore[attr-defined]
_HANDLES = (io.TextIOWrapper, io.BufferedWriter, type(threading.Lock()), type(threading.RLock()))
"""They cannot be pickled, and hold no data."""
_FIRST_SEEN: dict[str, tuple[object, bytes]] = {}
"""For each module, its spec, which a reload replaces, and the source that it had when first fingerprinted."""
_OPENED: list[dict[str, bool]] = []
"""For each `files_read` in progress, the files opened so far, and whether each was only read."""


def fingerprint(subject: object) -> Json:
    """Hashes of all that a class, a function or any other object can reach, as it is now.

    `files` is of the source of its modules and their imports, and `libraries` has the versions of installed ones.
    `values` is of the code and data in memory: first each global that it uses, for a refusal to name, and then `all`.
    """
    return Fingerprint(subject)


class Fingerprint(dict[str, Any]):
    """It keeps its subject, so that the values can be hashed again after the runs."""

    def __init__(self, subject: object) -> None:
        self.subject = subject
        self._sources: dict[str, str] = {}
        self._hashes: dict[int, tuple[object, str]] = {}
        super().__init__(files="", libraries={}, values={})
        try:
            self["values"]["all"] = self._hash(subject)
        except RecursionError:
            self["values"]["all"] = f"too deep to read ({uuid4().hex})"
        self["files"] = _digest(repr(sorted(self._sources.items())).encode())
        self._hashes.clear()

    def _hash(self, value: Any) -> str:
        if value is None or type(value) in (bool, int, float, str):
            return _digest(repr(value).encode())
        if type(value) in (bytes, memoryview):
            return _digest(value)
        if id(value) not in self._hashes:
            self._hashes[id(value)] = (value, "a cycle")  # The value is kept, so that no other takes its id.
            parts = [type(value).__name__, *map(self._hash, self._parts(value))]
            self._hashes[id(value)] = (value, _digest(repr(parts).encode()))
        return self._hashes[id(value)][1]

    def _parts(self, value: Any) -> list[object]:
        if type(value) in (list, tuple):
            return list(value)
        if type(value) in (dict, MappingProxyType):
            return list(value.items())
        if type(value) in (set, frozenset):
            return [sorted(map(self._hash, value))]
        if isinstance(value, ModuleType):
            self._add_module(value.__name__)
            held = vars(value).items() if is_users(value.__name__) else ()
            return [value.__name__, *(each for each in held if not each[0].startswith("__"))]
        if not isinstance(value, type | FunctionType):
            try:
                return state_of(value)
            except Exception:
                return [uuid4().hex]  # What cannot be read is never taken to be the same.
        module = value.__module__ or "__main__"
        self._add_module(module)
        if not is_users(module) and "<" not in value.__qualname__:  # As in <locals> and <lambda>.
            return [module, value.__qualname__]
        if isinstance(value, type):
            members = [each for each in vars(value).items() if callable(each[1]) or not each[0].startswith("__")]
            return [value.__qualname__, value.__bases__, *(each for each in members if each[0] != "_abc_impl")]
        used = self._globals_used(value) if is_users(value.__globals__.get("__name__", "__main__")) else []
        return [value.__code__, value.__defaults__, value.__kwdefaults__, value.__closure__, vars(value), used]

    def _globals_used(self, function: FunctionType) -> list[str]:
        """The hashes of the globals that a function reads. Of `config.rate`, only that counts, and not all `config`."""
        instructions = list(instructions_of(function.__code__))
        hashes = []
        for index, each in enumerate(instructions):
            if each.opname == "IMPORT_NAME":
                self._add_module(each.argval)
            if each.opname not in ("LOAD_GLOBAL", "LOAD_NAME") or each.argval not in function.__globals__:
                continue
            name = f"{function.__globals__.get('__name__')}.{each.argval}".removeprefix("__main__.")
            value = function.__globals__[each.argval]
            for following in instructions[index + 1 :]:
                is_open = isinstance(value, ModuleType) and (is_users(value.__name__) or is_ours(value.__name__))
                if not is_open or following.opname not in ("LOAD_ATTR", "LOAD_METHOD"):
                    break
                self._add_module(value.__name__)
                name = f"{value.__name__}.{following.argval}"
                value = getattr(value, following.argval, None)
            hashes.append(self._hash(value))
            self["values"][name] = hashes[-1]
        return hashes

    def _add_module(self, module: str) -> None:
        """Note a library's version, or the source of any other module and of all that it imports."""
        top = module.partition(".")[0]
        if module in self._sources or (file := _file_of(module)) is None:
            return
        if _is_installed(file) and not is_ours(module):
            self["libraries"][top] = _version_of(top)
            return
        source = file.read_bytes().replace(b"\r\n", b"\n")
        _check_is_loaded(module, file, source)
        self._sources[module] = _digest(source)
        package = module if file.name == "__init__.py" else module.rpartition(".")[0]
        for imported in _imports(source, package) if file.suffix == ".py" else ():
            # A plan has berry-gym's version, and what berry-gym itself imports is mostly for reports.
            if (top == "berry_gym") == (imported.partition(".")[0] == "berry_gym"):
                self._add_module(imported)


def with_present_values(definition: object) -> Any:
    """A definition in which each fingerprint has the `values` that its subject has now."""
    if isinstance(definition, Fingerprint):
        return definition | {"values": fingerprint(definition.subject)["values"]}
    if isinstance(definition, dict):
        return {name: with_present_values(part) for name, part in definition.items()}
    return definition


def module_values(definition: object) -> dict[str, dict[str, object]]:
    """The plain data in the user's modules that a definition's fingerprints reach, and in those modules' classes.

    A worker imports the modules anew, so it would miss what was set from outside, as by `my_agent.RATE = 0.2`.
    The keys are `module:` and `module:Class`, as `pkgutil.resolve_name` takes them.
    """
    if not isinstance(definition, dict):
        return {}
    if not isinstance(definition, Fingerprint):
        return {owner: values for part in definition.values() for owner, values in module_values(part).items()}
    owners: dict[str, object] = {}
    for module in filter(is_users, definition._sources.keys() & sys.modules.keys()):
        owners[f"{module}:"] = sys.modules[module]
        for name, member in vars(sys.modules[module]).items():
            if isinstance(member, type) and member.__module__ == module:
                owners[f"{module}:{name}"] = member
    return {
        place: {name: value for name, value in vars(owner).items() if not name.endswith("_") and _is_plain(value)}
        for place, owner in owners.items()
        if not isinstance(owner, EnumType)
    }


def _is_plain(value: object, depth: int = 8) -> bool:
    """Whether it is a number, a text or an array, or a list, tuple or dict of such, nested at most `depth` deep."""
    if isinstance(value, list | tuple | dict) and type(value).__module__ == "builtins":
        parts = value.items() if isinstance(value, dict) else value
        return depth > 0 and all(_is_plain(part, depth - 1) for part in parts)
    return value is None or type(value) in (bool, int, float, str, np.ndarray) or isinstance(value, np.number)


@contextmanager
def files_read() -> Iterator[dict[str, str | None]]:
    """Yields a dict that gets, at the end, the hash of each file that an agent read while it was made, by its path."""
    _watch_opening()
    hashes: dict[str, str | None] = {}
    _OPENED.append({})
    try:
        yield hashes
    finally:
        opened = _OPENED.pop()
    hashes |= {path: hash_of_file(path) for path, is_only_read in opened.items() if is_only_read and _is_data(path)}


def hash_of_file(path: str) -> str | None:
    """None if it cannot be read."""
    with suppress(OSError), Path(path).open("rb") as file:
        return file_digest(file, "sha256").hexdigest()[:16]
    return None


@cache
def _watch_opening() -> None:
    def note(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and _OPENED and not isinstance(arguments[0], int):
            path, _, flags = arguments
            if flags & (os.O_WRONLY | os.O_RDWR):
                _OPENED[-1][os.fsdecode(path)] = False
            elif any(frame.f_code is build.__code__ for frame, _ in traceback.walk_stack(sys._getframe())):
                _OPENED[-1].setdefault(os.fsdecode(path), True)

    sys.addaudithook(note)


def _is_data(path: str) -> bool:
    """Whether it is a file of the user's, and neither code, a library's nor the system's."""
    file = Path(path)
    is_code = file.suffix in (".py", ".pyi", ".pyc", ".nbi", ".nbc") or _is_installed(file)  # The last two are numba's.
    return file.is_file() and not is_code and not path.startswith(("/proc/", "/sys/", "/etc/", "/usr/share/"))


def state_of(value: Any) -> list[object]:
    """What an object holds: what pickle would store, less the addresses, line numbers and times."""
    library = {each.__module__.partition(".")[0] for each in type(value).__mro__}
    if isinstance(value, _HANDLES) or any(value is each for each in _GLOBAL_GENERATORS):
        return []
    if isinstance(value, CodeType):
        return [value.co_code, value.co_exceptiontable, value.co_names, value.co_varnames, value.co_consts]
    if isinstance(value, CellType):
        return [] if value == CellType() else [value.cell_contents]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, property):
        return [value.fget, value.fset]
    if isinstance(value, staticmethod | classmethod) or ("numba" in library and hasattr(value, "__wrapped__")):
        return [value.__wrapped__]
    if isinstance(value, weakref.ref):
        return [value()]
    if type(value) is np.ndarray and not value.dtype.hasobject:
        return [str(value.dtype), value.shape, value.ravel().view(np.uint8).data]
    if "torch" in library and isinstance(value, sys.modules["torch"].Tensor):
        return [str(value.dtype), value.requires_grad, value.detach().cpu().to_dense().double().numpy()]
    if "stable_baselines3" in library and hasattr(type(value), "get_parameters"):
        unsaved = {*value._excluded_save_params(), "start_time", "ep_info_buffer"}
        saved = sorted((name, part) for name, part in vars(value).items() if name not in unsaved)
        return [type(value), saved, value.get_parameters(), value.get_vec_normalize_env()]
    reduced = copyreg.dispatch_table.get(type(value), lambda each: each.__reduce_ex__(4))(value)
    if isinstance(reduced, str):  # A global's name, as of a function in C or under `functools.cache`.
        return [getattr(value, "__module__", None), reduced, getattr(value, "__wrapped__", None)]
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]


def instructions_of(code: CodeType) -> Iterator[dis.Instruction]:
    yield from (each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from instructions_of(constant)


def is_users(module: str) -> bool:
    """Whether it is a notebook, a script, or a module that is neither Python's, ours nor installed."""
    top = module.partition(".")[0]
    if is_ours(module) or (top != "__main__" and top in sys.stdlib_module_names):
        return False
    file = _file_of(module) or _file_of(top)
    return file is None or not _is_installed(file)


def is_ours(module: str) -> bool:
    return module.partition(".")[0] in ("berry_gym", "baselines", "nars_agent")


def _is_installed(file: Path) -> bool:
    return "site-packages" in file.parts or "dist-packages" in file.parts


def _file_of(module: str) -> Path | None:
    """A module's file, found without importing it. None for Python's own, and for a script, which has the call too."""
    top, *inner = module.split(".")
    if top in ("", "__main__") or top in sys.stdlib_module_names:
        return None
    paths = [getattr(sys.modules.get(module), "__file__", None)]
    with suppress(ValueError):  # The package was made by hand, and has no spec.
        if paths == [None] and (spec := find_spec(top)):
            stems = [Path(folder, *inner) for folder in spec.submodule_search_locations or ()]
            paths = [path for stem in stems for path in (stem / "__init__.py", stem.with_suffix(".py"))]
            paths += [] if inner else [spec.origin]
    return next((Path(path) for path in paths if path and Path(path).is_file()), None)


@cache
def _version_of(package: str) -> str:
    """A hash of the source stands in if it was installed from a folder or a repository, or under another name."""
    with suppress(PackageNotFoundError):
        if distribution(package).read_text("direct_url.json") is None:
            return distribution(package).version
    file = _file_of(package)
    files = sorted(file.parent.rglob("*.py")) if file and file.name == "__init__.py" else [file]
    return _digest(repr([hash_of_file(str(each)) for each in files]).encode())


def _check_is_loaded(module: str, file: Path, source: bytes) -> None:
    """Refuse an edited module. Python goes on running it as it was imported, whatever becomes of its file."""
    spec = getattr(sys.modules.get(module), "__spec__", None)
    if spec is None:
        return
    if module not in _FIRST_SEEN or _FIRST_SEEN[module][0] is not spec:
        # An import leaves bytecode that is newer than the source.
        bytecode = Path(spec.cached or file)
        imported = max(psutil.Process().create_time(), bytecode.stat().st_mtime) if bytecode.exists() else math.inf
        is_unedited = sys.dont_write_bytecode or file.stat().st_mtime <= imported
        _FIRST_SEEN[module] = (spec, source if is_unedited else b"")
    if _FIRST_SEEN[module][1] != source:
        raise ValueError(
            f"{file} has changed since this process imported it, so the old code would run. "
            f"Restart, or call importlib.reload on {module} and on what imports it."
        )


@cache
def _imports(source: bytes, package: str) -> list[str]:
    modules = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            modules += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            module = resolve_name("." * node.level + (node.module or ""), package)
            modules += [module, *(f"{module}.{alias.name}" for alias in node.names)]
    return modules


def _digest(content: bytes | memoryview) -> str:
    return blake2b(content, digest_size=8).hexdigest()
