"""Code that runs at points of training."""

import math
import time
from typing import TYPE_CHECKING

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
