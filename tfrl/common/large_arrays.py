"""Arrays as large as a replay: they take memory only as they fill, and are moved without being held twice."""

import math
import mmap
import sys

import numpy as np

from tfrl.common.errors import UsageError

#: Linux's flag for memory that is not counted until it is written.
MAP_NORESERVE = 0x4000
#: Large arrays are read and copied in pieces of this size.
PIECE_BYTES = 2**22


class Disposable(mmap.mmap):
    """Memory, or a mapped file, whose contents are needed only until `move_records` has copied them."""

    @classmethod
    def of_size(cls, size: int) -> "Disposable":
        return cls(-1, max(size, 1), access=mmap.ACCESS_COPY)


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


def move_records(target: np.ndarray, source: np.ndarray) -> None:
    """Copy into the start of `target`. If `source` is in `Disposable` memory, that is freed as it is copied."""
    memory = _disposable_under(source)
    piece_length = max(1, PIECE_BYTES // source.itemsize)
    for start in range(0, len(source), piece_length):
        piece = source[start : start + piece_length]
        target[start : start + len(piece)] = piece
        if memory is not None:
            # Only whole pages can be freed, and their neighbours may still be needed.
            offset = piece.ctypes.data - np.frombuffer(memory, np.uint8).ctypes.data
            first = math.ceil(offset / mmap.PAGESIZE) * mmap.PAGESIZE
            length = (offset + piece.nbytes - first) // mmap.PAGESIZE * mmap.PAGESIZE
            if length > 0:
                memory.madvise(mmap.MADV_DONTNEED, first, length)


def _disposable_under(array: np.ndarray) -> Disposable | None:
    owner: object = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    can_release = array.flags.c_contiguous and hasattr(mmap, "MADV_DONTNEED")
    return owner if isinstance(owner, Disposable) and can_release else None
