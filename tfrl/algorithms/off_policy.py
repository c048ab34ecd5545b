"""The off-policy family: rounds of collecting into a replay, and of updates from it."""

import contextlib
import math
from collections.abc import Sequence
from typing import ClassVar, TypeAlias

import numpy as np
import numpy.typing as npt
import tensorflow as tf

from tfrl import ops
from tfrl.acting.agent import Agent
from tfrl.acting.exploration import Exploration
from tfrl.acting.inference import Signature
from tfrl.acting.noise import make_action_noise
from tfrl.acting.parameter_noise import ADAPT_EVERY, ParameterNoise
from tfrl.algorithms.actor_critic import ActorCritic
from tfrl.algorithms.anchor import Anchor, Pull
from tfrl.algorithms.hook_checks import (
    check_overrides,
    check_processed,
    checked_loss,
    checked_target,
    refuse_options_of_update,
)
from tfrl.common.errors import UsageError
from tfrl.common.messages import notice
from tfrl.common.stateful import Scope
from tfrl.common.streams import Stream, generator
from tfrl.common.types import Array, Arrays, Metrics, Nested, Scalar, Tensors
from tfrl.common.variables import Variable, read, write
from tfrl.config.off_policy import OffPolicyConfig
from tfrl.data.batches import Rollout, Transitions
from tfrl.data.dataset import Dataset, as_dataset
from tfrl.data.logged_steps import transitions_of
from tfrl.data.replay import Replay
from tfrl.data.replay_sampler import ReplaySampler
from tfrl.data.running_returns import RunningReturns
from tfrl.distributed.communicator import Communicator
from tfrl.envs.task import Task
from tfrl.learning.hook_errors import evaluate_loss
from tfrl.learning.optimizers import slowed
from tfrl.models import heads
from tfrl.models.factory import NetworkFactory
from tfrl.models.networks import Network, Policy, QFunction
from tfrl.models.off_policy_heads import GreedyHead, OffPolicyHead, deterministic_head
from tfrl.models.return_scale import SUPPORT, ReturnScale
from tfrl.models.value_heads import Values, make_value_head
from tfrl.models.windows import Windows
from tfrl.ops.distributions import ValueDistribution
from tfrl.ops.random import Random
from tfrl.trainer import compiled


