"""Policies and critics: the preprocessor, a torso and an output layer."""

from typing import Generic, NoReturn, TypeVar

import keras
import tensorflow as tf

from tfrl.common.errors import UsageError
from tfrl.common.types import Nested
from tfrl.envs.spaces import Layout
from tfrl.models.heads import Head
from tfrl.models.layers import NamedByAttribute
from tfrl.models.preprocessor import Preprocessor
from tfrl.models.torso import Torso
from tfrl.models.value_heads import ValueHead

HeadT = TypeVar("HeadT", bound=Head, covariant=True)


class Network(NamedByAttribute, keras.Model):
    """A Keras model of raw observations. Its `preprocessor` holds their statistics, and is shared with the others."""

    def __init__(
        self, preprocessor: Preprocessor, torso: Torso, output_layer: keras.Layer, layout: Layout | None = None
    ) -> None:
        super().__init__(autocast=False)  # float64 observations keep their precision until they are standardised
        self.preprocessor = preprocessor
        #: The parts of an observation that it sees.
        self.layout = layout or preprocessor.layout
        self.torso = torso
        self.output_layer = output_layer
        #: The size of the memory's state, or 0 without memory.
        self.state_size = torso.state_size
        self.built = True

    def __call__(self, observations: Nested, *args: object, **kwargs: object) -> tf.Tensor:
        tensors = self.layout.map(tf.convert_to_tensor, observations)
        return super().__call__(tensors, *args, **kwargs)

    def call(self, observations: Nested, state: tf.Tensor | None = None, training: bool = False) -> tf.Tensor:
        """Outputs for a batch of raw observations, by default at the start of an episode."""
        if state is not None:
            state = tf.cast(state, tf.float32)
        elif self.state_size:
            batch_size = tf.shape(tf.nest.flatten(observations)[0])[0]
            state = tf.zeros([batch_size, self.state_size])
        outputs, _ = self.step(observations, state, training=training)
        return outputs

    def prepare(self, observations: Nested) -> Nested:
        """Raw observations, with any leading axes, as the torso takes them."""
        return self.preprocessor.prepare(observations, self.layout)

    def step(
        self, observations: Nested, state: tf.Tensor | None = None, training: bool = False
    ) -> tuple[tf.Tensor, tf.Tensor | None]:
        """Outputs [batch, n] and the next state."""
        features, state = self.torso.step(self.prepare(observations), state, training=training)
        return self.output_layer(features), state

    def features(self, observations: Nested, starts: tf.Tensor, state: tf.Tensor | None) -> tf.Tensor:
        """What the output layer takes, for [environment, time] observations."""
        return self.torso.unroll(self.prepare(observations), starts, state)

    def features_with_next(
        self, observations: Nested, next_observations: Nested, starts: tf.Tensor, state: tf.Tensor | None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Those features, and the features of the observation that follows each."""
        return self.torso.unroll_with_next(self.prepare(observations), self.prepare(next_observations), starts, state)

    def get_config(self) -> NoReturn:
        """Refuse to be saved by Keras, which could not load it again."""
        raise UsageError("Keras cannot save or clone this model by itself. Use trainer.export or trainer.save.")


class Policy(Network, Generic[HeadT]):
    """Maps raw observations to logits, Gaussian means, or actions before their tanh, for its `head` to act on."""

    def __init__(
        self,
        preprocessor: Preprocessor,
        torso: Torso,
        output_layer: keras.Layer,
        head: HeadT,
        layout: Layout | None = None,
    ) -> None:
        super().__init__(preprocessor, torso, output_layer, layout)
        self.head = head


class Critic(Network):
    """A network whose outputs its `value_head` turns into values. This class maps observations to V [batch, 1]."""

    def __init__(
        self, preprocessor: Preprocessor, torso: Torso, output_layer: keras.Layer, value_head: ValueHead
    ) -> None:
        super().__init__(preprocessor, torso, output_layer)
        self.value_head = value_head


class QFunction(Critic):
    """Maps raw observations and actions in [-1, 1] to Q [batch], on PopArt's normalised scale."""

    def call(self, observations: Nested, actions: tf.Tensor, training: bool = False) -> tf.Tensor:  # type: ignore[override]
        inputs = self.prepare(observations)
        features, _ = self.torso.step(inputs, actions=tf.cast(actions, tf.float32), training=training)
        return self.output_layer(features)[:, 0]


class UserQFunction(Critic):
    """As `QFunction`, around a user's model, which takes the list `[observations, actions]`."""

    def call(self, observations: Nested, actions: tf.Tensor, training: bool = False) -> tf.Tensor:  # type: ignore[override]
        inputs = [self.prepare(observations), tf.cast(actions, tf.float32)]
        features, _ = self.torso.step(inputs, training=training)
        return self.output_layer(features)[:, 0]


class DiscreteQFunction(Critic):
    """Maps raw observations to a Q for each action [batch, action], or to the Q of the `actions` given [batch]."""

    def call(self, observations: Nested, actions: tf.Tensor | None = None, training: bool = False) -> tf.Tensor:
        values, _ = self.step(observations, training=training)
        if actions is None:
            return values
        return tf.reduce_sum(values * tf.one_hot(actions, values.shape[-1]), -1)


class Duelling(keras.layers.Dense):
    """Q = V + A − mean(A), from one dense layer whose first unit is V."""

    def call(self, features: tf.Tensor) -> tf.Tensor:
        outputs = super().call(features)
        value = outputs[..., :1]
        advantages = outputs[..., 1:]
        return value + advantages - tf.reduce_mean(advantages, -1, keepdims=True)
