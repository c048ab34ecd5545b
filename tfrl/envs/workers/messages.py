"""What the trainer and a worker say to each other. Each message gets one reply."""

import os
import select
import time
from multiprocessing.connection import Connection
from typing import NamedTuple

from tfrl.envs.group import GroupOptions
from tfrl.envs.workers.shared import SharedLayout

#: The two messages for a step, whose actions are in shared memory. Any other is a pickled method and its arguments.
STEP = b"s"
STEP_AND_PAUSE_AT_END = b"p"
#: The reply to a step that brought only rewards and observations. Any other is a pickled `Reply` or `Failure`.
NOTHING_ELSE = b"n"
#: How long a process that may keep its core does so before it sleeps. Waking up takes as long as a quick step.
SPIN_SECONDS = 5e-4
#: The most waits in a row that go straight to sleep, after spinning has brought nothing.
MAX_BACKOFF = 256
_FRAME_FOLLOWS = b"f"


class Setup(NamedTuple):
    """The first message."""

    #: The trainer's `sys.path`, under which the package is unpickled.
    path: list[str]
    package: bytes
    layout: SharedLayout
    rows: slice
    number: int
    options: GroupOptions
    #: For the global generators of NumPy and Python.
    seed: int
    spins: bool


class Reply(NamedTuple):
    value: object
    #: The group's `active`.
    active: object


class Failure(NamedTuple):
    traceback: str
    #: The message, if the exception was a `UsageError`.
    usage_error: str | None


class Channel:
    """One end of a connection. A message of one byte goes as it is, since a step cannot afford a frame around it."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self.descriptor = connection.fileno()
        self._poller = select.poll()
        self._poller.register(self.descriptor, select.POLLIN)
        self._backoff = 0
        self._spins_to_skip = 0

    def send(self, message: bytes) -> None:
        if len(message) == 1:
            os.write(self.descriptor, message)
        else:
            os.write(self.descriptor, _FRAME_FOLLOWS)
            self._connection.send_bytes(message)

    def receive(self) -> bytes:
        """Wait for a message. Raises `EOFError` or `ConnectionError` if the other end is closed."""
        first = os.read(self.descriptor, 1)
        if not first:
            raise EOFError
        return self._connection.recv_bytes() if first == _FRAME_FOLLOWS else first

    def has_message(self, within: float = 0.0) -> bool:
        """Whether a message comes `within` so many seconds."""
        return bool(self._poller.poll(1000 * within))

    def spin(self) -> bool:
        """Poll for a moment without sleeping. Returns whether a message has come.

        On a busy machine the other end is often waiting for this very core, so each failure makes spinning rarer.
        """
        if self._spins_to_skip:
            self._spins_to_skip -= 1
            return False
        deadline = time.perf_counter() + SPIN_SECONDS
        while not self._poller.poll(0):
            if time.perf_counter() > deadline:
                self._backoff = min(2 * self._backoff + 1, MAX_BACKOFF)
                self._spins_to_skip = self._backoff
                return False
        self._backoff = self._backoff * 7 // 8
        return True

    def close(self) -> None:
        self._connection.close()
