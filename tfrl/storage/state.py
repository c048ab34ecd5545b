"""All of a trainer's state, by name. Checkpoints and synchronisation both read it here."""

import collections
import hashlib
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfrl.config.errors import NumericalError, UsageError
from tfrl.messages import notice
from tfrl.models.own import refresh
from tfrl.variables import raw, read

_NOT_PLAIN = object()


class State:
    """A trainer's attributes, but for those that are `ignored`.

    Models, variables and optimizers are found in lists, dicts and `tf.Module`s too. Numbers,
    arrays, NumPy generators and containers of those are plain data.
    """

    def __init__(self, attributes: dict[str, Any], ignored: set[str]) -> None:
        self._all, self._ignored = attributes, ignored
        self._reported: set[str] = set()

    @property
    def _attributes(self) -> dict[str, Any]:
        return {name: value for name, value in self._all.items() if name not in self._ignored}

    def models(self) -> dict[str, keras.Layer]:
        return self._found(keras.Layer)

    def optimizers(self) -> dict[str, keras.Optimizer]:
        return self._found(keras.Optimizer)

    def variables(self) -> dict[str, Any]:
        """Every variable but the optimizers', under the first name that reaches it."""
        named: dict[int, tuple[str, Any]] = {}
        for name, value in self._found((keras.Layer, keras.Variable, tf.Variable)).items():
            if isinstance(value, keras.Layer):
                for index, variable in enumerate(value.variables):
                    named.setdefault(id(raw(variable)), (f"{name}/{index}", variable))
            else:
                named.setdefault(id(raw(value)), (name, value))
        return dict(named.values())

    def name_of_optimizer(self, optimizer: keras.Optimizer) -> str:
        for name, known in self.optimizers().items():
            if known is optimizer:
                return name.replace("/", "_")
        raise UsageError("minimize got an optimizer that no checkpoint would hold. Make it an attribute in build().")

    def name_if_trainable(self, variable: tf.Variable) -> str | None:
        for name, known in self.variables().items():
            if raw(known) is variable:
                return f"self.{name.split('/')[0]} ({variable.name.removesuffix(':0')})" if known.trainable else None
        return variable.name

    def optimized(self, but_for: set[int]) -> set[int]:
        """The variables of the optimizers whose ids are not in `but_for`."""
        optimizers = [optimizer for optimizer in self.optimizers().values() if id(optimizer) not in but_for]
        return {id(raw(variable)) for optimizer in optimizers for variable in _trained_by(optimizer)}

    def check_trains(self, optimizer: keras.Optimizer, variables: Sequence[Any], loss: str) -> None:
        if {id(raw(variable)) for variable in variables} - {id(raw(known)) for known in _trained_by(optimizer)}:
            raise UsageError(f"The optimizer of {loss} belongs to other variables. Make one for each set, in build().")

    def check_owned(self, variables: Sequence[Any], loss: str) -> None:
        owned = {id(raw(variable)) for variable in self.variables().values()}
        if not variables or any(id(raw(variable)) not in owned for variable in variables):
            raise UsageError(
                f"{loss} must train variables that a checkpoint holds. Make their model an attribute in build()."
            )

    def digest(self) -> str:
        """A hash of the weights and statistics."""
        floats = (read(v) for v in self.variables().values() if raw(v).dtype.is_floating)
        return hashlib.sha256(b"".join(array.tobytes() for array in floats)).hexdigest()

    def weights(self) -> dict[str, np.ndarray]:
        weights = {name: read(variable) for name, variable in self.variables().items()}
        for name, array in weights.items():
            if array.dtype.kind == "f" and np.isnan(array).any():
                raise NumericalError(
                    f"The weight {name} is NaN, so it was not saved. The last checkpoint is untouched."
                )
        return weights

    def slots(self) -> dict[str, Any]:
        """Each optimizer's variables, and the names of those that it trains."""
        names = {id(raw(variable)): name for name, variable in self.variables().items()}
        return {
            name: {
                "trains": [names[id(raw(variable))] for variable in _trained_by(optimizer)],
                "values": [read(variable) for variable in optimizer.variables],
            }
            for name, optimizer in self.optimizers().items()
        }

    def plain(self) -> dict[str, Any]:
        """The plain data. Any attribute that a checkpoint cannot hold is named, once."""
        state = plain_state(self._attributes)
        for name, value in _walk({name: value for name, value in self._attributes.items() if name not in state}, ""):
            held = isinstance(value, keras.Layer | keras.Optimizer | keras.Variable | tf.Variable)
            if (
                not (held or callable(value) or type(value).__module__.startswith("tfrl.") or value is None)
                and name not in self._reported
            ):
                self._reported.add(name)
                notice(
                    f"Checkpoints leave out self.{name}, a {type(value).__name__}. "
                    "Keep state in variables, arrays or plain containers."
                )
        return state

    def load(self, weights: dict[str, np.ndarray], slots: dict[str, Any] | None, place: object) -> None:
        """Assign stored values, after checking that every one of them fits."""
        variables, optimizers = self.variables(), self.optimizers()

        def refuse(cause: str) -> UsageError:
            return UsageError(f"{place} is from other networks: {cause}. Construct the trainer as it was then.")

        for name in sorted(weights.keys() ^ variables.keys()) + sorted(
            slots.keys() ^ optimizers.keys() if slots else ()
        ):
            raise refuse(f"only one of them has {name}")
        pairs = [(name, variable, weights[name]) for name, variable in variables.items()]
        for name, stored in (slots or {}).items():
            optimizer = optimizers[name]
            if stored["trains"] and not optimizer.built:
                optimizer.build([variables[trained] for trained in stored["trains"]])
            if optimizer.built and not stored["trains"]:  # it was stored before its first step
                fresh = type(optimizer).from_config(optimizer.get_config())
                fresh.build(_trained_by(optimizer))
                stored["values"] += [np.asarray(slot) for slot in fresh.variables[len(stored["values"]) :]]
            if stored["trains"] and len(stored["values"]) != len(optimizer.variables):
                raise refuse(f"{name} is another kind of optimizer")
            pairs += [(name, *pair) for pair in zip(optimizer.variables, stored["values"], strict=False)]
        for name, variable, value in pairs:
            if tuple(variable.shape) != value.shape:
                raise refuse(f"{name} has shape {value.shape} there and {tuple(variable.shape)} here")
        for _, variable, value in pairs:
            variable.assign(value)
        for model in self.models().values():
            refresh(model)

    def _found(self, kinds: Any) -> dict[str, Any]:
        return {name: value for name, value in _walk(self._attributes, "") if isinstance(value, kinds)}


