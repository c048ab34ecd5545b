"""Refusing an off-policy hook that would silently ignore an option, as one written before that option may."""

import inspect
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import tensorflow as tf

from tfrl.common.errors import UsageError
from tfrl.common.types import Metrics
from tfrl.config.off_policy import OffPolicyConfig
from tfrl.data.batches import Transitions
from tfrl.learning.hook_errors import evaluate_loss, explain_trace_errors
from tfrl.models.value_heads import ValueHead, Values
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
        "pessimism": config.pessimism != 1,
        "scale_returns": config.scale_returns,
        "sequence_model": config.has_memory,
    }
    if names := [name for name, is_on in options.items() if is_on]:
        raise UsageError(
            f"Your update would ignore {' and '.join(names)}. Call super().update(batch) in it, or turn that off."
        )


def check_overrides(trainer_class: type, config: OffPolicyConfig) -> None:
    """Refuse what shows in a user's subclass before any hook runs."""
    own_classes = [each for each in trainer_class.__mro__ if each.__module__.partition(".")[0] != "tfrl"]
    hooks = [(name, hook) for each in own_classes for name, hook in vars(each).items()]
    for name, hook in hooks:
        if name == "q_values" and config.value_head != "scalar":
            raise UsageError("Targets that are distributions would ignore your q_values. Override next_values instead.")
        if name in ("critic_target", "critic_loss") and config.n_step > 1 and inspect.isfunction(hook):
            names = hook.__code__.co_names
            if "gamma" in names and "discounts" not in names:
                raise UsageError(f"{name} would ignore n_step. Use batch.discounts in place of gamma.")


def checked_target(
    hook: Callable[[Transitions], Values], batch: Transitions, config: OffPolicyConfig, head: ValueHead
) -> Values:
    """What `critic_target` returns."""
    needs = []
    if config.n_step > 1:
        message = (
            "critic_target would ignore n_step. Return self.td_target(batch, next_values), or use batch.discounts in "
            "place of gamma, with no stop_gradient around it."
        )
        needs.append(_Need([batch.discounts], message))
    combinations = head.combinations
    with explain_trace_errors("critic_target"):
        targets = _depending_on(needs, lambda: hook(batch), _mean_of)
    if head.combinations == combinations and (config.dropped_quantiles is not None or config.pessimism != 1):
        option = "pessimism" if config.dropped_quantiles is None else "dropped_quantiles"
        raise UsageError(f"critic_target would ignore {option}. Bootstrap from self.next_values(batch, actions).")
    shape = targets.atoms.shape[:-1] if isinstance(targets, ValueDistribution) else getattr(targets, "shape", None)
    if shape != batch.rewards.shape:
        raise UsageError(
            f"critic_target must return one value for each transition, {batch.rewards.shape}, "
            f"not {type(targets).__name__ if shape is None else shape}."
        )
    return targets if isinstance(targets, ValueDistribution) else tf.cast(targets, tf.float32)


def checked_loss(name: str, hook: Loss, batch: Transitions, config: OffPolicyConfig) -> tuple[tf.Tensor, Metrics]:
    """What the hook of this `name` returns."""
    needs = []
    if config.has_weights:
        option = "prioritized_replay" if config.prioritized_replay else "sequence_model"
        message = f"{name} would ignore the weights of {option}. Average it with batch.mean(...)."
        needs.append(_Need([batch.weights], message))
    if name == "critic_loss" and config.value_head != "scalar":
        message = (
            "critic_loss would ignore value_head. Set value_head=scalar, extend super().critic_loss(batch), or use "
            "self.critic.value_head.loss(self.critic_outputs(batch), batch.target_distribution)."
        )
        distribution = batch.target_distribution
        needs.append(_Need([batch.targets if distribution is None else distribution.atoms], message))
    elif name == "critic_loss" and config.n_step > 1:
        message = "critic_loss would ignore n_step. Compute it from batch.targets, with no stop_gradient around them."
        needs.append(_Need([batch.targets, batch.discounts], message))
    return _depending_on(needs, lambda: evaluate_loss(name, lambda: hook(batch)), lambda result: result[0])


class _Need(NamedTuple):
    """A result must have a gradient in one of the `tensors`, or else the `message` is raised."""

    tensors: list[tf.Tensor]
    message: str


def _depending_on(needs: Sequence[_Need], function: Callable[[], T], tensor_of: Callable[[T], object]) -> T:
    """Call `function`, and check the `needs` of its result."""
    if not needs:
        return function()
    sources = [need.tensors for need in needs]
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(sources)
        result = function()
        tensor = tensor_of(result)
    if tf.is_tensor(tensor):
        for need, gradients in zip(needs, tape.gradient(tensor, sources), strict=True):
            if all(gradient is None for gradient in gradients):
                raise UsageError(need.message)
    return result


def _mean_of(targets: Values) -> tf.Tensor:
    return targets.mean() if isinstance(targets, ValueDistribution) else targets
