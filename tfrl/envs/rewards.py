"""Reading rewards."""

from typing import Any

import numpy as np

from tfrl.common.errors import UsageError


def as_float(reward: Any) -> float:
    """A reward as a number, also where it was computed from an action and kept that shape of `(1,)`."""
    try:
        return float(reward)
    except TypeError:
        if reward is None or np.size(reward) != 1:
            raise UsageError(f"The environment's reward must be one number, not {reward!r}.") from None
        return float(np.ravel(reward)[0])
