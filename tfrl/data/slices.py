"""Running networks over a large rollout a slice at a time, so that their activations stay in the processor's cache."""

import math
from collections.abc import Callable

import tensorflow as tf

from tfrl.data.batches import Rollout

#: A slice has at least this many steps, with which matrix products are at their full speed.
SLICE_STEPS = 4096


def map_slices(function: Callable[[Rollout], list[tf.Tensor]], batch: Rollout) -> list[tf.Tensor]:
    """`function(batch)`, whose results are `[environment, time, n]` and depend on each step alone.

    A rollout with memory is not sliced, since that would lengthen its loop over time.
    """
    leading = tuple(batch.mask.shape)
    steps = math.prod(leading)
    count = max((count for count in range(1, steps // SLICE_STEPS + 1) if steps % count == 0), default=1)
    if count == 1 or batch.state is not None:
        return function(batch)

    slices = batch.map_steps(lambda values: tf.reshape(values, [count, steps // count, 1, *values.shape[2:]]))

    def of_slice(index: tf.Tensor) -> tf.Tensor:
        results = function(slices.map_steps(lambda values: tf.gather(values, index)))
        widths[:] = [result.shape[-1] for result in results]
        return tf.concat(results, -1)

    widths: list[int] = []
    joined = tf.map_fn(of_slice, tf.range(count), fn_output_signature=tf.float32, parallel_iterations=1)
    return list(tf.split(tf.reshape(joined, [*leading, sum(widths)]), widths, -1))
