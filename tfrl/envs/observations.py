"""Checking observations and writing them into arrays, at the least cost for each step."""

import reprlib
from collections.abc import Callable

import gymnasium
import numpy as np

from tfrl.common.errors import UsageError
from tfrl.common.types import Arrays, Info, Nested
from tfrl.envs.masks import MaskReader
from tfrl.envs.spaces import Part
from tfrl.envs.task import Task


class BadObservation(UsageError):
    """An observation does not fit its space. Whoever steps the environment adds when that happened."""

    def at(self, when_and_who: str) -> UsageError:
        return UsageError(f"{when_and_who} gave {self}. Make observation_space match the observations.")


class ObservationBuffer:
    """The current observations of some environments: an array for each part, in its own dtype, then any masks."""

    def __init__(self, task: Task, rows: int, masked: bool) -> None:
        self._parts = task.observations.parts
        self.arrays = [np.zeros((rows, *part.stored_shape), part.env_dtype) for part in self._parts]
        self._writers = [_writer(part, array) for part, array in zip(self._parts, self.arrays, strict=True)]
        self._masks = MaskReader(task.actions) if masked else None
        if self._masks:
            self.arrays.append(np.ones((rows, self._masks.size), bool))
        self._is_one_array = len(self.arrays) == 1 and not self._parts[0].path

    def write(self, row: int, observation: Nested, env: gymnasium.Env, info: Info, is_final: bool) -> None:
        if self._is_one_array:
            return self._writers[0](row, observation)
        for part, write in zip(self._parts, self._writers, strict=True):
            try:
                value = part.pick(observation)
            except (KeyError, IndexError, TypeError):
                raise BadObservation(f"nothing for {part.name}, whose space has the shape {part.shape}") from None
            write(row, value)
        if self._masks:
            self.arrays[-1][row] = self._masks.read(env, info, is_final)

    def copy_row(self, row: int) -> Arrays:
        return [np.array(array[row]) for array in self.arrays]


def _writer(part: Part, array: np.ndarray) -> Callable[[int, object], None]:
    """A function that stores one value of `part`, unless NumPy would have to broadcast, round or wrap it."""
    shape = None if part.kept_pixels else part.shape
    dtype = array.dtype
    # Python's own numbers need no check where they are what the space holds. A Discrete's range is checked later.
    number_type = None if part.shape else {"f": float, "i": int}.get(dtype.kind)

    def write(row: int, value: object) -> None:
        if (type(value) is np.ndarray and value.shape == shape and value.dtype is dtype) or type(value) is number_type:
            array[row] = value
        else:
            array[row] = part.resize(_checked(part, value))

    return write


def _checked(part: Part, value: object) -> np.ndarray:
    try:
        array = np.asarray(value)
    except ValueError:  # ragged lists
        array = np.asarray(None)
    if array.dtype.kind not in "biuf":
        raise BadObservation(f"{reprlib.repr(value)} for {part.name}, which must be numbers of shape {part.shape}")
    if array.shape != part.shape and not (array.shape == () and part.size == 1):
        raise BadObservation(f"shape {array.shape} for {part.name}, whose space has the shape {part.shape}")
    if not (part.is_float or np.can_cast(array.dtype, part.env_dtype) or part.holds(array)):
        raise BadObservation(
            f"values from {array.min():g} to {array.max():g} for {part.name}, "
            f"which its space of dtype {part.env_dtype} cannot hold"
        )
    return array
