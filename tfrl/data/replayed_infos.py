"""The numeric `info` of replayed steps, which goal environments need to compute rewards."""

from collections.abc import Mapping

import numpy as np

from tfrl.common.large_arrays import move_records, sparse_zeros
from tfrl.envs.infos import InfoColumn, as_dicts


class InfoStore:
    """An array for each key, made when the key first appears. A step need not have every key."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._columns: dict[str, np.ndarray] = {}

    def write(self, slots: np.ndarray, infos: Mapping[str, InfoColumn]) -> None:
        """Store columns of `[steps, ...]`. Values of another shape than the key's first are left out."""
        for column in self._columns.values():
            column["present"][slots] = False
        for key, (values, present) in infos.items():
            if key not in self._columns or self._columns[key]["value"].shape[1:] == values.shape[1:]:
                column = self._column(key, values)
                column["value"][slots] = values
                column["present"][slots] = present

    def read(self, slots: np.ndarray) -> np.ndarray:
        """An object array with the dict of each slot."""
        entries = {key: column[slots] for key, column in self._columns.items()}
        return as_dicts({key: InfoColumn(each["value"], each["present"]) for key, each in entries.items()}, len(slots))

    def state(self, first: int, count: int) -> dict[str, np.ndarray]:
        return {key: column[first : first + count] for key, column in self._columns.items()}

    def load_state(self, first: int, state: dict[str, np.ndarray]) -> None:
        for key, entries in state.items():
            move_records(self._column(key, entries["value"])[first:], entries)

    def _column(self, key: str, values: np.ndarray) -> np.ndarray:
        """The key's column, widened if `values` need a larger dtype."""
        old = self._columns.get(key)
        dtype = values.dtype if old is None else np.result_type(old["value"], values)
        record = np.dtype([("value", dtype, values.shape[1:]), ("present", "?")])
        self._columns[key] = sparse_zeros(self._size, record) if old is None else old.astype(record, copy=False)
        return self._columns[key]
