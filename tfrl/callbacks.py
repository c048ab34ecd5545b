"""Code that runs at points of training."""

import math
import time
from typing import TYPE_CHECKING, Literal

from tfrl.common.errors import UsageError, suggestion
from tfrl.common.messages import notice
from tfrl.config.fields import Setting, read_optional_count
from tfrl.reporting.columns import check_will_be_logged
from tfrl.reporting.events import TrainingEvents
from tfrl.reporting.history import Row
from tfrl.trainer import Trainer

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Callback(TrainingEvents[Trainer]):
    """Override any of the `on_...` methods, and pass an instance to `trainer.train(callbacks=[...])`.

        class StopWhenSolved(tfrl.Callback):
            def on_iteration_end(self, trainer, metrics):
                trainer.stop_training = metrics["episode/mean_return"] > 475

    Under MPI every rank calls its callbacks, with the same metrics.
    """


class EarlyStopping(Callback):
    """Ends training once a column reaches `target`, or has not improved in its last `patience` values.

        trainer.train(callbacks=[tfrl.EarlyStopping(target=475)])

    Args:
        metric: A column of the log, which may be one that another callback logs.
        target: Stop at this value, or at any better one.
        patience: How many values in a row may fail to improve. Those before a resume count too.
        mode: Whether the largest or the least value is the best.
        min_delta: How much better than the best a value must be to count as an improvement.
    """

    def __init__(
        self,
        metric: str = "eval/mean_return",
        target: float | None = None,
        patience: int | None = None,
        mode: Literal["max", "min"] = "max",
        min_delta: float = 0.0,
    ) -> None:
        if target is None and patience is None:
            raise UsageError("EarlyStopping needs a target, a patience or both.")
        self._metric = metric
        self._target = Setting("target", float, optional=True, default=None).read(target)
        self._patience = read_optional_count("patience", patience)
        self._min_delta = Setting("min_delta", float, optional=False, default=0, low=0).read(min_delta)
        self._sign = (
            1 if Setting("mode", Literal["max", "min"], optional=False, default="max").read(mode) == "max" else -1
        )

    def on_train_begin(self, trainer: Trainer) -> None:
        check_will_be_logged("EarlyStopping's metric", self._metric, trainer.config, has_own_code=True)
        self._best = -math.inf
        self._values_since_best = 0
        for value in trainer.history.get(self._metric, []):
            self._note(value)

    def on_row_complete(self, trainer: Trainer, metrics: Row) -> None:
        value = metrics.get(self._metric, math.nan)
        if math.isnan(value):
            return
        self._note(value)
        if self._target is not None and self._sign * value >= self._sign * self._target:
            self._stop(trainer, f"reached {value:.6g}")
        elif self._patience is not None and self._values_since_best >= self._patience:
            self._stop(trainer, f"has not improved on {self._sign * self._best:.6g} for a patience of {self._patience}")

    def on_train_end(self, trainer: Trainer) -> None:
        if trainer.history.latest(self._metric) is None and trainer.communicator.rank == 0:
            notice(f"EarlyStopping: no row has had {self._metric!r}.{suggestion(self._metric, trainer.history)}")

    def _note(self, value: float) -> None:
        if self._sign * value > self._best + self._min_delta:
            self._best = self._sign * value
            self._values_since_best = 0
        elif not math.isnan(value):
            self._values_since_best += 1

    def _stop(self, trainer: Trainer, reason: str) -> None:
        trainer.stop_training = True
        if trainer.config.verbose and trainer.communicator.rank == 0 and trainer.steps < trainer.config.total_steps:
            print(f"Stopping early: {self._metric} {reason}.", flush=True)


class LiveCurve(Callback):
    """Draws the column `y` in a notebook's cell during training: `trainer.train(callbacks=[tfrl.LiveCurve()])`.

    It redraws at most every `seconds`, and for at most a tenth of the time.
    """

    def __init__(self, y: str = "episode/mean_return", seconds: float = 1.0) -> None:
        self._y = y
        self._seconds = seconds

    def on_train_begin(self, trainer: Trainer) -> None:
        from IPython.display import display

        self._handle = display(self._figure(trainer), display_id=True)
        self._next_redraw = -math.inf

    def on_iteration_end(self, trainer: Trainer, metrics: Row) -> None:
        if time.monotonic() > self._next_redraw:
            self._redraw(trainer)

    def on_train_end(self, trainer: Trainer) -> None:
        self._redraw(trainer)

    def _redraw(self, trainer: Trainer) -> None:
        began = time.monotonic()
        if self._handle is not None:  # outside a notebook there is nothing to update
            self._handle.update(self._figure(trainer))
        self._next_redraw = began + max(self._seconds, 10 * (time.monotonic() - began))

    def _figure(self, trainer: Trainer) -> "Figure":
        from tfrl.reporting.plots import plot_history  # other callbacks need not wait for Matplotlib

        return plot_history(trainer.history, self._y, trainer.title, trainer.config.total_steps)
