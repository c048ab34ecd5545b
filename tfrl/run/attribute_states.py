"""A trainer's attributes as stateful parts: its weights, its optimizers, and its plain data."""

import contextlib
import math
from collections.abc import Callable, Iterable
from typing import TypeAlias

import keras
import numpy as np
import tensorflow as tf

from tfrl.common.errors import NumericalError, UsageError
from tfrl.common.plain_data import find_unsaved, load_plain_state, plain_state, warn_of_unsaved
from tfrl.common.types import Json, State
from tfrl.common.variables import Variable, read, variable_id
from tfrl.internals.keras_optimizers import build_optimizer, trained_variables
from tfrl.learning.inventory import Inventory
from tfrl.models.layers import refresh_constants
from tfrl.run.registry import StateMismatch

Schedule: TypeAlias = keras.optimizers.schedules.LearningRateSchedule


class Weights:
    """Every variable but the optimizers', with the statistics and the targets, and which of them are frozen."""

    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory

    def state(self) -> State:
        variables = self._inventory.variables
        values = {name: read(variable) for name, variable in variables.items()}
        for name, array in values.items():
            if array.dtype.kind == "f" and np.isnan(array).any():
                raise NumericalError(
                    f"The weight {name} is NaN, so it was not saved. The last checkpoint is untouched."
                )
        return {"values": values, "frozen": [name for name, variable in variables.items() if not variable.trainable]}

    def check_state(self, state: State) -> None:
        _check_same_names(state["values"], self._inventory.variables)
        for name, variable in self._inventory.variables.items():
            _check_same_shape(name, state["values"][name], variable)

    def load_state(self, state: State) -> None:
        frozen = set(state["frozen"])
        for name, variable in self._inventory.variables.items():
            variable.assign(state["values"][name])
            if name in frozen and isinstance(variable, keras.Variable):
                variable.trainable = False
        refresh_constants(*self._inventory.models.values())


class Optimizers:
    """Each optimizer's variables, the names of those that it trains, and any schedule of its rate."""

    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory

    def state(self) -> State:
        names = {variable_id(variable): name for name, variable in self._inventory.variables.items()}
        return {
            name: {
                "trains": [names[variable_id(variable)] for variable in trained_variables(optimizer)],
                "values": [read(variable) for variable in optimizer.variables],
                "schedule": _encode_schedule(optimizer),
            }
            for name, optimizer in self._inventory.optimizers.items()
        }

    def check_state(self, state: State) -> None:
        """This builds optimizers, and gives them their schedules, since those decide what variables they have."""
        _check_same_names(state, self._inventory.optimizers)
        for name, optimizer in self._inventory.optimizers.items():
            stored = state[name]
            if stored["schedule"] and isinstance(optimizer.learning_rate, keras.Variable):
                optimizer.learning_rate = _decode_schedule(stored["schedule"])
            if stored["trains"] and not optimizer.built:
                build_optimizer(optimizer, [self._inventory.variables[trained] for trained in stored["trains"]])
            values = _values_for(optimizer, stored)
            if len(values) != len(optimizer.variables):
                raise StateMismatch(f"{name} is another kind of optimizer")
            for value, variable in zip(values, optimizer.variables, strict=True):
                _check_same_shape(name, value, variable)

    def load_state(self, state: State) -> None:
        for name, optimizer in self._inventory.optimizers.items():
            for value, variable in zip(_values_for(optimizer, state[name]), optimizer.variables, strict=True):
                variable.assign(value)


class PlainAttributes:
    """The attributes that are plain data or stateful objects, unless they are `is_registered` as parts themselves."""

    def __init__(self, attributes: dict[str, object], is_registered: Callable[[object], bool]) -> None:
        self._attributes = attributes
        self._is_registered = is_registered
        self._warned_of: set[str] = set()

    def state(self) -> State:
        state = plain_state(self._unregistered())
        self.warn_of_unsaved(saved=state)
        return state

    def load_state(self, state: State) -> None:
        load_plain_state(self._attributes, state)

    def warn_of_unsaved(self, saved: Iterable[str] = ()) -> None:
        """Tell the user, once, of each attribute that no checkpoint holds. Those in `saved` need no look."""
        others = self._unregistered()
        for name in saved:
            del others[name]
        unsaved = find_unsaved(others, (keras.Layer, keras.Optimizer, keras.Variable, tf.Variable))
        warn_of_unsaved("self", {path: kind for path, kind in unsaved.items() if path not in self._warned_of})
        self._warned_of |= unsaved.keys()

    def _unregistered(self) -> dict[str, object]:
        return {name: value for name, value in self._attributes.items() if not self._is_registered(value)}


def check_schedules_are_present(optimizers: dict[str, keras.Optimizer]) -> None:
    for name, optimizer in optimizers.items():
        if np.isnan(np.asarray(optimizer.learning_rate)):
            raise UsageError(f"{name} had a schedule of your own, which no checkpoint holds. Assign it again.")


class _MissingSchedule(Schedule):
    """Stands in for a user's own schedule, which no checkpoint holds, until it is assigned again."""

    def __call__(self, step: object) -> float:
        return math.nan


def _check_same_names(stored: Iterable[str], present: Iterable[str]) -> None:
    if unmatched := set(stored) ^ set(present):
        raise StateMismatch(f"only one of them has {min(unmatched)}")


def _check_same_shape(name: str, stored: np.ndarray, variable: Variable) -> None:
    if stored.shape != tuple(variable.shape):
        raise StateMismatch(f"{name} has shape {stored.shape} there and {tuple(variable.shape)} here")


def _values_for(optimizer: keras.Optimizer, stored: State) -> list[np.ndarray]:
    """The stored values and, for an optimizer that was stored before its first step, the initial ones of its slots."""
    values = list(stored["values"])
    if not stored["trains"] and len(values) < len(optimizer.variables) and trained_variables(optimizer):
        fresh = type(optimizer).from_config(optimizer.get_config())
        fresh.build(trained_variables(optimizer))
        values += map(read, fresh.variables[len(values) :])
    return values


def _encode_schedule(optimizer: keras.Optimizer) -> dict[str, Json] | None:
    """The schedule of an optimizer's rate, if it has one. A user's own class has an empty name."""
    if isinstance(optimizer.learning_rate, keras.Variable):
        return None
    with contextlib.suppress(NotImplementedError):  # a user's schedule without get_config
        schedule = optimizer.get_config().get("learning_rate")
        if isinstance(schedule, dict) and schedule.get("module") == "keras.optimizers.schedules":
            return {"class_name": schedule["class_name"], "config": schedule["config"]}
    return {"class_name": "", "config": {}}


def _decode_schedule(stored: dict[str, Json]) -> Schedule:
    schedule_class = getattr(keras.optimizers.schedules, stored["class_name"], None)
    if isinstance(schedule_class, type) and Schedule in schedule_class.__mro__:
        return schedule_class(**stored["config"])
    return _MissingSchedule()
