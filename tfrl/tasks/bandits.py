"""Multi-armed bandits as task distributions: one pull is one episode."""

from typing import Generic, TypeVar

import gymnasium
from gymnasium import spaces

from tfrl.common.types import Info

TaskT = TypeVar("TaskT")


class TaskDistribution(gymnasium.Env, Generic[TaskT]):
    """An environment whose task stays until `reset_task` sets one. Before that, a seeded reset draws one."""

    task: TaskT
    _task_was_set = False

    def sample_tasks(self, count: int) -> list[TaskT]:
        raise NotImplementedError

    def reset_task(self, task: TaskT) -> None:
        self.task = task
        self._task_was_set = True

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[int, Info]:
        if seed is not None:
            super().reset(seed=seed)
        if not self._task_was_set and (seed is not None or not hasattr(self, "task")):
            self.reset_task(self.sample_tasks(1)[0])
            self._task_was_set = False
        return 0, {}


class BernoulliBandit(TaskDistribution[list[float]]):
    """Each arm pays 1 with its own chance, which is uniform on [0, 1]. A task is the list of chances."""

    episode_bound = 1

    def __init__(self, arms: int = 5) -> None:
        self.arms = arms
        self.observation_space = spaces.Discrete(1)
        self.action_space = spaces.Discrete(arms)

    def sample_tasks(self, count: int) -> list[list[float]]:
        return self.np_random.random((count, self.arms)).tolist()

    def step(self, action: int) -> tuple[int, float, bool, bool, Info]:
        return 0, self._pay(self.task[action]), True, False, {}

    def _pay(self, mean: float) -> float:
        return float(self.np_random.random() < mean)


class GaussianBandit(BernoulliBandit):
    """Each arm pays its mean, which is uniform on [0, 1], plus unit Gaussian noise."""

    def _pay(self, mean: float) -> float:
        return self.np_random.normal(mean)
