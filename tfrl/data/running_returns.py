"""Each environment's discounted sum of its rewards so far, which shows how large values can become."""

import numpy as np

from tfrl.common.types import State
from tfrl.config.off_policy import OffPolicyConfig
from tfrl.data.batches import Rollout
from tfrl.data.hindsight import Hindsight
from tfrl.data.logged_steps import LoggedSteps
from tfrl.data.replayed_datasets import as_rollouts
from tfrl.distributed.communicator import Communicator
from tfrl.envs.task import Task
from tfrl.models.return_scale import ReturnScale


class RunningReturns:
    """G ← γ G + r in each of some `rows`, from 0 at an episode's start. They move a `scale`."""

    def __init__(
        self, scale: ReturnScale, config: OffPolicyConfig, task: Task, hindsight: Hindsight | None, rows: int
    ) -> None:
        self._scale = scale
        self._gamma = config.gamma
        self._reward_scale = config.reward_scale
        self._task = task
        self._hindsight = hindsight
        self._latest = np.zeros(rows)

    def observe(self, rollout: Rollout, ranks: Communicator) -> None:
        """Every rank calls this with each of its rollouts."""
        self._latest = self._observe(rollout, self._latest, ranks)

    def observe_logged(self, steps: LoggedSteps) -> None:
        """Every rank calls this with all of a dataset's steps."""
        latest = np.zeros(1)
        for rollout in as_rollouts(steps, steps.actions[0], self._task, rings=1, own=range(1)):
            latest = self._observe(rollout, latest, Communicator())

    def state(self) -> list[State]:
        return self._latest.tolist()

    def load_state(self, latest: list[State]) -> None:
        self._latest[: len(latest)] = latest

    def _observe(self, rollout: Rollout, latest: np.ndarray, ranks: Communicator) -> np.ndarray:
        """Returns each row's G after the rollout, given that before it."""
        mask = rollout.mask
        returns = np.where(mask, rollout.rewards, 0.0).astype(np.float64)
        factors = np.where(mask, np.where(rollout.starts, 0.0, self._gamma), 1.0)
        returns[:, 0] += factors[:, 0] * latest
        span = 1
        while span < mask.shape[1]:  # each pass doubles the steps that every entry has summed
            returns[:, span:] += factors[:, span:] * returns[:, :-span]
            factors[:, span:] = factors[:, span:] * factors[:, :-span]
            span *= 2
        largest = self._largest_value(rollout, returns)
        self._scale.observe(returns[mask] * self._reward_scale, largest * self._reward_scale, ranks)
        return returns[:, -1].copy()

    def _largest_value(self, rollout: Rollout, returns: np.ndarray) -> float:
        sizes = np.abs(returns)
        if self._gamma < 1:  # a value also counts what would have come after a time limit
            is_cut = rollout.truncated & ~rollout.terminated
            sizes[is_cut] /= 1 - self._gamma ** (rollout.episode_steps[is_cut] + 1)
        largest = sizes[rollout.mask].max(initial=0.0)
        if self._hindsight is not None:  # relabelled steps can earn what no real episode has yet
            horizon = 1 / (1 - self._gamma) if self._gamma < 1 else self._task.wait_limit
            real_outcomes = (rollout.rewards[rollout.mask], rollout.terminated[rollout.mask])
            for rewards, terminated in (real_outcomes, self._hindsight.outcomes_of_success(rollout)):
                largest = (np.abs(rewards) * np.where(terminated, 1.0, horizon)).max(initial=largest)
        return float(largest)
