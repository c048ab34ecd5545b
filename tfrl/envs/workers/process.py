"""The trainer's side of a worker: starting it, waiting for it, and what happens when it fails."""

import contextlib
import dataclasses
import multiprocessing
import os
import pickle
import select
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfrl.common.errors import EnvError, UsageError
from tfrl.common.messages import notice
from tfrl.common.streams import Stream, derived_seed
from tfrl.common.types import Arrays
from tfrl.distributed.launch import variables_without_launcher
from tfrl.envs.episode_log import EpisodeStart
from tfrl.envs.group import EnvGroup, Events, GroupOptions, StepResult
from tfrl.envs.workers import messages
from tfrl.envs.workers.messages import Channel, Failure, Setup
from tfrl.envs.workers.shared import SharedView
from tfrl.envs.workers.shipping import dumps

#: Seconds between looks at whether a silent worker has died or is overdue.
WATCH_SECONDS = 0.05
#: Seconds that a worker gets to close its environments, or to finish a step that was abandoned.
PATIENCE_SECONDS = 3.0
#: The methods that give a worker's environments new episodes, so that a new worker can take over.
_FRESH_STARTS = ("begin", "play", "rerun")


@dataclasses.dataclass
class Supervision:
    """What all workers of a trainer share."""

    timeout: float | None
    max_restarts: int
    seed: int
    restarts: int = 0

    @property
    def is_needed(self) -> bool:
        return bool(self.timeout or self.max_restarts)


class Worker:
    """One process, in a process group of its own, which also holds any simulators that it starts."""

    def __init__(self, view: SharedView, setup: Setup) -> None:
        our_end, their_end = multiprocessing.Pipe()
        self.channel = Channel(our_end)
        their_lifeline, self._lifeline = os.pipe()
        descriptors = (their_end.fileno(), their_lifeline, view.arrays.file.fileno())
        variables = {"OMP_NUM_THREADS": "1", "PYGAME_HIDE_SUPPORT_PROMPT": "1"} | variables_without_launcher()
        # This finds tfrl where the trainer did, even if that is not on Python's own path.
        code = (
            "import sys; sys.path.insert(0, sys.argv[1]); from tfrl.envs.workers.main import main; main(sys.argv[2:])"
        )
        self._process = subprocess.Popen(
            [sys.executable, "-c", code, str(Path(__file__).parents[3]), *map(str, descriptors)],
            stdin=subprocess.DEVNULL,
            pass_fds=descriptors,
            env=variables,
            start_new_session=True,
        )
        their_end.close()
        os.close(their_lifeline)
        self._setup = setup

    def send_setup(self) -> None:
        self.send(pickle.dumps(self._setup))

    def send(self, message: bytes) -> None:
        with contextlib.suppress(OSError):  # it has died, which waiting for its reply will show
            self.channel.send(message)

    def has_exited(self) -> bool:
        return self._process.poll() is not None

    def cause_of_death(self) -> str:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(PATIENCE_SECONDS)
        status = self._process.returncode or 0
        return f"was killed by {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"

    def stop(self, patience: float) -> None:
        """Close the connection, at which the worker closes its environments. Then kill whatever is left."""
        self.channel.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(patience)
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        os.close(self._lifeline)


