"""Heads turn a network's outputs and some noise into actions, in plain ops that LiteRT can run."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

from tfrl.envs.spaces import Layout, Part, centre_and_radius, float32_bounds

#: The logit of an illegal action. With -inf, its gradients and a padded step's ratio would be NaN.
ILLEGAL = -1e9


class Head(keras.layers.Layer):
    """Noise is `normals` Gaussian columns, `gumbels` Gumbel columns, then any for exploration.

    Zero noise gives the deterministic action.
    """

    #: How many outputs the network must have, and what they mean.
    size: int
    meaning: str
    normals = gumbels = 0

    def __init__(self, layout: Layout, config: Any) -> None:
        super().__init__()
        self.layout = layout
        self.built = True

    @property
    def randomness(self) -> int:
        """The columns of noise that the policy's own distribution takes."""
        return self.normals + self.gumbels

    @property
    def noise_size(self) -> int:
        return self.randomness

    def act(self, outputs: tf.Tensor, noise: tf.Tensor, mask: Any) -> list[tf.Tensor]:
        """The action as batches store it, in parts."""
        raise NotImplementedError

    def for_environment(self, action: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        """The parts of a stored action as the environment accepts them."""
        raise NotImplementedError

    def nest(self, action: Sequence[Any]) -> Any:
        """A stored action as `batch.actions` holds it."""
        return self.layout.join(action)

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """`count` rows of noise."""
        noise = np.zeros((count, self.noise_size), np.float32)
        if self.normals:
            noise[:, : self.normals] = rng.standard_normal((count, self.normals), np.float32)
        if self.gumbels:
            noise[:, self.normals : self.randomness] = rng.gumbel(size=(count, self.gumbels))
        return noise

    def draw_in_graph(self, count: tf.Tensor) -> tf.Tensor:
        """As `draw`, for an exported policy. No seed that the exporting process has set ends up in the graph."""
        seeds = tf.raw_ops.NonDeterministicInts(shape=[2, 2], dtype=tf.int64)
        normals = tf.random.stateless_normal([count, self.normals], seeds[0])
        uniform = tf.random.stateless_uniform([count, self.gumbels], seeds[1], minval=np.finfo(np.float32).tiny)
        noise = tf.concat([normals, -tf.math.log(-tf.math.log(uniform))], -1)
        return tf.pad(noise, [[0, 0], [0, self.noise_size - self.randomness]])


def within_box(part: Part, values: tf.Tensor) -> tf.Tensor:
    """Flat `values` clipped to a Box and in its shape."""
    values = tf.clip_by_value(values if part.is_float else tf.round(values), *float32_bounds(part.space))
    return tf.reshape(values, [-1, *part.shape])


def in_range(part: Part, indices: tf.Tensor) -> tf.Tensor:
    """Indices from 0 as the values of a discrete space."""
    return indices + part.starts.astype(np.int32).reshape(part.shape) if part.starts.any() else indices


class StochasticHead(Head):
    """Independent distributions for the parts of any action: Gaussian for a Box, else categorical.

    Outputs are in the order of the parts. A Box has means, a MultiBinary has one logit for each
    bit, and other choices have a logit for each value. Gaussians have a learned log standard
    deviation that does not depend on the observation. Outputs and that deviation are on the scale
    where a bounded Box spans -1 to 1, while distributions and actions are in the environment's units.
    """

    meaning = "the logits or Gaussian means"

    def __init__(self, layout: Layout, config: Any) -> None:
        super().__init__(layout, config)
        self.size = sum(part.encoded_size for part in layout.parts)
        self.normals = sum(part.size for part in layout.parts if not part.is_discrete)
        self.gumbels = layout.mask_size
        if self.normals:
            start = keras.initializers.Constant(getattr(config, "initial_log_std", -0.5))
            self.log_std = self.add_weight((self.normals,), start, name="log_std")
            boxes = [part for part in layout.parts if not part.is_discrete]
            centre, radius = np.concatenate([centre_and_radius(part) for part in boxes], -1)
            #: Rows: the action for an output of 0, and how far an output of 1 moves it.
            self.action_scale = self.add_weight((2, self.normals), "zeros", trainable=False, name="action_scale")
            self.action_scale.assign(np.stack([centre, np.where(radius > 0, radius, 1)]))

    def parameters(self, outputs: tf.Tensor, mask: Any) -> tf.Tensor:
        """All that defines the distribution: means, log standard deviations, and masked logits."""
        means, logits = self._split(outputs, mask)
        log_std = None
        if means is not None:
            centre, radius = tf.unstack(tf.convert_to_tensor(self.action_scale))
            means = centre + radius * means
            log_std = tf.zeros_like(means) + (self.log_std + tf.math.log(radius))
        return tf.concat([piece for piece in (means, log_std, logits) if piece is not None], -1)

    def distribution(self, parameters: tf.Tensor) -> Any:
        """The TensorFlow Probability distribution of stored actions, or a `Product` of several."""
        means, log_std, logits = tf.split(parameters, [self.normals, self.normals, self.gumbels], -1)
        leading, factors = parameters.shape[:-1], []
        for part, columns in self._columns():
            shape = [*leading, *part.shape]
            if part.is_discrete:
                table = _by_entry(part, logits[..., columns])
                factor = tfp.distributions.Categorical(tf.reshape(table, [*shape, table.shape[-1]]))
            else:
                mean, log_scale = (tf.reshape(values[..., columns], shape) for values in (means, log_std))
                factor = tfp.distributions.Normal(mean, tf.exp(log_scale))
            factors.append(tfp.distributions.Independent(factor, len(part.shape)) if part.shape else factor)
        return factors[0] if not self.layout.parts[0].path else Product(self.layout, factors)

    def act(self, outputs: tf.Tensor, noise: tf.Tensor, mask: Any) -> list[tf.Tensor]:
        means, logits = self._split(outputs, mask)
        if means is not None:
            centre, radius = tf.unstack(tf.convert_to_tensor(self.action_scale))
            means = centre + radius * (means + tf.exp(tf.convert_to_tensor(self.log_std)) * noise[:, : self.normals])
        if logits is not None:
            logits += noise[:, self.normals :]
        action = []
        for part, columns in self._columns():
            if part.is_discrete:
                values = tf.argmax(_by_entry(part, logits[:, columns]), -1, tf.int32)
            else:
                values = means[:, columns]
            action.append(tf.reshape(values, [-1, *part.shape]))
        return action

    def for_environment(self, action: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        return [
            in_range(part, values) if part.is_discrete else within_box(part, tf.reshape(values, [-1, part.size]))
            for part, values in zip(self.layout.parts, action, strict=True)
        ]

    def _split(self, outputs: tf.Tensor, mask: Any) -> tuple[Any, Any]:
        """All means and all masked logits, each `None` if there are none."""
        means: list[tf.Tensor] = []
        logits: list[tf.Tensor] = []
        pieces = tf.split(outputs, [part.encoded_size for part in self.layout.parts], -1)
        for part, piece in zip(self.layout.parts, pieces, strict=True):
            if part.is_discrete and not part.is_one_hot:  # a bit is a choice between logits 0 and x
                piece = tf.repeat(piece, 2, -1) * ([0.0, 1.0] * part.size)
            (logits if part.is_discrete else means).append(piece)
        joined = tf.concat(logits, -1) if logits else None
        return tf.concat(means, -1) if means else None, joined if mask is None else tf.where(mask, joined, ILLEGAL)

    def _columns(self) -> list[tuple[Part, slice]]:
        """Where each part lies among the means, or among the logits."""
        used, columns = {True: 0, False: 0}, []
        for part in self.layout.parts:
            start = used[part.is_discrete]
            used[part.is_discrete] += int(part.counts.sum()) if part.is_discrete else part.size
            columns.append((part, slice(start, used[part.is_discrete])))
        return columns


def _by_entry(part: Part, logits: tf.Tensor) -> tf.Tensor:
    """Flat logits as [..., entry, value], with illegal values to fill the shorter rows."""
    if part.size == 1:
        return logits
    values = np.arange(part.counts.max())
    exists = values < part.counts[:, None]
    columns = np.where(exists, (np.cumsum(part.counts) - part.counts)[:, None] + values, 0)
    return tf.where(exists, tf.gather(logits, columns.astype(np.int32), axis=-1), ILLEGAL)


class Product:
    """The joint distribution of the independent parts of a nested action."""

    def __init__(self, layout: Layout, factors: list[Any]) -> None:
        self.layout, self.factors = layout, factors

    def log_prob(self, actions: Any) -> tf.Tensor:
        return tf.add_n([p.log_prob(x) for p, x in zip(self.factors, self.layout.split(actions), strict=True)])

    def entropy(self) -> tf.Tensor:
        return tf.add_n([factor.entropy() for factor in self.factors])

    def kl_divergence(self, other: "Product") -> tf.Tensor:
        return tf.add_n([p.kl_divergence(q) for p, q in zip(self.factors, other.factors, strict=True)])
