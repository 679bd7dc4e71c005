"""Makes `help()` and `inspect.signature` show the settings that a class passes on to its base."""

import inspect
from typing import Any, TypeVar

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
