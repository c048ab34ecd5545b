"""What the two families have in common: a critic, its scale, and an optimizer for each network."""

from collections.abc import Iterable
from typing import Generic, TypeAlias

import keras
import tensorflow as tf

from tfrl.common.errors import UsageError
from tfrl.common.types import Metrics
from tfrl.common.variables import Variable, read
from tfrl.config.base import CriticConfig
from tfrl.data.batches import BatchT
from tfrl.learning.hook_errors import explain_trace_errors
from tfrl.learning.optimizers import make_optimizer
from tfrl.models.popart import PopArt
from tfrl.trainer import Trainer


class ActorCritic(Trainer, Generic[BatchT]):
    """The base of both families. Its three hooks are compiled."""

    Config: TypeAlias = CriticConfig

    #: The scale on which critics predict.
    popart: PopArt
    #: What the two losses train. `build` can add to these lists.
    policy_variables: list[Variable]
    critic_variables: list[Variable]
    #: An algorithm whose policy has no weights of its own has no `policy_optimizer`.
    policy_optimizer: keras.Optimizer
    critic_optimizer: keras.Optimizer

    def process_batch(self, batch: BatchT) -> BatchT:
        """Change rewards or other data, before `reward_scale` applies and returns or targets are computed."""
        return batch

    def policy_loss(self, batch: BatchT) -> tuple[tf.Tensor, Metrics]:
        """The policy's loss on a minibatch, and metrics to log."""
        raise NotImplementedError(f"{type(self).__name__} must define policy_loss(batch). See docs/extending.md.")

    def critic_loss(self, batch: BatchT) -> tuple[tf.Tensor, Metrics]:
        """The critic's loss on a minibatch, and metrics to log."""
        raise NotImplementedError

    def row_metrics(self) -> Metrics:
        metrics = super().row_metrics()
        if self.popart.enabled:
            _, metrics["popart_mean"], metrics["popart_std"] = read(self.popart.moments)
        return metrics

    def _make_popart(self) -> PopArt:
        return PopArt(self.config.popart, self.config.popart_rate, self.config.popart_clip)

    def _make_optimizers(self, policy_variables: Iterable[Variable], critic_variables: Iterable[Variable]) -> None:
        config = self.config
        self.policy_variables = list(policy_variables)
        self.critic_variables = list(critic_variables)
        made = []
        if self.policy_variables:
            self.policy_optimizer = self.make_optimizer()
            made.append(self.policy_optimizer)
        self.critic_optimizer = make_optimizer(
            config.optimizer if config.critic_optimizer is None else config.critic_optimizer,
            config.learning_rate if config.critic_learning_rate is None else config.critic_learning_rate,
        )
        made.append(self.critic_optimizer)
        has_own_schedule = any(not isinstance(optimizer.learning_rate, keras.Variable) for optimizer in made)
        if has_own_schedule and "lr_schedule" in self.given_settings:
            raise UsageError("lr_schedule would be ignored: your optimizer has a schedule of its own. Remove one.")

    def _processed(self, batch: BatchT) -> BatchT:
        """What `process_batch` returns, once it is checked."""
        with explain_trace_errors("process_batch"):
            result = self.process_batch(batch._replace(extras=dict(batch.extras or {})))
        if not isinstance(result, type(batch)):
            raise UsageError("process_batch must return the batch, as in `return batch._replace(rewards=...)`.")
        if result.rewards.shape != batch.rewards.shape:
            raise UsageError(
                f"process_batch changed the rewards' shape from {batch.rewards.shape} to {result.rewards.shape}."
            )
        return result

    def _scaled(self, batch: BatchT) -> BatchT:
        return batch._replace(rewards=tf.cast(batch.rewards, tf.float32) * self.config.reward_scale)
