"""How the collector gets its actions."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from tfrl.acting.actors import Actor
from tfrl.common.types import Arrays
from tfrl.models.heads import Head

#: Maps a batch of observations, as the list of their parts, to the noise that the agent acts with.
NoiseSource = Callable[[Arrays], np.ndarray]
#: The fewest steps for which noise is drawn at once.
NOISE_BLOCK = 32


class Behaviour(Protocol):
    """An actor, and the noise that it acts with."""

    def act(self, inputs: Arrays, time: int) -> Arrays:
        """What an actor returns for `inputs` and this behaviour's noise. `time` counts from 0 in each collection."""

    def episode_began(self, row: int) -> None: ...


class PolicySampling:
    """Samples the policy's distribution. Each environment's noise comes from its own generator in `rngs`."""

    def __init__(
        self, actor: Actor, head: Head, rngs: list[np.random.Generator], steps: int, deterministic: bool
    ) -> None:
        self._actor = actor
        self._head = head
        self._rngs = rngs
        self._block_length = max(steps, NOISE_BLOCK)
        self._deterministic = deterministic

    def act(self, inputs: Arrays, time: int) -> Arrays:
        index = time % self._block_length
        if index == 0:
            self._noise = np.stack([self._head.draw(rng, self._block_length) for rng in self._rngs], 1)
            if self._deterministic:
                self._noise[:] = 0
        return self._actor([*inputs, self._noise[index]])

    def episode_began(self, row: int) -> None:
        pass
