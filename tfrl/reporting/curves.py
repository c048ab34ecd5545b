"""Reading the logs of runs, and grouping those that differ only in their seed."""

import csv
import io
import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tfrl.common.errors import UsageError, suggestion
from tfrl.common.messages import notice
from tfrl.common.types import Json
from tfrl.config.base import CHANGEABLE_ON_RESUME, EVALUATION_SETTINGS
from tfrl.config.stored.encoding import UNIMPORTABLE
from tfrl.config.stored.file import NOT_SETTINGS, read_config_json
from tfrl.config.stored.migrations import OPT_IN_SETTINGS

#: Runs that differ only in these settings are seeds of one experiment.
_SAME_EXPERIMENT = CHANGEABLE_ON_RESUME - {"total_steps", *EVALUATION_SETTINGS} | {"seed"}
#: The most points on the line of several seeds.
MAX_POINTS = 2000

Paths = str | Path | Iterable[str | Path]


class LoggedRun(NamedTuple):
    name: str
    #: With `algo`.
    settings: dict[str, Json]
    columns: dict[str, np.ndarray]


class Curve(NamedTuple):
    xs: np.ndarray
    ys: np.ndarray


def find_runs(paths: Iterable[str | Path]) -> list[LoggedRun]:
    """The runs in these folders, or anywhere below them."""
    folders: dict[Path, Path] = {}
    for path in map(_folder_of, paths):
        found = [config.parent for config in sorted(path.rglob("config.json")) if _is_run(config.parent)]
        if not found:
            raise UsageError(f"{path} holds no run. Give a run folder, or a folder of them.")
        folders |= {folder.resolve(): folder for folder in found}
    return [read_run(folder) for folder in folders.values()]


def _folder_of(given: str | Path) -> Path:
    path = Path(given).expanduser()
    if not path.exists():
        raise UsageError(f"{path} does not exist.")
    return path.parent if path.name == "progress.csv" else path


def _is_run(folder: Path) -> bool:
    return (folder / ".lock").exists() or (folder / "progress.csv").exists()


def read_run(folder: Path) -> LoggedRun:
    contents = read_config_json(folder, str(folder))
    settings = {name: value for name, value in contents.items() if name == "algo" or name not in NOT_SETTINGS}
    settings |= {name: value for name, value in OPT_IN_SETTINGS.items() if name not in settings}
    return LoggedRun(str(folder), settings, _read_columns(folder / "progress.csv"))


def _read_columns(log: Path) -> dict[str, np.ndarray]:
    text = log.read_text(encoding="utf-8-sig", errors="replace") if log.exists() else ""
    # A last line without its end is still being written, or was cut, perhaps within a number.
    whole_lines = text[: text.rfind("\n") + 1]
    lines = [cells for cells in csv.reader(io.StringIO(whole_lines)) if any(cells)]
    if not lines:
        return {}
    header, *rows = lines
    try:
        table = np.array([[float(cell or math.nan) for cell in row] for row in rows]).reshape(len(rows), len(header))
        if "steps" not in header:
            raise ValueError("it has no steps column")
    except ValueError as error:
        raise UsageError(
            f"{log} is not as tfrl writes it: a header, then rows of numbers between commas ({error})."
        ) from None
    return dict(zip(header, table.T, strict=True))


def find_groups(
    paths: Paths, labels: Sequence[str] | None, usable: Callable[[list[LoggedRun]], list[LoggedRun]]
) -> tuple[str, dict[str, list[LoggedRun]]]:
    """As `group_seeds`, for the runs that `usable` keeps. `labels` name each of the `paths`, or else each group."""
    paths = [paths] if isinstance(paths, str | Path) else list(paths)
    if not paths:
        raise UsageError("Give at least one run.")
    runs = usable(find_runs(paths))
    title, groups = group_seeds(runs)
    if labels is None:
        return title, groups
    labels = [labels] if isinstance(labels, str) else list(map(str, labels))
    if len(labels) == len(paths):
        return title, _groups_by_path(runs, paths, labels)
    if len(set(labels)) == len(labels) == len(groups):
        return title, dict(zip(labels, groups.values(), strict=True))
    raise UsageError(
        f"There are {len(labels)} labels. Give one for each of the {len(paths)} folders, or a different one for each "
        f"of these groups: {'; '.join(groups)}."
    )


