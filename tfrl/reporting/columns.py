"""The names of the log's columns: which a run will have, and which are free for users."""

import re

from tfrl.common.errors import UsageError, suggestion
from tfrl.config.base import Config

_EPISODE_METRICS = ("mean_return", "std_return", "min_return", "max_return", "mean_length", "count", "success_rate")
_TIME_METRICS = ("collect", "update", "elapsed", "steps_per_second")
#: tfrl alone fills these, so their columns are known before training.
_CLOSED_GROUPS = ("steps", "episode", "eval", "info", "time")


def check_own_column(name: object) -> None:
    """A name must be text to any spreadsheet and tracker, and must not take the place of one of tfrl's."""
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w ./-]*", name):
        raise UsageError(
            f"{name!r} cannot name a column. Start with a letter, and use letters, digits, spaces and _ . / - only."
        )
    if (group := name.partition("/")[0]) in _CLOSED_GROUPS:
        raise UsageError(f"The columns under {group!r} are tfrl's own. Log {name!r} under another name, such as val/.")


def check_best_metric(config: Config, has_own_code: bool) -> None:
    """The default needs no evaluation: a run without any simply has no best policy."""
    if config.best_metric != Config.best_metric:
        check_will_be_logged("best_metric", config.best_metric, config, has_own_code)


def check_will_be_logged(role: str, column: str, config: Config, has_own_code: bool) -> None:
    """Refuse a column that this run cannot have. With callbacks or hooks, it `has_own_code` that may log others."""
    group = column.partition("/")[0]
    if group == "train" or (has_own_code and group not in _CLOSED_GROUPS):
        return
    if group == "eval" and not config.steps_between_evaluations:
        cause = "there is no env to evaluate in" if config.env is None else "eval_every is 0"
        raise UsageError(f"{role} is {column!r}, which is never logged, since {cause}.")
    known = _fixed_columns(config)
    if column in known or re.fullmatch(r"(episode|eval)/mean_return_\d+", column):
        return
    if match := re.fullmatch(r"(eval/)?info/(?P<key>.+)", column):
        advice = f" Add {match['key']} to log_info."
    elif group in _CLOSED_GROUPS:
        advice = suggestion(column, known)
    else:
        advice = f"{suggestion(column, known)} A callback can log it with trainer.log."
    raise UsageError(f"{role} is {column!r}, which is never logged.{advice}")


def _fixed_columns(config: Config) -> list[str]:
    infos = [f"info/{key}" for key in config.log_info]
    columns = ["steps", *(f"time/{name}" for name in _TIME_METRICS)]
    columns += [f"eval/{name}" for name in (*_EPISODE_METRICS, *infos)]
    if not config.is_offline:
        columns += [*(f"episode/{name}" for name in _EPISODE_METRICS), *infos]
    return columns
