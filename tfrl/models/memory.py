"""Memory: a map from features to features that carries a state through an episode."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from tfrl.config.errors import UsageError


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
    ) -> tf.Tensor:
        """At each step, the output for `following` as the next input of the same episode."""

        def step(state: tf.Tensor, now: tf.Tensor, then: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            _, state = self(now, state)
            return self(then, state)[0], state

        return self._scan(step, [features, following], starts, state)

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
        outputs = tf.while_loop(lambda time, *_: time < length, advance, start, maximum_iterations=length)[
            2
        ].stack()
        return tf.transpose(tf.reshape(outputs, [length, rows, outputs.shape[-1]]), [1, 0, 2])


class Recurrent(Memory):
    """Any Keras cell, with its states end to end."""

    def __init__(self, cell: keras.Layer) -> None:
        super().__init__()
        if not hasattr(cell, "state_size"):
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
