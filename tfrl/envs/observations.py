"""Between environments and the actor's arrays, at the least cost for each step."""

import reprlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from tfrl.acting.agent import Agent
from tfrl.common.errors import UsageError
from tfrl.envs.make import OLD_GYM
from tfrl.envs.masks import MaskReader
from tfrl.envs.spaces import Layout, Part


class BadObservation(UsageError):
    """An observation does not fit its space. Whoever steps the environment knows when that happened."""

    def at(self, place: str) -> UsageError:
        return UsageError(f"{place} gave {self}. Make observation_space match the observations.")


class ObservationBuffer:
    """What some environments show now: an array for each part of the observation, in its own dtype, then masks."""

    def __init__(self, agent: Agent, count: int) -> None:
        self.parts = agent.observations.parts
        self._masks = MaskReader(agent.actions) if agent.masked else None
        self.arrays = [np.zeros((count, *part.stored_shape), part.space.dtype) for part in self.parts]
        self._writers = [_writer(part, array) for part, array in zip(self.parts, self.arrays, strict=True)]
        if self._masks:
            self.arrays.append(np.ones((count, self._masks.size), bool))
        #: Takes a row and an observation, where that is all that a step has to write.
        self.write_plain = self._writers[0] if len(self.arrays) == 1 and not self.parts[0].path else None

    def write(self, row: int, observation: Any, env: Any, info: dict[str, Any], final: bool = False) -> None:
        for part, write in zip(self.parts, self._writers, strict=True):
            try:
                value = part.pick(observation)
            except (KeyError, IndexError, TypeError):
                raise BadObservation(f"nothing for {part.name}, whose space has the shape {part.shape}") from None
            write(row, value)
        if self._masks:
            self.arrays[-1][row] = self._masks.read(env, info, final)

    def reset(self, row: int, env: Any, seed: int | None = None) -> None:
        """Start an episode."""
        result = env.reset(seed=seed)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise UsageError(OLD_GYM)
        try:
            self.write(row, result[0], env, result[1])
        except BadObservation as error:
            raise error.at("The environment's reset") from None

    def copy(self) -> list[np.ndarray]:
        return list(map(np.ndarray.copy, self.arrays))

    def row(self, index: int) -> list[np.ndarray]:
        return [np.array(array[index]) for array in self.arrays]


def _writer(part: Part, array: np.ndarray) -> Callable[[int, Any], None]:
    """A function that stores one value of `part`, unless NumPy would have to broadcast, round or wrap it."""
    shape = None if part.kept else part.shape
    dtype = array.dtype
    # Python's own numbers need no check where they are what the space holds. A Discrete's range is checked later.
    number_type = None if part.shape else {"f": float, "i": int}.get(dtype.kind)

    def write(row: int, value: Any) -> None:
        kind = type(value)
        if (kind is np.ndarray and value.shape == shape and value.dtype is dtype) or kind is number_type:
            array[row] = value
        else:
            array[row] = part.shrink(_checked(part, value))

    return write


def _checked(part: Part, value: Any) -> np.ndarray:
    try:
        array = np.asarray(value)
    except ValueError:
        array = np.asarray(None)
    if array.dtype.kind not in "biuf":
        raise BadObservation(f"{reprlib.repr(value)} for {part.name}, which must be numbers of shape {part.shape}")
    if array.shape != part.shape and not (array.shape == () and part.size == 1):
        raise BadObservation(f"shape {array.shape} for {part.name}, whose space has the shape {part.shape}")
    if not (part.is_float or np.can_cast(array.dtype, part.space.dtype) or part.holds(array)):
        raise BadObservation(
            f"values from {array.min():g} to {array.max():g} for {part.name}, "
            f"which its space of dtype {part.space.dtype} cannot hold"
        )
    return array


def check_choices(parts: Sequence[Part], arrays: Sequence[np.ndarray]) -> None:
    """Refuse discrete observations outside their space. `arrays` may have any leading axes."""
    for part, array in zip(parts, arrays, strict=False):
        if part.is_discrete and not part.holds(array):
            raise UsageError(
                f"The environment gave a value of {part.name} outside {part.space}. Widen observation_space."
            )


def each_action(layout: Layout, parts: Sequence[np.ndarray]) -> Any:
    """One action for each row of `parts`, as copies in the space's own types."""
    first = layout.parts[0]
    if not first.path and (first.shape or first.is_discrete):
        return _copied(first, parts[0])
    columns = list(map(_copied, layout.parts, parts))  # stored parts and the state may follow, and are left
    rows = range(len(columns[0]))
    return [layout.join([c[row] if type(c) is list else c[row, ...] for c in columns]) for row in rows]


def _copied(part: Part, array: np.ndarray) -> Any:
    return array.tolist() if type(part.space) is spaces.Discrete else array.astype(part.space.dtype)
