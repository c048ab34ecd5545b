"""TensorFlow's own bindings of XLA. Only `xla_callback` needs them, and it states what they gain."""

import functools
import importlib
from types import ModuleType

import tensorflow as tf

from tfrl.internals.switch import internals_allowed


def is_available() -> bool:
    return internals_allowed() and _has_bindings()


def is_tracing_for_xla() -> bool:
    """Whether what is being traced now will be compiled by XLA. Without the bindings, this is false."""
    return is_available() and tf.__internal__.get_enclosing_xla_context() is not None


def call_module(module: str, inputs: list[tf.Tensor]) -> list[tf.Tensor]:
    """Run a StableHLO module on the CPU. Its results must have the shapes and dtypes of its `inputs`."""
    dtypes = [tensor.dtype for tensor in inputs]
    shapes = [tensor.shape.as_list() for tensor in inputs]
    return _operations().call_module(inputs, version=9, module=module, Tout=dtypes, Sout=shapes, platforms=["CPU"])


def _operations() -> ModuleType:
    return importlib.import_module("tensorflow.compiler.tf2xla.python.xla")


@functools.cache
def _has_bindings() -> bool:
    try:
        needed = [_operations().call_module, tf.__internal__.get_enclosing_xla_context]
    except (ImportError, AttributeError):
        return False
    return all(map(callable, needed))
