from typing import TypeAlias

import keras
import tensorflow as tf

from tfrl import ops
from tfrl.algorithms.on_policy import OnPolicyTrainer
from tfrl.common.errors import UsageError
from tfrl.common.types import Metrics, Scalar
from tfrl.config.base import scheduled
from tfrl.config.on_policy import NPGConfig
from tfrl.data.batches import Rollout
from tfrl.data.minibatches import Plan
from tfrl.models.factory import NetworkFactory
from tfrl.models.heads import Head


class NPG(OnPolicyTrainer):
    """The natural policy gradient (Kakade, 2001), with its step sized by a KL.

        tfrl.NPG("CartPole-v1").train()

    The arguments are those of `tfrl.Trainer`, and the settings those of `NPG.Config`.
    """

    Config: TypeAlias = NPGConfig

    def build_networks(self, factory: NetworkFactory, head: Head) -> None:
        """Refuse networks that a natural-gradient step cannot train."""
        super().build_networks(factory, head)
        if {id(variable) for variable in self.policy_variables} & {id(variable) for variable in self.critic_variables}:
            raise UsageError(
                "Your policy and critic share weights, so the critic's update would move the policy out of its "
                "trust region. Give each its own layers, or use PPO."
            )
        for variable in self.policy_variables:
            if variable.constraint is not None:
                raise UsageError(
                    f"A natural-gradient step cannot keep the constraint on {variable.path}. Remove it, or use PPO."
                )

    @property
    def trainable_policy_variables(self) -> list[keras.Variable]:
        """The `policy_variables` that have not been frozen since."""
        return [variable for variable in self.policy_variables if variable.trainable]

    def policy_loss(self, batch: Rollout) -> tuple[tf.Tensor, Metrics]:
        """The surrogate −mean(π/π_old · A), less the entropy bonus."""
        policy = self.distribution(batch)
        surrogate = batch.mean(tf.exp(policy.log_prob(batch.actions) - batch.log_probs) * batch.advantages)
        return -surrogate - self.entropy_bonus(policy, batch), {}

    def update_policy(self, batch: Rollout, plan: Plan) -> None:
        """Solve (F + damping · I) x = −g, and step along x as far as the trust region allows."""
        config = self.config
        if not self.trainable_policy_variables:
            return
        _, gradient = self.gradient(lambda: self.policy_loss(batch), self.trainable_policy_variables, "policy_loss")
        direction, curvature = ops.conjugate_gradient(
            lambda vector: self.fisher_product(batch, vector) + config.cg_damping * vector, -gradient, config.cg_iters
        )
        start = ops.flatten(self.trainable_policy_variables)
        step = ops.full_step(direction, curvature, self.trust_region(batch))
        step *= self.step_fraction(batch, start, step)
        self.move_policy(start + step)
        self.record({"policy_grad_norm": tf.norm(gradient), "step_norm": tf.norm(step)})

    def trust_region(self, batch: Rollout) -> Scalar:
        """The KL of one step, at this point of the run."""
        return scheduled(self.config.target_kl, self.config.final_target_kl, batch.progress)

    def step_fraction(self, batch: Rollout, start: tf.Tensor, step: tf.Tensor) -> tf.Tensor:
        """How much of the full step to take."""
        return tf.constant(1.0)

    def fisher_product(self, batch: Rollout, vector: tf.Tensor) -> tf.Tensor:
        """F v, where the Fisher matrix F is the Hessian of the KL at the policy that acted."""

        def kl(parameters: tf.Tensor) -> tf.Tensor:
            old_policy = self.policy.head.distribution(batch.parameters)
            return batch.mean(old_policy.kl_divergence(self.policy.head.distribution(parameters)))

        return self.over_ranks(
            lambda: ops.fisher_product(lambda: self.parameters(batch), kl, self.trainable_policy_variables, vector)
        )

    def move_policy(self, weights: tf.Tensor) -> None:
        """Assign the policy's trainable variables from one vector."""
        variables = self.trainable_policy_variables
        for variable, value in zip(variables, ops.unflatten(weights, variables), strict=True):
            variable.assign(value)
