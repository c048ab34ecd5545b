"""Where logged rows go."""

from pathlib import Path
from typing import Protocol

from tfrl.config.base import Config
from tfrl.config.stored.encoding import encode_algorithm, encode_config
from tfrl.reporting.csv_log import CsvLog
from tfrl.reporting.history import History, Row
from tfrl.reporting.tensorboard_log import TensorBoardLog
from tfrl.reporting.tracker_log import TrackerLog


class Log(Protocol):
    """A destination of rows. Only rank 0 has any, and each lasts for one call of `train`."""

    def open(self, history: History) -> None:
        """Start from the rows so far. After a resume, drop any later rows that a killed process left."""

    def append(self, row: Row) -> None:
        """The history has gained this row."""

    def amend(self, additions: Row) -> None:
        """The history's last row has gained these metrics."""

    def add_export(self, folder: Path) -> None:
        """The run has ended, and this is its SavedModel."""

    def close(self) -> None: ...


def folder_logs(folder: Path, trainer_class: type, config: Config) -> list[Log]:
    """The logs of a run that has a folder."""
    logs: list[Log] = [CsvLog(folder), TensorBoardLog(folder)]
    if config.track is not None:
        logs.append(TrackerLog(config.track, folder, {"algo": encode_algorithm(trainer_class)} | encode_config(config)))
    return logs
