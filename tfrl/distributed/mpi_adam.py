"""Horovod-style data parallelism for any Keras training loop."""

from collections.abc import Iterable, Sequence

import keras
import tensorflow as tf

from tfrl.common.variables import Variable, read, write
from tfrl.distributed.communicator import Communicator
from tfrl.distributed.job import world
from tfrl.ops.flat import flatten, unflatten


@keras.saving.register_keras_serializable("tfrl")
class MpiAdam(keras.optimizers.Adam):
    """Adam on the mean of all ranks' gradients, which is taken before any clipping.

    Call `broadcast_variables` once, then use it as any Keras optimizer, eagerly or in a
    `tf.function`. In a single process it is plain Adam.
    """

    def build(self, variables: Sequence[Variable]) -> None:
        """Make the slots for `variables`, which are then the default of `apply`."""
        if not self.built:
            super().build(variables)
            self._default_variables = tuple(variables)

    def apply(
        self,
        grads: Sequence[tf.Tensor | None],
        trainable_variables: Sequence[Variable] | None = None,
        weight: float | tf.Tensor = 1.0,
    ) -> None:
        """Take one step. `weight` is this rank's number of samples, where ranks differ in that."""
        communicator = world()
        if communicator.size > 1:
            variables = self._default_variables if trainable_variables is None else trainable_variables
            dense = [tf.zeros(v.shape, v.dtype) if g is None else g for g, v in zip(grads, variables, strict=True)]
            # The last entry sums the weights themselves, in the same all-reduce.
            sums = communicator.sum(tf.cast(weight, tf.float32) * flatten([*dense, 1.0]))
            grads = unflatten(tf.math.divide_no_nan(sums[:-1], sums[-1]), variables)
        self.apply_reduced(grads, trainable_variables)

    def apply_reduced(
        self, grads: Sequence[tf.Tensor | None], trainable_variables: Sequence[Variable] | None = None
    ) -> None:
        """Take one step on gradients that are the same on all ranks already."""
        super().apply(grads, trainable_variables)


def broadcast_variables(variables: Iterable[Variable], communicator: Communicator | None = None) -> None:
    """Give every rank the values that rank 0 has for these Keras or TensorFlow variables."""
    communicator = communicator or world()
    variables = list(variables)
    if communicator.size > 1:
        values = communicator.broadcast(list(map(read, variables)) if communicator.rank == 0 else [])
        if communicator.rank:
            for variable, value in zip(variables, values, strict=True):
                write(variable, value)
