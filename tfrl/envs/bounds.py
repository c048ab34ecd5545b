"""The bounds of a Box, and what float32 can resolve."""

import numpy as np
from gymnasium import spaces

from tfrl.common.errors import UsageError
from tfrl.envs.spaces import Part


def float32_bounds(box: spaces.Box) -> tuple[np.ndarray, np.ndarray]:
    """The flat bounds of a Box in float32, rounded inward so that they lie within it."""
    largest = np.finfo(np.float32).max
    low, high = (np.clip(bound.astype(np.float64).ravel(), -largest, largest) for bound in (box.low, box.high))
    low32 = low.astype(np.float32)
    high32 = high.astype(np.float32)
    return (
        np.where(low32 < low, np.nextafter(low32, largest), low32),
        np.where(high32 > high, np.nextafter(high32, -largest), high32),
    )


def fits_float32(array: np.ndarray) -> np.ndarray:
    """Which entries are finite, and would still be as float32."""
    return np.abs(array) <= np.finfo(np.float32).max


def float32_resolution(values: np.ndarray) -> np.ndarray:
    """The least spread around these values that float32 resolves well: 64 times the gap between its numbers."""
    return 64 * np.spacing(np.abs(values).astype(np.float32))


def is_bounded(box: spaces.Box) -> np.ndarray:
    """Which flat entries have real bounds. Environments write float32's largest value for no bound."""
    return np.maximum(*np.abs(float32_bounds(box))) < 1e30


def centre_and_radius(part: Part) -> tuple[np.ndarray, np.ndarray]:
    """What maps [-1, 1] onto each flat entry of a Box action. An unbounded entry keeps its units."""
    low, high = float32_bounds(part.box)
    bounded = is_bounded(part.box)
    centre = np.where(bounded, low / 2 + high / 2, np.float32(0))
    radius = np.where(bounded, high / 2 - low / 2, np.float32(1))
    has_range = np.ravel(part.box.low < part.box.high)
    if np.any(has_range & (4 * radius < float32_resolution(centre))):
        raise UsageError(
            f"{part.name} is {part.space}, too narrow for its distance from 0 to be computed in float32. "
            "Wrap the environment in gymnasium.wrappers.RescaleAction(env, -1, 1)."
        )
    return centre, radius


def outside_box(part: Part, values: np.ndarray) -> np.ndarray:
    """Which rows of a batch lie outside a part's bounds by more than rounding. A discrete part has none that do."""
    if part.is_discrete:
        return np.zeros(len(values), bool)
    flat = values.reshape(len(values), -1)
    slack = 1e-6 * np.maximum(np.abs(flat), 1)
    return np.asarray(((flat < part.box.low.ravel() - slack) | (flat > part.box.high.ravel() + slack)).any(1))
