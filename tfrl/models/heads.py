"""Heads turn a network's outputs and some noise into actions, in plain ops that LiteRT can run."""

from collections.abc import Sequence
from typing import Protocol, Self

import keras
import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

from tfrl.common.errors import UsageError
from tfrl.common.streams import PolicyNoise
from tfrl.common.types import Array, Nested, Tensors
from tfrl.config.base import Config
from tfrl.config.optional import OptionalSettings
from tfrl.envs.bounds import centre_and_radius, float32_bounds
from tfrl.envs.spaces import Layout, Part
from tfrl.models.layers import NamedByAttribute

#: The logit of an illegal action. With -inf, its gradients and a padded step's ratio would be NaN.
ILLEGAL = -1e9


class Distribution(Protocol):
    """The policy's distribution at each step of a batch. Each method returns `[environment, time]`.

    Unless actions are nested, it is one of TensorFlow Probability's, with all of their methods.
    """

    def log_prob(self, actions: Nested, /) -> tf.Tensor:
        """The log-probability of actions as a batch holds them."""

    def entropy(self) -> tf.Tensor:
        """The analytic entropy."""

    def kl_divergence(self, other: Self, /) -> tf.Tensor:
        """The analytic KL(self ‖ other)."""


class Head(NamedByAttribute, keras.layers.Layer):
    """Turns a policy's outputs into actions, as `self.policy.head`. A trainer's `Head` attribute says which kind.

    Acting is a pure function of outputs and noise. The noise has `normal_count` Gaussian columns, `gumbel_count`
    Gumbel columns, and then any for exploration. Zero noise gives the deterministic action.
    """

    #: How many outputs the network must have, and what they mean.
    size: int
    meaning: str
    normal_count = 0
    gumbel_count = 0
    #: Whether the head has `describe_distribution`.
    has_distribution = False

    def __init__(self, layout: Layout, config: Config) -> None:
        super().__init__()
        self.layout = layout
        self.built = True

    @property
    def policy_noise_size(self) -> int:
        """The columns of noise that the policy's own distribution takes."""
        return self.normal_count + self.gumbel_count

    @property
    def noise_size(self) -> int:
        """All columns of noise, with those for exploration."""
        return self.policy_noise_size

    def act(self, outputs: tf.Tensor, noise: tf.Tensor, mask: tf.Tensor | None) -> list[tf.Tensor]:
        """The action as batches store it, in parts."""
        raise NotImplementedError

    def for_environment(self, action: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        """The parts of a stored action as the environment accepts them."""
        raise NotImplementedError

    def describe_distribution(self, outputs: tf.Tensor, mask: tf.Tensor | None) -> Tensors:
        """The outputs of the export's signature `distribution`."""
        raise NotImplementedError

    def cloning_loss(self, outputs: tf.Tensor, action: Sequence[tf.Tensor], mask: tf.Tensor | None) -> tf.Tensor:
        """How far each row of `outputs` is from choosing `action`, whose parts are as the environment takes them."""
        raise UsageError(f"pretrain needs {type(self).__name__} to have a cloning_loss. Add that method.")

    def nest(self, action: Sequence[Array]) -> Nested:
        """A stored action as `batch.actions` holds it."""
        return self.layout.join(action)

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """`count` rows of noise."""
        return self.noise_from(rng).draw(count)

    def noise_from(self, rng: np.random.Generator) -> PolicyNoise:
        """A source of such noise."""
        return PolicyNoise(rng, self.normal_count, self.gumbel_count, self.noise_size)

    def draw_in_graph(self, count: tf.Tensor) -> tf.Tensor:
        """As `draw`, for an exported policy. No seed that the exporting process has set ends up in the graph."""
        seeds = tf.raw_ops.NonDeterministicInts(shape=[2, 2], dtype=tf.int64)
        normals = tf.random.stateless_normal([count, self.normal_count], seeds[0])
        uniform = tf.random.stateless_uniform([count, self.gumbel_count], seeds[1], minval=np.finfo(np.float32).tiny)
        noise = tf.concat([normals, -tf.math.log(-tf.math.log(uniform))], -1)
        return tf.pad(noise, [[0, 0], [0, self.noise_size - self.policy_noise_size]])


class HeadFactory(Protocol):
    """What a trainer's `Head` attribute is: a subclass of `Head`, or a function that chooses one."""

    def __call__(self, layout: Layout, config: Config, /) -> Head: ...


def within_box(part: Part, values: tf.Tensor) -> tf.Tensor:
    """Flat `values` clipped to a Box and in its shape."""
    values = tf.clip_by_value(values if part.is_float else tf.round(values), *float32_bounds(part.box))
    return tf.reshape(values, [-1, *part.shape])


def in_range(part: Part, indices: tf.Tensor) -> tf.Tensor:
    """Indices from 0 as the values of a discrete space."""
    return indices + part.starts.astype(np.int32).reshape(part.shape) if part.starts.any() else indices


def cross_entropy(logits: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
    """−log softmax(logits)[index], over the last axis of `logits`."""
    return -tf.reduce_sum(tf.nn.log_softmax(logits) * tf.one_hot(indices, logits.shape[-1]), -1)


class StochasticHead(Head):
    """Independent distributions for the parts of any action: Gaussian for a Box, else categorical.

    Outputs are in the order of the parts. A Box has means, a MultiBinary has one logit for each
    bit, and other choices have a logit for each value. Gaussians have a learned log standard
    deviation that does not depend on the observation. Outputs and that deviation are on the scale
    where a bounded Box spans -1 to 1, while distributions and actions are in the environment's units.
    """

    meaning = "the logits or Gaussian means"
    has_distribution = True

    def __init__(self, layout: Layout, config: Config) -> None:
        super().__init__(layout, config)
        self.size = sum(part.encoded_size for part in layout.parts)
        self.normal_count = sum(part.size for part in layout.parts if not part.is_discrete)
        self.gumbel_count = layout.mask_size
        if self.normal_count:
            start = keras.initializers.Constant(OptionalSettings.of(config).initial_log_std)
            self.log_std = self.add_weight((self.normal_count,), start, name="log_std")
            boxes = [part for part in layout.parts if not part.is_discrete]
            centre, radius = np.concatenate([centre_and_radius(part) for part in boxes], -1)
            #: Rows: the action for an output of 0, and how far an output of 1 moves it.
            self.action_scale = self.add_weight((2, self.normal_count), "zeros", trainable=False, name="action_scale")
            self.action_scale.assign(np.stack([centre, np.where(radius > 0, radius, 1)]))

    def parameters(self, outputs: tf.Tensor, mask: tf.Tensor | None) -> tf.Tensor:
        """All that defines the distribution: means, log standard deviations, and masked logits."""
        means, logits = self._split(outputs, mask)
        log_std = None
        if means is not None:
            centre, radius = tf.unstack(tf.convert_to_tensor(self.action_scale))
            means = centre + radius * means
            log_std = tf.zeros_like(means) + (self.log_std + tf.math.log(radius))
        return tf.concat([piece for piece in (means, log_std, logits) if piece is not None], -1)

    def distribution(self, parameters: tf.Tensor) -> Distribution:
        """The distribution of stored actions that these `parameters` define."""
        means, log_std, logits = self._split_parameters(parameters)
        leading = parameters.shape[:-1]
        factors = []
        for part, columns in self._columns():
            shape = [*leading, *part.shape]
            if part.is_discrete:
                table = _by_entry(part, logits[..., columns])
                factor = tfp.distributions.Categorical(tf.reshape(table, [*shape, table.shape[-1]]))
            else:
                mean, log_scale = (tf.reshape(values[..., columns], shape) for values in (means, log_std))
                factor = tfp.distributions.Normal(mean, tf.exp(log_scale))
            factors.append(tfp.distributions.Independent(factor, len(part.shape)) if part.shape else factor)
        is_nested = bool(self.layout.parts[0].path)
        return Product(self.layout, factors) if is_nested else factors[0]

    def act(self, outputs: tf.Tensor, noise: tf.Tensor, mask: tf.Tensor | None) -> list[tf.Tensor]:
        means, logits = self._split(outputs, mask)
        if means is not None:
            centre, radius = tf.unstack(tf.convert_to_tensor(self.action_scale))
            means = centre + radius * (
                means + tf.exp(tf.convert_to_tensor(self.log_std)) * noise[:, : self.normal_count]
            )
        if logits is not None:
            logits += noise[:, self.normal_count :]
        action = []
        for part, columns in self._columns():
            if part.is_discrete:
                assert logits is not None
                values = tf.argmax(_by_entry(part, logits[:, columns]), -1, tf.int32)
            else:
                assert means is not None
                values = means[:, columns]
            action.append(tf.reshape(values, [-1, *part.shape]))
        return action

    def for_environment(self, action: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        return [
            in_range(part, values) if part.is_discrete else within_box(part, tf.reshape(values, [-1, part.size]))
            for part, values in zip(self.layout.parts, action, strict=True)
        ]

    def describe_distribution(self, outputs: tf.Tensor, mask: tf.Tensor | None) -> Tensors:
        means, log_std, logits = self._split_parameters(self.parameters(outputs, mask))
        described = {}
        for part, columns in self._columns():
            suffix = part.name.removeprefix("action")
            if part.is_discrete:
                probabilities = tf.nn.softmax(_by_entry(part, logits[:, columns]))
                described[f"probabilities{suffix}"] = tf.reshape(probabilities, [-1, *part.shape, part.counts.max()])
            else:
                described[f"mean{suffix}"] = tf.reshape(means[:, columns], [-1, *part.shape])
                described[f"std{suffix}"] = tf.reshape(tf.exp(log_std[:, columns]), [-1, *part.shape])
        return described

    def cloning_loss(self, outputs: tf.Tensor, action: Sequence[tf.Tensor], mask: tf.Tensor | None) -> tf.Tensor:
        """The cross-entropy of choices, and the squared error of means.

        The standard deviation is left alone: fitted to a deterministic teacher, it would leave nothing to explore with.
        """
        means, logits = self._split(outputs, mask)
        losses = []
        for (part, columns), values in zip(self._columns(), action, strict=True):
            flat = tf.reshape(values, [-1, part.size])
            if part.is_discrete:
                assert logits is not None
                table = tf.reshape(_by_entry(part, logits[:, columns]), [-1, part.size, part.counts.max()])
                losses.append(cross_entropy(table, tf.cast(flat, tf.int32) - part.starts.astype(np.int32)))
            else:
                assert means is not None
                centre, radius = tf.unstack(tf.convert_to_tensor(self.action_scale)[:, columns])
                losses.append(tf.square(means[:, columns] - (tf.cast(flat, tf.float32) - centre) / radius))
        return tf.reduce_sum(tf.concat(losses, -1), -1)

    def _split_parameters(self, parameters: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """The means, the log standard deviations and the logits."""
        count = self.normal_count
        return parameters[..., :count], parameters[..., count : 2 * count], parameters[..., 2 * count :]

    def _split(self, outputs: tf.Tensor, mask: tf.Tensor | None) -> tuple[tf.Tensor | None, tf.Tensor | None]:
        """All means and all masked logits, each `None` if there are none."""
        means: list[tf.Tensor] = []
        logits: list[tf.Tensor] = []
        pieces = tf.split(outputs, [part.encoded_size for part in self.layout.parts], -1)
        for part, piece in zip(self.layout.parts, pieces, strict=True):
            if not part.is_discrete:
                means.append(piece)
            elif part.is_one_hot:
                logits.append(piece)
            else:  # a bit is a choice between the logits 0 and its output
                logits.append(tf.repeat(piece, 2, -1) * ([0.0, 1.0] * part.size))
        all_logits = tf.concat(logits, -1) if logits else None
        all_means = tf.concat(means, -1) if means else None
        if mask is not None:
            all_logits = tf.where(mask, all_logits, ILLEGAL)
        return all_means, all_logits

    def _columns(self) -> list[tuple[Part, slice]]:
        """Where each part lies among the means, or among the logits."""
        columns = []
        means_used = 0
        logits_used = 0
        for part in self.layout.parts:
            if part.is_discrete:
                columns.append((part, slice(logits_used, logits_used + int(part.counts.sum()))))
                logits_used += int(part.counts.sum())
            else:
                columns.append((part, slice(means_used, means_used + part.size)))
                means_used += part.size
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

    def __init__(self, layout: Layout, factors: list[Distribution]) -> None:
        self.layout = layout
        self.factors = factors

    def log_prob(self, actions: Nested) -> tf.Tensor:
        return tf.add_n([p.log_prob(x) for p, x in zip(self.factors, self.layout.split(actions), strict=True)])

    def entropy(self) -> tf.Tensor:
        return tf.add_n([factor.entropy() for factor in self.factors])

    def kl_divergence(self, other: "Product") -> tf.Tensor:
        return tf.add_n([p.kl_divergence(q) for p, q in zip(self.factors, other.factors, strict=True)])
