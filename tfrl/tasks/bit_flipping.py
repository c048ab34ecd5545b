"""The bit-flipping task of the HER paper."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces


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

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._steps = 0
        self._bits = self._goal = self._random_bits()
        while np.array_equal(self._bits, self._goal):
            self._goal = self._random_bits()
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._bits[np.argmax(action) if self.continuous else action] ^= 1
        self._steps += 1
        success = bool(self.compute_terminated(self._bits, self._goal, {}))
        return self._observe(), success - 1.0, success, self._steps >= self.episode_bound, {"is_success": success}

    def compute_reward(self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: Any) -> Any:
        return self.compute_terminated(achieved_goal, desired_goal, info) - 1.0

    def compute_terminated(self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: Any) -> Any:
        return (achieved_goal == desired_goal).all(-1)

    def _random_bits(self) -> np.ndarray:
        return self.np_random.integers(2, size=self.episode_bound, dtype=np.int8)

    def _observe(self) -> dict[str, np.ndarray]:
        return {"observation": self._bits.copy(), "achieved_goal": self._bits.copy(), "desired_goal": self._goal.copy()}
