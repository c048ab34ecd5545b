"""Showing progress: a bar on a terminal, and plain lines anywhere else."""

import math
import sys
import time
from pathlib import Path

from rich import progress

from tfrl.reporting.history import History, Row

#: The least seconds between plain lines, apart from those of evaluations.
LINE_INTERVAL = 5.0
_FORMATS = {
    "episode/mean_return": "return {:.1f}",
    "episode/success_rate": "success {:.2f}",
    "eval/mean_return": "eval {:.1f}",
    "time/steps_per_second": "{:,.0f} {unit}/s",
}


class ProgressLog:
    """A `Log` on standard output, which begins with `heading`. With `show_all`, it prints every metric too."""

    def __init__(self, heading: str, steps: int, budget: int, show_all: bool, unit: str = "steps") -> None:
        self._unit = unit
        self._heading = heading
        self._first_steps = steps
        self._budget = budget
        self._show_all = show_all
        self._bar: progress.Progress | None = None
        self._last_printed = -math.inf

    def open(self, history: History) -> None:
        self._history = history
        print(self._heading, flush=True)
        if sys.stdout.isatty():
            self._bar = progress.Progress(
                progress.BarColumn(bar_width=None),
                progress.TaskProgressColumn(),
                progress.TextColumn("{task.description}", markup=False),
                progress.TimeRemainingColumn(elapsed_when_finished=True),
                refresh_per_second=4,
            )
            self._task = self._bar.add_task("compiling", total=self._budget, completed=self._first_steps)
            self._bar.start()

    def append(self, row: Row) -> None:
        steps = int(row["steps"])
        has_evaluation = "eval/mean_return" in row
        if self._show_all:
            print("\n".join(f"{name:<36}{value:.6g}" for name, value in row.items()) + "\n", flush=True)
        if self._bar is not None:
            description = f"{steps:,} {self._unit}  {self._latest(with_evaluation=True)}"
            self._bar.update(self._task, completed=steps, description=description)
        elif has_evaluation or steps >= self._budget or time.monotonic() > self._last_printed + LINE_INTERVAL:
            self._last_printed = time.monotonic()
            budget = f"{self._budget:,}"
            print(f"{steps:>{len(budget)},} / {budget} {self._unit}  {self._latest(has_evaluation)}", flush=True)

    def amend(self, additions: Row) -> None:
        pass

    def add_export(self, folder: Path) -> None:
        pass

    def close(self) -> None:
        if self._bar is not None:
            self._bar.stop()

    def _latest(self, with_evaluation: bool) -> str:
        latest = {name: self._history.latest(name) for name in _FORMATS}
        if not with_evaluation:
            del latest["eval/mean_return"]
        return "  ".join(
            _FORMATS[name].format(value, unit=self._unit) for name, value in latest.items() if value is not None
        )
