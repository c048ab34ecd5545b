"""Episodes: the result of a finished one, and the log from which one in progress can be restored."""

import dataclasses
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfrl.envs.scores import Scorekeeper, success_in

#: An episode that is longer than this keeps no log, and cannot be restored.
LOG_LIMIT = 20_000


class Outcome(NamedTuple):
    """A finished episode or trial."""

    total_reward: float
    length: int
    #: NaN where the environment reports none.
    success: float
    #: The return of each episode of a trial.
    episode_returns: tuple[float, ...] = ()
    #: Whether evaluation stopped waiting for its end.
    cut: bool = False


def outcome_of(
    scorekeeper: Scorekeeper, info: Any, total_reward: float, length: int, is_trial: bool, cut: bool = False
) -> Outcome:
    """The result of an episode that has just ended with this `info`, given the sums over its steps."""
    total_reward, length = scorekeeper.score(info, total_reward, length)
    episode_returns = tuple(info.get("episode_returns", ())) if is_trial and not cut else ()
    return Outcome(total_reward, length, success_in(info), episode_returns, cut)


class LoggedSteps(NamedTuple):
    """Consecutive steps of one episode, as arrays of `[steps, ...]`."""

    #: Each part of the action, as the environment got it.
    actions: list[np.ndarray]
    #: The checksum of the observation before each action, or -1 where it is not known.
    checksums: np.ndarray
    #: NaN where it is not known.
    rewards: np.ndarray

    @classmethod
    def joined(cls, pieces: Sequence["LoggedSteps"]) -> "LoggedSteps":
        actions, checksums, rewards = zip(*pieces, strict=True)
        parts = [np.concatenate(arrays) for arrays in zip(*actions, strict=True)]
        return cls(parts, np.concatenate(checksums), np.concatenate(rewards))


def checksums(observations: Sequence[np.ndarray]) -> np.ndarray:
    """A number for each step of an observation's parts, which are `[steps, ...]`."""
    steps = len(observations[0])
    rows = [np.ascontiguousarray(part).reshape(steps, -1).view(np.uint8) for part in observations]
    return np.fromiter(map(zlib.crc32, rows[0] if len(rows) == 1 else np.hstack(rows)), np.int64, steps)


@dataclasses.dataclass
class EpisodeLog:
    """An episode so far. It began with a `seed`, or else from the state of the environment's `generator`."""

    seed: int | None = None
    generator: Mapping[str, Any] | None = None
    pieces: list[LoggedSteps] = dataclasses.field(default_factory=list)
    total_reward: float = 0.0
    length: int = 0

    def extend(self, observations: list[np.ndarray], actions: list[np.ndarray], rewards: list[float]) -> None:
        self.total_reward = self.total_with(rewards)
        self.length += len(rewards)
        if self.length > LOG_LIMIT:
            self.pieces.clear()
        elif rewards:
            copies = [part.copy() for part in actions]
            self.pieces.append(LoggedSteps(copies, checksums(observations), np.array(rewards)))

    def total_with(self, rewards: list[float]) -> float:
        return sum(rewards, self.total_reward)

    def state(self) -> dict[str, Any]:
        return vars(self) | {"pieces": [LoggedSteps.joined(self.pieces)._asdict()] if self.pieces else []}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "EpisodeLog":
        return dataclasses.replace(cls(**state), pieces=[LoggedSteps(**piece) for piece in state["pieces"]])


def summarize(outcomes: list[Outcome]) -> dict[str, float]:
    """The logged statistics of some episodes."""
    if not outcomes:
        return {"mean_return": np.nan}
    returns = np.array([outcome.total_reward for outcome in outcomes])
    figures = {
        "mean_return": returns.mean(),
        "std_return": returns.std(),
        "min_return": returns.min(),
        "max_return": returns.max(),
        "mean_length": np.mean([outcome.length for outcome in outcomes]),
        "count": len(outcomes),
    }
    successes = np.array([outcome.success for outcome in outcomes])
    if not np.isnan(successes).all():
        figures["success_rate"] = np.nan_to_num(successes).mean()
    if trials := [outcome.episode_returns for outcome in outcomes if len(outcome.episode_returns)]:
        figures |= {f"mean_return_{index + 1}": mean for index, mean in enumerate(np.mean(trials, 0))}
    return figures
