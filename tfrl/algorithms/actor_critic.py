"""What the two families have in common: a critic, its scale, and an optimizer for each network."""

from collections.abc import Iterable
from typing import Any

import keras
import tensorflow as tf

from tfrl.common.errors import UsageError
from tfrl.common.variables import read
from tfrl.config.base import Metrics
from tfrl.learning.compiler import explained
from tfrl.learning.optimizers import make_optimizer
from tfrl.models.popart import PopArt
from tfrl.trainer import Trainer


class ActorCritic(Trainer):
    """The hooks of both families. All three are compiled."""

    #: What the two losses train. `build` can add to these lists.
    policy_variables: list[Any]
    critic_variables: list[Any]

    def process_batch(self, batch: Any) -> Any:
        """Change rewards or other data, before `reward_scale` applies and returns or targets are computed."""
        return batch

    def policy_loss(self, batch: Any) -> tuple[tf.Tensor, Metrics]:
        """The policy's loss on a minibatch, and metrics to log."""
        raise NotImplementedError(f"{type(self).__name__} must define policy_loss(batch). See docs/extending.md.")

    def critic_loss(self, batch: Any) -> tuple[tf.Tensor, Metrics]:
        """The critic's loss on a minibatch, and metrics to log."""
        raise NotImplementedError

    def _assemble_learning(self, policy_variables: Iterable[Any], critic_variables: Iterable[Any]) -> None:
        config = self.config
        self.popart = PopArt(config.popart, config.popart_rate, config.popart_clip)
        self.policy_variables, self.critic_variables = list(policy_variables), list(critic_variables)
        if self.policy_variables:
            self.policy_optimizer = self.make_optimizer()
        kind = config.optimizer if config.critic_optimizer is None else config.critic_optimizer
        rate = config.learning_rate if config.critic_learning_rate is None else config.critic_learning_rate
        self.critic_optimizer: keras.Optimizer = make_optimizer(kind, rate)
        rates = [optimizer.learning_rate for optimizer in self._state.optimizers().values()]
        if "lr_schedule" in self._given and not all(isinstance(rate, keras.Variable) for rate in rates):
            raise UsageError("lr_schedule would be ignored: your optimizer has a schedule of its own. Remove one.")

    def _processed(self, batch: Any) -> Any:
        with explained("process_batch"):
            result = self.process_batch(batch._replace(extras=dict(batch.extras or {})))
        if not isinstance(result, type(batch)):
            raise UsageError("process_batch must return the batch, as in `return batch._replace(rewards=...)`.")
        if result.rewards.shape != batch.rewards.shape:
            raise UsageError(
                f"process_batch changed the rewards' shape from {batch.rewards.shape} to {result.rewards.shape}."
            )
        return result._replace(rewards=tf.cast(result.rewards, tf.float32) * self.config.reward_scale)

    def _row_metrics(self) -> Metrics:
        if not self.config.popart:
            return super()._row_metrics()
        _, mean, std = read(self.popart.moments)
        return super()._row_metrics() | {"popart_mean": mean, "popart_std": std}
