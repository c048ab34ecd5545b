"""Ctrl-C, SIGTERM and SIGHUP, put off until the state can be saved, and a watchdog for environments that hang."""

import atexit
import contextlib
import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator
from types import FrameType

from tfrl.common.errors import CollectionInterrupted
from tfrl.common.messages import notice

#: Seconds after a signal until a rollout or an evaluation is interrupted at its next step.
GRACE_SECONDS = 1.0
#: Seconds until it is interrupted within a step. After as many more, the run is saved from another thread.
HANG_SECONDS = 3.0
#: Seconds that a process then gets to close its environments as it exits.
CLOSING_SECONDS = 5

#: Functions that undo the present changes to this process's handling of signals.
_undo: list[Callable[[], object]] = []


def stop_signals() -> list[int]:
    """The signals that stop a run. SIGHUP is not one where it is ignored, as under nohup."""
    obeys_hangup = hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN
    return [signal.SIGINT, signal.SIGTERM, signal.SIGHUP] if obeys_hangup else [signal.SIGINT, signal.SIGTERM]


def _restore_handlers() -> None:
    while _undo:
        _undo.pop()()


if hasattr(os, "register_at_fork"):  # a simulator that an environment forks must end at SIGTERM as usual
    os.register_at_fork(after_in_child=_restore_handlers)


class Interrupts:
    """Notes the first signal. A second Ctrl-C, some seconds later, interrupts at once."""

    def __init__(self) -> None:
        #: The number of the first signal, or 0.
        self.signal = 0
        self._since = 0.0
        #: Whether environments are being stepped, by work that changes nothing until it is finished.
        self._breakable = False
        self._hung = False
        self._leaving_breakable = threading.Lock()

    @contextlib.contextmanager
    def deferred(self, save: Callable[[], None]) -> Iterator[None]:
        """Note signals and continue. `save` is called from another thread if the main one never leaves a step."""
        self.signal = 0
        self._hung = False
        if threading.current_thread() is not threading.main_thread() or _undo:
            yield
            return
        # Python runs no handler while native code blocks, but it does write the signal's number to this socket.
        reader, writer = socket.socketpair()
        writer.setblocking(False)
        finished = threading.Event()
        watchdog = threading.Thread(target=self._watch, args=(reader, finished, save), daemon=True)
        try:
            previous_socket = signal.set_wakeup_fd(writer.fileno(), warn_on_full_buffer=False)
            _undo.append(lambda: signal.set_wakeup_fd(previous_socket))
            for number in stop_signals():
                self._handle(number)
            watchdog.start()
            yield
        finally:
            _restore_handlers()
            finished.set()
            writer.shutdown(socket.SHUT_WR)
            if watchdog.is_alive():
                watchdog.join()
            writer.close()
            reader.close()

    @contextlib.contextmanager
    def breakable(self) -> Iterator[None]:
        """Work that may be interrupted at any point, since it changes nothing until it is finished."""
        self._breakable = True
        try:
            yield
        finally:
            with self._leaving_breakable:
                self._breakable = False

    def check(self) -> None:
        """Interrupt the work in progress if a signal has waited long enough for it."""
        if self.signal and time.monotonic() - self._since > GRACE_SECONDS:
            raise CollectionInterrupted

    def raise_pending(self) -> None:
        """End as the signal asked, if there was one."""
        number = self.signal
        self.signal = 0
        if number and self._hung:
            notice("An environment was still in a step, so the run was stopped at its last finished iteration.")
        if number == signal.SIGINT:
            raise KeyboardInterrupt
        if number:
            if self._hung:  # closing the environment may hang too
                atexit.register(signal.alarm, CLOSING_SECONDS)
            raise SystemExit(128 + number)

    def _handle(self, number: int) -> None:
        previous = signal.signal(number, self._note)
        _undo.append(lambda: signal.signal(number, previous or signal.SIG_DFL))

    def _note(self, number: int, _: FrameType | None) -> None:
        if self._hung and self._breakable:
            raise CollectionInterrupted
        if not self.signal:
            self.signal = number
            self._since = time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - self._since > 2 * GRACE_SECONDS:
            raise KeyboardInterrupt

    def _watch(self, reader: socket.socket, finished: threading.Event, save: Callable[[], None]) -> None:
        """Wait for a signal. If the main thread then stays in a step, interrupt it, and at last save from here."""
        number = 0
        while number not in stop_signals() or signal.getsignal(number) != self._note:
            if not (received := reader.recv(1)):
                return
            number = received[0]
        if finished.wait(HANG_SECONDS):
            return
        while not self._breakable:  # an update or a save is in progress, and will end by itself
            if finished.wait(0.1):
                return
        self.signal = self.signal or number
        self._hung = True
        signal.pthread_kill(threading.main_thread().ident or 0, number)
        if finished.wait(HANG_SECONDS) or number == signal.SIGINT:  # Ctrl-C must not end a notebook's kernel
            return
        with self._leaving_breakable:
            if self._breakable:
                try:
                    save()
                    notice("An environment does not answer, so the run was stopped at its last finished iteration.")
                finally:
                    os._exit(128 + number)
