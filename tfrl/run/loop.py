"""The one loop: collect, update, report, checkpoint."""

import contextlib
import dataclasses
import math
import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tfrl.acting.evaluation import Evaluation
from tfrl.common.errors import Abandoned, NumericalError, UsageError, WriteError
from tfrl.common.messages import notice
from tfrl.common.streams import Stream
from tfrl.learning.optimizers import rate_factor, scale_rates
from tfrl.reporting.callbacks import Callback
from tfrl.reporting.log_files import CsvLog, TensorBoardLog
from tfrl.reporting.progress import Progress
from tfrl.run import checkpoints as snapshots
from tfrl.run.exports.folder import exported_steps

CHECKPOINT_SECONDS = 180
#: Logged rows between comparisons of the ranks' weights.
COMPARE_EVERY = 20


@dataclasses.dataclass
class Marks:
    """What the loop remembers from one call of `train` to the next, and across a resume."""

    best_return: float = -math.inf
    rate_factor: float = 1.0


class Loop:
    """One call of `Trainer.train`."""

    def __init__(self, trainer: Any, budget: int, callbacks: Sequence[Callback]) -> None:
        self.trainer, self.budget, self.callbacks = trainer, budget, list(callbacks)
        self.config, self.communicator, self.logbook = trainer.config, trainer.communicator, trainer._logbook
        self.folder, self.interrupts = trainer._folder, trainer._sampler.interrupts
        self.writes = self.folder is not None and self.communicator.rank == 0
        if self.config.verbose and self.communicator.rank == 0:
            runtime = trainer._sampler.runtime.description
            self.callbacks.append(Progress(budget, runtime, self.config.verbose))
        #: Only rank 0 has these.
        self.logs: list[CsvLog | TensorBoardLog] = []
        if self.writes:
            self.logs = [CsvLog(self.folder.path), TensorBoardLog(self.folder.path)]
        self.saved_steps, self.saved_time = trainer.steps, time.monotonic()
        #: False from the start of an update to its end, when the trainer must not be saved.
        self.whole = True

    def run(self) -> None:
        with self.interrupts.deferred(self._save_while_hung), self._folder_held(), contextlib.ExitStack() as logs:
            self.logbook.start_clock()
            with self.communicator.together():
                for log in self.logs:
                    log.open(self.trainer.history)
                    logs.callback(log.close)
            with contextlib.suppress(Abandoned):  # by a callback that was evaluating
                self._train()
            self._amend_row()
        self.interrupts.raise_pending()

    def _train(self) -> None:
        with contextlib.ExitStack() as ending:
            for callback in self.callbacks:
                callback.on_train_begin(self.trainer)
                ending.callback(callback.on_train_end, self.trainer)
            if self.folder and self.trainer.steps and self.communicator.on_root(lambda: not self.folder.checkpoints()):
                self._checkpoint()  # a run that begins from another must not restart from nothing
            try:
                self._iterate()
            except BaseException as error:
                self._save_after(error)
                raise
            self._checkpoint()
            self.logbook.name_missing_infos()
            if not self.communicator.max(self.interrupts.signal):
                self._export()

    def _save_after(self, error: BaseException) -> None:
        """Keep the last finished iteration, if the trainer is still there and every rank has come here."""
        on_all_ranks = self.communicator.size == 1 or error is self.communicator.shared_failure
        if self.whole and on_all_ranks and self.trainer.steps > self.saved_steps:
            try:
                self._checkpoint()
            except (NumericalError, WriteError) as second_error:
                if str(second_error) != str(error):
                    notice(str(second_error))
        if not self.whole and isinstance(error, KeyboardInterrupt):
            notice("This stopped in the middle of an update. To go on exactly, restore the last checkpoint.")

    def _save_while_hung(self) -> None:
        """Do what the main thread would, if it could give up the environment's step that it is in."""
        with contextlib.suppress(Abandoned), self.communicator.together():
            raise Abandoned
        self._agreed()
        self._checkpoint()

    def finish_spent_run(self) -> None:
        """A run can be killed between its last checkpoint and its export."""
        if self.folder is not None:
            with self._folder_held():
                self._export()

    def _iterate(self) -> None:
        trainer = self.trainer
        with contextlib.suppress(Abandoned):
            while True:
                if self._row_is_due():
                    self._report()
                stop, save = self._agreed()
                if stop or trainer.steps >= self.budget:
                    return
                if save:
                    self._checkpoint()
                if trainer.steps == self.logbook.logged_steps:
                    self._call("on_iteration_begin")
                self._collect_and_update()
        self._agreed()

    def _collect_and_update(self) -> None:
        trainer, steps, began = self.trainer, self.trainer.steps, time.monotonic()
        factor = rate_factor(self.config.lr_schedule, steps / self.config.total_steps)
        if factor != trainer._marks.rate_factor:
            scale_rates(trainer._state.optimizers().values(), factor / trainer._marks.rate_factor)
            trainer._marks.rate_factor = factor
        trainer._begin_iteration()
        batch = trainer.collect()
        if trainer.steps == steps:
            raise UsageError("collect() took no steps. Call self.rollout(...), or add your own steps to self.steps.")
        collected, self.whole = time.monotonic(), False
        if (metrics := trainer.update(batch)) is not None:
            trainer.record(metrics)
        trainer._end_iteration()
        self.whole = True
        self.logbook.seconds["collect"] += collected - began
        self.logbook.seconds["update"] += time.monotonic() - collected

    def _passed(self, interval: int, since: int) -> bool:
        return interval > 0 and self.trainer.steps // interval > since // interval

    def _evaluation_is_due(self) -> bool:
        interval = self.config.eval_every
        interval = max(self.config.total_steps // 10, 5000) if interval is None else interval
        return self._passed(interval, self.logbook.logged_steps)

    def _row_is_due(self) -> bool:
        steps, logged = self.trainer.steps, self.logbook.logged_steps
        at_end = steps >= self.budget and steps > logged
        return self.trainer.iterations > 0 and (
            at_end or self._passed(max(self.config.log_every, 1), logged) or self._evaluation_is_due()
        )

    def _report(self) -> None:
        trainer = self.trainer
        outcomes = self._evaluate() if self._evaluation_is_due() else None
        trainer.record(trainer._row_metrics())
        row = self.logbook.close_row(trainer.steps, outcomes)
        if len(trainer.history["steps"]) % COMPARE_EVERY == 1:
            self._compare_ranks()
        with self.communicator.together():
            for log in self.logs:
                log.append(row)
            if outcomes and row["eval/mean_return"] >= trainer._marks.best_return:
                if self.writes:
                    self.folder.save_best(snapshots.capture_policy(trainer))
                trainer._marks.best_return = row["eval/mean_return"]
        self._call("on_iteration_end", row)
        if outcomes:
            self._call("on_evaluation_end", Evaluation.of(outcomes))
        self._amend_row()

    def _amend_row(self) -> None:
        """What callbacks have recorded belongs to the last row, unless steps have been taken since."""
        if 0 < self.logbook.logged_steps == self.trainer.steps and (additions := self.logbook.amend_row()):
            with self.communicator.together():
                for log in self.logs:
                    log.amend(additions)

    def _evaluate(self) -> list[Any]:
        """The ranks share the episodes."""
        episodes, sampler = self.communicator.share(self.config.eval_episodes), self.trainer._sampler
        with self.communicator.together(), self.interrupts.breakable():
            outcomes = sampler.episodes(
                episodes, self.config.seed, Stream.PERIODIC_EVALUATION, True, self.interrupts.check
            )
        return [outcome for share in self.communicator.gather_all(outcomes) for outcome in share]

    def _agreed(self) -> tuple[bool, bool]:
        """Whether any rank wants to stop, and whether any wants to save."""
        interval = self.config.checkpoint_every
        if interval is None:
            save = time.monotonic() - self.saved_time > CHECKPOINT_SECONDS
        else:
            save = self._passed(interval, self.saved_steps)
        wishes = np.array([self.interrupts.signal, bool(self.trainer.stop_training), save])
        signal, stop, save = self.communicator.max(wishes).tolist()
        self.interrupts.signal = self.interrupts.signal or signal
        return bool(signal or stop), save

    def _checkpoint(self) -> None:
        if self.folder is None:
            return
        self._compare_ranks()
        sections = snapshots.capture(self.trainer)
        self.communicator.on_root(lambda: self.folder.save(self.trainer.steps, sections, self.config.keep_checkpoints))
        self.saved_steps, self.saved_time = self.trainer.steps, time.monotonic()
        self._call("on_checkpoint")
        self._amend_row()

    def _export(self) -> None:
        with self.communicator.together():  # no rank returns to its script before the files are there
            if self.writes and exported_steps(self.folder.path / "policy") != self.trainer.steps:
                self.trainer.export(self.folder.path / "policy")

    def _compare_ranks(self) -> None:
        if self.communicator.size > 1 and len(set(self.communicator.gather_all(self.trainer._state.digest()))) > 1:
            raise UsageError(
                f"The ranks' weights differ at step {self.trainer.steps:,}. A hook changes a variable from one "
                "rank's data: use self.minimize, or average the value with self.communicator.mean first."
            )

    def _call(self, event: str, *arguments: Any) -> None:
        try:
            for callback in self.callbacks:
                getattr(callback, event)(self.trainer, *arguments)
        except NumericalError:  # the callback has found that the weights are not worth saving
            self.whole = False
            raise

    @contextlib.contextmanager
    def _folder_held(self) -> Iterator[None]:
        with contextlib.ExitStack() as held:

            def take() -> None:
                held.enter_context(self.folder.training())
                self.folder.write_config(snapshots.described(type(self.trainer), self.config))

            if self.folder is not None:
                self.communicator.on_root(take)
            yield


def spent_notice(steps: int, budget: int) -> None:
    notice(
        f"The budget of {budget:,} steps is spent: {steps:,} are done. To go on, call train(more_steps=...), "
        "or resume with a larger --total-steps."
    )
