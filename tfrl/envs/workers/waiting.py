"""Waiting for whichever workers finish their steps first."""

import select
import time
from collections.abc import Sequence

from tfrl.envs.workers.remote_group import WATCH_SECONDS, WorkerGroup


class SteppingWorkers:
    """The workers that have been sent a step, by their numbers. A wait costs no more for many than for few."""

    def __init__(self, workers: Sequence[WorkerGroup]) -> None:
        self._workers = workers
        self._poller = select.poll()
        self._by_descriptor: dict[int, int] = {}
        self._stopped: list[int] = []
        self._next_watch = 0.0

    def __bool__(self) -> bool:
        return bool(self._by_descriptor or self._stopped)

    def add(self, numbers: list[int]) -> None:
        for number in numbers:
            worker = self._workers[number]
            if worker.is_stopped:
                self._stopped.append(number)
            else:
                self._by_descriptor[worker.fileno()] = number
                self._poller.register(worker.fileno(), select.POLLIN)

    def take_finished(self) -> list[int]:
        """Sleep until some have replied or failed, and return those."""
        finished = self._stopped
        self._stopped = []
        while not finished:
            descriptors = [descriptor for descriptor, _ in self._poller.poll(1000 * WATCH_SECONDS)]
            if time.monotonic() > self._next_watch:
                self._next_watch = time.monotonic() + WATCH_SECONDS
                descriptors = list({*descriptors, *self._failed_silently()})
            for descriptor in descriptors:
                self._poller.unregister(descriptor)
                finished.append(self._by_descriptor.pop(descriptor))
        return finished

    def _failed_silently(self) -> list[int]:
        workers = [self._workers[number] for number in self._by_descriptor.values()]
        return [worker.fileno() for worker in workers if worker.is_overdue() or worker.has_exited()]
