"""Training across processes: the communicator, MPI Adam, and launching."""

import importlib
from typing import Any

from tfrl.distributed.communicator import Communicator, world

__all__ = ["Communicator", "MpiAdam", "broadcast_variables", "world"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'tfrl.distributed' has no attribute {name!r}")
    importlib.import_module("tfrl.distributed.startup").start()
    return getattr(importlib.import_module("tfrl.distributed.mpi_adam"), name)
