"""Notices for the user, and silencing the output of native libraries."""

import contextlib
import os
import sys
import threading
from collections.abc import Iterator

#: Threads share one descriptor 2. Two that each saved and restored it could leave it closed off for good.
_STDERR_LOCK = threading.RLock()


def notice(text: str) -> None:
    """Say something that the user should know, whatever the verbosity."""
    with _STDERR_LOCK:
        print(f"tfrl: {text}", file=sys.stderr, flush=True)


@contextlib.contextmanager
def native_stderr_muted() -> Iterator[None]:
    """Discard what is written to descriptor 2, where C++ libraries log. Other threads wait to write notices."""
    with _STDERR_LOCK:
        original = os.dup(2)
        try:
            with open(os.devnull, "wb") as null:
                os.dup2(null.fileno(), 2)
            yield
        finally:
            os.dup2(original, 2)
            os.close(original)
