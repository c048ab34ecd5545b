"""Refusing an off-policy hook that would silently ignore an option, as one written before that option may."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

import tensorflow as tf

from tfrl.common.errors import UsageError
from tfrl.common.types import Metrics
from tfrl.config.off_policy import OffPolicyConfig
from tfrl.data.batches import Transitions
from tfrl.learning.hook_errors import evaluate_loss, explain_trace_errors
from tfrl.models.value_heads import Values
from tfrl.ops.distributions import ValueDistribution

T = TypeVar("T")
Loss = Callable[[Transitions], tuple[tf.Tensor, Metrics]]


def check_processed(before: Transitions, after: Transitions, config: OffPolicyConfig) -> None:
    """Some options use the environment's rewards before `process_batch` has seen them."""
    if after.rewards is before.rewards and after.terminated is before.terminated:
        return
    if config.n_step > 1:
        raise UsageError(
            "process_batch changes single steps, and with n_step a transition sums several. "
            "Make the change in a wrapper of the environment, or set n_step=1."
        )
    if config.scale_returns and after.rewards is not before.rewards:
        raise UsageError(
            "process_batch changes rewards, and scale_returns, which a categorical head needs, follows the "
            "environment's. Make the change in a wrapper, or set value_head=quantile and scale_returns=False."
        )


def refuse_options_of_update(config: OffPolicyConfig) -> None:
    """For a subclass whose `update` does not call its parent's."""
    options = {
        "n_step": config.n_step > 1,
        "prioritized_replay": config.prioritized_replay,
        "value_head": config.value_head != "scalar",
        "scale_returns": config.scale_returns,
        "sequence_model": config.has_memory,
    }
    if names := [name for name, is_on in options.items() if is_on]:
        raise UsageError(
            f"Your update would ignore {' and '.join(names)}. Call super().update(batch) in it, or turn that off."
        )


def checked_target(hook: Callable[[Transitions], Values], batch: Transitions, config: OffPolicyConfig) -> Values:
    """What `critic_target` returns."""
    needs = {}
    if config.n_step > 1:
        needs[
            "critic_target would ignore n_step. Return self.td_target(batch, next_values), or use batch.discounts in "
            "place of gamma, with no stop_gradient around it."
        ] = [batch.discounts]
    with explain_trace_errors("critic_target"):
        targets = _depending_on(needs, lambda: hook(batch), _mean_of)
    shape = targets.atoms.shape[:-1] if isinstance(targets, ValueDistribution) else getattr(targets, "shape", None)
    if shape != batch.rewards.shape:
        raise UsageError(
            f"critic_target must return one value for each transition, {batch.rewards.shape}, "
            f"not {type(targets).__name__ if shape is None else shape}."
        )
    return targets if isinstance(targets, ValueDistribution) else tf.cast(targets, tf.float32)


def checked_loss(name: str, hook: Loss, batch: Transitions, config: OffPolicyConfig) -> tuple[tf.Tensor, Metrics]:
    """What the hook of this `name` returns."""
    needs = {}
    if config.has_weights:
        option = "prioritized_replay" if config.prioritized_replay else "sequence_model"
        needs[f"{name} would ignore the weights of {option}. Average it with batch.mean(...)."] = [batch.weights]
    if name == "critic_loss" and config.value_head != "scalar":
        distribution = batch.target_distribution
        needs[
            "critic_loss would ignore value_head. Set value_head=scalar, extend super().critic_loss(batch), or use "
            "self.critic.value_head.loss(self.critic_outputs(batch), batch.target_distribution)."
        ] = [batch.targets if distribution is None else distribution.atoms]
    elif name == "critic_loss" and config.n_step > 1:
        needs["critic_loss would ignore n_step. Compute it from batch.targets, with no stop_gradient around them."] = [
            batch.targets,
            batch.discounts,
        ]
    return _depending_on(needs, lambda: evaluate_loss(name, lambda: hook(batch)), lambda result: result[0])


def _depending_on(
    needs: Mapping[str, Sequence[tf.Tensor]], function: Callable[[], T], tensor_of: Callable[[T], object]
) -> T:
    """Call `function`. Each message of `needs` is raised unless the result has a gradient in one of its tensors."""
    if not needs:
        return function()
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(list(needs.values()))
        result = function()
        tensor = tensor_of(result)
    if tf.is_tensor(tensor):
        for message, gradients in tape.gradient(tensor, dict(needs)).items():
            if all(gradient is None for gradient in gradients):
                raise UsageError(message)
    return result


def _mean_of(targets: Values) -> tf.Tensor:
    return targets.mean() if isinstance(targets, ValueDistribution) else targets
