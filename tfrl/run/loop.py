"""The one training loop: collect, update, report, checkpoint."""

import contextlib
import dataclasses
import math
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfrl.common.errors import CollectionInterrupted, NumericalError, UsageError, WriteError, suggestion
from tfrl.common.messages import notice
from tfrl.common.types import Metrics
from tfrl.config.base import Config
from tfrl.distributed.communicator import Communicator
from tfrl.learning.inventory import Inventory
from tfrl.learning.optimizers import rate_factor, scale_rates
from tfrl.reporting.evaluation import Evaluation, Played
from tfrl.reporting.events import Callbacks, Event
from tfrl.reporting.history import Row
from tfrl.reporting.logbook import Logbook
from tfrl.reporting.logs import Log
from tfrl.run.checkpoints import Checkpoints
from tfrl.run.exports.folder import exported_steps
from tfrl.run.folder import RunFolder
from tfrl.run.interrupts import Interrupts
from tfrl.run.state import RunState
from tfrl.run.videos import Videos

CHECKPOINT_SECONDS = 180
#: Logged rows between comparisons of the ranks' weights.
COMPARE_EVERY = 20


class Algorithm(NamedTuple):
    """All that the loop needs from a trainer."""

    #: Takes steps, which the run's state counts, and returns what `update` learns from.
    collect: Callable[[], object]
    #: Returns whether the update is still running, so that the next `collect` overlaps it.
    update: Callable[[object], bool]
    #: Waits for the update, and raises if it failed.
    finish_update: Callable[[], None]
    #: Metrics that are computed only when a row is logged.
    row_metrics: Callable[[], Metrics]
    wants_to_stop: Callable[[], bool]
    #: Writes the policy into a folder.
    export: Callable[[Path], object]