def _groups_by_path(runs: list[LoggedRun], paths: list[str | Path], labels: list[str]) -> dict[str, list[LoggedRun]]:
    by_label: dict[str, dict[str, LoggedRun]] = {}
    for path, label in zip(paths, labels, strict=True):
        folder = _folder_of(path).resolve()
        below = {run.name: run for run in runs if Path(run.name).resolve().is_relative_to(folder)}
        by_label.setdefault(label, {}).update(below)
    groups: dict[str, list[LoggedRun]] = {}
    for label, members in by_label.items():
        its_groups = group_seeds(list(members.values()))[1] if members else {}
        groups |= {label if len(its_groups) == 1 else f"{label}: {own}": seeds for own, seeds in its_groups.items()}
    return groups


def group_seeds(runs: list[LoggedRun]) -> tuple[str, dict[str, list[LoggedRun]]]:
    """A title from what all runs share, and the runs under labels that give what sets them apart."""
    varied = varied_settings(runs)

    groups: dict[str, list[LoggedRun]] = {}
    seeds_taken = set()
    for run in runs:
        words = [
            _as_text(run.settings.get(name)) if name in ("algo", "env") else f"{name}={_as_text(run.settings[name])}"
            for name in varied(run)
            if name not in OPT_IN_SETTINGS or run.settings[name] != OPT_IN_SETTINGS[name]
        ]
        label = ", ".join(words)
        seed = json.dumps(run.settings.get("seed"))
        if (label, seed) in seeds_taken:
            label += f", {run.name}"  # the same seed again: it differs in code that the settings do not show
        seeds_taken.add((label, seed))
        groups.setdefault(label, []).append(run)
    title = "" if "env" in varied(runs[0]) else _as_text(runs[0].settings.get("env") or "")
    return title, groups


def varied_settings(runs: list[LoggedRun]) -> Callable[[LoggedRun], list[str]]:
    """For a run: `algo`, `env` if there are several, and the settings that differ within its algorithm."""
    by_algorithm: dict[str, list[LoggedRun]] = {}
    for run in runs:
        by_algorithm.setdefault(_as_text(run.settings["algo"]), []).append(run)
    left_out = _SAME_EXPERIMENT | {"algo", "env"}
    varied = {algo: _differing_settings(members) - left_out for algo, members in by_algorithm.items()}
    has_several_envs = len({json.dumps(run.settings.get("env")) for run in runs}) > 1
    first = ["algo", "env"] if has_several_envs else ["algo"]
    return lambda run: first + [name for name in run.settings if name in varied[_as_text(run.settings["algo"])]]


def runs_with(runs: list[LoggedRun], columns: Sequence[str]) -> list[LoggedRun]:
    """The runs that have a value in any of these columns. The user is told of the others."""
    known = {column for run in runs for column in run.columns}
    for column in columns:
        if column not in known and any(len(run.columns.get("steps", ())) for run in runs):
            raise UsageError(f"No run has logged {column!r}.{suggestion(column, known)}")
    usable = {run.name: run for run in runs if any(len(curve_of(run.columns, "steps", y).xs) for y in columns)}
    empty = ", ".join(run.name for run in runs if run.name not in usable)
    wanted = " or ".join(columns)
    if not usable:
        raise UsageError(f"There is nothing to show: {empty} has no rows with {wanted} yet.")
    if empty:
        notice(f"Leaving out {empty}: no rows have {wanted}.")
    return list(usable.values())


def curve_of(columns: Mapping[str, Sequence[float] | np.ndarray], x: str, y: str) -> Curve:
    """The rows that have a value of `y`."""
    if y not in columns:
        return Curve(np.empty(0), np.empty(0))
    xs, ys = np.array([columns[x], columns[y]], float)
    return Curve(xs[np.isfinite(ys)], ys[np.isfinite(ys)])


def on_shared_grid(curves: list[Curve], smooth: int) -> tuple[np.ndarray, np.ndarray]:
    """A grid, and each curve on it as a trailing mean of `smooth` rows. Beyond a curve's ends is NaN."""
    grid = np.unique(np.concatenate([curve.xs for curve in curves]))
    if len(curves) > 1 and len(grid) > MAX_POINTS:  # each seed's rows may fall at other places
        grid = grid[np.linspace(0, len(grid) - 1, MAX_POINTS).astype(int)]
    values = []
    for xs, ys in curves:
        window = min(smooth, len(ys))
        sums = np.convolve(ys, np.ones(window))[: len(ys)]
        counts = np.minimum(np.arange(1, len(ys) + 1), window)
        values.append(np.interp(grid, xs, sums / counts, left=np.nan, right=np.nan))
    return grid, np.array(values)


def _differing_settings(runs: list[LoggedRun]) -> set[str]:
    names = {name for run in runs for name in run.settings}
    return {name for name in names if any(run.settings.get(name) != runs[0].settings.get(name) for run in runs)}


def _as_text(value: Json) -> str:
    return str(value[UNIMPORTABLE] if isinstance(value, dict) and UNIMPORTABLE in value else value)
