"""All of a trainer's state, by name. Checkpoints and synchronisation both read it here."""

import contextlib
import hashlib
import math
from collections.abc import Container, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfrl.common.errors import NumericalError, UsageError
from tfrl.common.plain_data import TRACKED, load_plain_state, name_unsaved, plain_state, unsaved, walk
from tfrl.common.variables import raw, read
from tfrl.models.user_models import refresh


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

    def variables(self, without: Sequence[object] = ()) -> dict[str, Any]:
        """Every variable but the optimizers' and those in `without`, under the first name that reaches it."""
        left_out = set(map(id, without))
        named: dict[int, tuple[str, Any]] = {}
        for name, value in self._found((keras.Layer, keras.Variable, tf.Variable)).items():
            if isinstance(value, keras.Layer):
                for index, variable in enumerate(each for each in value.variables if id(each) not in left_out):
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

    def check_schedules(self) -> None:
        for name, optimizer in self.optimizers().items():
            if np.isnan(np.asarray(optimizer.learning_rate)):
                raise UsageError(f"{name} had a schedule of your own, which no checkpoint holds. Assign it again.")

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
                "schedule": _assigned_schedule(optimizer),
            }
            for name, optimizer in self.optimizers().items()
        }

    def frozen(self) -> list[str]:
        """The names of the variables that are not trainable."""
        return [name for name, variable in self.variables().items() if not variable.trainable]

    def plain(self) -> dict[str, Any]:
        state = plain_state(self._attributes)
        self.name_unsaved(saved=state)
        return state

    def load_plain(self, owner: object, state: dict[str, Any]) -> None:
        load_plain_state(owner, {name: data for name, data in state.items() if name not in self._ignored})

    def name_unsaved(self, saved: Container[str] = ()) -> None:
        """Tell the user, once, of each attribute that a checkpoint cannot hold. Those in `saved` need no look."""
        left_out = unsaved({name: value for name, value in self._attributes.items() if name not in saved}, TRACKED)
        name_unsaved("self", {path: kind for path, kind in left_out.items() if path not in self._reported})
        self._reported |= left_out.keys()

    def ignore(self, *names: str) -> None:
        """Leave out attributes whose state is saved in another way."""
        self._ignored.update(names)

    def freeze(self, names: Sequence[str]) -> None:
        variables = self.variables()
        for name in names:
            if isinstance(variables.get(name), keras.Variable):
                variables[name].trainable = False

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
            if stored.get("schedule") and isinstance(optimizer.learning_rate, keras.Variable):
                optimizer.learning_rate = _stored_schedule(stored["schedule"])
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
        return {name: value for name, value in walk(self._attributes) if isinstance(value, kinds)}


def _trained_by(optimizer: keras.Optimizer) -> list[Any]:
    return optimizer._trainable_variables if optimizer.built else []


def _assigned_schedule(optimizer: keras.Optimizer) -> dict[str, Any] | None:
    """The optimizer's learning-rate schedule as Keras stores it, if it has one of Keras's own."""
    if isinstance(optimizer.learning_rate, keras.Variable):
        return None
    with contextlib.suppress(NotImplementedError):  # a user's schedule without get_config
        schedule = optimizer.get_config().get("learning_rate")
        if isinstance(schedule, dict) and schedule.get("module") == "keras.optimizers.schedules":
            return {"class_name": schedule["class_name"], "config": schedule["config"]}
    return {"class_name": "", "config": {}}


def _stored_schedule(stored: dict[str, Any]) -> keras.optimizers.schedules.LearningRateSchedule:
    kind: Any = getattr(keras.optimizers.schedules, stored["class_name"], None)
    if isinstance(kind, type) and issubclass(kind, keras.optimizers.schedules.LearningRateSchedule):
        return kind(**stored["config"])
    return _MissingSchedule()


class _MissingSchedule(keras.optimizers.schedules.LearningRateSchedule):
    """Stands in for a user's own schedule, which no checkpoint holds, until it is assigned again."""

    def __call__(self, step: object) -> float:
        return math.nan
