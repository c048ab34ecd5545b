"""The on-policy family: advantages from a fresh rollout, then passes of the policy and the critic."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt
import tensorflow as tf

from tfrl import ops
from tfrl.acting.agent import Agent
from tfrl.acting.inference import Signature
from tfrl.algorithms.actor_critic import ActorCritic
from tfrl.algorithms.baselines import SharedBaseline
from tfrl.common.errors import UsageError
from tfrl.common.stateful import Scope
from tfrl.common.types import Array, Metrics, Nested, Scalar, Tensors
from tfrl.config.base import scheduled
from tfrl.config.on_policy import OnPolicyConfig
from tfrl.config.optional import OptionalSettings
from tfrl.data.batches import Rollout
from tfrl.data.minibatches import Plan
from tfrl.data.next_steps import can_reuse_outputs, next_outputs
from tfrl.data.padding import padded_length, zero_padding
from tfrl.data.slices import map_slices
from tfrl.envs.task import Task
from tfrl.learning.hook_errors import evaluate_loss
from tfrl.models.factory import NetworkFactory
from tfrl.models.heads import Distribution, Head, StochasticHead
from tfrl.models.networks import Critic, Network, Policy
from tfrl.models.value_heads import ScalarValueHead
from tfrl.run.rollout_files import write_rollout
from tfrl.trainer import compiled


class _Values(NamedTuple):
    """The value of each step's observation, and of its next observation."""

    current: Array
    next: Array


