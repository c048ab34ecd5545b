"""Making, reading and writing variables."""

import concurrent.futures
from collections.abc import Callable
from typing import TypeAlias, TypeVar

import keras
import numpy as np
import numpy.typing as npt
import tensorflow as tf

Variable: TypeAlias = keras.Variable | tf.Variable
T = TypeVar("T")


def call_eagerly(function: Callable[[], T]) -> T:
    """Call `function` outside any trace, so that it can make variables.

    A trace belongs to its thread. Under `tf.init_scope`, `tf.function` would notice the new variables, and
    trace everything a second time.
    """
    if tf.executing_eagerly():
        return function()
    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        return thread.submit(function).result()


def as_tf_variable(variable: Variable) -> tf.Variable:
    """The TensorFlow variable within a Keras one."""
    return variable.value if isinstance(variable, keras.Variable) else variable


def variable_id(variable: Variable) -> int:
    """An identity that is the same for a Keras variable and the TensorFlow variable within it."""
    return id(as_tf_variable(variable))


def read(variable: Variable) -> np.ndarray:
    """A copy of a variable's value. This is several times quicker than `variable.numpy()`."""
    variable = as_tf_variable(variable)
    return np.asarray(tf.raw_ops.ReadVariableOp(resource=variable.handle, dtype=variable.dtype).numpy())


def write(variable: Variable, value: npt.ArrayLike) -> None:
    """Assign a value. This is several times quicker than `variable.assign`."""
    variable = as_tf_variable(variable)
    array = np.array(value, variable.dtype.as_numpy_dtype)  # a copy, since the variable may keep its memory
    tf.raw_ops.AssignVariableOp(resource=variable.handle, value=array, validate_shape=True)
