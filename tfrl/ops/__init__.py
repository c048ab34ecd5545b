"""Pure tensor maths. Nothing here imports the rest of tfrl."""

from tfrl.ops.flat import flat_gradient, flatten, unflatten
from tfrl.ops.masked import masked_moments, masked_sum, zero_padding
from tfrl.ops.returns import discounted_sum, generalized_advantages, td_target
from tfrl.ops.trust_region import conjugate_gradient, full_step, line_search

__all__ = [
    "conjugate_gradient",
    "discounted_sum",
    "flat_gradient",
    "flatten",
    "full_step",
    "generalized_advantages",
    "line_search",
    "masked_moments",
    "masked_sum",
    "td_target",
    "unflatten",
    "zero_padding",
]
