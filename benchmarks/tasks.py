"""Variants of Gymnasium's tasks. The peers' Python imports this too."""

import time

import gymnasium
import numpy as np
from gymnasium.envs.classic_control import CartPoleEnv

#: The mean time for which a slow simulator's step waits.
WAIT_SECONDS = 0.004


def hide_velocities(env):
    """CartPole with only its two positions."""
    space = gymnasium.spaces.Box(env.observation_space.low[::2], env.observation_space.high[::2])
    return gymnasium.wrappers.TransformObservation(env, lambda observation: observation[::2], space)


def only_velocity(env):
    """Pendulum with only its angular velocity."""
    space = gymnasium.spaces.Box(env.observation_space.low[2:], env.observation_space.high[2:])
    return gymnasium.wrappers.TransformObservation(env, lambda observation: observation[2:], space)


def thousandfold_rewards(env):
    return gymnasium.wrappers.TransformReward(env, lambda reward: 1000 * reward)


class Wide(gymnasium.Env):
    """Costs almost nothing to step, so that what is measured is the trainer."""

    def __init__(self, shape=(16,), dtype="float32"):
        self.observation_space = gymnasium.spaces.Box(0, 255, tuple(shape), np.dtype(dtype).type)
        self.action_space = gymnasium.spaces.Box(-1, 1, (2,))
        self._frames = np.random.default_rng(0).uniform(0, 255, (7, *shape)).astype(dtype)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._steps = 0
        return self._frames[0], {}

    def step(self, action):
        self._steps += 1
        return self._frames[self._steps % 7], float(action[0]), False, self._steps >= 200, {}


class SlowCartPole(CartPoleEnv):
    """Each step waits, as for a simulator in another program. `uneven` waits are exponentially distributed."""

    def __init__(self, uneven=False, render_mode=None):
        super().__init__(render_mode=render_mode)
        self._uneven = uneven

    def step(self, action):
        time.sleep(self.np_random.exponential(WAIT_SECONDS) if self._uneven else WAIT_SECONDS)
        return super().step(action)


gymnasium.register("Slow-v0", SlowCartPole, max_episode_steps=500)
gymnasium.register("Uneven-v0", SlowCartPole, max_episode_steps=500, kwargs={"uneven": True})
