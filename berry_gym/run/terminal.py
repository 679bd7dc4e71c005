"""What a long run needs in a terminal: a progress bar, and a clean end on Ctrl-C."""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

_DEFAULT_HANDLERS: dict[int, Any] = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}
"""A program that has set another handler keeps it."""

ShowProgress = Callable[[int, str], None]
"""Takes the amount that is done, and a note to show beside the bar."""


@contextmanager
def progress_bar(total: int, unit: str, show: bool | None) -> Iterator[ShowProgress]:
    """A progress bar on stderr. With `show=None` it is drawn in a terminal or a notebook, and not into a log."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    # Without ipywidgets, rich would warn in a notebook at every refresh.
    console = Console(stderr=True, force_jupyter=None if find_spec("ipywidgets") else False)
    if show is None:
        show = console.is_terminal or console.is_jupyter
    if not show:
        yield lambda done, note: None
        return
    time_left = TimeRemainingColumn(elapsed_when_finished=True)
    columns = (BarColumn(), MofNCompleteColumn(), unit, time_left, TextColumn("{task.description}", markup=False))
    with Progress(
        *columns, console=console, refresh_per_second=4, speed_estimate_period=600, redirect_stdout=False
    ) as bar:
        task = bar.add_task("", total=total)
        yield lambda done, note: bar.update(task, completed=done, description=note)


class Interrupts:
    """Lets a step end before Ctrl-C or SIGTERM ends the run, so that the agent is saved whole.

    In this context a first signal is only noted. A second does not wait.
    """

    is_pending = False

    def __enter__(self) -> None:
        self._signals = []
        if threading.current_thread() is threading.main_thread():
            self._signals = [each for each, default in _DEFAULT_HANDLERS.items() if signal.getsignal(each) is default]
        for each in self._signals:
            signal.signal(each, self._note)

    def __exit__(self, error_type: object, *_: object) -> None:
        self._restore_handlers()
        if error_type is None:
            self.raise_pending()

    def raise_pending(self) -> None:
        if self.is_pending:
            raise KeyboardInterrupt

    def _note(self, *_: object) -> None:
        self.is_pending = True
        self._restore_handlers()

    def _restore_handlers(self) -> None:
        for each in self._signals:
            signal.signal(each, _DEFAULT_HANDLERS[each])
