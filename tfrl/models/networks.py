"""Policies and critics: the preprocessor, a torso and an output layer."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tfrl.models.encoders import flatten, through
from tfrl.models.heads import Head
from tfrl.models.memory import Memory
from tfrl.models.preprocessor import Preprocessor


def over_time(function: Any, inputs: Any) -> tf.Tensor:
    """Apply a function of [batch, ...] to [environment, time, ...]."""
    leading = tf.nest.flatten(inputs)[0].shape[:2]
    outputs = function(tf.nest.map_structure(lambda x: tf.reshape(x, [-1, *x.shape[2:]]), inputs))
    return tf.reshape(outputs, [*leading, *outputs.shape[1:]])


class Torso(keras.layers.Layer):
    """Encoder, `early` layers, then memory or a critic's action, then `late` layers."""

    def __init__(
        self,
        encoder: keras.Layer,
        early: Sequence[keras.Layer] = (),
        memory: Memory | None = None,
        late: Sequence[keras.Layer] = (),
    ) -> None:
        super().__init__()
        self.encoder, self.early, self.memory, self.late = encoder, list(early), memory, list(late)
        self.state_size = 0 if memory is None else memory.state_size
        self.built = True

    def step(
        self, inputs: Any, state: Any = None, actions: Any = None, training: bool = False
    ) -> tuple[tf.Tensor, Any]:
        """Features [batch, n] and the next state."""
        features = self._encode(inputs, training)
        if actions is not None:
            features = tf.concat([features, actions], -1)
        if self.memory is not None:
            features, state = self.memory(features, state)
        return through(self.late, features), state

    def unroll(self, inputs: Any, starts: tf.Tensor, state: tf.Tensor, following: Any = None) -> tf.Tensor:
        """Features [environment, time, n] of `inputs`, or of the inputs `following` each of them."""
        if self.memory is None:
            return over_time(lambda x: self.step(x)[0], inputs if following is None else following)
        features = over_time(self._encode, inputs)
        if following is None:
            features = self.memory.unroll(features, starts, state)
        else:
            features = self.memory.look_ahead(features, over_time(self._encode, following), starts, state)
        return over_time(lambda x: through(self.late, x), features)

    def _encode(self, inputs: Any, training: bool = False) -> tf.Tensor:
        return through(self.early, flatten(self.encoder(inputs, training=training)))


class Network(keras.Model):
    """A torso and an output layer over raw observations."""

    def __init__(self, preprocessor: Preprocessor, torso: Torso, output_layer: keras.Layer) -> None:
        super().__init__()
        self.preprocessor, self.torso, self.output_layer = preprocessor, torso, output_layer
        self.state_size = torso.state_size
        self.built = True

    def __call__(self, observations: Any, *args: Any, **kwargs: Any) -> Any:
        layout = self.preprocessor.layout
        return super().__call__(layout.map(tf.convert_to_tensor, observations), *args, **kwargs)

    def call(self, observations: Any, state: Any = None, training: bool = False) -> tf.Tensor:
        """Outputs for a batch of raw observations, by default at the start of an episode."""
        if state is None and self.state_size:
            state = tf.zeros([tf.shape(tf.nest.flatten(observations)[0])[0], self.state_size])
        return self.step(observations, state, training=training)[0]

    def step(self, observations: Any, state: Any = None, training: bool = False) -> tuple[tf.Tensor, Any]:
        """Outputs [batch, n] and the next state."""
        features, state = self.torso.step(self.preprocessor.prepare(observations), state, training=training)
        return self.output_layer(features), state

    def features(
        self, observations: Any, starts: tf.Tensor, state: tf.Tensor, following: Any = None
    ) -> tf.Tensor:
        """What the output layer takes, for [environment, time] observations."""
        following = None if following is None else self.preprocessor.prepare(following)
        return self.torso.unroll(self.preprocessor.prepare(observations), starts, state, following)


class Policy(Network):
    """Maps raw observations to logits, Gaussian means, or actions before their tanh.

    Its `head` turns those into actions, and its `preprocessor` holds the observation statistics.
    """

    def __init__(
        self, preprocessor: Preprocessor, torso: Torso, output_layer: keras.Layer, head: Head
    ) -> None:
        super().__init__(preprocessor, torso, output_layer)
        self.head = head


class QFunction(Network):
    """Maps raw observations and unit actions to Q, on PopArt's normalised scale."""

    def __init__(
        self, preprocessor: Preprocessor, torso: Torso, output_layer: keras.Layer, own: bool
    ) -> None:
        super().__init__(preprocessor, torso, output_layer)
        self.own = own

    def call(self, observations: Any, actions: tf.Tensor, training: bool = False) -> tf.Tensor:
        inputs = self.preprocessor.prepare(observations)
        if self.own:
            return self.output_layer(self.torso.step([inputs, actions], training=training)[0])
        return self.output_layer(self.torso.step(inputs, actions=actions, training=training)[0])


class Duelling(keras.layers.Dense):
    """Q = V + A − mean(A), from one dense layer whose first unit is V."""

    def call(self, features: tf.Tensor) -> tf.Tensor:  # type: ignore[override]
        outputs = super().call(features)
        advantages = outputs[:, 1:]
        return outputs[:, :1] + advantages - tf.reduce_mean(advantages, -1, keepdims=True)
