"""Dividing a stored replay among more rings, for a run that resumes with more environments."""

import numpy as np

from tfrl.common.large_arrays import Disposable, move_records
from tfrl.common.types import State


def regroup(rings: list[State], count: int, capacity: int) -> list[State]:
    """The state of a `ReplayBuffer`, as `count` rings of `capacity`."""
    total = sum(len(ring["records"]) for ring in rings)
    written = [ring["written"] for ring in rings]
    info_keys = set.intersection(*(set(ring["infos"]) for ring in rings))
    regrouped = []
    for index in range(count):
        # Each piece also takes the first record of the next, as the next observation of its last step.
        stop = min(total * (index + 1) // count + 1, total)
        start = max(total * index // count, stop - capacity)
        records = _piece([ring["records"] for ring in rings], written, start, stop)
        records["live"][-1:] = False
        if "priority" in (records.dtype.names or ()):
            records["priority"][-1:] = 0
        if "since" in (records.dtype.names or ()):
            _keep_episodes_within(records)
        infos = {key: _piece([ring["infos"][key] for ring in rings], written, start, stop) for key in info_keys}
        regrouped.append({"records": records, "written": len(records), "infos": infos})
    return regrouped


def _piece(arrays: list[np.ndarray], written: list[int], start: int, stop: int) -> np.ndarray:
    """A slice of the rings' arrays, as if they lay end to end, each from its oldest entry."""
    dtype = np.result_type(*arrays)
    piece = np.frombuffer(Disposable.of_size((stop - start) * dtype.itemsize), dtype, stop - start)
    position = 0
    for array, count in zip(arrays, written, strict=True):
        oldest = count % max(len(array), 1)
        for segment in (array[oldest:], array[:oldest]):
            wanted = segment[max(start - position, 0) : max(stop - position, 0)]
            move_records(piece[max(position - start, 0) :], wanted)
            position += len(segment)
    return piece


def _keep_episodes_within(records: np.ndarray) -> None:
    """Count `since` and `until` again, so that no goal comes from outside these records."""
    positions = np.arange(len(records))
    final_positions = np.where(records["live"], len(records), positions)
    next_final = np.minimum.accumulate(final_positions[::-1])[::-1]
    first_positions = np.where(np.roll(records["live"], 1), 0, positions)
    latest_first = np.maximum.accumulate(first_positions)
    records["since"] = positions - latest_first
    records["until"] = next_final - positions
