"""Learning curves: of stored runs, and live in a notebook."""

import io
import math
import textwrap
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from tfrl.common.errors import UsageError, suggestion
from tfrl.common.files import make_folder
from tfrl.common.messages import notice
from tfrl.config.fields import Setting
from tfrl.reporting.callbacks import Callback, Row
from tfrl.reporting.curves import across_seeds, find_runs, grouped, points

_X_AXES = {"steps": ("steps", "Environment steps"), "time": ("time/elapsed", "Seconds")}
_LABELS = {"episode/mean_return": "Mean return in training", "eval/mean_return": "Mean return in evaluation"}
#: Names and settings are shown as they are, even with dollar signs in them.
_STYLE: Any = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False, "legend.frameon": False}


class Plot(Figure):
    """A Matplotlib figure that a notebook shows without `pyplot`."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


@matplotlib.rc_context(_STYLE)
def plot_runs(
    runs: str | Path | Iterable[str | Path],
    y: str = "episode/mean_return",
    x: str = "steps",
    smooth: int = 1,
    out: str | Path | None = None,
) -> Figure:
    """Plot a logged column of the runs in or below some folders, by `steps` or by `time`.

    Runs that differ only in their seed become one line, their mean, in a band from the least to the greatest.
    """
    if x not in _X_AXES:
        raise UsageError(f"x must be steps or time, not {x!r}.")
    smooth = Setting("smooth", int, False, 1, low=1).read(smooth)
    found = find_runs([runs] if isinstance(runs, str | Path) else runs)
    columns = {column for run in found for column in run.columns}
    usable = [run for run in found if len(points(run.columns, _X_AXES[x][0], y)[0])]
    if y not in columns and any(len(run.columns.get("steps", ())) for run in found):
        raise UsageError(f"No run has logged {y!r}.{suggestion(y, columns)}")
    usable_names = {run.name for run in usable}
    empty = ", ".join(run.name for run in found if run.name not in usable_names)
    if not usable:
        raise UsageError(f"There is nothing to plot: {empty} has no rows with {y} yet.")
    if empty:
        notice(f"Leaving out {empty}, which has no rows with {y} yet.")

    title, groups = grouped(usable)
    figure, axes = _axes(title, x, y)
    lines = []
    for label, members in groups.items():
        grid, values = across_seeds([points(run.columns, _X_AXES[x][0], y) for run in members], smooth)
        label = textwrap.fill(label + f" ({len(members)} seeds)" * (len(members) > 1), 70)
        lines += axes.plot(grid, np.nanmean(values, 0), label=label, marker="o" * (len(grid) == 1))
        if len(members) > 1:
            axes.fill_between(
                grid, np.nanmin(values, 0), np.nanmax(values, 0), color=lines[-1].get_color(), alpha=0.2, lw=0
            )
    axes.legend(lines, [line.get_label() for line in lines], fontsize="small")
    if out is not None:
        _save(figure, Path(out).expanduser())
    return figure


class LiveCurve(Callback):
    """Draws the learning curve in a notebook's cell as training goes, for at most a tenth of the time."""

    def __init__(self, y: str = "episode/mean_return", seconds: float = 1.0) -> None:
        self._y, self._seconds = y, seconds

    def on_train_begin(self, trainer: Any) -> None:
        from IPython.display import display

        self._handle, self._due = display(self._figure(trainer), display_id=True), -math.inf

    def on_iteration_end(self, trainer: Any, metrics: Row) -> None:
        if time.monotonic() > self._due:
            self.on_train_end(trainer)

    def on_train_end(self, trainer: Any) -> None:
        began = time.monotonic()
        if self._handle is not None:  # outside a notebook there is nothing to update
            self._handle.update(self._figure(trainer))
        self._due = began + max(self._seconds, 10 * (time.monotonic() - began))

    def _figure(self, trainer: Any) -> Figure:
        with matplotlib.rc_context(_STYLE):
            figure, axes = _axes(trainer.title, "steps", self._y)
            axes.plot(*points(trainer.history, "steps", self._y))
            axes.set_xlim(0, trainer.config.total_steps)
        return figure


def _axes(title: str, x: str, y: str) -> tuple[Figure, Any]:
    figure = Plot(figsize=(7, 4), dpi=110, layout="constrained")
    axes = figure.subplots()
    axes.set(title=title, xlabel=_X_AXES[x][1], ylabel=_LABELS.get(y, y))
    axes.grid(alpha=0.25)
    if x == "steps":
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    return figure, axes


def _save(figure: Figure, path: Path) -> None:
    if path.suffix.lower().lstrip(".") not in figure.canvas.get_supported_filetypes():
        raise UsageError(f"The plot's name must end in .png, .svg, .pdf or another image type, not {path.name!r}.")
    make_folder(path.parent)
    try:
        figure.savefig(path)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from None
