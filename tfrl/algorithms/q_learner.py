"""What the off-policy family learns, and how: critics with targets, a policy, and their update from minibatches."""

import contextlib
from collections.abc import Sequence
from typing import ClassVar, TypeAlias

import numpy as np
import numpy.typing as npt
import tensorflow as tf

from tfrl import ops
from tfrl.acting.agent import Agent
from tfrl.acting.inference import Signature
from tfrl.algorithms.actor_critic import ActorCritic
from tfrl.algorithms.anchor import Pull
from tfrl.algorithms.hook_checks import check_overrides, check_processed, checked_loss, checked_target
from tfrl.common.errors import UsageError
from tfrl.common.types import Metrics, Nested, Tensors
from tfrl.common.variables import Variable, write
from tfrl.config.off_policy import OffPolicyConfig
from tfrl.data.batches import Transitions
from tfrl.learning.hook_errors import evaluate_loss
from tfrl.learning.optimizers import slowed
from tfrl.models import heads
from tfrl.models.factory import NetworkFactory
from tfrl.models.networks import Network, Policy, QFunction
from tfrl.models.off_policy_heads import GreedyHead, OffPolicyHead, deterministic_head
from tfrl.models.return_scale import SUPPORT, ReturnScale
from tfrl.models.value_heads import Values, make_value_head
from tfrl.ops.distributions import ValueDistribution
from tfrl.ops.random import Random
from tfrl.trainer import compiled


