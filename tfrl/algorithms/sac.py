import copy
import math
from typing import TypeAlias

import tensorflow as tf

from tfrl.algorithms.hook_checks import checked_loss
from tfrl.algorithms.off_policy import OffPolicyTrainer
from tfrl.common.types import Metrics
from tfrl.config.off_policy import SACConfig
from tfrl.data.batches import Transitions
from tfrl.models import heads
from tfrl.models.factory import NetworkFactory
from tfrl.models.networks import Policy
from tfrl.models.off_policy_heads import SquashedGaussianHead
from tfrl.models.value_heads import Values


class SAC(OffPolicyTrainer):
    """Soft actor-critic with an automatic temperature (Haarnoja et al., 2018).

        tfrl.SAC("Pendulum-v1").train()

    The arguments are those of `tfrl.Trainer`, and the settings those of `SAC.Config`.
    """

    Config: TypeAlias = SACConfig
    Head = SquashedGaussianHead
    critic_count = 2
    has_target_policy = False

    policy: Policy[SquashedGaussianHead]

    def build_networks(self, factory: NetworkFactory, head: heads.Head) -> None:
        """Add `log_temperature`, which the policy's optimizer trains."""
        super().build_networks(factory, head)
        self.log_temperature = tf.Variable(math.log(self.config.initial_temperature))
        self.policy_variables.append(self.log_temperature)

    def temperature(self) -> tf.Tensor:
        """α in units of scaled reward. It is learned on PopArt's scale, so that it suits rewards of any size."""
        return tf.stop_gradient(tf.exp(self.log_temperature)) * self.popart.std

    def critic_target(self, batch: Transitions) -> Values:
        """r + γ (min Q′(s′, a′) − α log π(a′ | s′)), with a′ from the policy."""
        actions, log_probs = self.policy.head.sample(self.policy(batch.next_observations), batch.random)
        return self.td_target(batch, self.next_values(batch, actions) - self.temperature() * log_probs)

    def policy_loss(self, batch: Transitions) -> tuple[tf.Tensor, Metrics]:
        """α log π − min Q."""
        actions, log_probs = self.policy.head.sample(self.policy(batch.observations, training=True), batch.random)
        values = self.critic.value_head.combine_means(self.q_values(batch.observations, actions))
        return -batch.mean(self.popart.normalize(values - self.temperature() * log_probs)), {}

    def temperature_loss(self, batch: Transitions) -> tuple[tf.Tensor, Metrics]:
        """log α (entropy − target): α rises while the policy's entropy is below its target."""
        actions, log_probs = self.policy.head.sample(self.policy(batch.observations), batch.random)
        entropy = batch.mean(-log_probs)
        target = self.config.target_entropy
        if target is None:
            target = -actions.shape[-1]
        loss = self.log_temperature * batch.mean(tf.stop_gradient(-log_probs - target))
        return loss, {"entropy": entropy, "temperature": self.temperature()}

    def policy_objective(self, batch: Transitions) -> tuple[tf.Tensor, Metrics]:
        """One optimizer steps on both losses. They get the same noise, so XLA can share what they both compute."""
        same_batch = batch._replace(random=copy.copy(batch.random))
        policy_loss, metrics = super().policy_objective(batch)
        temperature_loss, temperature_metrics = checked_loss(
            "temperature_loss", self.temperature_loss, same_batch, self.config
        )
        losses = {"policy_loss": policy_loss, "temperature_loss": temperature_loss}
        return policy_loss + temperature_loss, temperature_metrics | metrics | losses
