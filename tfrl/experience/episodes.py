"""Episodes: the result of a finished one, and the log from which one in progress can be restored."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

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


@dataclasses.dataclass
class EpisodeLog:
    """An episode so far. It began with a `seed`, or else from the state of the environment's `generator`."""

    seed: int | None = None
    generator: Mapping[str, Any] | None = None
    #: Runs of actions, each a list with an array `[steps, ...]` for each part.
    actions: list[list[np.ndarray]] = dataclasses.field(default_factory=list)
    total_reward: float = 0.0
    length: int = 0

    def extend(self, actions: list[np.ndarray], rewards: list[float]) -> None:
        self.total_reward = self.total_with(rewards)
        self.length += len(rewards)
        if self.length > LOG_LIMIT:
            self.actions.clear()
        elif rewards:
            self.actions.append([part.copy() for part in actions])

    def total_with(self, rewards: list[float]) -> float:
        return sum(rewards, self.total_reward)

    def joined_actions(self) -> list[np.ndarray]:
        return [np.concatenate(runs) for runs in zip(*self.actions, strict=True)]

    def state(self) -> dict[str, Any]:
        return vars(self) | {"actions": [self.joined_actions()] if self.actions else []}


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
