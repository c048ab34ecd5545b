"""Drawing learning curves."""

import io
import itertools
import math
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from tfrl.common.errors import UsageError
from tfrl.common.files import make_folder
from tfrl.config.fields import read_count
from tfrl.reporting.baselines import Baseline, baseline_levels
from tfrl.reporting.curves import Curve, Paths, curve_of, find_groups, on_shared_grid, runs_with
from tfrl.reporting.history import History

_X_COLUMNS = {"steps": "steps", "time": "time/elapsed"}
_LABELS = {
    "steps": "Environment steps",
    "time/elapsed": "Seconds",
    "episode/mean_return": "Mean return in training",
    "eval/mean_return": "Mean return in evaluation",
}
_DASHES = ("--", ":", "-.")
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
    runs: Paths,
    y: str | Sequence[str] = "episode/mean_return",
    x: str = "steps",
    smooth: int = 1,
    out: str | Path | None = None,
    *,
    baselines: Mapping[str, Baseline] | None = None,
    labels: Sequence[str] | None = None,
) -> Figure:
    """Plot learning curves. Runs that differ only in their seed become one line, in a band from least to greatest.

        tfrl.plot_runs("runs", y="eval/mean_return", baselines={"heuristic": 180}, out="curves.png")

    Args:
        runs: Run folders, or folders with runs below them.
        y: A column of `progress.csv`, or several, which each get a panel.
        x: `steps` or `time`.
        smooth: The number of rows in a trailing mean.
        out: An image file to write.
        baselines: Dashed lines, by name. A number is drawn in the panels of returns, or else in the first. A dict
            has a number for each of some columns. A `tfrl.Evaluation` gives its return, success rate and `infos`.
        labels: A name for each of `runs`, or for each line. By default lines are named by the settings that differ.

    Returns:
        The Matplotlib figure, which a notebook shows.
    """
    if x not in _X_COLUMNS:
        raise UsageError(f"x must be steps or time, not {x!r}.")
    smooth = read_count("smooth", smooth)
    columns: list[Any] = list(y) if isinstance(y, list | tuple) else [y]
    if not columns or not all(isinstance(column, str) for column in columns):
        raise UsageError("y must name columns of the log. To plot a metric of your own, log it with trainer.log.")
    levels = {str(name): baseline_levels(name, baseline, columns) for name, baseline in (baselines or {}).items()}
    title, groups = find_groups(runs, labels, lambda found: runs_with(found, columns))
    figure, panels = _empty_plot(title, x, columns)
    lines = {}
    for axes, column in zip(panels, columns, strict=True):
        for number, (label, members) in enumerate(groups.items()):
            curves = [curve for run in members if len((curve := curve_of(run.columns, _X_COLUMNS[x], column)).xs)]
            if curves:
                text = f"{label} ({len(members)} seeds)" if len(members) > 1 else label
                lines[text] = _draw_seeds(axes, curves, smooth, f"C{number}", text)
        for (name, by_column), style in zip(levels.items(), itertools.cycle(_DASHES)):
            if column in by_column:
                lines[name] = axes.axhline(by_column[column], color="0.3", linestyle=style, linewidth=1.2, label=name)
        if x == "steps" and all("spaces" in run.settings for members in groups.values() for run in members):
            axes.set_xlabel("Updates")  # only an offline algorithm has that setting
    # Matplotlib would leave out a label that starts with an underscore, so the texts are set afterwards.
    legend = panels[0].legend(lines.values(), ["label"] * len(lines), fontsize="small")
    for entry, text in zip(legend.texts, lines, strict=True):
        entry.set_text(textwrap.fill(text, 70))
    if out is not None:
        _save(figure, Path(out).expanduser())
    return figure


@matplotlib.rc_context(_STYLE)
def plot_history(history: History, y: str, title: str, total_steps: int) -> Figure:
    """The curve of a run that is training."""
    figure, (axes,) = _empty_plot(title, "steps", [y])
    axes.plot(*curve_of(history, "steps", y))
    axes.set_xlim(0, total_steps)
    return figure


def _draw_seeds(axes: Axes, curves: list[Curve], smooth: int, color: str, label: str) -> Line2D:
    grid, values = on_shared_grid(curves, smooth)
    (line,) = axes.plot(grid, np.nanmean(values, 0), color=color, label=label, marker="o" if len(grid) == 1 else "")
    if len(curves) > 1:
        axes.fill_between(grid, np.nanmin(values, 0), np.nanmax(values, 0), color=color, alpha=0.2, lw=0)
    return line


def _empty_plot(title: str, x: str, columns: list[str]) -> tuple[Figure, list[Axes]]:
    across = min(len(columns), 2 if len(columns) == 4 else 3)
    down = math.ceil(len(columns) / across)
    figure = Plot(figsize=(7, 4) if len(columns) == 1 else (5 * across, 3.6 * down), dpi=110, layout="constrained")
    panels = [figure.add_subplot(down, across, number + 1) for number in range(len(columns))]
    for axes, column in zip(panels, columns, strict=True):
        axes.set(title=title, xlabel=_LABELS[_X_COLUMNS[x]], ylabel=_LABELS.get(column, column))
        axes.grid(alpha=0.25)
        if x == "steps":
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    return figure, panels


def _save(figure: Figure, path: Path) -> None:
    if path.suffix.lower().lstrip(".") not in figure.canvas.get_supported_filetypes():
        raise UsageError(f"The plot's name must end in .png, .svg, .pdf or another image type, not {path.name!r}.")
    make_folder(path.parent)
    try:
        figure.savefig(path)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from None
