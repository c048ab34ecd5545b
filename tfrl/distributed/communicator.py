"""What ranks do together. One process is a communicator of size 1, which needs no MPI."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from tfrl.common.errors import Abandoned, NumericalError, RankFailed, UsageError, WriteError
from tfrl.distributed.launch import launched_size

T = TypeVar("T")


class Communicator:
    """A single process. Every rank must make the same calls in the same order."""

    rank = local_rank = 0
    size = local_size = 1
    #: This rank's share of its machine's cores, where it has to share them.
    threads = 0
    #: The last exception that `together` raised on every rank.
    shared_failure: BaseException | None = None

    @property
    def works_in_xla(self) -> bool:
        """Whether `sum` and `max` can be called in a `tf.function` with XLA."""
        return True

    def sum(self, values: T) -> T:
        """The sum over ranks of an array or a tensor, also inside a `tf.function`."""
        return values

    def max(self, values: T) -> T:
        return values

    def gather(self, value: T) -> list[T]:
        """Every rank's value on rank 0, and an empty list elsewhere."""
        return [value]

    def scatter(self, values: Sequence[T]) -> T:
        """This rank's entry of rank 0's `values`."""
        return values[0]

    def broadcast(self, value: T) -> T:
        """Rank 0's value."""
        return value

    def mean(self, values: Any) -> Any:
        return values if self.size == 1 else self.sum(values) / self.size

    def gather_all(self, value: T) -> list[T]:
        """Every rank's value, on every rank."""
        return self.broadcast(self.gather(value))

    def on_root(self, function: Callable[[], T]) -> T:
        """Call `function` on rank 0, and give every rank its result or its failure."""
        result: Any = None
        with self.together():
            if self.rank == 0:
                result = function()
        return self.broadcast(result)

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        """Work without collectives that fails on all ranks if it fails on any, so that they can still save."""
        failure: BaseException | None = None
        try:
            yield
        except (Exception, Abandoned) as error:
            if self.size == 1:
                raise
            failure = error
        if self.sum(int(failure is not None)):
            self.shared_failure = self._agree_on(failure)
            raise self.shared_failure

    def _agree_on(self, failure: BaseException | None) -> BaseException:
        """What this rank raises: its own exception, or else one that tells of the first other's."""
        report: BaseException | None = None
        if isinstance(failure, Exception):
            kind = next((kind for kind in (UsageError, NumericalError, WriteError) if isinstance(failure, kind)), None)
            report = kind(str(failure)) if kind else RankFailed(f"Rank {self.rank} raised {failure!r}.")
        errors = [each for each in self.gather_all(report) if each is not None]
        if not errors:
            return Abandoned()
        return failure if isinstance(failure, Exception) else errors[0]

    def share(self, count: int, rank: int | None = None) -> range:
        """The indices, out of `count`, that belong to a rank."""
        rank = self.rank if rank is None else rank
        return range(count * rank // self.size, count * (rank + 1) // self.size)


@functools.cache
def world() -> Communicator:
    """All ranks of this job. MPI is loaded only if a launcher started more than one."""
    if launched_size() == 1:
        return Communicator()
    from tfrl.distributed.mpi import MpiCommunicator

    return MpiCommunicator()
