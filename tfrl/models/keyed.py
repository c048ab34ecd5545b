"""Keyed memory: what a step brought is filed under the observation that it came from."""

import keras
import numpy as np
import tensorflow as tf

from tfrl.models.encoders import through
from tfrl.models.memory import Gated, Memory


class Keyed(Memory):
    """A GRU or LSTM that is written under the previous observation's key, and read under the present one's.

    The last columns of its input are the key, with one entry for each unit. A plain cell has to
    discover by itself that writing and reading should use the same code for an observation, and
    until it has, neither earns any gradient.
    """

    def __init__(self, inner: Gated) -> None:
        super().__init__()
        self.inner, self.units = inner, inner.units
        self.content = keras.layers.Dense(self.units, kernel_initializer=keras.initializers.VarianceScaling(6.0))
        self.state_size = self.units + inner.state_size

    def build(self, features_shape: tuple[int, ...]) -> None:
        size, cell = features_shape[-1], self.inner.cell
        self.content.build((None, size - self.units))
        cell.build((None, size))
        # Each written entry starts out as the candidate of its own unit, which is a cell's third block.
        kernel = cell.kernel.numpy()
        kernel[-self.units :] = np.eye(self.units, kernel.shape[1], 2 * self.units)
        cell.kernel.assign(kernel)

    def call(self, features: tf.Tensor, state: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        output, inner_state = self.inner(self._written(features, state[:, : self.units]), state[:, self.units :])
        return output * self._key(features), tf.concat([self._key(features), inner_state], -1)

    def unroll(self, features: tf.Tensor, starts: tf.Tensor, state: tf.Tensor) -> tf.Tensor:
        written = self._written(features, self._earlier_keys(features, starts, state))
        return self.inner.unroll(written, starts, state[:, self.units :]) * self._key(features)

    def look_ahead(
        self, features: tf.Tensor, following: tf.Tensor, starts: tf.Tensor, state: tf.Tensor
    ) -> list[tf.Tensor]:
        now = self._written(features, self._earlier_keys(features, starts, state))
        outputs = self.inner.look_ahead(
            now, self._written(following, self._key(features)), starts, state[:, self.units :]
        )
        return [outputs[0] * self._key(features), outputs[1] * self._key(following)]

    def _key(self, features: tf.Tensor) -> tf.Tensor:
        return features[..., -self.units :]

    def _earlier_keys(self, features: tf.Tensor, starts: tf.Tensor, state: tf.Tensor) -> tf.Tensor:
        keys = tf.concat([state[:, None, : self.units], self._key(features)[:, :-1]], 1)
        return tf.where(starts[..., None], 0.0, keys)

    def _written(self, features: tf.Tensor, key: tf.Tensor) -> tf.Tensor:
        plain = features[..., : -self.units]
        return tf.concat([plain, key * self.content(plain)], -1)


class WithKey(keras.layers.Layer):
    """Applies `layers`, and appends a key made from all but the last `outcome_size` features."""

    def __init__(self, layers: list[keras.Layer], units: int, outcome_size: int) -> None:
        super().__init__()
        self.stack, self.outcome_size = layers, outcome_size
        # Wide weights make the keys of different observations nearly orthogonal patterns of signs.
        self.key = keras.layers.Dense(units, "tanh", kernel_initializer=keras.initializers.RandomNormal(0.0, 2.0))

    def call(self, features: tf.Tensor) -> tf.Tensor:
        return tf.concat([through(self.stack, features), self.key(features[:, : -self.outcome_size])], -1)
