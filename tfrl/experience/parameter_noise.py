"""Adaptive noise on a policy's weights (Plappert et al., 2018)."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfrl.experience.agent import float_weights, with_weights
from tfrl.models.networks import Policy
from tfrl.models.own import layers_of
from tfrl.variables import read, write

#: Updates between adaptations, and the factor by which each moves sigma.
ADAPT_EVERY, ADAPT_BY = 50, 1.01


class ParameterNoise:
    """Adds N(0, σ²) to trainable weights, LayerNorm's excepted, with σ adapted to an action distance."""

    def __init__(self, policy: Policy, target: float) -> None:
        self.target = target
        self.sigma = tf.Variable(target, trainable=False, dtype=tf.float32)
        self._policy, self._weights = policy, float_weights([policy])
        norms = [layer for layer in layers_of(policy) if isinstance(layer, keras.layers.LayerNormalization)]
        spared = {id(weight) for layer in norms for weight in layer.weights}
        self._noisy = [weight.trainable and id(weight) not in spared for weight in self._weights]
        self._actions = tf.function(self._actions_with, autograph=False)

    def perturbed(self, values: list[np.ndarray], seed: int) -> list[np.ndarray]:
        """`values` of the policy's weights, moved in the direction that `seed` stands for."""
        rng, sigma = np.random.default_rng(seed), read(self.sigma)
        return [
            np.asarray(value + sigma * rng.standard_normal(value.shape, np.float32)) if noisy else value
            for value, noisy in zip(values, self._noisy, strict=True)
        ]

    def actions(self, observations: Any, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The policy's actions, and those of a fresh perturbation."""
        values = [read(weight) for weight in self._weights]
        plain, noisy = self._actions(observations, self.perturbed(values, int(rng.integers(2**62))))
        return plain.numpy(), noisy.numpy()

    def adapt(self, distance: float) -> None:
        write(self.sigma, read(self.sigma) * (1 / ADAPT_BY if distance > self.target else ADAPT_BY))

    def _actions_with(self, observations: Any, values: list[tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
        def act() -> tf.Tensor:
            head = self._policy.head
            actions = head.finish(head.propose(self._policy.step(observations)[0]))
            return actions if actions.dtype.is_floating else tf.one_hot(actions, head.width)

        return act(), with_weights(self._weights, values, act)
