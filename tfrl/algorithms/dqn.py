from typing import TypeAlias

import tensorflow as tf

from tfrl.algorithms.off_policy import OffPolicyTrainer
from tfrl.common.errors import UsageError
from tfrl.config.off_policy import DQNConfig
from tfrl.data.batches import Transitions
from tfrl.envs.task import Task
from tfrl.models.off_policy_heads import GreedyHead
from tfrl.models.value_heads import Values

#: Munchausen's bonus is clipped to this from below, before it is weighted.
LEAST_LOG_POLICY = -1.0


class DQN(OffPolicyTrainer):
    """Double deep Q-learning (van Hasselt et al., 2016). The policy is greedy in the critic.

        tfrl.DQN("CartPole-v1").train()

    The arguments are those of `tfrl.Trainer`, and the settings those of `DQN.Config`.
    """

    Config: TypeAlias = DQNConfig
    Head = GreedyHead
    has_target_policy = False

    def prepare_training(self, task: Task) -> None:
        super().prepare_training(task)
        if self.config.munchausen and type(self).critic_target is not DQN.critic_target:
            raise UsageError("Your critic_target could ignore munchausen. Override munchausen_target instead.")

    def critic_target(self, batch: Transitions) -> Values:
        """r + γ Q′(s′, a′), where a′ is the legal action with the largest Q by the critic, not by its target."""
        if self.config.munchausen:
            return self.munchausen_target(batch)
        best_actions = self.policy.head.finish(self.policy(batch.next_observations), batch.next_action_masks)
        return self.td_target(batch, self.next_values(batch, best_actions))

    def munchausen_target(self, batch: Transitions) -> Values:
        """r + α clip(τ log π(a | s)) + γ Σ π(a′ | s′) (Q′(s′, a′) − τ log π(a′ | s′)), by Vieillard et al. (2020)."""
        temperature = self.config.munchausen_temperature
        (target,) = self.target_critics

        def log_policy(outputs: tf.Tensor, masks: tf.Tensor | None) -> tf.Tensor:
            """π = softmax(Q′ / τ), over legal actions."""
            logits = target.value_head.mean(outputs) / temperature
            return tf.nn.log_softmax(logits if masks is None else tf.where(masks, logits, tf.float32.min))

        log_probs = log_policy(target.raw_outputs(batch.observations), batch.action_masks)
        log_prob_of_action = tf.gather(log_probs, batch.actions, batch_dims=1)
        bonus = self.config.munchausen_weight * tf.maximum(temperature * log_prob_of_action, LEAST_LOG_POLICY)

        next_outputs = target.raw_outputs(batch.next_observations)
        next_log_probs = log_policy(next_outputs, batch.next_action_masks)
        next_probs = tf.exp(next_log_probs)
        entropy = -tf.reduce_sum(next_probs * next_log_probs, -1)
        soft_values = target.value_head.mixture(next_outputs, next_probs) + temperature * entropy
        return self.td_target(batch, soft_values) + bonus
