"""Sending a run to a tracker, which can neither slow training nor stop it."""

import json
import math
import queue
import threading
from collections.abc import Mapping
from pathlib import Path

from tfrl.common.files import replacing
from tfrl.common.messages import notice
from tfrl.common.types import Json
from tfrl.reporting.history import History, Row
from tfrl.reporting.trackers import Tracker, open_tracker

#: Rows are sent together, at most this often. After a failure they wait for longer.
SEND_SECONDS = 2.0
RETRY_SECONDS = 60.0
#: How long the end of training waits for the tracker.
CLOSING_SECONDS = 120.0


class TrackerLog:
    """A `Log` with a thread of its own.

    A file in the run folder has the tracked run's id, and how far it has got. So a resume continues that run, and
    first sends whatever it lacks.
    """

    def __init__(self, name: str, folder: Path, settings: Mapping[str, Json]) -> None:
        self._name = name
        self._folder = folder
        self._settings = settings
        self._note_path = folder / f"{name}.json"
        self._rows: queue.SimpleQueue[Row] = queue.SimpleQueue()
        self._export: Path | None = None
        self._is_closing = threading.Event()
        self._thread = threading.Thread(target=self._work, daemon=True)
        # Only the thread uses these.
        self._tracker: Tracker | None = None
        self._unsent: list[Row] = []
        self._has_failed = False

    def open(self, history: History) -> None:
        self._history = history
        self._earlier_rows = list(history.rows())
        self._thread.start()

    def append(self, row: Row) -> None:
        self._rows.put(dict(row))

    def amend(self, additions: Row) -> None:
        self._rows.put({"steps": self._history["steps"][-1]} | additions)

    def add_export(self, folder: Path) -> None:
        self._export = folder

    def close(self) -> None:
        self._is_closing.set()
        self._thread.join(CLOSING_SECONDS)
        if self._thread.is_alive():
            notice(f"{self._name} does not answer. The next resume sends what it lacks.")

    def _work(self) -> None:
        while not self._is_closing.is_set():
            has_worked = self._try_to_send(is_last=False)
            self._is_closing.wait(SEND_SECONDS if has_worked else RETRY_SECONDS)
        self._try_to_send(is_last=True)

    def _try_to_send(self, is_last: bool) -> bool:
        try:
            tracker = self._tracker or self._connect()
            self._send_rows(tracker)
            if is_last:
                if self._export is not None:
                    tracker.send_export(self._export)
                tracker.close()
        except Exception as error:  # each tracker has many kinds of its own
            if not self._has_failed:
                notice(f"{self._name} failed, which does not stop training. It will be tried again. ({error})")
            self._has_failed = True
            return False
        return True

    def _connect(self) -> Tracker:
        note = json.loads(self._note_path.read_bytes()) if self._note_path.exists() else {}
        self._tracker = open_tracker(self._name, self._folder, note.get("run_id"), self._settings)
        self._sent_steps: float = note.get("steps", 0)
        self._write_note(self._tracker)
        self._unsent = [row for row in self._earlier_rows if row["steps"] > self._sent_steps]
        return self._tracker

    def _send_rows(self, tracker: Tracker) -> None:
        while not self._rows.empty():
            row = self._rows.get()
            is_repeated = "time/elapsed" in row and row["steps"] <= self._sent_steps  # after a kill
            if not is_repeated:
                self._unsent.append(row)
        if not self._unsent:
            return
        tracker.send_rows([{name: x for name, x in row.items() if not math.isnan(x)} for row in self._unsent])
        self._sent_steps = max(self._sent_steps, self._unsent[-1]["steps"])
        self._unsent = []
        self._write_note(tracker)

    def _write_note(self, tracker: Tracker) -> None:
        with replacing(self._note_path) as file:
            file.write(json.dumps({"run_id": tracker.run_id, "steps": self._sent_steps}).encode())
