"""Running statistics of observations, and the scaling that follows from them."""

import keras
import numpy as np
import tensorflow as tf

from tfrl.common.variables import read, write
from tfrl.distributed.communicator import Communicator
from tfrl.envs.bounds import float32_resolution
from tfrl.envs.spaces import Part
from tfrl.models.layers import NamedByAttribute

#: A smaller standard deviation, by itself or as a share of the mean, is taken for rounding error.
LEAST_SPREAD = 1e-12


class Normalizer(NamedByAttribute, keras.layers.Layer):
    """Standardises vectors by float64 running statistics.

    The mean is applied as two float32 parts, so that float32 inputs lose no precision to a large
    offset, and their graph still converts to LiteRT.
    """

    def __init__(self, size: int) -> None:
        super().__init__()
        #: Rows: count, mean, variance.
        self.moments = self.add_weight((3, size), "zeros", "float64", trainable=False, autocast=False)
        #: Rows: the mean rounded to float32, the remainder of the mean, and the scale.
        self.affine = self.add_weight((3, size), "zeros", trainable=False)
        self.affine.assign(np.outer([0, 0, 1], np.ones(size)))
        self.built = True

    def call(self, values: tf.Tensor, columns: np.ndarray | None = None) -> tf.Tensor:
        """`values` have all entries, or only these `columns`."""
        affine = self.affine if columns is None else tf.gather(self.affine, columns.astype(np.int32), axis=1)
        rounded_mean, remainder, scale = tf.unstack(tf.cast(affine, values.dtype))
        return (values - rounded_mean - remainder) * scale

    def update(self, samples: np.ndarray, communicator: Communicator) -> np.ndarray:
        """Merge in all ranks' `samples` [count, size]. Returns what `needs_float64` now would."""
        count, mean, variance = read(self.moments)
        if not count[0]:
            total = communicator.sum(np.append(samples.sum(0, np.float64), len(samples)))
            mean = total[:-1] / total[-1]
        # Sums about the running mean lose nothing to a large offset.
        offsets = samples - mean
        # einsum is several times as quick as `sum` over many short rows.
        sums = [np.einsum("ij->j", offsets), np.einsum("ij,ij->j", offsets, offsets)]
        own_sums = np.stack([np.full_like(mean, len(samples)), *sums])
        new_count, offset_sum, square_sum = communicator.sum(own_sums)
        merged_count = count + new_count
        shift = offset_sum / merged_count
        mean = mean + shift
        variance = np.maximum((count * variance + square_sum) / merged_count - shift**2, 0)

        std = np.sqrt(variance)
        # A constant gets a scale at which any real change stands out, and rounding to float32 does not.
        spread = np.where(_varies(mean, std), std, np.maximum(1e-4, float32_resolution(mean)))
        rounded_mean = mean.astype(np.float32)
        write(self.moments, [merged_count, mean, variance])
        write(self.affine, [rounded_mean, mean - rounded_mean, 1 / spread])
        return _needs_float64(mean, std)

    def needs_float64(self) -> np.ndarray:
        """Which entries vary too little, beside their mean, for float32 to show."""
        _, mean, variance = read(self.moments)
        return _needs_float64(mean, np.sqrt(variance))


def _varies(mean: np.ndarray, std: np.ndarray) -> np.ndarray:
    return std > LEAST_SPREAD * np.maximum(np.abs(mean), 1)


def _needs_float64(mean: np.ndarray, std: np.ndarray) -> np.ndarray:
    return _varies(mean, std) & (std < float32_resolution(mean))


class ImageScaler(NamedByAttribute, keras.layers.Layer):
    """Maps each channel of an image from [0, top] to [-1, 1].

    The top is the least of 1, 3, 7, ... that holds every value seen, and at most the declared one. A photograph's is
    255 from the start, while a grid of small codes is stretched to the whole range.
    """

    def __init__(self, part: Part) -> None:
        super().__init__()
        self._picture_axes = part.picture_axes
        self.declared_top = max(float(part.box.high.max()), 1.0)
        shape = [1 if axis in part.picture_axes else size for axis, size in enumerate(part.shape)]
        #: Each channel's top, or 0 before the first observation.
        self.tops = self.add_weight(shape, "zeros", trainable=False, name="image_tops")
        self.built = True

    def call(self, images: tf.Tensor) -> tf.Tensor:
        tops = tf.where(self.tops > 0, self.tops, self.declared_top)
        return tf.cast(images, tf.float32) * (2 / tops) - 1

    def update(self, images: np.ndarray, mask: np.ndarray, communicator: Communicator) -> None:
        """Widen the range to hold all ranks' `images` where `mask` is true."""
        tops = read(self.tops)
        if tops.min() == self.declared_top:
            return
        brightest = images[mask].max(0, initial=0).max(self._picture_axes, keepdims=True)
        brightest = communicator.max(np.maximum(tops, np.maximum(brightest, 1)))
        write(self.tops, np.minimum(2 ** np.ceil(np.log2(brightest + 1)) - 1, self.declared_top))
