"""The body of a network, from prepared observations to the features of its output layer."""

from collections.abc import Callable, Sequence
from typing import NoReturn

import keras
import tensorflow as tf

from tfrl.common.errors import UsageError
from tfrl.common.types import Nested
from tfrl.models.encoders import flatten
from tfrl.models.layers import NamedByAttribute, apply_layers
from tfrl.models.memory import Memory
from tfrl.models.windows import Windows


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
        return self._hidden(features, training), state

    def next_state(self, inputs: Nested, state: tf.Tensor | None) -> tf.Tensor:
        """Only the next state of `step`, which does not depend on any action being valued."""
        assert self.memory is not None
        _, state = self.memory(self._encode(inputs), state)
        return state

    def with_action(self, state: tf.Tensor, actions: Sequence[tf.Tensor]) -> tf.Tensor:
        """The next state, once the policy has chosen its `actions`."""
        return state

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
        return apply_layers(self.encoder_layers, flatten(self.encoder(inputs, training=training)), training)

    def _hidden(self, features: tf.Tensor, training: bool = False) -> tf.Tensor:
        return apply_layers(self.hidden_layers, features, training)

    def _with_skip_connection(self, recalled: tf.Tensor, features: tf.Tensor) -> tf.Tensor:
        """The features of `encoder_layers` also bypass the memory, which then need not carry the present."""
        return tf.concat([recalled, features], -1) if self.encoder_layers else recalled


class ReplayedTorso(Torso):
    """A torso whose memory learns from replayed windows (Ni et al., 2022).

    The memory sees the features and the previous action, which is the last part of the state. The features also
    bypass it. A critic's action joins after it, so that the memory does not depend on the action being valued.
    """

    memory: Memory

    def __init__(
        self,
        encoder: keras.Layer,
        encoder_layers: Sequence[keras.Layer],
        memory: Memory,
        hidden_layers: Sequence[keras.Layer],
        action_size: int,
    ) -> None:
        super().__init__(encoder, encoder_layers, memory, hidden_layers)
        self._action_size = action_size
        self.state_size += action_size

    def step(
        self,
        inputs: Nested,
        state: tf.Tensor | None = None,
        actions: tf.Tensor | None = None,
        training: bool = False,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The next state still lacks this step's action, which `with_action` puts in."""
        features = self._encode(inputs, training)
        recalled, state = self._recall(features, state)
        return self._after_memory(recalled, features, actions, training), state

    def next_state(self, inputs: Nested, state: tf.Tensor | None) -> tf.Tensor:
        _, state = self._recall(self._encode(inputs), state)
        return state

    def with_action(self, state: tf.Tensor, actions: Sequence[tf.Tensor]) -> tf.Tensor:
        memory_state, _ = self._split(state)
        return tf.concat([memory_state, self._encode_actions(actions[0])], -1)

    def replay(self, windows: Windows, actions: tf.Tensor | None, training: bool) -> tf.Tensor:
        """Features `[window × position, n]`, for windows with prepared observations and with this torso's state."""
        state = windows.state if windows.burn_in_lengths is None else tf.stop_gradient(self._burn_in(windows))
        features = _over_time(lambda inputs: self._encode(inputs, training), windows.observations)
        recalled = self.memory.unroll(*self._memory_arguments(features, windows.actions, state))

        def at_positions(values: tf.Tensor) -> tf.Tensor:
            return tf.reshape(tf.gather(values, windows.positions, batch_dims=1), [-1, values.shape[-1]])

        return self._after_memory(at_positions(recalled), at_positions(features), actions, training)

    def unroll(self, inputs: Nested, starts: tf.Tensor, state: tf.Tensor | None) -> NoReturn:
        raise UsageError("An off-policy memory learns from replayed windows. Call the network on batch.observations.")

    def _recall(self, features: tf.Tensor, state: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        memory_state, previous_action = self._split(state)
        recalled, memory_state = self.memory(tf.concat([features, previous_action], -1), memory_state)
        return recalled, tf.concat([memory_state, previous_action], -1)

    def _burn_in(self, windows: Windows) -> tf.Tensor:
        """The state after each window's burn-in."""
        features = _over_time(self._encode, windows.burn_in_observations)
        memory_states = self.memory.states(*self._memory_arguments(features, windows.burn_in_actions, windows.state))
        states = tf.concat([memory_states, self._encode_actions(windows.burn_in_actions)], -1)
        return tf.gather(tf.concat([windows.state[:, None], states], 1), windows.burn_in_lengths, batch_dims=1)

    def _memory_arguments(
        self, features: tf.Tensor, actions: tf.Tensor, state: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """The inputs, starts and state with which the memory unrolls. A window never holds a second episode."""
        memory_state, first_previous_action = self._split(state)
        previous_actions = tf.concat([first_previous_action[:, None], self._encode_actions(actions[:, :-1])], 1)
        return tf.concat([features, previous_actions], -1), tf.zeros(features.shape[:2], tf.bool), memory_state

    def _after_memory(
        self, recalled: tf.Tensor, features: tf.Tensor, actions: tf.Tensor | None, training: bool
    ) -> tf.Tensor:
        parts = [recalled, features] if actions is None else [recalled, features, actions]
        return self._hidden(tf.concat(parts, -1), training)

    def _split(self, state: tf.Tensor) -> list[tf.Tensor]:
        return tf.split(state, [self.memory.state_size, self._action_size], -1)

    def _encode_actions(self, actions: tf.Tensor) -> tf.Tensor:
        return tf.one_hot(actions, self._action_size) if actions.dtype.is_integer else actions


def _over_time(function: Callable[[Nested], tf.Tensor], inputs: Nested) -> tf.Tensor:
    """Apply a function of [batch, ...] to [environment, time, ...]."""
    leading = tf.nest.flatten(inputs)[0].shape[:2]
    outputs = function(tf.nest.map_structure(lambda x: tf.reshape(x, [-1, *x.shape[2:]]), inputs))
    return tf.reshape(outputs, [*leading, *outputs.shape[1:]])
