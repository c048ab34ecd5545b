"""The log from which an episode in progress can be restored, by repeating its reset and its actions."""

import dataclasses
import zlib
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from tfrl.common.types import Arrays, State
from tfrl.envs.batch import EnvBatch

#: An episode that is longer than this keeps no log, and cannot be restored.
MAX_LOGGED_STEPS = 20_000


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
    """An episode so far. It began with a `seed`, or else from the state of the environment's `generator`."""

    seed: int | None = None
    generator: State = None
    pieces: list[LoggedSteps] = dataclasses.field(default_factory=list)
    length: int = 0

    def extend(self, observations: Arrays, actions: Arrays, rewards: np.ndarray) -> None:
        """Add some steps, with the observation before each."""
        self.length += len(rewards)
        if self.length > MAX_LOGGED_STEPS:
            self.pieces.clear()
        elif len(rewards):
            self.pieces.append(LoggedSteps([part.copy() for part in actions], _checksums(observations), rewards.copy()))

    def rerun(self, envs: EnvBatch, row: int) -> bool:
        """Repeat the episode in a row for as long as everything matches the log. Returns whether all of it did."""
        if self.length and not self.pieces:
            return False
        if self.generator is not None:
            envs.set_generator_state(row, self.generator)
        envs.reset(row, self.seed)
        if not self.pieces:
            return True
        logged = LoggedSteps.concatenate(self.pieces)
        actions = [np.zeros((envs.size, *part.shape[1:]), part.dtype) for part in logged.actions]
        for time, (checksum, reward) in enumerate(zip(logged.checksums, logged.rewards, strict=True)):
            if checksum >= 0 and checksum != row_checksum(envs.observations, row):
                return False
            for batch, part in zip(actions, logged.actions, strict=True):
                batch[row] = part[time]
            try:
                rewards, ends, _ = envs.step(actions, [row])
            except Exception:  # an environment that has gone another way may refuse the logged action
                return False
            if ends or abs(rewards[row] - reward) > 1e-9:
                return False
        return True

    def state(self) -> State:
        pieces = [LoggedSteps.concatenate(self.pieces)._asdict()] if self.pieces else []
        return vars(self) | {"pieces": pieces}

    @classmethod
    def from_state(cls, state: State) -> Self:
        pieces = [LoggedSteps(**piece) for piece in state["pieces"]]
        return cls(state["seed"], state["generator"], pieces, state["length"])


def row_checksum(observations: Arrays, row: int) -> int:
    """The checksum of one environment's observation."""
    (checksum,) = _checksums([array[row, None] for array in observations])
    return int(checksum)


def _checksums(observations: Arrays) -> np.ndarray:
    """A number for each step of an observation's parts, which are `[steps, ...]`."""
    steps = len(observations[0])
    as_bytes = [np.ascontiguousarray(part).reshape(steps, -1).view(np.uint8) for part in observations]
    joined = as_bytes[0] if len(as_bytes) == 1 else np.hstack(as_bytes)
    return np.fromiter(map(zlib.crc32, joined), np.int64, steps)
