"""The loops of a compiled update."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfrl.data.minibatches import Plan


def run_passes(
    plan: Plan, passes: int, step: Callable[[tf.Tensor, tf.Tensor], Any], stop: Callable[[], tf.Tensor] | None = None
) -> tf.Tensor:
    """Call `step(epoch, index)` for each minibatch, asking `stop` after each pass. Returns the passes made."""

    def one_pass(epoch: tf.Tensor, _: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        repeat(plan.length, lambda index: step(epoch, index))
        return epoch + 1, tf.constant(False) if stop is None else stop()

    start = (tf.constant(0), tf.constant(False))
    return tf.while_loop(lambda epoch, stopped: (epoch < passes) & ~stopped, one_pass, start, parallel_iterations=1)[0]


def repeat(times: Any, step: Callable[[tf.Tensor], Any]) -> None:
    """Call `step(index)` in a loop that is traced once."""

    def body(index: tf.Tensor) -> tuple[tf.Tensor]:
        step(index)
        return (index + 1,)

    tf.while_loop(lambda index: index < times, body, (tf.constant(0),), parallel_iterations=1)
