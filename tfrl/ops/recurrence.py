"""A recurrence whose only matrix product is with its own output, with a lean gradient."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

Gates = Callable[[tf.Tensor, tf.Tensor, tf.Tensor], tf.Tensor]


def recurrence(gates: Gates, inputs: tf.Tensor, keeps: tf.Tensor, start: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """All states s[t] = gates(inputs[t], h · kernel, s), where s = keeps[t] · s[t − 1] and h is its first columns.

    `inputs` is [time, batch, n], `keeps` is [time, batch, 1], and `gates` has no weights.

    TensorFlow's own gradient of a loop stores every intermediate and adds to the kernel's gradient
    at every step. This one recomputes the gates, and finds that gradient in one product.
    """
    length, units = inputs.shape[0], kernel.shape[0]

    def loop(step: Callable[..., Any], carried: tf.Tensor, count: int, backward: bool) -> list[tf.Tensor]:
        def body(index: tf.Tensor, carried: tf.Tensor, arrays: list[tf.TensorArray]) -> tuple[Any, ...]:
            time = length - 1 - index if backward else index
            carried, *kept = step(time, carried)
            return index + 1, carried, [array.write(time, x) for array, x in zip(arrays, kept, strict=True)]

        arrays = [tf.TensorArray(tf.float32, length) for _ in range(count)]
        _, carried, arrays = tf.while_loop(
            lambda i, *_: i < length, body, (0, carried, arrays), maximum_iterations=length
        )
        return [carried, *(array.stack() for array in arrays)]

    def readers(*sequences: tf.Tensor) -> list[Callable[[tf.Tensor], tf.Tensor]]:
        # A TensorArray's gradient writes one step, where a slice's would fill a whole sequence.
        return [tf.TensorArray(tf.float32, length, clear_after_read=False).unstack(x).read for x in sequences]

    @tf.custom_gradient
    def run(inputs: tf.Tensor, start: tf.Tensor, kernel: tf.Tensor) -> Any:
        input_at, keep_at = readers(inputs, keeps)

        def forward(time: tf.Tensor, state: tf.Tensor) -> tuple[tf.Tensor, ...]:
            state *= keep_at(time)
            state = gates(input_at(time), state[:, :units] @ kernel, state)
            return state, state

        states = tf.reshape(loop(forward, start, 1, backward=False)[1], [length, *start.shape])

        def gradient(upstream: tf.Tensor) -> tuple[tf.Tensor, ...]:
            before = tf.concat([start[None], states[:-1]], 0) * keeps
            hidden = tf.reshape(before[..., :units], [-1, units])
            products, transposed = (tf.reshape(hidden @ kernel, [length, -1, kernel.shape[1]]), tf.transpose(kernel))
            *arguments_at, upstream_at, keep_at = readers(inputs, products, before, upstream, keeps)

            def backward(time: tf.Tensor, later: tf.Tensor) -> tuple[tf.Tensor, ...]:
                arguments = [read(time) for read in arguments_at]
                with tf.GradientTape() as tape:
                    tape.watch(arguments)
                    state = gates(*arguments)
                to_input, to_product, to_state = tape.gradient(state, arguments, later + upstream_at(time))
                to_state += tf.pad(to_product @ transposed, [[0, 0], [0, start.shape[1] - units]])
                return to_state * keep_at(time), to_input, to_product

            to_start, to_inputs, to_products = loop(backward, tf.zeros_like(start), 2, backward=True)
            to_kernel = tf.matmul(hidden, tf.reshape(to_products, [-1, kernel.shape[1]]), transpose_a=True)
            return tf.reshape(to_inputs, inputs.shape), to_start, to_kernel

        return states, gradient

    return run(inputs, tf.convert_to_tensor(start), tf.convert_to_tensor(kernel))
