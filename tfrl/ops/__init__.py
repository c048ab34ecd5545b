"""Tensor maths for losses and updates. All of it works eagerly, in a `tf.function` and under XLA."""

from tfrl.ops.distributions import project, quantile_loss
from tfrl.ops.flat import flatten, unflatten
from tfrl.ops.loops import repeat
from tfrl.ops.masked import masked_max, masked_moments, masked_sum, zero_padding
from tfrl.ops.recurrence import recurrence
from tfrl.ops.returns import discounted_sum, generalized_advantages, td_target
from tfrl.ops.trust_region import conjugate_gradient, fisher_product, full_step, line_search

__all__ = [
    "conjugate_gradient",
    "discounted_sum",
    "fisher_product",
    "flatten",
    "full_step",
    "generalized_advantages",
    "line_search",
    "masked_max",
    "masked_moments",
    "masked_sum",
    "project",
    "quantile_loss",
    "recurrence",
    "repeat",
    "td_target",
    "unflatten",
    "zero_padding",
]
