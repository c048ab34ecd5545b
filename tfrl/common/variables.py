"""Making, reading and writing variables, at a fraction of the cost of the usual ways."""

import contextlib
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf


@contextlib.contextmanager
def outside_the_trace() -> Iterator[None]:
    """Make variables during a trace without `tf.function` noticing, since then it would trace a second time."""
    unnoticed = {"experimental_enable_variable_lifting": False}
    with tf.init_scope(), tf.variable_creator_scope(lambda create, **options: create(**options | unnoticed)):
        yield


def raw(variable: Any) -> tf.Variable:
    """The TensorFlow variable within a Keras one."""
    return variable.value if isinstance(variable, keras.Variable) else variable


def read(variable: Any) -> np.ndarray:
    """A copy of a variable's value."""
    variable = raw(variable)
    return np.asarray(tf.raw_ops.ReadVariableOp(resource=variable.handle, dtype=variable.dtype).numpy())


def write(variable: Any, value: Any) -> None:
    variable = raw(variable)
    array = np.array(value, variable.dtype.as_numpy_dtype)  # a copy, since the variable may keep its memory
    tf.raw_ops.AssignVariableOp(resource=variable.handle, value=array, validate_shape=True)
