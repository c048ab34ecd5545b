"""The off-policy family: rounds of collecting into a replay, and of updates from it."""

import math
from collections.abc import Callable
from typing import ClassVar, TypeAlias

import numpy as np
import tensorflow as tf

from tfrl import ops
from tfrl.acting.agent import Agent
from tfrl.acting.exploration import Exploration
from tfrl.acting.inference import Signature
from tfrl.acting.noise import make_action_noise
from tfrl.acting.parameter_noise import ADAPT_EVERY, ParameterNoise
from tfrl.algorithms.actor_critic import ActorCritic
from tfrl.algorithms.anchor import Anchor, Pull
from tfrl.common.errors import UsageError
from tfrl.common.messages import notice
from tfrl.common.stateful import Scope
from tfrl.common.streams import Stream, generator
from tfrl.common.types import Array, Arrays, Metrics, Nested, Scalar, Tensors
from tfrl.common.variables import read
from tfrl.config.off_policy import OffPolicyConfig
from tfrl.data.batches import Rollout, Transitions
from tfrl.data.dataset import Dataset, as_dataset
from tfrl.data.logged_steps import transitions_of
from tfrl.data.replay import Replay
from tfrl.data.replay_sampler import ReplaySampler
from tfrl.distributed.communicator import Communicator
from tfrl.envs.task import Task
from tfrl.learning.hook_errors import evaluate_loss, explain_trace_errors
from tfrl.models import heads
from tfrl.models.factory import NetworkFactory
from tfrl.models.networks import Critic, Policy
from tfrl.models.off_policy_heads import GreedyHead, OffPolicyHead, deterministic_head
from tfrl.models.value_heads import ScalarValueHead
from tfrl.ops.random import Random
from tfrl.trainer import compiled


