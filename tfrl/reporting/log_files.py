"""`progress.csv` and TensorBoard events.

Both are written afresh from the history when training starts, so after a resume they hold
exactly the rows of the checkpoint, whatever a killed process left.
"""

import contextlib
import csv
import io
import math
import socket
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfrl.common.files import make_folder, replacing, writing
from tfrl.reporting.callbacks import Row
from tfrl.reporting.history import History


class CsvLog:
    def __init__(self, folder: Path) -> None:
        self._path = folder / "progress.csv"

    def open(self, history: History) -> None:
        """Write all of `history`, which is then followed as it grows."""
        self._history, self._columns = history, list(history)
        lines = [_line(cells) for cells in (self._columns, *map(self._cells, history.rows()))]
        with replacing(self._path) as file:
            file.writelines(lines)
        self._last_line = lines[-1]

    def append(self, row: Row) -> None:
        self._write_last(row, replaces=0)

    def amend(self, additions: Row) -> None:
        """The last row has gained these metrics."""
        self._write_last({name: values[-1] for name, values in self._history.items()}, replaces=len(self._last_line))

    def close(self) -> None:
        pass

    def _write_last(self, row: Row, replaces: int) -> None:
        if len(self._history) != len(self._columns) or not self._path.exists():
            return self.open(self._history)
        self._last_line = _line(self._cells(row))
        with writing(self._path), self._path.open("r+b") as file:
            file.seek(-replaces, io.SEEK_END)
            file.write(self._last_line)
            file.truncate()

    def _cells(self, row: Row) -> list[Any]:
        return ["" if math.isnan(value := row.get(name, math.nan)) else value for name in self._columns]


def _line(cells: list[Any]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerow(cells)
    return text.getvalue().encode()


class TensorBoardLog:
    def __init__(self, folder: Path) -> None:
        self._folder = folder / "tensorboard"

    def open(self, history: History) -> None:
        make_folder(self._folder)
        for old in self._folder.glob("events.out.tfevents.*.tfrl"):
            old.unlink()
        name = f"events.out.tfevents.{time.time():.6f}.{socket.gethostname()}.tfrl"
        with self._writing():
            self._writer = tf.io.TFRecordWriter(str(self._folder / name))
        self._began = time.time() - (history.latest("time/elapsed") or 0)
        events = tf.compat.v1
        self._write(events.Event(wall_time=self._began, file_version="brain.Event:2"))
        # This makes a TensorBoard that is already running drop what it read from the old file.
        self._write(events.Event(wall_time=self._began, session_log=events.SessionLog(status=events.SessionLog.START)))
        for row in history.rows():
            self.append(row)

    def append(self, row: Row) -> None:
        self._last_row = row
        self.amend(row)

    def amend(self, additions: Row) -> None:
        """The last row has gained these metrics."""
        wall_time = self._began + self._last_row["time/elapsed"]
        event = tf.compat.v1.Event(wall_time=wall_time, step=int(self._last_row["steps"]))
        for name, value in additions.items():
            if name != "steps" and not math.isnan(value):
                event.summary.value.add(tag=name, simple_value=value)
        self._write(event)

    def close(self) -> None:
        with contextlib.suppress(tf.errors.OpError):  # every event is flushed, so its failure has been reported
            self._writer.close()

    def _write(self, event: Any) -> None:
        with self._writing():
            self._writer.write(event.SerializeToString())
            self._writer.flush()

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        with writing(self._folder):
            try:
                yield
            except tf.errors.OpError as error:
                raise OSError(error.message.rpartition("; ")[2]) from None
