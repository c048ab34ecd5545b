import math

import tensorflow as tf

from tfrl import ops
from tfrl.algorithms.off_policy import OffPolicyTrainer
from tfrl.config.base import Metrics
from tfrl.config.off_policy import SACConfig
from tfrl.experience.batches import Transitions
from tfrl.models.unit_heads import SquashedGaussianHead


class SAC(OffPolicyTrainer):
    """Soft actor-critic with an automatic temperature (Haarnoja et al., 2018)."""

    Config = SACConfig
    Head = SquashedGaussianHead
    critic_count = 2
    has_target_policy = False

    def build(self) -> None:
        if not hasattr(self, "log_temperature"):  # a subclass may call this again
            self.log_temperature = tf.Variable(math.log(self.config.initial_temperature))
            self.policy_variables.append(self.log_temperature)

    def temperature(self) -> tf.Tensor:
        """α in units of scaled reward. It is learned on PopArt's scale, so that it suits rewards of any size."""
        return tf.stop_gradient(tf.exp(self.log_temperature)) * self.popart.std

    def critic_target(self, batch: Transitions) -> tf.Tensor:
        """r + γ (min Q′(s′, a′) − α log π(a′ | s′)), with a′ from the policy."""
        actions, log_probs = self.policy.head.sample(self.policy(batch.next_observations), batch.random)
        values = tf.reduce_min(self.q_values(batch.next_observations, actions, target=True), 0)
        return ops.td_target(
            batch.rewards, batch.terminated, values - self.temperature() * log_probs, self.config.gamma
        )

    def policy_loss(self, batch: Transitions) -> tuple[tf.Tensor, Metrics]:
        """α log π − min Q, and the loss that moves α to hold the target entropy."""
        actions, log_probs = self.policy.head.sample(self.policy(batch.observations, training=True), batch.random)
        values = tf.reduce_min(self.q_values(batch.observations, actions), 0)
        loss = -batch.mean(self.popart.normalize(values - self.temperature() * log_probs))
        target = -actions.shape[-1] if self.config.target_entropy is None else self.config.target_entropy
        surplus = self.log_temperature * tf.stop_gradient(batch.mean(-log_probs - target))
        return loss + surplus, {"entropy": batch.mean(-log_probs), "temperature": self.temperature()}
