"""Python numbers that a trace keeps at their first value, and noticing when they change."""

import contextlib
import contextvars
import copy
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import tensorflow as tf

from tfrl.common.errors import UsageError


class _Read(NamedTuple):
    owner: object
    name: str
    value: object

    def has_changed(self) -> bool:
        return not are_equal(self.value, getattr(self.owner, self.name))


#: While a function is being traced: its first read of each attribute, by the owner's id and the name.
_reads: contextvars.ContextVar[dict[tuple[int, str], _Read] | None] = contextvars.ContextVar("reads", default=None)


class WatchedAttributes:
    """Makes an object report the numeric attributes that are read from it during a trace."""

    if not TYPE_CHECKING:  # a type checker would take any misspelt attribute for a valid one

        def __getattribute__(self, name: str) -> object:
            value = super().__getattribute__(name)
            reads = _reads.get()
            if (
                reads is not None
                and (id(self), name) not in reads
                and _is_numeric(value)
                and not tf.executing_eagerly()
            ):
                reads[id(self), name] = _Read(self, name, copy.deepcopy(value))
            return value


class TracedConstants:
    """The numbers, such as `self.steps`, that one trace read from `WatchedAttributes`."""

    def __init__(self) -> None:
        self._reads: list[_Read] = []

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        reads: dict[tuple[int, str], _Read] = {}
        token = _reads.set(reads)
        try:
            yield
        finally:
            _reads.reset(token)
        # One that the trace itself changed, such as a count of traces, is no input.
        self._reads = [read for read in reads.values() if not read.has_changed()]

    def check(self) -> None:
        for read in self._reads:
            if read.has_changed():
                raise UsageError(
                    f"A compiled hook reads self.{read.name}, which has changed, but the hook still has its first "
                    "value. Use batch.progress, or keep the value in a tf.Variable made in build() and assign to that."
                )


def are_equal(first: object, second: object) -> bool:
    """Whether two numbers or arrays, or containers of them, have the same values."""
    if isinstance(first, dict) and isinstance(second, dict):
        return are_equal(list(first.values()), list(second.values()))
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return len(first) == len(second) and all(map(are_equal, first, second))
    return first is second or np.array_equal(first, second)  # type: ignore[arg-type]


def _is_numeric(value: object) -> bool:
    """Whether `value` is a number or an array, or a container of nothing else."""
    if isinstance(value, dict | list | tuple):
        items = value.values() if isinstance(value, dict) else value
        return bool(value) and all(map(_is_numeric, items))
    return isinstance(value, bool | int | float | np.number | np.ndarray)
