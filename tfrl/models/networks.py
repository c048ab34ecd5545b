"""Policies and critics: the preprocessor, a torso and an output layer."""

import math
from typing import Generic, NoReturn, TypeVar

import keras
import tensorflow as tf

from tfrl.common.errors import UsageError
from tfrl.common.types import Array, Nested
from tfrl.envs.spaces import Layout
from tfrl.models.heads import Head
from tfrl.models.layers import NamedByAttribute
from tfrl.models.preprocessor import Preprocessor
from tfrl.models.torso import ReplayedTorso, Torso
from tfrl.models.value_heads import ValueHead
from tfrl.models.windows import Windows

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
        #: Where that lies in the agent's state, which has the policy's memory first and the critics' last.
        self.state_start = 0
        self.built = True

    def __call__(self, observations: Nested, *args: object, **kwargs: object) -> tf.Tensor:
        if not isinstance(observations, Windows):
            observations = self.layout.map(tf.convert_to_tensor, observations)
        return super().__call__(observations, *args, **kwargs)

    def call(self, observations: Nested, state: tf.Tensor | None = None, training: bool = False) -> tf.Tensor:
        """Outputs for a batch of raw observations, by default at the start of an episode, or for `Windows`."""
        return self.output_layer(self._features(observations, None, state, training))

    def own_state(self, agent_state: tf.Tensor | None) -> tf.Tensor | None:
        """The columns of the agent's state that belong to this network's memory."""
        if agent_state is None or not self.state_size:
            return None
        return agent_state[:, self.state_start : self.state_start + self.state_size or None]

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

    def _features(
        self, observations: Nested, actions: tf.Tensor | None, state: tf.Tensor | None, training: bool
    ) -> tf.Tensor:
        if isinstance(observations, Windows):
            return self._replay(tf.nest.map_structure(_as_tensor, observations), actions, training)
        if state is not None:
            state = tf.cast(state, tf.float32)
        elif self.state_size:
            batch_size = tf.shape(self.layout.parts[0].pick(observations))[0]
            state = tf.zeros([batch_size, self.state_size])
        features, _ = self.torso.step(self.prepare(observations), state, actions, training)
        return features

    def _replay(self, windows: Windows, actions: tf.Tensor | None, training: bool) -> tf.Tensor:
        if not isinstance(self.torso, ReplayedTorso):
            raise UsageError("With a sequence_model, batch.observations are windows, which need a network with memory.")
        windows = windows.map_observations(self.prepare)._replace(state=self.own_state(windows.state))
        return self.torso.replay(windows, actions, training)


def _as_tensor(values: "Array | None") -> tf.Tensor | None:
    return None if values is None else tf.convert_to_tensor(values)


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

    def call(  # type: ignore[override]
        self,
        observations: Nested,
        actions: tf.Tensor | None = None,
        training: bool = False,
        state: tf.Tensor | None = None,
    ) -> tf.Tensor:
        return self.value_head.normalized_mean(self.raw_outputs(observations, actions, training, state))

    def raw_outputs(
        self,
        observations: Nested,
        actions: tf.Tensor | None = None,
        training: bool = False,
        state: tf.Tensor | None = None,
    ) -> tf.Tensor:
        """What the value head reads, `[batch, *value_head.shape]`."""
        features = self._features(observations, tf.cast(actions, tf.float32), state, training)
        return tf.reshape(self.output_layer(features), [-1, *self.value_head.shape])


class UserQFunction(QFunction):
    """As `QFunction`, around a user's model, which takes the list `[observations, actions]`."""

    def _features(
        self, observations: Nested, actions: tf.Tensor | None, state: tf.Tensor | None, training: bool
    ) -> tf.Tensor:
        features, _ = self.torso.step([self.prepare(observations), actions], training=training)
        return features


class DiscreteQFunction(QFunction):
    """Maps raw observations to a Q for each action [batch, action], or to the Q of the `actions` given [batch]."""

    def raw_outputs(
        self,
        observations: Nested,
        actions: tf.Tensor | None = None,
        training: bool = False,
        state: tf.Tensor | None = None,
    ) -> tf.Tensor:
        outputs = _by_action(self.output_layer(self._features(observations, None, state, training)), self.value_head)
        if actions is None:
            return outputs
        action_count = outputs.shape[1]
        is_chosen = tf.reshape(tf.one_hot(actions, action_count), [-1, action_count, *(1 for _ in outputs.shape[2:])])
        return tf.reduce_sum(outputs * is_chosen, 1)


class ActionValues(NamedByAttribute, keras.layers.Layer):
    """The output layer of a greedy policy whose critic predicts distributions: the mean of each action's."""

    def __init__(self, critic: Critic) -> None:
        super().__init__()
        self.output_layer = critic.output_layer
        self._value_head = critic.value_head
        self.built = True

    def call(self, features: tf.Tensor) -> tf.Tensor:
        return self._value_head.normalized_mean(_by_action(self.output_layer(features), self._value_head))


class Duelling(keras.layers.Dense):
    """Q = V + A − mean(A), from one dense layer whose first `value_size` units are V."""

    def __init__(self, units: int, value_size: int, **options: object) -> None:
        super().__init__(units + value_size, **options)
        self._value_size = value_size

    def call(self, features: tf.Tensor) -> tf.Tensor:
        size = self._value_size
        outputs = tf.reshape(super().call(features), [-1, self.units // size, size])
        value = outputs[:, :1]
        advantages = outputs[:, 1:]
        values = value + advantages - tf.reduce_mean(advantages, 1, keepdims=True)
        return tf.reshape(values, [-1, *features.shape[1:-1], self.units - size])


def _by_action(outputs: tf.Tensor, value_head: ValueHead) -> tf.Tensor:
    """A discrete critic's flat outputs as `[..., action, *value_head.shape]`."""
    action_count = outputs.shape[-1] // math.prod(value_head.shape)
    return tf.reshape(outputs, [-1, *outputs.shape[1:-1], action_count, *value_head.shape])
