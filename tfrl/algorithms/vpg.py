from typing import TypeAlias

import tensorflow as tf

from tfrl.algorithms.on_policy import OnPolicyTrainer
from tfrl.common.types import Metrics
from tfrl.config.on_policy import VPGConfig
from tfrl.data.batches import Rollout


class VPG(OnPolicyTrainer):
    """The vanilla policy gradient: one gradient step for each rollout.

        tfrl.VPG("CartPole-v1").train()

    The arguments are those of `tfrl.Trainer`, and the settings those of `VPG.Config`.
    """

    Config: TypeAlias = VPGConfig

    def policy_loss(self, batch: Rollout) -> tuple[tf.Tensor, Metrics]:
        """−mean(log π · A), less the entropy bonus."""
        policy = self.distribution(batch)
        gain = batch.mean(policy.log_prob(batch.actions) * batch.advantages)
        return -gain - self.entropy_bonus(policy, batch), {}
