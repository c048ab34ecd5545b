"""A group of environments in a worker, as the trainer sees it: waiting for it, and what happens when it fails."""

import contextlib
import dataclasses
import pickle
import sys
import time
from typing import Any

import numpy as np

from tfrl.common.errors import EnvError, UsageError
from tfrl.common.messages import notice
from tfrl.common.streams import Stream, derived_seed
from tfrl.common.types import Arrays
from tfrl.envs.episode_log import EpisodeStart
from tfrl.envs.group import EnvGroup, Events, Game, GroupOptions, StepResult
from tfrl.envs.workers import messages
from tfrl.envs.workers.messages import Failure, Setup
from tfrl.envs.workers.process import Worker
from tfrl.envs.workers.shared import TURN_BEGAN, TURN_ENV, SharedView
from tfrl.envs.workers.shipping import dumps

#: Seconds between looks at whether a silent worker has died or is overdue.
WATCH_SECONDS = 0.05
#: Seconds that a worker gets to close its environments, or to finish a step that was abandoned.
PATIENCE_SECONDS = 3.0
#: With `env_timeout`, making an environment again may take this many seconds longer than a step.
REMAKING_SECONDS = 300.0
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


class WorkerGroup(EnvGroup):
    """Call `send_setup` and then `wait_until_ready` before anything else."""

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
        self._games_left: list[list[Game]] = []
        #: When the message was sent whose reply has not been read, if there is one, and the seconds allowed for it.
        self._sent_at: float | None = None
        self._timeout: float | None = None
        #: Why the worker was stopped, until there is a new one.
        self._failure: EnvError | None = None
        self._worker = self._new_worker()

    def send_setup(self, timeout: float | None = None) -> None:
        self._send(pickle.dumps(self._setup), timeout)

    def wait_until_ready(self) -> None:
        self._read_reply()

    def send(self, actions: Arrays, pause_at_end: bool) -> None:
        for shared, array in zip(self._shared_actions, actions):  # noqa: B905 (the keyword would slow every step)
            shared[:] = array
        self._send(messages.STEP_AND_PAUSE_AT_END if pause_at_end else messages.STEP, self._supervision.timeout)

    def receive(self) -> StepResult:
        try:
            events, infos = self._read_reply() or (None, [])
        except EnvError as error:
            return np.zeros(self.size), self._restart(error), []
        if events is not None and self.options.is_for_evaluation:
            for env in events.result_envs:
                del self._games_left[env][0]
        return self._shared_rewards.copy(), events, infos

    def request(self, method: str, *arguments: Any) -> None:
        message = dumps((method, arguments), "That value")
        self._abandon_reply()
        while self._failure is not None and method in _FRESH_STARTS:
            self._replace_worker()
        if method == "play":
            self._games_left = list(map(list, arguments[0]))
        if method == "set_attributes":
            for env, values in arguments[0].items():
                self._attributes.setdefault(env, {}).update(values)
        self._request = (method, arguments)
        resets = method in (*_FRESH_STARTS, "resume")
        self._send(message, self._supervision.timeout if resets else None)

    def reply(self) -> Any:
        try:
            return self._read_reply()
        except EnvError as error:
            return self._reply_after(error)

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

    def is_overdue(self) -> bool:
        if self._timeout is None or self._sent_at is None:
            return False
        return time.monotonic() - max(self._sent_at, self._turn[TURN_BEGAN]) > self._timeout

    def _new_worker(self) -> Worker:
        return Worker("tfrl.envs.workers.main", self._view.arrays.file.fileno(), variables={"OMP_NUM_THREADS": "1"})

    def _send(self, message: bytes, timeout: float | None) -> None:
        self._sent_at = time.monotonic()
        self._timeout = timeout
        if self._failure is None:
            self._worker.send(message)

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

    # Failures.

    def _error(self, what_happened: str) -> EnvError:
        return EnvError(f"{self.options.name_of(int(self._turn[TURN_ENV])).capitalize()} {what_happened}")

    def _died(self) -> EnvError:
        return self._error(f"was lost: its worker process {self._worker.cause_of_death()}.")

    def _fail(self, error: EnvError, patience: float = 0.0) -> EnvError:
        """Stop the worker, unless that has happened already. The next step reports the error, or restarts it."""
        if self._failure is None:
            self._failure = error
            self._worker.stop(patience)
        self.active = None  # so that there is a next step
        return error

    def _reply_after(self, error: EnvError) -> Any:
        """What a request that failed gives instead."""
        method, arguments = self._request
        if method in _FRESH_STARTS:
            self._use_a_restart(error)
            self.request(method, *arguments)
            return self.reply()
        if method == "resume":
            self._fail(error, PATIENCE_SECONDS)
            return False
        if method == "set_attributes" and self.is_stopped:  # a new worker will be given the values
            return {}
        raise error

    def _use_a_restart(self, error: EnvError) -> None:
        """Stop the worker, and raise the error unless the worker may start again."""
        supervision = self._supervision
        self._fail(error, PATIENCE_SECONDS)
        if supervision.restarts >= supervision.max_restarts:
            advice = f"env_restarts={supervision.max_restarts} allows no further restart of a worker."
            raise EnvError(f"{error}\n{advice}") from None
        supervision.restarts += 1
        notice(f"{error}\nIts worker starts again (restart {supervision.restarts} of {supervision.max_restarts}).")

    def _replace_worker(self) -> None:
        timeout = self._supervision.timeout
        self._worker = self._new_worker()
        self._failure = None
        try:
            self.send_setup(None if timeout is None else timeout + REMAKING_SECONDS)
            self.wait_until_ready()
            self._send(dumps(("set_attributes", (self._attributes,)), "That value"), timeout=None)
            self._read_reply()
        except EnvError as error:
            self._use_a_restart(error)

    def _restart(self, error: EnvError) -> Events:
        """Make the environments again after a failed step. An evaluation repeats the games that were cut."""
        self._use_a_restart(error)
        if self.options.is_for_evaluation:
            self.request("play", self._games_left)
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
