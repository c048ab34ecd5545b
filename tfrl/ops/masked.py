"""Statistics over the valid steps of padded batches."""

from collections.abc import Callable

import tensorflow as tf


def zero_padding(values: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    """`values` [*mask.shape, ...] with zeros where `mask` is false. Unlike a product, this removes NaN."""
    values, mask = tf.convert_to_tensor(values), tf.convert_to_tensor(mask)
    spread = mask[(..., *[None] * (values.shape.rank - mask.shape.rank))]
    return tf.where(spread, values, tf.zeros([], values.dtype))


def masked_sum(values: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    """The sum of `values` over valid steps."""
    return tf.reduce_sum(zero_padding(values, mask))


def masked_moments(
    values: tf.Tensor, mask: tf.Tensor, total: Callable[[tf.Tensor], tf.Tensor] = tf.identity
) -> tuple[tf.Tensor, tf.Tensor]:
    """The float64 mean and variance of `values` [*mask.shape, ...] over valid steps. `total` sums over ranks."""
    values = tf.cast(values, tf.float64)
    powers = tf.stack([zero_padding(x, mask) for x in (tf.ones_like(values), values, values * values)])
    sums = total(tf.reduce_sum(powers, list(range(1, 1 + len(mask.shape)))))
    mean = sums[1] / sums[0]
    return mean, tf.maximum(sums[2] / sums[0] - mean * mean, 0.0)
