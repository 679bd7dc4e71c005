"""How the baselines implement `frozen()`: they swap some attributes, and swap them back."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def temporarily(owner: object, **attributes: object) -> Iterator[None]:
    """A context in which `owner` has these attributes. On exit, each gets its earlier value back."""
    before = {name: getattr(owner, name) for name in attributes}
    for name, value in attributes.items():
        setattr(owner, name, value)
    try:
        yield
    finally:
        for name, value in before.items():
            setattr(owner, name, value)
