"""Drawing learning curves."""

import io
import textwrap
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from tfrl.common.errors import UsageError, suggestion
from tfrl.common.files import make_folder
from tfrl.common.messages import notice
from tfrl.config.fields import read_count
from tfrl.reporting.curves import LoggedRun, curve_of, find_runs, group_seeds, on_shared_grid
from tfrl.reporting.history import History

_X_COLUMNS = {"steps": "steps", "time": "time/elapsed"}
_LABELS = {
    "steps": "Environment steps",
    "time/elapsed": "Seconds",
    "episode/mean_return": "Mean return in training",
    "eval/mean_return": "Mean return in evaluation",
}
#: Names and settings are shown as they are, even with dollar signs in them.
_STYLE: dict[Any, bool] = {
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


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
    """Plot learning curves. Runs that differ only in their seed become one line, in a band from least to greatest.

        tfrl.plot_runs("runs", y="eval/mean_return", out="curves.png")

    Args:
        runs: Run folders, or folders with runs below them.
        y: A column of `progress.csv`.
        x: `steps` or `time`.
        smooth: The number of rows in a trailing mean.
        out: An image file to write.

    Returns:
        The Matplotlib figure, which a notebook shows.
    """
    if x not in _X_COLUMNS:
        raise UsageError(f"x must be steps or time, not {x!r}.")
    smooth = read_count("smooth", smooth)
    found = find_runs([runs] if isinstance(runs, str | Path) else runs)
    title, groups = group_seeds(_runs_with_points(found, _X_COLUMNS[x], y))
    figure, axes = _empty_plot(title, x, y)
    lines = []
    for label, members in groups.items():
        grid, values = on_shared_grid([curve_of(run.columns, _X_COLUMNS[x], y) for run in members], smooth)
        if len(members) > 1:
            label += f" ({len(members)} seeds)"
        marker = "o" if len(grid) == 1 else ""
        (line,) = axes.plot(grid, np.nanmean(values, 0), label=textwrap.fill(label, 70), marker=marker)
        if len(members) > 1:
            axes.fill_between(grid, np.nanmin(values, 0), np.nanmax(values, 0), color=line.get_color(), alpha=0.2, lw=0)
        lines.append(line)
    # Matplotlib would leave out a label that starts with an underscore, unless it is given here.
    axes.legend(lines, [str(line.get_label()) for line in lines], fontsize="small")
    if out is not None:
        _save(figure, Path(out).expanduser())
    return figure


@matplotlib.rc_context(_STYLE)
def plot_history(history: History, y: str, title: str, total_steps: int) -> Figure:
    """The curve of a run that is training."""
    figure, axes = _empty_plot(title, "steps", y)
    axes.plot(*curve_of(history, "steps", y))
    axes.set_xlim(0, total_steps)
    return figure


def _runs_with_points(runs: list[LoggedRun], x: str, y: str) -> list[LoggedRun]:
    """The runs that have something to plot. The user is told of the others."""
    columns = {column for run in runs for column in run.columns}
    if y not in columns and any(len(run.columns.get("steps", ())) for run in runs):
        raise UsageError(f"No run has logged {y!r}.{suggestion(y, columns)}")
    usable = {run.name: run for run in runs if len(curve_of(run.columns, x, y).xs)}
    empty = ", ".join(run.name for run in runs if run.name not in usable)
    if not usable:
        raise UsageError(f"There is nothing to plot: {empty} has no rows with {y} yet.")
    if empty:
        notice(f"Leaving out {empty}, which has no rows with {y} yet.")
    return list(usable.values())


def _empty_plot(title: str, x: str, y: str) -> tuple[Figure, Axes]:
    figure = Plot(figsize=(7, 4), dpi=110, layout="constrained")
    axes = figure.subplots()
    axes.set(title=title, xlabel=_LABELS[_X_COLUMNS[x]], ylabel=_LABELS.get(y, y))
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
