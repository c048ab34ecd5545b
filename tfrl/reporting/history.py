"""The logged rows of a run, by column."""

import math
from collections.abc import Iterator

#: One row of `progress.csv`, by column.
Row = dict[str, float]
FIRST_COLUMNS = ("steps", "time/elapsed", "episode/mean_return")
_GROUPS = ("episode", "info", "time", "eval", "train")


class History(dict[str, list[float]]):
    """Maps each column of `progress.csv` to a list, as in `history["episode/mean_return"]`.

    A row that lacks a metric holds NaN. `pandas.DataFrame(history)` makes a table of it.
    """

    def __init__(self) -> None:
        super().__init__({name: [] for name in FIRST_COLUMNS})

    def append(self, row: Row) -> None:
        """Add a row."""
        self._add_columns(row)
        for name, values in self.items():
            values.append(row.get(name, math.nan))

    def amend(self, additions: Row) -> None:
        """Add metrics to the last row."""
        self._add_columns(additions)
        for name, value in additions.items():
            self[name][-1] = value

    def copy(self) -> "History":
        """A history that later rows do not change."""
        result = History()
        result.update({name: list(values) for name, values in self.items()})
        return result

    def rows(self) -> Iterator[Row]:
        """Each row as a dict."""
        return (dict(zip(self, values, strict=True)) for values in zip(*self.values(), strict=True))

    def last_row(self) -> Row:
        """The metrics that the last row has."""
        return {name: values[-1] for name, values in self.items() if not math.isnan(values[-1])}

    def latest(self, column: str) -> float | None:
        """The newest value in a column that is not NaN, if there is one."""
        return next((value for value in reversed(self.get(column, [])) if not math.isnan(value)), None)

    def _add_columns(self, row: Row) -> None:
        if new := row.keys() - self.keys():
            columns = self | {name: [math.nan] * len(self["steps"]) for name in row if name in new}
            self.clear()
            self.update({name: columns[name] for name in sorted(columns, key=_sort_key)})

    def __repr__(self) -> str:
        return f"History of {len(self['steps'])} rows and {len(self)} columns, such as {', '.join(FIRST_COLUMNS)}"


def _sort_key(column: str) -> tuple[int, int, str]:
    """Columns are in the order of their groups. The user's own come last, in alphabetical order like `train`."""
    if column in FIRST_COLUMNS:
        return -1, FIRST_COLUMNS.index(column), ""
    group = column.partition("/")[0]
    if group not in _GROUPS:
        return len(_GROUPS), 0, column
    return _GROUPS.index(group), 0, column if group in ("info", "train") else ""
