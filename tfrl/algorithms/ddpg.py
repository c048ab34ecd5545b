from typing import TypeAlias

import tensorflow as tf

from tfrl.algorithms.off_policy import OffPolicyTrainer
from tfrl.common.types import Metrics
from tfrl.config.off_policy import DDPGConfig
from tfrl.data.batches import Transitions
from tfrl.models.networks import Policy
from tfrl.models.off_policy_heads import BoxHead
from tfrl.models.value_heads import Values

#: The tanh of this is 0.995, and its slope there 0.01.
SATURATED = 3.0


class DDPG(OffPolicyTrainer):
    """Deep deterministic policy gradient (Lillicrap et al., 2016).

        tfrl.DDPG("Pendulum-v1").train()

    The arguments are those of `tfrl.Trainer`, and the settings those of `DDPG.Config`.
    """

    Config: TypeAlias = DDPGConfig

    policy: Policy[BoxHead]

    def critic_target(self, batch: Transitions) -> Values:
        """r + γ Q′(s′, μ′(s′)), with the least Q′ where there are several."""
        return self.td_target(batch, self.next_values(batch, self.target_actions(batch)))

    def target_actions(self, batch: Transitions) -> tf.Tensor:
        """μ′(s′)."""
        head = self.policy.head
        return head.finish(head.propose(self.target_policy(batch.next_observations)), batch.next_action_masks)

    def policy_loss(self, batch: Transitions) -> tuple[tf.Tensor, Metrics]:
        """−Q(s, μ(s)) of the first critic, on PopArt's scale, and the penalties before the tanh."""
        outputs = self.policy(batch.observations, training=True)
        # The critic's value of the policy's action, with a gradient that reaches the policy.
        values = self.policy.head.judged(outputs, lambda actions: self.critic(batch.observations, actions), batch)
        return batch.mean(self.output_penalty(outputs)) - batch.mean(values), {}

    def output_penalty(self, outputs: tf.Tensor) -> tf.Tensor:
        """Keeps outputs out of the flat ends of the tanh, from which no gradient would bring them back."""
        excess = 0.0 if self.config.invert_gradients else tf.nn.relu(tf.abs(outputs) - SATURATED)
        return self.config.preactivation_penalty * outputs**2 + self.config.saturation_penalty * excess**2
