"""Checking what hooks return, and explaining what goes wrong in a traced one."""

import contextlib
import os
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeAlias

import keras
import numpy as np
import tensorflow as tf

from tfrl.common.errors import UsageError
from tfrl.common.types import Metrics

#: Computes a scalar loss, or a scalar loss and metrics.
LossFunction: TypeAlias = Callable[[], tf.Tensor | tuple[tf.Tensor, Metrics]]
#: What TensorFlow says when Python or NumPy wants the value of a tensor that is only being traced.
_NEEDS_A_VALUE = (
    "symbolic tf.tensor",
    "symbolic `tf.tensor`",
    "symbolictensor",
    "eager execution is enabled",
    "'tensor' object cannot be interpreted",
)


def evaluate_loss(name: str, loss_function: LossFunction) -> tuple[tf.Tensor, Metrics]:
    """Call a loss, and check what it returns."""
    with explain_trace_errors(name):
        result = loss_function()
    loss, metrics = result if isinstance(result, tuple) and len(result) == 2 else (result, {})
    if not isinstance(metrics, dict) or not tf.is_tensor(loss):
        raise UsageError(f"{name} must return a scalar tensor and a dict of metrics, not {type(result).__name__}.")
    loss = tf.cast(loss, tf.float32)
    if loss.shape.rank != 0:
        raise UsageError(f"{name} must be a scalar, and has shape {loss.shape}. Average it with batch.mean(...).")
    return loss, metrics


@contextlib.contextmanager
def explain_trace_errors(hook: str) -> Iterator[None]:
    """Turn TensorFlow's errors about Python code in a trace into one that names the hook."""
    try:
        yield
    except (TypeError, AttributeError, NotImplementedError, RuntimeError) as error:
        if tf.executing_eagerly() or not any(phrase in str(error).lower() for phrase in _NEEDS_A_VALUE):
            raise
        message = " ".join(str(error).split())[:300]
        raise UsageError(
            f"{hook} is compiled, so its tensors have no values for Python or NumPy. {_users_line(error)} raised "
            f"{type(error).__name__}: {message} Use TensorFlow operations such as tf.where "
            "and tf.while_loop, or set run_eagerly=True to run the hook as plain Python."
        ) from error


def _users_line(error: Exception) -> str:
    """The innermost line of the traceback that is not in a library."""
    folders = [Path(module.__file__ or "").parent for module in (tf, keras, np)] + [Path(__file__).parents[1]]
    libraries = (contextlib.__file__, *(f"{folder}{os.sep}" for folder in folders))
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if not frame.filename.startswith(libraries):
            return f"`{frame.line}` ({frame.filename}, line {frame.lineno})"
    return "It"
