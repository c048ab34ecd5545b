"""Calling Python from within XLA on a CPU, which keeps an update in one piece around its all-reduces.

TensorFlow has no operation for this, so it goes through the C interface in `xla/ffi/api/c_api.h`.
That interface still changes, and is used only at the version whose structures are written out here.

With it, a small gradient step on two ranks is about 6 times as fast. Without it, each all-reduce is a separate
operation between two XLA programs.
"""

import ctypes
import functools
import os
import sys
import threading
from collections.abc import Callable
from ctypes import POINTER, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from types import TracebackType

import numpy as np
import tensorflow as tf

from tfrl.common.devices import has_gpu
from tfrl.internals import xla

VERSION = (0, 4)
_ELEMENTS = {tf.float32: "f32", tf.float64: "f64", tf.int32: "i32", tf.int64: "i64"}
#: Takes an array and a token. Both come out in the same memory, and the handler changes the array there.
_MODULE = """
func.func @main(%values: {array}, %token: tensor<i32>) -> ({array}, tensor<i32>) {{
  %results:2 = stablehlo.custom_call @{name}(%values, %token) {{
    api_version = 4 : i32, backend_config = {{}}, has_side_effect = true,
    output_operand_aliases = [
      #stablehlo.output_operand_alias<output_tuple_indices = [0], operand_index = 0, operand_tuple_indices = []>,
      #stablehlo.output_operand_alias<output_tuple_indices = [1], operand_index = 1, operand_tuple_indices = []>
    ]
  }} : ({array}, tensor<i32>) -> ({array}, tensor<i32>)
  return %results#0, %results#1 : {array}, tensor<i32>
}}
"""


def _structure(**fields: type) -> type[ctypes.Structure]:
    """The start of one of the interface's structures, each of which begins with its size."""
    return type("Structure", (ctypes.Structure,), {"_fields_": [("size", c_size_t), *fields.items()]})


_Version = _structure(extension=c_void_p, major=c_int, minor=c_int)
_Question = _structure(kind=c_int, next=c_void_p, answer=POINTER(_structure(version=_Version)))
_Buffer = _structure(extension=c_void_p, dtype=c_int, data=c_void_p)
_Buffers = _structure(extension=c_void_p, count=c_int64, kinds=c_void_p, buffers=POINTER(POINTER(_Buffer)))
_Frame = _structure(
    question=POINTER(_Question), api=c_void_p, context=c_void_p, stage=c_int, arguments=_Buffers, results=_Buffers
)
_Handler = ctypes.CFUNCTYPE(c_void_p, POINTER(_Frame))
_Registration = _structure(
    extension=c_void_p, name=c_char_p, name_length=c_size_t, platform=c_char_p, platform_length=c_size_t,
    earlier_stages=c_void_p * 3, execute=_Handler, record=c_void_p, traits=c_int,
)  # fmt: skip
_Api = _structure(
    extension=c_void_p, version=_Version, others=c_void_p * 4,
    register=ctypes.CFUNCTYPE(c_void_p, POINTER(_Registration)),
)  # fmt: skip


@functools.cache
def _api() -> ctypes.Structure:
    library = ctypes.CDLL(str(Path(tf.sysconfig.get_lib(), "libtensorflow_cc.so.2")))
    library.XLA_FFI_GetApi.restype = POINTER(_Api)
    return library.XLA_FFI_GetApi().contents


def is_available() -> bool:
    """Whether this TensorFlow has the interface, and computes on the CPU."""
    if not xla.is_available():
        return False
    try:
        version = _api().version
    except (OSError, AttributeError):
        return False
    return (version.major, version.minor) == VERSION and not has_gpu()


def accepts(values: tf.Tensor) -> bool:
    """Whether `call` can be given this tensor where it is being traced."""
    is_supported = values.dtype in _ELEMENTS and values.shape.is_fully_defined()
    return is_supported and xla.is_tracing_for_xla() and is_available()


@functools.cache
def end_on_failure(report: Callable[[type[BaseException], BaseException, TracebackType], None]) -> None:
    """Report an exception in a callback as to `sys.excepthook`, and end the process. XLA would not notice it.

    A `try` in the handler would miss a signal's exception, which can arise before its first line.
    """
    previous_hook = sys.unraisablehook

    def hook(failure: "sys.UnraisableHookArgs") -> None:
        if failure.exc_traceback is None or failure.exc_traceback.tb_frame.f_globals is not globals():
            return previous_hook(failure)
        try:
            report(failure.exc_type, failure.exc_value or failure.exc_type(), failure.exc_traceback)
        finally:
            os._exit(1)

    sys.unraisablehook = hook


def call(change: Callable[[np.ndarray], None], values: tf.Tensor, token: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """`values` after `change` has altered them in place, and the token, which orders one call after another.

    `change` gets a flat array. Call `end_on_failure` first.
    """
    count = values.shape.num_elements()
    name, _ = _registered(change, values.dtype, count)
    module = _MODULE.format(name=name, array=f"tensor<{count}x{_ELEMENTS[values.dtype]}>")
    flat, token = xla.call_module(module, [tf.stop_gradient(tf.reshape(values, [count])), token])
    return tf.reshape(flat, values.shape), token


@functools.cache  # which also keeps each handler alive
def _registered(change: Callable[[np.ndarray], None], dtype: tf.DType, count: int) -> tuple[str, object]:
    """The name under which XLA can call `change` on arrays of this size, and the handler itself."""
    memory = ctypes.c_char * (count * dtype.size)
    numpy_dtype = np.dtype(dtype.as_numpy_dtype)

    @_Handler
    def handler(pointer: "ctypes._Pointer[ctypes.Structure]") -> None:
        frame = pointer.contents
        if frame.question:  # XLA asks a new handler for its version
            frame.question.contents.answer.contents.version = _api().version
        else:
            _keep_thread_state(threading.get_ident())
            change(np.frombuffer(memory.from_address(frame.results.buffers[0].contents.data), numpy_dtype))

    name = f"tfrl_{id(handler)}"
    size = ctypes.sizeof(_Registration)
    if _api().register(_Registration(size, None, name.encode(), len(name), b"Host", len("Host"), execute=handler)):
        raise RuntimeError("XLA refused a callback. Set jit_compile=False to train without it.")
    return name, handler


@functools.cache
def _keep_thread_state(thread: int) -> None:
    """Python would make and drop its state of XLA's thread for each call, which costs more than an all-reduce."""
    ctypes.pythonapi.PyGILState_Ensure()
