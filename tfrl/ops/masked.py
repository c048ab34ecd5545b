"""Statistics over the valid steps of padded batches."""

import math
from collections.abc import Callable

import tensorflow as tf


def zero_padding(values: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    """`values` [*mask.shape, ...] with zeros where `mask` is false. Unlike a product, this removes NaN."""
    values = tf.convert_to_tensor(values)
    mask = tf.convert_to_tensor(mask)
    new_axes = [tf.newaxis] * (values.shape.rank - mask.shape.rank)
    return tf.where(mask[..., *new_axes], values, tf.zeros([], values.dtype))


def masked_sum(values: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    """The sum of `values` over valid steps."""
    return tf.reduce_sum(zero_padding(values, mask))


def masked_max(values: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    """The largest of `values`, which have the shape of `mask`, over valid steps."""
    return tf.reduce_max(tf.where(mask, values, -math.inf))


def masked_moments(
    values: tf.Tensor, mask: tf.Tensor, total: Callable[[tf.Tensor], tf.Tensor] = tf.identity
) -> tuple[tf.Tensor, tf.Tensor]:
    """The float64 mean and variance of `values` [*mask.shape, ...] over valid steps. `total` sums over ranks."""
    values = tf.cast(values, tf.float64)
    powers = tf.stack([zero_padding(x, mask) for x in (tf.ones_like(values), values, values * values)])
    step_axes = list(range(1, 1 + len(mask.shape)))
    count, sums, squares = tf.unstack(total(tf.reduce_sum(powers, step_axes)))
    mean = sums / count
    return mean, tf.maximum(squares / count - mean * mean, 0.0)
