import keras
import numpy as np
import tensorflow as tf

from tfrl.models.dense import Dense


def test_the_layer_has_the_first_and_second_derivatives_of_a_plain_one():
    inputs = tf.constant(np.random.default_rng(0).normal(size=(5, 7)), tf.float32)
    ours, plain = (kind(8, "tanh", bias_initializer="ones") for kind in (Dense, keras.layers.Dense))
    ours(inputs), plain(inputs)
    plain.set_weights(ours.get_weights())

    def derivatives(layer):
        sources = [inputs, layer.kernel.value, layer.bias.value]
        with tf.GradientTape() as outer:
            outer.watch(inputs)
            with tf.GradientTape() as inner:
                inner.watch(inputs)
                loss = tf.reduce_mean(layer(inputs) ** 2)
            first = inner.gradient(loss, sources)
            size = sum(tf.reduce_sum(gradient**2) for gradient in first)
        return first + outer.gradient(size, sources)

    compiled = tf.function(lambda: derivatives(ours), jit_compile=True, autograph=False).get_concrete_function()
    assert "XlaOptimizationBarrier" in {operation.type for operation in compiled.graph.get_operations()}
    for found, expected in zip(compiled(), derivatives(plain), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4 * np.abs(expected).max())
