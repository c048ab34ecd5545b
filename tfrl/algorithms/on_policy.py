"""The on-policy family: advantages from a fresh rollout, then passes of the policy and the critic."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfrl import ops
from tfrl.acting.agent import Tensors
from tfrl.acting.inference import Signature
from tfrl.algorithms.actor_critic import ActorCritic
from tfrl.algorithms.baselines import make_baseline
from tfrl.common.errors import UsageError
from tfrl.common.plain_data import load_plain_state, name_unsaved, plain_state, unsaved
from tfrl.config.base import Metrics, scheduled
from tfrl.config.on_policy import OnPolicyConfig
from tfrl.data.batches import Rollout, without_junk
from tfrl.data.minibatches import Plan, minibatch, plan_minibatches, whole_batch
from tfrl.envs.limits import time_limit
from tfrl.envs.trials import is_trial_space
from tfrl.learning.compiler import compiled
from tfrl.learning.learner import evaluate_loss
from tfrl.learning.passes import run_passes
from tfrl.models.factory import NetworkFactory
from tfrl.models.networks import Network
from tfrl.run.rollout_files import save_rollout


class OnPolicyTrainer(ActorCritic):
    """Subclass this and write `policy_loss`. A `Config` with `update_epochs` gets minibatch passes."""

    Config = OnPolicyConfig
    #: The value network, or `None` where `baseline` is another estimate.
    critic: Any
    _baseline: Any

    def collect(self) -> Rollout:
        batch = self.rollout(self.config.rollout_steps, self.config.finishes_episodes)
        if self.config.sequence_model == "snail":
            self._check_episode_bound(batch)
        if self.config.keep_episodes and self._folder is not None:
            save_rollout(self._folder.path, self.steps, self._agent, batch, self.communicator)
        return batch

    def update(self, batch: Rollout) -> Metrics | None:
        config = self.config
        policy_plan = (
            self._plan(batch, config.update_epochs) if hasattr(config, "update_epochs") else whole_batch(1, self.rng)
        )
        critic_plan = self._plan(batch, self._critic_passes)
        if self.critic is not None:
            self._learn(batch, policy_plan, critic_plan)
            return None
        features, following = self._flat(batch.observations), self._flat(batch.next_observations)
        steps, mask = batch.episode_steps.ravel(), batch.mask.ravel()
        estimates = [self._baseline.predict(features, steps), self._baseline.predict(following, steps + 1)]
        returns = self._learn(
            batch, policy_plan, critic_plan, np.array(estimates, np.float32).reshape(2, *batch.mask.shape)
        )
        shares = self.communicator.gather_all((features[mask], steps[mask], np.ravel(returns)[mask]))
        self._baseline.fit(*map(np.concatenate, zip(*shares, strict=True)))
        return None

    def update_policy(self, batch: Rollout, plan: Plan) -> None:
        """Improve the policy on a rollout whose advantages are filled in. This is compiled."""
        self.descend(batch, plan)

    def critic_loss(self, batch: Rollout) -> tuple[tf.Tensor, Metrics]:
        """The squared error of the values, on PopArt's scale."""
        errors = self.popart.errors(self.values(batch), batch.returns)
        return batch.mean(tf.square(errors)), {}

    def descend(self, batch: Rollout, plan: Plan, stop: Callable[[], tf.Tensor] | None = None) -> tf.Tensor:
        """Take the planned gradient steps on `policy_loss`, asking `stop` after each pass. Returns the passes made."""
        shared = self.config.share_network
        loss = self._joint_loss if shared else self.policy_loss
        variables = self.policy_variables + (self.critic_variables if shared else [])

        def step(epoch: tf.Tensor, index: tf.Tensor) -> None:
            self.minimize(lambda: loss(minibatch(batch, plan, epoch, index)), variables, self.policy_optimizer)

        return run_passes(plan, plan.seeds.shape[0], step, stop)

    def values(self, batch: Rollout) -> tf.Tensor:
        """The critic's value of each step now, in units of scaled reward."""
        features = self._features.get(self.critic, batch, self._agent.critic_state(batch.state))
        return self.popart.denormalize(self.critic.output_layer(features)[..., 0])

    def entropy_bonus(self, policy: Any, batch: Rollout) -> Any:
        """The mean entropy of the distribution `policy`, times its weight at this point of the run."""
        first, last = self.config.ent_coef, self.config.final_ent_coef
        return scheduled(first, last, batch.progress) * batch.mean(policy.entropy()) if first or last else 0.0

    def kl(self, batch: Rollout) -> tf.Tensor:
        """This rank's share of the mean analytic KL(old ‖ new), from the policy that acted to the present one."""
        return batch.mean(self.policy.head.distribution(batch.parameters).kl_divergence(self.distribution(batch)))

    def fixed_weights(self) -> Any:
        """A context in which no weight changes, so each network runs once for the same observations."""
        return self._features.open()

    def value(self, observation: Any, state: Any = None, action_mask: Any = None, **previous: Any) -> Any:
        """The value of what `predict` takes, in the units of the environment's reward. It does not depend on a mask."""
        inputs, batch = self._inference.read(observation, state, previous)
        if self.critic is not None:
            return self._inference.run("value", inputs)["value"].reshape(batch)[()]
        features = self._flat(self._agent.observation(inputs))
        return (self._baseline.predict(features, np.zeros(len(features))) / self.config.reward_scale).reshape(batch)[()]

    @compiled
    def _learn(self, batch: Rollout, policy_plan: Plan, critic_plan: Plan, estimates: Any = None) -> tf.Tensor:
        batch = self._processed(without_junk(batch))
        filled, features = self._compiler.kernel(lambda: self._as_acted(batch, estimates))
        batch = self._rescaled(batch._replace(**filled))

        @self.fixed_weights()
        def losses_before() -> Metrics:
            for network, known in zip((self.policy, self.critic), features, strict=False):
                self._features.put(network, batch, known)
            return self._losses(batch)

        before = self._compiler.kernel(losses_before)
        self.update_policy(batch, policy_plan)

        def critic_step(epoch: tf.Tensor, index: tf.Tensor) -> None:
            loss = lambda: self.critic_loss(minibatch(batch, critic_plan, epoch, index))  # noqa: E731
            self.minimize(loss, self.critic_variables, self.critic_optimizer)

        if self._critic_passes:
            run_passes(critic_plan, self._critic_passes, critic_step)

        @self.fixed_weights()
        def report() -> None:
            changes = {f"{name}_change": loss - before[name] for name, loss in self._losses(batch).items()}
            self.record(changes | {"kl": self.kl(batch), "entropy": batch.mean(self.distribution(batch).entropy())})

        self._compiler.kernel(report)
        return batch.returns

    def _as_acted(self, batch: Rollout, estimates: Any) -> tuple[dict[str, tf.Tensor], list[tf.Tensor]]:
        """The fields that come from the networks as they acted, and each network's features."""
        config, critic, features = self.config, self.critic, []
        with self.fixed_weights():
            if critic is None:
                values, next_values = tf.unstack(estimates)
            else:
                state = self._agent.critic_state(batch.state)
                now, following = critic.features_ahead(batch.observations, batch.next_observations, batch.starts, state)
                self._features.put(critic, batch, now)
                values, features = self.values(batch), [now]
                next_values = self.popart.denormalize(critic.output_layer(following)[..., 0])
            parameters = self.parameters(batch)
            features.insert(0, self._features.get(self.policy, batch, None))
        steps = (batch.rewards, values, next_values, batch.terminated, batch.truncated, batch.mask, config.gamma)
        advantages = ops.generalized_advantages(*steps, config.gae_lambda)
        gains = advantages if config.value_target == "gae" else ops.generalized_advantages(*steps, 1.0)
        log_probs = self.policy.head.distribution(parameters).log_prob(batch.actions)
        filled = {"values": values, "advantages": advantages, "returns": values + gains}
        return filled | {"parameters": parameters, "log_probs": log_probs}, features

    def _rescaled(self, batch: Rollout) -> Rollout:
        """Move PopArt and standardise the advantages, by statistics over all ranks."""
        config, communicator = self.config, self.communicator
        measured = tf.stack([batch.advantages, batch.returns, batch.values, batch.returns - batch.values], -1)
        means, variances = ops.masked_moments(measured, batch.mask, communicator.sum)
        advantages = batch.advantages
        if config.normalize_advantage:
            advantages = tf.cast(
                (tf.cast(advantages, tf.float64) - means[0]) / (tf.sqrt(variances[0]) + 1e-8), tf.float32
            )
        if config.positive_advantage:
            advantages += communicator.max(tf.reduce_max(tf.where(batch.mask, -advantages, -np.inf)))
        if config.popart and self.critic is not None:
            self.popart.update(means[1], variances[1], [self.critic.output_layer])
        extremes = [tf.reduce_max(tf.where(batch.mask, sign * batch.values, -np.inf)) for sign in (-1, 1)]
        self.record({
            "min_value": -extremes[0] / config.reward_scale,
            "max_value": extremes[1] / config.reward_scale,
            "mean_value": means[2] / config.reward_scale,
            "std_value": tf.sqrt(variances[2]) / config.reward_scale,
            "explained_variance": 1 - variances[3] / variances[1],
        })  # fmt: skip
        return batch._replace(advantages=ops.zero_padding(advantages, batch.mask))

    def _losses(self, batch: Rollout) -> Metrics:
        hooks = {"policy_loss": self.policy_loss} | ({} if self.critic is None else {"critic_loss": self.critic_loss})
        return {name: evaluate_loss(hook, name, batch)[0] for name, hook in hooks.items()}

    def _joint_loss(self, batch: Rollout) -> tuple[tf.Tensor, Metrics]:
        with self.fixed_weights():
            policy_loss, policy_metrics = evaluate_loss(self.policy_loss, "policy_loss", batch)
            critic_loss, critic_metrics = evaluate_loss(self.critic_loss, "critic_loss", batch)
        losses = {"policy_loss": policy_loss, "critic_loss": critic_loss}
        return policy_loss + self.config.vf_coef * critic_loss, losses | policy_metrics | critic_metrics

    def _check_episode_bound(self, batch: Rollout) -> None:
        """Beyond its bound, SNAIL would act on less of an episode than it is trained on."""
        bound = time_limit(self._pool.first)
        if self.communicator.max(batch.episode_steps[batch.mask].max()) >= bound:
            raise UsageError(
                f"SNAIL was built for episodes of at most {bound} steps, and one was longer. "
                "Give the outermost wrapper an episode_bound attribute with the true bound."
            )

    def _plan(self, batch: Rollout, passes: int) -> Plan:
        config, size = self.config, self.config.batch_size
        by_rows = batch.state is not None
        if by_rows and size:
            typical = -(-int(batch.count * self.communicator.size) // config.num_envs)
            size = max(1, round(size / self._sampler.padded_length(typical, config.rollout_steps)))
        return plan_minibatches(batch.mask, passes, size, by_rows, config.num_envs, self.rng, self.communicator)

    def _flat(self, observations: Any) -> np.ndarray:
        """Prepared observations as `[steps, n]`, for a baseline object."""
        layout = self._agent.observations
        parts = zip(layout.parts, layout.split(self.normalize(observations)), strict=True)
        sizes = [(np.prod(part.stored_shape) if part.is_image else part.encoded_size, x) for part, x in parts]
        return np.concatenate([np.reshape(values, (-1, size)) for size, values in sizes], -1)

    @property
    def _critic_passes(self) -> int:
        return 0 if self.critic is None or self.config.share_network else self.config.critic_epochs

    def _assemble(self, factory: NetworkFactory, head: Any) -> None:
        config = self.config
        self.policy, self.critic, self._baseline = factory.policy(head), None, None
        if config.baseline == "network":
            self.critic = factory.critic(torso=self.policy.torso if config.share_network else None)
        else:
            self._baseline = make_baseline(config.baseline, any(p.is_image for p in factory.preprocessor.layout.parts))
            name_unsaved("baseline", {} if self.inference_only else unsaved(vars(self._baseline)))
        self._state.ignore("_baseline")
        self._assemble_learning(
            self.policy.trainable_variables, [] if self.critic is None else self.critic.trainable_variables
        )
        if is_trial_space(self.observation_space) and config.sequence_model is None:
            raise UsageError("Trials need a policy with memory. Set sequence_model to gru, lstm or snail.")
        if "initial_log_std" in self._given and not head.normals:
            raise UsageError(f"initial_log_std would be ignored: {self.action_space} has no Box. Remove it.")
        draws_tasks = self._pool.first.has_wrapper_attr("sample_tasks")
        if "repeat_trial_seed" in self._given and config.repeat_trial_seed and draws_tasks:
            raise UsageError("repeat_trial_seed would be ignored: this environment has sample_tasks. Remove it.")
        if config.sequence_model is not None and time_limit(self._pool.first) == 1:
            raise UsageError("Episodes of one step leave nothing to remember. Set episodes_per_trial.")
        if config.keep_episodes and "keep_episodes" in self._given and config.run_dir is None:
            raise UsageError("keep_episodes needs a run_dir to keep them in.")

    def _remembering_critic(self) -> Network | None:
        return (
            self.critic
            if self.critic is not None and self.critic.state_size and not self.config.share_network
            else None
        )

    def _critic_signatures(self) -> dict[str, Signature]:
        agent, critic, popart, scale = self._agent, self.critic, self.popart, self.config.reward_scale

        def value(inputs: Tensors) -> Tensors:
            outputs, _ = critic.step(agent.observation(inputs), agent.critic_state(inputs.get("state")))
            return {"value": popart.denormalize(outputs[:, 0]) / scale}

        return {} if critic is None else {"value": Signature(value, agent.specs(mask=False))}

    def _exported_models(self) -> list[keras.Layer]:
        return [self.policy] if self.critic is None else [self.policy, self.critic, self.popart]

    def _objects_state(self) -> dict[str, Any]:
        return {} if self._baseline is None else plain_state(vars(self._baseline))

    def _load_objects_state(self, state: dict[str, Any]) -> None:
        if self._baseline is not None:
            load_plain_state(self._baseline, state)
