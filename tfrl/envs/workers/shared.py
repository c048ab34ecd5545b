"""The arrays through which the trainer and its workers exchange a step."""

import math
import mmap
import tempfile
from typing import IO, NamedTuple, Self

import numpy as np

from tfrl.common.types import Arrays
from tfrl.envs.observations import ArraySpec
from tfrl.envs.spaces import Layout

#: Each array starts at a multiple of a cache line's bytes.
ALIGNMENT = 64
#: The entries of a process's turn: the environment that it is working on, and when it began that.
TURN_ENV = 0
TURN_BEGAN = 1


class SharedLayout(NamedTuple):
    observations: list[ArraySpec]
    actions: list[ArraySpec]
    rewards: ArraySpec
    #: Each process's turn, in a cache line of its own.
    turns: ArraySpec


class SharedView(NamedTuple):
    """One worker's part of the arrays."""

    arrays: "SharedArrays"
    rows: slice
    number: int

    @property
    def observations(self) -> Arrays:
        return [array[self.rows] for array in self.arrays.observations]

    @property
    def actions(self) -> Arrays:
        return [array[self.rows] for array in self.arrays.actions]

    @property
    def rewards(self) -> np.ndarray:
        return self.arrays.rewards[self.rows]

    @property
    def turn(self) -> memoryview:
        """Single numbers are written quicker here than into an array."""
        return self.arrays.turns[self.number].data


class SharedArrays:
    """They lie in a mapped file that has no name, so nothing is left behind when the processes are killed."""

    def __init__(self, layout: SharedLayout, file: IO[bytes]) -> None:
        self.layout = layout
        self.file = file
        specs = [*layout.observations, *layout.actions, layout.rewards, layout.turns]
        offsets = np.cumsum([0, *map(_padded_bytes, specs)]).tolist()
        file.truncate(offsets[-1])
        memory = mmap.mmap(file.fileno(), offsets[-1])
        arrays = [np.ndarray(*spec, memory, offset) for spec, offset in zip(specs, offsets, strict=False)]
        *parts, self.rewards, self.turns = arrays
        self.observations = parts[: len(layout.observations)]
        self.actions = parts[len(layout.observations) :]

    @classmethod
    def create(cls, observations: list[ArraySpec], actions: Layout, processes: int) -> Self:
        rows = observations[0].shape[0]
        layout = SharedLayout(
            observations=observations,
            actions=[ArraySpec((rows, *part.shape), part.action_dtype) for part in actions.parts],
            rewards=ArraySpec((rows,), np.dtype(float)),
            turns=ArraySpec((processes, ALIGNMENT // 8), np.dtype(float)),
        )
        return cls(layout, tempfile.TemporaryFile())

    def view(self, rows: slice, number: int) -> SharedView:
        return SharedView(self, rows, number)

    def __del__(self) -> None:
        self.file.close()


def _padded_bytes(spec: ArraySpec) -> int:
    return math.ceil(math.prod(spec.shape) * spec.dtype.itemsize / ALIGNMENT) * ALIGNMENT
