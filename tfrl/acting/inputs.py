"""Checking and batching what users pass to `predict` and its kin."""

from collections.abc import Container, Mapping
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from tfrl.common.errors import UsageError
from tfrl.common.types import Nested
from tfrl.envs.bounds import fits_float32
from tfrl.envs.masks import MaskReader
from tfrl.envs.skills import as_tuple
from tfrl.envs.spaces import Part
from tfrl.envs.task import Task
from tfrl.envs.trials import PREVIOUS_KEYS, TRIAL_KEYS


class Inputs(NamedTuple):
    #: By name, and with a batch axis.
    arrays: dict[str, np.ndarray]
    #: That axis as the user gave it: `(n,)`, or `()` for a single value.
    batch_shape: tuple[int, ...]
    #: The observation as it was given.
    observation: Nested = None

    @property
    def rows(self) -> int:
        return self.batch_shape[0] if self.batch_shape else 1


class InputFormat(NamedTuple):
    """What a policy takes, beyond what its task says."""

    #: Of each part of an observation.
    dtypes: list[np.dtype]
    state_size: int


class InputReader:
    def __init__(self, task: Task, format: InputFormat) -> None:
        self._format = format
        by_part = zip(task.observations.parts, format.dtypes, strict=True)
        self._float64_parts = {part.name for part, dtype in by_part if dtype == np.float64}
        self._task = task
        self._one_of = task.one_of
        self._is_trial = task.is_trial

    def read(
        self, observation: Nested, state: npt.ArrayLike | None, previous: Mapping[str, Nested], wanted: Container[str]
    ) -> Inputs:
        """An observation with its state and, for a trial, the `previous_*` arguments. Parts not `wanted` are zeros."""
        parts = self._task.observations.parts
        observation = self._with_previous(observation, state, previous)
        given_parts = [
            part for part in parts if part.name in wanted and (not self._is_trial or part.path[0] in observation)
        ]
        given = read_parts(given_parts, observation, self._float64_parts)
        arrays = {}
        for part, dtype in zip(parts, self._format.dtypes, strict=True):
            array = given.arrays.get(part.name)
            arrays[part.name] = np.zeros((given.rows, *part.shape), dtype) if array is None else array.astype(dtype)
        arrays["state"] = self._read_state(state, given)
        return Inputs(arrays, given.batch_shape, observation)

    def read_action(self, action: Nested, batch_shape: tuple[int, ...]) -> dict[str, np.ndarray]:
        parts = self._task.actions.parts
        given = read_parts(parts, self._in_tuple_form(action))
        if given.batch_shape != batch_shape:
            raise UsageError(
                f"The observations have the batch shape {batch_shape}, and the actions {given.batch_shape}."
            )
        return {part.name: given.arrays[part.name].astype(part.dtype) for part in parts}

    def read_mask(self, mask: Nested, inputs: Inputs) -> dict[str, np.ndarray]:
        if not self._task.has_masks:
            if mask is not None:
                raise UsageError("action_mask would be ignored: this policy was trained without action_masks.")
            return {}
        reader = MaskReader(self._task.actions, self._task.mask_path)
        if mask is None and self._task.mask_path is not None:
            mask = reader.in_observation(inputs.observation)
        if mask is None:
            raise UsageError("This policy was trained with action_masks, so pass action_mask.")
        return {"action_mask": reader.checked(reader.flatten(mask, inputs.batch_shape)).reshape(inputs.rows, -1)}

    def _with_previous(
        self, observation: Nested, state: npt.ArrayLike | None, previous: Mapping[str, Nested]
    ) -> Nested:
        """The observation as `tfrl.Trials` would give it, but without what is zero at a trial's start."""
        given = {key: value for key, value in previous.items() if value is not None}
        if "episode_start" in given:
            raise UsageError("There is no episode_start. Pass state=None at the start of an episode.")
        if unknown := given.keys() - (PREVIOUS_KEYS if self._is_trial else ()):
            raise UsageError(
                f"This policy takes no {', '.join(sorted(unknown))}. Only one trained on trials has previous_* inputs."
            )
        is_complete = isinstance(observation, dict) and observation.keys() == set(TRIAL_KEYS)
        if not self._is_trial or is_complete:
            return observation
        if len(given) < len(PREVIOUS_KEYS) and state is not None and np.any(state):
            raise UsageError("Within a trial, pass previous_action, previous_reward and previous_done with the state.")
        if "previous_action" in given:
            given["previous_action"] = self._in_tuple_form(given["previous_action"])
        return {"observation": observation} | given

    def _read_state(self, state: npt.ArrayLike | None, observations: Inputs) -> np.ndarray:
        size = self._format.state_size
        if state is None:
            return np.zeros((observations.rows, size), np.float32)
        if not size:
            raise UsageError("This policy has no memory, so its state must be None.")
        try:
            array = np.atleast_2d(np.asarray(state, np.float32))
        except (TypeError, ValueError):
            raise UsageError("The state must be the second result of predict, or None at the start.") from None
        if not np.isfinite(array).all():
            raise UsageError("The state holds NaN or infinity.")
        if array.shape != (observations.rows, size):
            raise UsageError(
                f"The state has shape {np.shape(state)}, and this policy needs {(*observations.batch_shape, size)}. "
                "Pass the state that predict returned, or None at the start."
            )
        return array

    def _in_tuple_form(self, action: Nested) -> Nested:
        return action if self._one_of is None else as_tuple(action, self._one_of)


def read_parts(parts: list[Part], value: Nested, float64_parts: Container[str] = ()) -> Inputs:
    """The float64 arrays of one nested value, of a nested batch, or of a list of nested values."""
    is_nested = bool(parts[0].path)
    is_list_of_values = is_nested and isinstance(value, list) and bool(value) and isinstance(value[0], dict | tuple)
    arrays = {}
    batch_shapes = set()
    for part in parts:
        try:
            given = np.asarray([part.pick(each) for each in value] if is_list_of_values else part.pick(value))
            array = given.astype(np.float64)
        except (KeyError, IndexError, TypeError, ValueError):
            advice = "If this came from env.reset(), pass only the first of its two results."
            if isinstance(value, dict):
                advice = "Give every key, or for several agents a list of their observations."
            raise UsageError(f"Found no array for {part.name}, which is in {part.space}. {advice}") from None
        if given.dtype == np.float32 and part.name in float64_parts:
            raise UsageError(f"{part.name} varies too little beside its mean for float32. Pass it as float64.")
        batch_shape = array.shape[: max(array.ndim - len(part.shape), 0)]
        if len(batch_shape) > 1 or array.shape != (*batch_shape, *part.shape):
            raise UsageError(
                f"{part.name} has shape {array.shape}. It needs {part.shape}, or a batch axis before that."
            )
        if not part.is_float and not part.holds(array):
            raise UsageError(f"{part.name} has a value that is not a whole number within {part.space}.")
        if part.is_float and not fits_float32(array).all():
            raise UsageError(f"{part.name} holds NaN or infinity.")
        arrays[part.name] = array.reshape(-1, *part.shape)
        batch_shapes.add(batch_shape)
    if len(batch_shapes) > 1:
        raise UsageError(f"The inputs have different batch sizes: {sorted(batch_shapes)}.")
    return Inputs(arrays, batch_shapes.pop())
