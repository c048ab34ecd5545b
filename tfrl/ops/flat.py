"""Many tensors as one vector."""

import math
from collections.abc import Sequence

import tensorflow as tf

from tfrl.common.variables import Variable


def flatten(tensors: Sequence[tf.Tensor | Variable]) -> tf.Tensor:
    """All entries of `tensors`, end to end, as float32."""
    return tf.concat([tf.cast(tf.reshape(tf.convert_to_tensor(x), [-1]), tf.float32) for x in tensors], 0)


def flat_gradient(
    tape: tf.GradientTape, target: tf.Tensor, variables: Sequence[Variable], weights: tf.Tensor
) -> tf.Tensor:
    """The gradient of sum(`weights` · `target`) as one vector, with zeros for variables that it does not use."""
    return flatten(tape.gradient(target, variables, weights, unconnected_gradients=tf.UnconnectedGradients.ZERO))


def unflatten(vector: tf.Tensor, like: Sequence[tf.Tensor | Variable]) -> list[tf.Tensor]:
    """The inverse of `flatten`, with the shapes and dtypes of `like`."""
    parts = tf.split(vector, [math.prod(x.shape) for x in like])
    return [tf.cast(tf.reshape(part, x.shape), x.dtype) for part, x in zip(parts, like, strict=True)]
