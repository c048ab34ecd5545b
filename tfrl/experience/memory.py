"""Arrays that take memory only as they are filled."""

import mmap
import sys

import numpy as np

from tfrl.config.errors import UsageError

#: Linux's flag for memory that is not counted until it is written.
MAP_NORESERVE = 0x4000


def sparse_zeros(count: int, dtype: np.dtype) -> np.ndarray:
    """Like `np.zeros`, also where all of it would not fit in memory, as for a replay that a run will never fill."""
    try:
        return np.zeros(count, dtype)
    except (MemoryError, ValueError):
        flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | (MAP_NORESERVE if sys.platform == "linux" else 0)
        try:
            return np.frombuffer(mmap.mmap(-1, count * dtype.itemsize, flags), dtype)
        except (OSError, OverflowError):
            size = count * dtype.itemsize / 1e9
            raise UsageError(f"The replay needs {size:,.1f} GB of address space. Lower buffer_size.") from None
