"""The trainer's side of a worker's process: starting it, talking to it and ending it."""

import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
import weakref
from collections.abc import Mapping
from pathlib import Path

from tfrl.distributed.launch import variables_without_launcher
from tfrl.envs.workers.messages import Channel

#: A worker finds tfrl where the trainer did, even if that is not on Python's own path.
_CODE = "import sys; sys.path.insert(0, sys.argv[1]); from {module} import main; main(sys.argv[2:])"
_PACKAGE_PARENT = str(Path(__file__).parents[3])
#: Seconds between a process's connection closing and its exit, at most.
EXIT_SECONDS = 3.0
_running: "weakref.WeakSet[Worker]" = weakref.WeakSet()


class Worker:
    """One process, in a process group of its own, which also holds any simulators that it starts."""

    def __init__(self, module: str, *descriptors: int, variables: Mapping[str, str]) -> None:
        """Call the `main` of a module, with the descriptors of its connection and its lifeline, and then these.

        The environment `variables` are defaults, under this process's own.
        """
        our_end, their_end = multiprocessing.Pipe()
        self.channel = Channel(our_end)
        # Nothing is written to this pipe. The worker is killed when our end of it closes.
        their_lifeline, self._lifeline = os.pipe()
        descriptors = (their_end.fileno(), their_lifeline, *descriptors)
        self._process = subprocess.Popen(
            [sys.executable, "-c", _CODE.format(module=module), _PACKAGE_PARENT, *map(str, descriptors)],
            stdin=subprocess.DEVNULL,
            pass_fds=descriptors,
            env={"PYGAME_HIDE_SUPPORT_PROMPT": "1", **variables} | variables_without_launcher(),
            start_new_session=True,
        )
        their_end.close()
        os.close(their_lifeline)
        _running.add(self)

    def send(self, message: bytes) -> None:
        with contextlib.suppress(OSError):  # it has died, which waiting for its reply will show
            self.channel.send(message)

    def has_exited(self) -> bool:
        return self._process.poll() is not None

    def cause_of_death(self) -> str:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(EXIT_SECONDS)
        status = self._process.returncode or 0
        return f"was killed by {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"

    def stop(self, patience: float) -> None:
        """Close the connection, at which the worker closes its environments. Then kill whatever is left."""
        if self not in _running:
            return
        self.channel.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(patience)
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self.let_go()

    def let_go(self) -> None:
        _running.remove(self)
        self.channel.close()
        os.close(self._lifeline)


def _let_go_of_all() -> None:
    """A fork of the trainer must neither keep its workers alive nor stop them."""
    for worker in list(_running):
        worker.let_go()


os.register_at_fork(after_in_child=_let_go_of_all)