def _trained_by(optimizer: keras.Optimizer) -> list[Any]:
    return optimizer._trainable_variables if optimizer.built else []


def _walk(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, tf.Module):
        value = {key: inner for key, inner in vars(value).items() if not key.startswith(("_self_", "_tf_"))}
    if isinstance(value, dict | list | tuple):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _walk(inner, f"{name}/{key}" if name else str(key))
    else:
        yield name, value


def plain_state(attributes: dict[str, Any]) -> dict[str, Any]:
    """The attributes that are plain data, in a form that a checkpoint can hold."""
    return {name: data for name, value in attributes.items() if (data := _encoded(value)) is not _NOT_PLAIN}


def load_plain_state(owner: Any, state: dict[str, Any]) -> None:
    for name, data in state.items():
        value, current = _decoded(data), vars(owner).get(name)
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
    if isinstance(value, dict):
        value = dict(value)
    if type(value) not in (list, tuple, set, dict, collections.deque):
        return _NOT_PLAIN
    items = [_encoded(item) for item in (value.items() if isinstance(value, dict) else value)]
    if any(item is _NOT_PLAIN for item in items):
        return _NOT_PLAIN
    return ["deque", [items, value.maxlen]] if isinstance(value, collections.deque) else [type(value).__name__, items]


def _decoded(data: Any) -> Any:
    match data:
        case ["scalar", array]:
            return array[()]
        case ["tensor", array]:
            return tf.constant(array)
        case ["generator", state]:
            bits = getattr(np.random, state["bit_generator"])()
            bits.state = state
            return np.random.Generator(bits)
        case ["deque", [items, limit]]:
            return collections.deque(map(_decoded, items), limit)
        case [kind, items]:
            return {"list": list, "tuple": tuple, "set": set, "dict": dict}[kind](map(_decoded, items))
    return data
