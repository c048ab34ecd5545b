"""The reference values that a plot draws beside its curves."""

from collections.abc import Mapping, Sequence

from tfrl.common.errors import UsageError
from tfrl.config.fields import Setting
from tfrl.reporting.evaluation import Evaluation

Baseline = float | Evaluation | Mapping[str, float]


def baseline_levels(name: object, baseline: Baseline, columns: Sequence[str]) -> dict[str, float]:
    """A baseline's value in each of the `columns` that it has one for."""
    if isinstance(baseline, Evaluation):
        metrics = {"mean_return": baseline.mean_return, "success_rate": baseline.success_rate}
        metrics |= {f"info/{key}": mean for key, mean in baseline.infos.items()}
        levels = {f"eval/{metric}": value for metric, value in metrics.items() if value is not None}
        if not levels.keys() & set(columns):
            levels = {"episode/mean_return": baseline.mean_return}
    else:
        levels = dict(baseline) if isinstance(baseline, Mapping) else {columns[0]: baseline}
    number = Setting(f"The baseline {name!r}", float, optional=False, default=None)
    shown = {column: number.read(value) for column, value in levels.items() if column in columns}
    if not shown:
        raise UsageError(f"The baseline {name!r} has no value for {' or '.join(columns)}. Give it a number.")
    return shown
