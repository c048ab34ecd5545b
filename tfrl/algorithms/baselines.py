"""Estimates of value that are not networks."""

from typing import Protocol, runtime_checkable

import numpy as np

from tfrl.common.errors import UsageError
from tfrl.common.plain_data import find_unsaved, load_plain_state, plain_state, warn_of_unsaved
from tfrl.common.types import State
from tfrl.config.references import find_instance
from tfrl.distributed.communicator import Communicator
from tfrl.envs.task import Task


@runtime_checkable
class Baseline(Protocol):
    """What an object given as the setting `baseline` must provide. Its plain attributes are checkpointed.

    `features` is the normalised observations, `[steps, n]`, and the other arrays are `[steps]`.
    """

    def predict(self, features: np.ndarray, episode_steps: np.ndarray, /) -> np.ndarray:
        """The value of each step."""

    def fit(self, features: np.ndarray, episode_steps: np.ndarray, returns: np.ndarray, /) -> None:
        """Learn from a rollout, after its values have been predicted."""


class ZeroBaseline:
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
        return _design_matrix(features, episode_steps) @ self.coefficients

    def fit(self, features: np.ndarray, episode_steps: np.ndarray, returns: np.ndarray) -> None:
        design = _design_matrix(features, episode_steps)
        gram = design.T @ design + self.ridge * np.eye(design.shape[1])
        self.coefficients, *_ = np.linalg.lstsq(gram, design.T @ returns)


class SharedBaseline:
    """The baseline for a setting other than `network`. It is fitted to all ranks' steps, so each has the same."""

    def __init__(self, setting: object, task: Task, communicator: Communicator) -> None:
        self._communicator = communicator
        if setting == "linear" and any(part.is_image for part in task.observations.parts):
            raise UsageError("The linear baseline is too slow for images. Set baseline to network.")
        if isinstance(setting, str):
            setting = {"zero": ZeroBaseline, "linear": LinearBaseline}.get(setting, setting)
        baseline = find_instance(setting, "baseline")
        if not isinstance(baseline, Baseline):
            raise UsageError(
                "Your baseline needs predict(features, episode_steps) and fit(features, episode_steps, returns)."
            )
        self._baseline = baseline

    def predict(self, features: np.ndarray, episode_steps: np.ndarray) -> np.ndarray:
        """`features` has the shape of `episode_steps`, and one more axis."""
        values = self._baseline.predict(features.reshape(-1, features.shape[-1]), episode_steps.ravel())
        return np.reshape(values, episode_steps.shape)

    def fit(self, features: np.ndarray, episode_steps: np.ndarray, returns: np.ndarray) -> None:
        shares = self._communicator.gather_all((features, episode_steps, returns))
        self._baseline.fit(*map(np.concatenate, zip(*shares, strict=True)))

    def warn_of_unsaved(self) -> None:
        warn_of_unsaved("baseline", find_unsaved(vars(self._baseline)))

    def state(self) -> State:
        return plain_state(vars(self._baseline))

    def load_state(self, state: State) -> None:
        load_plain_state(vars(self._baseline), state)


def _design_matrix(features: np.ndarray, episode_steps: np.ndarray) -> np.ndarray:
    clipped = np.clip(features.astype(np.float64), -10, 10)
    time = episode_steps[:, None] / 100
    return np.hstack([clipped, clipped**2, time, time**2, time**3, np.ones_like(time)])
