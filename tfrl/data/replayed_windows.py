"""Cutting windows of consecutive steps out of a replay, for networks with memory."""

from typing import NamedTuple, Self

import numpy as np

from tfrl.data.rings import Rings
from tfrl.models.windows import Windows


class WindowPlaces(NamedTuple):
    """Where some windows lie. Each is part of one episode, and is padded to `size` by repeating its last step."""

    rings: np.ndarray
    firsts: np.ndarray
    lengths: np.ndarray
    size: int

    @classmethod
    def around(
        cls, store: Rings, rings: np.ndarray, positions: np.ndarray, size: int, rng: np.random.Generator
    ) -> Self:
        """A window over each position, at a uniform offset, and cut to its episode.

        Every step is then in equally many windows, also at the start and the end of an episode.
        """
        offsets = rng.integers(size, size=len(positions))
        before = np.minimum(offsets, store.steps_before(rings, positions, size))
        onward = np.minimum(size - offsets, store.steps_from(rings, positions, size))
        return cls(rings, positions - before, before + onward, size)

    @property
    def is_step(self) -> np.ndarray:
        """`[window, size]`, false for padding."""
        return np.arange(self.size) < self.lengths[:, None]

    def steps(self) -> tuple[np.ndarray, np.ndarray]:
        """The rings and positions of all steps and their padding, window after window."""
        return np.repeat(self.rings, self.size), (self.firsts[:, None] + _times(self.size, self.lengths - 1)).ravel()

    def read(self, store: Rings, n_step: int, burn_in: int) -> Windows:
        """With the `n_step` observations that follow each window, and up to `burn_in` steps before it."""
        rings = self.rings[:, None]
        span = self.size + n_step
        positions = self.firsts[:, None] + _times(span, store.steps_from(self.rings, self.firsts, span))
        burn_in_lengths = store.steps_before(self.rings, self.firsts, burn_in)
        burn_in_firsts = self.firsts - burn_in_lengths
        windows = Windows(
            observations=store.observations(rings, positions),
            actions=store.field("action", rings, positions),
            positions=_times(self.size, self.lengths - 1).astype(np.int32),
            state=store.field("state", self.rings, burn_in_firsts),
        )
        if not burn_in:
            return windows
        burn_in_positions = burn_in_firsts[:, None] + _times(burn_in, burn_in_lengths)
        return windows._replace(
            burn_in_observations=store.observations(rings, burn_in_positions),
            burn_in_actions=store.field("action", rings, burn_in_positions),
            burn_in_lengths=burn_in_lengths.astype(np.int32),
        )


def _times(count: int, lasts: np.ndarray) -> np.ndarray:
    """For each window, `count` times from 0, which stay at its entry of `lasts` once they have reached it."""
    return np.minimum(np.arange(count), lasts[:, None])
