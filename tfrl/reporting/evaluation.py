"""The statistics of finished episodes."""

import dataclasses
from collections.abc import Sequence
from typing import Self

import numpy as np

from tfrl.envs.scores import EpisodeResult


@dataclasses.dataclass(frozen=True, repr=False)
class Evaluation:
    """What `trainer.evaluate` returns: the results of some episodes, or of some trials. Print it for a summary."""

    mean_return: float
    std_return: float
    returns: list[float]
    lengths: list[int]
    #: `None` where the environment reports no success.
    success_rate: float | None
    #: For trials, the mean return of the first episode, of the second, and so on.
    mean_episode_returns: list[float] | None
    #: How many of the episodes had not ended when evaluation stopped waiting for them.
    cut_episodes: int = 0

    @classmethod
    def of(cls, results: Sequence[EpisodeResult]) -> Self:
        """The evaluation that consists of these episodes."""
        metrics = episode_metrics(results)
        return cls(
            mean_return=metrics["mean_return"],
            std_return=metrics["std_return"],
            returns=[result.total_reward for result in results],
            lengths=[result.length for result in results],
            success_rate=metrics.get("success_rate"),
            mean_episode_returns=_mean_episode_returns(results) or None,
            cut_episodes=len([result for result in results if result.cut]),
        )

    def __repr__(self) -> str:
        unit = "trial" if self.mean_episode_returns else "episode"
        plural = "" if len(self.returns) == 1 else "s"
        text = f"Mean return {self.mean_return:.2f} ± {self.std_return:.2f} over {len(self.returns)} {unit}{plural}"
        if self.success_rate is not None:
            text += f", success rate {self.success_rate:.2f}"
        if self.cut_episodes:
            text += f", {self.cut_episodes} cut short"
        return text


def episode_metrics(results: Sequence[EpisodeResult]) -> dict[str, float]:
    """What is logged about some episodes."""
    if not results:
        return {"mean_return": np.nan}
    returns = np.array([result.total_reward for result in results])
    metrics = {
        "mean_return": returns.mean(),
        "std_return": returns.std(),
        "min_return": returns.min(),
        "max_return": returns.max(),
        "mean_length": np.mean([result.length for result in results]),
        "count": len(results),
    }
    successes = np.array([result.success for result in results])
    if not np.isnan(successes).all():
        metrics["success_rate"] = np.nan_to_num(successes).mean()
    for number, mean in enumerate(_mean_episode_returns(results), 1):
        metrics[f"mean_return_{number}"] = mean
    return {name: float(value) for name, value in metrics.items()}


def _mean_episode_returns(results: Sequence[EpisodeResult]) -> list[float]:
    trials = [result.episode_returns for result in results if len(result.episode_returns)]
    return np.mean(trials, 0).tolist() if trials else []
