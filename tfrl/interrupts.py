"""Ctrl-C and SIGTERM, put off until the trainer is whole."""

import contextlib
import signal
import threading
import time
from collections.abc import Iterator
from typing import Any

#: Seconds that a rollout or an evaluation gets to finish before it is given up.
GRACE = 1.0


class Abandoned(Exception):
    """A rollout or an evaluation was given up, and has changed nothing."""


class Interrupts:
    """Notes the first signal. A second Ctrl-C, some seconds later, interrupts at once."""

    def __init__(self) -> None:
        self.signal = 0
        self._since = 0.0

    @contextlib.contextmanager
    def deferred(self) -> Iterator[None]:
        self.signal = 0
        in_main_thread = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if in_main_thread else ()
        previous = {number: signal.signal(number, self._note) for number in numbers}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler or signal.SIG_DFL)

    def check(self) -> None:
        """Give up the work in hand if a signal has waited long enough for it."""
        if self.signal and time.monotonic() - self._since > GRACE:
            raise Abandoned

    def raise_pending(self) -> None:
        number, self.signal = self.signal, 0
        if number:
            raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)

    def _note(self, number: int, _: Any) -> None:
        if not self.signal:
            self.signal, self._since = number, time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - self._since > 2 * GRACE:
            raise KeyboardInterrupt
