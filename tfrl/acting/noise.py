"""Noise on actions, on the scale where every action spans -1 to 1."""

import math

import numpy as np


class ActionNoise:
    """Each environment gets its own copy. Attributes that are numbers or arrays are checkpointed."""

    def __call__(self, rng: np.random.Generator, size: int) -> np.ndarray:
        """The noise for one step, of shape `[size]`."""
        raise NotImplementedError

    def reset(self) -> None:
        """Called when an episode starts."""


class OrnsteinUhlenbeckNoise(ActionNoise):
    """x ← x − θ x dt + σ sqrt(dt) N(0, 1), from 0 in each episode."""

    position: np.ndarray

    def __init__(self, sigma: float, theta: float = 0.15, dt: float = 0.01) -> None:
        self.sigma, self.theta, self.dt = sigma, theta, dt
        self.reset()

    def __call__(self, rng: np.random.Generator, size: int) -> np.ndarray:
        self.position = self.position * (1 - self.theta * self.dt) + rng.normal(
            0.0, self.sigma * math.sqrt(self.dt), size
        )
        return self.position

    def reset(self) -> None:
        self.position = np.zeros(1)
