import tensorflow as tf

from tfrl.algorithms.on_policy import OnPolicyTrainer
from tfrl.config.base import Metrics
from tfrl.config.on_policy import PPOConfig
from tfrl.data.batches import Rollout
from tfrl.data.minibatches import Plan


class PPO(OnPolicyTrainer):
    """Proximal policy optimisation (Schulman et al., 2017)."""

    Config = PPOConfig

    def policy_loss(self, batch: Rollout) -> tuple[tf.Tensor, Metrics]:
        """The clipped surrogate, less the entropy bonus."""
        policy, reach = self.distribution(batch), self.config.clip_range
        ratio = tf.exp(policy.log_prob(batch.actions) - batch.log_probs)
        clipped = tf.clip_by_value(ratio, 1 - reach, 1 + reach)
        surrogate = batch.mean(tf.minimum(ratio * batch.advantages, clipped * batch.advantages))
        loss = -surrogate - self.entropy_bonus(policy, batch)
        return loss, {"clip_fraction": batch.mean(tf.abs(ratio - 1) > reach)}

    def update_policy(self, batch: Rollout, plan: Plan) -> None:
        """Make passes until they are used up, or the policy has moved too far."""

        def too_far() -> tf.Tensor:
            return self.over_ranks(lambda: self.kl(batch)) > 1.5 * self.config.target_kl

        self.record({"policy_passes": self.descend(batch, plan, too_far if self.config.target_kl else None)})
