"""Running compiled calls on another thread, so that collecting can overlap them. They release Python's global lock."""

import collections
import concurrent.futures
import contextlib
from collections.abc import Callable, Iterator

#: Each waiting call holds its samples in memory, so only this many are queued.
MAX_QUEUED = 2


class Background:
    """Calls always run in the order in which they were made."""

    def __init__(self) -> None:
        self._thread = concurrent.futures.ThreadPoolExecutor(1, "tfrl-update")
        self._queued: collections.deque[concurrent.futures.Future[object]] = collections.deque()
        self._is_enabled = False

    @property
    def is_busy(self) -> bool:
        return bool(self._queued)

    @contextlib.contextmanager
    def enabled(self, is_enabled: bool) -> Iterator[None]:
        """Within this, `run` only queues its call, and returns `None`."""
        self._is_enabled = is_enabled
        try:
            yield
        except BaseException:
            concurrent.futures.wait(self._queued)
            self._queued.clear()
            raise
        finally:
            self._is_enabled = False

    def run(self, call: Callable[[], object]) -> object:
        if not self._is_enabled:
            self.wait()
            return call()
        self.wait(leaving=MAX_QUEUED - 1)
        self._queued.append(self._thread.submit(call))
        return None

    def wait(self, leaving: int = 0) -> None:
        """Wait for the queued calls, and raise the exception of any that failed."""
        while len(self._queued) > leaving:
            self._queued.popleft().result()
