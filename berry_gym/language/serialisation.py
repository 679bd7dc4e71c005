"""The parts of a world as JSON and back, and the check that each field has the type that it declares."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import fields
from functools import cache
from numbers import Real
from typing import Any

import numpy as np

from berry_gym.language.parts import Const, Formula, Part, WorldError
from berry_gym.validation import is_number, unknown


def encoded(part: object) -> Any:
    """A part as JSON. A field that has its default is left out if that default is empty."""
    if isinstance(part, Part):
        data = {"type": type(part).__name__}
        for each in fields(part):
            value = getattr(part, each.name)
            if each.default not in (None, (), "") or value != each.default:
                data[each.name] = encoded(value)
        return data
    if isinstance(part, Const):
        return {"type": "Const", "name": part.name, "value": float(part)}
    if isinstance(part, Formula):
        return {"type": "Formula", "operation": part.operation, "operands": encoded(part.operands)}
    if isinstance(part, tuple):
        return [encoded(child) for child in part]
    return part.item() if hasattr(part, "item") else part  # NumPy's numbers are not JSON.


def decoded(data: object, place: str = "world") -> object:
    """The part that some JSON stands for. `place` is the path to that JSON, for error messages."""
    if isinstance(data, list):
        return [decoded(child, f"{place}[{n}]") for n, child in enumerate(data)]
    if not isinstance(data, dict):
        return data
    if "type" not in data:
        raise WorldError(f"In the JSON, {place} lacks the key 'type'.")
    classes = _classes()
    if str(data["type"]) not in classes:
        raise WorldError(f"In the JSON, {place}: {unknown('part of a stored world', data['type'], classes)}")
    cls = classes[data["type"]]
    parameters = inspect.signature(cls).parameters
    keys = [each.name for each in fields(cls) if each.compare] if issubclass(cls, Part) else list(parameters)
    for key in data:
        if key not in ("type", *keys):
            raise WorldError(f"In the JSON, {place}: {unknown(f'key of a {cls.__name__}', key, keys)}")
    for key in keys:
        if key not in data and parameters[key].default is inspect.Parameter.empty:
            raise WorldError(f"In the JSON, {place} lacks the key {key!r}, which a {cls.__name__} needs.")
    arguments: dict[str, Any] = {key: decoded(data[key], f"{place}.{key}") for key in keys if key in data}
    try:
        return cls(**arguments)
    except (TypeError, ValueError, ArithmeticError) as error:
        raise WorldError(f"In the JSON, {place} is not a valid {cls.__name__}: {error}") from None


@cache
def _classes() -> dict[str, type]:
    """The language's own classes, by name."""
    found: list[type] = [Const, Formula, Part]
    for cls in found:  # The list grows as it is read.
        children: list[type] = cls.__subclasses__()
        found += [each for each in children if each.__module__.startswith(f"{__package__}.")]
    return {cls.__name__: cls for cls in found}


def check_types(part: object, place: str, declared: str = "") -> None:
    """Refuse a value that is not of the type that its field declares, at any depth."""
    if declared in _PLAIN_TYPES:
        wanted, fits = _PLAIN_TYPES[declared]
        if not fits(part):
            raise WorldError(f"{place} must be {wanted}, not {list(part) if isinstance(part, tuple) else part!r}.")
    elif isinstance(part, tuple):
        for n, child in enumerate(part):
            check_types(child, f"{place}[{n}]")
    elif isinstance(part, Part):
        for each in fields(part):
            check_types(getattr(part, each.name), f"{place}.{each.name}", str(each.type))
    elif part is not None or not declared.endswith("| None"):
        raise WorldError(f"{place} must be a part of the rule language, not {part!r}.")


def _is_pair(value: object, first: type, second: type = Real) -> bool:
    return isinstance(value, tuple) and len(value) == 2 and isinstance(value[0], first) and isinstance(value[1], second)


_PLAIN_TYPES: dict[str, tuple[str, Callable[[Any], bool]]] = {  # annotation: its description, its test
    "str": ("text", lambda value: isinstance(value, str)),
    "bool": ("True or False", lambda value: isinstance(value, int | np.bool_) and value in (0, 1)),
    "float": ("a number", is_number),
    "float | None": ("a number or None", lambda value: value is None or is_number(value)),
    "float | tuple[float, float]": (
        "a number or (least, most)",
        lambda value: is_number(value) or (_is_pair(value, Real) and all(map(is_number, value))),
    ),
    "Sequence[str]": ("a name or a list of names", lambda names: all(isinstance(name, str) for name in names)),
    "Sequence[tuple[str, float]]": ("a list of (name, value)", lambda pairs: all(_is_pair(p, str) for p in pairs)),
    "Sequence[tuple[str, str]]": ("a list of (name, value)", lambda pairs: all(_is_pair(p, str, str) for p in pairs)),
}
