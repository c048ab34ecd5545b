"""Names for the kinds of values that parts pass to each other."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

if TYPE_CHECKING:  # the commands check their arguments before TensorFlow is imported
    import tensorflow as tf

#: An array or a tensor, or dicts and tuples of them, nested as an observation or action space is.
Nested: TypeAlias = Any
#: Whatever JSON can hold.
Json: TypeAlias = Any
#: Whatever a checkpoint can hold: JSON values and NumPy arrays, in lists and in dicts with text keys.
State: TypeAlias = Any
#: What an environment's `step` and `reset` return last.
Info: TypeAlias = dict[str, Any]

#: One array for each part of an observation or an action, in order.
Arrays: TypeAlias = list[np.ndarray]
NamedArrays: TypeAlias = dict[str, np.ndarray]
#: Maps a batch of observations, as the list of their parts, to the noise that the agent acts with.
NoiseSource: TypeAlias = Callable[[Arrays], np.ndarray]
#: A NumPy array in Python, and a tensor in compiled code.
Array: TypeAlias = "np.ndarray | tf.Tensor"
Scalar: TypeAlias = "float | np.number | np.ndarray | tf.Tensor"
#: Scalars to log, by name.
Metrics: TypeAlias = dict[str, Scalar]
#: The inputs or the outputs of a signature, by name.
Tensors: TypeAlias = dict[str, "tf.Tensor"]
