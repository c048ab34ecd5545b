"""Metrics, gathered from inside compiled loops as easily as from Python."""

import math
import numbers
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.common.errors import NumericalError, UsageError
from tfrl.common.variables import read, write

CAPACITY = 128
_EMPTY = np.outer([0, 0, -np.inf], np.ones(CAPACITY)).astype(np.float32)
_EXTREMES: dict[str, Callable[[list[float]], float]] = {"max_": max, "min_": min}
Totals = dict[str, tuple[float, float]]


class Recorder:
    """Keeps the mean of each name since the last logged row, or the extreme of a `max_` or `min_` name."""

    def __init__(self) -> None:
        self.totals: Totals = {}
        self._slots: dict[str, int] = {}
        #: Rows: sums, counts, maxima (`min_` values are negated).
        #: One variable costs a compiled call far less than one for each name.
        self._running = tf.Variable(_EMPTY, trainable=False)

    def record(self, metrics: Mapping[str, Any]) -> None:
        for name, value in metrics.items():
            if not hasattr(value, "shape") and not isinstance(value, numbers.Real):
                raise UsageError(f"The metric {name!r} must be a number, not {value!r}.")
            shape = getattr(value, "shape", ())
            if len(shape) and math.prod(shape) != 1:
                raise UsageError(f"The metric {name!r} has shape {tuple(shape)}. Make it a scalar, as batch.mean does.")
        if tf.executing_eagerly():
            self.totals = merged([self.totals, {name: (np.asarray(x).item(), 1.0) for name, x in metrics.items()}])
            return
        slots = [self._slots.setdefault(name, len(self._slots)) for name in metrics]
        if len(self._slots) > CAPACITY:
            raise UsageError(f"Compiled code can log at most {CAPACITY} metrics.")
        sums, present = tf.zeros(CAPACITY), np.isin(np.arange(CAPACITY), slots)
        for slot, (name, value) in zip(slots, metrics.items(), strict=True):
            value = tf.reshape(tf.cast(value, tf.float32), [])
            sums = tf.where(np.arange(CAPACITY) == slot, -value if name.startswith("min_") else value, sums)
        sums = tf.stop_gradient(sums)
        added = self._running + tf.stack([sums, present.astype(np.float32), tf.zeros(CAPACITY)])
        self._running.assign(tf.where(np.outer([0, 0, 1], present) > 0, tf.maximum(added, sums), added))

    def settle(self, steps: int) -> None:
        """Take in what compiled code has recorded, and raise if a loss or a gradient was not finite."""
        if self._slots:
            sums, counts, maxima = read(self._running).tolist()
            write(self._running, _EMPTY)
            fresh = {
                name: ({"max_": maxima[slot], "min_": -maxima[slot]}.get(name[:4], sums[slot]), counts[slot])
                for name, slot in self._slots.items()
                if counts[slot]
            }
            self.totals = merged([self.totals, fresh])
        faults = [n for n, (x, _) in self.totals.items() if n.endswith(("loss", "grad_norm")) and not math.isfinite(x)]
        if faults:
            self.totals = {}
            raise NumericalError(
                f"{', '.join(faults)} became NaN or infinite in the update at step {steps:,}. The last checkpoint "
                "is untouched. Lower the learning rate, or set run_eagerly=True to find the cause."
            )


def merged(many: list[Totals]) -> Totals:
    result: Totals = {}
    for totals in many:
        for name, (value, count) in totals.items():
            if name in result:
                before, earlier = result[name]
                value, count = (_EXTREMES.get(name[:4], sum)([before, value]), earlier + count)
            result[name] = (value, count)
    return result


def figures(totals: Totals) -> dict[str, float]:
    return {name: value if name[:4] in _EXTREMES else value / count for name, (value, count) in totals.items()}
