"""Memory: a map from features to features that carries a state through an episode."""

import functools
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfrl import ops
from tfrl.common.errors import UsageError


class Memory(keras.layers.Layer):
    """The state is one float32 vector of `state_size`, all zeros at the start of an episode."""

    state_size: int

    def call(self, features: tf.Tensor, state: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """One step: [batch, features] and a state, to the output and the next state."""
        raise NotImplementedError

    def unroll(self, features: tf.Tensor, starts: tf.Tensor, state: tf.Tensor) -> tf.Tensor:
        """Outputs for [environment, time, features] from `state`, which is cleared at each start."""
        return self._scan(lambda state, now: self(now, state), [features], starts, state)

    def look_ahead(
        self, features: tf.Tensor, following: tf.Tensor, starts: tf.Tensor, state: tf.Tensor
    ) -> list[tf.Tensor]:
        """The outputs of `unroll`, and at each step the output for `following` as its episode's next input."""

        def step(state: tf.Tensor, now: tf.Tensor, then: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            output, state = self(now, state)
            return tf.concat([output, self(then, state)[0]], -1), state

        return tf.split(self._scan(step, [features, following], starts, state), 2, -1)

    def _scan(
        self, step: Callable[..., Any], inputs: list[tf.Tensor], starts: tf.Tensor, state: tf.Tensor
    ) -> tf.Tensor:
        rows, length = starts.shape

        def by_time(values: tf.Tensor) -> tf.TensorArray:
            return tf.TensorArray(values.dtype, length).unstack(tf.transpose(values, [1, 0, 2]))

        keeps, sequences = by_time(1 - tf.cast(starts, tf.float32)[..., None]), list(map(by_time, inputs))

        def advance(time: tf.Tensor, state: tf.Tensor, outputs: tf.TensorArray) -> tuple[Any, ...]:
            output, state = step(state * keeps.read(time), *(sequence.read(time) for sequence in sequences))
            return time + 1, state, outputs.write(time, output)

        start = (0, tf.convert_to_tensor(state), tf.TensorArray(tf.float32, length))
        outputs = tf.while_loop(lambda time, *_: time < length, advance, start, maximum_iterations=length)[2].stack()
        return tf.transpose(tf.reshape(outputs, [length, rows, outputs.shape[-1]]), [1, 0, 2])


class Recurrent(Memory):
    """Any Keras cell, with its states end to end."""

    def __init__(self, cell: keras.Layer) -> None:
        super().__init__()
        if not hasattr(cell, "state_size") or isinstance(cell, keras.layers.RNN):
            raise UsageError(
                f"sequence_model must be a Keras cell with a state_size, such as keras.layers.GRUCell(64), "
                f"not {type(cell).__name__}."
            )
        self.cell = cell
        self.sizes = [int(size) for size in tf.nest.flatten(cell.state_size)]
        self.state_size = sum(self.sizes)

    def call(self, features: tf.Tensor, state: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        states = tf.split(state, self.sizes, -1)
        if tf.nest.is_nested(self.cell.state_size):
            states = tf.nest.pack_sequence_as(list(self.cell.state_size), states)
        output, states = self.cell(features, states)
        return output, tf.concat(tf.nest.flatten(states), -1)


class Gated(Recurrent):
    """Keras's GRU or LSTM cell, unrolled with the products of its inputs taken out of the loop."""

    def __init__(self, kind: str, units: int, horizon: int) -> None:
        # Units start out remembering for anything from two steps to `horizon` (Tallec and Ollivier, 2018).
        # With Keras's zero biases they all forget within a few, and long memory takes very long to learn.
        keep, rest = np.linspace(0, np.log(horizon), units), np.zeros(2 * units)
        if kind == "gru":
            bias = np.stack([np.concatenate([keep, rest]), np.zeros(3 * units)])
        else:
            bias = np.concatenate([-keep, keep, rest])
        options = {"bias_initializer": keras.initializers.Constant(bias.tolist())}
        cell = (
            keras.layers.GRUCell if kind == "gru" else functools.partial(keras.layers.LSTMCell, unit_forget_bias=False)
        )
        super().__init__(cell(units, **options))
        self.kind, self.units = kind, units

    def unroll(self, features: tf.Tensor, starts: tf.Tensor, state: tf.Tensor) -> tf.Tensor:
        return self._states(features, starts, state)[..., : self.units]

    def look_ahead(
        self, features: tf.Tensor, following: tf.Tensor, starts: tf.Tensor, state: tf.Tensor
    ) -> list[tf.Tensor]:
        states = self._states(features, starts, state)
        ahead, _ = self(*(tf.reshape(x, [-1, x.shape[-1]]) for x in (following, states)))
        return [states[..., : self.units], tf.reshape(ahead, [*starts.shape, self.units])]

    def _states(self, features: tf.Tensor, starts: tf.Tensor, state: tf.Tensor) -> tf.Tensor:
        cell, (rows, length) = self.cell, starts.shape
        inputs = tf.reshape(tf.transpose(features, [1, 0, 2]), [-1, features.shape[-1]]) @ cell.kernel
        if self.kind == "gru":
            # The reset gate scales the last third of the second bias, so that third rides along as an input.
            padding = [0, self.units]
            outside, inside = tf.split(cell.bias[1], [2 * self.units, self.units])
            bias = tf.concat([cell.bias[0] + tf.pad(outside, [padding]), inside], 0)
            inputs = tf.pad(inputs, [[0, 0], padding]) + bias
        else:
            inputs += cell.bias
        keeps = 1 - tf.cast(tf.transpose(starts), tf.float32)[..., None]
        gates = _gru_gates if self.kind == "gru" else _lstm_gates
        states = ops.recurrence(gates, tf.reshape(inputs, [length, rows, -1]), keeps, state, cell.recurrent_kernel)
        return tf.transpose(states, [1, 0, 2])


def _gru_gates(inputs: tf.Tensor, products: tf.Tensor, state: tf.Tensor) -> tf.Tensor:
    units = state.shape[-1]
    gates, candidate, bias = tf.split(inputs, [2 * units, units, units], -1)
    recurrent_gates, recurrent_candidate = tf.split(products, [2 * units, units], -1)
    update, reset = tf.split(tf.sigmoid(gates + recurrent_gates), 2, -1)
    return update * state + (1 - update) * tf.tanh(candidate + reset * (recurrent_candidate + bias))


def _lstm_gates(inputs: tf.Tensor, products: tf.Tensor, state: tf.Tensor) -> tf.Tensor:
    write, forget, candidate, read = tf.split(inputs + products, 4, -1)
    carry = tf.sigmoid(forget) * tf.split(state, 2, -1)[1] + tf.sigmoid(write) * tf.tanh(candidate)
    return tf.concat([tf.sigmoid(read) * tf.tanh(carry), carry], -1)
