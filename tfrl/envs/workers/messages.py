"""What the trainer and a worker say to each other. Each message gets one reply."""

import os
import select
import time
from typing import NamedTuple

from tfrl.envs.group import GroupOptions
from tfrl.envs.workers.shared import SharedLayout

#: The two messages for a step, whose actions are in shared memory. Any other is a pickled method and its arguments.
STEP = b"s"
STEP_AND_PAUSE_AT_END = b"p"
#: The reply to a step that brought only rewards and observations. Any other is a pickled `Reply` or `Failure`.
NOTHING_ELSE = b"n"
#: How long a process that may keep its core does so before it sleeps. Waking up takes as long as a quick step.
SPIN_SECONDS = 1e-3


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


def spin_until_readable(poller: select.poll) -> bool:
    """Poll for a moment, and let any other process have the core meanwhile. Returns whether a message has come."""
    deadline = time.perf_counter() + SPIN_SECONDS
    while not poller.poll(0):
        if time.perf_counter() > deadline:
            return False
        os.sched_yield()
    return True
