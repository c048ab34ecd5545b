import tensorflow as tf

from tfrl import ops
from tfrl.algorithms.npg import NPG
from tfrl.config.on_policy import TRPOConfig
from tfrl.data.batches import Rollout
from tfrl.learning.learner import regularization


class TRPO(NPG):
    """Trust region policy optimisation (Schulman et al., 2015): NPG with a line search."""

    Config = TRPOConfig

    def step_fraction(self, batch: Rollout, start: tf.Tensor, step: tf.Tensor) -> tf.Tensor:
        """The first fraction whose KL is within the trust region and whose loss is no worse, or else 0."""
        config = self.config

        def loss_and_kl() -> tf.Tensor:
            with self.fixed_weights():
                return tf.stack([self.policy_loss(batch)[0] + regularization(self.policy_variables), self.kl(batch)])

        old_loss = self.over_ranks(loss_and_kl)[0]

        def acceptable(fraction: tf.Tensor) -> tf.Tensor:
            self.move_policy(start + fraction * step)
            loss, kl = tf.unstack(self.over_ranks(loss_and_kl))
            return (kl <= self.trust_region(batch)) & (loss <= old_loss)

        fraction, backtracks = ops.line_search(acceptable, config.backtrack_coeff, config.backtrack_iters)
        self.record({"backtracks": backtracks})
        return fraction
