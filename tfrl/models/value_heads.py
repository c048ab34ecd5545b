"""Value heads say what a critic's outputs mean, and how they are trained."""

from typing import Protocol

import tensorflow as tf

from tfrl.models.popart import PopArt


class ValueHead(Protocol):
    """Reads a critic's outputs, as `critic.value_head`. Values and targets are in units of scaled reward."""

    def mean(self, outputs: tf.Tensor) -> tf.Tensor:
        """The expected value of each sample."""

    def loss(self, outputs: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        """The loss of each sample."""


class ScalarValueHead:
    """A `ValueHead` with one output for each value, and the squared error. With `popart`, both are on its scale."""

    def __init__(self, popart: PopArt | None = None) -> None:
        self._popart = PopArt(enabled=False, rate=0.0, clip=None) if popart is None else popart

    def mean(self, outputs: tf.Tensor) -> tf.Tensor:
        """The outputs in units of scaled reward."""
        return self._popart.denormalize(outputs)

    def loss(self, outputs: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        """The squared error on PopArt's scale."""
        # Targets are clipped as outputs are, or an output would chase one for ever.
        normalized_targets = self._popart.clipped(self._popart.normalize(targets))
        return tf.square(self._popart.normalize(self.mean(outputs)) - normalized_targets)
