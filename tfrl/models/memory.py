"""Memory: a map from features to features that carries a state through an episode."""

from collections.abc import Callable

import keras
import numpy as np
import tensorflow as tf

from tfrl.common.errors import UsageError
from tfrl.models.layers import NamedByAttribute
from tfrl.ops.recurrence import recurrence


class Memory(NamedByAttribute, keras.layers.Layer):
    """The state is one float32 vector of `state_size`, all zeros at the start of an episode."""

    state_size: int

    def call(self, features: tf.Tensor, state: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """One step: [batch, features] and a state, to the output and the next state."""
        raise NotImplementedError

    def unroll(self, features: tf.Tensor, starts: tf.Tensor, state: tf.Tensor) -> tf.Tensor:
        """Outputs for [environment, time, features] from `state`, which is cleared at each start."""
        return _scan(lambda state, features: self(features, state), [features], starts, state)

    def states(self, features: tf.Tensor, starts: tf.Tensor, state: tf.Tensor) -> tf.Tensor:
        """The state after each of those steps, [environment, time, state_size]."""

        def step(state: tf.Tensor, features: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            _, state = self(features, state)
            return state, state

        return _scan(step, [features], starts, state)

    def unroll_with_next(
        self, features: tf.Tensor, next_features: tf.Tensor, starts: tf.Tensor, state: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The outputs of `unroll`, and at each step the output for `next_features` as its episode's next input."""

        def step(state: tf.Tensor, features: tf.Tensor, next_features: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            output, state = self(features, state)
            next_output, _ = self(next_features, state)
            return tf.concat([output, next_output], -1), state

        outputs, next_outputs = tf.split(_scan(step, [features, next_features], starts, state), 2, -1)
        return outputs, next_outputs


def _scan(
    step: Callable[..., tuple[tf.Tensor, tf.Tensor]], inputs: list[tf.Tensor], starts: tf.Tensor, state: tf.Tensor
) -> tf.Tensor:
    """The outputs of `step(state, *inputs at a time)`, which returns an output and the next state."""
    rows, length = starts.shape

    def by_time(values: tf.Tensor) -> tf.TensorArray:
        return tf.TensorArray(values.dtype, length).unstack(tf.transpose(values, [1, 0, 2]))

    keeps = by_time(1 - tf.cast(starts, tf.float32)[..., None])
    sequences = [by_time(values) for values in inputs]

    def advance(time: tf.Tensor, state: tf.Tensor, outputs: tf.TensorArray) -> tuple[object, ...]:
        output, state = step(state * keeps.read(time), *(sequence.read(time) for sequence in sequences))
        return time + 1, state, outputs.write(time, output)

    start = (0, tf.convert_to_tensor(state), tf.TensorArray(tf.float32, length))
    _, _, outputs = tf.while_loop(lambda time, *_: time < length, advance, start, maximum_iterations=length)
    outputs = outputs.stack()
    return tf.transpose(tf.reshape(outputs, [length, rows, outputs.shape[-1]]), [1, 0, 2])


class RecurrentMemory(Memory):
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


class GatedMemory(RecurrentMemory):
    """Keras's GRU or LSTM cell, unrolled with the products of its inputs taken out of the loop."""

    def __init__(self, kind: str, units: int, horizon: int) -> None:
        # Units start out remembering for anything from two steps to `horizon` (Tallec and Ollivier, 2018).
        # With Keras's zero biases they all forget within a few, and long memory takes very long to learn.
        keep_bias = np.linspace(0, np.log(horizon), units)
        other_biases = np.zeros(2 * units)
        if kind == "gru":
            bias = np.stack([np.concatenate([keep_bias, other_biases]), np.zeros(3 * units)])
            cell = keras.layers.GRUCell(units, bias_initializer=keras.initializers.Constant(bias.tolist()))
        else:
            bias = np.concatenate([-keep_bias, keep_bias, other_biases])
            initializer = keras.initializers.Constant(bias.tolist())
            cell = keras.layers.LSTMCell(units, bias_initializer=initializer, unit_forget_bias=False)
        super().__init__(cell)
        self.kind = kind
        self.units = units

    def unroll(self, features: tf.Tensor, starts: tf.Tensor, state: tf.Tensor) -> tf.Tensor:
        return self.states(features, starts, state)[..., : self.units]

    def unroll_with_next(
        self, features: tf.Tensor, next_features: tf.Tensor, starts: tf.Tensor, state: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        states = self.states(features, starts, state)
        next_outputs, _ = self(*(tf.reshape(x, [-1, x.shape[-1]]) for x in (next_features, states)))
        return states[..., : self.units], tf.reshape(next_outputs, [*starts.shape, self.units])

    def states(self, features: tf.Tensor, starts: tf.Tensor, state: tf.Tensor) -> tf.Tensor:
        cell = self.cell
        rows, length = starts.shape
        inputs = tf.reshape(tf.transpose(features, [1, 0, 2]), [-1, features.shape[-1]]) @ cell.kernel
        if self.kind == "gru":
            # The reset gate scales the last third of the second bias, so that third is passed on as a further input.
            padding = [0, self.units]
            gate_bias, candidate_bias = tf.split(cell.bias[1], [2 * self.units, self.units])
            bias = tf.concat([cell.bias[0] + tf.pad(gate_bias, [padding]), candidate_bias], 0)
            inputs = tf.pad(inputs, [[0, 0], padding]) + bias
        else:
            inputs += cell.bias
        keeps = 1 - tf.cast(tf.transpose(starts), tf.float32)[..., None]
        gates = _gru_gates if self.kind == "gru" else _lstm_gates
        states = recurrence(gates, tf.reshape(inputs, [length, rows, -1]), keeps, state, cell.recurrent_kernel)
        return tf.transpose(states, [1, 0, 2])


def _gru_gates(inputs: tf.Tensor, products: tf.Tensor, state: tf.Tensor) -> tf.Tensor:
    units = state.shape[-1]
    gates, candidate, bias = tf.split(inputs, [2 * units, units, units], -1)
    recurrent_gates, recurrent_candidate = tf.split(products, [2 * units, units], -1)
    update, reset = tf.split(tf.sigmoid(gates + recurrent_gates), 2, -1)
    return update * state + (1 - update) * tf.tanh(candidate + reset * (recurrent_candidate + bias))


def _lstm_gates(inputs: tf.Tensor, products: tf.Tensor, state: tf.Tensor) -> tf.Tensor:
    input_gate, forget_gate, candidate, output_gate = tf.split(inputs + products, 4, -1)
    _, carry = tf.split(state, 2, -1)
    carry = tf.sigmoid(forget_gate) * carry + tf.sigmoid(input_gate) * tf.tanh(candidate)
    return tf.concat([tf.sigmoid(output_gate) * tf.tanh(carry), carry], -1)
