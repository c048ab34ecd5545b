"""The bit-flipping task of the HER paper."""

import gymnasium
import numpy as np
from gymnasium import spaces

from tfrl.common.types import Info, Nested


class BitFlipping(gymnasium.Env):
    """Reach a random goal within `bits` flips. Each step costs 1, except the one that reaches it.

    With `continuous`, the action is a Box whose largest entry names the bit.
    """

    def __init__(self, bits: int = 15, continuous: bool = False) -> None:
        self.episode_bound = bits
        self.continuous = continuous
        keys = ("observation", "achieved_goal", "desired_goal")
        self.observation_space = spaces.Dict({key: spaces.MultiBinary(bits) for key in keys})
        self.action_space = spaces.Box(-1, 1, (bits,), np.float32) if continuous else spaces.Discrete(bits)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Nested, Info]:
        super().reset(seed=seed)
        self._steps = 0
        self._bits = self._goal = self._random_bits()
        while np.array_equal(self._bits, self._goal):
            self._goal = self._random_bits()
        return self._observe(), {}

    def step(self, action: int | np.ndarray) -> tuple[Nested, float, bool, bool, Info]:
        self._bits[np.argmax(action) if self.continuous else action] ^= 1
        self._steps += 1
        success = bool(self.compute_terminated(self._bits, self._goal, {}))
        reward = 0.0 if success else -1.0
        return self._observe(), reward, success, self._steps >= self.episode_bound, {"is_success": success}

    def compute_reward(self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: object) -> np.ndarray:
        return np.where(self.compute_terminated(achieved_goal, desired_goal, info), 0.0, -1.0)

    def compute_terminated(self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: object) -> np.ndarray:
        return (achieved_goal == desired_goal).all(-1)

    def _random_bits(self) -> np.ndarray:
        return self.np_random.integers(2, size=self.episode_bound, dtype=np.int8)

    def _observe(self) -> dict[str, np.ndarray]:
        return {"observation": self._bits.copy(), "achieved_goal": self._bits.copy(), "desired_goal": self._goal.copy()}
