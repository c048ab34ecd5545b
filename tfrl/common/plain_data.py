"""Attributes that are plain data, or that have `state` and `load_state` methods, in a form that a checkpoint holds."""

import collections
import inspect
import sys
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfrl.common.errors import UsageError
from tfrl.common.messages import notice

_NOT_PLAIN = object()
_BIT_GENERATORS = ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")
#: What checkpoints hold as weights and slots.
TRACKED = (keras.Layer, keras.Optimizer, keras.Variable, tf.Variable)


def walk(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Everything within nested containers and `tf.Module`s, by its path."""
    if isinstance(value, tf.Module):
        value = {key: inner for key, inner in vars(value).items() if not key.startswith(("_self_", "_tf_"))}
    if isinstance(value, dict | list | tuple):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from walk(inner, f"{name}/{key}" if name else str(key))
    else:
        yield name, value


def unsaved(attributes: dict[str, Any], tracked: tuple[type, ...] = ()) -> dict[str, str]:
    """The path and type of each value that neither `plain_state` nor the saving of `tracked` types holds."""
    state = plain_state(attributes)
    rest = {name: value for name, value in attributes.items() if name not in state}
    return {
        path: type(value).__name__
        for path, value in walk(rest)
        if not (value is None or isinstance(value, tracked) or _is_stateless_code(value))
        and not path.endswith(("/_name", "/_name_scope", "/_scope_name"))  # a tf.Module's own
    }


def name_unsaved(owner: str, left_out: dict[str, str]) -> None:
    for path, kind in left_out.items():
        notice(
            f"Checkpoints leave out {owner}.{path}, a {kind}. If it has state, keep that in variables, arrays or "
            "plain containers, or give it state() and load_state(state) methods."
        )


def _is_stateless_code(value: Any) -> bool:
    """A class, a module, a method, or a function that its module holds. A closure or a callable object may not be."""
    if inspect.isclass(value) or inspect.ismodule(value) or inspect.isbuiltin(value) or inspect.ismethod(value):
        return True
    module = sys.modules.get(getattr(value, "__module__", None) or "")
    return isinstance(value, np.ufunc) or getattr(module, getattr(value, "__name__", ""), None) is value


def _is_stateful(value: Any) -> bool:
    return not inspect.isclass(value) and all(callable(getattr(value, name, None)) for name in ("state", "load_state"))


def plain_state(attributes: dict[str, Any]) -> dict[str, Any]:
    """The attributes that are plain data, in a form that a checkpoint can hold."""
    return {name: data for name, value in attributes.items() if (data := _encoded(value)) is not _NOT_PLAIN}


def load_plain_state(owner: Any, state: dict[str, Any]) -> None:
    for name, data in state.items():
        current = vars(owner).get(name)
        value = _decoded(data, current)
        if isinstance(value, dict) and isinstance(current, dict):  # a Counter or a defaultdict stays one
            current.clear()
            current.update(value)
        else:
            vars(owner)[name] = value


def _encoded(value: Any) -> Any:
    """Numbers, text and arrays stand for themselves, and anything else is a `[kind, contents]` list."""
    if isinstance(value, np.ndarray | np.generic):
        return (
            _NOT_PLAIN
            if value.dtype.hasobject
            else value
            if isinstance(value, np.ndarray)
            else ["scalar", np.asarray(value)]
        )
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, tf.Tensor) and hasattr(value, "numpy"):
        return ["tensor", np.asarray(value)]
    if isinstance(value, np.random.Generator):
        return ["generator", value.bit_generator.state]
    if _is_stateful(value):
        contents = _encoded(value.state())
        return _NOT_PLAIN if contents is _NOT_PLAIN else ["stateful", contents]
    if isinstance(value, dict):
        value = dict(value)
    if type(value) not in (list, tuple, set, dict, collections.deque):
        return _NOT_PLAIN
    items = [_encoded(item) for item in (value.items() if isinstance(value, dict) else value)]
    if any(item is _NOT_PLAIN for item in items):
        return _NOT_PLAIN
    return ["deque", [items, value.maxlen]] if isinstance(value, collections.deque) else [type(value).__name__, items]


def _decoded(data: Any, current: Any = None) -> Any:
    """The value that `data` stands for. An object with state takes it on where it is, within `current`."""
    if not isinstance(data, list):  # an array would match the patterns below
        return data
    match data:
        case ["stateful", contents]:
            if not _is_stateful(current):
                raise UsageError("The checkpoint holds an object that this trainer lacks. Make it in build().")
            current.load_state(_decoded(contents))
            return current
        case ["dict", items] if isinstance(current, dict):
            pairs = [(_decoded(key), item) for _, (key, item) in items]
            return {key: _decoded(item, current.get(key)) for key, item in pairs}
        case ["list" | "tuple" as kind, items] if isinstance(current, list | tuple) and len(current) == len(items):
            return (list if kind == "list" else tuple)(map(_decoded, items, current))
        case ["scalar", array]:
            return array[()]
        case ["tensor", array]:
            return tf.constant(array)
        case ["generator", state]:
            if state["bit_generator"] not in _BIT_GENERATORS:
                raise UsageError(f"The checkpoint names {state['bit_generator']!r}, which is no generator of NumPy's.")
            bits = getattr(np.random, state["bit_generator"])()
            bits.state = state
            return np.random.Generator(bits)
        case ["deque", [items, limit]]:
            return collections.deque(map(_decoded, items), limit)
        case [kind, items]:
            return {"list": list, "tuple": tuple, "set": set, "dict": dict}[kind](map(_decoded, items))
    raise UsageError("The checkpoint holds an attribute in a form that tfrl does not write.")