class OnPolicyTrainer(ActorCritic[Rollout]):
    """The base of VPG, NPG, TRPO and PPO. For a new algorithm of this family, subclass it and write `policy_loss`.

    The policy takes one step on each rollout, or passes of minibatches if the `Config` has `update_epochs`.
    """

    Config: TypeAlias = OnPolicyConfig

    policy: Policy[StochasticHead]
    #: The value network, or `None` where `baseline` is another estimate.
    critic: Critic | None

    # The hooks.

    def collect(self) -> Rollout:
        """One rollout of `rollout_steps`."""
        batch = self.rollout(self.config.rollout_steps, self.config.finishes_episodes)
        if self.config.sequence_model == "snail":
            self._check_fits_snail(batch)
        if self.config.keep_episodes and self.config.run_dir is not None:
            write_rollout(self.config.run_dir, self.steps, batch, self.env_task, self.communicator)
        return batch

    def update(self, batch: Rollout) -> Metrics | None:
        """Estimate advantages, then improve the policy, and then the critic or the baseline."""
        size = self._minibatch_size(batch)
        epochs = OptionalSettings.of(self.config).update_epochs
        policy_plan = (
            self.plan_minibatches(batch, 1, 0) if epochs is None else self.plan_minibatches(batch, epochs, size)
        )
        critic_plan = self.plan_minibatches(batch, self._critic_epochs, size)
        if self._baseline is None:
            self._learn(batch, policy_plan, critic_plan)
            return None
        features = self._flat_features(batch.observations).numpy()
        next_features = self._flat_features(batch.next_observations).numpy()
        values = _Values(
            current=self._baseline.predict(features, batch.episode_steps).astype(np.float32),
            next=self._baseline.predict(next_features, batch.episode_steps + 1).astype(np.float32),
        )
        returns = np.asarray(self._learn(batch, policy_plan, critic_plan, values))
        self._baseline.fit(features[batch.mask], batch.episode_steps[batch.mask], returns[batch.mask])
        return None

    def update_policy(self, batch: Rollout, plan: Plan) -> None:
        """Improve the policy on a rollout whose advantages are filled in. This is compiled."""
        self.descend(batch, plan)

    def critic_loss(self, batch: Rollout) -> tuple[tf.Tensor, Metrics]:
        """The squared error of the values, on PopArt's scale."""
        critic = self._value_network()
        return batch.mean(critic.value_head.loss(self.outputs_of(critic, batch)[..., 0], batch.returns)), {}

    # Tools for the hooks.

    def descend(self, batch: Rollout, plan: Plan, stop: Callable[[], tf.Tensor] | None = None) -> tf.Tensor:
        """Take the planned gradient steps on `policy_loss`, asking `stop` after each pass. Returns the passes made."""
        is_shared = self.config.share_network
        loss = self._joint_loss if is_shared else self.policy_loss
        variables = self.policy_variables + self.critic_variables if is_shared else self.policy_variables

        def step(minibatch: Rollout) -> None:
            self.minimize(lambda: loss(minibatch), variables, self.policy_optimizer)

        return self.for_each_minibatch(batch, plan, step, stop)

    def values(self, batch: Rollout) -> tf.Tensor:
        """The critic's value of each step now, in units of scaled reward."""
        critic = self._value_network()
        return critic.value_head.mean(self.outputs_of(critic, batch)[..., 0])

    def entropy_bonus(self, policy: Distribution, batch: Rollout) -> Scalar:
        """The mean entropy of the distribution `policy`, times its weight at this point of the run."""
        config = self.config
        if not (config.ent_coef or config.final_ent_coef):
            return 0.0
        return scheduled(config.ent_coef, config.final_ent_coef, batch.progress) * batch.mean(policy.entropy())

    def kl(self, batch: Rollout) -> tf.Tensor:
        """This rank's share of the mean analytic KL(old ‖ new), from the policy that acted to the present one."""
        old_policy = self.policy.head.distribution(batch.parameters)
        return batch.mean(old_policy.kl_divergence(self.distribution(batch)))

    # What users call.

    def value(
        self, observation: Nested, state: npt.ArrayLike | None = None, action_mask: Nested = None, **previous: Nested
    ) -> np.ndarray:
        """The value of what `predict` takes, in the units of the environment's reward. It does not depend on a mask."""
        if self.recurrent_critics() and self.config.critic_keys:
            raise UsageError("value needs the critic's memory, which predict cannot keep without the critic_keys.")
        if self._baseline is None:
            return self.call_signature("value", observation, state, **previous)["value"]
        features = self.call_signature("baseline_features", observation, state, **previous)["features"]
        return self._baseline.predict(features, np.zeros(features.shape[:-1])) / self.config.reward_scale

    # What the family builds.

    def build_networks(self, factory: NetworkFactory, head: Head) -> None:
        """The policy, and a critic or another baseline."""
        config = self.config
        self.policy = factory.policy(head)
        popart = self._make_popart()
        self.critic = None
        self._baseline = None
        if config.baseline == "network":
            shared_torso = self.policy.torso if config.share_network else None
            self.critic = factory.value_function(ScalarValueHead(popart), shared_torso)
        else:
            self._baseline = SharedBaseline(config.baseline, factory.task, self.communicator)
            self.register_state("baseline", self._baseline, Scope.SHARED, for_inference=True)
        self.popart = popart
        critic_variables = [] if self.critic is None else self.critic.trainable_variables
        self._make_optimizers(self.policy.trainable_variables, critic_variables)
        self._check_settings_suit(factory.task)

    def recurrent_critics(self) -> Sequence[Network]:
        if self.critic is None or not self.critic.state_size or self.config.share_network:
            return []
        return [self.critic]

    def prepare_training(self, task: Task) -> None:
        config = self.config
        if config.keep_episodes and "keep_episodes" in self.given_settings and config.run_dir is None:
            raise UsageError("keep_episodes needs a run_dir to keep them in.")
        if self._baseline is not None:
            self._baseline.warn_of_unsaved()

    def signatures(self, agent: Agent) -> dict[str, Signature]:
        """`value`, if there is a critic."""
        critic = self.critic
        specs = agent.input_specs(with_mask=False)

        def baseline_features(inputs: Tensors) -> Tensors:
            return {"features": self._flat_features(agent.observation_in(inputs))}

        if critic is None:
            return {"baseline_features": Signature(baseline_features, specs, [self.policy], is_exported=False)}

        if critic.state_size and agent.has_critic_keys:  # `state` does not hold the critic's memory
            return {}

        def value(inputs: Tensors) -> Tensors:
            outputs, _ = critic.step(agent.observation_in(inputs), critic.own_state(inputs.get("state")))
            return {"value": critic.value_head.mean(outputs[:, 0]) / self.config.reward_scale}

        return {"value": Signature(value, specs, [critic, self.popart])}

    # The update.

    def _learn(
        self, batch: Rollout, policy_plan: Plan, critic_plan: Plan, baseline_values: _Values | None = None
    ) -> Array:
        """The whole update. The result is `batch.returns`, for a baseline to fit."""
        fields, losses_before = self._prepare(batch, baseline_values)
        batch = batch._replace(**fields)
        if self._critic_epochs:
            self.side_by_side(
                lambda: self._improve_policy(batch, policy_plan, losses_before),
                lambda: self._improve_critic(batch, critic_plan, losses_before),
            )
        else:
            self._improve_policy(batch, policy_plan, losses_before)
        return batch.returns

    @compiled
    def _prepare(self, batch: Rollout, baseline_values: _Values | None) -> tuple[dict[str, Nested], Tensors]:
        """The batch's fields, with all that the losses need, and the losses before any step."""
        batch = self._scaled(self._processed(zero_padding(batch)))
        computed, policy_outputs = self.on_this_rank(lambda: self._compute_advantages(batch, baseline_values))
        batch = self._normalize_targets(batch._replace(**computed))

        def losses() -> Tensors:
            critic_outputs = self.popart.normalize(batch.values)[..., None]  # PopArt has moved, and kept the values
            with self._with_outputs(self._networks, batch, [policy_outputs, critic_outputs]):
                return self._losses(self._networks, batch)

        fields = {name: value for name, value in batch._asdict().items() if name != "random"}  # which is no tensor
        return fields, self.on_this_rank(losses)

    @compiled
    def _improve_policy(self, batch: Rollout, plan: Plan, losses_before: Tensors) -> None:
        self.update_policy(batch, plan)
        networks = [self.policy] if self._critic_epochs else self._networks
        self.on_this_rank(lambda: self._record_changes(networks, batch, losses_before))

    @compiled
    def _improve_critic(self, batch: Rollout, plan: Plan, losses_before: Tensors) -> None:
        def step(minibatch: Rollout) -> None:
            self.minimize(lambda: self.critic_loss(minibatch), self.critic_variables, self.critic_optimizer)

        self.for_each_minibatch(batch, plan, step)
        self.on_this_rank(lambda: self._record_changes([self._value_network()], batch, losses_before))

    def _compute_advantages(self, batch: Rollout, values: _Values | None) -> tuple[Tensors, tf.Tensor]:
        """The batch's fields that come from the networks as they acted, and the policy's outputs."""
        config = self.config
        outputs = self._outputs([self.policy], batch) if self.critic is None else self._outputs_with_next(batch)
        with self._with_outputs(self._networks, batch, outputs):
            parameters = self.parameters(batch)
            if values is None:
                next_values = self._value_network().value_head.mean(outputs[-1][..., 0])
                values = _Values(current=self.values(batch), next=next_values)

        def advantages_for(gae_lambda: float) -> tf.Tensor:
            return ops.generalized_advantages(
                batch.rewards, *values, batch.terminated, batch.truncated, batch.mask, config.gamma, gae_lambda
            )

        advantages = advantages_for(config.gae_lambda)
        target_advantages = advantages if config.value_target == "gae" else advantages_for(1.0)
        returns = values.current + target_advantages
        fields = {
            "values": values.current,
            "advantages": advantages,
            "returns": returns,
            "parameters": parameters,
            "log_probs": self.policy.head.distribution(parameters).log_prob(batch.actions),
        }
        return fields, outputs[0]

    def _outputs(self, networks: list[Network], batch: Rollout) -> list[tf.Tensor]:
        def of_slice(steps: Rollout) -> list[tf.Tensor]:
            with self.fixed_weights():
                return [self.outputs_of(network, steps) for network in networks]

        return map_slices(of_slice, batch)

    def _outputs_with_next(self, batch: Rollout) -> list[tf.Tensor]:
        """Those of the policy and the critic, and then the critic's for the next observations."""
        critic = self._value_network()
        if can_reuse_outputs(batch):
            policy_outputs, critic_outputs = self._outputs(self._networks, batch)
            return [policy_outputs, critic_outputs, next_outputs(critic, batch, critic_outputs)]

        features, next_features = critic.features_with_next(
            batch.observations, batch.next_observations, batch.starts, self.memory_of(critic, batch)
        )
        with self.fixed_weights() as cache:
            cache.put_features(critic, batch, features)
            return [
                *(self.outputs_of(network, batch) for network in self._networks),
                critic.output_layer(next_features),
            ]

    @contextlib.contextmanager
    def _with_outputs(self, networks: list[Network], batch: Rollout, outputs: list[tf.Tensor]) -> Iterator[None]:
        """A context in which these networks do not run, since their `outputs` for the batch are known."""
        with self.fixed_weights() as cache:
            for network, its_outputs in zip(networks, outputs, strict=False):
                cache.put_outputs(network, batch, its_outputs)
            yield

    def _normalize_targets(self, batch: Rollout) -> Rollout:
        """Standardise the advantages, move PopArt and log the values, all by statistics over all ranks."""
        config = self.config
        columns = tf.stack([batch.advantages, batch.returns, batch.values, batch.returns - batch.values], -1)
        means, variances = ops.masked_moments(columns, batch.mask, self.communicator.sum)
        advantage_mean, return_mean, value_mean, _ = tf.unstack(means)
        advantage_variance, return_variance, value_variance, error_variance = tf.unstack(variances)

        advantages = batch.advantages
        if config.normalize_advantage:
            centred = tf.cast(advantages, tf.float64) - advantage_mean
            advantages = tf.cast(centred / (tf.sqrt(advantage_variance) + 1e-8), tf.float32)
        if config.positive_advantage:
            advantages += self.communicator.max(ops.masked_max(-advantages, batch.mask))
        if config.popart and self.critic is not None:
            self.popart.update(return_mean, return_variance, [self.critic.output_layer])

        value_metrics = {
            "min_value": -ops.masked_max(-batch.values, batch.mask),
            "max_value": ops.masked_max(batch.values, batch.mask),
            "mean_value": value_mean,
            "std_value": tf.sqrt(value_variance),
        }
        value_metrics = {name: value / config.reward_scale for name, value in value_metrics.items()}
        self.record(value_metrics | {"explained_variance": 1 - error_variance / return_variance})
        return batch._replace(advantages=ops.zero_padding(advantages, batch.mask))

    def _losses(self, networks: list[Network], batch: Rollout) -> Tensors:
        losses = {}
        if self.policy in networks:
            losses["policy_loss"], _ = evaluate_loss("policy_loss", lambda: self.policy_loss(batch))
        if self.critic in networks:
            losses["critic_loss"], _ = evaluate_loss("critic_loss", lambda: self.critic_loss(batch))
        return losses

    def _joint_loss(self, batch: Rollout) -> tuple[tf.Tensor, Metrics]:
        with self.fixed_weights():
            policy_loss, policy_metrics = evaluate_loss("policy_loss", lambda: self.policy_loss(batch))
            critic_loss, critic_metrics = evaluate_loss("critic_loss", lambda: self.critic_loss(batch))
        losses = {"policy_loss": policy_loss, "critic_loss": critic_loss}
        return policy_loss + self.config.vf_coef * critic_loss, losses | policy_metrics | critic_metrics

    def _record_changes(self, networks: list[Network], batch: Rollout, losses_before: Tensors) -> None:
        with self._with_outputs(networks, batch, self._outputs(networks, batch)):
            losses = self._losses(networks, batch)
            self.record({f"{name}_change": loss - losses_before[name] for name, loss in losses.items()})
            if self.policy in networks:
                self.record({"kl": self.kl(batch), "entropy": batch.mean(self.distribution(batch).entropy())})

    @property
    def _networks(self) -> list[Network]:
        return [self.policy] if self.critic is None else [self.policy, self.critic]

    @property
    def _critic_epochs(self) -> int:
        """The passes that the critic makes by itself."""
        return 0 if self.critic is None or self.config.share_network else self.config.critic_epochs

    def _minibatch_size(self, batch: Rollout) -> int:
        """`batch_size` or, with memory, the number of whole rows that hold about as many steps."""
        config = self.config
        if batch.state is None or not config.batch_size:
            return config.batch_size
        rows = config.num_envs * self.env_task.rows_per_env
        mean_length = math.ceil(int(batch.valid_steps * self.communicator.size) / rows)
        row_length = padded_length(mean_length, config.rollout_steps, self.env_task.time_limit)
        return max(1, round(config.batch_size / row_length))

    def _value_network(self) -> Critic:
        if self.critic is None:
            raise UsageError("This needs a critic network. Set baseline to network.")
        return self.critic

    def _flat_features(self, observations: Nested) -> tf.Tensor:
        """Normalised observations with all their parts in the last axis, for a baseline."""
        layout = self.env_task.observations
        flat_parts = []
        for part, values in zip(layout.parts, layout.split(self.normalize(observations)), strict=True):
            own_axes = 1 if part.is_one_hot else max(len(part.shape), 1)
            size = math.prod(values.shape[-own_axes:])
            flat_parts.append(tf.reshape(values, tf.concat([tf.shape(values)[:-own_axes], [size]], 0)))
        return tf.concat(flat_parts, -1)

    # Checks.

    def _check_settings_suit(self, task: Task) -> None:
        config = self.config
        if task.is_trial and config.sequence_model is None:
            raise UsageError("Trials need a policy with memory. Set sequence_model to gru, lstm or snail.")
        if "initial_log_std" in self.given_settings and not self.policy.head.normal_count:
            raise UsageError(f"initial_log_std would be ignored: {task.action_space} has no Box. Remove it.")
        if "repeat_trial_seed" in self.given_settings and config.repeat_trial_seed and task.samples_tasks:
            raise UsageError("repeat_trial_seed would be ignored: this environment has sample_tasks. Remove it.")
        if config.sequence_model is not None and task.time_limit == 1:
            raise UsageError("Episodes of one step leave nothing to remember. Set episodes_per_trial.")

    def _check_fits_snail(self, batch: Rollout) -> None:
        """Beyond the length that it was built for, SNAIL would act on less of an episode than it is trained on."""
        bound = self.env_task.time_limit
        if self.communicator.max(batch.episode_steps[batch.mask].max()) >= bound:
            raise UsageError(
                f"SNAIL was built for episodes of at most {bound} steps, and one was longer. "
                "Give the outermost wrapper an episode_bound attribute with the true bound."
            )
