"""Loops in compiled code."""

from collections.abc import Callable

import tensorflow as tf


def repeat(times: int | tf.Tensor, step: Callable[[tf.Tensor], object]) -> None:
    """Call `step(index)` for each index below `times`, in order. However long the loop, `step` is traced once."""

    def body(index: tf.Tensor) -> tuple[tf.Tensor]:
        step(index)
        return (index + 1,)

    tf.while_loop(lambda index: index < times, body, (tf.constant(0),), parallel_iterations=1)