class WorkerGroup(EnvGroup):
    """Stands for a group in a worker. Call `wait_until_ready` before anything else."""

    def __init__(
        self, package: bytes, view: SharedView, options: GroupOptions, supervision: Supervision, spins: bool
    ) -> None:
        super().__init__(view.observations, options)
        self._view = view
        self._shared_actions = view.actions
        self._shared_rewards = view.rewards
        self._turn = view.turn
        self._supervision = supervision
        self._spins = spins
        global_seed = derived_seed(supervision.seed, Stream.WORKER, options.indices[0])
        self._setup = Setup(sys.path, package, view.arrays.layout, view.rows, view.number, options, global_seed, spins)
        #: What a new worker must be told: the attributes that were set, and the games left in an evaluation.
        self._attributes: dict[int, dict[str, object]] = {}
        self._seeds_left: list[list[int]] = []
        #: When the message was sent whose reply has not been read, if there is one.
        self._sent_at: float | None = None
        self._has_deadline = False
        #: Why the worker was stopped, until there is a new one.
        self._failure: EnvError | None = None
        self._start_worker()

    def wait_until_ready(self) -> None:
        self._worker.send_setup()
        self._sent_at = time.monotonic()
        self._has_deadline = False  # making an environment may take much longer than a step
        self._read_reply()

    def send(self, actions: Arrays, pause_at_end: bool) -> None:
        for shared, array in zip(self._shared_actions, actions):  # noqa: B905 (the keyword would slow every step)
            shared[:] = array
        self._send(messages.STEP_AND_PAUSE_AT_END if pause_at_end else messages.STEP, has_deadline=True)

    def receive(self) -> StepResult:
        try:
            events, infos = self._read_reply() or (None, [])
        except EnvError as error:
            return np.zeros(self.size), self._restart(error), []
        if events is not None and self.options.is_for_evaluation:
            for env in events.result_envs:
                del self._seeds_left[env][0]
        return self._shared_rewards.copy(), events, infos

    def request(self, method: str, *arguments: Any) -> None:
        message = dumps((method, arguments), "That value")
        self._abandon_reply()
        if self._failure is not None and method in _FRESH_STARTS:
            self._replace_worker()
        if method == "play":
            self._seeds_left = [list(seeds) for seeds in arguments[0]]
        if method == "set_attributes":
            for env, values in arguments[0].items():
                self._attributes.setdefault(env, {}).update(values)
        self._request = (method, arguments)
        self._send(message, has_deadline=method in (*_FRESH_STARTS, "resume"))

    def reply(self) -> Any:
        method, arguments = self._request
        while True:
            try:
                return self._read_reply()
            except EnvError as error:
                is_users_own_call = method in ("call", "set_attributes")
                if is_users_own_call and self._failure is None:  # it raised, and the worker is unharmed
                    raise
                if method == "resume" or method == "set_attributes":
                    self._fail(error)  # the next step reports it, and cuts the episodes
                    return {} if is_users_own_call else False
                if method == "call":
                    raise
                self._use_a_restart(error)
                self.request(method, *arguments)

    def begin_closing(self) -> None:
        self._worker.channel.close()

    def close(self) -> None:
        self._fail(EnvError("The environments are closed."), PATIENCE_SECONDS)

    def fileno(self) -> int:
        return self._worker.channel.descriptor

    @property
    def is_stopped(self) -> bool:
        return self._failure is not None

    def has_exited(self) -> bool:
        return self._worker.has_exited()

    def _start_worker(self) -> None:
        self._worker = Worker(self._view, self._setup)
        self._failure = None

    def _replace_worker(self) -> None:
        self._start_worker()
        self.wait_until_ready()
        self._send(dumps(("set_attributes", (self._attributes,)), "That value"), has_deadline=False)
        self._read_reply()

    def _send(self, message: bytes, has_deadline: bool) -> None:
        self._sent_at = time.monotonic()
        self._has_deadline = has_deadline
        if self._failure is None:
            self._worker.send(message)

    def is_overdue(self) -> bool:
        timeout = self._supervision.timeout
        if timeout is None or self._sent_at is None or not self._has_deadline:
            return False
        return time.monotonic() - max(self._sent_at, self._turn[1]) > timeout

    def _read_reply(self) -> Any:
        """The value in the worker's reply. If there is none, the error says which environment failed, and how."""
        if self._failure is not None:
            raise self._failure
        channel = self._worker.channel
        is_readable = channel.spin() if self._spins else channel.has_message()
        while not is_readable:
            if self.is_overdue():
                raise self._fail(self._error(f"took longer than env_timeout={self._supervision.timeout:g} seconds."))
            if self._worker.has_exited():  # a simulator that it forked can keep the connection open
                raise self._fail(self._died())
            is_readable = channel.has_message(within=WATCH_SECONDS)
        try:
            message = channel.receive()
        except (EOFError, ConnectionError):
            raise self._fail(self._died()) from None
        self._sent_at = None
        if message == messages.NOTHING_ELSE:
            self.active = None
            return None
        reply = pickle.loads(message)
        if not isinstance(reply, Failure):
            self.active = reply.active
            return reply.value
        if reply.usage_error is not None:
            raise UsageError(reply.usage_error)
        raise self._error(f"raised an exception in its worker:\n\n{reply.traceback.rstrip()}")

    def _abandon_reply(self) -> None:
        """An error or a signal can end a rollout while this worker is in a step."""
        if self._sent_at is None or self._failure is not None:
            return
        if self._worker.channel.has_message(within=PATIENCE_SECONDS):
            with contextlib.suppress(EnvError, UsageError):
                self._read_reply()
        else:
            self._fail(self._error("did not finish its step."))

    def _error(self, what_happened: str) -> EnvError:
        return EnvError(f"{self.options.name_of(int(self._turn[0])).capitalize()} {what_happened}")

    def _died(self) -> EnvError:
        return self._error(f"was lost: its worker process {self._worker.cause_of_death()}.")

    def _fail(self, error: EnvError, patience: float = 0.0) -> EnvError:
        """Stop the worker, unless that has happened already."""
        if self._failure is None:
            self._failure = error
            self._worker.stop(patience)
        return error

    def _use_a_restart(self, error: EnvError) -> None:
        supervision = self._supervision
        self._fail(error, PATIENCE_SECONDS)
        if supervision.restarts >= supervision.max_restarts:
            raise error from None
        supervision.restarts += 1
        notice(f"{error}\nIts worker starts again (restart {supervision.restarts} of {supervision.max_restarts}).")

    def _restart(self, error: EnvError) -> Events:
        """Make the environments again after a failed step. An evaluation repeats the games that were cut."""
        self._use_a_restart(error)
        if self.options.is_for_evaluation:
            self.request("play", self._seeds_left)
            self.reply()
            return Events(was_restarted=True)
        supervision = self._supervision
        seeds = {
            env: derived_seed(supervision.seed, Stream.WORKER, index, supervision.restarts)
            for env, index in enumerate(self.options.indices)
        }
        self.request("begin", seeds)
        self.reply()
        return Events(starts={env: EpisodeStart(seed) for env, seed in seeds.items()}, was_restarted=True)


def wait_for_any(groups: Sequence[WorkerGroup]) -> list[WorkerGroup]:
    """Sleep until some of the groups have replied or failed, and return those."""
    if failed := [group for group in groups if group.is_stopped]:
        return failed
    poller = select.poll()
    by_descriptor = {group.fileno(): group for group in groups}
    for descriptor in by_descriptor:
        poller.register(descriptor, select.POLLIN)
    while True:
        replied = [by_descriptor[descriptor] for descriptor, _ in poller.poll(1000 * WATCH_SECONDS)]
        # While others keep replying, only a deadline shows a failure. Asking for an exit would slow every step.
        failed = [group for group in groups if group.is_overdue() or (not replied and group.has_exited())]
        if replied or failed:
            return replied + failed
