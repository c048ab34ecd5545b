"""Random tabular MDPs, as in the RL² paper."""

import bisect

import numpy as np
from gymnasium import spaces

from tfrl.common.types import Info
from tfrl.tasks.bandits import TaskDistribution

Tables = tuple[np.ndarray, np.ndarray]


class TabularMDP(TaskDistribution[Tables]):
    """Episodes of `horizon` steps from state 0, with unit noise on rewards.

    A task is a pair of arrays: transition chances `[state, action, next state]` from a flat
    Dirichlet, and mean rewards `[state, action]` from N(1, 1).
    """

    def __init__(self, states: int = 10, actions: int = 5, horizon: int = 10) -> None:
        self.observation_space = spaces.Discrete(states)
        self.action_space = spaces.Discrete(actions)
        self.episode_bound = horizon
        self._states = states
        self._actions = actions

    def sample_tasks(self, count: int) -> list[Tables]:
        return [self._sample_task() for _ in range(count)]

    def reset_task(self, task: Tables) -> None:
        super().reset_task(task)
        chances, mean_rewards = task
        # Python's lists are quicker than arrays for looking up one entry.
        self._cumulative_chances = chances.cumsum(-1)[..., :-1].tolist()
        self._mean_rewards = mean_rewards.tolist()

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[int, Info]:
        self._state = 0
        self._steps = 0
        return super().reset(seed=seed)

    def step(self, action: int) -> tuple[int, float, bool, bool, Info]:
        rng = self.np_random
        reward = self._mean_rewards[self._state][action] + rng.standard_normal()
        self._state = bisect.bisect(self._cumulative_chances[self._state][action], rng.random())
        self._steps += 1
        return self._state, reward, False, self._steps >= self.episode_bound, {}

    def _sample_task(self) -> Tables:
        shape = (self._states, self._actions)
        chances = self.np_random.dirichlet([1.0] * self._states, shape)
        mean_rewards = self.np_random.normal(1, 1, shape)
        return chances, mean_rewards
