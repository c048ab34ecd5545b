"""Noise on actions, on the scale where every action spans -1 to 1."""

import math

import numpy as np

from tfrl.common.errors import UsageError
from tfrl.config.references import find_instance


class ActionNoise:
    """Your own exploration noise: subclass this, and pass an instance as the setting `action_noise`.

    Each environment gets its own copy. Attributes that are numbers or arrays are checkpointed.
    """

    def __call__(self, rng: np.random.Generator, size: int) -> np.ndarray:
        """The noise for one step, of shape `[size]`."""
        raise NotImplementedError

    def reset(self) -> None:
        """Called when an episode starts."""


class OrnsteinUhlenbeckNoise(ActionNoise):
    """x ← x − θ x dt + σ sqrt(dt) N(0, 1), from 0 in each episode."""

    position: np.ndarray

    def __init__(self, sigma: float, theta: float = 0.15, dt: float = 0.01) -> None:
        self.sigma = sigma
        self.theta = theta
        self.dt = dt
        self.reset()

    def __call__(self, rng: np.random.Generator, size: int) -> np.ndarray:
        kick = rng.normal(0.0, self.sigma * math.sqrt(self.dt), size)
        self.position = self.position * (1 - self.theta * self.dt) + kick
        return self.position

    def reset(self) -> None:
        self.position = np.zeros(1)


def make_action_noise(setting: object, scale: float) -> ActionNoise | None:
    """The noise for the setting `action_noise`, unless there is none, or it is Gaussian and so has no state."""
    if setting in ("none", "gaussian", None):
        return None
    if setting == "ou":
        return OrnsteinUhlenbeckNoise(scale)
    noise = find_instance(setting, "action_noise")
    if not isinstance(noise, ActionNoise):
        raise UsageError(f"action_noise must be gaussian, ou, none or a tfrl.ActionNoise, not {noise!r}.")
    return noise
