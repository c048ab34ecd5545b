"""Random tabular MDPs, as in the RL² paper."""

import bisect
from typing import Any

from gymnasium import spaces

from tfrl.tasks.bandits import TaskDistribution


class TabularMDP(TaskDistribution):
    """Episodes of `horizon` steps from state 0, with unit noise on rewards.

    A task is a pair of arrays: transition chances `[state, action, next state]` from a flat
    Dirichlet, and mean rewards `[state, action]` from N(1, 1).
    """

    def __init__(self, states: int = 10, actions: int = 5, horizon: int = 10) -> None:
        self.observation_space = spaces.Discrete(states)
        self.action_space = spaces.Discrete(actions)
        self.episode_bound = horizon
        self._shape = (states, actions)

    def sample_tasks(self, count: int) -> list[Any]:
        flat = [1.0] * self._shape[0]
        random = self.np_random
        return [(random.dirichlet(flat, self._shape), random.normal(1, 1, self._shape)) for _ in range(count)]

    def reset_task(self, task: Any) -> None:
        super().reset_task(task)
        self._thresholds, self._means = task[0].cumsum(-1)[..., :-1].tolist(), task[1].tolist()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[int, dict[str, Any]]:
        self._state = self._steps = 0
        return super().reset(seed=seed)

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        random = self.np_random
        reward = self._means[self._state][action] + random.standard_normal()
        self._state = bisect.bisect(self._thresholds[self._state][action], random.random())
        self._steps += 1
        return self._state, reward, False, self._steps >= self.episode_bound, {}
