"""A fingerprint of an agent's code, so that results of two versions of it are never mixed."""

from __future__ import annotations

import ast
import inspect
import math
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields, is_dataclass
from functools import partial
from hashlib import blake2b
from importlib.util import resolve_name
from pathlib import Path
from types import CodeType
from typing import Any

import psutil

_FIRST_SEEN: dict[str, tuple[object, bytes]] = {}
"""For each module, its spec, which a reload replaces, and the source that it had when first fingerprinted."""


def fingerprint(maker: object) -> str:
    """A hash of the code of a class or a function.

    It covers the modules of the class and its bases, and all that they import from their own package.
    For what was made in a notebook or a script, it covers the methods, and the code that those name.
    """
    texts: dict[str, str] = {}
    if isinstance(maker, partial):
        texts["arguments"] = repr(_stable_form([maker.args, maker.keywords]))
        maker = maker.func
    for part in getattr(maker, "__mro__", [maker]):
        name = getattr(part, "__module__", None) or "__main__"
        if name.partition(".")[0] in sys.stdlib_module_names - {"__main__"}:
            continue
        root = None if name == "__main__" else _root_of(name)
        if root is not None:
            _hash_with_imports(name, root, texts)
        # What a function closes over is in no file.
        if root is None or getattr(part, "__closure__", None):
            texts[f"{name}:{getattr(part, '__qualname__', '')}"] = repr(_stable_form(part))
    return blake2b(repr(sorted(texts.items())).encode(), digest_size=8).hexdigest()


def _root_of(module: str) -> Path | None:
    """The folder in which the module's top package lies."""
    file = getattr(sys.modules.get(module), "__file__", None)
    if file is None or not file.endswith(".py"):
        return None
    depth = module.count(".") + 1 if Path(file).name == "__init__.py" else module.count(".")
    return Path(file).parents[depth]


def _hash_with_imports(module: str, root: Path, texts: dict[str, str]) -> None:
    stem = root.joinpath(*module.split("."))
    file = next((path for path in (stem / "__init__.py", stem.with_suffix(".py")) if path.is_file()), None)
    if file is None or module in texts:
        return
    source = file.read_bytes().replace(b"\r\n", b"\n")
    _check_is_loaded(module, file, source)
    texts[module] = blake2b(source).hexdigest()
    package = module if file.name == "__init__.py" else module.rpartition(".")[0]
    # A lone file's neighbours are its package, unless it lies among installed libraries.
    is_lone_file = not package and not root.name.endswith("-packages")
    for imported in _imports(ast.parse(source), package):
        if is_lone_file or imported.partition(".")[0] == module.partition(".")[0]:
            _hash_with_imports(imported, root, texts)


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


def _imports(tree: ast.AST, package: str) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (module, *(f"{module}.{alias.name}" for alias in node.names))


def _stable_form(value: object, within: tuple[int, ...] = ()) -> object:
    """What a value does, without the addresses and line numbers that change between processes."""
    if value is None or isinstance(value, str | int | float | bytes):
        return value
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    if id(value) in within:
        return "itself"
    parts = _parts_of(value)
    return [_stable_form(part, (*within, id(value))) for part in parts] if parts else type(value).__name__


def _parts_of(value: Any) -> Sequence[object]:
    if isinstance(value, tuple | list):
        return value
    if isinstance(value, dict):
        return list(value.items())
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, value.co_consts
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, os.PathLike):
        return [os.fspath(value)]
    if isinstance(value, type):
        members = vars(value).items() if value.__module__ == "__main__" or "<locals>" in value.__qualname__ else ()
        return [value.__qualname__, *(pair for pair in members if callable(pair[1]) or not pair[0].startswith("__"))]
    if is_dataclass(value):
        return [getattr(value, field.name) for field in fields(value)]
    if inspect.isfunction(function := inspect.unwrap(value)):
        named = inspect.getclosurevars(function)
        own_globals = named.globals.values() if function.__module__ == "__main__" else ()
        code = _code_in([*named.nonlocals.values(), *own_globals])
        return function.__code__, function.__defaults__, function.__kwdefaults__, code
    return ()


def _code_in(values: Iterable[object]) -> list[object]:
    """The functions, classes and goals among `values`. Plain data may be a log that changes with each run."""
    flat = (each for value in values for each in (value if isinstance(value, list | tuple) else [value]))
    return [each for each in flat if inspect.isfunction(each) or isinstance(each, type) or _holds_a_function(each)]


def _holds_a_function(value: object) -> bool:
    return is_dataclass(value) and any(map(inspect.isfunction, _parts_of(value)))
