"""Reading the logs of runs, and grouping those that differ only in their seed."""

import csv
import io
import json
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfrl.config.base import REPORTING
from tfrl.config.errors import UsageError
from tfrl.storage.run_folder import RunFolder, settings_in

_SAME_EXPERIMENT = REPORTING - {"total_steps"} | {"seed"}


class Run(NamedTuple):
    name: str
    settings: dict[str, Any]
    columns: dict[str, np.ndarray]


def find_runs(paths: Iterable[str | Path]) -> list[Run]:
    """The runs in these folders, or anywhere below them."""
    folders: dict[Path, Path] = {}
    for path in (Path(path).expanduser() for path in paths):
        if not path.exists():
            raise UsageError(f"{path} does not exist.")
        path = path.parent if path.name == "progress.csv" else path
        found = [config.parent for config in sorted(path.rglob("config.json")) if _is_run(config.parent)]
        if not found:
            raise UsageError(f"{path} holds no run. Give a run folder, or a folder of them.")
        folders |= {folder.resolve(): folder for folder in found}
    return [read_run(folder) for folder in folders.values()]


def _is_run(folder: Path) -> bool:
    return (folder / ".lock").exists() or (folder / "progress.csv").exists()


def read_run(folder: Path) -> Run:
    record, log = RunFolder(folder).read_config(), folder / "progress.csv"
    text = log.read_text(encoding="utf-8-sig", errors="replace") if log.exists() else ""
    # A last line without its end is still being written, or was cut, perhaps within a number.
    header, *rows = [row for row in csv.reader(io.StringIO(text[: text.rfind("\n") + 1])) if any(row)] or [[]]
    try:
        table = np.array([[float(cell or math.nan) for cell in row] for row in rows]).reshape(len(rows), len(header))
        if header and "steps" not in header:
            raise ValueError("it has no steps column")
    except ValueError as error:
        raise UsageError(
            f"{log} is not as tfrl writes it: a header, then rows of numbers between commas ({error})."
        ) from None
    return Run(str(folder), {"algo": record["algo"]} | settings_in(record), dict(zip(header, table.T, strict=True)))


def grouped(runs: list[Run]) -> tuple[str, dict[str, list[Run]]]:
    """A title from what all runs share, and the runs under labels that give what sets them apart."""

    def differing(name: str, among: list[Run]) -> bool:
        return len({json.dumps(run.settings.get(name)) for run in among}) > 1

    groups: dict[str, list[Run]] = {}
    for run in runs:
        alike = [other for other in runs if other.settings["algo"] == run.settings["algo"]]
        label = [_shown(run.settings["algo"])] + [_shown(run.settings["env"])] * differing("env", runs)
        names = [name for name in run.settings if name not in _SAME_EXPERIMENT | {"algo", "env"}]
        label += [f"{name}={_shown(run.settings[name])}" for name in names if differing(name, alike)]
        if any(other.settings.get("seed") == run.settings.get("seed") for other in groups.get(", ".join(label), ())):
            label.append(run.name)  # the same seed again: it differs in code that the settings do not show
        groups.setdefault(", ".join(label), []).append(run)
    return "" if differing("env", runs) else _shown(runs[0].settings["env"]), groups


def points(columns: Any, x: str, y: str) -> tuple[np.ndarray, np.ndarray]:
    """The rows that have both figures."""
    xs, ys = np.array([columns[x], columns[y]] if y in columns else [[], []], float)
    return xs[np.isfinite(ys)], ys[np.isfinite(ys)]


def across_seeds(curves: list[tuple[np.ndarray, np.ndarray]], smooth: int) -> tuple[np.ndarray, np.ndarray]:
    """A shared grid, and each curve on it as a trailing mean of `smooth` rows. Beyond a curve's ends is NaN."""
    grid = np.unique(np.concatenate([xs for xs, _ in curves]))
    values = []
    for xs, ys in curves:
        means = np.convolve(ys, np.ones(smooth))[: len(ys)] / np.minimum(np.arange(1, len(ys) + 1), smooth)
        values.append(np.interp(grid, xs, means, left=np.nan, right=np.nan))
    return grid, np.array(values)


def _shown(value: Any) -> str:
    return str(value["unimportable"] if isinstance(value, dict) and "unimportable" in value else value)
