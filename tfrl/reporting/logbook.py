"""What has happened since the last logged row, and the rows so far."""

import dataclasses
import time
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from tfrl.common.errors import suggestion
from tfrl.common.messages import notice
from tfrl.common.types import Scalar, State
from tfrl.distributed.communicator import Communicator
from tfrl.envs.infos import InfoColumn
from tfrl.envs.scores import EpisodeResult
from tfrl.reporting.columns import check_own_column
from tfrl.reporting.evaluation import Played, episode_metrics, info_totals
from tfrl.reporting.history import History, Row
from tfrl.reporting.recorder import Recorder, check_scalars
from tfrl.reporting.totals import Total, Totals, logged_values, merge_totals


@dataclasses.dataclass
class PendingRow:
    """One rank's share of the next row."""

    episodes: list[EpisodeResult] = dataclasses.field(default_factory=list)
    #: Those of `log_info` and of `Trainer.log`, under their columns' names.
    infos: Totals = dataclasses.field(default_factory=dict)
    metrics: Totals = dataclasses.field(default_factory=dict)


class Logbook:
    """Makes rows that cover all ranks. `info_keys` are those of the setting `log_info`."""

    def __init__(self, communicator: Communicator, info_keys: Sequence[str]) -> None:
        self.history = History()
        self.recorder = Recorder()
        #: Whether a run is passing its rows on to logs.
        self.is_in_use = False
        self._communicator = communicator
        self._info_keys = info_keys
        #: The keys of `log_info` that have not had a number yet, and all the keys that `info` has had.
        self._missing_info_keys = set(info_keys)
        self._seen_info_keys: set[str] = set()
        self._start_row()
        self.start_clock()

    @property
    def logged_steps(self) -> int:
        return int(self.history.latest("steps") or 0)

    def start_clock(self) -> None:
        """Continue the elapsed time from the last row, leaving out the pause since."""
        self._began = time.monotonic() - (self.history.latest("time/elapsed") or 0)

    def add_seconds(self, collect: float = 0.0, update: float = 0.0) -> None:
        self._collect_seconds += collect
        self._update_seconds += update

    def add_episodes(self, results: Iterable[EpisodeResult]) -> None:
        self._pending.episodes += results

    def add_infos(self, infos: Mapping[str, InfoColumn], keys: set[str]) -> None:
        """Take in a rollout's numeric `info`, and the keys of any entries, numeric or not."""
        self._seen_info_keys |= keys
        totals = info_totals({key: infos[key] for key in self._info_keys if key in infos})
        self._pending.infos = merge_totals(self._pending.infos, totals)
        self._missing_info_keys -= {name.removeprefix("info/") for name in totals}

    def add_columns(self, values: Mapping[str, Scalar]) -> None:
        """Take in the user's own."""
        check_scalars(values)
        for name in values:
            check_own_column(name)
        totals = {name: Total(float(np.asarray(value).item()), 1.0) for name, value in values.items()}
        self._pending.infos = merge_totals(self._pending.infos, totals)

    def close_row(self, steps: int, evaluation: Played | None) -> Row:
        """Add a row to the history, and start on the next. Every rank calls this, and gets the same row."""
        busy_seconds = self._collect_seconds + self._update_seconds
        times = {
            "collect": self._collect_seconds,
            "update": self._update_seconds,
            "elapsed": time.monotonic() - self._began,
            "steps_per_second": (steps - self.logged_steps) / busy_seconds if busy_seconds else np.nan,
        }
        pending = self._pending_of_all_ranks()
        groups = {
            "episode": episode_metrics(pending.episodes),
            "time": times,
            "eval": {} if evaluation is None else evaluation.metrics(),
            "train": logged_values(pending.metrics),
        }
        row: Row = {"steps": steps}
        for group, metrics in groups.items():
            row |= {f"{group}/{name}": float(value) for name, value in metrics.items()}
        row = self._communicator.broadcast(row | logged_values(pending.infos))
        self.history.append(row)
        self._start_row()
        if "episode/count" in row:  # by now, a key that comes only at an episode's end has come
            self.warn_of_missing_infos()
        return row

    def amend_row(self) -> Row:
        """Add to the last row what callbacks have recorded or logged since it was closed, and return that."""
        if not self._communicator.sum(len(self.recorder.totals) + len(self._pending.infos)):
            return {}
        shares = self._communicator.gather_all((self.recorder.totals, self._pending.infos))
        recorded, logged = (logged_values(merge_totals(*totals)) for totals in zip(*shares, strict=True))
        additions = {f"train/{name}": float(value) for name, value in recorded.items()} | logged
        self.history.amend(additions)
        self.recorder.totals = {}
        self._pending.infos = {}
        return additions

    def warn_of_missing_infos(self) -> None:
        """Tell the user, once, of each key of `log_info` that no rank has had a number for."""
        missing = [key for key in sorted(self._missing_info_keys) if f"info/{key}" not in self.history]
        self._missing_info_keys = set()
        if self._communicator.rank > 0:
            return
        for key in missing:
            if key in self._seen_info_keys:
                notice(f"log_info: info[{key!r}] has not been numeric for each environment, so it is not logged.")
            else:
                advice = suggestion(key, sorted(self._seen_info_keys))
                notice(f"log_info: no info has had the key {key!r} so far.{advice}")

    def state(self) -> State:
        """Every rank calls this. Rank 0 gets the history, and all ranks' share of the next row."""
        history = {name: np.array(column) for name, column in self.history.items()}
        return {"history": history} | vars(self._pending_of_all_ranks())

    def load_state(self, state: State) -> None:
        self.history.clear()
        self.history.update({name: column.tolist() for name, column in state["history"].items()})
        self._start_row()
        if self._communicator.rank == 0:
            self._pending.episodes = [EpisodeResult(*fields) for fields in state["episodes"]]
            self._pending.infos = {name: Total(*fields) for name, fields in state["infos"].items()}
            self.recorder.totals = {name: Total(*fields) for name, fields in state["metrics"].items()}

    def _start_row(self) -> None:
        self._pending = PendingRow()
        self.recorder.totals = {}
        self._collect_seconds = 0.0
        self._update_seconds = 0.0

    def _pending_of_all_ranks(self) -> PendingRow:
        """On rank 0. Elsewhere it is empty."""
        shares = self._communicator.gather(dataclasses.replace(self._pending, metrics=self.recorder.totals))
        return PendingRow(
            [result for share in shares for result in share.episodes],
            merge_totals(*(share.infos for share in shares)),
            merge_totals(*(share.metrics for share in shares)),
        )
