"""Saving the attributes of users' objects: plain data, and objects with `state` and `load_state` methods."""

import collections
import inspect
import sys
from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from tfrl.common.containers import walk
from tfrl.common.errors import UsageError
from tfrl.common.messages import notice
from tfrl.common.stateful import Stateless, is_stateful
from tfrl.common.types import State

_BIT_GENERATORS = ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")
_CONTAINERS = {"list": list, "tuple": tuple, "set": set, "dict": dict}


class _NotPlain(Exception):
    """A value is, or holds, something that a checkpoint cannot."""


def plain_state(attributes: Mapping[str, object]) -> dict[str, State]:
    """The attributes that are plain data, in a form that a checkpoint can hold."""
    state = {}
    for name, value in attributes.items():
        try:
            state[name] = _encode(value)
        except _NotPlain:
            continue
    return state


def load_plain_state(attributes: dict[str, object], state: Mapping[str, State]) -> None:
    """Put what `plain_state` returned into `attributes`, which is usually `vars(...)` of an object."""
    for name, data in state.items():
        current = attributes.get(name)
        value = _decode(data, current)
        if isinstance(value, dict) and isinstance(current, dict):  # a Counter or a defaultdict stays one
            current.clear()
            current.update(value)
        else:
            attributes[name] = value


def find_unsaved(attributes: Mapping[str, object], saved_types: tuple[type, ...] = ()) -> dict[str, str]:
    """The path and the type's name of each value that may have state, and is neither plain nor of `saved_types`."""
    saved = plain_state(attributes)
    others = {name: value for name, value in attributes.items() if name not in saved}
    return {
        path: type(value).__name__
        for path, value in walk(others)
        if not isinstance(value, saved_types) and not _has_no_state(value)
    }


def warn_of_unsaved(owner: str, unsaved: Mapping[str, str]) -> None:
    for path, type_name in unsaved.items():
        notice(
            f"Checkpoints leave out {owner}.{path}, a {type_name}. If it has state, keep that in variables, arrays or "
            "plain containers, or give it state() and load_state(state) methods."
        )


def _has_no_state(value: object) -> bool:
    """Classes, modules, methods and module-level functions have none. A closure or a callable object may have."""
    if value is None or isinstance(value, Stateless | np.ufunc):
        return True
    if inspect.isclass(value) or inspect.ismodule(value) or inspect.isbuiltin(value) or inspect.ismethod(value):
        return True
    module = sys.modules.get(getattr(value, "__module__", None) or "")
    return getattr(module, getattr(value, "__name__", ""), None) is value


def _encode(value: object) -> State:
    """Numbers, text and arrays stand for themselves. Anything else becomes a `[kind, contents]` list."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype.hasobject:
        raise _NotPlain
    if value is None or type(value) in (bool, int, float, str) or isinstance(value, np.ndarray):
        return value
    if isinstance(value, np.generic):
        return ["scalar", np.asarray(value)]
    if isinstance(value, tf.Tensor) and not tf.is_symbolic_tensor(value):
        return ["tensor", np.asarray(value)]
    if isinstance(value, np.random.Generator):
        return ["generator", value.bit_generator.state]
    if is_stateful(value):
        return ["stateful", _encode(value.state())]
    if isinstance(value, dict):
        return ["dict", [_encode(pair) for pair in value.items()]]
    if type(value) is collections.deque:
        return ["deque", [[_encode(item) for item in value], value.maxlen]]
    if type(value) is list or type(value) is tuple or type(value) is set:
        return [type(value).__name__, [_encode(item) for item in value]]
    raise _NotPlain


def _decode(data: State, current: object = None) -> object:
    """The value that `data` stands for. Stateful objects within the `current` value load their state in place."""
    if not isinstance(data, list):  # an array would match the patterns below
        return data
    match data:
        case ["stateful", contents]:
            if not is_stateful(current):
                raise UsageError("The checkpoint holds an object that this trainer lacks. Make it in build().")
            current.load_state(_decode(contents))
            return current
        case ["dict", items] if isinstance(current, dict):
            encoded = {_decode(key): item for _, (key, item) in items}
            return {key: _decode(item, current.get(key)) for key, item in encoded.items()}
        case ["list" | "tuple" as kind, items] if isinstance(current, list | tuple) and len(current) == len(items):
            return _CONTAINERS[kind](map(_decode, items, current))
        case ["scalar", array]:
            return array[()]
        case ["tensor", array]:
            return tf.constant(array)
        case ["generator", state]:
            return _restored_generator(state)
        case ["deque", [items, max_length]]:
            return collections.deque(map(_decode, items), max_length)
        case [kind, items] if kind in _CONTAINERS:
            return _CONTAINERS[kind](map(_decode, items))
    raise UsageError("The checkpoint holds an attribute in a form that tfrl does not write.")


def _restored_generator(state: State) -> np.random.Generator:
    if state["bit_generator"] not in _BIT_GENERATORS:
        raise UsageError(f"The checkpoint names {state['bit_generator']!r}, which is no generator of NumPy's.")
    bit_generator = getattr(np.random, state["bit_generator"])()
    bit_generator.state = state
    return np.random.Generator(bit_generator)
