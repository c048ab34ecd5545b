"""The interface through which the collector steps environments."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from tfrl.common.types import Arrays, Info, State
from tfrl.envs.scores import EpisodeResult


class EpisodeEnd(NamedTuple):
    row: int
    terminated: bool
    truncated: bool
    #: The parts of the last observation, without a row axis.
    final_observation: Arrays
    result: EpisodeResult
    #: Whether this may have been one life of several. The next `reset` tells.
    game_may_continue: bool


#: A reward for every row, which is 0 where it took no step; the episodes that ended; and the numeric entries of each
#: stepped row's `info`, if the batch keeps them. It is a plain tuple, since making a named one would slow every step.
StepResult = tuple[Sequence[float] | np.ndarray, list[EpisodeEnd], dict[int, Info]]


class EnvBatch(Protocol):
    """Environments as the rows of arrays. Nothing resets by itself."""

    size: int
    #: The current observation of every row: an array for each part, in the environment's dtype, then any action masks.
    #: `reset` and `step` overwrite them.
    observations: Arrays
    #: Every key that a kept `info` has had, numeric or not.
    info_keys: set[object]

    def reset(self, row: int, seed: int | None = None) -> bool:
        """Start an episode. Returns whether a new game began, and not just the next life of the same one."""

    def step(self, actions: Arrays, rows: Sequence[int]) -> StepResult:
        """Step some rows. `actions` has an array for each part of the action, with an entry for every row."""

    def episode_lengths(self) -> np.ndarray:
        """The steps that each row has taken since its reset."""

    def generator_state(self, row: int) -> State:
        """The state of a row's `np_random`."""

    def set_generator_state(self, row: int, state: State) -> None: ...

    def name_of(self, row: int) -> str:
        """A row as a message names it, such as "environment 3"."""
