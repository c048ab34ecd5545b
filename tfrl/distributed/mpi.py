"""The communicator of a real MPI job, and what ends the job when one rank fails."""

import atexit
import contextlib
import math
import os
import pickle
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from tfrl.common.errors import RankFailed, UsageError
from tfrl.common.large_arrays import Disposable
from tfrl.distributed.communicator import Communicator
from tfrl.distributed.launch import NO_MPI, launched_size
from tfrl.distributed.machine import take_share_of_cores, usable_cores

#: How long other ranks leave for rank 0 to report a mistake that they probably share.
REPORT_DELAY = 5.0
#: The tags of messages between two ranks.
DATA, LEAVING = 1, 2
#: Open MPI counts a message's bytes in 32 bits, so anything larger than this goes in several.
MESSAGE_BYTES = 2**30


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
        self._joined, self._neighbour_joined = 0, math.inf
        self._turn: Any = None
        self.rank, self.size = self._world.rank, self._world.size
        machine = self._world.Split_type(MPI.COMM_TYPE_SHARED)
        self.local_rank, self.local_size = machine.rank, machine.size  # type: ignore[attr-defined]
        self.threads = take_share_of_cores(machine.allgather(usable_cores()), self.local_rank)
        sys.excepthook = self._report_exception
        atexit.register(self._leave)

    @property
    def works_in_xla(self) -> bool:
        from tfrl.internals import xla_callback

        return xla_callback.is_available()

    def sum(self, values: Any) -> Any:
        return self._reduce(values, self._sum_in_place)

    def max(self, values: Any) -> Any:
        return self._reduce(values, self._max_in_place)

    def gather(self, value: Any) -> list[Any]:
        # One rank at a time, and rank 0's own value as it is: a share of a replay can be large.
        pieces = _serialized(value) if self.rank else []
        sizes = self.sum(len(pieces) * (np.arange(self.size) == self.rank))
        if self.rank:
            self._send(pieces, 0)
            return []
        return [value, *(self._receive(rank, sizes[rank]) for rank in range(1, self.size))]

    def scatter(self, values: Sequence[Any]) -> Any:
        shares = [[], *map(_serialized, values[1:])] if self.rank == 0 else [[]] * self.size
        sizes = self.sum(np.array([len(pieces) for pieces in shares]))
        if self.rank:
            return self._receive(0, sizes[self.rank])
        for rank in range(1, self.size):
            self._send(shares[rank], rank)
        return values[0]

    def broadcast(self, value: Any) -> Any:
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

    def _reduce(self, values: Any, in_place: Callable[[np.ndarray], None]) -> Any:
        def reduce(array: Any) -> np.ndarray:
            result = np.array(array, order="C")
            in_place(result)
            return result

        if isinstance(values, np.ndarray | np.generic | int | float):
            return reduce(values)
        import tensorflow as tf

        from tfrl.common.variables import outside_the_trace
        from tfrl.internals import xla_callback

        tensor = tf.convert_to_tensor(values)
        if tf.executing_eagerly():
            return tf.constant(reduce(tensor))
        # A graph orders a loop against other operations only by the variables that they share. Without
        # this one, ranks could enter two independent collectives in different orders.
        with outside_the_trace():
            self._turn = tf.Variable(0, trainable=False) if self._turn is None else self._turn
        if xla_callback.takes(tensor):
            xla_callback.end_on_failure(self._report_exception)
            result, turn = xla_callback.call(in_place, tensor, self._turn.read_value())
            self._turn.assign(turn, read_value=False)
            return result
        with tf.control_dependencies([self._turn.assign(0, read_value=False)]):
            result = tf.numpy_function(reduce, [tensor], tensor.dtype, stateful=True)
        with tf.control_dependencies([result]):
            self._turn.assign(1, read_value=False)
        result.set_shape(tensor.shape)
        return result

    def _send(self, pieces: list[memoryview], rank: int) -> None:
        self._poll(self._world.Isend(np.array([piece.nbytes for piece in pieces], np.int64), rank, DATA))
        for piece in pieces:
            for message in _messages(piece):
                self._poll(self._world.Isend(message, rank, DATA))

    def _receive(self, rank: int, count: int) -> Any:
        sizes = np.zeros(count, np.int64)
        self._poll(self._world.Irecv(sizes, rank, DATA))
        pieces = [memoryview(Disposable.of_size(size))[:size] for size in sizes.tolist()]
        for piece in pieces:
            for message in _messages(piece):
                self._poll(self._world.Irecv(message, rank, DATA))
        return pickle.loads(pieces[0], buffers=pieces[1:])

    def _wait(self, collective: Any) -> None:
        self._joined += 1
        self._poll(collective)

    def _poll(self, request: Any) -> None:
        began, neighbour = time.monotonic(), (self.rank - 1) % self.size
        while not request.Test():
            if time.monotonic() - began < 0.05:
                os.sched_yield()
                continue
            time.sleep(0.0005)
            if self._world.iprobe(neighbour, LEAVING):
                self._neighbour_joined = self._world.recv(None, neighbour, LEAVING)
            if self._neighbour_joined < self._joined:
                self.abort(f"rank {neighbour} exited while the others were still waiting for it.")

    def _leave(self) -> None:
        with contextlib.suppress(self._mpi.Exception):
            if not self._mpi.Is_finalized():
                self._world.isend(self._joined, (self.rank + 1) % self.size, LEAVING).wait()

    def _report_exception(self, kind: type[BaseException], error: BaseException, _: Any) -> None:
        if isinstance(error, UsageError):
            self.abort(f"error: {error}", 2, shared=True)
        if isinstance(error, RankFailed):
            time.sleep(REPORT_DELAY)  # that rank has the traceback
        self.abort("".join(traceback.format_exception(error)).rstrip())


def _serialized(value: object) -> list[memoryview]:
    """A pickle, and then the memory of each large array in `value`, which is not copied."""
    arrays: list[memoryview] = []

    def keep_inside(buffer: pickle.PickleBuffer) -> bool:
        memory = buffer.raw()
        if memory.nbytes > 2**16:
            arrays.append(memory)
        return memory.nbytes <= 2**16

    return [memoryview(pickle.dumps(value, protocol=5, buffer_callback=keep_inside)), *arrays]


def _messages(data: bytearray | memoryview) -> list[memoryview]:
    memory = memoryview(data)
    return [memory[start : start + MESSAGE_BYTES] for start in range(0, memory.nbytes, MESSAGE_BYTES)]
