from typing import TypeAlias

import tensorflow as tf

from tfrl.algorithms.cdq import CDQ
from tfrl.config.off_policy import TD3Config
from tfrl.data.batches import Transitions


class TD3(CDQ):
    """Twin delayed DDPG (Fujimoto et al., 2018): CDQ with a delayed policy and smoothed targets.

        tfrl.TD3("Pendulum-v1").train()

    The arguments are those of `tfrl.Trainer`, and the settings those of `TD3.Config`.
    """

    Config: TypeAlias = TD3Config

    def target_actions(self, batch: Transitions) -> tf.Tensor:
        """μ′(s′) with clipped Gaussian noise."""
        actions = super().target_actions(batch)
        limit = self.config.target_noise_clip
        noise = self.config.target_noise * batch.random.normal(actions.shape)
        return self.policy.head.perturb(actions, tf.clip_by_value(noise, -limit, limit))
