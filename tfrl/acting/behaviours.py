"""How the collector gets its actions."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from tfrl.acting.actors import Actor
from tfrl.common.types import Arrays
from tfrl.envs.group import Events
from tfrl.models.heads import Head

#: The fewest steps for which noise is drawn at once.
NOISE_BLOCK = 32


class Behaviour(Protocol):
    """An actor, and the noise that it acts with."""

    def choose_noise(self, rows: slice, time: int, active: np.ndarray | None, observations: Arrays) -> None:
        """Set the noise of one group's `rows` for their `observations`. Its `time` counts from 0 in each collection."""

    def act(self, inputs: Arrays) -> Arrays:
        """What an actor returns for the `inputs` of all rows, with that noise."""

    def episodes_ended(self, rows: np.ndarray, first_env: int, events: Events) -> None:
        """These rows' episodes have ended, or been cut, in the `events` of the group that begins at `first_env`."""


class RowGenerators:
    """The generator of each row's noise. A vector environment's rows share one, which draws for them all at once."""

    def __init__(self, generators: Sequence[np.random.Generator], rows: int) -> None:
        self.rows = rows
        self._generators = generators

    def of_row(self, row: int) -> np.random.Generator:
        return self._generators[row % len(self._generators)]

    def draw(self, function: Callable[[np.random.Generator, int], np.ndarray], steps: int, rows: slice) -> np.ndarray:
        """`[step, row, ...]`, where `function(generator, count)` draws `[count, ...]`."""
        if len(self._generators) == self.rows:
            return np.stack([function(generator, steps) for generator in self._generators[rows]], 1)
        values = function(self._generators[0], steps * self.rows)
        return values.reshape(steps, self.rows, *values.shape[1:])


class PolicySampling:
    """Samples the policy's distribution."""

    def __init__(self, actor: Actor, head: Head, generators: RowGenerators, steps: int, deterministic: bool) -> None:
        self._actor = actor
        self._head = head
        self._generators = generators
        self._deterministic = deterministic
        self._block = np.zeros((max(steps, NOISE_BLOCK), generators.rows, head.noise_size), np.float32)
        self._noise = self._block[0].copy()
        self._all_rows = slice(0, generators.rows)

    def choose_noise(self, rows: slice, time: int, active: np.ndarray | None, observations: Arrays) -> None:
        index = time % len(self._block)
        if index == 0 and not self._deterministic:
            self._block[:, rows] = self._generators.draw(self._head.draw, len(self._block), rows)
        if rows == self._all_rows:
            self._noise = self._block[index]
        else:
            self._noise[rows] = self._block[index, rows]

    def act(self, inputs: Arrays) -> Arrays:
        return self._actor([*inputs, self._noise])

    def episodes_ended(self, rows: np.ndarray, first_env: int, events: Events) -> None:
        pass


def active_among(rows: slice, active: np.ndarray | None) -> Sequence[int]:
    """The indices of a group's active rows."""
    return range(rows.start, rows.stop) if active is None else (rows.start + np.flatnonzero(active)).tolist()
