"""Multi-armed bandits as task distributions: one pull is one episode."""

from typing import Any

import gymnasium
from gymnasium import spaces


class TaskDistribution(gymnasium.Env):
    """An environment whose task stays until `reset_task` sets one. Before that, a seeded reset draws one."""

    task: Any = None
    _chosen = False

    def sample_tasks(self, count: int) -> list[Any]:
        raise NotImplementedError

    def reset_task(self, task: Any) -> None:
        self.task, self._chosen = task, True

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[int, dict[str, Any]]:
        if seed is not None:
            super().reset(seed=seed)
        if not self._chosen and (seed is not None or self.task is None):
            self.reset_task(self.sample_tasks(1)[0])
            self._chosen = False
        return 0, {}


class BernoulliBandit(TaskDistribution):
    """Each arm pays 1 with its own chance, which is uniform on [0, 1]. A task is the list of chances."""

    episode_bound = 1

    def __init__(self, arms: int = 5) -> None:
        self.arms = arms
        self.observation_space = spaces.Discrete(1)
        self.action_space = spaces.Discrete(arms)

    def sample_tasks(self, count: int) -> list[Any]:
        return self.np_random.random((count, self.arms)).tolist()

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        return 0, self._pay(self.task[action]), True, False, {}

    def _pay(self, mean: float) -> float:
        return float(self.np_random.random() < mean)


class GaussianBandit(BernoulliBandit):
    """Each arm pays its mean, which is uniform on [0, 1], plus unit Gaussian noise."""

    def _pay(self, mean: float) -> float:
        return self.np_random.normal(mean)
