"""Compiling updates, and explaining what cannot be compiled."""

import contextlib
import functools
import os
import re
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar, cast

import keras
import numpy as np
import tensorflow as tf

import tfrl
from tfrl.common.errors import UsageError
from tfrl.data.batches import Random
from tfrl.distributed.communicator import Communicator
from tfrl.distributed.startup import collection_paused, is_tested_release
from tfrl.learning.frozen import FrozenAttributes
from tfrl.learning.schedule import schedule

Function = TypeVar("Function", bound=Callable[..., Any])
#: What TensorFlow says when Python or NumPy wants the value of a tensor that is only being traced.
_NEEDS_A_VALUE = (
    "symbolic tf.tensor",
    "symbolic `tf.tensor`",
    "symbolictensor",
    "eager execution is enabled",
    "'tensor' object cannot be interpreted",
)


class Compiler:
    """An update is one `tf.function`, made of kernels joined by sums over ranks.

    Where it can be, all of it is XLA. Otherwise each kernel is, and the outer function is a plain graph.
    """

    def __init__(self, xla: bool, eager: bool, communicator: Communicator, depth_first: bool) -> None:
        self.xla, self.eager, self._ranks = xla and not eager, eager, communicator.size
        self.all_xla, self._depth_first = self.xla and communicator.works_in_xla, depth_first
        self.functions: dict[Any, Any] = {}

    def call(self, method: Callable[..., Any], owner: Any, arguments: Any) -> Any:
        """Run `method(owner, *args, **kwargs)` compiled, where `arguments` is `(args, kwargs)`."""
        if not tf.executing_eagerly():
            return method(owner, *arguments[0], **arguments[1])
        leaves = tf.nest.flatten(arguments)
        tensors = [_tensor(leaf) for leaf in leaves if _varies(leaf)]
        # Shapes and Python values select the trace. Dispatching here is much quicker than tf.function's way.
        fixed = [... if _varies(leaf) else id(leaf) if isinstance(leaf, tf.Variable) else leaf for leaf in leaves]
        key = (method, _skeleton(arguments), *fixed, *[(tuple(tensor.shape), tensor.dtype) for tensor in tensors])

        def run(*values: tf.Tensor) -> Any:
            supply = iter(values)
            refilled = [_rewrapped(leaf, next(supply)) if _varies(leaf) else leaf for leaf in leaves]
            args, kwargs = tf.nest.pack_sequence_as(arguments, refilled)
            with explained(method.__name__):
                return method(owner, *args, **kwargs)

        if self.eager:
            return run(*tensors)
        if key in self.functions:
            function, frozen = self.functions[key]
            frozen.check(owner)
            # The key vouches for the arguments, so a call's own checks, which cost twice the launch, are left out.
            return function._call_flat(tensors, function.captured_inputs) if is_tested_release() else function(*tensors)
        frozen = FrozenAttributes()
        with collection_paused(), schedule(self._depth_first and self.xla), frozen.watching(owner):
            function, result = self._first_call(run, tensors)
        self.functions[key] = function, frozen
        leaves = arguments = None  # the trace keeps `run`, which must not keep the first batch
        return result

    def _first_call(self, run: Callable[..., Any], tensors: list[tf.Tensor]) -> tuple[Any, Any]:
        """The traced function, and its result."""
        function = tf.function(run, jit_compile=self.all_xla, autograph=False).get_concrete_function(*tensors)
        try:
            return function, function(*tensors)
        except tf.errors.OpError as error:
            if self.all_xla and self._ranks > 1:
                # XLA refused it before anything ran. Kernels make the same sums, so no other rank needs to know.
                self.all_xla = False
                return self._first_call(run, tensors)
            if not (lacking := re.search(r"unsupported operations .* on XLA_\w+: (\w+)", error.message)):
                raise
            raise UsageError(
                f"A hook or a layer uses {lacking[1]}, which XLA cannot compile. Set jit_compile=False."
            ) from None

    def kernel(self, function: Callable[[], Any]) -> Any:
        """Run a part of an update that involves no other rank."""
        if self.all_xla or not self.xla or tf.executing_eagerly():
            return function()
        return tf.function(function, jit_compile=True, autograph=False)()


def compiled(method: Function) -> Function:
    """Compile a trainer's method as its updates are: for XLA and MPI, unless `run_eagerly` is set.

    Arrays, tensors and Python floats may change between calls. Any other change, such as in an
    array's shape or an int, compiles it again.
    """

    @functools.wraps(method)
    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        return self._compiler.call(method, self, (args, kwargs))

    return cast(Function, call)


@contextlib.contextmanager
def explained(hook: str) -> Iterator[None]:
    """Turn TensorFlow's errors about Python code in a trace into one that names the hook."""
    try:
        yield
    except (TypeError, AttributeError, NotImplementedError, RuntimeError) as error:
        if tf.executing_eagerly() or not any(phrase in str(error).lower() for phrase in _NEEDS_A_VALUE):
            raise
        raise UsageError(
            f"{hook} is compiled, so its tensors have no values for Python or NumPy. {_users_line(error)} raised "
            f"{type(error).__name__}: {' '.join(str(error).split())[:300]} Use TensorFlow operations such as tf.where "
            "and tf.while_loop, or set run_eagerly=True to run the hook as plain Python."
        ) from error


def _users_line(error: Exception) -> str:
    """The innermost line of the traceback that is not in a library."""
    libraries = tuple(str(Path(module.__file__ or "").parent) + os.sep for module in (tf, keras, np, tfrl))
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(libraries)]
    frames = [frame for frame in frames if frame.filename != contextlib.__file__]
    return f"`{frames[-1].line}` ({frames[-1].filename}, line {frames[-1].lineno})" if frames else "It"


def _skeleton(value: Any) -> Any:
    """The keys and lengths of a nested value."""
    if isinstance(value, dict):
        return tuple((key, _skeleton(item)) for key, item in sorted(value.items()))
    return tuple(map(_skeleton, value)) if isinstance(value, tuple | list) else None


def _varies(leaf: Any) -> bool:
    return isinstance(leaf, np.ndarray | np.generic | float | tf.Tensor | Random)


def _tensor(leaf: Any) -> tf.Tensor:
    return leaf if isinstance(leaf, tf.Tensor) else tf.constant(leaf.split() if isinstance(leaf, Random) else leaf)


def _rewrapped(leaf: Any, tensor: tf.Tensor) -> Any:
    return Random(tensor) if isinstance(leaf, Random) else tensor
