from typing import TypeAlias

import numpy as np
import tensorflow as tf
from gymnasium import spaces

from tfrl import ops
from tfrl.acting.agent import Agent
from tfrl.acting.inference import Signature
from tfrl.common.errors import UsageError
from tfrl.common.types import Metrics, Nested, Tensors
from tfrl.config.offline import IQLConfig
from tfrl.data.batches import Transitions
from tfrl.data.dataset_sampler import DatasetSampler
from tfrl.envs.task import Task
from tfrl.models.factory import NetworkFactory
from tfrl.models.heads import Head, StochasticHead
from tfrl.models.networks import Policy, QFunction
from tfrl.models.off_policy_heads import BoxHead, GreedyHead
from tfrl.models.value_heads import ScalarValueHead
from tfrl.trainer import Trainer, compiled


class IQL(Trainer):
    """Implicit Q-learning (Kostrikov et al., 2022), from a dataset alone. Its steps are updates.

        tfrl.IQL(dataset="steps.npz", env="Hopper-v5").train()

    The arguments are those of `tfrl.Trainer`, and the settings those of `IQL.Config`. `env` is only for evaluation.
    """

    Config: TypeAlias = IQLConfig

    policy: Policy[StochasticHead]

    def build_networks(self, factory: NetworkFactory, head: Head) -> None:
        """The policy, two critics with targets, and V."""
        space = factory.task.action_space
        if not isinstance(space, spaces.Box | spaces.Discrete):
            raise UsageError(f"IQL needs a Box or one Discrete action, not {space}. For any other, use pretrain.")
        super().build_networks(factory, head)
        self.critic_head = (BoxHead if isinstance(space, spaces.Box) else GreedyHead)(head.layout, self.config)
        self.critics = factory.q_functions(self.critic_head, ScalarValueHead(), 2)
        self.target_critics = [self.make_target(critic) for critic in self.critics]
        self.value_function = factory.value_function(ScalarValueHead())
        self.reward_factor = tf.Variable(1.0, trainable=False)
        self.policy_optimizer = self.make_optimizer()
        self.critic_optimizer = self.make_optimizer()
        self.value_optimizer = self.make_optimizer()

    def prepare_training(self, task: Task) -> None:
        """Load the dataset."""
        self.sampler = DatasetSampler(self.config, task, self.policy, self.communicator)

    def begin_run(self) -> None:
        """Fit the scales of observations and rewards, unless `init_from` has brought them."""
        if not self.starts_trained:
            self.fit_statistics(self.sampler.observations)
        if self.config.normalize_rewards and self.reward_factor == 1:
            self.reward_factor.assign(1 / self.sampler.reward_size)

    def collect(self) -> Transitions:
        """The minibatches of one iteration."""
        self.steps += self.config.gradient_steps
        return self.sampler.sample(self.rng, self.config.gradient_steps)

    @compiled
    def update(self, samples: Transitions) -> None:
        """For each minibatch, a step of V, then of the policy, and then of Q."""
        critic_variables = [variable for critic in self.critics for variable in critic.trainable_variables]

        def step(index: tf.Tensor) -> None:
            batch = samples.map_steps(lambda values: values[index])
            batch = batch._replace(targets=self._least_q(self.target_critics, batch.observations, batch.actions))
            self.minimize(lambda: self.value_loss(batch), self.value_function.trainable_variables, self.value_optimizer)
            self.minimize(lambda: self.policy_loss(batch), self.policy.trainable_variables, self.policy_optimizer)
            self.minimize(lambda: self.critic_loss(batch), critic_variables, self.critic_optimizer)
            self.move_targets(self.config.tau)

        ops.repeat(samples.rewards.shape[0], step)

    def value_loss(self, batch: Transitions) -> tuple[tf.Tensor, Metrics]:
        """Expectile regression of V toward `batch.targets`, the least target Q of the logged action."""
        values = self.value_function(batch.observations, training=True)[:, 0]
        errors = batch.targets - values
        weights = tf.where(errors > 0, self.config.expectile, 1 - self.config.expectile)
        return batch.mean(weights * errors**2), {"mean_value": batch.mean(values) / self.reward_factor}

    def policy_loss(self, batch: Transitions) -> tuple[tf.Tensor, Metrics]:
        """−min(exp(β (Q − V)), `max_weight`) log π(a | s)."""
        advantages = tf.stop_gradient(batch.targets - self.value_function(batch.observations)[:, 0])
        weights = tf.minimum(tf.exp(self.config.advantage_weight * advantages), self.config.max_weight)
        head = self.policy.head
        policy = head.distribution(head.parameters(self.policy(batch.observations, training=True), batch.action_masks))
        actions = batch.actions if head.normal_count else self.critic_head.from_environment([batch.actions])
        return -batch.mean(weights * policy.log_prob(actions)), {"mean_weight": batch.mean(weights)}

    def critic_loss(self, batch: Transitions) -> tuple[tf.Tensor, Metrics]:
        """The sum of the critics' squared errors from r + γ V(s′)."""
        next_values = tf.stop_gradient(self.value_function(batch.next_observations)[:, 0])
        targets = ops.td_target(batch.rewards * self.reward_factor, batch.terminated, next_values, self.config.gamma)
        actions = self.critic_head.from_environment([batch.actions])
        errors = [critic(batch.observations, actions, training=True) - targets for critic in self.critics]
        return batch.mean(tf.reduce_sum(tf.square(errors), 0)), {}

    def signatures(self, agent: Agent) -> dict[str, Signature]:
        """`value` and `q_value`."""

        def value(inputs: Tensors) -> Tensors:
            return {"value": self.value_function(agent.observation_in(inputs))[:, 0] / self.reward_factor}

        def q_value(inputs: Tensors) -> Tensors:
            least = self._least_q(self.critics, agent.observation_in(inputs), inputs["action"])
            return {"q_value": least / self.reward_factor}

        specs = agent.input_specs(with_mask=False)
        return {
            "value": Signature(value, specs, [self.value_function]),
            "q_value": Signature(q_value, specs | agent.action_specs(), self.critics),
        }

    def value(self, observation: Nested) -> np.ndarray:
        """V of one raw observation or of a batch, in the units of the dataset's rewards."""
        return self.call_signature("value", observation)["value"]

    def q_value(self, observation: Nested, action: Nested) -> np.ndarray:
        """The lesser critic's Q, likewise."""
        return self.call_signature("q_value", observation, action=action)["q_value"]

    def _least_q(self, critics: list[QFunction], observations: Nested, actions: tf.Tensor) -> tf.Tensor:
        stored_actions = self.critic_head.from_environment([actions])
        return tf.reduce_min([critic(observations, stored_actions) for critic in critics], 0)