class OffPolicyTrainer(ActorCritic[Transitions]):
    """The base of DDPG, CDQ, TD3, SAC, XQC and DQN.

    For a new algorithm of this family, subclass it and write `critic_target` and `policy_loss`.
    """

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
    #: The weights from before the last update, with which the next round is collected if it may overlap that.
    _earlier_weights: Arrays | None

    # The hooks.

    def collect(self) -> Rollout:
        """One round of `train_freq` steps in each environment and, for `whole_episodes`, on to each episode's end."""
        return self.rollout(self.config.train_freq, self.config.whole_episodes)

    def update(self, batch: Rollout) -> Metrics | None:
        """Store a round, and make its updates from the replay."""
        config = self.config
        self._update_statistics_with_goals(batch)
        if self._running_returns is not None:
            self._running_returns.observe(batch, self.communicator)
        self._note_terminations(batch.terminated)
        self._replay_sampler.add(batch)
        if self.steps < config.learning_starts:
            if self.steps >= config.total_steps and self.communicator.rank == 0:
                notice(f"Nothing was learned: the budget ended before learning_starts={config.learning_starts:,}.")
            return None
        self._has_learned = True
        if self._acts_on_earlier_weights:
            self._earlier_weights = self.acting_weights()
        if self.replay is not None:
            for _ in range(self._rounds_in(batch)):
                self._learn_one_round(batch.progress)
        if config.sync == "experience":
            self.broadcast_weights()
        return None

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

    def rollout(self, steps: int, whole_episodes: bool = False, deterministic: bool = False) -> Rollout:
        """Take `steps` in each environment, with exploration."""
        if deterministic:
            raise UsageError("An off-policy rollout explores, so it cannot be deterministic.")
        batch = self.explore(steps, whole_episodes, self._earlier_weights if self._acts_on_earlier_weights else None)
        self._replay_sampler.check(batch)
        return batch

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

    @property
    def replay(self) -> Replay | None:
        """This rank's replay buffer, or `None` on a rank that only collects. It is made after `build`."""
        return self._replay_sampler.buffer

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

    def replay_dataset(self) -> Dataset:
        """A copy of all steps in the replay. Under MPI every rank must call this."""
        if self.inference_only:
            raise UsageError("This trainer holds only its networks. Load it without inference_only or best.")
        return self._replay_sampler.logged_steps().as_dataset(self.env_task)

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
        #: The observations and actions of one fixed batch, on which metrics are logged.
        self._reference_batch: tuple[Nested, Array] | None = None
        self._earlier_weights = None
        #: Whether this class's `update` has been called since `learning_starts`, and not only a subclass's.
        self._has_learned = False
        self._anchor = Anchor()
        self.parameter_noise = None
        if distance := self.config.param_noise:
            self._parameter_noise_sigma = tf.Variable(distance, trainable=False, dtype=tf.float32)
            self.parameter_noise = ParameterNoise(self.policy, distance, self._parameter_noise_sigma)

    @property
    def learning_ranks(self) -> Communicator:
        """With `sync="experience"`, rank 0 learns alone."""
        return Communicator() if self.config.sync == "experience" else self.communicator

    def recurrent_critics(self) -> Sequence[Network]:
        """A greedy policy is its critic, and has its memory."""
        return [critic for critic in self.critics if critic.state_size and critic.torso is not self.policy.torso]

    def make_exploration(self) -> Exploration:
        """The exploration that the settings describe."""
        config = self.config
        return Exploration(
            epsilon=config.epsilon_at,
            uniform_steps=config.learning_starts,
            gaussian_std=config.action_noise_scale if config.action_noise == "gaussian" else 0.0,
            action_noise=make_action_noise(config.action_noise, config.action_noise_scale),
            parameter_noise=self.parameter_noise,
        )

    def prepare_training(self, task: Task) -> None:
        """Make the replay."""
        config = self.config
        state_size = sum(network.state_size for network in (self.policy, *self.recurrent_critics()))
        self._replay_sampler = ReplaySampler(config, task, self.policy, self.communicator, state_size)
        self.register_state("replay", self._replay_sampler, Scope.PER_ENVIRONMENT)
        self._running_returns = None
        if isinstance(self.popart, ReturnScale):
            rows = len(self.communicator.share(config.num_envs)) * task.rows_per_env
            self._running_returns = RunningReturns(self.popart, config, task, self._replay_sampler.hindsight, rows)
            self.register_state("running_returns", self._running_returns, Scope.PER_ENVIRONMENT)

    def begin_run(self) -> None:
        """Fill the replay with any `dataset`."""
        if self.config.dataset is not None:
            steps = transitions_of(as_dataset(self.config.dataset, "dataset"), self.env_task)
            self._replay_sampler.add_logged(steps)
            self._note_terminations(steps.terminated)
            if self._running_returns is not None:
                self._running_returns.observe_logged(steps)
            if not self.starts_trained:
                self.fit_statistics(self.env_task.observations.join(steps.observations))

    def after_cloning(self) -> None:
        """Untrained critics would soon undo the cloning, so the policy is pulled toward it for `cloning_steps`."""
        self._anchor.drop_at(self.policy, self.steps)
        self._earlier_weights = None

    @property
    def needs_infos(self) -> bool:
        return self.config.her

    @property
    def overlaps_update(self) -> bool:
        """A subclass's own `collect` or `update` may read the networks, so it waits for each update."""
        hooks = ("collect", "rollout", "update")
        has_own_hooks = any(getattr(type(self), name) is not getattr(OffPolicyTrainer, name) for name in hooks)
        return self._acts_on_earlier_weights and not has_own_hooks

    def check_budget(self, total_steps: int) -> None:
        self._replay_sampler.check_memory(total_steps)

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

    @property
    def _acts_on_earlier_weights(self) -> bool:
        """This decides the results. Whether collecting then really overlaps the update changes only the speed."""
        config = self.config
        could_overlap = self.communicator.size == 1 and not (config.whole_episodes or config.param_noise)
        return config.overlap_updates and could_overlap

    def _rounds_in(self, batch: Rollout) -> int:
        """Whole episodes earn a round of updates for each multiple of a usual round's steps that they have passed."""
        config = self.config
        if not config.whole_episodes:
            return 1
        round_steps = config.train_freq * config.num_envs * self.env_task.rows_per_env
        steps_before = self.steps - round(float(batch.valid_steps) * self.communicator.size)
        return self.steps // round_steps - steps_before // round_steps

    def _learn_one_round(self, progress: Scalar) -> None:
        for samples in self._replay_sampler.sample_round(self.rng, float(progress)):
            seeds = self.rng.integers(2**62, size=len(samples.rewards))
            self._learn(samples._replace(progress=progress), seeds, self._anchor.pull(self.steps, self.config))
        if self.config.target_update == "round":
            self.move_targets(self.config.tau)
        if self.parameter_noise is not None:
            self._adapt_parameter_noise(self.parameter_noise)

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
        if self.config.prioritized_replay:
            errors = self.q_values(batch.observations, batch.actions) - batch.targets
            self._replay_sampler.report_errors(tf.reduce_mean(tf.abs(errors), 0))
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

    def _update_statistics_with_goals(self, batch: Rollout) -> None:
        self.update_statistics(batch.observations, batch.mask)
        if self.config.her:  # achieved goals become desired ones, so the statistics must cover them too
            relabelled = batch.observations | {"desired_goal": batch.observations["achieved_goal"]}
            self.update_statistics(relabelled, batch.mask)

    def _adapt_parameter_noise(self, noise: ParameterNoise) -> None:
        """Adapt the parameter noise once for each multiple of `ADAPT_EVERY` that this round's updates have passed."""
        updates_now = int(read(self._update_count))
        updates_before = updates_now - self._replay_sampler.updates_per_round
        for _ in range(updates_now // ADAPT_EVERY - updates_before // ADAPT_EVERY):
            squares = noise.squared_distances(self._replay_sampler.sample(self.rng).observations, self.rng)
            total, count = self.learning_ranks.sum(np.array([squares.sum(), len(squares)], float))
            distance = math.sqrt(total / count)
            noise.adapt(distance)
            self.record({"param_noise_distance": distance})

    # Metrics.

    def row_metrics(self) -> Metrics:
        config = self.config
        if self.steps >= config.learning_starts and not self._has_learned:
            refuse_options_of_update(config)
        metrics = super().row_metrics()
        metrics["epsilon"] = config.epsilon_at(1.0 if self.starts_trained else self.steps / config.total_steps)
        if config.action_noise in ("gaussian", "ou"):
            metrics["action_noise_sigma"] = config.action_noise_scale
        if self.communicator.rank == 0 and read(self._update_count) > 0:
            metrics |= self._reference_metrics()
        return metrics

    def _value_metrics(self, name: str, values: tf.Tensor, batch: Transitions) -> Metrics:
        values = values / self.config.reward_scale
        return {
            f"mean_{name}": batch.mean(values),
            f"max_{name}": tf.reduce_max(values),
            f"mean_abs_{name}": batch.mean(tf.abs(values)),
        }

    def _reference_metrics(self) -> Metrics:
        rng = generator(self.config.seed, Stream.REPORTING, self.steps)
        if self._reference_batch is None:
            batch = self._replay_sampler.sample(rng)
            plain = batch.observations._asdict() if self.config.has_memory else batch.observations
            self._reference_batch = (plain, batch.actions)
        plain, actions = self._reference_batch
        observations = Windows(**plain) if self.config.has_memory else plain
        samples = self._reference_samples(observations, actions)
        metrics: Metrics = {}
        if self.parameter_noise is not None:
            samples["perturbed_action"] = self.parameter_noise.perturbed_actions(observations, rng)
            metrics["param_noise_sigma"] = read(self.parameter_noise.sigma)
        for name, values in samples.items():
            metrics[f"reference_mean_{name}"] = np.mean(values)
            metrics[f"reference_std_{name}"] = np.std(values)
        return metrics

    @compiled
    def _reference_samples(self, observations: Nested, actions: tf.Tensor) -> Tensors:
        def q_of(actions: tf.Tensor) -> tf.Tensor:
            return self.popart.denormalize(self.critic(observations, actions)) / self.config.reward_scale

        policy_actions = self.policy.head.finish(self.policy.head.propose(self.policy(observations)))
        return {"q": q_of(actions), "policy_q": q_of(policy_actions), "action": policy_actions}
