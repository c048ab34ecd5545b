"""A small task that needs parameterised actions."""

import gymnasium
import numpy as np
from gymnasium import spaces

from tfrl.common.types import Info, Nested


class Skills(gymnasium.Env):
    """Walk along a line to a door, then open it with a key of the right shape, within 10 steps.

    The observation is the distance to the door and the key's two numbers. Skill 0 walks by its one
    parameter, at most 0.5. Skill 1 tries a key, which opens the door from within 0.1 if both its
    parameters are within 0.2. Skill 2 waits. Opening pays 1 and ends the episode; every other step
    costs a little for the distance, and a try at the door costs by how wrong the key is.
    """

    episode_bound = 10

    def __init__(self) -> None:
        self.observation_space = spaces.Box(-7, 7, (3,))
        walk = spaces.Box(-0.5, 0.5, (1,))
        key = spaces.Box(-1, 1, (2,))
        wait = spaces.Box(0, 1, (1,))
        self.action_space = spaces.Tuple((spaces.Discrete(3), spaces.Tuple((walk, key, wait))))

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[np.ndarray, Info]:
        super().reset(seed=seed)
        self._steps = 0
        self._distance = self.np_random.uniform(0.3, 1.5) * self.np_random.choice([-1, 1])
        self._key = self.np_random.uniform(-0.9, 0.9, 2)
        return self._observe(), {}

    def step(self, action: Nested) -> tuple[np.ndarray, float, bool, bool, Info]:
        skill, (stride, key, _) = action
        self._steps += 1
        mismatch = 2.0
        if skill == 0:
            self._distance -= float(stride[0])
        elif skill == 1 and abs(self._distance) < 0.1:
            mismatch = float(np.abs(key - self._key).max())
        opened = mismatch < 0.2
        reward = 1.0 if opened else -0.1 * (abs(self._distance) + mismatch)
        return self._observe(), reward, opened, self._steps >= self.episode_bound, {"is_success": opened}

    def _observe(self) -> np.ndarray:
        return np.array([self._distance, *self._key], np.float32)
