from typing import TypeAlias

import tensorflow as tf

from tfrl import ops
from tfrl.algorithms.npg import NPG
from tfrl.config.on_policy import TRPOConfig
from tfrl.data.batches import Rollout
from tfrl.learning.learner import regularization


class TRPO(NPG):
    """Trust region policy optimisation (Schulman et al., 2015): NPG with a line search.

        tfrl.TRPO("CartPole-v1").train()

    The arguments are those of `tfrl.Trainer`, and the settings those of `TRPO.Config`.
    """

    Config: TypeAlias = TRPOConfig

    def step_fraction(self, batch: Rollout, start: tf.Tensor, step: tf.Tensor) -> tf.Tensor:
        """The first fraction whose KL is within the trust region and whose loss is no worse, or else 0."""
        config = self.config

        def loss_and_kl() -> tf.Tensor:
            with self.fixed_weights():
                loss, _ = self.policy_loss(batch)
                return tf.stack([loss + regularization(self.policy_variables), self.kl(batch)])

        old_loss, _ = tf.unstack(self.over_ranks(loss_and_kl))

        def acceptable(fraction: tf.Tensor) -> tf.Tensor:
            self.move_policy(start + fraction * step)
            loss, kl = tf.unstack(self.over_ranks(loss_and_kl))
            return (kl <= self.trust_region(batch)) & (loss <= old_loss)

        fraction, backtracks = ops.line_search(acceptable, config.backtrack_coeff, config.backtrack_iters)
        self.record({"backtracks": backtracks})
        return fraction
