"""`progress.csv` and TensorBoard events.

Both are written afresh from the history when training starts, so after a resume they hold
exactly the rows of the checkpoint, whatever a killed process left.
"""

import csv
import io
import math
import socket
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfrl.reporting.callbacks import Callback, Row
from tfrl.storage.files import make_folder, replacing


class CsvLog(Callback):
    def __init__(self, folder: Path) -> None:
        self._path = folder / "progress.csv"

    def on_train_begin(self, trainer: Any) -> None:
        self._columns = list(trainer.history)
        with replacing(self._path) as file:
            file.write(_lines([self._columns, *map(self._cells, trainer.history.rows())]))

    def on_iteration_end(self, trainer: Any, metrics: Row) -> None:
        if len(trainer.history) != len(self._columns):
            return self.on_train_begin(trainer)
        with self._path.open("ab") as file:
            file.write(_lines([self._cells(metrics)]))

    def _cells(self, row: Row) -> list[Any]:
        return ["" if math.isnan(value := row.get(name, math.nan)) else value for name in self._columns]


def _lines(rows: Iterable[list[Any]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode()


class TensorBoardLog(Callback):
    def __init__(self, folder: Path) -> None:
        self._folder = folder / "tensorboard"

    def on_train_begin(self, trainer: Any) -> None:
        make_folder(self._folder)
        for old in self._folder.glob("events.out.tfevents.*.tfrl"):
            old.unlink()
        name = f"events.out.tfevents.{time.time():.6f}.{socket.gethostname()}.tfrl"
        self._writer = tf.io.TFRecordWriter(str(self._folder / name))
        self._began = time.time() - (trainer.history.latest("time/elapsed") or 0)
        events = tf.compat.v1
        self._write(events.Event(wall_time=self._began, file_version="brain.Event:2"))
        # This makes a TensorBoard that is already running drop what it read from the old file.
        self._write(events.Event(wall_time=self._began, session_log=events.SessionLog(status=events.SessionLog.START)))
        for row in trainer.history.rows():
            self.on_iteration_end(trainer, row)

    def on_iteration_end(self, trainer: Any, metrics: Row) -> None:
        event = tf.compat.v1.Event(wall_time=self._began + metrics["time/elapsed"], step=int(metrics["steps"]))
        for name, value in metrics.items():
            if name != "steps" and not math.isnan(value):
                event.summary.value.add(tag=name, simple_value=value)
        self._write(event)

    def on_train_end(self, trainer: Any) -> None:
        self._writer.close()

    def _write(self, event: Any) -> None:
        self._writer.write(event.SerializeToString())
        self._writer.flush()
