"""The numbers in `info`: read at each step, and then stacked into an array for each key."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tfrl.common.types import Info
from tfrl.envs.scores import numeric_copy

#: A key with one row and its value, or with an array of rows and their values. `None` only says that the key exists.
InfoEntry = tuple[str, int | np.ndarray, object]


class InfoColumn(NamedTuple):
    """One key of `info` at each step of a rollout, as `[environment, time, ...]`."""

    values: np.ndarray
    #: Where `info` had the key.
    present: np.ndarray


class InfoReader:
    """Reads the numeric entries under some `keys`, or under all if that is `None`. It reports each other key once."""

    def __init__(self, keys: tuple[str, ...] | None) -> None:
        self.is_needed = keys != ()
        self._keys = keys
        self._reported: set[str] = set()

    def read_row(self, row: int, info: Info | None) -> list[InfoEntry]:
        entries: list[InfoEntry] = []
        for key, value in (info or {}).items():
            if (
                self._wants(key)
                and (number := value if type(value) in (bool, float) else numeric_copy(value)) is not None
            ):
                entries.append((key, row, number))
            else:
                entries += self._report_once(key)
        return entries

    def read_batch(self, info: Info, rows: np.ndarray) -> list[InfoEntry]:
        """From a vector environment's `info`, where the mask `rows` is true."""
        entries: list[InfoEntry] = []
        for key, values in info.items():
            is_presence_mask = isinstance(key, str) and key.startswith("_") and key[1:] in info
            if is_presence_mask:
                continue
            if self._wants(key) and is_numeric_column(values, len(rows)):
                present = np.flatnonzero(rows & info.get(f"_{key}", True))
                entries += [(key, present, values[present])] if len(present) else []
            else:
                entries += self._report_once(key)
        return entries

    def _wants(self, key: object) -> bool:
        return isinstance(key, str) and (self._keys is None or key in self._keys)

    def _report_once(self, key: object) -> list[InfoEntry]:
        if not isinstance(key, str) or key in self._reported:
            return []
        self._reported.add(key)
        return [(key, 0, None)]


def is_numeric_column(values: object, rows: int) -> bool:
    """Whether `values` is an array of numbers with an entry for each row."""
    return isinstance(values, np.ndarray) and values.dtype.kind in "biuf" and values.shape[:1] == (rows,)


def stack_entries(entries: Sequence[tuple[int, InfoEntry]], rows: int, length: int) -> dict[str, InfoColumn]:
    """Columns from entries and their times. A key whose values differ in shape keeps the mean of each."""
    by_key: dict[str, list[tuple[int, int | np.ndarray, np.ndarray]]] = {}
    for time, (key, row, value) in entries:
        if value is not None:
            by_key.setdefault(key, []).append((time, row, np.asarray(value)))
    return {key: _stack(values, rows, length) for key, values in by_key.items()}


def _stack(entries: list[tuple[int, int | np.ndarray, np.ndarray]], rows: int, length: int) -> InfoColumn:
    shapes = {value.shape[np.ndim(row) :] for _, row, value in entries}
    if len(shapes) > 1:
        entries = [(time, row, value.reshape(*np.shape(row), -1).mean(-1)) for time, row, value in entries]
        shapes = {()}
    dtype = np.result_type(*{value.dtype for _, _, value in entries})
    column = InfoColumn(np.zeros((rows, length, *shapes.pop()), dtype), np.zeros((rows, length), bool))
    for time, row, value in entries:
        column.values[row, time] = value
        column.present[row, time] = True
    return column


def join_rows(shares: Sequence[Mapping[str, InfoColumn]], row_counts: Sequence[int]) -> dict[str, InfoColumn]:
    """The columns of rollouts of one length, as those of one rollout with all their rows."""
    joined = {}
    for key in sorted({key for share in shares for key in share}):
        example = next(share[key] for share in shares if key in share)
        pieces = []
        for share, rows in zip(shares, row_counts, strict=True):
            if key in share and share[key].values.shape[2:] == example.values.shape[2:]:
                pieces.append(share[key])
            else:
                pieces.append(InfoColumn(*(np.zeros((rows, *array.shape[1:]), array.dtype) for array in example)))
        joined[key] = InfoColumn(*map(np.concatenate, zip(*pieces, strict=True)))
    return joined


def as_dicts(columns: Mapping[str, InfoColumn], count: int) -> np.ndarray:
    """An object array with the `info` of each step, from columns of `[count, ...]`."""
    infos: list[Info] = [{} for _ in range(count)]
    for key, (values, present) in columns.items():
        entries = values.tolist() if values.ndim == 1 else values
        for info, value, is_present in zip(infos, entries, present.tolist(), strict=True):
            if is_present:
                info[key] = value
    return np.fromiter(infos, object, count)


def select(columns: Mapping[str, InfoColumn], mask: np.ndarray) -> dict[str, InfoColumn]:
    """Columns of `[steps, ...]`, for the steps of a rollout where `mask` is true."""
    return {key: InfoColumn(values[mask], present[mask]) for key, (values, present) in columns.items()}
