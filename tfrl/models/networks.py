"""Policies and critics: the preprocessor, a torso and an output layer."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tfrl.common.errors import UsageError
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
            remembered, state = self.memory(features, state)
            features = self._joined(remembered, features)
        return through(self.late, features), state

    def unroll(self, inputs: Any, starts: tf.Tensor, state: tf.Tensor) -> tf.Tensor:
        """Features [environment, time, n]."""
        features = over_time(self._encode, inputs)
        return self._finish(None if self.memory is None else self.memory.unroll(features, starts, state), features)

    def unroll_ahead(self, inputs: Any, following: Any, starts: tf.Tensor, state: tf.Tensor) -> list[tf.Tensor]:
        """The features of `inputs`, and of the inputs `following` each of them in its episode."""
        features = [over_time(self._encode, each) for each in (inputs, following)]
        remembered = (
            [None, None] if self.memory is None else self.memory.look_ahead(features[0], features[1], starts, state)
        )
        return list(map(self._finish, remembered, features))

    def _finish(self, remembered: Any, features: tf.Tensor) -> tf.Tensor:
        joined = features if remembered is None else self._joined(remembered, features)
        return over_time(lambda values: through(self.late, values), joined)

    def _joined(self, remembered: tf.Tensor, features: tf.Tensor) -> tf.Tensor:
        """What early layers found also goes past the memory, which then need not carry the present."""
        return tf.concat([remembered, features], -1) if self.early else remembered

    def _encode(self, inputs: Any, training: bool = False) -> tf.Tensor:
        return through(self.early, flatten(self.encoder(inputs, training=training)))


class Network(keras.Model):
    """A torso and an output layer over raw observations."""

    def __init__(self, preprocessor: Preprocessor, torso: Torso, output_layer: keras.Layer) -> None:
        super().__init__(autocast=False)  # float64 observations keep their precision until they are standardised
        self.preprocessor, self.torso, self.output_layer = preprocessor, torso, output_layer
        self.state_size = torso.state_size
        self.built = True

    def __call__(self, observations: Any, *args: Any, **kwargs: Any) -> Any:
        layout = self.preprocessor.layout
        return super().__call__(layout.map(tf.convert_to_tensor, observations), *args, **kwargs)

    def get_config(self) -> dict[str, Any]:
        raise UsageError("Keras cannot save or clone this model by itself. Use trainer.export or trainer.save.")

    def call(self, observations: Any, state: Any = None, training: bool = False) -> tf.Tensor:
        """Outputs for a batch of raw observations, by default at the start of an episode."""
        if state is None and self.state_size:
            state = tf.zeros([tf.shape(tf.nest.flatten(observations)[0])[0], self.state_size])
        elif state is not None:
            state = tf.cast(state, tf.float32)
        return self.step(observations, state, training=training)[0]

    def step(self, observations: Any, state: Any = None, training: bool = False) -> tuple[tf.Tensor, Any]:
        """Outputs [batch, n] and the next state."""
        features, state = self.torso.step(self.preprocessor.prepare(observations), state, training=training)
        return self.output_layer(features), state

    def features(self, observations: Any, starts: tf.Tensor, state: tf.Tensor) -> tf.Tensor:
        """What the output layer takes, for [environment, time] observations."""
        return self.torso.unroll(self.preprocessor.prepare(observations), starts, state)

    def features_ahead(self, observations: Any, following: Any, starts: tf.Tensor, state: tf.Tensor) -> list[tf.Tensor]:
        """Those features, and the features of the observation that follows each."""
        prepare = self.preprocessor.prepare
        return self.torso.unroll_ahead(prepare(observations), prepare(following), starts, state)


class Policy(Network):
    """Maps raw observations to logits, Gaussian means, or actions before their tanh.

    Its `head` turns those into actions, and its `preprocessor` holds the observation statistics.
    """

    def __init__(self, preprocessor: Preprocessor, torso: Torso, output_layer: keras.Layer, head: Head) -> None:
        super().__init__(preprocessor, torso, output_layer)
        self.head = head


class QFunction(Network):
    """Maps raw observations and unit actions to Q [batch], on PopArt's normalised scale."""

    def __init__(self, preprocessor: Preprocessor, torso: Torso, output_layer: keras.Layer, own: bool) -> None:
        super().__init__(preprocessor, torso, output_layer)
        self.own = own

    def call(self, observations: Any, actions: tf.Tensor, training: bool = False) -> tf.Tensor:  # type: ignore[override]
        inputs, actions = self.preprocessor.prepare(observations), tf.cast(actions, tf.float32)
        if self.own:
            inputs, actions = [inputs, actions], None
        return self.output_layer(self.torso.step(inputs, None, actions, training)[0])[:, 0]


class DiscreteQFunction(Network):
    """Maps raw observations to a Q for each action [batch, action], or to the Q of the `actions` given [batch]."""

    def call(self, observations: Any, actions: Any = None, training: bool = False) -> tf.Tensor:
        values = self.step(observations, training=training)[0]
        return values if actions is None else tf.reduce_sum(values * tf.one_hot(actions, values.shape[-1]), -1)


class Duelling(keras.layers.Dense):
    """Q = V + A − mean(A), from one dense layer whose first unit is V."""

    def call(self, features: tf.Tensor) -> tf.Tensor:  # type: ignore[override]
        outputs = super().call(features)
        advantages = outputs[:, 1:]
        return outputs[:, :1] + advantages - tf.reduce_mean(advantages, -1, keepdims=True)
