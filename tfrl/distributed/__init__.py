"""Training across processes: the communicator, MPI Adam, and launching."""

from typing import TYPE_CHECKING

from tfrl.distributed.communicator import Communicator
from tfrl.distributed.job import world
from tfrl.distributed.startup import start_tensorflow

__all__ = ["Communicator", "MpiAdam", "broadcast_variables", "world"]

if TYPE_CHECKING:
    from tfrl.distributed.mpi_adam import MpiAdam, broadcast_variables
else:

    def __getattr__(name: str) -> object:
        """Import the names that need TensorFlow on first use."""
        if name not in __all__:
            raise AttributeError(f"module 'tfrl.distributed' has no attribute {name!r}")
        start_tensorflow()
        from tfrl.distributed import mpi_adam

        return getattr(mpi_adam, name)
