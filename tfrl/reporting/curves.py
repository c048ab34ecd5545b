"""Reading the logs of runs, and grouping those that differ only in their seed."""

import csv
import io
import json
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfrl.common.errors import UsageError
from tfrl.config.base import REPORTING
from tfrl.config.stored import NOT_SETTINGS
from tfrl.run.folder import RunFolder

_SAME_EXPERIMENT = REPORTING - {"total_steps"} | {"seed"}
#: The most points on the line of several seeds.
MAX_POINTS = 2000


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
    record, log = RunFolder(folder).read_record(), folder / "progress.csv"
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
    settings = {name: value for name, value in record.items() if name == "algo" or name not in NOT_SETTINGS}
    return Run(str(folder), settings, dict(zip(header, table.T, strict=True)))


def grouped(runs: list[Run]) -> tuple[str, dict[str, list[Run]]]:
    """A title from what all runs share, and the runs under labels that give what sets them apart."""

    def differing(among: list[Run]) -> set[str]:
        names = {name for run in among for name in run.settings}
        return {name for name in names if len({json.dumps(run.settings.get(name)) for run in among}) > 1}

    by_algorithm: dict[str, list[Run]] = {}
    for run in runs:
        by_algorithm.setdefault(_shown(run.settings["algo"]), []).append(run)
    varied = {algo: differing(alike) - _SAME_EXPERIMENT - {"algo", "env"} for algo, alike in by_algorithm.items()}
    several_envs = "env" in differing(runs)

    groups: dict[str, list[Run]] = {}
    seeds_taken = set()
    for run in runs:
        algo = _shown(run.settings["algo"])
        words = [algo, _shown(run.settings.get("env"))] if several_envs else [algo]
        words += [f"{name}={_shown(value)}" for name, value in run.settings.items() if name in varied[algo]]
        label = ", ".join(words)
        seed = json.dumps(run.settings.get("seed"))
        if (label, seed) in seeds_taken:
            label += f", {run.name}"  # the same seed again: it differs in code that the settings do not show
        seeds_taken.add((label, seed))
        groups.setdefault(label, []).append(run)
    return "" if several_envs else _shown(runs[0].settings.get("env")), groups


def points(columns: Any, x: str, y: str) -> tuple[np.ndarray, np.ndarray]:
    """The rows that have both figures."""
    xs, ys = np.array([columns[x], columns[y]] if y in columns else [[], []], float)
    return xs[np.isfinite(ys)], ys[np.isfinite(ys)]


def across_seeds(curves: list[tuple[np.ndarray, np.ndarray]], smooth: int) -> tuple[np.ndarray, np.ndarray]:
    """A shared grid, and each curve on it as a trailing mean of `smooth` rows. Beyond a curve's ends is NaN."""
    grid = np.unique(np.concatenate([xs for xs, _ in curves]))
    if len(curves) > 1 and len(grid) > MAX_POINTS:  # each seed's rows may fall at other places
        grid = grid[np.linspace(0, len(grid) - 1, MAX_POINTS).astype(int)]
    values = []
    for xs, ys in curves:
        window = min(smooth, len(ys))
        means = np.convolve(ys, np.ones(window))[: len(ys)] / np.minimum(np.arange(1, len(ys) + 1), window)
        values.append(np.interp(grid, xs, means, left=np.nan, right=np.nan))
    return grid, np.array(values)


def _shown(value: Any) -> str:
    return str(value["unimportable"] if isinstance(value, dict) and "unimportable" in value else value)
