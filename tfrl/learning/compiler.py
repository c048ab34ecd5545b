"""Compiling updates."""

import dataclasses
import re
from collections.abc import Callable, Hashable
from typing import NamedTuple, TypeVar, cast

import numpy as np
import tensorflow as tf

from tfrl.common.errors import UsageError
from tfrl.common.garbage import garbage_collection_paused
from tfrl.distributed.communicator import Communicator
from tfrl.learning.background import Background, Call
from tfrl.learning.hook_errors import explain_trace_errors
from tfrl.learning.traced_constants import TracedConstants
from tfrl.ops.random import Random

T = TypeVar("T")


class _Trace(NamedTuple):
    function: tf.types.experimental.ConcreteFunction
    constants_read: TracedConstants
    variable_ids: frozenset[int]


class Compiler:
    """An update is one `tf.function`, made of parts that run `on_this_rank`, joined by sums over ranks.

    Where it can be, all of it is one XLA program. Otherwise each of those parts is, within a plain graph.
    """

    def __init__(self, use_xla: bool, run_eagerly: bool, ranks: Communicator) -> None:
        self._run_eagerly = run_eagerly
        self._use_xla = use_xla and not run_eagerly
        self._rank_count = ranks.size
        self.is_one_program = self._use_xla and ranks.works_in_xla
        self._traces: dict[Hashable, _Trace] = {}
        self.background = Background()

    def call(self, function: Callable[..., T], args: tuple[object, ...], kwargs: dict[str, object]) -> T:
        """Run `function(*args, **kwargs)` compiled. Within a trace, just call it."""
        if not tf.executing_eagerly():
            return function(*args, **kwargs)
        arguments = (args, kwargs)
        leaves = tf.nest.flatten(arguments)
        tensors = [_as_tensor(leaf) for leaf in leaves if _is_input(leaf)]
        # A trace lives on, and must not keep its first batch alive.
        placeholders = [_Input(isinstance(leaf, Random)) if _is_input(leaf) else leaf for leaf in leaves]
        # Shapes and Python values select the trace. Looking it up here is much quicker than in tf.function.
        constants = [id(leaf) if isinstance(leaf, tf.Variable) else leaf for leaf in placeholders]
        signature = [(tuple(tensor.shape), tensor.dtype) for tensor in tensors]
        key = (function, _structure(arguments), *constants, *signature)
        if trace := self._traces.get(key):
            trace.constants_read.check()
            return cast(T, self.background.run(Call(trace.function, tensors, trace.variable_ids)))

        self.background.wait()
        of_tensors = _as_function_of_tensors(function, tf.nest.pack_sequence_as(arguments, placeholders))
        if self._run_eagerly:
            return of_tensors(*tensors)
        constants_read = TracedConstants()
        with garbage_collection_paused(), constants_read.watching():
            traced, result = self._first_call(of_tensors, tensors)
        self._traces[key] = _Trace(traced, constants_read, frozenset(map(id, traced.variables)))
        return result

    def on_this_rank(self, function: Callable[[], T]) -> T:
        """Run a part of an update that involves no other rank."""
        if self.is_one_program or not self._use_xla or tf.executing_eagerly():
            return function()
        return cast(T, tf.function(function, jit_compile=True, autograph=False)())

    def forget_traces(self) -> None:
        self.background.wait()
        self._traces.clear()

    def _first_call(
        self, function: Callable[..., T], tensors: list[tf.Tensor]
    ) -> tuple[tf.types.experimental.ConcreteFunction, T]:
        """The traced function, and its result."""
        traced = tf.function(function, jit_compile=self.is_one_program, autograph=False).get_concrete_function(*tensors)
        try:
            return traced, traced(*tensors)
        except tf.errors.OpError as error:
            if self.is_one_program and self._rank_count > 1:
                # XLA refused it before anything ran. Separate parts make the same sums, so no other rank need know.
                self.is_one_program = False
                return self._first_call(function, tensors)
            unsupported = re.search(r"unsupported operations .* on XLA_\w+: (?P<operation>\w+)", error.message)
            if not unsupported:
                raise
            raise UsageError(
                f"A hook or a layer uses {unsupported['operation']}, which XLA cannot compile. Set jit_compile=False."
            ) from None


@dataclasses.dataclass(frozen=True)
class _Input:
    """Stands for an argument that a trace gets as a tensor."""

    is_random: bool


def _as_function_of_tensors(function: Callable[..., T], arguments: object) -> Callable[..., T]:
    """`function`, taking a tensor for each `_Input` within its `arguments`, which are `(args, kwargs)`."""

    def of_tensors(*tensors: tf.Tensor) -> T:
        remaining = iter(tensors)

        def fill(leaf: object) -> object:
            if not isinstance(leaf, _Input):
                return leaf
            return Random(next(remaining)) if leaf.is_random else next(remaining)

        args, kwargs = tf.nest.map_structure(fill, arguments)
        with explain_trace_errors(function.__name__):
            return function(*args, **kwargs)

    return of_tensors


def _structure(value: object) -> Hashable:
    """The keys and lengths of a nested value."""
    if isinstance(value, dict):
        return tuple((key, _structure(value[key])) for key in sorted(value))
    if isinstance(value, tuple | list):
        return tuple(map(_structure, value))
    return None


def _is_input(leaf: object) -> bool:
    """Whether an argument can change from call to call without a new trace."""
    return isinstance(leaf, np.ndarray | np.generic | float | tf.Tensor | Random)


def _as_tensor(leaf: object) -> tf.Tensor:
    if isinstance(leaf, Random):
        return tf.constant(leaf.split())
    return leaf if isinstance(leaf, tf.Tensor) else tf.constant(leaf)
