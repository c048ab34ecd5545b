"""Dropping traced functions when an option of a layer or an optimizer changes, since a trace would keep the old one."""

import functools
import inspect
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import keras
import tensorflow as tf

from tfrl.common.messages import notice
from tfrl.learning.inventory import Inventory
from tfrl.learning.traced_constants import are_equal
from tfrl.models.layers import layers_of

T = TypeVar("T")
#: After so many changes, the user is told what they cost.
CHANGES_BEFORE_WARNING = 4


class Traces:
    """Watches the options of everything in an inventory, such as `trainable`, a dropout rate or a schedule."""

    def __init__(self, inventory: Inventory, warn: bool) -> None:
        self._inventory = inventory
        self._warn = warn
        self._changes = 0
        self._on_forget: list[Callable[[], None]] = []
        self._note_options()

    def on_forget(self, forget: Callable[[], None]) -> None:
        """Have `forget` called whenever traces must be dropped."""
        self._on_forget.append(forget)

    def cached(self, make: Callable[[], T]) -> Callable[[], T]:
        """A function that returns what `make` returned, and calls it again whenever that is out of date."""
        remembered = functools.cache(make)
        self.on_forget(remembered.cache_clear)

        def current() -> T:
            self.forget_if_stale()
            return remembered()

        return current

    def forget(self) -> None:
        """Have everything traced again, with what layers and optimizers hold now."""
        for forget in self._on_forget:
            forget()
        self._note_options()

    def forget_if_stale(self) -> None:
        if option := self._changed_option():
            self.forget()
            self._changes += 1
            if self._warn and self._changes == CHANGES_BEFORE_WARNING:
                notice(f"Each change of an option such as {option} compiles the update again, which is slow.")

    def _note_options(self) -> None:
        layers = layers_of(*self._inventory.models.values())
        weights = {id(weight): weight for layer in layers for weight in layer.weights}.values()
        optimizers = list(self._inventory.optimizers.values())
        self._options = [_Option.of(owner, name) for owner in (*layers, *optimizers) for name in _option_names(owner)]
        self._options += [_Option.of(owner, "trainable") for owner in (*layers, *weights)]
        self._schedules = [(optimizer, _schedules_of(optimizer)) for optimizer in optimizers]

    def _changed_option(self) -> str | None:
        for owner, name, value in self._options:
            now = getattr(owner, name)
            if now is not value and (tf.is_tensor(now) or not are_equal(now, value)):
                return f"{type(owner).__name__}.{name}"
        for optimizer, schedules in self._schedules:
            if _schedules_of(optimizer) != schedules:
                return "learning_rate"
        return None


class _Option(NamedTuple):
    owner: object
    name: str
    value: object

    @classmethod
    def of(cls, owner: object, name: str) -> "_Option":
        return cls(owner, name, getattr(owner, name))


def _option_names(owner: object) -> list[str]:
    """Its plain attributes that a constructor takes. Any others may be what a `call` keeps for itself."""
    constructors = [vars(base)["__init__"] for base in type(owner).__mro__[:-1] if "__init__" in vars(base)]
    names = {name for constructor in constructors for name in inspect.signature(constructor).parameters}
    names.add("float64_parts")  # the preprocessor's, which decides the dtypes of the inputs
    plain = (bool, int, float, frozenset, type(None), tf.Tensor)
    return [name for name, value in vars(owner).items() if name in names and isinstance(value, plain)]


def _schedules_of(optimizer: keras.Optimizer) -> list[object]:
    """Any schedule or function that gives its rate. Reading `learning_rate` would evaluate that instead."""
    inner = getattr(optimizer, "inner_optimizer", optimizer)
    return list(filter(callable, vars(inner).values()))
