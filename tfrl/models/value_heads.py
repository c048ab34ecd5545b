"""Value heads say what a critic's outputs mean, and how they are trained."""

from typing import TypeAlias

import numpy as np
import tensorflow as tf

from tfrl.config.off_policy import OffPolicyConfig
from tfrl.models.popart import PopArt
from tfrl.models.return_scale import SUPPORT
from tfrl.ops.distributions import ValueDistribution, project, quantile_loss, without_largest

#: What a head says of each sample's return: a number `[batch]`, or a distribution.
Values: TypeAlias = tf.Tensor | ValueDistribution


class ValueHead:
    """Reads a critic's `outputs`, as `critic.value_head`. Values and targets are in units of scaled reward.

    Outputs are on the scale of `popart`, if that is given. Where several critics disagree, the one with the least mean
    counts. With `pessimism`, it counts only by that share, and all of them equally by the rest.
    """

    #: The shape of the outputs for one value.
    shape: tuple[int, ...] = ()
    #: What those are, for an error about a user's critic.
    meaning = "Q"

    def __init__(self, popart: PopArt | None = None, pessimism: tf.Variable | None = None) -> None:
        self._pessimism = pessimism
        #: How often critics have been combined, which shows whether a user's target follows the settings for that.
        self.combinations = 0
        self._popart = PopArt(enabled=False, rate=0.0, clip=None) if popart is None else popart

    def normalized_mean(self, outputs: tf.Tensor) -> tf.Tensor:
        """The expected value of each sample, on PopArt's scale."""
        raise NotImplementedError

    def mean(self, outputs: tf.Tensor) -> tf.Tensor:
        """The expected value of each sample."""
        return self._popart.denormalize(self.normalized_mean(outputs))

    def loss(self, outputs: tf.Tensor, targets: Values) -> tf.Tensor:
        """The loss of each sample. `outputs` can have an axis for critics before that of the batch."""
        raise NotImplementedError

    def mixture(self, outputs: tf.Tensor, probabilities: tf.Tensor) -> Values:
        """The value of one of n choices, which is drawn with `probabilities`, given the outputs `[batch, n, ...]`."""
        raise NotImplementedError

    def combine(self, outputs: tf.Tensor) -> Values:
        """What a target bootstraps from, given each critic's outputs `[critic, batch, ...]`."""
        self.combinations += 1
        shares = self._shares(self.normalized_mean(outputs))
        return self.mixture(tf.stack(tf.unstack(outputs), 1), tf.transpose(shares))

    def combine_means(self, means: tf.Tensor) -> tf.Tensor:
        """What a policy should maximise, given each critic's mean `[critic, batch]`."""
        self.combinations += 1
        return tf.reduce_min(means, 0) if self._pessimism is None else tf.reduce_sum(self._shares(means) * means, 0)

    def _shares(self, means: tf.Tensor) -> tf.Tensor:
        """How much each critic counts, `[critic, batch]`."""
        is_least = tf.cast(means == tf.reduce_min(means, 0), tf.float32)
        pessimism = 1.0 if self._pessimism is None else self._pessimism
        return pessimism * is_least / tf.reduce_sum(is_least, 0) + (1 - pessimism) / means.shape[0]


