"""The order in which XLA runs an update's operations on a CPU. It changes no result."""

import contextlib
import os
from collections.abc import Iterator

import tensorflow as tf

from tfrl.distributed.startup import is_tested_release


@contextlib.contextmanager
def schedule(depth_first: bool) -> Iterator[None]:
    """Order what is compiled within depth first, or as XLA does by itself: breadth first, to fill the cores.

    Only `XLA_FLAGS` can say so. XLA ends the process at a flag that it does not know, and JAX and child processes
    read the variable too, so it is set briefly. This has no effect if the user has set it, or has used XLA before.
    """
    if "XLA_FLAGS" in os.environ or not is_tested_release():
        yield
        return
    with contextlib.ExitStack() as afterwards:
        afterwards.callback(os.environ.pop, "XLA_FLAGS", None)
        if depth_first:
            afterwards.callback(_return_to_default)
        _ask_for("MEMORY_OPTIMIZED" if depth_first else "DEFAULT")
        yield


def _return_to_default() -> None:
    """XLA keeps the flags that it read last, and the user's own functions would get them."""
    _ask_for("DEFAULT")
    tf.function(lambda x: x + 1, jit_compile=True, autograph=False)(tf.zeros([]))


def _ask_for(scheduler: str) -> None:
    os.environ["XLA_FLAGS"] = f"--xla_flags_reset=true --xla_cpu_scheduler_type=CPU_SCHEDULER_TYPE_{scheduler}"
