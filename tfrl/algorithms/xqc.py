from collections.abc import Sequence
from typing import TypeAlias

import tensorflow as tf

from tfrl.algorithms.sac import SAC
from tfrl.config.off_policy import XQCConfig
from tfrl.data.batches import Transitions
from tfrl.models.networks import QFunction
from tfrl.models.value_heads import Values


class XQC(SAC):
    """SAC with well-conditioned critics (Palenicek et al., 2025), in a narrow form for CPUs.

    Its settings give it BatchNorm, weights of norm 1, a categorical head and scaled returns.

        tfrl.XQC("Walker2d-v5", preset="mujoco").train()

    The arguments are those of `tfrl.Trainer`, and the settings those of `XQC.Config`.
    """

    Config: TypeAlias = XQCConfig

    def next_values(self, batch: Transitions, actions: tf.Tensor) -> Values:
        """The second half of the targets' joint batch, combined as `pessimism` says."""
        _, next_outputs = self.joint_outputs(self.target_critics, batch, actions)
        return self.critic.value_head.combine(next_outputs)

    def critic_outputs(self, batch: Transitions) -> tf.Tensor:
        """The first half of the critics' joint batch."""
        next_actions, _ = self.policy.head.sample(self.policy(batch.next_observations), batch.random)
        outputs, _ = self.joint_outputs(self.critics, batch, tf.stop_gradient(next_actions))
        return outputs

    def joint_outputs(
        self, critics: Sequence[QFunction], batch: Transitions, next_actions: tf.Tensor
    ) -> list[tf.Tensor]:
        """The outputs for (s, a) and for (s′, a′), each `[critic, batch, ...]`.

        Both go through a critic as one batch. Apart, each would be normalised by its own statistics, which would hide
        how the policy's actions differ from the replay's.
        """
        observations = tf.nest.map_structure(
            lambda *pair: tf.concat(pair, 0), batch.observations, batch.next_observations
        )
        actions = tf.concat([batch.actions, next_actions], 0)
        outputs = tf.stack([critic.raw_outputs(observations, actions, training=True) for critic in critics])
        return tf.split(outputs, 2, 1)
