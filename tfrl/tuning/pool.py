"""Running a study's trials in processes."""

import pickle
import select
import sys
from collections.abc import Callable

import optuna
from optuna.trial import TrialState

from tfrl.distributed.machine import core_count
from tfrl.envs.workers.process import Worker
from tfrl.envs.workers.shipping import dumps
from tfrl.tuning.messages import Ending, Job, Score

#: Seconds between looks at whether a silent process has died.
WATCH_SECONDS = 1.0


class _Slot:
    """One process, and the trial that it is running."""

    def __init__(self, package: bytes, threads: int) -> None:
        variables = {"TF_NUM_INTRAOP_THREADS": str(threads)} if threads < core_count() else {}
        self.worker = Worker("tfrl.tuning.trial_process", variables=variables)
        self.worker.send(pickle.dumps(sys.path))
        self._package = package
        self.is_pruned = False
        self.has_died = False
        #: The process that starts during this one's last trial, and then takes its place.
        self.successor: _Slot | None = None

    def begin(self, trial: optuna.Trial, settings: dict[str, object]) -> None:
        self.trial = trial
        self.is_pruned = False
        if self._package:
            self.worker.send(self._package)
            self._package = b""
        self.worker.send(dumps(settings, "The search"))

    def fileno(self) -> int:
        return self.worker.channel.descriptor

    def receive(self) -> Score | Ending:
        try:
            if self.worker.channel.has_message():
                message: Score | Ending = pickle.loads(self.worker.channel.receive())
                return message
        except (EOFError, ConnectionError):
            pass
        self.has_died = True
        return Ending(None, f"Its process {self.worker.cause_of_death()}.", is_worn=False)

    def stop(self) -> None:
        self.worker.stop(patience=0)
        if self.successor is not None:
            self.successor.stop()


def run_trials(
    study: optuna.Study,
    job: Job,
    count: int,
    processes: int,
    ask: Callable[[], tuple[optuna.Trial, dict[str, object]]],
    on_ending: Callable[[optuna.trial.FrozenTrial], bool],
) -> None:
    """Run `count` trials from `ask`, or fewer if `on_ending` returns false. Only this process touches the study."""
    package = dumps(job, "The environment or a setting")
    threads = max(1, core_count() // processes)
    busy: list[_Slot] = []
    idle: list[_Slot] = []
    try:
        while count or busy:
            while count and len(busy) < processes:
                busy.append(idle.pop() if idle else _Slot(package, threads))
                busy[-1].begin(*ask())
                count -= 1
            readable, _, _ = select.select(busy, [], [], WATCH_SECONDS)
            for slot in readable or [slot for slot in busy if slot.worker.has_exited()]:
                message = slot.receive()
                if isinstance(message, Score):
                    slot.trial.report(message.value, message.stage)
                    slot.is_pruned = slot.trial.should_prune()
                    slot.worker.send(pickle.dumps(slot.is_pruned))
                    continue
                busy.remove(slot)
                if slot.has_died or slot.successor is not None:
                    slot.worker.stop(patience=0)
                    idle += filter(None, [slot.successor])
                else:
                    slot.successor = _Slot(package, threads) if message.is_worn and count > 1 else None
                    idle.append(slot)
                if not on_ending(_tell(study, slot, message)):
                    return
    finally:
        for slot in busy + idle:
            slot.stop()


def _tell(study: optuna.Study, slot: _Slot, ending: Ending) -> optuna.trial.FrozenTrial:
    if ending.value is None:
        slot.trial.set_user_attr("error", ending.error)
        return study.tell(slot.trial, state=TrialState.FAIL)
    if slot.is_pruned:
        return study.tell(slot.trial, state=TrialState.PRUNED)
    return study.tell(slot.trial, ending.value)
