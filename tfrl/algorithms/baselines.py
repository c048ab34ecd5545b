"""Estimates of value that are not networks."""

from typing import Any

import numpy as np

from tfrl.common.errors import UsageError
from tfrl.config.code import find


class ZeroBaseline:
    """Also the form of a user's own: `features` is [steps, n], and the rest are [steps]."""

    def predict(self, features: np.ndarray, episode_steps: np.ndarray) -> np.ndarray:
        return np.zeros(len(features))

    def fit(self, features: np.ndarray, episode_steps: np.ndarray, returns: np.ndarray) -> None:
        pass


class LinearBaseline(ZeroBaseline):
    """Ridge regression on [o, o², u, u², u³, 1], with o clipped to ±10 and u the step over 100 (Duan et al., 2016)."""

    def __init__(self, ridge: float = 1e-5) -> None:
        self.ridge = ridge
        self.coefficients: np.ndarray | None = None

    def predict(self, features: np.ndarray, episode_steps: np.ndarray) -> np.ndarray:
        if self.coefficients is None:
            return super().predict(features, episode_steps)
        return _design(features, episode_steps) @ self.coefficients

    def fit(self, features: np.ndarray, episode_steps: np.ndarray, returns: np.ndarray) -> None:
        design = _design(features, episode_steps)
        gram = design.T @ design + self.ridge * np.eye(design.shape[1])
        self.coefficients = np.linalg.lstsq(gram, design.T @ returns)[0]


def _design(features: np.ndarray, episode_steps: np.ndarray) -> np.ndarray:
    clipped, time = np.clip(features.astype(np.float64), -10, 10), episode_steps[:, None] / 100
    return np.hstack([clipped, clipped**2, time, time**2, time**3, np.ones_like(time)])


def make_baseline(setting: Any, has_images: bool) -> Any:
    """The baseline object for a setting other than `network`."""
    if setting == "linear" and has_images:
        raise UsageError("The linear baseline is too slow for images. Set baseline to network.")
    baseline = {"zero": ZeroBaseline, "linear": LinearBaseline}.get(setting) if isinstance(setting, str) else None
    baseline = baseline or find(setting, "baseline")
    baseline = baseline() if isinstance(baseline, type) else baseline
    if not (hasattr(baseline, "predict") and hasattr(baseline, "fit")):
        raise UsageError(
            "Your baseline needs predict(features, episode_steps) and fit(features, episode_steps, returns)."
        )
    return baseline