class OffPolicyTrainer(ActorCritic[Transitions]):
    """The base of DDPG, CDQ, TD3, SAC and DQN.

    For a new algorithm of this family, subclass it and write `critic_target` and `policy_loss`.
    """

    Config: TypeAlias = OffPolicyConfig
    Head: ClassVar[heads.HeadFactory] = deterministic_head
    #: How many critics there are, and whether the policy has a target too.
    critic_count: ClassVar[int] = 1
    has_target_policy: ClassVar[bool] = True

    policy: Policy[OffPolicyHead]
    target_policy: Policy[OffPolicyHead]
    critics: list[Critic]
    target_critics: list[Critic]
    #: The first of `critics`.
    critic: Critic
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
        self._replay_sampler.add(batch)
        if self.steps < config.learning_starts:
            if self.steps >= config.total_steps and self.communicator.rank == 0:
                notice(f"Nothing was learned: the budget ended before learning_starts={config.learning_starts:,}.")
            return None
        if self._acts_on_earlier_weights:
            self._earlier_weights = self.acting_weights()
        if self.replay is not None:
            for _ in range(self._rounds_in(batch)):
                self._learn_one_round(batch.progress)
        if config.sync == "experience":
            self.broadcast_weights()
        return None

    def critic_target(self, batch: Transitions) -> tf.Tensor:
        """What each critic should predict, `[batch]`, in units of scaled reward. This is compiled."""
        raise NotImplementedError(f"{type(self).__name__} must define critic_target(batch). See docs/extending.md.")

    def critic_loss(self, batch: Transitions) -> tuple[tf.Tensor, Metrics]:
        """The sum of the critics' squared errors, on PopArt's scale."""
        outputs = tf.stack([critic(batch.observations, batch.actions, training=True) for critic in self.critics])
        value_head = self.critic.value_head
        loss = batch.mean(tf.reduce_sum(value_head.loss(outputs, batch.targets), 0))
        return loss, self._value_metrics("q", value_head.mean(outputs[0]), batch)

    def policy_objective(self, batch: Transitions) -> tuple[tf.Tensor, Metrics]:
        """What the policy's optimizer minimises: `policy_loss`, and any other loss on `policy_variables`."""
        return self.policy_loss(batch)

    # Tools for the hooks.

    def rollout(self, steps: int, whole_episodes: bool = False, deterministic: bool = False) -> Rollout:
        """Take `steps` in each environment, with exploration."""
        if deterministic:
            raise UsageError("An off-policy rollout explores, so it cannot be deterministic.")
        batch = self.explore(steps, whole_episodes, self._earlier_weights if self._acts_on_earlier_weights else None)
        self._replay_sampler.check(batch)
        return batch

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
        return tf.stack(
            [critic.value_head.mean(critic(observations, actions, training=training)) for critic in critics]
        )

    @property
    def replay(self) -> Replay | None:
        """This rank's replay buffer, or `None` on a rank that only collects. It is made after `build`."""
        return self._replay_sampler.buffer

    # What users call.

    def q_value(self, observation: Nested, action: Nested) -> np.ndarray:
        """The least critic's Q of one raw observation and action, or of batches, in the environment's units."""
        return self.call_signature("q_value", observation, action=action)["q_value"]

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
        popart = self._make_popart()
        self.critics = factory.q_functions(head, ScalarValueHead(popart), self.critic_count)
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
        self._anchor = Anchor()
        self.parameter_noise = None
        if distance := self.config.param_noise:
            self._parameter_noise_sigma = tf.Variable(distance, trainable=False, dtype=tf.float32)
            self.parameter_noise = ParameterNoise(self.policy, distance, self._parameter_noise_sigma)

    @property
    def learning_ranks(self) -> Communicator:
        """With `sync="experience"`, rank 0 learns alone."""
        return Communicator() if self.config.sync == "experience" else self.communicator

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
        self._replay_sampler = ReplaySampler(self.config, task, self.policy, self.communicator)
        self.register_state("replay", self._replay_sampler, Scope.PER_ENVIRONMENT)

    def begin_run(self) -> None:
        """Fill the replay with any `dataset`."""
        if self.config.dataset is not None:
            steps = transitions_of(as_dataset(self.config.dataset, "dataset"), self.env_task)
            self._replay_sampler.add_logged(steps)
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
        """`q_value`."""

        def q_value(inputs: Tensors) -> Tensors:
            actions = self.policy.head.from_environment([inputs[part.name] for part in agent.actions.parts])
            least = tf.reduce_min(self.q_values(agent.observation_in(inputs), actions), 0)
            return {"q_value": least / self.config.reward_scale}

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
        for samples in self._replay_sampler.sample_round(self.rng):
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
            batch = self._with_targets(self._process_and_scale(batch))
            self.minimize(lambda: self._critic_objective(batch, pull), self.critic_variables, self.critic_optimizer)
            self._update_count.assign_add(1)
            return batch

        def policy_step(batch: Transitions) -> None:
            if self.policy_variables:
                self.minimize(lambda: self._policy_objective(batch, pull), self.policy_variables, self.policy_optimizer)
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

    def _critic_objective(self, batch: Transitions, pull: Pull | None) -> tuple[tf.Tensor, Metrics]:
        """A policy without variables of its own is its critic."""
        if pull is None or self.policy_variables:
            return self.critic_loss(batch)
        return self._with_pull("critic_loss", self.critic_loss, batch, pull)

    def _policy_objective(self, batch: Transitions, pull: Pull | None) -> tuple[tf.Tensor, Metrics]:
        if pull is None:
            return self.policy_objective(batch)
        return self._with_pull("policy_loss", self.policy_objective, batch, pull)

    def _with_pull(
        self, name: str, hook: Callable[[Transitions], tuple[tf.Tensor, Metrics]], batch: Transitions, pull: Pull
    ) -> tuple[tf.Tensor, Metrics]:
        """As in TD3+BC (Fujimoto and Gu, 2021), the pull grows with the size of Q, so that it suits any rewards."""
        loss, metrics = evaluate_loss(name, lambda: hook(batch))
        size_of_q = tf.maximum(tf.reduce_mean(tf.abs(self.popart.normalize(batch.targets))), 1.0)
        cloning_loss = pull.loss(self.policy, batch)
        return loss + size_of_q * cloning_loss, metrics | {"cloning_loss": cloning_loss}

    def _with_targets(self, batch: Transitions) -> Transitions:
        """The batch with its `targets`, by which PopArt has moved."""
        if self.config.clip_targets:
            extremes = self.learning_ranks.max(tf.stack([-tf.reduce_min(batch.rewards), tf.reduce_max(batch.rewards)]))
            self._reward_extremes.assign(tf.maximum(self._reward_extremes, extremes))
        targets = self.on_this_rank(lambda: self._clipped_targets(batch))
        if self.config.popart:
            mean, variance = ops.masked_moments(targets, tf.ones_like(targets, tf.bool), self.learning_ranks.sum)
            output_layers = [critic.output_layer for critic in self.critics + self.target_critics]
            self.on_this_rank(lambda: self.popart.update(mean, variance, output_layers))
        return batch._replace(targets=targets)

    def _clipped_targets(self, batch: Transitions) -> tf.Tensor:
        config = self.config
        with explain_trace_errors("critic_target"):
            targets = self.critic_target(batch)
        shape = getattr(targets, "shape", type(targets).__name__)
        if shape != batch.rewards.shape:
            raise UsageError(
                f"critic_target must return one value for each transition, {batch.rewards.shape}, not {shape}."
            )
        targets = tf.cast(targets, tf.float32)
        if config.clip_targets:
            largest_loss, largest_gain = tf.unstack(self._reward_extremes / (1 - config.gamma))
            targets = tf.clip_by_value(targets, -largest_loss, largest_gain)
        if config.target_range:
            targets = tf.clip_by_value(targets, *config.target_range)
        self.record(self._value_metrics("target", targets, batch))
        return tf.stop_gradient(targets)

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
            self._reference_batch = (batch.observations, batch.actions)
        observations, actions = self._reference_batch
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
            return self.critic.value_head.mean(self.critic(observations, actions)) / self.config.reward_scale

        outputs, _ = self.policy.step(observations)
        policy_actions = self.policy.head.finish(self.policy.head.propose(outputs))
        return {"q": q_of(actions), "policy_q": q_of(policy_actions), "action": policy_actions}
