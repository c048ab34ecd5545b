"""Adaptive noise on a policy's weights (Plappert et al., 2018)."""

from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tfrl.common.stateful import Stateless
from tfrl.common.types import Arrays, Nested
from tfrl.common.variables import read, write
from tfrl.models.layers import float_weights, layers_of, weights_replaced
from tfrl.models.networks import Policy
from tfrl.models.off_policy_heads import OffPolicyHead

#: The updates between adaptations of sigma.
ADAPT_EVERY = 50
#: The factor by which each adaptation moves it.
ADAPT_BY = 1.01
#: Noise of this size drowns a network's weights, so more would not increase the distance.
MAX_SIGMA = 1.0


class _Comparison(NamedTuple):
    proposals: tf.Tensor
    perturbed_proposals: tf.Tensor
    actions: tf.Tensor
    perturbed_actions: tf.Tensor


class ParameterNoise(Stateless):
    """Adds N(0, σ²) to trainable weights, except those of norms, with σ adapted so that actions move by `distance`.

    `sigma` is a scalar variable. Keep it as an attribute of the trainer, so that it is checkpointed.
    """

    def __init__(self, policy: Policy[OffPolicyHead], distance: float, sigma: tf.Variable) -> None:
        self.sigma = sigma
        self._target_distance = distance
        self._policy = policy
        self._weights = float_weights([policy])
        norm_classes = (keras.layers.LayerNormalization, keras.layers.BatchNormalization)
        norms = [layer for layer in layers_of(policy) if isinstance(layer, norm_classes)]
        spared_ids = {id(weight) for layer in norms for weight in layer.weights}
        self._is_perturbed = [weight.trainable and id(weight) not in spared_ids for weight in self._weights]
        self.forget_traces()

    def perturbed(self, values: Arrays, seed: int) -> Arrays:
        """`values` of the policy's weights, moved in the direction that `seed` stands for."""
        rng = np.random.default_rng(seed)
        sigma = read(self.sigma)
        return [
            np.asarray(value + sigma * rng.standard_normal(value.shape, np.float32)) if is_perturbed else value
            for value, is_perturbed in zip(values, self._is_perturbed, strict=True)
        ]

    def perturbed_actions(self, observations: Nested, rng: np.random.Generator) -> np.ndarray:
        """The actions under a fresh perturbation."""
        return self._compare(observations, rng).perturbed_actions.numpy()

    def proposal_shift(self, observations: Arrays, rng: np.random.Generator) -> np.ndarray:
        """How far a fresh perturbation moves the policy's proposal, for the parts of some observations."""
        comparison = self._compare(self._policy.preprocessor.layout.join(observations), rng)
        return (comparison.perturbed_proposals - comparison.proposals).numpy()

    def squared_distances(self, observations: Nested, rng: np.random.Generator) -> np.ndarray:
        """How far a fresh perturbation moves each action: the mean square or, for a choice, whether it differs."""
        comparison = self._compare(observations, rng)
        change = comparison.actions.numpy() - comparison.perturbed_actions.numpy()
        return np.square(change).mean(-1) if change.ndim > 1 else change != 0

    def adapt(self, distance: float) -> None:
        """Move sigma by one step, given the distance by which actions move now."""
        factor = 1 / ADAPT_BY if distance > self._target_distance else ADAPT_BY
        write(self.sigma, min(float(read(self.sigma) * factor), max(MAX_SIGMA, self._target_distance)))

    def forget_traces(self) -> None:
        """Trace the policy again at its next use."""
        self._traced = tf.function(self._compare_with, autograph=False)

    def _compare(self, observations: Nested, rng: np.random.Generator) -> _Comparison:
        values = [read(weight) for weight in self._weights]
        return self._traced(observations, self.perturbed(values, int(rng.integers(2**62))))

    def _compare_with(self, observations: Nested, perturbed_weights: list[tf.Tensor]) -> _Comparison:
        head = self._policy.head
        outputs, _ = self._policy.step(observations)
        with weights_replaced(self._weights, perturbed_weights):
            perturbed_outputs, _ = self._policy.step(observations)
        proposals = head.propose(outputs)
        perturbed_proposals = head.propose(perturbed_outputs)
        return _Comparison(proposals, perturbed_proposals, head.finish(proposals), head.finish(perturbed_proposals))
