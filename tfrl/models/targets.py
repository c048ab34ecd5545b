"""Target networks, which follow their sources slowly."""

import keras
import tensorflow as tf

from tfrl.models.layers import refresh_constants


class Targets:
    """Pairs of a network and its target. Moving statistics follow as the weights do."""

    def __init__(self) -> None:
        self._weight_pairs: list[tuple[keras.Variable, keras.Variable]] = []

    def add(self, model: keras.Layer, target: keras.Layer) -> None:
        """Start `target` as a frozen copy of `model`."""
        for source, follower in zip(model.weights, target.weights, strict=True):
            if source is not follower:  # the observation statistics are shared
                follower.assign(source)
                follower.trainable = False
                self._weight_pairs.append((source, follower))
        refresh_constants(target)

    def move(self, tau: float | tf.Tensor) -> None:
        """Polyak averaging: target ← target + τ (source − target)."""
        for source, follower in self._weight_pairs:
            if follower.value.dtype.is_floating:
                follower.value.assign_add(tf.cast(tau, follower.dtype) * (source.value - follower.value))
