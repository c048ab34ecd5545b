"""Checking observations and writing them into arrays, at the least cost for each step."""

import reprlib
from collections.abc import Callable
from typing import NamedTuple

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv

from tfrl.common.errors import UsageError
from tfrl.common.types import Arrays, Info, Nested
from tfrl.envs.masks import MaskReader
from tfrl.envs.spaces import Part
from tfrl.envs.task import Task


class BadObservation(UsageError):
    """An observation does not fit its space. Whoever steps the environment adds when that happened."""

    def at(self, when_and_who: str) -> UsageError:
        return UsageError(f"{when_and_who} gave {self}. Make observation_space match the observations.")


class ArraySpec(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype


def observation_specs(task: Task, rows: int) -> list[ArraySpec]:
    """The arrays of some rows' observations: one for each part, in its own dtype, and then any masks."""
    specs = [ArraySpec((rows, *part.stored_shape), part.env_dtype) for part in task.observations.parts]
    if task.has_masks:
        specs.append(ArraySpec((rows, task.actions.mask_size), np.dtype(bool)))
    return specs


class ObservationWriter:
    """Writes into `arrays`, which are as `observation_specs` says."""

    def __init__(self, task: Task, arrays: Arrays) -> None:
        self._parts = task.observations.parts
        self._arrays = arrays
        self._writers = [_writer(part, array) for part, array in zip(self._parts, arrays, strict=False)]
        self._masks = MaskReader(task.actions, task.mask_path) if task.has_masks else None
        self._is_one_array = len(arrays) == 1 and not self._parts[0].path

    def write_row(self, row: int, observation: Nested, env: gymnasium.Env | None, info: Info, is_final: bool) -> None:
        if self._is_one_array:
            return self._writers[0](row, observation)
        for part, write in zip(self._parts, self._writers, strict=True):
            write(row, _pick(part, observation))
        if self._masks:
            self._arrays[-1][row] = self._masks.read(env, observation, info, is_final)

    def write_batch(
        self, observations: Nested, env: VectorEnv, info: Info, is_final: np.ndarray, rows: np.ndarray | None
    ) -> None:
        """Write a vector environment's batch, or only some of its `rows`."""
        size = len(is_final)
        selected = slice(None) if rows is None else rows
        for part, array in zip(self._parts, self._arrays, strict=False):
            array[selected] = part.resize(_checked(part, _pick(part, observations), (size,))[selected])
        if self._masks:
            self._arrays[-1][selected] = self._masks.read_batch(env, observations, info, is_final, selected)

    def read_rows(self, observations: Nested, info: Info, rows: np.ndarray) -> Arrays:
        """The arrays for some rows of final observations: a batch, or an object array with one for each row."""
        size = len(self._arrays[0])
        is_by_row = isinstance(observations, np.ndarray) and observations.dtype == object
        arrays = []
        for part in self._parts:
            if is_by_row:
                values = _checked(part, [_pick(part, observation) for observation in observations[rows]], rows.shape)
            else:
                values = _checked(part, _pick(part, observations), (size,))[rows]
            arrays.append(part.resize(values))
        if self._masks:
            arrays.append(self._masks.read_batch(None, observations, info, np.ones(size, bool), rows))
        return arrays


def _pick(part: Part, observation: Nested) -> Nested:
    try:
        return part.pick(observation)
    except (KeyError, IndexError, TypeError):
        raise BadObservation(f"nothing for {part.name}, whose space has the shape {part.shape}") from None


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


def _checked(part: Part, value: object, batch_shape: tuple[int, ...] = ()) -> np.ndarray:
    try:
        array = np.asarray(value)
    except ValueError:  # ragged lists
        array = np.asarray(None)
    if array.dtype.kind not in "biuf":
        raise BadObservation(f"{reprlib.repr(value)} for {part.name}, which must be numbers of shape {part.shape}")
    if array.shape == batch_shape and part.size == 1:
        array = array.reshape((*batch_shape, *part.shape))
    if array.shape != (*batch_shape, *part.shape):
        rows = f" for each of {batch_shape[0]} rows" if batch_shape else ""
        raise BadObservation(f"shape {array.shape} for {part.name}, whose space has the shape {part.shape}{rows}")
    if not (part.is_float or np.can_cast(array.dtype, part.env_dtype) or part.holds(array)):
        raise BadObservation(
            f"values from {array.min():g} to {array.max():g} for {part.name}, "
            f"which its space of dtype {part.env_dtype} cannot hold"
        )
    return array
