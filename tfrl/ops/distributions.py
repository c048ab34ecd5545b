"""Distributions of returns, and the losses that fit a critic to one."""

from collections.abc import Callable
from typing import NoReturn

import tensorflow as tf


class ValueDistribution(tf.experimental.ExtensionType):
    """For each sample, a return that is one of the `atoms` with its probability. Both are `[batch, n]`.

    +, − and × with a number, or with a tensor of `[batch]`, change all atoms of a sample.
    """

    atoms: tf.Tensor
    probabilities: tf.Tensor

    def mean(self) -> tf.Tensor:
        """The expected return, `[batch]`."""
        return tf.reduce_sum(self.atoms * self.probabilities, -1)

    def map(self, function: Callable[[tf.Tensor], tf.Tensor]) -> "ValueDistribution":
        """The distribution of `function(atoms)`."""
        return ValueDistribution(function(self.atoms), self.probabilities)

    def __add__(self, shift: tf.Tensor | float) -> "ValueDistribution":
        return self.map(lambda atoms: atoms + tf.expand_dims(tf.cast(shift, tf.float32), -1))

    def __sub__(self, shift: tf.Tensor | float) -> "ValueDistribution":
        return self + -shift

    def __mul__(self, factor: tf.Tensor | float) -> "ValueDistribution":
        return self.map(lambda atoms: atoms * tf.expand_dims(tf.cast(factor, tf.float32), -1))

    __radd__ = __add__
    __rmul__ = __mul__

    def __tf_tensor__(self, dtype: object = None, name: object = None) -> NoReturn:
        # A TypeError makes `tensor + distribution` try `__radd__`.
        raise TypeError(
            "With this value_head, values are a tfrl.ValueDistribution. Change its atoms with .map(function), "
            "take its .mean(), or set value_head=scalar."
        )


def project(distribution: ValueDistribution, limit: float, count: int) -> tf.Tensor:
    """Probabilities `[batch, count]` on evenly spaced points from −limit to limit (Bellemare et al., 2017).

    Each atom is clipped, and shares its probability between its two neighbours so that its mean stays.
    """
    size = distribution.atoms.shape[0]
    positions = (tf.clip_by_value(distribution.atoms, -limit, limit) + limit) * ((count - 1) / (2 * limit))
    lower = tf.minimum(tf.floor(positions), count - 2.0)
    to_upper = distribution.probabilities * (positions - lower)
    to_lower = distribution.probabilities - to_upper
    cells = tf.cast(lower, tf.int32) + count * tf.range(size)[:, None]
    shares = tf.concat([to_lower, to_upper], -1)
    sums = tf.math.unsorted_segment_sum(shares, tf.concat([cells, cells + 1], -1), size * count)
    return tf.reshape(sums, [size, count])


def quantile_loss(quantiles: tf.Tensor, distribution: ValueDistribution) -> tf.Tensor:
    """The mean of |τ − [u < 0]| Huber(u) over `quantiles` [..., batch, n], and its expectation over the atoms.

    u is an atom less a quantile, and τ = (i + ½) / n is that quantile's level (Dabney et al., 2018).
    """
    count = quantiles.shape[-1]
    levels = (tf.range(count, dtype=tf.float32) + 0.5) / count
    errors = distribution.atoms[:, :, None] - quantiles[..., None, :]  # [..., batch, atom, quantile]
    slopes = tf.stop_gradient(tf.clip_by_value(errors, -1.0, 1.0))
    huber = slopes * (errors - slopes / 2)
    weights = tf.where(errors < 0, 1 - levels, levels) * distribution.probabilities[:, :, None]
    return tf.reduce_mean(tf.reduce_sum(weights * huber, -2), -1)


def without_largest(atoms: tf.Tensor, count: int) -> ValueDistribution:
    """Equally likely `atoms` [batch, n], of which the `count` largest get no probability."""
    size = atoms.shape[-1]
    is_kept = tf.ones_like(atoms)
    if count:
        largest = tf.math.top_k(atoms, count).indices  # many times quicker than sorting
        is_kept -= tf.reduce_sum(tf.one_hot(largest, size), -2)
    return ValueDistribution(atoms, is_kept / (size - count))
