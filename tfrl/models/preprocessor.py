"""From raw observations to what networks take."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfrl.distributed.communicator import Communicator
from tfrl.envs.spaces import Layout, Part
from tfrl.variables import read, write


class Normalizer(keras.layers.Layer):
    """Standardises vectors by float64 running statistics, in float32 arithmetic.

    The mean is applied as two float32 parts, so that a large offset costs no precision and the
    graph still converts to LiteRT.
    """

    def __init__(self, size: int, clip: float) -> None:
        super().__init__()
        self.clip = clip
        #: Rows: count, mean, variance.
        self.moments = self.add_weight((3, size), "zeros", "float64", trainable=False, autocast=False)
        self.affine = self.add_weight((3, size), "zeros", trainable=False)
        self.affine.assign(np.outer([0, 0, 1], np.ones(size)))
        self.built = True

    def call(self, values: tf.Tensor) -> tf.Tensor:
        high, low, scale = tf.unstack(tf.convert_to_tensor(self.affine))
        return tf.clip_by_value((values - high - low) * scale, -self.clip, self.clip)

    def update(self, samples: np.ndarray, communicator: Communicator) -> None:
        """Merge in all ranks' `samples` [count, size]."""
        count, mean, variance = read(self.moments)
        if not count[0]:
            total = communicator.sum(np.append(samples.sum(0, np.float64), len(samples)))
            mean = total[:-1] / total[-1]
        # Sums about the running mean lose nothing to a large offset.
        offsets = samples - mean
        sums = communicator.sum(np.stack([np.full_like(mean, len(samples)), offsets.sum(0), (offsets**2).sum(0)]))
        merged = count + sums[0]
        shift = sums[1] / merged
        mean, variance = mean + shift, np.maximum((count * variance + sums[2]) / merged - shift**2, 0)
        high = mean.astype(np.float32)
        write(self.moments, [merged, mean, variance])
        write(self.affine, [high, mean - high, (variance + 1e-8) ** -0.5])


class Preprocessor(keras.layers.Layer):
    """Makes float32 of each part: vectors standardised, discrete values one-hot, images in [-1, 1]."""

    def __init__(self, layout: Layout, clip: float | None) -> None:
        super().__init__()
        self.layout = layout
        vectors = [part for part in layout.parts if not part.is_image and not part.is_discrete]
        self._normalized = vectors if clip else []
        self.normalizer = Normalizer(sum(part.size for part in vectors), clip) if clip and vectors else None
        self.built = True

    def prepare(self, observations: Any) -> Any:
        """Raw observations with any leading axes, nested as the space is, ready for a network."""
        values = dict(zip(self.layout.parts, map(tf.convert_to_tensor, self.layout.split(observations)), strict=True))
        first = self.layout.parts[0]
        leading = values[first].shape[: values[first].shape.rank - len(first.shape)]
        leading = [-1 if size is None else size for size in leading]
        ready = {part: _encode(part, value, leading) for part, value in values.items()}
        if self.normalizer is not None:
            vectors = tf.concat([tf.reshape(ready[part], [*leading, part.size]) for part in self._normalized], -1)
            pieces = tf.split(self.normalizer.call(vectors), [part.size for part in self._normalized], -1)
            for part, piece in zip(self._normalized, pieces, strict=True):
                ready[part] = tf.reshape(piece, [*leading, *(part.shape or [1])])
        return self.layout.join(list(ready.values()))

    def call(self, observations: Any) -> Any:
        return self.prepare(observations)

    def example(self, batch: int = 2) -> Any:
        """Prepared observations to build networks on."""
        parts = [tf.zeros([batch, *part.stored_shape], part.dtype) for part in self.layout.parts]
        return self.prepare(self.layout.join(parts))

    def observe(self, observations: Any, mask: np.ndarray, communicator: Communicator) -> None:
        """Move the statistics by the valid steps of all ranks."""
        if self.normalizer is not None:
            columns = [np.asarray(part.pick(observations))[mask].reshape(-1, part.size) for part in self._normalized]
            self.normalizer.update(np.concatenate(columns, -1, dtype=np.float32), communicator)

    def typical(self, rng: np.random.Generator, count: int) -> dict[str, np.ndarray]:
        """Flat samples of each standardised part, drawn from its statistics."""
        if self.normalizer is None:
            return {}
        high, _, scale = read(self.normalizer.affine)
        samples = rng.normal(high, 1 / scale, (count, len(high)))
        pieces = np.split(samples, np.cumsum([part.size for part in self._normalized])[:-1], -1)
        return {part.name: piece for part, piece in zip(self._normalized, pieces, strict=True)}

    def statistics(self) -> dict[str, float]:
        if self.normalizer is None:
            return {}
        _, mean, variance = read(self.normalizer.moments)
        return {"mean_observation": mean.mean(), "std_observation": np.sqrt(variance).mean()}


def _encode(part: Part, value: tf.Tensor, leading: list[int]) -> tf.Tensor:
    if part.is_image:
        for axis, kept in part.kept.items():
            if value.shape[len(leading) + axis] != len(kept):  # rollouts hold resized images already
                value = tf.gather(value, kept, axis=len(leading) + axis)
        top = max(float(part.space.high.max()), 1.0)
        return tf.cast(value, tf.float32) * (2 / top) - 1
    if not part.is_one_hot:
        return tf.reshape(tf.cast(value, tf.float32), [*leading, *(part.shape or [1])])
    entries = tf.reshape(tf.cast(value, tf.int32), [*leading, part.size]) - part.starts.astype(np.int32)
    entries = tf.clip_by_value(entries, 0, (part.counts - 1).astype(np.int32))
    if part.size > 1:
        entries = tf.gather(entries, np.repeat(np.arange(part.size), part.counts), axis=-1)
    choices = np.concatenate([np.arange(count, dtype=np.int32) for count in part.counts])
    return tf.cast(tf.equal(entries, choices), tf.float32)
