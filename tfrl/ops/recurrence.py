"""A recurrence whose only matrix product is with its own output, with a gradient that needs little memory."""

from collections.abc import Callable

import tensorflow as tf

Gates = Callable[[tf.Tensor, tf.Tensor, tf.Tensor], tf.Tensor]


def recurrence(gates: Gates, inputs: tf.Tensor, keeps: tf.Tensor, start: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """All states s[t] = gates(inputs[t], h · kernel, s), where s = keeps[t] · s[t − 1] and h is its first columns.

    `inputs` is [time, batch, n], `keeps` is [time, batch, 1], and `gates` has no weights.

    TensorFlow's own gradient of a loop stores every intermediate and adds to the kernel's gradient
    at every step. This one recomputes the gates, and finds that gradient in one product.
    """
    length = inputs.shape[0]
    units = kernel.shape[0]

    @tf.custom_gradient
    def run(inputs: tf.Tensor, start: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Callable[..., object]]:
        input_at = _reader(inputs)
        keep_at = _reader(keeps)

        def forward(time: tf.Tensor, state: tf.Tensor) -> tuple[tf.Tensor, ...]:
            state *= keep_at(time)
            state = gates(input_at(time), state[:, :units] @ kernel, state)
            return state, state

        _, states = _scan(forward, start, length, output_count=1, reverse=False)
        states = tf.reshape(states, [length, *start.shape])

        def gradient(upstream: tf.Tensor) -> tuple[tf.Tensor, ...]:
            previous_states = tf.concat([start[None], states[:-1]], 0) * keeps
            hidden = tf.reshape(previous_states[..., :units], [-1, units])
            products = tf.reshape(hidden @ kernel, [length, -1, kernel.shape[1]])
            transposed_kernel = tf.transpose(kernel)
            argument_readers = [_reader(sequence) for sequence in (inputs, products, previous_states)]
            upstream_at = _reader(upstream)
            keep_at = _reader(keeps)

            def backward(time: tf.Tensor, later_grad: tf.Tensor) -> tuple[tf.Tensor, ...]:
                arguments = [read(time) for read in argument_readers]
                with tf.GradientTape() as tape:
                    tape.watch(arguments)
                    state = gates(*arguments)
                input_grad, product_grad, state_grad = tape.gradient(state, arguments, later_grad + upstream_at(time))
                state_grad += tf.pad(product_grad @ transposed_kernel, [[0, 0], [0, start.shape[1] - units]])
                return state_grad * keep_at(time), input_grad, product_grad

            start_grad, input_grads, product_grads = _scan(
                backward, tf.zeros_like(start), length, output_count=2, reverse=True
            )
            kernel_grad = tf.matmul(hidden, tf.reshape(product_grads, [-1, kernel.shape[1]]), transpose_a=True)
            return tf.reshape(input_grads, inputs.shape), start_grad, kernel_grad

        return states, gradient

    return run(inputs, tf.convert_to_tensor(start), tf.convert_to_tensor(kernel))


def _scan(
    step: Callable[[tf.Tensor, tf.Tensor], tuple[tf.Tensor, ...]],
    carry: tf.Tensor,
    length: int,
    output_count: int,
    reverse: bool,
) -> list[tf.Tensor]:
    """The last carry, then each output stacked over time, where `step(time, carry)` gives a carry and the outputs."""

    def body(index: tf.Tensor, carry: tf.Tensor, arrays: list[tf.TensorArray]) -> tuple[object, ...]:
        time = length - 1 - index if reverse else index
        carry, *outputs = step(time, carry)
        return index + 1, carry, [array.write(time, output) for array, output in zip(arrays, outputs, strict=True)]

    arrays = [tf.TensorArray(tf.float32, length) for _ in range(output_count)]
    _, carry, arrays = tf.while_loop(
        lambda index, *_: index < length, body, (0, carry, arrays), maximum_iterations=length
    )
    return [carry, *(array.stack() for array in arrays)]


def _reader(sequence: tf.Tensor) -> Callable[[tf.Tensor], tf.Tensor]:
    """A function from a time to that step of `sequence`."""
    # A TensorArray's gradient writes one step, where a slice's would fill a whole sequence.
    return tf.TensorArray(tf.float32, sequence.shape[0], clear_after_read=False).unstack(sequence).read
