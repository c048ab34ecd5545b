from typing import TypeAlias

import tensorflow as tf

from tfrl import ops
from tfrl.algorithms.off_policy import OffPolicyTrainer
from tfrl.config.off_policy import DQNConfig
from tfrl.data.batches import Transitions
from tfrl.models.off_policy_heads import GreedyHead


class DQN(OffPolicyTrainer):
    """Double deep Q-learning (van Hasselt et al., 2016). The policy is greedy in the critic.

        tfrl.DQN("CartPole-v1").train()

    The arguments are those of `tfrl.Trainer`, and the settings those of `DQN.Config`.
    """

    Config: TypeAlias = DQNConfig
    Head = GreedyHead
    has_target_policy = False

    def critic_target(self, batch: Transitions) -> tf.Tensor:
        """r + γ Q′(s′, a′), where a′ is the legal action with the largest Q by the critic, not by its target."""
        best_actions = self.policy.head.finish(self.policy(batch.next_observations), batch.next_action_masks)
        values = self.q_values(batch.next_observations, best_actions, target=True)[0]
        return ops.td_target(batch.rewards, batch.terminated, values, self.config.gamma)
