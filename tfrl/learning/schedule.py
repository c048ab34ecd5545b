"""The order in which XLA runs an update's operations on a CPU. It changes no result."""

import contextlib
import os
from collections.abc import Iterator

import tensorflow as tf

#: XLA ends the process at a flag that it does not know, so flags go only to the release that is tested.
TESTED = tf.__version__.startswith("2.22.")


@contextlib.contextmanager
def schedule(depth_first: bool) -> Iterator[None]:
    """Order what is compiled within depth first, or as XLA does by itself: breadth first, to fill the cores.

    Only `XLA_FLAGS` can say so, and only for as long as this lasts, since JAX and child processes read it too.
    A user's own `XLA_FLAGS` is left alone.
    """
    if not TESTED or "XLA_FLAGS" in os.environ:
        yield
        return
    kind = "MEMORY_OPTIMIZED" if depth_first else "DEFAULT"
    os.environ["XLA_FLAGS"] = f"--xla_flags_reset=true --xla_cpu_scheduler_type=CPU_SCHEDULER_TYPE_{kind}"
    try:
        yield
    finally:
        del os.environ["XLA_FLAGS"]
