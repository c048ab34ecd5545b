"""The logged rows of a run, by column."""

import math
from collections.abc import Iterator

from tfrl.reporting.callbacks import Row

FIRST_COLUMNS = ("steps", "time/elapsed", "episode/mean_return")
_GROUPS = ("episode", "info", "time", "eval", "train")


class History(dict[str, list[float]]):
    """Maps each column of `progress.csv` to a list. A row that lacks a figure holds NaN."""

    def __init__(self) -> None:
        super().__init__({name: [] for name in FIRST_COLUMNS})

    def append(self, row: Row) -> None:
        self._add_columns(row)
        for name, values in self.items():
            values.append(row.get(name, math.nan))

    def amend(self, additions: Row) -> None:
        """Set more figures of the last row."""
        self._add_columns(additions)
        for name, value in additions.items():
            self[name][-1] = value

    def copy(self) -> "History":
        result = History()
        result.update({name: list(values) for name, values in self.items()})
        return result

    def rows(self) -> Iterator[Row]:
        return (dict(zip(self, values, strict=True)) for values in zip(*self.values(), strict=True))

    def latest(self, column: str) -> float | None:
        """The newest figure in a column."""
        return next((value for value in reversed(self.get(column, [])) if not math.isnan(value)), None)

    def _add_columns(self, row: Row) -> None:
        if new := row.keys() - self.keys():
            columns = self | {name: [math.nan] * len(self["steps"]) for name in row if name in new}
            self.clear()
            self.update(sorted(columns.items(), key=lambda column: _position(column[0])))

    def __repr__(self) -> str:
        return f"History of {len(self['steps'])} rows and {len(self)} columns, such as {', '.join(FIRST_COLUMNS)}"


def _position(column: str) -> tuple[int, int, str]:
    if column in FIRST_COLUMNS:
        return -1, FIRST_COLUMNS.index(column), ""
    group = column.partition("/")[0]
    return _GROUPS.index(group), 0, column if group in ("info", "train") else ""
