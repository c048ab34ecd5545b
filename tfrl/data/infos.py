"""The numeric `info` of replayed steps, which goal environments need to compute rewards."""

import numpy as np

from tfrl.common.large_arrays import move_records, sparse_zeros
from tfrl.common.types import Info


class InfoStore:
    """An array for each key, made when the key first appears. A step need not have every key."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._columns: dict[str, np.ndarray] = {}

    def write(self, slots: np.ndarray, infos: list[Info]) -> None:
        for column in self._columns.values():
            column["present"][slots] = False
        for key in {key for info in infos for key in info if isinstance(key, str)}:
            steps = [step for step, info in enumerate(infos) if key in info]
            values = [np.asarray(infos[step][key]) for step in steps]
            shape = self._columns[key]["value"].shape[1:] if key in self._columns else values[0].shape
            if all(value.shape == shape for value in values):
                stacked = np.array(values)
                column = self._column(key, stacked)
                column["value"][slots[steps]] = stacked
                column["present"][slots[steps]] = True

    def read(self, slots: np.ndarray) -> np.ndarray:
        """An object array with the dict of each slot."""
        infos: list[Info] = [{} for _ in range(len(slots))]
        for key, column in self._columns.items():
            entries = column[slots]
            values = entries["value"].tolist() if entries["value"].ndim == 1 else entries["value"]
            for info, value, present in zip(infos, values, entries["present"].tolist(), strict=True):
                if present:
                    info[key] = value
        return np.fromiter(infos, object, len(infos))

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
