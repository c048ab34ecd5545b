"""The body of a network, from prepared observations to the features of its output layer."""

from collections.abc import Callable, Sequence

import keras
import tensorflow as tf

from tfrl.common.types import Nested
from tfrl.models.encoders import flatten
from tfrl.models.layers import NamedByAttribute, apply_layers
from tfrl.models.memory import Memory


class Torso(NamedByAttribute, keras.layers.Layer):
    """The encoder and `encoder_layers`, then any memory or a critic's action, then `hidden_layers`."""

    def __init__(
        self,
        encoder: keras.Layer,
        encoder_layers: Sequence[keras.Layer] = (),
        memory: Memory | None = None,
        hidden_layers: Sequence[keras.Layer] = (),
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.encoder_layers = list(encoder_layers)
        self.memory = memory
        self.hidden_layers = list(hidden_layers)
        self.state_size = 0 if memory is None else memory.state_size
        self.built = True

    def step(
        self,
        inputs: Nested,
        state: tf.Tensor | None = None,
        actions: tf.Tensor | None = None,
        training: bool = False,
    ) -> tuple[tf.Tensor, tf.Tensor | None]:
        """Features [batch, n] and the next state."""
        features = self._encode(inputs, training)
        if actions is not None:
            features = tf.concat([features, actions], -1)
        if self.memory is not None:
            recalled, state = self.memory(features, state)
            features = self._with_skip_connection(recalled, features)
        return self._hidden(features), state

    def unroll(self, inputs: Nested, starts: tf.Tensor, state: tf.Tensor | None) -> tf.Tensor:
        """Features [environment, time, n]."""
        features = _over_time(self._encode, inputs)
        if self.memory is not None:
            features = self._with_skip_connection(self.memory.unroll(features, starts, state), features)
        return _over_time(self._hidden, features)

    def unroll_with_next(
        self, inputs: Nested, next_inputs: Nested, starts: tf.Tensor, state: tf.Tensor | None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The features of `inputs`, and of the `next_inputs` that follow each of them in its episode."""
        features = _over_time(self._encode, inputs)
        next_features = _over_time(self._encode, next_inputs)
        if self.memory is not None:
            recalled, next_recalled = self.memory.unroll_with_next(features, next_features, starts, state)
            features = self._with_skip_connection(recalled, features)
            next_features = self._with_skip_connection(next_recalled, next_features)
        return _over_time(self._hidden, features), _over_time(self._hidden, next_features)

    def _encode(self, inputs: Nested, training: bool = False) -> tf.Tensor:
        return apply_layers(self.encoder_layers, flatten(self.encoder(inputs, training=training)))

    def _hidden(self, features: tf.Tensor) -> tf.Tensor:
        return apply_layers(self.hidden_layers, features)

    def _with_skip_connection(self, recalled: tf.Tensor, features: tf.Tensor) -> tf.Tensor:
        """The features of `encoder_layers` also bypass the memory, which then need not carry the present."""
        return tf.concat([recalled, features], -1) if self.encoder_layers else recalled


def _over_time(function: Callable[[Nested], tf.Tensor], inputs: Nested) -> tf.Tensor:
    """Apply a function of [batch, ...] to [environment, time, ...]."""
    leading = tf.nest.flatten(inputs)[0].shape[:2]
    outputs = function(tf.nest.map_structure(lambda x: tf.reshape(x, [-1, *x.shape[2:]]), inputs))
    return tf.reshape(outputs, [*leading, *outputs.shape[1:]])
