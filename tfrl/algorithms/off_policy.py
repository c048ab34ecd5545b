"""The off-policy family: rounds of collecting into a replay, and of updates from it."""

import math
from typing import Any, ClassVar

import keras
import numpy as np
import tensorflow as tf

from tfrl import ops
from tfrl.acting.agent import Tensors
from tfrl.acting.behaviours import Exploration, NoiseSource
from tfrl.acting.inference import Signature, action_specs
from tfrl.acting.parameter_noise import ADAPT_EVERY, ParameterNoise
from tfrl.algorithms.actor_critic import ActorCritic
from tfrl.common.errors import UsageError
from tfrl.common.messages import notice
from tfrl.common.streams import Stream, generator
from tfrl.common.variables import read
from tfrl.config.base import Metrics
from tfrl.config.off_policy import OffPolicyConfig
from tfrl.data.batches import Random, Rollout, Transitions, map_steps
from tfrl.data.replay_sampler import Replaying
from tfrl.distributed.communicator import Communicator
from tfrl.distributed.mpi_adam import broadcast_variables
from tfrl.learning.compiler import compiled, explained
from tfrl.learning.passes import repeat
from tfrl.models.factory import NetworkFactory
from tfrl.models.targets import Targets
from tfrl.models.unit_heads import deterministic_head

_ALONE = Communicator()
#: A matrix product of fewer multiplications is done sooner than another core could take it over.
SMALL_PRODUCT = 2**22


