"""A pool of resources that are slow to start, such as an ONA process, for the next run of the same worker to reuse.

A resource in the pool is a *spare*. The pool exists only while a comparison, an exam or a study makes its runs.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Protocol, TypeVar


class Spare(Protocol):
    def close(self) -> None: ...


S = TypeVar("S", bound=Spare)
_KEPT: ContextVar[list[Spare] | None] = ContextVar("spares", default=None)


@contextmanager
def keeping() -> Iterator[None]:
    """Keep spares for the length of a `with` block, and close them however it ends."""
    token = _KEPT.set([])
    try:
        yield
    finally:
        close_all()
        _KEPT.reset(token)


def keep_until_exit() -> None:
    """Keep spares from now on, in a worker process. They must end by themselves when it does."""
    _KEPT.set([])


def put(spare: Spare) -> None:
    """Keep a resource for a later run. If there is no pool, close it."""
    if (kept := _KEPT.get()) is None:
        spare.close()
    else:
        kept.append(spare)


def take(kind: type[S]) -> S | None:
    """A spare of this class, which is now the caller's to close."""
    kept = _KEPT.get() or []
    for spare in kept:
        if isinstance(spare, kind):
            kept.remove(spare)
            return spare
    return None


def close_all() -> None:
    kept = _KEPT.get()
    while kept:
        kept.pop().close()
