"""TensorBoard's event file."""

import contextlib
import math
import socket
import time
from collections.abc import Iterator
from pathlib import Path

import tensorflow as tf

from tfrl.common.files import make_folder, writing
from tfrl.reporting.history import History, Row


class TensorBoardLog:
    """A `Log` that replaces its earlier event files when it opens."""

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
        wall_time = self._began + self._last_row["time/elapsed"]
        event = tf.compat.v1.Event(wall_time=wall_time, step=int(self._last_row["steps"]))
        for name, value in additions.items():
            if name != "steps" and not math.isnan(value):
                event.summary.value.add(tag=name, simple_value=value)
        self._write(event)

    def add_export(self, folder: Path) -> None:
        pass

    def close(self) -> None:
        with contextlib.suppress(tf.errors.OpError):  # every event is flushed, so its failure has been reported
            self._writer.close()

    def _write(self, event: tf.compat.v1.Event) -> None:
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
