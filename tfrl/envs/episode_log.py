"""The log from which an episode in progress can be restored, by repeating its reset and its actions."""

import dataclasses
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tfrl.common.types import Arrays, State

#: An episode that is longer than this keeps no log, and cannot be restored.
MAX_LOGGED_STEPS = 20_000


class EpisodeStart(NamedTuple):
    """An episode begins with a `seed`, or else from this state of its environment's `generator`."""

    seed: int | None = None
    generator: State = None


class AttributeChange(NamedTuple):
    """A call of `set_attr`, after the environment's rows had taken `position` steps of the episode in all."""

    position: int
    name: str
    value: object


class LoggedSteps(NamedTuple):
    """Consecutive steps of one episode, as arrays of `[steps, ...]`."""

    #: Each part of the action, as the environment got it.
    actions: Arrays
    #: The checksum of the observation before each action, or -1 where it is not known.
    checksums: np.ndarray
    #: NaN where it is not known.
    rewards: np.ndarray

    @classmethod
    def concatenate(cls, pieces: Sequence["LoggedSteps"]) -> "LoggedSteps":
        actions, checksums, rewards = zip(*pieces, strict=True)
        parts = [np.concatenate(arrays) for arrays in zip(*actions, strict=True)]
        return cls(parts, np.concatenate(checksums), np.concatenate(rewards))


@dataclasses.dataclass
class EpisodeLog:
    """One row's episode so far. What concerns a whole environment is read from the log of its first row."""

    start: EpisodeStart
    #: The values that `set_attr` had given by the episode's reset, and its calls since.
    attributes: dict[str, object] = dataclasses.field(default_factory=dict)
    changes: list[AttributeChange] = dataclasses.field(default_factory=list)
    #: Whether the environment is paused, so that the reset is still to come.
    awaits_reset: bool = False
    pieces: list[LoggedSteps] = dataclasses.field(default_factory=list)
    length: int = 0

    def extend(self, observations: Arrays, actions: Arrays, rewards: np.ndarray) -> None:
        """Add some steps, with the observation before each."""
        if not len(rewards):
            return
        self.awaits_reset = False
        self.length += len(rewards)
        if self.length > MAX_LOGGED_STEPS:
            self.pieces.clear()
        else:
            self.pieces.append(LoggedSteps([part.copy() for part in actions], _checksums(observations), rewards.copy()))

    def steps(self) -> LoggedSteps | None:
        """All steps, unless there are none or they were too many to keep."""
        return LoggedSteps.concatenate(self.pieces) if self.pieces else None


def row_checksum(observations: Arrays, row: int) -> int:
    """The checksum of one row's observation."""
    (checksum,) = _checksums([array[row, None] for array in observations])
    return int(checksum)


def _checksums(observations: Arrays) -> np.ndarray:
    """A number for each step of an observation's parts, which are `[steps, ...]`."""
    steps = len(observations[0])
    as_bytes = [np.ascontiguousarray(part).reshape(steps, -1).view(np.uint8) for part in observations]
    joined = as_bytes[0] if len(as_bytes) == 1 else np.hstack(as_bytes)
    return np.fromiter(map(zlib.crc32, joined), np.int64, steps)
