"""One writer at a time for a run folder."""

import contextlib
import errno
import os
import socket
import warnings
from collections.abc import Iterator
from pathlib import Path

import filelock

from tfrl.common.errors import UsageError

LOCK_FILE = ".lock"
#: Where the file system has no locks, this file's existence is the lock.
MARKER_FILE = ".lock.marker"
HOLDER_FILE = ".lock.holder"


@contextlib.contextmanager
def locked(folder: Path, name: str) -> Iterator[None]:
    """Keep other writers out of `folder`. Where the system has locks, it drops this one when its process dies."""
    try:
        lock = _acquire(folder)
    except filelock.Timeout as error:
        holder = folder / HOLDER_FILE
        who = holder.read_text(errors="replace").strip() if holder.is_file() else "another process"
        raise UsageError(
            f"{name} is in use by a run that is training: {who} holds {error.lock_file}. Wait for it, or use "
            "another folder. If that process has ended, delete the file."
        ) from None
    except OSError as error:
        raise UsageError(f"Cannot write to {name}: {error.strerror}. Choose another folder.") from None
    try:
        with contextlib.suppress(OSError):  # it only improves a message
            (folder / HOLDER_FILE).unlink(missing_ok=True)
            (folder / HOLDER_FILE).write_text(f"process {os.getpid()} on {socket.gethostname()}\n")
        yield
    finally:
        (folder / HOLDER_FILE).unlink(missing_ok=True)
        lock.release()


def _acquire(folder: Path) -> filelock.BaseFileLock:
    lock: filelock.BaseFileLock = filelock.FileLock(folder / LOCK_FILE, blocking=False)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # filelock warns of its own fallback to a marker
            lock.acquire()
    except OSError as error:
        if error.errno not in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP):
            raise
        lock = filelock.SoftFileLock(folder / MARKER_FILE, blocking=False)
        lock.acquire()
    return lock
