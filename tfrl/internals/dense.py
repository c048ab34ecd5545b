"""A dense layer whose kernel gradient XLA computes quickly on a CPU."""

from typing import Any

import keras
import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

from tfrl.distributed.startup import has_gpu


@keras.saving.register_keras_serializable("tfrl")
class Dense(keras.layers.Dense):
    """XLA's fast library takes no product with a transposed left side, so the kernel's gradient transposes first."""

    def call(self, inputs: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        if len(inputs.shape) != 2 or tf.__internal__.get_enclosing_xla_context() is None or has_gpu():
            return super().call(inputs)
        return self.activation(_product(inputs, tf.convert_to_tensor(self.kernel)) + self.bias)


@tf.custom_gradient
def _product(inputs: tf.Tensor, kernel: tf.Tensor) -> Any:
    def gradient(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return tf.matmul(upstream, kernel, transpose_b=True), _apart(tf.transpose(inputs)) @ upstream

    return inputs @ kernel, gradient


@tf.custom_gradient
def _apart(values: tf.Tensor) -> Any:
    """The identity, across which XLA merges nothing."""
    return xla.optimization_barrier(values)[0], lambda upstream: upstream
