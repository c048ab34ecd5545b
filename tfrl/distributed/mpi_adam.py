"""Horovod-style data parallelism for any Keras training loop."""

from collections.abc import Iterable, Sequence
from typing import Any

import keras
import tensorflow as tf

from tfrl import ops
from tfrl.common.variables import read, write
from tfrl.distributed.communicator import Communicator, world


@keras.saving.register_keras_serializable("tfrl")
class MpiAdam(keras.optimizers.Adam):
    """Adam on the mean of all ranks' gradients, which is taken before any clipping.

    Call `broadcast_variables` once, then use it as any Keras optimizer, eagerly or in a
    `tf.function`. In a single process it is plain Adam.
    """

    def apply(self, grads: Sequence[Any], trainable_variables: Any = None, weight: Any = 1.0) -> None:
        """Take one step. `weight` is this rank's number of samples, where ranks differ in that."""
        communicator = world()
        if communicator.size > 1:
            variables = self._trainable_variables if trainable_variables is None else trainable_variables
            dense = [tf.zeros(v.shape, v.dtype) if g is None else g for g, v in zip(grads, variables, strict=True)]
            total = communicator.sum(tf.cast(weight, tf.float32) * ops.flatten([*dense, 1.0]))
            grads = ops.unflatten(tf.math.divide_no_nan(total[:-1], total[-1]), variables)
        self.apply_reduced(grads, trainable_variables)

    def apply_reduced(self, grads: Sequence[Any], trainable_variables: Any = None) -> None:
        """Take one step on gradients that are the same on all ranks already."""
        super().apply(grads, trainable_variables)


def broadcast_variables(variables: Iterable[Any], communicator: Communicator | None = None) -> None:
    """Give every rank the values that rank 0 has for these Keras or TensorFlow variables."""
    communicator, variables = communicator or world(), list(variables)
    if communicator.size > 1:
        values = communicator.broadcast(list(map(read, variables)) if communicator.rank == 0 else [])
        if communicator.rank:
            for variable, value in zip(variables, values, strict=True):
                write(variable, value)
