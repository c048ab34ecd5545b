"""`progress.csv`."""

import csv
import io
import math
from collections.abc import Iterable
from pathlib import Path

from tfrl.common.files import replacing, writing
from tfrl.reporting.history import History, Row


class CsvLog:
    """A `Log` that writes the file afresh when it opens, and whenever a new column appears."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "progress.csv"

    def open(self, history: History) -> None:
        self._history = history
        self._columns = list(history)
        lines = [_line(self._columns), *map(self._line_for, history.rows())]
        with replacing(self._path) as file:
            file.writelines(lines)
        self._last_line = lines[-1]

    def append(self, row: Row) -> None:
        self._write_last(row, replaced_bytes=0)

    def amend(self, additions: Row) -> None:
        self._write_last(self._history.last_row(), replaced_bytes=len(self._last_line))

    def add_export(self, folder: Path) -> None:
        pass

    def close(self) -> None:
        pass

    def _write_last(self, row: Row, replaced_bytes: int) -> None:
        if len(self._history) != len(self._columns) or not self._path.exists():
            return self.open(self._history)
        self._last_line = self._line_for(row)
        with writing(self._path), self._path.open("r+b") as file:
            file.seek(-replaced_bytes, io.SEEK_END)
            file.write(self._last_line)
            file.truncate()

    def _line_for(self, row: Row) -> bytes:
        values = [row.get(name, math.nan) for name in self._columns]
        return _line("" if math.isnan(value) else value for value in values)


def _line(cells: Iterable[object]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerow(cells)
    return text.getvalue().encode()
