"""Metrics, recorded from inside compiled loops as easily as from Python."""

import contextlib
import math
import numbers
from collections.abc import Iterator, Mapping

import numpy as np
import tensorflow as tf

from tfrl.common.errors import NumericalError, UsageError
from tfrl.common.types import Scalar
from tfrl.common.variables import read, write
from tfrl.reporting.totals import Total, Totals, merge_totals

#: The most names that compiled code can record.
CAPACITY = 128
_NOTHING_RECORDED = np.outer([0, 0, -np.inf], np.ones(CAPACITY)).astype(np.float32)


class Recorder:
    """Keeps the mean of each name since the last logged row, or the extreme of a `max_` or `min_` name."""

    def __init__(self) -> None:
        self.totals: Totals = {}
        self._columns: dict[str, int] = {}
        #: What compiled code has recorded, with a column for each name. The rows are sums, counts and maxima, and
        #: `min_` values are negated. One variable costs a compiled call far less than one for each name.
        self._running = tf.Variable(_NOTHING_RECORDED, trainable=False)
        self._variables = [self._running]

    @contextlib.contextmanager
    def separately(self) -> Iterator[None]:
        """What is traced within this records into a second variable, so that it can run beside other compiled code."""
        if len(self._variables) == 1:
            self._variables.append(tf.Variable(_NOTHING_RECORDED, trainable=False))
        self._running = self._variables[1]
        try:
            yield
        finally:
            self._running = self._variables[0]

    def record(self, metrics: Mapping[str, Scalar]) -> None:
        check_scalars(metrics)
        if tf.executing_eagerly():
            self.totals = merge_totals(
                self.totals, {name: Total(np.asarray(x).item(), 1.0) for name, x in metrics.items()}
            )
        else:
            self._record_in_graph(metrics)

    def flush(self, steps: int) -> None:
        """Move what compiled code has recorded into `totals`, and raise if a loss or a gradient was not finite."""
        if self._columns:
            self.totals = merge_totals(self.totals, *map(self._take_totals, self._variables))
        losses = {name: total for name, total in self.totals.items() if name.endswith(("loss", "grad_norm"))}
        if faults := [name for name, total in losses.items() if not math.isfinite(total.value)]:
            self.totals = {}
            raise NumericalError(
                f"{', '.join(faults)} became NaN or infinite in the update at step {steps:,}. The last checkpoint "
                "is untouched. Lower the learning rate, or set run_eagerly=True to find the cause."
            )

    def _record_in_graph(self, metrics: Mapping[str, Scalar]) -> None:
        columns = [self._columns.setdefault(name, len(self._columns)) for name in metrics]
        if len(self._columns) > CAPACITY:
            raise UsageError(f"Compiled code can log at most {CAPACITY} metrics.")
        values = tf.zeros(CAPACITY)
        for column, (name, value) in zip(columns, metrics.items(), strict=True):
            scalar = tf.reshape(tf.cast(value, tf.float32), [])
            values = tf.where(np.arange(CAPACITY) == column, -scalar if name.startswith("min_") else scalar, values)
        values = tf.stop_gradient(values)
        is_recorded = np.isin(np.arange(CAPACITY), columns)
        added = self._running + tf.stack([values, is_recorded.astype(np.float32), tf.zeros(CAPACITY)])
        is_a_maximum = np.outer([False, False, True], is_recorded)
        self._running.assign(tf.where(is_a_maximum, tf.maximum(added, values), added))

    def _take_totals(self, variable: tf.Variable) -> Totals:
        sums, counts, maxima = read(variable).tolist()
        write(variable, _NOTHING_RECORDED)
        totals = {}
        for name, column in self._columns.items():
            if not counts[column]:
                continue
            if name.startswith("max_"):
                totals[name] = Total(maxima[column], counts[column])
            elif name.startswith("min_"):
                totals[name] = Total(-maxima[column], counts[column])
            else:
                totals[name] = Total(sums[column], counts[column])
        return totals


def check_scalars(metrics: object) -> None:
    if not isinstance(metrics, Mapping):
        raise UsageError(f"Metrics, such as those that update returns, must be a dict, not {type(metrics).__name__}.")
    for name, value in metrics.items():
        if not hasattr(value, "shape") and not isinstance(value, numbers.Real):
            raise UsageError(f"The metric {name!r} must be a number, not {value!r}.")
        shape = getattr(value, "shape", ())
        if math.prod(shape) != 1:
            raise UsageError(f"The metric {name!r} has shape {tuple(shape)}. Make it a scalar, as batch.mean does.")
