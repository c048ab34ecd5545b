"""A dense layer whose kernel gradient XLA computes quickly on a CPU.

It makes TD3 with layers of 256 units GAIN_DENSE times as fast.
"""

from collections.abc import Callable

import keras
import tensorflow as tf

from tfrl.common.devices import has_gpu
from tfrl.internals import xla


@keras.saving.register_keras_serializable("tfrl")
class Dense(keras.layers.Dense):
    """XLA's fast library takes no product with a transposed left side, so the kernel's gradient transposes first."""

    def call(self, inputs: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        if len(inputs.shape) != 2 or not xla.is_tracing_for_xla() or has_gpu():
            return super().call(inputs)
        return self.activation(_product(inputs, tf.convert_to_tensor(self.kernel)) + self.bias)


@tf.custom_gradient
def _product(inputs: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Callable[..., object]]:
    def gradient(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        input_gradient = tf.matmul(upstream, kernel, transpose_b=True)
        kernel_gradient = _barrier(tf.transpose(inputs)) @ upstream
        return input_gradient, kernel_gradient

    return inputs @ kernel, gradient


@tf.custom_gradient
def _barrier(values: tf.Tensor) -> tuple[tf.Tensor, Callable[..., object]]:
    """Keeps XLA from merging the transposition back into the product."""
    return xla.optimization_barrier(values), lambda upstream: upstream