class QLearner(ActorCritic[Transitions]):
    """The compiled half of `OffPolicyTrainer`, which gathers its minibatches."""

    Config: TypeAlias = OffPolicyConfig
    Head: ClassVar[heads.HeadFactory] = deterministic_head
    #: How many critics there are, and whether the policy has a target too.
    critic_count: ClassVar[int] = 1
    has_target_policy: ClassVar[bool] = True

    policy: Policy[OffPolicyHead]
    target_policy: Policy[OffPolicyHead]
    critics: list[QFunction]
    target_critics: list[QFunction]
    #: The first of `critics`.
    critic: QFunction

    # The hooks.

    def critic_target(self, batch: Transitions) -> Values:
        """What each critic should predict, `[batch]` or a distribution, in units of scaled reward. This is compiled."""
        raise NotImplementedError(f"{type(self).__name__} must define critic_target(batch). See docs/extending.md.")

    def next_values(self, batch: Transitions, actions: tf.Tensor) -> Values:
        """The targets' combined value of the next observations with these `actions`: by default, that of the least."""
        value_head = self.critic.value_head
        if self.config.value_head == "scalar":
            return value_head.combine_means(self.q_values(batch.next_observations, actions, target=True))
        outputs = [critic.raw_outputs(batch.next_observations, actions) for critic in self.target_critics]
        return value_head.combine(tf.stack(outputs))

    def critic_outputs(self, batch: Transitions) -> tf.Tensor:
        """What `critic_loss` trains: each critic's raw outputs for the batch, `[critic, batch, ...]`."""
        return tf.stack([each.raw_outputs(batch.observations, batch.actions, training=True) for each in self.critics])

    def critic_loss(self, batch: Transitions) -> tuple[tf.Tensor, Metrics]:
        """The sum of the value head's loss for each critic, on PopArt's scale."""
        outputs = self.critic_outputs(batch)
        value_head = self.critic.value_head
        targets = batch.targets if batch.target_distribution is None else batch.target_distribution
        loss = batch.mean(tf.reduce_sum(value_head.loss(outputs, targets), 0))
        return loss, self._value_metrics("q", value_head.mean(outputs[0]), batch)

    def policy_objective(self, batch: Transitions) -> tuple[tf.Tensor, Metrics]:
        """What the policy's optimizer minimises: `policy_loss`, and any other loss on `policy_variables`."""
        return checked_loss("policy_loss", self.policy_loss, batch, self.config)

    # Tools for the hooks.

    def td_target(self, batch: Transitions, next_values: Values) -> Values:
        """rewards + discounts · (1 − terminated) · `next_values`, which are `[batch]` or a distribution."""
        discounts = tf.fill(batch.rewards.shape, self.config.gamma) if batch.discounts is None else batch.discounts
        if not isinstance(next_values, ValueDistribution):
            return ops.td_target(batch.rewards, batch.terminated, next_values, discounts)
        rewards, terminated, discounts = (values[:, None] for values in (batch.rewards, batch.terminated, discounts))
        return next_values.map(lambda atoms: ops.td_target(rewards, terminated, atoms, discounts))

    def q_values(
        self,
        observations: Nested,
        actions: np.ndarray | tf.Tensor | None = None,
        target: bool = False,
        training: bool = False,
    ) -> tf.Tensor:
        """Q of each critic, or of each `target`, as `[critic, batch]` in units of scaled reward.

        For discrete actions, leaving out `actions` gives Q for every one, `[critic, batch, action]`.
        """
        critics = self.target_critics if target else self.critics
        return tf.stack([self.popart.denormalize(each(observations, actions, training=training)) for each in critics])

    # What users call.

    def q_value(
        self, observation: Nested, action: Nested, state: npt.ArrayLike | None = None, **previous: Nested
    ) -> np.ndarray:
        """The least critic's mean Q of one raw observation and action, or of batches, in the environment's units.

        With memory, `state` and any `previous_*` arguments are those that `predict` takes with that observation.
        """
        if self.config.has_memory and self.config.critic_keys:
            raise UsageError("q_value needs the critics' memory, which predict cannot keep without the critic_keys.")
        return self.call_signature("q_value", observation, state, action, **previous)["q_value"]

    # What the family builds.

    def build_networks(self, factory: NetworkFactory, head: heads.Head) -> None:
        """The critics, the policy, and their targets."""
        if not isinstance(head, OffPolicyHead):
            raise UsageError(
                "An off-policy Head must be like tfrl.BoxHead, tfrl.SquashedGaussianHead or tfrl.GreedyHead."
            )
        config = self.config
        check_overrides(type(self), config)
        popart = ReturnScale() if config.scale_returns else self._make_popart()
        self._pessimism = None
        if config.pessimism != 1:
            if self.critic_count == 1:
                raise UsageError("pessimism would be ignored: this algorithm has one critic. Use cdq, td3 or sac.")
            self._pessimism = tf.Variable(config.pessimism or 0.0, trainable=False, dtype=tf.float32)
        self.critics = factory.q_functions(head, make_value_head(config, popart, self._pessimism), self.critic_count)
        self.target_critics = [self.make_target(critic) for critic in self.critics]
        self.critic = self.critics[0]
        self.policy = factory.greedy_policy(self.critic, head) if isinstance(head, GreedyHead) else factory.policy(head)
        if self.has_target_policy:
            self.target_policy = self.make_target(self.policy)
        self.popart = popart
        self._make_optimizers(
            policy_variables=[] if isinstance(head, GreedyHead) else self.policy.trainable_variables,
            critic_variables=[variable for critic in self.critics for variable in critic.trainable_variables],
        )

        self._update_count = tf.Variable(0, trainable=False, dtype=tf.int64)
        #: Minus the least reward trained on so far, and the largest. Both are at least 0.
        self._reward_extremes = tf.Variable([0.0, 0.0], trainable=False)

    def recurrent_critics(self) -> Sequence[Network]:
        """A greedy policy is its critic, and has its memory."""
        return [critic for critic in self.critics if critic.state_size and critic.torso is not self.policy.torso]

    def signatures(self, agent: Agent) -> dict[str, Signature]:
        """`q_value`, unless `state` lacks the critics' memory."""
        if self.config.has_memory and agent.has_critic_keys:
            return {}

        def q_value(inputs: Tensors) -> Tensors:
            observations = agent.observation_in(inputs)
            actions = self.policy.head.from_environment([inputs[part.name] for part in agent.actions.parts])
            if self.config.has_memory:
                outputs = [each(observations, actions, state=each.own_state(inputs["state"])) for each in self.critics]
                values = self.popart.denormalize(tf.stack(outputs))
            else:
                values = self.q_values(observations, actions)
            return {"q_value": tf.reduce_min(values, 0) / self.config.reward_scale}

        specs = agent.input_specs(with_mask=False) | agent.action_specs()
        return {"q_value": Signature(q_value, specs, [*self.critics, self.popart])}

    # The update.

    @compiled
    def _learn(self, samples: Transitions, seeds: tf.Tensor, pull: Pull | None = None) -> None:
        """One update for each minibatch of `samples`, which are `[update, batch, ...]`."""
        updates = seeds.shape[0]
        delay = self.config.policy_delay

        def critic_step(index: tf.Tensor) -> Transitions:
            batch = samples.map_steps(lambda values: values[index])._replace(random=Random(seeds[index]))
            processed = self._processed(batch)
            check_processed(batch, processed, self.config)
            batch = self._with_targets(self._scaled(processed))
            with self._memory_slowed(self.critic_variables):
                self.minimize(lambda: self._critic_objective(batch, pull), self.critic_variables, self.critic_optimizer)
            self._update_count.assign_add(1)
            return batch

        def policy_step(batch: Transitions) -> None:
            if variables := self.policy_variables:
                with self._memory_slowed(variables):
                    self.minimize(lambda: self._policy_objective(batch, pull), variables, self.policy_optimizer)
            if self.config.target_update == "step":
                self.move_targets(self.config.tau)

        def one_update(index: tf.Tensor) -> None:
            batch = critic_step(index)
            policy_steps = tf.where(self._update_count % delay == 0, 1, 0)
            ops.repeat(policy_steps, lambda _: policy_step(batch))

        def policy_delay_cycle(number: tf.Tensor) -> None:
            """The same as `delay` updates. With no branch between them, XLA can work on policy and critics at once."""
            first = number * delay
            if delay > 1:
                ops.repeat(delay - 1, lambda offset: critic_step(first + offset))
            policy_step(critic_step(first + delay - 1))

        if updates % delay == 0:
            ops.repeat(updates // delay, policy_delay_cycle)
        else:
            ops.repeat(updates, one_update)

    def _memory_slowed(self, variables: list[Variable]) -> contextlib.AbstractContextManager[None]:
        """A small change in a memory's weights grows over its steps, so it can be slowed (Luo et al., 2024)."""
        memories = [network.torso.memory for network in (self.policy, *self.critics) if network.torso.memory]
        memory_ids = {id(weight) for memory in memories for weight in memory.trainable_weights}
        return slowed([each for each in variables if id(each) in memory_ids], self.config.memory_lr_fraction)

    def _critic_objective(self, batch: Transitions, pull: Pull | None) -> tuple[tf.Tensor, Metrics]:
        result = checked_loss("critic_loss", self.critic_loss, batch, self.config)
        is_also_the_policy = not self.policy_variables
        return self._with_pull(*result, batch, pull if is_also_the_policy else None)

    def _policy_objective(self, batch: Transitions, pull: Pull | None) -> tuple[tf.Tensor, Metrics]:
        return self._with_pull(*evaluate_loss("policy_loss", lambda: self.policy_objective(batch)), batch, pull)

    def _with_pull(
        self, loss: tf.Tensor, metrics: Metrics, batch: Transitions, pull: Pull | None
    ) -> tuple[tf.Tensor, Metrics]:
        """As in TD3+BC (Fujimoto and Gu, 2021), the pull grows with the size of Q, so that it suits any rewards."""
        if pull is None:
            return loss, metrics
        size_of_q = tf.maximum(tf.reduce_mean(tf.abs(self.popart.normalize(batch.targets))), 1.0)
        cloning_loss = pull.loss(self.policy, batch)
        return loss + size_of_q * cloning_loss, metrics | {"cloning_loss": cloning_loss}

    def _with_targets(self, batch: Transitions) -> Transitions:
        """The batch with its `targets`, by which PopArt has moved."""
        config = self.config
        if config.clip_targets:
            # The weighted mean of the rewards that each transition has summed.
            rewards = batch.rewards * ((1 - np.float32(config.gamma)) / (1 - batch.discounts))
            extremes = self.learning_ranks.max(tf.stack([-tf.reduce_min(rewards), tf.reduce_max(rewards)]))
            self._reward_extremes.assign(tf.maximum(self._reward_extremes, extremes))
        targets, distribution = self.on_this_rank(lambda: self._clipped_targets(batch))
        if config.popart:
            mean, variance = ops.masked_moments(targets, batch.weights > 0, self.learning_ranks.sum)
            output_layers = [critic.output_layer for critic in self.critics + self.target_critics]
            self.on_this_rank(lambda: self.popart.update(mean, variance, output_layers))
        return batch._replace(targets=targets, target_distribution=distribution)

    def _clipped_targets(self, batch: Transitions) -> tuple[tf.Tensor, ValueDistribution | None]:
        """The mean of each target, and any distribution."""
        config = self.config

        def clipped(values: tf.Tensor) -> tf.Tensor:
            if config.clip_targets:
                largest_loss, largest_gain = tf.unstack(self._reward_extremes / (1 - config.gamma))
                values = tf.clip_by_value(values, -largest_loss, largest_gain)
            if config.target_range:
                values = tf.clip_by_value(values, *config.target_range)
            return values

        targets = checked_target(self.critic_target, batch, config, self.critic.value_head)
        distribution = targets.map(clipped) if isinstance(targets, ValueDistribution) else None
        means = clipped(targets) if distribution is None else distribution.mean()
        self.record(self._value_metrics("target", means, batch))
        if config.value_head == "categorical":
            self.record({"clipped_targets": batch.mean(tf.abs(self.popart.normalize(means)) > SUPPORT)})
        return tf.stop_gradient(means), distribution

    def _note_terminations(self, terminated: np.ndarray) -> None:
        """As in SimbaV2 (Lee et al., 2025). Where nothing can fail, pessimism only slows learning."""
        if (
            self._pessimism is not None
            and self.config.pessimism is None
            and self.communicator.max(int(terminated.any()))
        ):
            write(self._pessimism, 1.0)

    def _value_metrics(self, name: str, values: tf.Tensor, batch: Transitions) -> Metrics:
        values = values / self.config.reward_scale
        return {
            f"mean_{name}": batch.mean(values),
            f"max_{name}": tf.reduce_max(values),
            f"mean_abs_{name}": batch.mean(tf.abs(values)),
        }
