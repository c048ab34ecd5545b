"""A table of runs, with a row for each group of seeds."""

import html
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from tfrl.common.types import Json
from tfrl.config.fields import Setting
from tfrl.reporting.baselines import baseline_levels
from tfrl.reporting.curves import LoggedRun, Paths, curve_of, find_groups, runs_with, varied_settings
from tfrl.reporting.evaluation import Evaluation

RESAMPLES = 10_000
CONFIDENCE = 0.95
_HEADER = ("", "Seeds", "Steps", "Mean", "IQM", f"{CONFIDENCE:.0%} interval")
_SCORE = Setting("The score", float, optional=False, default=None)


class Comparison(list[dict[str, Json]]):
    """What `tfrl.compare_runs` returns: a dict for each row. Print it, or make it a `pandas.DataFrame`.

    A row has its `label`, the `settings` that differ, the `runs` with their `seeds`, `steps` and `scores`, and the
    scores' `mean`, their interquartile mean `iqm`, and the ends `low` and `high` of an interval for the mean.
    """

    def __repr__(self) -> str:
        table = [_HEADER, *map(_cells, self)]
        label_width, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
        lines = ["  ".join([label.ljust(label_width), *map(str.rjust, cells, widths)]) for label, *cells in table]
        return "\n".join(line.rstrip() for line in lines)

    def _repr_html_(self) -> str:
        header = "".join(f"<th>{name}</th>" for name in _HEADER)
        rows = ["".join(f"<td>{html.escape(cell)}</td>" for cell in _cells(row)) for row in self]
        return "<table>" + "".join(f"<tr>{row}</tr>" for row in (header, *rows)) + "</table>"


def compare_runs(
    runs: Paths,
    metric: str | Callable[[Path], float | Evaluation] | None = None,
    *,
    baselines: Mapping[str, float | Evaluation] | None = None,
    labels: Sequence[str] | None = None,
) -> Comparison:
    """Score each run, and summarise those that differ only in their seed.

        print(tfrl.compare_runs("runs"))

    Args:
        runs: Run folders, or folders with runs below them.
        metric: A column, whose last value is the score, or a function that scores a run's folder. By default it is
            `eval/mean_return` or, where no run has that, `episode/mean_return`.
        baselines: More rows, by name.
        labels: As for `tfrl.plot_runs`.
    """

    def usable(found: list[LoggedRun]) -> list[LoggedRun]:
        nonlocal metric
        if metric is None:
            is_evaluated = any("eval/mean_return" in run.columns for run in found)
            metric = "eval/mean_return" if is_evaluated else "episode/mean_return"
        return runs_with(found, [metric if isinstance(metric, str) else "steps"])

    def score_of(run: LoggedRun) -> tuple[float, float]:
        """The steps, and the score there."""
        if callable(metric):
            return run.columns["steps"][-1], _as_score(metric(Path(run.name)))
        steps, values = curve_of(run.columns, "steps", str(metric))
        return steps[-1], float(values[-1])

    _, groups = find_groups(runs, labels, usable)
    varied = varied_settings([run for members in groups.values() for run in members])
    rows = Comparison()
    for label, members in groups.items():
        steps, scores = zip(*map(score_of, members), strict=True)
        details = {
            "label": label,
            "settings": {name: members[0].settings.get(name) for name in varied(members[0])},
            "runs": [run.name for run in members],
            "seeds": [run.settings.get("seed") for run in members],
            "steps": list(map(int, steps)),
        }
        rows.append(details | _statistics(scores))
    for name, value in (baselines or {}).items():
        details = {"label": str(name), "settings": {}, "runs": [], "seeds": [], "steps": []}
        column = metric if isinstance(metric, str) else "eval/mean_return"
        rows.append(details | _statistics([baseline_levels(name, value, [column])[column]]))
    return rows


def interquartile_mean(scores: Sequence[float]) -> float:
    """The mean without the lowest and the highest quarter, each rounded down (Agarwal et al., 2021)."""
    cut = len(scores) // 4
    return float(np.mean(sorted(scores)[cut : len(scores) - cut]))


def bootstrap_interval(scores: Sequence[float]) -> tuple[float, float]:
    """The percentile interval of the mean."""
    means = np.random.default_rng(0).choice(sorted(scores), (RESAMPLES, len(scores))).mean(1)
    low, high = np.quantile(means, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    return float(low), float(high)


def _as_score(value: object) -> float:
    return float(_SCORE.read(value.mean_return if isinstance(value, Evaluation) else value))


def _statistics(scores: Sequence[float]) -> dict[str, Json]:
    low, high = bootstrap_interval(scores) if len(scores) > 1 else (None, None)
    return {
        "scores": list(scores),
        "mean": float(np.mean(scores)),
        "iqm": interquartile_mean(scores),
        "low": low,
        "high": high,
    }


def _cells(row: dict[str, Json]) -> tuple[str, ...]:
    steps = sorted(row["steps"])
    # Seeds stop at slightly different steps. One that is far behind the others has not finished.
    is_uneven = bool(steps) and steps[0] < 0.9 * steps[-1]
    steps_text = f"{steps[0]:,} to {steps[-1]:,}" if is_uneven else "".join(f"{count:,}" for count in steps[-1:])
    interval = "" if row["low"] is None else f"{_number(row['low'])} to {_number(row['high'])}"
    return row["label"], str(len(row["runs"]) or ""), steps_text, _number(row["mean"]), _number(row["iqm"]), interval


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
