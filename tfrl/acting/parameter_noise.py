"""Adaptive noise on a policy's weights (Plappert et al., 2018)."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfrl.acting.agent import float_weights, with_weights
from tfrl.common.variables import read, write
from tfrl.models.networks import Policy
from tfrl.models.user_models import layers_of

#: Updates between adaptations, and the factor by which each moves sigma.
ADAPT_EVERY, ADAPT_BY = 50, 1.01
#: Noise of this size drowns a network's weights, so more would not bring a distance any nearer.
MAX_SIGMA = 1.0


class ParameterNoise:
    """Adds N(0, σ²) to trainable weights, LayerNorm's excepted, with σ adapted to an action distance."""

    def __init__(self, policy: Policy, target: float) -> None:
        self.target = target
        self.sigma = tf.Variable(target, trainable=False, dtype=tf.float32)
        self._policy, self._weights = policy, float_weights([policy])
        norms = [layer for layer in layers_of(policy) if isinstance(layer, keras.layers.LayerNormalization)]
        spared = {id(weight) for layer in norms for weight in layer.weights}
        self._noisy = [weight.trainable and id(weight) not in spared for weight in self._weights]
        self.forget_traces()

    def perturbed(self, values: list[np.ndarray], seed: int) -> list[np.ndarray]:
        """`values` of the policy's weights, moved in the direction that `seed` stands for."""
        rng, sigma = np.random.default_rng(seed), read(self.sigma)
        return [
            np.asarray(value + sigma * rng.standard_normal(value.shape, np.float32)) if noisy else value
            for value, noisy in zip(values, self._noisy, strict=True)
        ]

    def actions(self, observations: Any, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The policy's actions, and those of a fresh perturbation."""
        _, actions = self._run(observations, rng)
        return actions[0].numpy(), actions[1].numpy()

    def proposal_shift(self, observations: list[np.ndarray], rng: np.random.Generator) -> np.ndarray:
        """How far a fresh perturbation moves the policy's proposal, for the parts of some observations."""
        proposals, _ = self._run(self._policy.preprocessor.layout.join(observations), rng)
        return (proposals[1] - proposals[0]).numpy()

    def squared_distances(self, observations: Any, rng: np.random.Generator) -> np.ndarray:
        """Between the two `actions` of each observation: the mean square or, for a choice, whether it differs."""
        plain, noisy = self.actions(observations, rng)
        return np.square(plain - noisy).mean(-1) if plain.ndim > 1 else plain != noisy

    def adapt(self, distance: float) -> None:
        sigma = read(self.sigma) * (1 / ADAPT_BY if distance > self.target else ADAPT_BY)
        write(self.sigma, min(sigma, max(MAX_SIGMA, self.target)))

    def forget_traces(self) -> None:
        self._traced = tf.function(self._act_with, autograph=False)

    def _run(self, observations: Any, rng: np.random.Generator) -> tuple[tf.Tensor, tf.Tensor]:
        values = [read(weight) for weight in self._weights]
        return self._traced(observations, self.perturbed(values, int(rng.integers(2**62))))

    def _act_with(self, observations: Any, values: list[tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
        """Proposals and actions, each stacked as `[plain, perturbed]`."""
        head = self._policy.head

        def propose() -> tf.Tensor:
            return head.propose(self._policy.step(observations)[0])

        proposals = [propose(), with_weights(self._weights, values, propose)]
        return tf.stack(proposals), tf.stack([head.finish(proposal) for proposal in proposals])