class OffPolicyTrainer(ActorCritic):
    """Subclass this and write `critic_target` and `policy_loss`."""

    Config = OffPolicyConfig
    Head: ClassVar[Any] = deterministic_head
    #: How many critics there are, and whether the policy has a target too.
    critic_count: ClassVar[int] = 1
    has_target_policy: ClassVar[bool] = True
    #: The observations and actions of one fixed batch, on which statistics are logged.
    _reference: tuple[Any, ...] | None

    def collect(self) -> Rollout:
        return self.rollout(self.config.train_freq)

    def rollout(self, steps: int, whole_episodes: bool = False, deterministic: bool = False) -> Rollout:
        """Take `steps` in each environment, with exploration."""
        if whole_episodes or deterministic:
            raise UsageError("An off-policy rollout explores, for a fixed number of steps. Give it only that number.")
        config = self.config
        epsilon = 1.0 if self.steps < config.learning_starts else self._epsilon
        batch = self._sampler.explore(self._exploration, steps, epsilon)
        self._replaying.check(batch)
        return batch

    def update(self, batch: Rollout) -> Metrics | None:
        config = self.config
        self._observe(batch)
        self._replaying.add(batch)
        if self.steps < config.learning_starts:
            if self.steps >= config.total_steps and self.communicator.rank == 0:
                notice(f"Nothing was learned: the budget ended before learning_starts={config.learning_starts:,}.")
            return None
        if self._replaying.learns:
            for samples in self._replaying.round(self.rng):
                seeds = self.rng.integers(2**62, size=len(samples.rewards))
                self._learn(samples._replace(progress=batch.progress), seeds)
            if config.target_update == "round":
                self._move_targets()
            self._adapt_parameter_noise()
        if config.sync == "experience":
            broadcast_variables(self._state.variables().values(), self.communicator)
        return None

    def critic_target(self, batch: Transitions) -> tf.Tensor:
        """What each critic should predict, `[batch]`, in units of scaled reward. This is compiled."""
        raise NotImplementedError(f"{type(self).__name__} must define critic_target(batch). See docs/extending.md.")

    def critic_loss(self, batch: Transitions) -> tuple[tf.Tensor, Metrics]:
        """The sum of the critics' squared errors, on PopArt's scale."""
        values = self.q_values(batch.observations, batch.actions, training=True)
        errors = self.popart.errors(values, batch.targets)
        return batch.mean(tf.reduce_sum(tf.square(errors), 0)), self._sizes("q", values[0], batch)

    def q_values(
        self, observations: Any, actions: Any = None, target: bool = False, training: bool = False
    ) -> tf.Tensor:
        """Q of each critic or target, `[critic, batch]`, in units of scaled reward.

        For discrete actions, leaving out `actions` gives Q for every one, `[critic, batch, action]`.
        """
        critics = self.target_critics if target else self.critics
        return tf.stack(
            [self.popart.denormalize(critic(observations, actions, training=training)) for critic in critics]
        )

    def q_value(self, observation: Any, action: Any) -> Any:
        """The least critic's Q of one raw observation and action, or of batches, in the environment's units."""
        inputs, batch = self._inference.read(observation, None, {})
        inputs |= self._inference.read_action(action, batch)
        return self._inference.run("q_value", inputs)["q_value"].reshape(batch)[()]

    @property
    def replay(self) -> Any:
        """This rank's replay buffer, or `None` on a rank that only collects. It is made after `build`."""
        return self._replaying.buffer

    @compiled
    def _learn(self, samples: Transitions, seeds: tf.Tensor) -> None:
        """One update for each minibatch of `samples`, which are `[update, batch, ...]`."""
        config, count, delay = self.config, seeds.shape[0], self.config.policy_delay

        def critic_step(index: tf.Tensor) -> Transitions:
            batch = map_steps(lambda values: values[index], samples)._replace(random=Random(seeds[index]))
            batch = self._with_targets(self._processed(batch))
            self.minimize(lambda: self.critic_loss(batch), self.critic_variables, self.critic_optimizer)
            self._updates.assign_add(1)
            return batch

        def policy_step(batch: Transitions) -> None:
            if self.policy_variables:
                self.minimize(lambda: self._policy_objective(batch), self.policy_variables, self.policy_optimizer)
            if config.target_update == "step":
                self._compiler.kernel(lambda: self._targets.move(config.tau))

        def whole_delay(number: tf.Tensor) -> None:
            """With no branch between them, XLA can work on the policy and the critics at once."""
            if delay > 1:
                repeat(delay - 1, lambda offset: critic_step(number * delay + offset))
            policy_step(critic_step(number * delay + delay - 1))

        def one_update(index: tf.Tensor) -> None:
            batch = critic_step(index)
            repeat(tf.cast(self._updates % delay == 0, tf.int32), lambda _: policy_step(batch))

        if count % delay:
            repeat(count, one_update)
        else:
            repeat(count // delay, whole_delay)

    def _policy_objective(self, batch: Transitions) -> tuple[tf.Tensor, Metrics]:
        """What the policy's optimizer minimises."""
        return self.policy_loss(batch)

    def _with_targets(self, batch: Transitions) -> Transitions:
        config, learners = self.config, self._learners
        if config.clip_targets:
            extremes = learners.max(tf.stack([-tf.reduce_min(batch.rewards), tf.reduce_max(batch.rewards)]))
            self._reward_extremes.assign(tf.maximum(self._reward_extremes, extremes))

        def compute() -> tf.Tensor:
            with explained("critic_target"):
                targets = self.critic_target(batch)
            if getattr(targets, "shape", None) != batch.rewards.shape:
                shape = getattr(targets, "shape", type(targets).__name__)
                raise UsageError(
                    f"critic_target must return one value for each transition, {batch.rewards.shape}, not {shape}."
                )
            targets = tf.cast(targets, tf.float32)
            if config.clip_targets:
                bounds = self._reward_extremes / (1 - config.gamma)
                targets = tf.clip_by_value(targets, -bounds[0], bounds[1])
            if config.target_range:
                targets = tf.clip_by_value(targets, *config.target_range)
            self.record(self._sizes("target", targets, batch))
            return tf.stop_gradient(targets)

        targets = self._compiler.kernel(compute)
        if config.popart:
            mean, variance = ops.masked_moments(targets, tf.ones_like(targets, tf.bool), learners.sum)
            layers = [critic.output_layer for critic in self.critics + self.target_critics]
            self._compiler.kernel(lambda: self.popart.update(mean, variance, layers))
        return batch._replace(targets=targets)

    @compiled
    def _move_targets(self) -> None:
        self._targets.move(self.config.tau)

    def _sizes(self, name: str, values: tf.Tensor, batch: Transitions) -> Metrics:
        values = values / self.config.reward_scale
        return {
            f"mean_{name}": batch.mean(values),
            f"max_{name}": tf.reduce_max(values),
            f"mean_abs_{name}": batch.mean(tf.abs(values)),
        }

    def _observe(self, batch: Rollout) -> None:
        observe = self.policy.preprocessor.observe
        observe(batch.observations, batch.mask, self.communicator)
        if self.config.her:  # achieved goals become desired ones, so the statistics must cover them too
            observe(
                batch.observations | {"desired_goal": batch.observations["achieved_goal"]},
                batch.mask,
                self.communicator,
            )

    def _adapt_parameter_noise(self) -> None:
        if self.parameter_noise is None:
            return
        done = int(read(self._updates))
        for _ in range(done // ADAPT_EVERY - (done - self.config.updates_per_round) // ADAPT_EVERY):
            distances = self.parameter_noise.squared_distances(self._replaying.sample(self.rng).observations, self.rng)
            squares, count = self._learners.sum(np.array([distances.sum(), len(distances)], float))
            self.parameter_noise.adapt(math.sqrt(squares / count))
            self.record({"param_noise_distance": math.sqrt(squares / count)})

    def _row_metrics(self) -> Metrics:
        config, metrics = self.config, super()._row_metrics()
        metrics["epsilon"] = self._epsilon
        if config.action_noise in ("gaussian", "ou"):
            metrics["action_noise_sigma"] = config.action_noise_scale
        if self.communicator.rank or not read(self._updates):
            return metrics
        rng = generator(config.seed, Stream.REPORTING, self.steps)
        if self._reference is None:
            self._reference = tuple(self._replaying.sample(rng)[:2])
        samples = dict(zip(("q", "policy_q", "action"), self._reference_values(*self._reference), strict=True))
        if self.parameter_noise is not None:
            samples["perturbed_action"] = self.parameter_noise.actions(self._reference[0], rng)[1]
            metrics["param_noise_sigma"] = read(self._noise_sigma)
        for name, values in samples.items():
            metrics |= {f"reference_mean_{name}": np.mean(values), f"reference_std_{name}": np.std(values)}
        return metrics

    @compiled
    def _reference_values(self, observations: Any, actions: Any) -> tuple[tf.Tensor, ...]:
        head = self.policy.head
        chosen = head.finish(head.propose(self.policy.step(observations)[0]))
        values = [self.popart.denormalize(self.critic(observations, each)) for each in (actions, chosen)]
        return *(value / self.config.reward_scale for value in values), chosen

    def _assemble(self, factory: NetworkFactory, head: Any) -> None:
        config = self.config
        self.critics = [factory.q_function(head, first=index == 0) for index in range(self.critic_count)]
        self.target_critics = [factory.q_function(head, first=False) for _ in self.critics]
        self.critic = self.critics[0]
        factory.separate_twins(self.critics)
        self.policy = factory.policy_of(self.critic, head)
        pairs = list(zip(self.critics, self.target_critics, strict=True))
        if self.has_target_policy:
            self.target_policy = factory.policy(head, first=False)
            pairs.append((self.policy, self.target_policy))
        self._targets = Targets(pairs)
        critic_variables = [variable for critic in self.critics for variable in critic.trainable_variables]
        policy_variables = [] if self.policy.torso is self.critic.torso else self.policy.trainable_variables
        self._assemble_learning(policy_variables, critic_variables)

        self._updates = tf.Variable(0, trainable=False, dtype=tf.int64)
        #: Minus the least reward trained on so far, and the largest. Both are at least 0.
        self._reward_extremes = tf.Variable([0.0, 0.0], trainable=False)
        self.parameter_noise = ParameterNoise(self.policy, config.param_noise) if config.param_noise else None
        if self.parameter_noise is not None:
            self._noise_sigma = self.parameter_noise.sigma
        self._reference = None
        self._state.ignore("_targets", "parameter_noise", "_replaying", "_exploration")

    def _runs_depth_first(self) -> bool:
        """Several networks are ready at once, and small ones are quicker one after another."""
        largest = max((math.prod(each.shape) for each in self.policy_variables + self.critic_variables), default=0)
        return largest * self.config.batch_size // self._learners.size < SMALL_PRODUCT

    def _prepare_training(self) -> None:
        self._replaying = Replaying(self.config, self._agent, self._pool.first, self.communicator, self._learners)
        self._exploration = Exploration(self.config, self.policy.head, len(self._sampler.indices), self.parameter_noise)
        self._exploration.name_unsaved()
        self._sampler.start(keep_infos=self.config.her)

    def _check_budget(self, total_steps: int) -> None:
        self._replaying.check_memory(total_steps)

    @property
    def is_stochastic(self) -> bool:
        config = self.config
        explores = config.action_noise not in ("none", None) or config.param_noise or self._epsilon
        return super().is_stochastic or bool(explores)

    @property
    def _epsilon(self) -> float:
        return float(self.config.epsilon_at(self.steps / self.config.total_steps))

    def _noise_source(self, rng: np.random.Generator) -> NoiseSource:
        """The configured exploration. Noise with a state, such as OU's, runs on from call to call."""
        by_batch_size: dict[int, Exploration] = {}

        def draw(observations: list[np.ndarray]) -> np.ndarray:
            rows = len(observations[0])
            if rows not in by_batch_size:
                by_batch_size.clear()
                by_batch_size[rows] = Exploration(self.config, self.policy.head, rows, self.parameter_noise)
            return by_batch_size[rows].noise_for(observations, rng, self._epsilon)

        return draw

    def _forget_traces(self) -> None:
        super()._forget_traces()
        if self.parameter_noise is not None:
            self.parameter_noise.forget_traces()

    @property
    def _learners(self) -> Communicator:
        return _ALONE if self.config.sync == "experience" else self.communicator

    def _critic_signatures(self) -> dict[str, Signature]:
        agent = self._agent

        def q_value(inputs: Tensors) -> Tensors:
            actions = agent.head.from_environment([inputs[part.name] for part in agent.actions.parts])
            least = tf.reduce_min(self.q_values(agent.observation(inputs), actions), 0)
            return {"q_value": least / self.config.reward_scale}

        return {"q_value": Signature(q_value, agent.specs(mask=False) | action_specs(agent.actions))}

    def _exported_models(self) -> list[keras.Layer]:
        return [self.policy, *self.critics, self.popart]

    def _environment_states(self) -> list[dict[str, Any]]:
        states = enumerate(super()._environment_states())
        return [state | {"exploration": self._exploration.state(row)} for row, state in states]

    def _load_environment_states(self, states: list[dict[str, Any]]) -> None:
        super()._load_environment_states(states)
        for row, state in enumerate(states):
            self._exploration.load_state(row, state["exploration"])

    def _replay_state(self) -> list[Any]:
        return self.replay.state() if self._replaying.learns else []

    def _share_replay(self, rings: list[Any]) -> list[list[Any]]:
        return self._replaying.share_out(rings)

    def _load_replay_state(self, rings: list[Any]) -> None:
        if self._replaying.learns:
            self.replay.load_state(rings)
