"""From raw observations to what networks take."""

import keras
import numpy as np
import tensorflow as tf

from tfrl.common.types import Nested
from tfrl.common.variables import read, write
from tfrl.distributed.communicator import Communicator
from tfrl.envs.spaces import Layout, Part
from tfrl.models.layers import DerivesConstants, NamedByAttribute
from tfrl.models.statistics import ImageScaler, Normalizer

#: A dataset moves the statistics in pieces of this many steps, which keeps the copies small.
FIT_STEPS = 16_384


class Preprocessor(NamedByAttribute, DerivesConstants, keras.layers.Layer):
    """Makes float32 of each part: vectors standardised and clipped, discrete values one-hot, images in [-1, 1]."""

    def __init__(self, layout: Layout, normalize: bool, clip: float | None, allow_float64: bool = True) -> None:
        super().__init__(autocast=False)
        self.layout = layout
        self._normalize = normalize
        self._clip = clip
        self._allow_float64 = allow_float64
        self._vectors = [part for part in layout.parts if not part.is_image and not part.is_discrete]
        size = sum(part.size for part in self._vectors)
        self.normalizer = Normalizer(size) if normalize and size else None
        self.scalers = {part.name: ImageScaler(part) for part in layout.parts if part.is_image}
        #: The names of the parts that must reach the normaliser as float64, such as timestamps.
        self.float64_parts: frozenset[str] = frozenset()
        self.built = True

    @property
    def has_statistics(self) -> bool:
        return self._normalize and bool(self._vectors or self.scalers)

    @property
    def dtypes(self) -> list[np.dtype]:
        """The dtype in which each part is handed to `prepare`, by batches, actors and exports."""
        return [np.dtype("float64") if part.name in self.float64_parts else part.dtype for part in self.layout.parts]

    def as_inputs(self, observations: Nested) -> Nested:
        """Nested NumPy observations in those dtypes."""
        arrays = self.layout.split(observations)
        return self.layout.join([np.asarray(x, dtype) for x, dtype in zip(arrays, self.dtypes, strict=True)])

    def prepare(self, observations: Nested, layout: Layout | None = None) -> Nested:
        """Raw observations with any leading axes, nested as the space is, ready for a network.

        With a `layout` that has only some of the parts, the others are left out, and need not be there.
        """
        layout = layout or self.layout
        values = dict(zip(layout.parts, map(tf.convert_to_tensor, layout.split(observations)), strict=True))
        first = layout.parts[0]
        leading = values[first].shape[: values[first].shape.rank - len(first.shape)]
        leading = [-1 if size is None else size for size in leading]
        vectors = [part for part in self._vectors if part in values]
        ready = self._prepare_vectors(vectors, values, leading) if vectors else {}
        for part, value in values.items():
            if part.is_image:
                ready[part] = self._prepare_image(part, value, len(leading))
            elif part.is_discrete:
                ready[part] = _encode_discrete(part, value, leading)
        return layout.join([ready[part] for part in layout.parts])

    def call(self, observations: Nested) -> Nested:
        return self.prepare(observations)

    def example(self, layout: Layout | None = None, batch: int = 2) -> Nested:
        """Prepared observations to build networks on."""
        parts = [tf.zeros([batch, *part.stored_shape], part.dtype) for part in self.layout.parts]
        return self.prepare(self.layout.join(parts), layout)

    def observe(self, observations: Nested, mask: np.ndarray, communicator: Communicator) -> None:
        """Move the statistics by the valid steps of all ranks."""
        if self.normalizer is not None:
            vectors = [np.reshape(part.pick(observations), (-1, part.size)) for part in self._vectors]
            columns = [values.compress(np.ravel(mask), 0) for values in vectors]
            samples = np.concatenate(columns, -1, dtype=np.float64 if self._allow_float64 else np.float32)
            needs_float64 = self.normalizer.update(samples, communicator)
            self._choose_dtypes(needs_float64)
        for part in self.layout.parts:
            if part.is_image and self._normalize:
                self.scalers[part.name].update(np.asarray(part.pick(observations)), mask, communicator)

    def fit(self, observations: Nested, least_count: int = 0) -> None:
        """Move the statistics by a dataset that every rank has, and let them weigh at least `least_count` steps."""
        arrays = self.layout.split(observations)
        for start in range(0, len(arrays[0]), FIT_STEPS):
            piece = [array[start : start + FIT_STEPS] for array in arrays]
            self.observe(self.layout.join(piece), np.ones(len(piece[0]), bool), Communicator())
        if self.normalizer is not None:
            count, mean, variance = read(self.normalizer.moments)
            write(self.normalizer.moments, [np.maximum(count, least_count), mean, variance])

    def finalize_state(self) -> None:
        """Call after assigning the statistics."""
        if self.normalizer is not None:
            self._choose_dtypes(self.normalizer.needs_float64())

    def typical_values(self, rng: np.random.Generator, count: int) -> dict[str, np.ndarray]:
        """Flat samples of each standardised part, drawn from its statistics."""
        if self.normalizer is None:
            return {}
        rounded_mean, remainder, scale = read(self.normalizer.affine).astype(np.float64)
        samples = rng.normal(rounded_mean + remainder, 1 / scale, (count, len(scale)))
        return {part.name: piece for part, piece in self._by_part(samples)}

    def metrics(self) -> dict[str, float]:
        """The statistics in brief, for the log."""
        if self.normalizer is None:
            return {}
        _, mean, variance = read(self.normalizer.moments)
        return {"mean_observation": mean.mean(), "std_observation": np.sqrt(variance).mean()}

    def _prepare_vectors(
        self, parts: list[Part], values: dict[Part, tf.Tensor], leading: list[int]
    ) -> dict[Part, tf.Tensor]:
        has_float64 = any(values[part].dtype == tf.float64 for part in parts)
        dtype = tf.float64 if has_float64 else tf.float32
        vectors = tf.concat([tf.reshape(tf.cast(values[part], dtype), [*leading, part.size]) for part in parts], -1)
        if self.normalizer is not None:
            is_wanted = np.concatenate([np.full(part.size, part in parts) for part in self._vectors])
            vectors = self.normalizer.call(vectors, None if is_wanted.all() else np.flatnonzero(is_wanted))
        vectors = tf.cast(vectors, tf.float32)
        if self._clip:
            vectors = tf.clip_by_value(vectors, -self._clip, self._clip)
        pieces = tf.split(vectors, [part.size for part in parts], -1)
        return {
            part: tf.reshape(piece, [*leading, *(part.shape or [1])]) for part, piece in zip(parts, pieces, strict=True)
        }

    def _prepare_image(self, part: Part, image: tf.Tensor, leading_axes: int) -> tf.Tensor:
        for axis, kept in part.kept_pixels.items():
            if image.shape[leading_axes + axis] != len(kept):  # rollouts hold resized images already
                image = tf.gather(image, kept, axis=leading_axes + axis)
        image = self.scalers[part.name].call(image)
        # A value can be far above the largest seen so far, until the statistics next move.
        return tf.minimum(image, max(self._clip, 1.0)) if self._normalize and self._clip else image

    def _choose_dtypes(self, needs_float64: np.ndarray) -> None:
        parts = self._by_part(needs_float64) if self._allow_float64 and needs_float64.any() else []
        self.float64_parts = frozenset(
            part.name for part, entries in parts if entries.any() and not np.can_cast(part.env_dtype, np.float32)
        )

    def _by_part(self, vectors: np.ndarray) -> list[tuple[Part, np.ndarray]]:
        ends = np.cumsum([part.size for part in self._vectors])
        return list(zip(self._vectors, np.split(vectors, ends[:-1], -1), strict=True))


def _encode_discrete(part: Part, value: tf.Tensor, leading: list[int]) -> tf.Tensor:
    if not part.is_one_hot:
        return tf.reshape(tf.cast(value, tf.float32), [*leading, *(part.shape or [1])])
    entries = tf.reshape(tf.cast(value, tf.int32), [*leading, part.size]) - part.starts.astype(np.int32)
    if part.size > 1:
        entries = tf.gather(entries, np.repeat(np.arange(part.size), part.counts), axis=-1)
    choices = np.concatenate([np.arange(count, dtype=np.int32) for count in part.counts])
    return tf.cast(tf.equal(entries, choices), tf.float32)
