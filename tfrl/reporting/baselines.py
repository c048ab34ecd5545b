"""The reference values that plots and tables show beside runs."""

from collections.abc import Mapping, Sequence

from tfrl.common.errors import UsageError
from tfrl.config.fields import Setting
from tfrl.reporting.evaluation import Evaluation

Baseline = float | Evaluation | Mapping[str, float]


def baseline_levels(name: object, baseline: Baseline, columns: Sequence[str]) -> dict[str, float]:
    """A baseline's value in each of the `columns` that it has one for."""
    return_columns = [column for column in columns if column.endswith("/mean_return")]
    levels: dict[str, float]
    if isinstance(baseline, Evaluation):
        levels = {f"eval/info/{key}": mean for key, mean in baseline.infos.items()}
        levels |= dict.fromkeys(return_columns, baseline.mean_return)
        levels |= {} if baseline.success_rate is None else {"eval/success_rate": baseline.success_rate}
    elif callable(baseline):
        raise UsageError(f"The baseline {name!r} is a function. Give what tfrl.evaluate_policy returns for it.")
    else:
        levels = (
            dict(baseline) if isinstance(baseline, Mapping) else dict.fromkeys(return_columns or columns[:1], baseline)
        )
    number = Setting(f"The baseline {name!r}", float, optional=False, default=None)
    shown = {column: number.read(value) for column, value in levels.items() if column in columns}
    if not shown:
        raise UsageError(f"The baseline {name!r} has no value for {' or '.join(columns)}. Give it a number.")
    return shown
