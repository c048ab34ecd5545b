"""Where logged rows go."""

from pathlib import Path
from typing import Protocol

from tfrl.reporting.csv_log import CsvLog
from tfrl.reporting.history import History, Row
from tfrl.reporting.tensorboard_log import TensorBoardLog


class Log(Protocol):
    """A destination of rows. Only rank 0 has any, and each lasts for one call of `train`."""

    def open(self, history: History) -> None:
        """Start from the rows so far. After a resume, drop any later rows that a killed process left."""

    def append(self, row: Row) -> None:
        """The history has gained this row."""

    def amend(self, additions: Row) -> None:
        """The history's last row has gained these metrics."""

    def close(self) -> None: ...


def folder_logs(folder: Path) -> list[Log]:
    """The logs of a run folder."""
    return [CsvLog(folder), TensorBoardLog(folder)]
