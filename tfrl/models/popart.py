"""PopArt (van Hasselt et al., 2016): normalise targets adaptively, and preserve outputs precisely."""

from collections.abc import Iterable

import keras
import tensorflow as tf

from tfrl.common.types import Scalar
from tfrl.models.layers import NamedByAttribute


class PopArt(NamedByAttribute, keras.layers.Layer):
    """The scale on which critics predict, as `self.popart`. Unless it is `enabled`, that is the scale of returns."""

    def __init__(self, enabled: bool, rate: float, clip: float | None) -> None:
        super().__init__()
        self.enabled = enabled
        self.rate = rate
        self.clip = clip
        #: The number of batches seen, and the targets' mean and standard deviation.
        self.moments = self.add_weight((3,), "zeros", "float64", trainable=False, autocast=False)
        self.moments.assign([0.0, 0.0, 1.0])
        #: The mean and standard deviation again in float32, which is all that LiteRT can hold.
        self.affine = self.add_weight((2,), keras.initializers.Constant([0.0, 1.0]), trainable=False)
        self.built = True

    @property
    def mean(self) -> tf.Tensor:
        """The targets' running mean."""
        return self.affine[0]

    @property
    def std(self) -> tf.Tensor:
        """The targets' running standard deviation."""
        return self.affine[1]

    def normalize(self, values: tf.Tensor) -> tf.Tensor:
        """Values in units of scaled reward, on the critics' scale."""
        return (values - self.mean) / self.std if self.enabled else values

    def denormalize(self, outputs: tf.Tensor) -> tf.Tensor:
        """A critic's outputs in units of scaled reward."""
        if not self.enabled:
            return outputs
        if self.clip:  # the gradient passes, so that a clipped prediction can still be corrected
            outputs += tf.stop_gradient(self.clipped(outputs) - outputs)
        return outputs * self.std + self.mean

    def clipped(self, normalized: tf.Tensor) -> tf.Tensor:
        """Normalised values within `popart_clip`."""
        return tf.clip_by_value(normalized, -self.clip, self.clip) if self.enabled and self.clip else normalized

    def update(self, batch_mean: tf.Tensor, batch_variance: tf.Tensor, output_layers: Iterable[keras.Layer]) -> None:
        """Move the statistics toward a batch of targets. The first batches have equal weights."""
        count, mean, std = tf.unstack(self.moments.value)
        weight = tf.maximum(1 / (count + 1), self.rate)
        shift = batch_mean - mean
        variance = (1 - weight) * (std**2 + weight * shift**2) + weight * batch_variance
        # The first targets may lie close together and far from the predictions. Errors of hundreds of
        # σ would then fill Adam's second moments, and stall the critic for thousands of steps.
        variance = tf.where(count == 0, variance + shift**2, variance)
        mean += weight * shift
        # The floor keeps constant targets from blowing up the output layer.
        floor = tf.maximum(1e-2 * tf.abs(mean), 1e-4)
        self.move_to(mean, tf.maximum(tf.sqrt(variance), floor), output_layers)

    def move_to(self, mean: Scalar, std: Scalar, output_layers: Iterable[keras.Layer]) -> None:
        """Set the statistics, with w ← w σ/σ′ and b ← (bσ + μ − μ′)/σ′ in each output layer."""
        count, old_mean, old_std = tf.unstack(self.moments.value)
        scale = tf.cast(old_std / std, tf.float32)
        shift = tf.cast((old_mean - mean) / std, tf.float32)
        for layer in output_layers:
            layer.kernel.assign(layer.kernel * scale)
            layer.bias.assign(layer.bias * scale + shift)
        self.moments.assign(tf.stack([count + 1, mean, std]))
        self.affine.assign(tf.cast(self.moments.value[1:], tf.float32))


class Affine(NamedByAttribute, keras.layers.Layer):
    """An output layer for PopArt to rescale, on top of a user's critic. It starts as the identity."""

    def __init__(self) -> None:
        super().__init__()
        self.kernel = self.add_weight((), "ones")
        self.bias = self.add_weight((), "zeros")
        self.built = True

    def call(self, values: tf.Tensor) -> tf.Tensor:
        return values * self.kernel + self.bias