class ScalarValueHead(ValueHead):
    """A `ValueHead` with one output for each value, and the squared error."""

    def normalized_mean(self, outputs: tf.Tensor) -> tf.Tensor:
        return outputs

    def loss(self, outputs: tf.Tensor, targets: Values) -> tf.Tensor:
        # Targets are clipped as outputs are, or an output would chase one for ever.
        normalized_targets = self._popart.clipped(self._popart.normalize(targets))
        return tf.square(self._popart.normalize(self.mean(outputs)) - normalized_targets)

    def combine(self, outputs: tf.Tensor) -> tf.Tensor:
        return self.combine_means(self.mean(outputs))

    def mixture(self, outputs: tf.Tensor, probabilities: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(probabilities * self.mean(outputs), -1)


class _DistributionalHead(ValueHead):
    def __init__(self, size: int, popart: PopArt | None = None, pessimism: tf.Variable | None = None) -> None:
        super().__init__(popart, pessimism)
        self.shape = (size,)

    def _normalized(self, targets: Values) -> ValueDistribution:
        """A target that is one number counts as certain."""
        if not isinstance(targets, ValueDistribution):
            targets = ValueDistribution(targets[:, None], tf.ones_like(targets[:, None]))
        return targets.map(self._popart.normalize)


class CategoricalValueHead(_DistributionalHead):
    """A `ValueHead` whose outputs are the logits of `size` even steps from −5 to 5, with the cross-entropy."""

    meaning = "the logits of Q's atoms, since value_head is categorical and not scalar"

    @property
    def support(self) -> np.ndarray:
        """The atoms on PopArt's scale."""
        return np.linspace(-SUPPORT, SUPPORT, self.shape[0], dtype=np.float32)

    def normalized_mean(self, outputs: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(tf.nn.softmax(outputs) * self.support, -1)

    def mixture(self, outputs: tf.Tensor, probabilities: tf.Tensor) -> ValueDistribution:
        mixed = tf.reduce_sum(probabilities[..., None] * tf.nn.softmax(outputs), 1)
        atoms = self._popart.denormalize(tf.constant(self.support))
        return ValueDistribution(tf.broadcast_to(atoms, mixed.shape), mixed)

    def loss(self, outputs: tf.Tensor, targets: Values) -> tf.Tensor:
        probabilities = project(self._normalized(targets), SUPPORT, self.shape[0])
        return -tf.reduce_sum(probabilities * tf.nn.log_softmax(outputs), -1)


class QuantileValueHead(_DistributionalHead):
    """A `ValueHead` whose outputs are `size` quantiles, with the quantile Huber loss.

    With `dropped`, a target pools the quantiles of all critics and leaves out that many of the largest for each, and
    a policy maximises the critics' mean (Kuznetsov et al., 2020).
    """

    meaning = "Q's quantiles, since value_head is quantile and not scalar"

    def __init__(
        self, size: int, popart: PopArt | None = None, pessimism: tf.Variable | None = None, dropped: int | None = None
    ) -> None:
        super().__init__(size, popart, pessimism)
        self._dropped = dropped

    def normalized_mean(self, outputs: tf.Tensor) -> tf.Tensor:
        return tf.reduce_mean(outputs, -1)

    def mixture(self, outputs: tf.Tensor, probabilities: tf.Tensor) -> ValueDistribution:
        (size,) = self.shape
        atoms = tf.reshape(self._popart.denormalize(outputs), [outputs.shape[0], -1])
        return ValueDistribution(atoms, tf.repeat(probabilities / size, size, -1))

    def loss(self, outputs: tf.Tensor, targets: Values) -> tf.Tensor:
        return quantile_loss(outputs, self._normalized(targets))

    def combine(self, outputs: tf.Tensor) -> ValueDistribution:
        if self._dropped is None:
            return super().combine(outputs)
        self.combinations += 1
        pooled = self._popart.denormalize(tf.concat(tf.unstack(outputs), -1))
        return without_largest(pooled, self._dropped * outputs.shape[0])

    def combine_means(self, means: tf.Tensor) -> tf.Tensor:
        return super().combine_means(means) if self._dropped is None else tf.reduce_mean(means, 0)


def make_value_head(config: OffPolicyConfig, popart: PopArt, pessimism: tf.Variable | None) -> ValueHead:
    """The head that the settings describe."""
    if config.value_head == "categorical":
        return CategoricalValueHead(config.atoms, popart, pessimism)
    if config.value_head == "quantile":
        return QuantileValueHead(config.quantiles, popart, pessimism, config.dropped_quantiles)
    return ScalarValueHead(popart, pessimism)
