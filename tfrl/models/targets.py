"""Target networks, which follow their sources slowly."""

from collections.abc import Sequence

import keras

from tfrl.models.user_models import refresh


class Targets:
    """Starts each target as a frozen copy. Moving statistics follow as the weights do."""

    def __init__(self, pairs: Sequence[tuple[keras.Model, keras.Model]]) -> None:
        self._weights = [
            (source, follower)
            for model, target in pairs
            for source, follower in zip(model.weights, target.weights, strict=True)
            if source is not follower
        ]
        for source, follower in self._weights:
            follower.assign(source)
            follower.trainable = False
        for _, target in pairs:
            refresh(target)

    def move(self, tau: float) -> None:
        """Polyak averaging: target ← target + τ (source − target)."""
        for source, follower in self._weights:
            if follower.value.dtype.is_floating:
                follower.value.assign_add(tau * (source.value - follower.value))
