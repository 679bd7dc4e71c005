"""How an agent shows itself in a notebook cell and in `help()`."""

import inspect
import reprlib
from typing import Any, TypeVar

_SHORT = reprlib.Repr()
_SHORT.maxlist = _SHORT.maxdict = 4
_SHORT.maxstring = 40


def brief(agent: object) -> str:
    """An agent's repr: its class, and those of its settings that are not empty."""
    settings = getattr(agent, "settings", {})
    shown = [f"{name}={_SHORT.repr(value)}" for name, value in settings.items() if value not in (None, [], {})]
    return f"{type(agent).__name__}({', '.join(shown)})"


Class = TypeVar("Class", bound=type[Any])


def inherits_settings(cls: Class) -> Class:
    """Decorate a class whose `__init__` passes all its `**settings` on to its base's.

    The base's keyword arguments take the place of `**settings` in the signature. The docstring of `__init__` becomes
    the base's, with the class's own "Args:" entries added. Calls are not affected.
    """
    init = cls.__init__
    base_init = super(cls, cls).__init__  # type: ignore[arg-type]
    signature = inspect.signature(init)
    own = {name: each for name, each in signature.parameters.items() if each.kind is not each.VAR_KEYWORD}
    init.__signature__ = signature.replace(parameters=list((inspect.signature(base_init).parameters | own).values()))

    own_args = inspect.cleandoc(init.__doc__ or "").partition("Args:")[2]
    up_to_args, raises, errors = inspect.cleandoc(base_init.__doc__ or "").partition("\n\nRaises:")
    init.__doc__ = up_to_args + own_args + raises + errors
    return cls