@dataclasses.dataclass
class Run:
    """One call of `train`, until `budget` steps are done in all. Every rank has one."""

    algorithm: Algorithm
    budget: int
    state: RunState
    folder: RunFolder | None
    logbook: Logbook
    #: Only rank 0 has any.
    logs: list[Log]
    callbacks: Callbacks[Any]
    #: Evaluates on all ranks, with a seed.
    evaluate: Callable[[int], Played]
    #: Only rank 0 has them.
    videos: Videos | None
    checkpoints: Checkpoints
    inventory: Inventory
    interrupts: Interrupts
    communicator: Communicator

    def __post_init__(self) -> None:
        self._saved_steps = self.state.steps
        self._saved_time = time.monotonic()
        #: False from the start of an update to its end, when the state must not be saved.
        self._is_consistent = True
        self._is_updating = False
        self._has_warned = False

    def train(self) -> None:
        with self.interrupts.deferred(self._save_while_hung), self._folder_held(), self._logs_open():
            # A signal can also interrupt a callback's own call of `evaluate`.
            with contextlib.suppress(CollectionInterrupted), self.callbacks.training():
                self._train_and_save()
            self._amend_row()
        self.interrupts.raise_pending()

    def export_if_missing(self) -> None:
        """For a run whose budget is spent. It can have been killed between its last checkpoint and its export."""
        with self._folder_held():
            self._export()

    def save_changes(self) -> None:
        """Keep what has happened outside training: columns for the last row, or new weights."""
        with self._folder_held(), self._logs_open():
            self._amend_row()
            self._checkpoint()

    def _train_and_save(self) -> None:
        folder = self.folder
        if folder is not None and self.state.steps and not self.communicator.on_root(folder.checkpoints):
            self._checkpoint()  # the state was restored from elsewhere, and a kill must not send it back to step 0
        if self.state.config.video_every:
            self._record_video(only_if_first=True)  # which shows at once whether the environment can be filmed
        try:
            self._iterate()
        except BaseException as error:
            self._save_after(error)
            raise
        self._checkpoint()
        self.logbook.warn_of_missing_infos()
        self._warn_if_best_metric_is_missing()
        if not self.communicator.max(self.interrupts.signal):
            self._export()

    def _iterate(self) -> None:
        try:
            while True:
                if self._row_is_due():
                    self._report()
                stop, save = self._should_stop_or_save()
                if stop or self.state.steps >= self.budget:
                    return
                if save:
                    self._checkpoint()
                if self.state.steps == self.logbook.logged_steps:
                    self._call("on_iteration_begin")
                self._collect_and_update()
        except CollectionInterrupted:
            self._should_stop_or_save()  # so that every rank learns of the signal

    def _collect_and_update(self) -> None:
        began = time.monotonic()
        steps_before = self.state.steps
        factor = rate_factor(self.state.config, self.state.progress)
        batch = self.algorithm.collect()
        if self.state.steps == steps_before:
            raise UsageError("collect() took no steps. Call self.rollout(...), or add your own steps to self.steps.")
        self.logbook.add_seconds(collect=time.monotonic() - began)
        self._finish_update()

        began = time.monotonic()
        self._is_consistent = False
        self._scale_rates_to(factor)
        is_running = self.algorithm.update(batch)
        self.state.iterations += 1
        self.logbook.add_seconds(update=time.monotonic() - began)
        self._is_updating = True
        self._is_consistent = True
        if not is_running:
            self._finish_update()

    def _finish_update(self) -> None:
        """Call this before anything but `collect` reads or changes the trainer."""
        if not self._is_updating:
            return
        began = time.monotonic()
        self._is_consistent = False
        self._is_updating = False
        self.algorithm.finish_update()
        self._is_consistent = True
        self.logbook.add_seconds(update=time.monotonic() - began)

    def _scale_rates_to(self, factor: float) -> None:
        if factor != self.state.rate_factor:
            scale_rates(self.inventory.optimizers.values(), factor / self.state.rate_factor)
            self.state.rate_factor = factor

    def _should_stop_or_save(self) -> tuple[bool, bool]:
        """Whether any rank wants to stop, and whether any wants to save."""
        interval = self.state.config.checkpoint_every
        if interval is None:
            wants_to_save = time.monotonic() - self._saved_time > CHECKPOINT_SECONDS
        else:
            wants_to_save = self._has_passed(interval, self._saved_steps)
        flags = np.array([self.interrupts.signal, self.algorithm.wants_to_stop(), wants_to_save])
        signal, stop, save = self.communicator.max(flags).tolist()
        self.interrupts.signal = self.interrupts.signal or signal
        return bool(signal or stop), bool(save)

    def _has_passed(self, interval: int, since: int) -> bool:
        """Whether the steps have passed a multiple of `interval` since they were at `since`."""
        return interval > 0 and self.state.steps // interval > since // interval

    # Reporting.

    def _row_is_due(self) -> bool:
        if self.state.iterations == 0:
            return False
        logged_steps = self.logbook.logged_steps
        is_last = self.state.steps >= self.budget and self.state.steps > logged_steps
        log_every = max(self.state.config.log_every, 1)
        return is_last or self._has_passed(log_every, logged_steps) or self._evaluation_is_due()

    def _evaluation_is_due(self) -> bool:
        """The final policy is always evaluated, so that a run's last score is that of what it exports."""
        config = self.state.config
        logged_steps = self.logbook.logged_steps
        is_final = self.state.steps >= config.total_steps > logged_steps
        interval = config.steps_between_evaluations
        return interval > 0 and (is_final or self._has_passed(interval, logged_steps))

    def _report(self) -> None:
        self._finish_update()
        config = self.state.config
        played = self.evaluate(config.evaluation_seed) if self._evaluation_is_due() else None
        if self._has_passed(config.video_every, self.logbook.logged_steps):
            self._record_video()
        self.logbook.recorder.record(self.algorithm.row_metrics())
        row = self.logbook.close_row(self.state.steps, played)
        if len(self.logbook.history["steps"]) % COMPARE_EVERY == 1:  # from the first row on
            self._compare_ranks()
        with self.communicator.together():
            for log in self.logs:
                log.append(row)
        self._keep_if_best(row)
        self._call("on_iteration_end", row)
        if played is not None:
            self._call("on_evaluation_end", Evaluation.of(played))
        additions = self._amend_row()
        if played is not None:
            self._warn_if_best_metric_is_missing()
        self._call("on_row_complete", row | additions)
        self._amend_row()

    def _amend_row(self) -> Row:
        """What callbacks have recorded or logged belongs to the last row, unless steps have been taken since."""
        if self.state.steps == 0 or self.state.steps > self.logbook.logged_steps:
            return {}
        if additions := self.logbook.amend_row():
            with self.communicator.together():
                for log in self.logs:
                    log.amend(additions)
            self._keep_if_best(additions)
        return additions

    def _record_video(self, only_if_first: bool = False) -> None:
        with self.communicator.together():
            if self.videos is not None and not (only_if_first and self.videos.has_any()):
                self.videos.record(self.state.steps, self.state.config.evaluation_seed)

    def _warn_if_best_metric_is_missing(self) -> None:
        column = self.state.config.best_metric
        history = self.logbook.history
        if self._has_warned or column == Config.best_metric or history.latest(column) is not None:
            return
        self._has_warned = True
        if self.communicator.rank == 0:
            notice(
                f"best_metric: no row has had {column!r}, so there is no best policy yet.{suggestion(column, history)}"
            )

    def _call(self, event: Event, *arguments: Row | Evaluation) -> None:
        try:
            self.callbacks.call(event, *arguments)
        except NumericalError:  # the callback has found that the weights are not worth saving
            self._is_consistent = False
            raise

    @contextlib.contextmanager
    def _logs_open(self) -> Iterator[None]:
        self.logbook.start_clock()
        with contextlib.ExitStack() as stack:
            self.logbook.is_in_use = True
            stack.callback(setattr, self.logbook, "is_in_use", False)
            with self.communicator.together():
                for log in self.logs:
                    log.open(self.logbook.history)
                    stack.callback(log.close)
            yield

    # Saving.

    def _checkpoint(self) -> None:
        self._finish_update()
        if self.folder is None:
            return
        self._compare_ranks()
        self.checkpoints.save(self.folder)
        self._saved_steps = self.state.steps
        self._saved_time = time.monotonic()
        self._call("on_checkpoint")
        self._amend_row()

    def _keep_if_best(self, metrics: Row) -> None:
        """`metrics` are of the present weights, and the same on all ranks."""
        config = self.state.config
        value = metrics.get(config.best_metric, math.nan)
        score = value if config.best_mode == "max" else -value
        if score >= self.state.best_return:
            if (folder := self.folder) is not None:
                self.communicator.on_root(lambda: self.checkpoints.save_best(folder))
            self.state.best_return = score

    def _save_after(self, error: BaseException) -> None:
        """Keep the last finished iteration, if the state is still that one's and every rank has come here."""
        is_on_all_ranks = self.communicator.size == 1 or error is self.communicator.shared_failure
        try:
            self._finish_update()
            if self._is_consistent and is_on_all_ranks and self.state.steps > self._saved_steps:
                self._checkpoint()
        except (NumericalError, WriteError) as second_error:
            if str(second_error) != str(error):
                notice(str(second_error))
        if not self._is_consistent and isinstance(error, KeyboardInterrupt):
            notice("This stopped in the middle of an update. To continue exactly, restore the last checkpoint.")

    def _save_while_hung(self) -> None:
        """Make the calls that the main thread would, if it could leave the environment's step that it is in."""
        with contextlib.suppress(CollectionInterrupted), self.communicator.together():
            raise CollectionInterrupted  # the other ranks are waiting to hear how this one's rollout ended
        self._should_stop_or_save()
        self._checkpoint()

    def _export(self) -> None:
        with self.communicator.together():  # no rank returns to its script before the files are there
            folder = self.folder if self.communicator.rank == 0 else None
            if folder is None or not self.state.config.final_export:
                return
            if exported_steps(folder.export_folder) != self.state.steps:
                self.algorithm.export(folder.export_folder)
            for log in self.logs:
                log.add_export(folder.export_folder)

    def _compare_ranks(self) -> None:
        if self.communicator.size == 1:
            return
        self.inventory.scan()
        digests = self.communicator.gather_all(self.inventory.digest())
        if len(set(digests)) > 1:
            raise UsageError(
                f"The ranks' weights differ at step {self.state.steps:,}. A hook changes a variable from one "
                "rank's data: use self.minimize, or average the value with self.communicator.mean first."
            )

    @contextlib.contextmanager
    def _folder_held(self) -> Iterator[None]:
        """Lock the run folder, and write the present budget into its config."""
        with contextlib.ExitStack() as stack:

            def take(folder: RunFolder) -> None:
                stack.enter_context(folder.training())
                folder.write_config(self.checkpoints.trainer_class, self.state.config)

            if (folder := self.folder) is not None:
                self.communicator.on_root(lambda: take(folder))
            yield
