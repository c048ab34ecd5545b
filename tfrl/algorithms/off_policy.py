"""The off-policy family: rounds of collecting into a replay, and of updates from it."""

import math

import numpy as np
import tensorflow as tf

from tfrl.acting.exploration import Exploration
from tfrl.acting.noise import make_action_noise
from tfrl.acting.parameter_noise import ADAPT_EVERY, ParameterNoise
from tfrl.algorithms.anchor import Anchor, Pull
from tfrl.algorithms.hook_checks import refuse_options_of_update
from tfrl.algorithms.q_learner import QLearner
from tfrl.common.errors import UsageError
from tfrl.common.messages import notice
from tfrl.common.stateful import Scope
from tfrl.common.streams import Stream, generator
from tfrl.common.types import Array, Arrays, Metrics, Nested, Scalar, Tensors
from tfrl.common.variables import read
from tfrl.data.batches import Rollout, Transitions
from tfrl.data.dataset import Dataset, as_dataset
from tfrl.data.logged_steps import transitions_of
from tfrl.data.replay import Replay
from tfrl.data.replay_sampler import ReplaySampler
from tfrl.data.running_returns import RunningReturns
from tfrl.distributed.communicator import Communicator
from tfrl.envs.task import Task
from tfrl.models import heads
from tfrl.models.factory import NetworkFactory
from tfrl.models.return_scale import ReturnScale
from tfrl.models.windows import Windows
from tfrl.trainer import compiled


class OffPolicyTrainer(QLearner):
    """The base of DDPG, CDQ, TD3, SAC, XQC and DQN.

    For a new algorithm of this family, subclass it and write `critic_target` and `policy_loss`.
    """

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

    # Tools for the hooks.

    def rollout(self, steps: int, whole_episodes: bool = False, deterministic: bool = False) -> Rollout:
        """Take `steps` in each environment, with exploration."""
        if deterministic:
            raise UsageError("An off-policy rollout explores, so it cannot be deterministic.")
        batch = self.explore(steps, whole_episodes, self._earlier_weights if self._acts_on_earlier_weights else None)
        self._replay_sampler.check(batch)
        return batch

    @property
    def replay(self) -> Replay | None:
        """This rank's replay buffer, or `None` on a rank that only collects. It is made after `build`."""
        return self._replay_sampler.buffer

    # What users call.

    def replay_dataset(self) -> Dataset:
        """A copy of all steps in the replay. Under MPI every rank must call this."""
        self._check_can_train()
        return self._replay_sampler.logged_steps().as_dataset(self.env_task)

    # What the family builds.

    def build_networks(self, factory: NetworkFactory, head: heads.Head) -> None:
        """The networks, and any parameter noise."""
        super().build_networks(factory, head)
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

    # A round.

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

    def _critic_objective(self, batch: Transitions, pull: Pull | None) -> tuple[tf.Tensor, Metrics]:
        if self.config.prioritized_replay:
            errors = self.q_values(batch.observations, batch.actions) - batch.targets
            self._replay_sampler.report_errors(tf.reduce_mean(tf.abs(errors), 0))
        return super()._critic_objective(batch, pull)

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
