import tensorflow as tf

from tfrl import ops
from tfrl.algorithms.off_policy import OffPolicyTrainer
from tfrl.config.off_policy import DQNConfig
from tfrl.data.batches import Transitions
from tfrl.models.unit_heads import GreedyHead


class DQN(OffPolicyTrainer):
    """Double deep Q-learning (van Hasselt et al., 2016). The policy is greedy in the critic."""

    Config = DQNConfig
    Head = GreedyHead
    has_target_policy = False

    def critic_target(self, batch: Transitions) -> tf.Tensor:
        """r + γ Q′(s′, a′), where a′ is the legal action that the critic, not its target, likes best."""
        best = self.policy.head.finish(self.policy(batch.next_observations), batch.next_action_masks)
        values = self.q_values(batch.next_observations, best, target=True)[0]
        return ops.td_target(batch.rewards, batch.terminated, values, self.config.gamma)
