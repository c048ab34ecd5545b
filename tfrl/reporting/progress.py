"""Showing progress: a bar on a terminal, and plain lines anywhere else."""

import math
import sys
import time
from typing import Any

from rich import progress

from tfrl.distributed.startup import device_name
from tfrl.reporting.callbacks import Callback, Row
from tfrl.reporting.summary import image_layouts

#: The least seconds between plain lines, apart from those of evaluations.
LINE_INTERVAL = 5.0
_SHOWN = {
    "episode/mean_return": "return {:.1f}",
    "episode/success_rate": "success {:.2f}",
    "eval/mean_return": "eval {:.1f}",
    "time/steps_per_second": "{:,.0f} steps/s",
}


class Progress(Callback):
    def __init__(self, budget: int, runtime: str, verbose: int) -> None:
        self._budget, self._runtime, self._verbose = budget, runtime, verbose
        self._bar: progress.Progress | None = None
        self._printed = -math.inf

    def on_train_begin(self, trainer: Any) -> None:
        workers = f" with {trainer.communicator.size} workers" if trainer.communicator.size > 1 else ""
        start = f" from step {trainer.steps:,}" if trainer.steps else ""
        how = f"learning on {device_name()} and acting through {self._runtime}"
        print(f"Training {trainer.title}{workers}{start}, {how}.", flush=True)
        if images := image_layouts(trainer):
            print(f"Images: {images}. If that is wrong, set image_layout.", flush=True)
        if sys.stdout.isatty():
            self._bar = progress.Progress(
                progress.BarColumn(bar_width=None),
                progress.TaskProgressColumn(),
                progress.TextColumn("{task.description}", markup=False),
                progress.TimeRemainingColumn(elapsed_when_finished=True),
                refresh_per_second=4,
            )
            self._task = self._bar.add_task("compiling", total=self._budget, completed=trainer.steps)
            self._bar.start()

    def on_iteration_end(self, trainer: Any, metrics: Row) -> None:
        latest = {name: trainer.history.latest(name) for name in _SHOWN}
        if self._bar is None and "eval/mean_return" not in metrics:
            latest["eval/mean_return"] = None
        figures = "  ".join(_SHOWN[name].format(value) for name, value in latest.items() if value is not None)
        if self._verbose > 1:
            print("\n".join(f"{name:<36}{value:.6g}" for name, value in metrics.items()) + "\n", flush=True)
        if self._bar is not None:
            self._bar.update(self._task, completed=trainer.steps, description=f"{trainer.steps:,} steps  {figures}")
        elif (
            "eval/mean_return" in metrics
            or trainer.steps >= self._budget
            or time.monotonic() > self._printed + LINE_INTERVAL
        ):
            self._printed = time.monotonic()
            print(f"{trainer.steps:>{len(f'{self._budget:,}')},} / {self._budget:,} steps  {figures}", flush=True)

    def on_train_end(self, trainer: Any) -> None:
        if self._bar is not None:
            self._bar.stop()
