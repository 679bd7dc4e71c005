"""Lets a step end before Ctrl-C or SIGTERM ends the run, so that the agent is saved whole."""

import signal
import threading
from typing import Any

_USUAL_HANDLERS: dict[int, Any] = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}
"""A program that has set another handler keeps it."""


class Interrupts:
    """In this context a first signal is only noted. A second does not wait."""

    is_pending = False

    def __enter__(self) -> None:
        self._taken = [number for number, usual in _USUAL_HANDLERS.items() if signal.getsignal(number) is usual]
        if threading.current_thread() is not threading.main_thread():
            self._taken = []
        for number in self._taken:
            signal.signal(number, self._note)

    def __exit__(self, error_type: object, *_: object) -> None:
        self._give_back()
        if error_type is None:
            self.raise_pending()

    def raise_pending(self) -> None:
        if self.is_pending:
            raise KeyboardInterrupt

    def _note(self, *_: object) -> None:
        self.is_pending = True
        self._give_back()

    def _give_back(self) -> None:
        for number in self._taken:
            signal.signal(number, _USUAL_HANDLERS[number])
