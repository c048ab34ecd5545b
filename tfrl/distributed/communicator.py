"""What ranks do together. One process is a communicator of size 1, which needs no MPI."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar, cast

from tfrl.common.errors import CollectionInterrupted, EnvError, NumericalError, RankFailed, UsageError, WriteError

T = TypeVar("T")


class Communicator:
    """The operations that ranks do together. Every rank must make the same calls in the same order.

    Get one from `trainer.communicator` or `tfrl.distributed.world()`. This class is that of a single process.
    """

    #: This process's index, and the number of processes.
    rank = 0
    size = 1
    #: This process's index among those on its machine.
    local_rank = 0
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
        """The elementwise maximum over ranks, also inside a `tf.function`."""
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

    def mean(self, values: T) -> T:
        """The mean over ranks, also inside a `tf.function`."""
        return values

    def gather_all(self, value: T) -> list[T]:
        """Every rank's value, on every rank."""
        return self.broadcast(self.gather(value))

    def on_root(self, function: Callable[[], T]) -> T:
        """Call `function` on rank 0, and give every rank its result or its failure."""
        result = None
        with self.together():
            if self.rank == 0:
                result = function()
        return cast(T, self.broadcast(result))

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        """A context that raises on every rank if its body raises on any, so that they can still save together.

        The body must not call the communicator.
        """
        failure: BaseException | None = None
        try:
            yield
        except (Exception, CollectionInterrupted) as error:
            if self.size == 1:
                raise
            failure = error
        if self.sum(0 if failure is None else 1):
            self.shared_failure = self._agree_on(failure)
            raise self.shared_failure

    def _agree_on(self, failure: BaseException | None) -> BaseException:
        """What this rank raises: its own exception, or else one that reports the first other rank's."""
        report: BaseException | None = None
        if isinstance(failure, Exception):
            report = RankFailed(f"Rank {self.rank} raised {failure!r}.")
            for kind in (UsageError, EnvError, NumericalError, WriteError):
                if isinstance(failure, kind):
                    report = kind(str(failure))
        errors = [each for each in self.gather_all(report) if each is not None]
        if not errors:
            return CollectionInterrupted()
        return failure if isinstance(failure, Exception) else errors[0]

    def share(self, count: int, rank: int | None = None) -> range:
        """The indices, out of `count`, that belong to a rank: by default, to this one."""
        rank = self.rank if rank is None else rank
        return range(count * rank // self.size, count * (rank + 1) // self.size)
