"""Python values that a trace keeps as they were, and noticing when they change."""

import contextlib
import contextvars
import copy
import inspect
from collections.abc import Iterable, Iterator

import keras
import numpy as np
import tensorflow as tf

from tfrl.common.errors import UsageError
from tfrl.models.user_models import layers_of

_NUMBERS = (bool, int, float, np.number, np.ndarray)
#: The object whose method is being traced, and the numeric attributes that have been read from it.
_reads: contextvars.ContextVar[tuple[object, dict[str, object]] | None] = contextvars.ContextVar("reads", default=None)


def note_read(owner: object, name: str, value: object) -> None:
    watch = _reads.get()
    if watch and watch[0] is owner and name not in watch[1] and _is_numeric(value) and not tf.executing_eagerly():
        watch[1][name] = copy.deepcopy(value)


class FrozenAttributes:
    """The numbers, such as `self.steps`, that a compiled method read from its owner while it was traced."""

    def __init__(self) -> None:
        self._values: dict[str, object] = {}

    @contextlib.contextmanager
    def watching(self, owner: object) -> Iterator[None]:
        reads: dict[str, object] = {}
        token = _reads.set((owner, reads))
        try:
            yield
        finally:
            _reads.reset(token)
        # One that the trace itself changed, such as a count of traces, is no input.
        self._values = {name: value for name, value in reads.items() if _same(value, getattr(owner, name))}

    def check(self, owner: object) -> None:
        for name, value in self._values.items():
            if not _same(value, getattr(owner, name)):
                raise UsageError(
                    f"A compiled hook reads self.{name}, which has changed, but the hook still has its first value. "
                    "Use batch.progress, or keep the value in a tf.Variable made in build() and assign to that."
                )


class KerasOptions:
    """The options of some layers and optimizers now, such as `trainable`, a dropout rate or a schedule."""

    def __init__(self, models: Iterable[keras.Layer], optimizers: Iterable[keras.Optimizer]) -> None:
        layers = {id(layer): layer for model in models for layer in layers_of(model)}.values()
        self._optimizers = list(optimizers)
        options = [(owner, name) for owner in (*layers, *self._optimizers) for name in _option_names(owner)]
        weights = {id(weight): weight for layer in layers for weight in layer.weights}.values()
        options += [(owner, "trainable") for owner in (*layers, *weights)]
        self._options = [(owner, name, getattr(owner, name)) for owner, name in options]
        self._rates = self._current_rates()

    def changed(self) -> str | None:
        """The name of an option that has changed, if any has."""
        for owner, name, value in self._options:
            if (now := getattr(owner, name)) is not value and (tf.is_tensor(now) or not _same(now, value)):
                return f"{type(owner).__name__}.{name}"
        same_rates = all(now is before for now, before in zip(self._current_rates(), self._rates, strict=True))
        return None if same_rates else "learning_rate"

    def _current_rates(self) -> list[object]:
        """Each optimizer's rate variable or schedule. Its public `learning_rate` would evaluate a schedule."""
        return [getattr(each, "inner_optimizer", each)._learning_rate for each in self._optimizers]


def _option_names(owner: object) -> list[str]:
    """Its plain attributes that a constructor takes. Any others may be what a `call` keeps for itself."""
    names = _constructor_parameters(type(owner)) | {"float64_parts"}
    plain = (bool, int, float, frozenset, type(None), tf.Tensor)
    return [name for name, value in vars(owner).items() if name in names and isinstance(value, plain)]


def _constructor_parameters(kind: type) -> set[str]:
    constructors = [vars(ancestor)["__init__"] for ancestor in kind.__mro__[:-1] if "__init__" in vars(ancestor)]
    return {name for constructor in constructors for name in inspect.signature(constructor).parameters}


def _is_numeric(value: object) -> bool:
    """Whether `value` is a number or an array, or a container of nothing else."""
    if isinstance(value, dict | list | tuple):
        items = value.values() if isinstance(value, dict) else value
        return bool(value) and all(map(_is_numeric, items))
    return isinstance(value, _NUMBERS)


def _same(first: object, second: object) -> bool:
    if isinstance(first, dict) and isinstance(second, dict):
        return _same(list(first.values()), list(second.values()))
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return len(first) == len(second) and all(map(_same, first, second))
    return first is second or bool(np.array_equal(first, second))  # type: ignore[arg-type]
