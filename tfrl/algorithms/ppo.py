from typing import TypeAlias

import tensorflow as tf

from tfrl.algorithms.on_policy import OnPolicyTrainer
from tfrl.common.types import Metrics
from tfrl.config.on_policy import PPOConfig
from tfrl.data.batches import Rollout
from tfrl.data.minibatches import Plan


class PPO(OnPolicyTrainer):
    """Proximal policy optimisation (Schulman et al., 2017).

        tfrl.PPO("CartPole-v1").train()

    The arguments are those of `tfrl.Trainer`, and the settings those of `PPO.Config`.
    """

    Config: TypeAlias = PPOConfig

    def policy_loss(self, batch: Rollout) -> tuple[tf.Tensor, Metrics]:
        """The clipped surrogate, less the entropy bonus."""
        clip_range = self.config.clip_range
        policy = self.distribution(batch)
        ratio = tf.exp(policy.log_prob(batch.actions) - batch.log_probs)
        clipped = tf.clip_by_value(ratio, 1 - clip_range, 1 + clip_range)
        surrogate = batch.mean(tf.minimum(ratio * batch.advantages, clipped * batch.advantages))
        loss = -surrogate - self.entropy_bonus(policy, batch)
        return loss, {"clip_fraction": batch.mean(tf.abs(ratio - 1) > clip_range)}

    def update_policy(self, batch: Rollout, plan: Plan) -> None:
        """Make passes until they are used up, or the policy has moved too far."""
        target_kl = self.config.target_kl

        def moved_too_far() -> tf.Tensor:
            if target_kl is None:
                return tf.constant(False)
            return self.over_ranks(lambda: self.kl(batch)) > 1.5 * target_kl

        self.record({"policy_passes": self.descend(batch, plan, stop=moved_too_far)})
