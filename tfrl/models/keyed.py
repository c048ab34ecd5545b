"""Keyed memory: the outcome of a step is stored under the observation that it came from."""

import keras
import numpy as np
import tensorflow as tf

from tfrl.models.layers import NamedByAttribute, apply_layers
from tfrl.models.memory import GatedMemory, Memory


class KeyedMemory(Memory):
    """A GRU or LSTM that is written under the previous observation's key, and read under the present one's.

    The last columns of its input are the key, with one entry for each unit. A plain cell has to
    discover by itself that writing and reading should use the same code for an observation, and
    until it has, neither gets any gradient.
    """

    def __init__(self, inner: GatedMemory) -> None:
        super().__init__()
        self.inner = inner
        self.units = inner.units
        self.content = keras.layers.Dense(self.units, kernel_initializer=keras.initializers.VarianceScaling(6.0))
        self.state_size = self.units + inner.state_size

    def build(self, features_shape: tuple[int, ...]) -> None:
        size = features_shape[-1]
        cell = self.inner.cell
        self.content.build((None, size - self.units))
        cell.build((None, size))
        # Each written entry starts out as the candidate of its own unit, which is a cell's third block.
        kernel = cell.kernel.numpy()
        kernel[-self.units :] = np.eye(self.units, kernel.shape[1], 2 * self.units)
        cell.kernel.assign(kernel)

    def call(self, features: tf.Tensor, state: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        previous_key = state[:, : self.units]
        output, inner_state = self.inner(self._inner_inputs(features, previous_key), state[:, self.units :])
        key = self._key(features)
        return output * key, tf.concat([key, inner_state], -1)

    def unroll(self, features: tf.Tensor, starts: tf.Tensor, state: tf.Tensor) -> tf.Tensor:
        inputs = self._inner_inputs(features, self._previous_keys(features, starts, state))
        return self.inner.unroll(inputs, starts, state[:, self.units :]) * self._key(features)

    def unroll_with_next(
        self, features: tf.Tensor, next_features: tf.Tensor, starts: tf.Tensor, state: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        inputs = self._inner_inputs(features, self._previous_keys(features, starts, state))
        next_inputs = self._inner_inputs(next_features, self._key(features))
        outputs, next_outputs = self.inner.unroll_with_next(inputs, next_inputs, starts, state[:, self.units :])
        return outputs * self._key(features), next_outputs * self._key(next_features)

    def _key(self, features: tf.Tensor) -> tf.Tensor:
        return features[..., -self.units :]

    def _previous_keys(self, features: tf.Tensor, starts: tf.Tensor, state: tf.Tensor) -> tf.Tensor:
        keys = tf.concat([state[:, None, : self.units], self._key(features)[:, :-1]], 1)
        return tf.where(starts[..., None], 0.0, keys)

    def _inner_inputs(self, features: tf.Tensor, previous_key: tf.Tensor) -> tf.Tensor:
        """The features without their key, and what they write under `previous_key`."""
        without_key = features[..., : -self.units]
        return tf.concat([without_key, previous_key * self.content(without_key)], -1)


class WithKey(NamedByAttribute, keras.layers.Layer):
    """Applies `layers`, and appends a key made from all but the last `outcome_size` features."""

    def __init__(self, layers: list[keras.Layer], units: int, outcome_size: int) -> None:
        super().__init__()
        self.dense_layers = layers
        self.outcome_size = outcome_size
        # Large weights make the keys of different observations nearly orthogonal patterns of signs.
        self.key = keras.layers.Dense(units, "tanh", kernel_initializer=keras.initializers.RandomNormal(0.0, 2.0))

    def call(self, features: tf.Tensor) -> tf.Tensor:
        outputs = apply_layers(self.dense_layers, features)
        return tf.concat([outputs, self.key(features[:, : -self.outcome_size])], -1)
