"""What a Keras optimizer does not make public about itself.

This gains no speed. Without it, tfrl knows the variables only of optimizers that it has built itself, so one
that you step yourself must be built in `build` to be restored. Nor can tfrl then refuse an
`exclude_from_weight_decay` that its copy of an optimizer would lose.
"""

import weakref
from collections.abc import Sequence

import keras

from tfrl.common.variables import Variable, call_eagerly
from tfrl.internals.switch import internals_allowed

_built_for: weakref.WeakKeyDictionary[keras.Optimizer, list[Variable]] = weakref.WeakKeyDictionary()


def build_optimizer(optimizer: keras.Optimizer, variables: Sequence[Variable]) -> None:
    """Make the optimizer's slots for `variables`, also during a trace."""
    call_eagerly(lambda: optimizer.build(variables))
    _built_for[optimizer] = list(variables)


def trained_variables(optimizer: keras.Optimizer) -> list[Variable]:
    """The variables that an optimizer was built for. The list is empty if it is not built, or they are not known."""
    if optimizer.built and internals_allowed() and hasattr(optimizer, "_trainable_variables"):
        return optimizer._trainable_variables
    return _built_for.get(optimizer, [])


def excludes_from_weight_decay(optimizer: object) -> bool:
    """Whether `exclude_from_weight_decay` is known to have been called."""
    return internals_allowed() and hasattr(optimizer, "_exclude_from_weight_decay")
