"""Parameterised actions: their spaces, and a small task that needs them."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from tfrl.envs.wrappers import wrappers_of


def is_skill_space(space: spaces.Space) -> bool:
    """Whether `space` is `Tuple(Discrete(K), Tuple(Box, ...))` with K boxes."""
    match getattr(space, "spaces", None):
        case (spaces.Discrete() as choice, spaces.Tuple() as skills):
            return len(skills) == choice.n and all(isinstance(skill, spaces.Box) for skill in skills)
    return False


class OneOfAsTuple(gymnasium.ActionWrapper):
    """Presents `OneOf(a, b, ...)` as `Tuple(Discrete(K), Tuple(a, b, ...))`, which has one shape."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        options = env.action_space.spaces  # type: ignore[attr-defined]
        self.action_space = spaces.Tuple((spaces.Discrete(len(options)), spaces.Tuple(options)))

    def action(self, action: Any) -> tuple[Any, Any]:
        return np.int64(action[0]), action[1][action[0]]


def is_one_of(env: Any) -> bool:
    """Whether `env` presents a `OneOf` as a tuple."""
    return any(isinstance(wrapper, OneOfAsTuple) for wrapper in wrappers_of(env))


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
        walk, key, wait = spaces.Box(-0.5, 0.5, (1,)), spaces.Box(-1, 1, (2,)), spaces.Box(0, 1, (1,))
        self.action_space = spaces.Tuple((spaces.Discrete(3), spaces.Tuple((walk, key, wait))))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._steps = 0
        self._distance = self.np_random.uniform(0.3, 1.5) * self.np_random.choice([-1, 1])
        self._key = self.np_random.uniform(-0.9, 0.9, 2)
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        skill, parameters = action
        self._steps += 1
        mismatch = 2.0
        if skill == 0:
            self._distance -= float(parameters[0][0])
        elif skill == 1 and abs(self._distance) < 0.1:
            mismatch = float(np.abs(parameters[1] - self._key).max())
        opened = mismatch < 0.2
        reward = 1.0 if opened else -0.1 * (abs(self._distance) + mismatch)
        return self._observe(), reward, opened, self._steps >= self.episode_bound, {"is_success": opened}

    def _observe(self) -> np.ndarray:
        return np.array([self._distance, *self._key], np.float32)
