"""The communicator of a real MPI job, and what ends the job when one rank fails."""

import atexit
import contextlib
import functools
import math
import operator
import os
import pickle
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from types import TracebackType
from typing import TYPE_CHECKING, NoReturn, cast

import numpy as np

from tfrl.common.errors import RankFailed, UsageError
from tfrl.common.large_arrays import Disposable
from tfrl.distributed.communicator import Communicator, T
from tfrl.distributed.launch import NO_MPI, launched_size
from tfrl.distributed.machine import take_share_of_cores, usable_cores

if TYPE_CHECKING:
    from mpi4py import MPI

    from tfrl.distributed.tensor_reduction import TensorReducer

#: Seconds that other ranks leave for rank 0 to report a mistake that they probably share.
REPORT_DELAY = 5.0
#: The tags of messages between two ranks.
DATA = 1
LEAVING = 2
#: Open MPI counts a message's bytes in 32 bits, so anything larger than this goes in several.
MESSAGE_BYTES = 2**30
#: A larger array is sent from its own memory, and not copied into a pickle.
PICKLED_ARRAY_BYTES = 2**16
#: Seconds for which a waiting rank keeps its core. Yielding it instead would give another job a whole time slice.
BUSY_WAIT = 2e-4
#: It then sleeps between polls: briefly at first, and longer after `LONG_WAIT`.
SHORT_SLEEP = 5e-5
LONG_SLEEP = 5e-4
LONG_WAIT = 0.05


