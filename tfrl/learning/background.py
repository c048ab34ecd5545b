"""Running compiled calls on another thread, while this one does other work. They release Python's global lock."""

import collections
import concurrent.futures
import contextlib
import functools
from collections.abc import Iterator, Sequence, Set
from typing import NamedTuple

import tensorflow as tf

#: Each waiting call holds its samples in memory, so only this many are queued.
MAX_QUEUED = 2


class Call(NamedTuple):
    function: tf.types.experimental.ConcreteFunction
    tensors: Sequence[tf.Tensor]
    #: The ids of the variables that it reads or writes.
    variables: Set[int]


class Background:
    """Calls that share a variable always run in the order in which they were made."""

    def __init__(self) -> None:
        self._thread = concurrent.futures.ThreadPoolExecutor(1, "tfrl-update")
        self._queued: collections.deque[concurrent.futures.Future[object]] = collections.deque()
        self._queued_variables: set[int] = set()
        self._is_queuing = False
        self._read_only: Set[int] | None = None

    @property
    def is_busy(self) -> bool:
        return bool(self._queued)

    @contextlib.contextmanager
    def queuing(self, is_enabled: bool = True) -> Iterator[None]:
        """Within this, `run` only queues its call, and returns `None`."""
        self._is_queuing = is_enabled
        try:
            yield
        except BaseException:
            concurrent.futures.wait(self._queued)
            self._queued.clear()
            raise
        finally:
            self._is_queuing = False

    @contextlib.contextmanager
    def overtaking(self, read_only: Set[int]) -> Iterator[None]:
        """Within this, a call does not wait for queued ones with which it shares only `read_only` variables."""
        self._read_only = read_only
        try:
            yield
        finally:
            self._read_only = None
            self.wait()

    def run(self, call: Call) -> object:
        start = functools.partial(call.function, *call.tensors)
        if self._is_queuing:
            self.wait(leaving=MAX_QUEUED - 1)
            self._queued.append(self._thread.submit(start))
            self._queued_variables |= call.variables
            return None
        if self._read_only is None or not call.variables & self._queued_variables <= self._read_only:
            self.wait()
        return start()

    def wait(self, leaving: int = 0) -> None:
        """Wait for the queued calls, and raise the exception of any that failed."""
        while len(self._queued) > leaving:
            self._queued.popleft().result()
        if not self._queued:
            self._queued_variables.clear()
