"""The statistics of finished episodes."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from tfrl.envs.infos import InfoColumn
from tfrl.envs.scores import EpisodeResult
from tfrl.reporting.totals import Total, Totals, merge_totals


class Played(NamedTuple):
    """The episodes of one evaluation."""

    results: list[EpisodeResult]
    #: Over all their steps, under `info/<key>`.
    infos: Totals

    @classmethod
    def joined(cls, shares: Sequence[Self]) -> Self:
        results = [result for share in shares for result in share.results]
        return cls(results, merge_totals(*(share.infos for share in shares)))

    def metrics(self) -> dict[str, float]:
        """What is logged under `eval/`."""
        return episode_metrics(self.results) | {name: total.mean for name, total in self.infos.items()}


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
    #: For each key of the setting `log_info`, its mean over the steps that had it.
    infos: dict[str, float] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, played: Played) -> Self:
        """The evaluation that consists of these episodes."""
        results = played.results
        metrics = episode_metrics(results)
        return cls(
            mean_return=metrics["mean_return"],
            std_return=metrics["std_return"],
            returns=[result.total_reward for result in results],
            lengths=[result.length for result in results],
            success_rate=metrics.get("success_rate"),
            mean_episode_returns=_mean_episode_returns(results) or None,
            cut_episodes=len([result for result in results if result.cut]),
            infos={name.removeprefix("info/"): total.mean for name, total in played.infos.items()},
        )

    def __repr__(self) -> str:
        unit = "trial" if self.mean_episode_returns else "episode"
        plural = "" if len(self.returns) == 1 else "s"
        text = f"Mean return {self.mean_return:.2f} ± {self.std_return:.2f} over {len(self.returns)} {unit}{plural}"
        if self.success_rate is not None:
            text += f", success rate {self.success_rate:.2f}"
        text += "".join(f", {key} {mean:.4g}" for key, mean in self.infos.items())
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


def info_totals(infos: Mapping[str, InfoColumn]) -> Totals:
    """The sum of each key over the steps that have it, under `info/<key>`. An array counts as its mean."""
    totals = {}
    for key, column in infos.items():
        if len(values := column.values[column.present]):
            totals[f"info/{key}"] = Total(float(values.reshape(len(values), -1).mean(1, np.float64).sum()), len(values))
    return totals


def _mean_episode_returns(results: Sequence[EpisodeResult]) -> list[float]:
    trials = [result.episode_returns for result in results if len(result.episode_returns)]
    return np.mean(trials, 0).tolist() if trials else []
