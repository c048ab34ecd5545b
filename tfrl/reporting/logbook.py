"""What has happened since the last logged row, and the rows so far."""

import dataclasses
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfrl.acting.episodes import Outcome, summarize
from tfrl.common.errors import suggestion
from tfrl.common.messages import notice
from tfrl.distributed.communicator import Communicator
from tfrl.reporting.callbacks import Row
from tfrl.reporting.history import History
from tfrl.reporting.recorder import Recorder, Totals, figures, merged


@dataclasses.dataclass
class Tally:
    """One rank's share of the next row."""

    outcomes: list[Outcome] = dataclasses.field(default_factory=list)
    infos: Totals = dataclasses.field(default_factory=dict)
    metrics: Totals = dataclasses.field(default_factory=dict)


class Logbook:
    def __init__(self, communicator: Communicator, info_keys: Sequence[str]) -> None:
        self.history, self.recorder = History(), Recorder()
        self.seconds = {"collect": 0.0, "update": 0.0}
        self._communicator, self._info_keys = communicator, info_keys
        self._tally = Tally()
        #: The keys of `log_info` that have not had a number yet, and all the keys that `info` has had.
        self._missing_infos, self._seen_infos = set(info_keys), set[str]()
        self.start_clock()

    @property
    def logged_steps(self) -> int:
        return int(self.history.latest("steps") or 0)

    def start_clock(self) -> None:
        """Go on counting from the last row, leaving out the time since."""
        self._began = time.monotonic() - (self.history.latest("time/elapsed") or 0)

    def add(self, outcomes: list[Outcome], infos: list[list[dict[str, Any]]], info_keys: set[object]) -> None:
        """Take in a rollout's finished episodes, each step's numeric `info`, and the keys of all of `info`."""
        self._tally.outcomes += outcomes
        if self._missing_infos:
            self._seen_infos |= {key for key in info_keys if isinstance(key, str)}
        for key in self._info_keys:
            if values := [np.mean(info[key]) for row in infos for info in row if key in info]:
                self._tally.infos = merged([self._tally.infos, {f"info/{key}": (float(np.sum(values)), len(values))}])
                self._missing_infos.discard(key)

    def close_row(self, steps: int, evaluation: list[Outcome] | None) -> Row:
        """Add a row that covers all ranks, and start on the next."""
        busy = sum(self.seconds.values())
        times = self.seconds | {"elapsed": time.monotonic() - self._began}
        times["steps_per_second"] = (steps - self.logged_steps) / busy if busy else np.nan
        tally = self._combined()
        groups = {
            "episode": summarize(tally.outcomes),
            "time": times,
            "eval": summarize(evaluation) if evaluation else {},
            "train": figures(tally.metrics),
        }
        row = {f"{group}/{name}": float(x) for group, members in groups.items() for name, x in members.items()}
        row = self._communicator.broadcast({"steps": steps} | row | figures(tally.infos))
        self.history.append(row)
        self._tally, self.recorder.totals, self.seconds = Tally(), {}, dict.fromkeys(self.seconds, 0.0)
        if "episode/count" in row:  # by now, a key that comes only at an episode's end has come
            self.name_missing_infos()
        return row

    def amend_row(self) -> Row:
        """Add to the last row what callbacks have recorded since it was closed, and return that."""
        if not self._communicator.sum(len(self.recorder.totals)):
            return {}
        totals = merged(self._communicator.gather_all(self.recorder.totals))
        additions = {f"train/{name}": float(value) for name, value in figures(totals).items()}
        self.history.amend(additions)
        self.recorder.totals = {}
        return additions

    def name_missing_infos(self) -> None:
        """Tell the user, once, of each key of `log_info` that no rank has had a number for."""
        missing, self._missing_infos = sorted(self._missing_infos), set()
        for key in missing if self._communicator.rank == 0 else ():
            if f"info/{key}" in self.history:
                continue
            if key in self._seen_infos:
                notice(f"log_info: info[{key!r}] has not been a number or a numeric array, so it is not logged.")
            else:
                notice(f"log_info: no info has had the key {key!r} so far.{suggestion(key, sorted(self._seen_infos))}")

    def state(self) -> dict[str, Any]:
        """On rank 0, the history and all ranks' share of the next row."""
        return {"history": {name: np.array(column) for name, column in self.history.items()}} | vars(self._combined())

    def load_state(self, state: dict[str, Any]) -> None:
        self.history.clear()
        self.history.update({name: column.tolist() for name, column in state["history"].items()})
        self._tally, self.recorder.totals = Tally(), {}
        if self._communicator.rank == 0:
            self._tally = Tally([Outcome(*outcome) for outcome in state["outcomes"]], state["infos"])
            self.recorder.totals = state["metrics"]

    def _combined(self) -> Tally:
        tallies = self._communicator.gather(dataclasses.replace(self._tally, metrics=self.recorder.totals))
        return Tally(
            [outcome for tally in tallies for outcome in tally.outcomes],
            merged([tally.infos for tally in tallies]),
            merged([tally.metrics for tally in tallies]),
        )