class MpiCommunicator(Communicator):
    """Collectives that poll, so that a rank which waits can notice one that has left.

    A rank that leaves by `sys.exit` runs no exception hook. So each rank, as it leaves, tells its
    neighbour how many collectives it joined, and a neighbour that waits in a later one ends the job.
    """

    def __init__(self) -> None:
        try:
            from mpi4py import MPI
        except (ImportError, RuntimeError) as error:
            raise UsageError(
                f"A launcher started {launched_size()} ranks, but no MPI library loads "
                f"({str(error).splitlines()[0]}). {NO_MPI}"
            ) from None
        if MPI.COMM_WORLD.size != launched_size():
            raise UsageError(
                f"The launcher started {launched_size()} ranks, but {MPI.get_vendor()[0]} sees "
                f"{MPI.COMM_WORLD.size}, so they do not match. Use the mpiexec that came with the MPI library, "
                "or give srun the --mpi type that it supports."
            )
        self._mpi = MPI
        self._world = MPI.COMM_WORLD.Dup()
        self._collectives_joined = 0
        self._neighbours_last_collective = math.inf
        self.rank = self._world.rank
        self.size = self._world.size
        machine = self._world.Split_type(MPI.COMM_TYPE_SHARED)
        self.local_rank = machine.Get_rank()
        self.threads = take_share_of_cores(machine.allgather(usable_cores()), self.local_rank)
        sys.excepthook = self._report_exception
        atexit.register(self._leave)

    @property
    def works_in_xla(self) -> bool:
        from tfrl.internals import xla_callback

        return xla_callback.is_available()

    def sum(self, values: T) -> T:
        return self._reduce(values, self._sum_in_place)

    def max(self, values: T) -> T:
        return self._reduce(values, self._max_in_place)

    def mean(self, values: T) -> T:
        return operator.truediv(self.sum(values), self.size)

    def gather(self, value: T) -> list[T]:
        # A share of a replay can be large, so ranks send one at a time, and rank 0's own value is not copied.
        pieces = _serialized(value) if self.rank else []
        piece_counts = np.zeros(self.size, int)
        piece_counts[self.rank] = len(pieces)
        piece_counts = self.sum(piece_counts)
        if self.rank:
            self._send(pieces, 0)
            return []
        received = [self._receive(rank, piece_counts[rank]) for rank in range(1, self.size)]
        return [value, *cast(list[T], received)]

    def scatter(self, values: Sequence[T]) -> T:
        if self.rank:
            piece_counts = self.sum(np.zeros(self.size, int))
            return cast(T, self._receive(0, piece_counts[self.rank]))
        shares = [_serialized(value) for value in values[1:]]
        self.sum(np.array([0, *map(len, shares)]))
        for rank, pieces in enumerate(shares, 1):
            self._send(pieces, rank)
        return values[0]

    def broadcast(self, value: T) -> T:
        data = pickle.dumps(value) if self.rank == 0 else b""
        size = self.sum(np.array(len(data)))
        buffer = bytearray(data if self.rank == 0 else int(size))
        for message in _messages(buffer):
            self._wait(self._world.Ibcast(message))
        return value if self.rank == 0 else pickle.loads(buffer)

    def abort(self, message: str, status: int = 1, shared: bool = False) -> NoReturn:
        """Print `message` and end every rank. A `shared` failure is left to rank 0 if it has it too."""
        if shared and self.rank:
            time.sleep(REPORT_DELAY)
        sys.stdout.flush()
        print(message if shared and not self.rank else f"Rank {self.rank}: {message}", file=sys.stderr, flush=True)
        time.sleep(0.2)  # the launcher drops output that it has not passed on
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # MPI would add a notice of its own
        self._world.Abort(status)

    def _sum_in_place(self, array: np.ndarray) -> None:
        self._wait(self._world.Iallreduce(self._mpi.IN_PLACE, array, self._mpi.SUM))

    def _max_in_place(self, array: np.ndarray) -> None:
        self._wait(self._world.Iallreduce(self._mpi.IN_PLACE, array, self._mpi.MAX))

    def _reduce(self, values: T, reduce_in_place: Callable[[np.ndarray], None]) -> T:
        if not isinstance(values, np.ndarray | np.generic | int | float):
            return self._tensor_reducer.reduce(values, reduce_in_place)
        result = np.array(values, order="C")
        reduce_in_place(result)
        return cast(T, result)

    @functools.cached_property
    def _tensor_reducer(self) -> "TensorReducer":
        from tfrl.distributed.tensor_reduction import TensorReducer  # TensorFlow starts after MPI

        return TensorReducer(self._report_exception)

    def _send(self, pieces: list[memoryview], rank: int) -> None:
        self._poll(self._world.Isend(np.array([piece.nbytes for piece in pieces], np.int64), rank, DATA))
        for piece in pieces:
            for message in _messages(piece):
                self._poll(self._world.Isend(message, rank, DATA))

    def _receive(self, rank: int, count: int) -> object:
        sizes = np.zeros(count, np.int64)
        self._poll(self._world.Irecv(sizes, rank, DATA))
        pieces = [memoryview(Disposable.of_size(size))[:size] for size in sizes.tolist()]
        for piece in pieces:
            for message in _messages(piece):
                self._poll(self._world.Irecv(message, rank, DATA))
        return pickle.loads(pieces[0], buffers=pieces[1:])

    def _wait(self, collective: "MPI.Request") -> None:
        self._collectives_joined += 1
        self._poll(collective)

    def _poll(self, request: "MPI.Request") -> None:
        began = time.monotonic()
        neighbour = (self.rank - 1) % self.size
        while not request.Test():
            waited = time.monotonic() - began
            if waited < BUSY_WAIT:
                continue
            if waited < LONG_WAIT:
                time.sleep(SHORT_SLEEP)
                continue
            time.sleep(LONG_SLEEP)
            if self._world.iprobe(neighbour, LEAVING):
                self._neighbours_last_collective = self._world.recv(None, neighbour, LEAVING)
            if self._neighbours_last_collective < self._collectives_joined:
                self.abort(f"rank {neighbour} exited while the others were still waiting for it.")

    def _leave(self) -> None:
        with contextlib.suppress(self._mpi.Exception):
            if not self._mpi.Is_finalized():
                self._world.isend(self._collectives_joined, (self.rank + 1) % self.size, LEAVING).wait()

    def _report_exception(self, kind: type[BaseException], error: BaseException, _: TracebackType | None) -> None:
        if isinstance(error, UsageError):
            self.abort(f"error: {error}", 2, shared=True)
        if isinstance(error, RankFailed):
            time.sleep(REPORT_DELAY)  # that rank has the traceback
        self.abort("".join(traceback.format_exception(error)).rstrip())


def _serialized(value: object) -> list[memoryview]:
    """A pickle, and then the memory of each large array in `value`, which is not copied."""
    arrays: list[memoryview] = []

    def keep_in_pickle(buffer: pickle.PickleBuffer) -> bool:
        memory = buffer.raw()
        is_small = memory.nbytes <= PICKLED_ARRAY_BYTES
        if not is_small:
            arrays.append(memory)
        return is_small

    return [memoryview(pickle.dumps(value, protocol=5, buffer_callback=keep_in_pickle)), *arrays]


def _messages(data: bytearray | memoryview) -> list[memoryview]:
    memory = memoryview(data)
    return [memory[start : start + MESSAGE_BYTES] for start in range(0, memory.nbytes, MESSAGE_BYTES)]
