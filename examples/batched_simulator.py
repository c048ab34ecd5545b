"""A simulator written in NumPy for a whole batch: carts that must park at a spot, and stand still there."""

import sys

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space

import tfrl


class Parking(gymnasium.vector.VectorEnv):
    # With this mode, tfrl calls `reset` for the rows whose episodes have ended.
    metadata = {"autoreset_mode": AutoresetMode.DISABLED}
    single_observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,))
    single_action_space = gymnasium.spaces.Box(-1, 1, (1,))
    episode_bound = 100

    def __init__(self, num_envs):  # tfrl passes num_envs, so evaluation gets a batch of its own size
        self.num_envs = num_envs
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.position = np.zeros(num_envs)
        self.speed = np.zeros(num_envs)
        self.time = np.zeros(num_envs, int)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        rows = (options or {}).get("reset_mask", np.ones(self.num_envs, bool))
        self.position[rows] = self.np_random.uniform(-3, 3, rows.sum())
        self.speed[rows] = 0
        self.time[rows] = 0
        return self.observe(), {}

    def step(self, actions):
        self.speed += 0.2 * actions[:, 0]
        self.position += 0.2 * self.speed
        self.time += 1
        is_parked = (np.abs(self.position) < 0.1) & (np.abs(self.speed) < 0.1)
        rewards = np.where(is_parked, 1.0, -0.1 * np.abs(self.position) - 0.01)
        is_late = self.time >= self.episode_bound
        return self.observe(), rewards, is_parked, is_late, {"is_success": is_parked}

    def observe(self):
        return np.stack([self.position, self.speed], 1, dtype=np.float32)


trainer = tfrl.PPO(Parking, num_envs=512, rollout_steps=32, batch_size=2048, update_epochs=4, critic_epochs=4)
trainer.train(int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000)
print(trainer.evaluate(episodes=1000))
